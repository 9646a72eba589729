"""Office Open XML workbooks, read as a stream of rows. The size that a sheet declares is never consulted."""

import functools
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa

from extractors import limits
from extractors.formats import stream as streams
from extractors.formats.blocks import record_too_large
from extractors.formats.decoding import as_utf8
from extractors.formats.stream import Stream
from extractors.formats.workbook import scanning
from extractors.formats.workbook.cells import NUMBER, TEXT, UNSAVED, Area, Cell, Cells, Piece, format_kind
from extractors.formats.workbook.package import Package, damage_as_error, parse_xml
from extractors.formats.workbook.scanning import SHARED, Lookups, unescaped
from extractors.table import arrays

_SAMPLE_BYTES = 1 << 18
_FORMULA_VALUE = re.compile(rb"(?:</f>|<f [^<>]*/>)<v>([^<]*)")
_START_TAG = re.compile(rb"<([\w.:-]+)[^<>]*>")


class Xlsx:
    def __init__(self, package: Package, part: str) -> None:
        self._package, self._part = package, part
        root, worksheets = package.xml(part), package.links(part, "worksheet")
        self._sheets = {
            unescaped(sheet.get("name", "")): worksheets[link]
            for sheet in root.iterfind("{*}sheets/{*}sheet")
            for key, link in sheet.items()
            if key.endswith("}id") and link in worksheets
        }
        self.sheet_names = list(self._sheets)
        self.from_1904 = _is_set(root, "workbookPr", "date1904")
        self._never_calculated = _is_set(root, "calcPr", "fullCalcOnLoad")

    def pieces(self, sheet: str) -> Iterator[Piece]:
        with damage_as_error(self._package.name):
            stream, lookups = _utf8(self._package.open(self._sheets[sheet])), self._lookups
            # Libraries that cannot calculate save 0 for every formula, and ask for a calculation on opening.
            if self._never_calculated and set(_FORMULA_VALUE.findall(stream.peek(_SAMPLE_BYTES))) <= {b"0"}:
                lookups = replace(lookups, zero_is_unsaved=True)
            last_row = 0
            for block in _blocks(stream, b"sheetData", b"row"):
                yield functools.partial(parse_rows, block, lookups, last_row, self._package.name)
                last_row = block.last_row(last_row)

    def tables(self) -> dict[str, Area]:
        from openpyxl.utils import range_boundaries
        from openpyxl.worksheet.table import Table

        areas = {}
        for sheet, sheet_part in self._sheets.items():
            for part in self._package.links(sheet_part, "table").values():
                try:
                    table = Table.from_tree(self._package.xml(part))
                    left, top, right, bottom = range_boundaries(table.ref)
                    bottom -= table.totalsRowCount or 0
                except TypeError as error:
                    raise ValueError(f"{part!r} does not describe a table") from error
                areas[table.displayName] = Area(sheet, left, top, right, bottom, table.headerRowCount != 0)
        return areas

    @functools.cached_property
    def _lookups(self) -> Lookups:
        strings, styles = [arrays.strings([])], []
        if part := self._package.link(self._part, "sharedStrings"):
            for block in _blocks(_utf8(self._package.open(part, limits.WORKBOOK_HELD_BYTES)), b"sst", b"si"):
                scanned = scanning.scan_strings(block.data)
                strings.append(arrays.strings([*map(_rich_text, block.elements())]) if scanned is None else scanned)
        if part := self._package.link(self._part, "styles"):
            root = self._package.xml(part)
            codes = {int(f.get("numFmtId", 0)): f.get("formatCode") for f in root.iterfind("{*}numFmts/{*}numFmt")}
            numbers = (int(style.get("numFmtId") or 0) for style in root.iterfind("{*}cellXfs/{*}xf"))
            styles = [format_kind(number, codes.get(number)) for number in numbers]
        return Lookups(pa.concat_arrays(strings), bytes(styles))


@dataclass(frozen=True)
class _Block:
    """Whole elements, and the tags around them, which declare their namespaces."""

    data: bytes
    opening: bytes
    closing: bytes
    tag: bytes

    def elements(self) -> Iterator[Any]:
        root = parse_xml(self.opening + self.data + self.closing)
        yield from root.iter("{*}" + self.tag.decode().rpartition(":")[2])

    def last_row(self, before: int) -> int:
        """A row with no number of its own follows the one before it."""
        numbered = re.compile(rb"""<%b\s(?:[^<>]*?\s)?r\s*=\s*["'](\d+)""" % re.escape(self.tag))
        at, unnumbered = len(self.data), 0
        while (at := self.data.rfind(b"<" + self.tag, 0, at)) >= 0:
            if found := numbered.match(self.data, at):
                return int(found[1]) + unnumbered
            unnumbered += 1
        return before + unnumbered


def parse_rows(block: _Block, lookups: Lookups, row_before: int, name: str) -> Cells:
    with damage_as_error(name):
        cells = scanning.scan_rows(block.data, lookups)
        return lookups.resolved(Cells.of(_cells(block, lookups, row_before)) if cells is None else cells)


def _cells(block: _Block, lookups: Lookups, row: int) -> Iterator[Cell]:
    """The exact path."""
    for row_element in block.elements():
        row, column = int(row_element.get("r") or row + 1), 0
        for cell in row_element.iterchildren("{*}c"):
            column = _column_number(place.rstrip("0123456789")) if (place := cell.get("r")) else column + 1
            kind, text, is_formula = lookups.kind(cell.get("t"), cell.get("s")), None, False
            for child in cell:
                if child.tag.endswith("}is"):
                    kind, text = TEXT, _rich_text(child)
                elif child.tag.endswith("}v"):
                    text = unescaped(child.text or "")
                is_formula |= child.tag.endswith("}f")
            lacks_value = text is None or (not text and kind != TEXT)
            if is_formula and (lacks_value or (lookups.zero_is_unsaved and text == "0")):
                yield row, column, UNSAVED, ""
            elif text:
                yield row, column, kind, text.strip() if kind in (NUMBER, SHARED) else text


def _blocks(stream: Stream, parent: bytes, child: bytes) -> Iterator[_Block]:
    start = re.compile(rb"<([\w.-]+:)?%b(?:\s[^<>]*)?>" % parent)
    data, found = _read_until(stream, b"", start.search)
    if not found:
        if re.search(rb"worksheet\b[^<>]*/>|worksheet>|sst\s*/>|sheetData/>", data):
            return
        raise ValueError(f"a part has no {parent.decode()}")
    prefix, root = found[1] or b"", _START_TAG.search(data)
    opening, closing = found[0], b"</%b%b>" % (prefix, parent)
    if root and root.start() < found.start():
        opening, closing = root[0] + opening, closing + b"</%b>" % root[1]
    parent_end, child_end = b"</%b%b" % (prefix, parent), b"</%b%b>" % (prefix, child)
    empty_child = b"<%b%b " % (prefix, child)

    def last_boundary(data: bytes) -> int:
        end = data.rfind(child_end)
        return end + len(child_end) if end >= 0 else max(data.rfind(empty_child), data.rfind(parent_end), 0)

    ended, data = found[0].endswith(b"/>"), data[found.end() :]
    stream.unread(data)
    data = b""
    while not ended:
        data, end = _read_until(stream, data, lambda data: last_boundary(data) or parent_end in data)
        if not end:
            raise ValueError(f"a part ends inside its {parent.decode()}")
        last = data.find(parent_end, max(end - 1, 0))
        ended, end = last >= 0, last if last >= 0 else end
        yield _Block(data[:end], opening, closing, prefix + child)
        data = data[end:]
    while stream.read(limits.MIB):  # the checksum comes last
        pass


def _read_until(stream: Stream, data: bytes, find: Callable[[bytes], Any]) -> tuple[bytes, Any]:
    while True:
        data += (more := stream.read(max(streams.CHUNK_BYTES, len(data))))
        if (found := find(data)) or not more:
            return data, found
        if len(data) > limits.RECORD_BYTES:
            raise record_too_large(stream.name)


def _utf8(stream: Stream) -> Stream:
    return as_utf8(stream, "utf-16" if stream.peek(2) in (b"\xff\xfe", b"\xfe\xff") else "utf-8")


def _rich_text(element: Any) -> str:
    """Runs of text joined, without their phonetic guides."""
    runs = (run for run in element.iter("{*}t") if not run.getparent().tag.endswith("}rPh"))
    return "".join(unescaped(run.text or "") for run in runs)


def _is_set(root: Any, tag: str, flag: str) -> bool:
    return any(element.get(flag) in ("1", "true") for element in root.iterfind("{*}" + tag))


@functools.lru_cache(maxsize=limits.COLUMNS)
def _column_number(letters: str) -> int:
    if not re.fullmatch("[A-Za-z]{1,6}", letters):
        raise ValueError("a cell has no valid address")
    return functools.reduce(lambda number, letter: number * 26 + ord(letter) - ord("A") + 1, letters.upper(), 0)
