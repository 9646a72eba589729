"""Rows that share a timestamp and tags, and would overwrite each other on the platform."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from typing import Any, Literal

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from extractors.errors import AmbiguousInput, listed
from extractors.table import arrays
from extractors.table.arrays import Ints
from extractors.table.datetimes import format_instant
from extractors.table.sorting import Entries, Sorter

Policy = Literal["keep", "fail", "spread"]

ENTRY = np.dtype([("time", np.int64), ("tags", np.uint64), ("content", np.uint64), ("row", np.int64)])
_SHIFT = np.dtype([("row", np.int64), ("by", np.int64)])
_ROWS_CARRIED = 1 << 18


class EqualTimes:
    """Watches a pass over a table. Times in order cost nothing; others are sorted in scratch space."""

    def __init__(self, policy: Policy, tags: Sequence[str], earlier: Entries | None) -> None:
        """`earlier` is what the previous parts of a stream carried over: their last rows, at their final times."""
        self._policy, self._tags, self._earlier = policy, tags, earlier
        self._recording = earlier is not None
        self._entries: Sorter | None = None
        self._shifts: Sorter | None = None
        self._culprits: dict[int, pa.RecordBatch | None] = {}
        self._resolved = policy == "keep"
        self.carried = earlier
        self.start_pass()

    def start_pass(self) -> None:
        self._row, self._missed = 0, False
        self._last: int | None = None
        self._next_free = -(2**63)
        self._shifts_to_come: Iterator[Entries] = self._shifts.shares() if self._shifts else iter(())
        self._next_shifts: Entries = np.empty(0, _SHIFT)
        if self._entries:
            self._entries.close()
        self._entries = None

    def close(self) -> None:
        for sorter in filter(None, (self._entries, self._shifts)):
            sorter.close()

    def apply(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        first, self._row = self._row, self._row + batch.num_rows
        times = arrays.to_numpy(batch.column(0))
        if self._shifts:
            return batch.set_column(0, batch.field(0), arrays.from_numpy(self._shifted(times, first)))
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
        last, last_shift, unplaced = np.empty(0, ENTRY), 0, np.empty(0, ENTRY)
        for own in self._entries.shares():
            share, last = np.concatenate([last, own]), own[-1:].copy()
            same_series = share["tags"][1:] == share["tags"][:-1]
            equal = same_series & (share["time"][1:] == share["time"][:-1])
            if self._policy == "spread":
                if equal.any() or last_shift:
                    shifts = self._spread(share, same_series, last_shift)[-len(own) :]
                    unplaced, last_shift = np.concatenate([unplaced, own[own["row"] >= 0]]), int(shifts[-1])
                    own["time"] += shifts
                    unplaced = self._place(unplaced, own)
            elif (clashes := np.flatnonzero(equal & (share["content"][1:] != share["content"][:-1]))).size:
                pair = share[clashes[0] : clashes[0] + 2]
                self._culprits = dict.fromkeys(row for row in pair["row"].tolist() if row >= 0)
                if not self._culprits:
                    raise self._error(int(pair["time"][0]), [])
                return True
            if self.carried is not None:
                latest = np.concatenate([self.carried if self.carried is not self._earlier else own[:0], own])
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
        if self._entries is None:
            self._entries = Sorter(ENTRY, ["tags", "time", "row"])
            self._entries.add(entries[:0] if self._earlier is None else self._earlier)
        self._entries.add(entries)

    def _spread(self, share: Entries, same_series: NDArray[np.bool_], first_shift: int) -> Ints:
        # Within a series each time becomes at least one more than the one before. Gaps too wide to fill are narrowed
        # first, so that one running maximum serves all series.
        wide = first_shift + len(share) + 1
        gaps = np.where(same_series, np.minimum(np.diff(share["time"]).view(np.uint64), wide), wide).astype(np.int64)
        slack = np.concatenate([[0], np.cumsum(gaps - 1)])
        return np.asarray(np.maximum(np.maximum.accumulate(slack), first_shift) - slack)

    def _place(self, rows: Entries, slots: Entries) -> Entries:
        """Gives rows, in order, the slots that earlier parts have not taken. Returns those that are left over."""
        if self._earlier is not None:
            slots = slots[~np.isin(_slot_keys(slots), _slot_keys(self._earlier))]
        noted = np.empty(len(slots), _SHIFT)
        noted["row"], noted["by"] = rows["row"][: len(slots)], slots["time"] - rows["time"][: len(slots)]
        if noted["by"].any():
            self._shifts = self._shifts or Sorter(_SHIFT, ["row"])
            self._shifts.add(noted[noted["by"] > 0])
        return rows[len(slots) :]

    def _shifted(self, times: Ints, first: int) -> Ints:
        times = times.copy()
        while True:
            due, self._next_shifts = np.split(self._next_shifts, [bisect_left(self._next_shifts["row"], self._row)])
            times[due["row"] - first] += due["by"]
            if len(self._next_shifts) or (share := next(self._shifts_to_come, None)) is None:
                return times
            self._next_shifts = share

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


def _slot_keys(entries: Entries) -> NDArray[np.uint64]:
    return np.asarray(entries["tags"] + entries["time"].view(np.uint64))


def _hashes(batch: pa.RecordBatch) -> NDArray[Any]:
    import polars as pl

    return pl.DataFrame(batch).hash_rows().to_numpy()
