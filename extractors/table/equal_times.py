"""Rows that share a timestamp and tags, and would overwrite each other on the platform."""

from collections.abc import Iterator, Sequence
from typing import IO, Any, Literal

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from extractors.errors import AmbiguousInput, listed
from extractors.scratch import discard, scratch_file, writing
from extractors.table import arrays
from extractors.table.arrays import Ints
from extractors.table.datetimes import format_instant

Policy = Literal["keep", "fail", "spread"]
Entries = NDArray[np.void]

ENTRY = np.dtype([("time", np.int64), ("tags", np.uint64), ("content", np.uint64), ("row", np.int64)])
_ROWS_IN_MEMORY = 1 << 19
_ROWS_SORTED_TOGETHER = 1 << 18
_ROWS_CARRIED = 1 << 18
_SLOT_BITS = 30  # about a second: rows that could collide are examined together


class EqualTimes:
    """Watches a pass over a table. Times in order cost nothing; others are sorted in scratch space, in shares."""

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
        self._next_free = -(2**63)
        self.close()

    def close(self) -> None:
        if self._entries:
            discard(self._entries)
        self._entries = None

    def apply(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        first, self._row = self._row, self._row + batch.num_rows
        times = arrays.to_numpy(batch.column(0))
        if self._shifts is not None:
            return batch.set_column(0, batch.field(0), arrays.from_numpy(times + self._shifts[first : self._row]))
        if self._culprits:
            self._catch(batch, first)
        elif not self._resolved and len(times):
            if not self._recording:
                in_order = np.less_equal if self._policy == "spread" and not self._tags else np.less
                if in_order(times[:-1], times[1:]).all() and (self._last is None or in_order(self._last, times[0])):
                    return self._spread_in_order(batch, times)
                self._recording, self._missed = True, first > 0
            if not self._missed:
                self._record(batch, times, first)
        return batch

    def _spread_in_order(self, batch: pa.RecordBatch, times: Ints) -> pa.RecordBatch:
        self._last = int(times[-1])
        if self._policy != "spread":
            return batch
        steps = np.arange(len(times))
        spread = np.maximum(np.maximum.accumulate(times - steps), self._next_free) + steps
        self._next_free = int(spread[-1]) + 1
        return batch.set_column(0, batch.field(0), arrays.from_numpy(spread))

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
        _write(self._entries, entries)

    def _shares(self, file: IO[bytes]) -> Iterator[Entries]:
        count = -(-self._row // _ROWS_IN_MEMORY)
        if count > 1 and self._policy == "fail" and self.carried is None:
            # Rows that all have one time would make one huge share, and the first few show the clash as well.
            yield _read(file, 0, _ROWS_SORTED_TOGETHER)
        # Each block is put in order of share, in place, so that the file is read twice however many shares there are.
        bounds = []
        for start in range(0, self._row, _ROWS_SORTED_TOGETHER):
            shares = _share_of(block := _read(file, start, start + _ROWS_SORTED_TOGETHER), count)
            file.seek(start * ENTRY.itemsize)
            _write(file, block.take(np.argsort(shares, kind="stable")))
            bounds.append(start + np.append(0, np.cumsum(np.bincount(shares, minlength=count))))
        for share in range(count):
            earlier = [] if self._earlier is None else [self._earlier[_share_of(self._earlier, count) == share]]
            yield np.concatenate([*earlier, *(_read(file, *ends[share : share + 2]) for ends in bounds)])

    def _spread(self, share: Entries, same_series: NDArray[np.bool_]) -> None:
        # Within a series each time becomes at least one more than the one before. Gaps too wide to fill are narrowed
        # first, so that one running maximum serves all series.
        wide = len(share) + 1
        gaps = np.where(same_series, np.minimum(np.diff(share["time"]).view(np.uint64), wide), wide).astype(np.int64)
        slack = np.concatenate([[0], np.cumsum(gaps - 1)])
        shifts = np.maximum.accumulate(slack) - slack
        own = share["row"] >= 0
        if self._shifts is None:
            with writing("scratch space"), scratch_file() as file:
                # A full disk would kill the process at a write to a mapped hole, so the file has none.
                for start in range(0, self._row, _ROWS_IN_MEMORY):
                    _write(file, np.zeros(min(_ROWS_IN_MEMORY, self._row - start), np.int64))
                self._shifts = np.memmap(file, np.int64, "r+", shape=self._row)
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


def _share_of(entries: Entries, count: int) -> NDArray[np.uint16]:
    slots = (entries["time"] >> _SLOT_BITS).view(np.uint64)
    return np.asarray((slots + entries["tags"]) % np.uint64(count), np.uint16)


def _write(file: IO[bytes], values: NDArray[Any]) -> None:
    with writing("scratch space"):
        file.write(values.data)
        file.flush()


def _read(file: IO[bytes], start: int, end: int) -> Entries:
    file.seek(start * ENTRY.itemsize)
    return np.frombuffer(file.read((end - start) * ENTRY.itemsize), ENTRY)


def _hashes(batch: pa.RecordBatch) -> NDArray[Any]:
    import polars as pl

    return pl.DataFrame(batch).hash_rows().to_numpy()
