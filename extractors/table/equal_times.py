"""Rows that share a timestamp and tags, and would overwrite each other on the platform."""

from collections.abc import Iterator, Sequence
from typing import IO, Any, Literal

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from extractors.errors import AmbiguousInput, listed
from extractors.scratch import scratch_file, writing
from extractors.table import arrays
from extractors.table.arrays import Ints
from extractors.table.datetimes import format_instant

Policy = Literal["keep", "fail", "spread"]
Entries = NDArray[np.void]

ENTRY = np.dtype([("time", np.int64), ("tags", np.uint64), ("content", np.uint64), ("row", np.int64)])
_ROWS_IN_MEMORY = 1 << 20
_ROWS_CARRIED = 1 << 18
_SLOT_BITS = 30  # about a second: rows that could collide are examined together


class EqualTimes:
    """Watches a pass over a table. Times that only rise cost nothing; others are sorted in scratch space, in shares."""

    def __init__(self, policy: Policy, tags: Sequence[str], earlier: Entries | None) -> None:
        """`earlier` is what the previous parts of a stream carried over."""
        self._policy, self._tags, self._earlier = policy, tags, earlier
        self._recording = earlier is not None
        self._entries: IO[bytes] | None = None
        self._shifts: NDArray[np.int64] | None = None
        self._culprits: dict[int, pa.RecordBatch | None] = {}
        self._resolved = policy == "keep"
        self.carried = earlier
        self.start_pass()

    def start_pass(self) -> None:
        self._row, self._missed = 0, False
        self._last: int | None = None
        self.close()

    def close(self) -> None:
        if self._entries:
            self._entries.close()
        self._entries = None

    def apply(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        first, self._row = self._row, self._row + batch.num_rows
        times = arrays.to_numpy(batch.column(0))
        if self._shifts is not None:
            return batch.set_column(0, batch.field(0), arrays.from_numpy(times + self._shifts[first : self._row]))
        if self._culprits:
            self._catch(batch, first)
        elif not self._resolved and len(times):
            if not self._recording and (
                (np.diff(times) <= 0).any() or (self._last is not None and times[0] <= self._last)
            ):
                self._recording, self._missed = True, first > 0
            self._last = int(times[-1])
            if self._recording and not self._missed:
                self._record(batch, times, first)
        return batch

    def needs_another_pass(self) -> bool:
        if self._resolved or self._missed or self._entries is None:
            return self._missed
        self._resolved = True
        for share in self._shares(self._entries):
            share = share[np.lexsort((share["row"], share["time"], share["tags"]))]
            same_series = share["tags"][1:] == share["tags"][:-1]
            equal = same_series & (share["time"][1:] == share["time"][:-1])
            if self._policy == "spread" and equal.any():
                self._spread(share, same_series)
            elif (clashes := np.flatnonzero(equal & (share["content"][1:] != share["content"][:-1]))).size:
                pair = share[clashes[0] : clashes[0] + 2]
                self._culprits = dict.fromkeys(row for row in pair["row"].tolist() if row >= 0)
                if not self._culprits:
                    raise self._error(int(pair["time"][0]), [])
                return True
            if self.carried is not None:
                latest = np.concatenate([self.carried if self.carried is not self._earlier else share[:0], share])
                self.carried = latest[np.argsort(latest["time"], kind="stable")[-_ROWS_CARRIED:]]
                self.carried["row"] = -1
        return self._shifts is not None

    def _record(self, batch: pa.RecordBatch, times: Ints, first: int) -> None:
        entries = np.zeros(len(times), ENTRY)
        entries["time"], entries["row"] = times, np.arange(first, first + len(times))
        if self._tags:
            entries["tags"] = _hashes(batch.select(self._tags))
        if self._policy == "fail":
            entries["content"] = _hashes(batch)
        self._entries = self._entries or scratch_file()
        with writing("scratch space"):
            self._entries.write(entries.data)

    def _shares(self, file: IO[bytes]) -> Iterator[Entries]:
        count = -(-self._row // _ROWS_IN_MEMORY)
        for share in range(count):
            parts = [] if self._earlier is None else [_share_of(self._earlier, share, count)]
            file.seek(0)
            while block := file.read(_ROWS_IN_MEMORY // 8 * ENTRY.itemsize):
                parts.append(_share_of(np.frombuffer(block, ENTRY), share, count))
            yield np.concatenate(parts)

    def _spread(self, share: Entries, same_series: NDArray[np.bool_]) -> None:
        # Within a series each time becomes at least one more than the one before. Gaps too wide to fill are narrowed
        # first, so that one running maximum serves all series.
        wide = len(share) + 1
        gaps = np.where(same_series, np.minimum(np.diff(share["time"]).view(np.uint64), wide), wide).astype(np.int64)
        slack = np.concatenate([[0], np.cumsum(gaps - 1)])
        shifts = np.maximum.accumulate(slack) - slack
        own = share["row"] >= 0
        if self._shifts is None:
            with scratch_file() as file, writing("scratch space"):
                self._shifts = np.memmap(file, np.int64, "w+", shape=self._row)
        self._shifts[share["row"][own]] = shifts[own]

    def _catch(self, batch: pa.RecordBatch, first: int) -> None:
        for row in self._culprits:
            if first <= row < self._row:
                self._culprits[row] = batch.slice(row - first, 1)
        rows = [row for row in self._culprits.values() if row is not None]
        if len(rows) == len(self._culprits):
            differing = [field for field in batch.schema if rows[0][field.name] != rows[-1][field.name]]
            names = [field.name for field in differing if field.type != pa.float64()]
            raise self._error(rows[0].column(0)[0].as_py(), names or [field.name for field in differing])

    def _error(self, time: int, differing: list[str]) -> AmbiguousInput:
        hint = f" They differ in {listed(differing)}." if differing else ""
        return AmbiguousInput(
            f"Differing rows share the time {format_instant(time)}, and would overwrite each other on the platform."
            f"{hint} Name the columns that tell them apart in TAG_COLUMNS (file-set has it for files), or set "
            "ON_EQUAL_TIME to spread."
        )


def _share_of(entries: Entries, share: int, count: int) -> Entries:
    return np.compress((entries["time"] >> _SLOT_BITS) % count == share, entries)


def _hashes(batch: pa.RecordBatch) -> NDArray[Any]:
    import polars as pl

    return pl.DataFrame(batch).hash_rows().to_numpy()
