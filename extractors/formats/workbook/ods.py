"""OpenDocument spreadsheets, read as a stream of rows."""

import functools
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from lxml import etree

from extractors import limits
from extractors.errors import LimitExceeded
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
from extractors.formats.workbook.ods_content import CALC, OFFICE, PARAGRAPHS, TABLE, Content, RowParser
from extractors.formats.workbook.ods_scanning import Scanned, scan_rows
from extractors.formats.workbook.package import Package, damage_as_error, encrypted
from extractors.parallel import ordered_map

_SPAN = re.compile(r"(-?)P(?:(\d+)D)?T?(?:(\d+)H)?(?:(\d+)M)?(?:([\d.]+)S)?")
_WITHIN_A_DAY = re.compile(r"PT(?:[01]?\d|2[0-3])H")
_TIME_VALUES = etree.ETXPath(f"*/@{OFFICE}time-value", smart_strings=False)
_SPACES = {f"{PARAGRAPHS}s": " ", f"{PARAGRAPHS}tab": "\t", f"{PARAGRAPHS}line-break": "\n"}
_MOST_SPACES = 32_767


class Ods:
    from_1904 = False  # dates are spelled out

    def __init__(self, package: Package) -> None:
        self._package = package
        manifest = "META-INF/manifest.xml"
        if manifest in package and package.xml(manifest).find(".//{*}encryption-data") is not None:
            raise encrypted(package.name)
        self._content = Content(package)
        self.sheet_names = self._content.sheet_names

    def pieces(self, sheet: str) -> Iterator[Piece]:
        return in_pieces(self._cells(sheet))

    def tables(self) -> dict[str, Area]:
        return {}

    def _cells(self, wanted: str) -> Iterator[Cell | Cells]:
        row, repeated = 1, 0
        with damage_as_error(self._package.name):
            elapsed = functools.cache(lambda: self._elapsed_columns(wanted))
            for element in self._rows(wanted, scan_rows):
                if isinstance(element, Scanned):
                    cells = element.cells
                    if (is_time := cells.kinds == TIME).any():
                        cells.kinds[is_time & np.isin(cells.columns, list(elapsed()))] = DURATION
                    yield replace(cells, rows=cells.rows + row)
                    row += element.rows
                    continue
                times = int(element.get(f"{TABLE}number-rows-repeated", 1))
                runs = list(_runs(element))
                weights = [(len(columns), 1 + len(text) // 32) for columns, _, text in runs]
                repeated += sum((times * count - 1) * weight for count, weight in weights)
                if repeated > limits.REPEATED_CELLS or (runs and runs[-1][0].stop > limits.COLUMNS + 1):
                    raise LimitExceeded(
                        f"{self._package.name} repeats cells more than {limits.REPEATED_CELLS:,} times, or beyond "
                        f"column {limits.COLUMNS:,}."
                    )
                for number in range(row, row + times) if runs else ():
                    yield from (
                        (number, column, DURATION if kind == TIME and column in elapsed() else kind, text)
                        for columns, kind, text in runs
                        for column in columns
                    )
                if (row := row + times) > limits.SHEET_CELLS:
                    raise LimitExceeded(f"{self._package.name} has more than {limits.SHEET_CELLS:,} rows.")

    def _elapsed_columns(self, sheet: str) -> set[int]:
        """Those in which a time passes 24 hours, so that none of theirs is a time of day."""
        rows = self._rows(sheet, lambda block: all(map(_WITHIN_A_DAY.match, _time_values(block))))
        long = (row for row in rows if row is not True and not all(map(_WITHIN_A_DAY.match, _TIME_VALUES(row))))
        runs = (run for row in long for run, kind, _ in _runs(row) if kind == DURATION)
        return {column for run in runs for column in run[: limits.COLUMNS] if column <= limits.COLUMNS}

    def _rows(self, sheet: str, take: Callable[[bytes], object]) -> Iterator[Any]:
        """`take` is offered the blocks of plain rows, on workers. What it returns, if true, stands for those rows."""
        parser = RowParser(self._package.name)
        for data, taken in ordered_map(
            lambda part: (part[0], part[1] and take(part[0])), self._content.stretches(sheet)
        ):
            yield from [taken] if taken else (row for owner, row in parser.rows(data) if owner == sheet)
        parser.close()  # only this reports some kinds of damage


def _time_values(block: bytes) -> list[str]:
    return re.findall(r"""time-value\s*=\s*["']([^"']*)""", block.decode()) if b"time-value" in block else []


def _runs(row: Any) -> Iterator[tuple[range, int, str]]:
    """The columns, kind and text of each run of equal cells that hold something."""
    column = 1
    for cell in row:
        times = int(cell.get(f"{TABLE}number-columns-repeated", 1))
        kind, text = _value(cell)
        if text or kind == UNSAVED:
            yield range(column, column + times), kind, text
        column += times


def _value(cell: Any) -> tuple[int, str]:
    kind, values = cell.get(f"{OFFICE}value-type"), cell.attrib
    if cell.get(f"{CALC}value-type") == "error":
        return ERROR, _paragraphs(cell) or "#ERROR!"
    if kind in ("float", "percentage", "currency") and f"{OFFICE}value" in values:
        return NUMBER, values[f"{OFFICE}value"]
    if kind == "boolean":
        return BOOLEAN, values[f"{OFFICE}boolean-value"]
    if kind == "date":
        return TEXT, values[f"{OFFICE}date-value"]
    if kind == "time":
        if not (span := _SPAN.fullmatch(values[f"{OFFICE}time-value"])):
            raise ValueError("a time is not an ISO 8601 duration")
        days = sum(
            float(part or 0) / per_day for part, per_day in zip(span.groups()[1:], (1, 24, 1440, 86400), strict=True)
        )
        return TIME if days < 1 and not span[1] else DURATION, f"{span[1]}{days}"
    text = cell.get(f"{OFFICE}string-value") or _paragraphs(cell)
    lacks_value = not text and kind != "string" and f"{TABLE}formula" in values and not len(cell)
    return UNSAVED if lacks_value else TEXT, text


def _paragraphs(cell: Any) -> str:
    return "\n".join(map(_text, cell.iterchildren(f"{PARAGRAPHS}p")))


def _text(element: Any) -> str:
    if element.tag in _SPACES:
        if (count := int(element.get(f"{PARAGRAPHS}c", 1))) > _MOST_SPACES:
            raise LimitExceeded(f"A cell of a workbook holds a run of more than {_MOST_SPACES:,} spaces.")
        return _SPACES[element.tag] * count
    return (element.text or "") + "".join(_text(child) + (child.tail or "") for child in element)
