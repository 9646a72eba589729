"""Records that arrive mixed, sorted by key into scratch space, so that one pass over a log can feed many tables."""

from collections.abc import Hashable, Iterator
from typing import IO, Generic, TypeVar

import numpy as np

from extractors.clients.recordings.values import Values
from extractors.limits import MIB
from extractors.scratch import scratch_file, writing

K = TypeVar("K", bound=Hashable)

HELD_BYTES = 16 * MIB
_ARRAY_OVERHEAD = 256


class Shelves(Generic[K]):
    """All keys share one file. The records of one key all have the same dtype."""

    def __init__(self) -> None:
        self._held: dict[K, list[Values]] = {}
        self._stored: dict[K, list[tuple[int, int]]] = {}
        self._dtypes: dict[K, np.dtype[np.void]] = {}
        self._size = 0
        self._file: IO[bytes] | None = None

    def __contains__(self, key: K) -> bool:
        return key in self._dtypes

    def add(self, key: K, records: Values) -> None:
        self._dtypes[key] = records.dtype
        self._held.setdefault(key, []).append(records.view(np.uint8))
        self._size += records.nbytes + _ARRAY_OVERHEAD
        if self._size > HELD_BYTES:
            self._store()

    def read(self, key: K, rows: int) -> Iterator[Values]:
        """A key's records in the order of their arrival, `rows` at a time."""
        if self._file:  # memory is better spent on the tables now
            self._store()
        dtype, parts, size = self._dtypes[key], [], 0
        for data in self._pieces(key):
            parts.append(data)
            if (size := size + len(data)) >= (step := rows * dtype.itemsize):
                joined, whole = np.concatenate(parts), size - size % step
                yield from joined[:whole].view(dtype).reshape(-1, rows)
                parts, size = [joined[whole:]], size - whole
        if size:
            yield np.concatenate(parts).view(dtype)

    def close(self) -> None:
        if self._file:
            self._file.close()

    def _pieces(self, key: K) -> Iterator[Values]:
        for offset, size in self._stored.get(key, ()):
            assert self._file
            self._file.seek(offset)
            yield np.frombuffer(self._file.read(size), np.uint8)
        yield from self._held.get(key, ())

    def _store(self) -> None:
        file = self._file = self._file or scratch_file()
        with writing("scratch space"):
            for key, parts in self._held.items():
                self._stored.setdefault(key, []).append((file.seek(0, 2), file.write(np.concatenate(parts).data)))
            file.flush()
        self._held, self._size = {}, 0
