"""The rows of an .ods, whose sheets all lie in one XML part: parsed, or in stretches that need no parser."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from lxml import etree

from extractors import limits
from extractors.formats import stream as streams
from extractors.formats.blocks import record_too_large
from extractors.formats.workbook.binary import at_every_byte
from extractors.formats.workbook.package import SAFE_XML, Package, refuse_doctype
from extractors.parallel import ordered_map

NAMESPACES = {
    **{name: f"urn:oasis:names:tc:opendocument:xmlns:{name}:1.0" for name in ("table", "office", "text")},
    "calcext": "urn:org:documentfoundation:names:experimental:calc:xmlns:calcext:1.0",
}
TABLE, OFFICE, PARAGRAPHS, CALC = (f"{{{namespace}}}" for namespace in NAMESPACES.values())

_ROW_END = b"</table:table-row>"
_NOT_AN_ELEMENT = re.compile(rb"<[!?]")
_FEED_BYTES = 1 << 16
_LEAST_SHARE_OF_CHUNK = 128  # a shorter stretch is not worth scanning


class Stretch(NamedTuple):
    size: int
    sheet: str | None
    """Set where it holds only whole rows of this sheet, so that a parser can do without it."""


class Content:
    def __init__(self, package: Package) -> None:
        """Reads it through once, for its sheets and stretches."""
        self._package = package
        self._stretches: list[Stretch] = []
        parser, names = RowParser(package.name), dict[str, None]()

        def parse(data: bytes) -> None:
            names.update(dict.fromkeys(sheet for sheet, _ in parser.rows(data)))
            self._stretches.append(Stretch(len(data), None))

        for parts in ordered_map(_parts, self._blocks()):
            for data, is_plain in parts:
                if is_plain and parser.between_rows_of is None:
                    first_row, end, data = data.partition(_ROW_END)
                    parse(first_row + end)
                if is_plain and parser.between_rows_of is not None:
                    self._stretches.append(Stretch(len(data), parser.between_rows_of))
                else:
                    parse(data)
        parser.close()
        self.sheet_names = list(names)

    def stretches(self, sheet: str) -> Iterator[tuple[bytes, bool]]:
        """What a parser needs to find this sheet's rows, and whether each part is only such rows."""
        stream = self._package.open("content.xml")
        for size, owner in self._stretches:
            if (data := stream.read(size)) and owner in (None, sheet):
                yield data, owner is not None

    def _blocks(self) -> Iterator[bytes]:
        stream = self._package.open("content.xml")
        while window := stream.peek(streams.CHUNK_BYTES):
            yield stream.read(end + len(_ROW_END) if (end := window.rfind(_ROW_END)) >= 0 else len(window))


class RowParser:
    def __init__(self, name: str) -> None:
        self._name, self._since_row = name, 0
        self._parser = etree.XMLPullParser(["end"], tag=f"{TABLE}table-row", **SAFE_XML)
        self.between_rows_of: str | None = None
        """The sheet, if a row of one has just ended and the usual prefixes have their usual meanings."""

    def rows(self, data: bytes) -> Iterator[tuple[str, Any]]:
        """Each with its sheet. It lasts only until the next."""
        for start in range(0, len(data), _FEED_BYTES):
            self.between_rows_of = None
            self._parser.feed(part := data[start : start + _FEED_BYTES])
            self._since_row += len(part)
            if self._since_row > limits.WORKBOOK_INDEX_BYTES:
                raise record_too_large(self._name)
            for _, row in self._parser.read_events():
                if self._since_row:
                    refuse_doctype(row)
                self._since_row, self.between_rows_of, sheets = 0, None, list(row.iterancestors(f"{TABLE}table"))
                if len(sheets) == 1 and sheets[0].getparent().tag == f"{OFFICE}spreadsheet":
                    yield (name := sheets[0].get(f"{TABLE}name", "")), row
                    if row.getnext() is None and sheets[0].prefix and _has_usual_prefixes(row.getparent()):
                        self.between_rows_of = name
                row.clear()
                while row.getprevious() is not None:
                    del row.getparent()[0]
        if not data.endswith(_ROW_END) or _NOT_AN_ELEMENT.search(data):
            self.between_rows_of = None

    def close(self) -> None:
        self._parser.close()


def _has_usual_prefixes(element: Any) -> bool:
    return bool(NAMESPACES.items() <= (NAMESPACES | element.nsmap).items())


def _parts(block: bytes) -> list[tuple[bytes, bool]]:
    """Cut at the ends of rows. Those that are plain end with one, and nothing in them changes how rows are nested."""
    parts, done, start = [], 0, 0
    for mark in [*_unusual_places(block), len(block)]:
        if mark < start:
            continue
        end = block.rfind(_ROW_END, start, mark) + len(_ROW_END)
        if end - start > max(streams.CHUNK_BYTES // _LEAST_SHARE_OF_CHUNK, len(_ROW_END)):
            parts += [(block[done:start], False), (block[start:end], True)]
            done = end
        if (following := block.find(_ROW_END, mark)) < 0:
            break
        start = following + len(_ROW_END)
    return [part for part in [*parts, (block[done:], False)] if part[0]]


def _unusual_places(block: bytes) -> list[int]:
    """Of comments and the like, and of each name that starts with `table` but is no row's, cell's or column's."""
    found = [mark.start() for mark in _NOT_AN_ELEMENT.finditer(block)] if b"!" in block or b"?" in block else []
    if len(block) > len(_ROW_END):
        data = np.frombuffer(block, np.uint8)
        in_cell = (data[6:-4] == ord("-")) & (data[7:-3] == ord("c"))
        colons = np.flatnonzero((data[:-10] == ord(":")) & (data[3:-7] == ord("b")) & ~in_cell)
        names = at_every_byte(block, "S11")[colons]
        is_usual = (names == b":table-row>") | (names == b":table-row ") | (names.astype("S6") != b":table")
        found += colons[~is_usual].tolist()
    return sorted(found)
