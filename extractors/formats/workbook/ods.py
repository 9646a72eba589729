"""OpenDocument spreadsheets, read as a stream of rows."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from lxml import etree

from extractors import limits
from extractors.errors import LimitExceeded
from extractors.formats import stream as streams
from extractors.formats.blocks import record_too_large
from extractors.formats.workbook.cells import (
    BOOLEAN,
    DURATION,
    ERROR,
    NUMBER,
    TEXT,
    TIME,
    UNSAVED,
    Area,
    Cell,
    Cells,
    Piece,
    in_pieces,
)
from extractors.formats.workbook.ods_scanning import Scanned, scan_rows
from extractors.formats.workbook.package import SAFE_XML, Package, damage_as_error, encrypted, refuse_doctype
from extractors.table import arrays

_TABLE, _OFFICE, _TEXT = (
    f"{{urn:oasis:names:tc:opendocument:xmlns:{name}:1.0}}" for name in ("table", "office", "text")
)
_CALC_TYPE = "{urn:org:documentfoundation:names:experimental:calc:xmlns:calcext:1.0}value-type"
_SPAN = re.compile(r"(-?)P(?:(\d+)D)?T?(?:(\d+)H)?(?:(\d+)M)?(?:([\d.]+)S)?")
_WITHIN_A_DAY = re.compile(r"PT(?:[01]?\d|2[0-3])H")
_TIME_VALUES = etree.ETXPath(f"*/@{_OFFICE}time-value", smart_strings=False)
_SPACES = {f"{_TEXT}s": " ", f"{_TEXT}tab": "\t", f"{_TEXT}line-break": "\n"}
_PREFIXES = {
    "table": _TABLE[1:-1],
    "office": _OFFICE[1:-1],
    "text": _TEXT[1:-1],
    "calcext": _CALC_TYPE[1:].partition("}")[0],
}
_ROW_END = b"</table:table-row>"
_UNUSUAL = r"<[!?]|</?table:(?:table[\s>]|table-row-group|table-(?:header-)?rows)|number-rows-repeated|xmlns"
_FEED_BYTES = 1 << 16
_MOST_SPACES = 32_767


class Ods:
    from_1904 = False  # dates are spelled out

    def __init__(self, package: Package) -> None:
        self._package = package
        manifest = "META-INF/manifest.xml"
        if manifest in package and package.xml(manifest).find(".//{*}encryption-data") is not None:
            raise encrypted(package.name)
        self._elapsed: dict[str, set[int]] = {}
        """Each sheet's columns in which a time passes 24 hours, so that none of theirs is a time of day."""
        for sheet, row in self._rows(lambda _, block: all(map(_WITHIN_A_DAY.match, _time_values(block)))):
            columns = self._elapsed.setdefault(sheet, set())
            if row is not True and not all(map(_WITHIN_A_DAY.match, _TIME_VALUES(row))):
                columns.update(run.start for run, kind, _ in _runs(row, set()) if kind == DURATION)
        self.sheet_names = list(self._elapsed)

    def pieces(self, sheet: str) -> Iterator[Piece]:
        return in_pieces(self._cells(sheet))

    def tables(self) -> dict[str, Area]:
        return {}

    def _cells(self, wanted: str) -> Iterator[Cell | Cells]:
        row, repeated = 1, 0
        with damage_as_error(self._package.name):
            found = self._rows(lambda sheet, block: sheet != wanted or scan_rows(block))
            for element in (element for sheet, element in found if sheet == wanted):
                if isinstance(element, Scanned):
                    yield replace(element.cells, rows=element.cells.rows + row)
                    row += element.rows
                    continue
                times, runs = (
                    int(element.get(f"{_TABLE}number-rows-repeated", 1)),
                    list(_runs(element, self._elapsed[wanted])),
                )
                weights = [(len(columns), 1 + len(text) // 32) for columns, _, text in runs]
                repeated += sum((times * count - 1) * weight for count, weight in weights)
                if repeated > limits.REPEATED_CELLS or (runs and runs[-1][0].stop > limits.COLUMNS + 1):
                    raise LimitExceeded(
                        f"{self._package.name} repeats cells more than {limits.REPEATED_CELLS:,} times, or beyond "
                        f"column {limits.COLUMNS:,}."
                    )
                for number in range(row, row + times) if runs else ():
                    yield from ((number, column, kind, text) for columns, kind, text in runs for column in columns)
                if (row := row + times) > limits.SHEET_CELLS:
                    raise LimitExceeded(f"{self._package.name} has more than {limits.SHEET_CELLS:,} rows.")

    def _rows(self, take: Callable[[str, bytes], object]) -> Iterator[tuple[str, Any]]:
        """`take` is offered a sheet's blocks of plain rows. What it returns, if true, stands for those rows."""
        stream, since_row = self._package.open("content.xml"), 0
        parser = etree.XMLPullParser(["end"], tag=f"{_TABLE}table-row", **SAFE_XML)
        least = 0
        while data := stream.read(_to_row_end(stream.peek(least + _FEED_BYTES), least)):
            sheet = None
            parser.feed(data)
            if (since_row := since_row + len(data)) > limits.WORKBOOK_INDEX_BYTES:
                raise record_too_large(self._package.name)
            for _, row in parser.read_events():
                if since_row:
                    refuse_doctype(row)
                since_row, sheets = 0, list(row.iterancestors(f"{_TABLE}table"))
                if len(sheets) == 1 and sheets[0].getparent().tag == f"{_OFFICE}spreadsheet":
                    yield (name := sheets[0].get(f"{_TABLE}name", "")), row
                    is_last = row.getnext() is None
                    sheet = name if is_last and _PREFIXES.items() <= (_PREFIXES | row.nsmap).items() else None
                else:
                    sheet = None
                row.clear()
                while row.getprevious() is not None:
                    del row.getparent()[0]
            if sheet is None or not data.endswith(_ROW_END) or b"<!" in data or b"<?" in data:
                continue
            least = min(2 * least + _FEED_BYTES, streams.CHUNK_BYTES)  # so that little is tried in vain
            while (block := _plain_rows(stream.peek(streams.CHUNK_BYTES))) and (taken := take(sheet, block)):
                stream.read(len(block))
                least = least if len(block) < _FEED_BYTES else 0
                yield sheet, taken
        parser.close()


def _to_row_end(window: bytes, least: int) -> int:
    end = window.find(_ROW_END, least)
    return end + len(_ROW_END) if end >= 0 else len(window)


def _plain_rows(window: bytes) -> bytes:
    """Those that `window` starts with, up to anything that changes how later rows are counted or nested."""
    unusual = pc.find_substring_regex(
        arrays.from_offsets(np.array([0, len(window)], np.int32), window).view(pa.binary()), _UNUSUAL
    )
    end = window.rfind(_ROW_END, 0, found if (found := unusual[0].as_py()) >= 0 else None)
    return window[: end + len(_ROW_END)] if end >= 0 else b""


def _time_values(block: bytes) -> list[str]:
    return re.findall(r"""time-value\s*=\s*["']([^"']*)""", block.decode()) if b"time-value" in block else []


def _runs(row: Any, elapsed: set[int]) -> Iterator[tuple[range, int, str]]:
    """The columns, kind and text of each run of equal cells that hold something."""
    column = 1
    for cell in row:
        times = int(cell.get(f"{_TABLE}number-columns-repeated", 1))
        kind, text = _value(cell)
        if text or kind == UNSAVED:
            yield range(column, column + times), DURATION if kind == TIME and column in elapsed else kind, text
        column += times


def _value(cell: Any) -> tuple[int, str]:
    kind, values = cell.get(f"{_OFFICE}value-type"), cell.attrib
    if cell.get(_CALC_TYPE) == "error":
        return ERROR, _paragraphs(cell) or "#ERROR!"
    if kind in ("float", "percentage", "currency") and f"{_OFFICE}value" in values:
        return NUMBER, values[f"{_OFFICE}value"]
    if kind == "boolean":
        return BOOLEAN, values[f"{_OFFICE}boolean-value"]
    if kind == "date":
        return TEXT, values[f"{_OFFICE}date-value"]
    if kind == "time":
        if not (span := _SPAN.fullmatch(values[f"{_OFFICE}time-value"])):
            raise ValueError("a time is not an ISO 8601 duration")
        days = sum(
            float(part or 0) / per_day for part, per_day in zip(span.groups()[1:], (1, 24, 1440, 86400), strict=True)
        )
        return TIME if days < 1 and not span[1] else DURATION, f"{span[1]}{days}"
    text = cell.get(f"{_OFFICE}string-value") or _paragraphs(cell)
    lacks_value = not text and kind != "string" and f"{_TABLE}formula" in values and not len(cell)
    return UNSAVED if lacks_value else TEXT, text


def _paragraphs(cell: Any) -> str:
    return "\n".join(map(_text, cell.iterchildren(f"{_TEXT}p")))


def _text(element: Any) -> str:
    if element.tag in _SPACES:
        if (count := int(element.get(f"{_TEXT}c", 1))) > _MOST_SPACES:
            raise LimitExceeded(f"A cell of a workbook holds a run of more than {_MOST_SPACES:,} spaces.")
        return _SPACES[element.tag] * count
    return (element.text or "") + "".join(_text(child) + (child.tail or "") for child in element)
