"""Chunks kept in scratch space, so that they can be read again."""

import pickle
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from extractors.scratch import scratch_file, writing
from extractors.table.batch import Chunk

_PADDING = 1024


class Spool:
    """Append first, then read as often as needed. Calling it reads it, so a spool can be a `Table`'s `chunks`."""

    def __init__(self) -> None:
        self._file = scratch_file()
        self._count = 0

    def append(self, chunk: Chunk) -> None:
        with writing("scratch space"):
            _Pickler(self._file, protocol=5).dump(chunk)
        self._count += 1

    def __call__(self) -> Iterator[Chunk]:
        with writing("scratch space"):
            self._file.seek(0)
        for _ in range(self._count):
            yield pickle.load(self._file)  # only this process has ever had the file

    def close(self) -> None:
        self._file.raw.close()  # type: ignore[attr-defined]  # skips a flush that a full disk would fail again


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        # A slice would take the whole of its parent's buffers with it.
        if isinstance(value, pa.Array) and value.get_total_buffer_size() > 2 * value.nbytes + _PADDING:
            return pa.concat_arrays([value]).__reduce__()
        return NotImplemented
