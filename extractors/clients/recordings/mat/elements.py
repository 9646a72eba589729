"""The tagged elements of which a version 5 variable is made. SciPy would load each whole, and crashes on damage."""

import math
import struct
from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import IO, Any, NamedTuple

import numpy as np

from extractors import limits
from extractors.clients.recordings.datasets import Reader
from extractors.clients.recordings.mat import contents
from extractors.clients.recordings.mat.contents import BLOCK_ROWS, Array, Cells, Damaged, Unreadable, Vectors, stored
from extractors.clients.recordings.mat.objects import is_reference
from extractors.clients.recordings.values import Values
from extractors.table import arrays
from extractors.table.names import unique_names

TAG_BYTES = 8
_MATRIX, _UTF8 = 14, 16
_STORED = {1: "i1", 2: "u1", 3: "i2", 4: "u2", 5: "i4", 6: "u4", 7: "f4", 9: "f8", 12: "i8", 13: "u8"}
_STORED |= {_UTF8: "u1", 17: "u2", 18: "u4"}
_CELL, _STRUCT, _CHAR, _OPAQUE = 1, 2, 4, 17
_NUMBERS = dict(enumerate(map(np.dtype, ["f8", "f4", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8"]), 6))
_UNREADABLE = {3: contents.OBJECT, 5: contents.SPARSE, 16: Unreadable("it is a function")}
_LOGICAL, _COMPLEX = 0x200, 0x800
_LONGEST_DESCRIPTION = limits.MIB
_LONGEST_NAMES = 64 * limits.MIB  # 64 bytes for each field of a struct
_GATHERED_BYTES = 16 * limits.MIB
_POSITIONS_HELD = 1 << 18


_Part = tuple[int, int, int]
"""Its type, and the position and size of its data."""


class Header(NamedTuple):
    flags: int
    shape: tuple[int, ...]
    name: str
    parts: Iterator[_Part]
    """Those that follow."""

    @property
    def is_complex(self) -> bool:
        return bool(self.flags & _COMPLEX)


class Elements:
    def __init__(self, file: IO[bytes], order: str, vectors: Vectors) -> None:
        self._file, self._order, self._tag, self._vectors = file, order, struct.Struct(f"{order}II"), vectors
        self._stored = {kind: np.dtype(order + code) for kind, code in _STORED.items()}

    def header(self, position: int) -> Header:
        kind, size = self._tag.unpack(self._read(position, TAG_BYTES))
        _require(kind == _MATRIX)
        if not size:  # an empty cell
            return Header(0, (0, 0), "", iter(()))
        parts = self._parts(position + TAG_BYTES, position + TAG_BYTES + size)
        flags = self._words(parts)[0]
        shape = (1, 1) if flags & 0xFF == _OPAQUE else self._words(parts)
        return Header(flags, shape, self._bytes(parts).decode(errors="backslashreplace"), parts)

    def numeric_header(self) -> Header | None:
        """That of the numbers that the file starts with, if it does."""
        try:
            header = self.header(0)
        except Damaged:
            return None
        return header if header.flags & 0xFF in _NUMBERS else None

    def value(self, position: int) -> Any:
        header = self.header(position)
        kind = header.flags & 0xFF
        if kind in _NUMBERS:
            return self._numbers(header)
        if kind == _CHAR:
            return self._text(header)
        if kind == _CELL:
            return self._cells(header, 1)[0]
        if kind == _STRUCT:
            return self._struct(header)
        if kind == _OPAQUE:
            _, name = self._bytes(header.parts), self._bytes(header.parts)
            value = self._cells(header, 1)[0].item(0)
            return value if is_reference(value) or name == b"FileWrapper__" else contents.OBJECT
        _require(not header.flags or kind in _UNREADABLE)
        return _UNREADABLE.get(kind) or np.empty((0, 0))

    def embedded(self, position: int) -> Any:
        """The first variable of a MAT file, with a header of eight bytes, that is itself saved as an array."""
        return self.value(_next(self.header(position).parts)[1] + 8)

    def _numbers(self, header: Header) -> Any:
        """MATLAB stores whole numbers in the smallest type that holds them."""
        dtype = np.dtype(np.bool_) if header.flags & _LOGICAL else _NUMBERS[header.flags & 0xFF]
        _, start, size = part = _next(header.parts)
        if size <= contents.SMALL_BYTES and not header.is_complex:
            values = np.frombuffer(self._read(start, size), self._dtype(part, header.shape))
            return values.astype(dtype).reshape(header.shape, order="F")
        real = self._array(part, header.shape).map(partial(np.asarray, dtype=dtype))
        return (
            contents.with_imaginary(real, self._array(_next(header.parts), header.shape)) if header.is_complex else real
        )

    def _text(self, header: Header) -> Any:
        kind, start, size = part = _next(header.parts)
        count = math.prod(header.shape)
        if kind == _UTF8 and header.shape == (1, count) and 0 < size <= contents.SMALL_BYTES:
            return np.array([self._read(start, size).decode(errors="backslashreplace")])
        if size and (kind != _UTF8 or size == count):
            return contents.text_rows(self._array(part, header.shape))
        _require(count <= max(size, limits.MIB))
        text = self._read(start, size).decode(errors="replace") or " " * count  # blanks may go unstored
        width = 4 if len(text) == count else 2  # MATLAB counts UTF-16's units, and SciPy counts characters
        codes = np.frombuffer(text.encode(f"utf-{8 * width}-le"), f"<u{width}")
        _require(len(codes) == count)
        return contents.text_rows(Array.of(codes.reshape(header.shape, order="F")))

    def _struct(self, header: Header) -> Any:
        width, names = max(self._words(header.parts)[0], 1), self._bytes(header.parts, _LONGEST_NAMES)
        padded = (names[start : start + width] for start in range(0, len(names), width))
        fields = unique_names(name.partition(b"\0")[0].decode(errors="backslashreplace") for name in padded)
        return dict(zip(fields, self._cells(header, len(fields)), strict=True)) or np.empty(0)

    def _cells(self, header: Header, fields: int) -> list[Cells]:
        """Those of each field."""
        size = math.prod(header.shape)
        read = self._positions(header, size * fields)

        def item(field: int, index: int) -> Any:
            return self.value(int(read(index * fields + field, index * fields + field + 1)[0]))

        def singles(field: int, start: int, stop: int) -> Values | None:
            return self._singles(read(start * fields, stop * fields)[field::fields])

        return [Cells(size, partial(item, field), partial(singles, field)) for field in range(fields)]

    def _singles(self, positions: Values) -> Values | None:
        """A single value starts with 14 words: its tag, flags, shape and empty name, and the tag of its data."""
        first, last = int(positions[0]), int(positions[-1])
        end = last + TAG_BYTES + self._tag.unpack(self._read(last, TAG_BYTES))[1]
        if end - first > _GATHERED_BYTES:
            return None
        data, offsets = self._read(first, end - first) + bytes(64), positions - first
        words = np.frombuffer(data, f"{self._order}u4", len(data) // 4)[offsets[:, None] // 4 + np.arange(14)]
        words = words.astype(np.int64).T
        flags, rows, columns, is_short = int(words[4, 0]), words[8], words[9], words[12] > 0xFFFF
        kinds, sizes = words[12] & 0xFFFF, np.where(is_short, words[12] >> 16, words[13])
        starts = offsets + np.where(is_short, 52, 56)
        is_usual = ([_MATRIX, 6, 8, flags, 5, 8, 1, 0] == words[[0, 2, 3, 4, 6, 7, 10, 11]].T).all()
        if not is_usual or (starts + sizes > offsets + TAG_BYTES + words[1]).any():
            return None
        if flags == _CHAR and ((rows == 1) | (sizes == 0)).all() and ((sizes > 0) == (rows * columns > 0)).all():
            codecs = {_UTF8: "utf-8"} | dict.fromkeys([4, 17], "utf-16-le" if self._order == "<" else "utf-16-be")
            if np.isin(kinds, list(codecs)).all():
                spans = zip(starts.tolist(), (starts + sizes).tolist(), kinds.tolist(), strict=True)
                texts = [data[low:high].decode(codecs[kind], "backslashreplace") for low, high, kind in spans]
                return np.array(texts, contents.TEXT)
        if flags not in _NUMBERS or (rows * columns != 1).any():
            return None
        values = np.empty(len(offsets), _NUMBERS[flags])
        for kind, found in arrays.by_key(kinds):
            dtype = self._stored.get(kind)
            if dtype is None or (sizes[found] != dtype.itemsize).any():
                return None
            values[found] = np.ndarray(len(data) - TAG_BYTES, dtype, data, strides=(1,))[starts[found]]
        return values

    def _positions(self, header: Header, count: int) -> Reader:
        """Where each of the elements that follow starts. Many wait in scratch space."""
        starts = (start - TAG_BYTES for _, start, _ in header.parts)

        def block(size: int) -> Values:
            found = np.fromiter(islice(starts, size), np.int64)
            _require(len(found) == size)
            return found

        sizes = (min(BLOCK_ROWS, count - done) for done in range(0, count, BLOCK_ROWS))
        positions = Array.of(block(count)) if count <= _POSITIONS_HELD else self._vectors.keep(map(block, sizes))
        _require(next(starts, None) is None)
        return positions.reader(0)

    def _array(self, part: _Part, shape: tuple[int, ...]) -> Array:
        return stored(self._file, part[1], self._dtype(part, shape), shape)

    def _dtype(self, part: _Part, shape: tuple[int, ...]) -> np.dtype[Any]:
        kind, _, size = part
        _require(kind in self._stored and size == math.prod(shape) * self._stored[kind].itemsize)
        return self._stored[kind]

    def _words(self, parts: Iterator[_Part]) -> tuple[int, ...]:
        data = self._bytes(parts)
        _require(len(data) >= 4)
        return struct.unpack_from(f"{self._order}{len(data) // 4}I", data)

    def _bytes(self, parts: Iterator[_Part], most: int = _LONGEST_DESCRIPTION) -> bytes:
        kind, start, size = _next(parts)
        _require(kind in _STORED and size <= most)
        return self._read(start, size)

    def _parts(self, position: int, end: int) -> Iterator[_Part]:
        seek, read, unpack = self._file.seek, self._file.read, self._tag.unpack
        while position < end:
            seek(position)
            kind, size = unpack(read(TAG_BYTES).ljust(TAG_BYTES, b"\0"))
            start, position = position + TAG_BYTES, position + TAG_BYTES + size + -size % 8
            if kind >> 16:  # up to four bytes share their tag's place
                kind, size, start, position = kind & 0xFFFF, kind >> 16, start - 4, start
            if not kind or start + size > position or start + size > end:
                raise _misfit()
            yield kind, start, size

    def _read(self, position: int, size: int) -> bytes:
        self._file.seek(position)
        data = self._file.read(size)
        _require(len(data) == size)
        return data


def _next(parts: Iterator[_Part]) -> _Part:
    for part in parts:
        return part
    raise _misfit()


def _require(condition: bool) -> None:
    if not condition:
        raise _misfit()


def _misfit() -> Damaged:
    return Damaged("the parts of a variable do not fit together")
