"""Excel binary workbooks. The libraries that read them lose either error cells or dates."""

import functools
import struct
from collections.abc import Iterator

from extractors import limits
from extractors.formats.blocks import record_too_large
from extractors.formats.stream import Stream
from extractors.formats.workbook.cells import (
    BOOLEAN,
    ERROR,
    ERROR_CODES,
    NUMBER,
    TEXT,
    Area,
    Cell,
    Piece,
    format_kind,
    in_pieces,
)
from extractors.formats.workbook.package import Package, damage_as_error

# Record types. A cell record starts with its column and style; a short one has no column, and follows the last.
_ROW, _BLANK, _PACKED, _ERROR, _BOOLEAN, _REAL, _STRING, _SHARED = range(8)
_FORMULAS = {8: _STRING, 9: _REAL, 10: _BOOLEAN, 11: _ERROR}
_SHORT = range(12, 19)
_SHARED_ITEM, _FORMAT, _STYLE, _RICH_STRING = 19, 44, 47, 62
_END_OF_CELLS, _PROPERTIES, _SHEET, _CELL_STYLES = 146, 153, 156, 617
_LONGEST_HEADER = 6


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
        return in_pieces(self._cells(self._sheets[sheet]))

    def tables(self) -> dict[str, Area]:
        return {}

    def _cells(self, part: str) -> Iterator[Cell]:
        row, column, ended = 0, 0, False
        with damage_as_error(self._package.name):
            for kind, data in _records(self._package.open(part)):
                ended |= kind == _END_OF_CELLS
                if kind == _ROW:
                    row, column = int.from_bytes(data[:4], "little") + 1, 0
                elif kind in _SHORT:
                    column += 1
                    yield row, column, *self._value(kind - _SHORT.start + _BLANK, data)
                elif kind < _SHORT.start or kind == _RICH_STRING:
                    column = int.from_bytes(data[:4], "little") + 1
                    yield row, column, *self._value(_FORMULAS.get(kind, kind), data[4:])
            if not ended:
                raise ValueError("a sheet ends among its cells")

    def _value(self, kind: int, data: bytes) -> tuple[int, str]:
        if kind in (_PACKED, _REAL):
            style = int.from_bytes(data[:3], "little")
            number = _unpacked(data[4:8]) if kind == _PACKED else struct.unpack_from("<d", data, 4)[0]
            return self._styles[style] if style < len(self._styles) else NUMBER, repr(number)
        if kind == _SHARED:
            return TEXT, self._strings[struct.unpack_from("<I", data, 4)[0]]
        if kind == _BOOLEAN:
            return BOOLEAN, str(data[4])
        if kind == _ERROR:
            return ERROR, ERROR_CODES.get(data[4], "#ERROR!")
        return TEXT, "" if kind == _BLANK else _string(data, 5 if kind == _RICH_STRING else 4)

    @functools.cached_property
    def _strings(self) -> list[str]:
        records = self._linked("sharedStrings", limits.WORKBOOK_HELD_BYTES)
        return [_string(data, 1) for kind, data in records if kind == _SHARED_ITEM]

    @functools.cached_property
    def _styles(self) -> list[int]:
        codes, numbers = {}, []
        for kind, data in self._linked("styles", limits.WORKBOOK_INDEX_BYTES):
            if kind == _FORMAT:
                codes[int.from_bytes(data[:2], "little")] = _string(data, 2)
            elif kind == _STYLE:
                numbers.append(int.from_bytes(data[2:4], "little"))
            elif kind == _CELL_STYLES:  # those before are named styles, which cells do not refer to
                numbers.clear()
        return [format_kind(number, codes.get(number)) for number in numbers]

    def _linked(self, kind: str, most_bytes: int) -> Iterator[tuple[int, bytes]]:
        part = self._package.link(self._part, kind)
        return _records(self._package.open(part, most_bytes)) if part else iter(())


def _records(stream: Stream) -> Iterator[tuple[int, bytes]]:
    data, at = b"", 0
    while True:
        if len(data) - at < _LONGEST_HEADER:
            data, at = data[at:] + stream.read(limits.MIB), 0
            if not data:
                return
        kind, at = _seven_bit_number(data, at)
        size, at = _seven_bit_number(data, at)
        if at + size > len(data):
            if size > limits.RECORD_BYTES:
                raise record_too_large(stream.name)
            data, at = data[at:] + stream.read(size + limits.MIB), 0
            if size > len(data):
                raise ValueError("a record is cut short")
        yield kind, data[at : at + size]
        at += size


def _seven_bit_number(data: bytes, at: int) -> tuple[int, int]:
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


def _unpacked(data: bytes) -> float:
    """Thirty bits of an integer or of a float's upper end, a bit for which, and a bit for hundredths."""
    [bits] = struct.unpack("<i", data)
    number: float = bits >> 2 if bits & 2 else struct.unpack("<d", struct.pack("<ii", 0, bits & ~3))[0]
    return number / 100 if bits & 1 else number
