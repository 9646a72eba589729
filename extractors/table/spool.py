"""Chunks kept in scratch space, so that they can be read again."""

import os
import pickle
from array import array
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import pyarrow as pa

from extractors.scratch import discard, scratch_file, writing
from extractors.table.batch import Chunk, Rows

_PADDING = 1024


class Spool:
    """Append first, then read as often as needed. Calling it reads it, so a spool can be a `Table`'s `chunks`."""

    def __init__(self) -> None:
        self._file = scratch_file()
        self._offsets = array("q")

    def append(self, chunk: Chunk) -> int:
        """Returns the chunk's offset, by which several tables can share one spool."""
        with writing("scratch space"):
            self._offsets.append(self._file.seek(0, os.SEEK_END))
            _Pickler(self._file, protocol=5).dump(chunk)
        return self._offsets[-1]

    def __call__(self) -> Iterator[Chunk]:
        return self.at(self._offsets)

    def at(self, offsets: Iterable[int]) -> Iterator[Chunk]:
        for offset in offsets:
            with writing("scratch space"):
                self._file.seek(offset)
            yield pickle.load(self._file)  # only this process has ever had the file

    def close(self) -> None:
        discard(self._file)


@dataclass
class Shortcut:
    """A chunk that gives the rows of `chunk` by calling `rows`. Only `chunk` is spooled."""

    chunk: Callable[[], Rows]
    rows: Callable[[], Rows]

    def __call__(self) -> Rows:
        return self.rows()

    def __reduce__(self) -> tuple[Any, ...]:
        return partial, (self.chunk,)


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        # A slice would take the whole of its parent's buffers with it.
        if isinstance(value, pa.Array) and value.get_total_buffer_size() > 2 * value.nbytes + _PADDING:
            return pa.concat_arrays([value]).__reduce__()
        return NotImplemented
