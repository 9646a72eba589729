"""What a MATLAB variable can hold, whichever version stores it. Anything large stays on disk until it is asked for.

A value is a NumPy array if it is small, and otherwise an `Array`; `Cells`; a struct, as a dict with the `Cells` of
each field; or `Unreadable`.
"""

import io
import math
import pickle
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import IO, Any

import numpy as np

from extractors.clients.recordings.datasets import Reader
from extractors.clients.recordings.values import Values
from extractors.scratch import scratch_file, writing

TEXT = np.dtype(object, metadata={"vlen": str})
SMALL_BYTES = 256
BLOCK_ROWS = 4096


class Damaged(Exception):
    """No `ValueError`, which would pass for an object of an unknown layout."""


@dataclass(frozen=True)
class Unreadable:
    reason: str


OBJECT = Unreadable("it is a kind of MATLAB object that cannot be read (save plain arrays or a timetable instead)")
SPARSE = Unreadable("it is sparse")


@dataclass(frozen=True)
class Array:
    """Its fields are those of a `Dataset`."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    reader: Callable[[int], Reader]
    whole: Callable[[int], int] | None = None

    @classmethod
    def of(cls, value: "Array | Values") -> "Array":
        if isinstance(value, Array):
            return value
        return cls(value.shape, value.dtype, lambda axis: lambda *rows: value[(*[slice(None)] * axis, slice(*rows))])

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def map(self, convert: Callable[[Values], Values]) -> "Array":
        def reader(axis: int) -> Reader:
            read = self.reader(axis)
            return lambda start, stop: convert(read(start, stop))

        return replace(self, dtype=convert(np.empty(0, self.dtype)).dtype, reader=reader)


@dataclass(frozen=True)
class Cells:
    """The elements of a cell array, or one field of a struct array, in MATLAB's order."""

    size: int
    item: Callable[[int], Any]
    singles: Callable[[int, int], Values | None] = lambda start, stop: None
    """A fast path to some cells as one vector, where they are single values of one type."""

    def __iter__(self) -> Iterator[Any]:
        return map(self.item, range(self.size))


def loaded(value: Array | Values) -> Values:
    if not isinstance(value, Array):
        return value
    last = len(value.shape) - 1
    if value.whole and value.whole(last) < value.shape[last]:
        raise OSError("cut short")
    return value.reader(last)(0, value.shape[last])


def by_columns(shape: tuple[int, ...], dtype: np.dtype[Any], flat: Reader) -> Array:
    """An array whose values `flat` gives column after column."""

    def read(axis: int, start: int, stop: int) -> Values:
        step = math.prod(shape[:axis])
        firsts = range(0, math.prod(shape), max(step * shape[axis], 1))
        runs = [flat(first + start * step, first + stop * step) for first in firsts] or [flat(0, 0)]
        values = runs[0] if len(runs) == 1 else np.concatenate(runs)
        return values.reshape((*shape[:axis], stop - start, *shape[axis + 1 :]), order="F")

    return Array(shape, dtype, lambda axis: partial(read, axis))


def stored(file: IO[bytes], position: int, dtype: np.dtype[Any], shape: tuple[int, ...]) -> Array:
    def flat(start: int, stop: int) -> Values:
        file.seek(position + start * dtype.itemsize)
        return np.frombuffer(file.read((stop - start) * dtype.itemsize), dtype, stop - start)

    return by_columns(shape, dtype, flat)


def with_imaginary(real: Array, imaginary: Array) -> Array:
    def read(axis: int, start: int, stop: int) -> Values:
        return as_complex(real.reader(axis)(start, stop), imaginary.reader(axis)(start, stop))

    return Array(real.shape, np.result_type(real.dtype, 1j), lambda axis: partial(read, axis))


def as_complex(real: Values, imaginary: Values) -> Values:
    """Multiplying by `1j` would turn the real part beside an infinite one into NaN."""
    values = real.astype(np.result_type(real.dtype, 1j))
    values.imag = imaginary
    return values


def text_rows(characters: Array) -> Array:
    """The texts along a `char` array's last axis: a matrix's rows, or the texts of a matrix that SciPy saved."""
    if not characters.size:
        return Array.of(np.empty(0, np.str_))

    def read(axis: int, start: int, stop: int) -> Values:
        codes = characters.reader(axis)(start, stop)
        return _joined(codes.reshape(-1, codes.shape[-1])).reshape(codes.shape[:-1])

    return Array(characters.shape[:-1], np.dtype(np.str_), lambda axis: partial(read, axis), characters.whole)


def _joined(codes: Values) -> Values:
    if not codes.size:
        return np.empty(0, np.str_)
    if codes.itemsize == 2 and codes.max() >= 0xD800:  # UTF-16, perhaps with pairs that are one character
        rows = np.ascontiguousarray(codes, "<u2")
        return np.array([row.tobytes().decode("utf-16-le", "backslashreplace") for row in rows], np.str_)
    return np.ascontiguousarray(codes, np.uint32).view(f"U{codes.shape[1]}")[:, 0]


class Vectors:
    """Scratch space for vectors that a file does not store as such, and that are slow to put together."""

    def __init__(self) -> None:
        self._file: IO[bytes] | None = None

    def keep(self, blocks: Iterable[Values]) -> Array:
        """There is at least one block, and all but the last have `BLOCK_ROWS`."""
        file = self._file = self._file or scratch_file()
        positions, rows = [], 0
        for block in blocks:
            with writing("scratch space"):
                positions.append(file.seek(0, io.SEEK_END))
                pickle.dump(block, file)
                file.flush()
            rows, empty = rows + len(block), np.empty(0, TEXT if block.dtype.hasobject else block.dtype)

        def read(start: int, stop: int) -> Values:
            parts = [empty]
            for position in positions[start // BLOCK_ROWS : -(-stop // BLOCK_ROWS)]:
                file.seek(position)
                parts.append(pickle.load(file))
            return np.concatenate(parts)[start % BLOCK_ROWS :][: stop - start]

        return Array((rows,), empty.dtype, lambda _: read)

    def close(self) -> None:
        if self._file:
            self._file.close()
