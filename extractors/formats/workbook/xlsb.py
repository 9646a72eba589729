"""Excel binary workbooks. The libraries that read them lose either error cells or dates."""

import functools
import struct
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from extractors import limits
from extractors.formats import stream as streams
from extractors.formats.blocks import record_too_large
from extractors.formats.stream import Stream
from extractors.formats.workbook.binary import at_every_byte, record_edges, unpacked
from extractors.formats.workbook.cells import (
    BOOLEAN,
    ERROR,
    ERROR_CODES,
    NUMBER,
    TEXT,
    Area,
    Cells,
    Piece,
    format_kind,
    shared_strings,
    string_table,
)
from extractors.formats.workbook.package import Package, damage_as_error
from extractors.table import arrays
from extractors.table.arrays import Bytes, Ints

# Record types. A cell record starts with its column and style; a short one has no column, and follows the last.
_ROW, _BLANK, _PACKED, _ERROR, _BOOLEAN, _REAL, _STRING, _SHARED = range(8)
_FORMULAS = {8: _STRING, 9: _REAL, 10: _BOOLEAN, 11: _ERROR}
_SHORT = range(12, 19)
_SHARED_ITEM, _FORMAT, _STYLE, _RICH_STRING = 19, 44, 47, 62
_END_OF_CELLS, _PROPERTIES, _SHEET, _CELL_STYLES = 146, 153, 156, 617
_PLAIN_KINDS = np.arange(_RICH_STRING + 1)
_PLAIN_KINDS[[*_FORMULAS, *_SHORT]] = [*_FORMULAS.values(), *range(_BLANK, _SHARED + 1)]
_VALUE_BYTES = np.ones(_RICH_STRING + 1, np.int64)
_VALUE_BYTES[[_PACKED, _REAL, _SHARED]] = 4, 8, 4


class Xlsb:
    def __init__(self, package: Package, part: str) -> None:
        self._package, self._part = package, part
        self._sheets, worksheets = {}, package.links(part, "worksheet")
        self.from_1904 = False
        for kind, data in _records(package.open(part, limits.WORKBOOK_INDEX_BYTES)):
            if kind == _PROPERTIES:
                self.from_1904 = bool(data[0] & 1)
            elif kind == _SHEET and data[8:12] != b"\xff" * 4 and (link := _string(data, 8)) in worksheets:
                self._sheets[_string(data, 12 + 2 * len(link))] = worksheets[link]
        self.sheet_names = list(self._sheets)

    def pieces(self, sheet: str) -> Iterator[Piece]:
        held, ended = b"", False
        with damage_as_error(self._package.name):
            stream, lookups = self._package.open(self._sheets[sheet]), (self._strings, self._styles)
            while more := stream.read(max(streams.CHUNK_BYTES, len(held))):
                records = _Records.at_start_of(held + more)
                ended |= bool((records.kinds == _END_OF_CELLS).any())
                rows = np.flatnonzero(records.kinds == _ROW)
                whole = len(records.kinds) if ended else int(rows[-1]) if len(rows) else 0
                held = records.data[records.ends[whole - 1] if whole else 0 :]
                if len(held) > limits.RECORD_BYTES:
                    raise record_too_large(stream.name)
                if whole:
                    yield functools.partial(_cells, records.first(whole), *lookups, self._package.name)
            if not ended or held:
                raise ValueError("a sheet ends among its cells")

    def tables(self) -> dict[str, Area]:
        return {}

    @functools.cached_property
    def _strings(self) -> pa.Array:
        records = self._linked("sharedStrings", limits.WORKBOOK_HELD_BYTES)
        return string_table(_string(data, 1) for kind, data in records if kind == _SHARED_ITEM)

    @functools.cached_property
    def _styles(self) -> Bytes:
        codes, numbers = {}, []
        for kind, data in self._linked("styles", limits.WORKBOOK_INDEX_BYTES):
            if kind == _FORMAT:
                codes[int.from_bytes(data[:2], "little")] = _string(data, 2)
            elif kind == _STYLE:
                numbers.append(int.from_bytes(data[2:4], "little"))
            elif kind == _CELL_STYLES:  # those before are named styles, which cells do not refer to
                numbers.clear()
        return np.array([*(format_kind(number, codes.get(number)) for number in numbers), NUMBER], np.uint8)

    def _linked(self, kind: str, most_bytes: int) -> Iterator[tuple[int, bytes]]:
        part = self._package.link(self._part, kind)
        return _records(self._package.open(part, most_bytes)) if part else iter(())


class _Records(NamedTuple):
    data: bytes
    kinds: Ints
    starts: Ints
    ends: Ints
    """Of what follows each one's kind and size."""

    @classmethod
    def at_start_of(cls, data: bytes) -> "_Records":
        """Those that are whole."""
        values = np.frombuffer(data + bytes(8), np.uint8)
        kind, size, top_of_place = (values[offset : offset + len(data)] for offset in (0, 1, 5))
        guesses = np.flatnonzero((kind < _SHORT.start) & (size.view(np.int8) >= 8) & (top_of_place == 0))
        long_heads = {}

        def end_of(at: int) -> int:
            kind, start = _seven_bit_number(values.data, at)
            size, start = _seven_bit_number(values.data, start)
            if start > at + 2:
                long_heads[at] = kind, start
            return start + size

        edges = record_edges(len(data), guesses, guesses + 2 + size[guesses], end_of)
        kinds, starts = values[edges[:-1]].astype(np.int64), edges[:-1] + 2
        if long_heads:
            places = np.searchsorted(edges, list(long_heads))
            kinds[places], starts[places] = zip(*long_heads.values(), strict=True)
        return cls(data, kinds, starts, edges[1:]).first(len(kinds) - int(edges[-1] > len(data)))

    def first(self, count: int) -> "_Records":
        return _Records(self.data, self.kinds[:count], self.starts[:count], self.ends[:count])


def _records(stream: Stream) -> Iterator[tuple[int, bytes]]:
    held = b""
    while more := stream.read(max(limits.MIB, len(held))):
        data, kinds, starts, ends = _Records.at_start_of(held + more)
        yield from zip(kinds.tolist(), map(data.__getitem__, map(slice, starts.tolist(), ends.tolist())), strict=True)
        if len(held := data[ends[-1] if len(ends) else 0 :]) > limits.RECORD_BYTES:
            raise record_too_large(stream.name)
    if held:
        raise ValueError("a record is cut short")


def _cells(records: _Records, strings: pa.Array, styles: Bytes, name: str) -> Cells:
    with damage_as_error(name):
        wanted = (records.kinds < _SHORT.stop) | (records.kinds == _RICH_STRING)
        kinds, starts, ends = (values[wanted] for values in records[1:])
        data = records.data + bytes(16)
        words, reals = at_every_byte(data, "<u4"), at_every_byte(data, "<f8")
        is_row, is_short, numbers = (
            kinds == _ROW,
            (kinds >= _SHORT.start) & (kinds < _SHORT.stop),
            np.arange(len(kinds)),
        )
        leading = words[starts].astype(np.int64) + 1
        rows = np.append(0, leading[is_row])[np.cumsum(is_row)]
        placed = np.maximum.accumulate(np.where(is_short, 0, numbers))
        columns = np.where(is_row, 0, leading)[placed] + numbers - placed
        kinds, at = _PLAIN_KINDS[kinds], starts + np.where(is_short, 4, 8)
        filled = np.flatnonzero(kinds > _BLANK)
        rows, columns, kinds, at, ends = (values.take(filled) for values in (rows, columns, kinds, at, ends))
        if (at + _VALUE_BYTES[kinds] > ends).any():
            raise ValueError("a cell is cut short")
        is_number, is_shared = (kinds == _PACKED) | (kinds == _REAL), kinds == _SHARED
        is_other = ~is_number & ~is_shared
        others = [
            _value(kind, data[start:end])
            for kind, start, end in zip(*(values[is_other].tolist() for values in (kinds, at, ends)), strict=True)
        ]
        shown = np.where(is_number, styles.take(words[at - 4] & 0xFFFFFF, mode="clip"), np.uint8(TEXT))
        shown[is_other] = [kind for kind, _ in others]
        amounts, is_packed = reals[at], kinds == _PACKED
        amounts[is_packed] = unpacked(words[at[is_packed]])
        text = shared_strings(strings, arrays.from_numpy(words[at[is_shared]].view(np.int32)))
        text = arrays.scatter(text, is_shared)
        if others:
            text = pc.replace_with_mask(text, arrays.from_numpy(is_other), string_table(text for _, text in others))
        return Cells(rows, columns, shown, text, amounts).without_empty_text()


def _value(kind: int, data: bytes) -> tuple[int, str]:
    if kind == _BOOLEAN:
        return BOOLEAN, str(data[0])
    if kind == _ERROR:
        return ERROR, ERROR_CODES.get(data[0], "#ERROR!")
    return TEXT, _string(data, int(kind == _RICH_STRING))


def _seven_bit_number(data: memoryview, at: int) -> tuple[int, int]:
    number = 0
    for shift in (0, 7, 14, 21):
        number |= (data[at] & 0x7F) << shift
        at += 1
        if data[at - 1] < 0x80:
            break
    return number, at


def _string(data: bytes, at: int) -> str:
    [length] = struct.unpack_from("<I", data, at)
    return data[at + 4 : at + 4 + 2 * length].decode("utf-16-le")
