"""Sorting any number of fixed-size entries in flat memory."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from typing import IO, Any, cast

import numpy as np
from numpy.typing import NDArray

from extractors.scratch import discard, scratch_file, writing

Entries = NDArray[np.void]

_RUN_ENTRIES = 1 << 18
_SAMPLES_PER_RUN = 256


class Sorter:
    """Sorted runs wait in scratch space. Samples of them give the keys at which all are cut into shares."""

    def __init__(self, kind: np.dtype[np.void], keys: Sequence[str]) -> None:
        """Entries that are equal in all `keys` stay in one share, so there must be few of them."""
        self._kind, self._keys = kind, list(keys)
        self._unsorted: list[Entries] = []
        self._waiting = 0
        self._file: IO[bytes] | None = None
        self._ends: list[int] = []
        self._samples: list[Entries] = []

    def add(self, entries: Entries) -> None:
        self._unsorted.append(entries)
        self._waiting += len(entries)
        if self._waiting >= _RUN_ENTRIES:
            self._write_run()

    def shares(self) -> Iterator[Entries]:
        """All entries in order, about a run's worth at a time. None is empty."""
        if not self._ends:
            yield from [self._sorted(self._unsorted)] if self._waiting else []
            return
        if self._waiting:
            self._write_run()
        starts = [0, *self._ends[:-1]]
        cuts = self._sorted(self._samples)[_SAMPLES_PER_RUN::_SAMPLES_PER_RUN][self._keys].tolist()
        for cut in [*cuts, None]:
            runs = zip(starts, self._ends, strict=True)
            ends = [bisect_right(range(end), cut, start, key=self._key) if cut else end for start, end in runs]
            if starts != ends:
                yield self._sorted(list(map(self._read, starts, ends)))
            starts = ends

    def close(self) -> None:
        if self._file:
            discard(self._file)

    def _sorted(self, lots: list[Entries]) -> Entries:
        entries = np.concatenate(lots)
        return entries.take(np.lexsort([entries[key] for key in reversed(self._keys)]))

    def _write_run(self) -> None:
        run, self._unsorted, self._waiting = self._sorted(self._unsorted), [], 0
        self._file = self._file or scratch_file()
        with writing("scratch space"):
            self._file.write(run.data)
            self._file.flush()
        self._ends.append(len(run) + (self._ends[-1] if self._ends else 0))
        self._samples.append(run[:: -(-_RUN_ENTRIES // _SAMPLES_PER_RUN)].copy())

    def _read(self, start: int, end: int) -> Entries:
        file = cast(IO[bytes], self._file)
        file.seek(start * self._kind.itemsize)
        return np.frombuffer(file.read((end - start) * self._kind.itemsize), self._kind)

    def _key(self, index: int) -> Any:
        return self._read(index, index + 1)[self._keys].item()
