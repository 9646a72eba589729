"""A sheet's cells, as the rows of a workbook.

They come from the grid and not from the `values` endpoint, where a date's serial looks like any other number.
"""

import functools
from collections.abc import Generator, Iterator, Sequence
from dataclasses import replace
from itertools import starmap, zip_longest

import numpy as np

from extractors.clients.business.api import concurrently, decoded
from extractors.clients.business.google import COMPACT
from extractors.clients.business.spans import account_zone
from extractors.clients.business.table import GoogleMessage
from extractors.clients.http import Client, Request, Response
from extractors.clients.http.ahead import fetched_ahead
from extractors.errors import AmbiguousInput, NoData, SourceUnavailable, listed, shown
from extractors.formats.workbook.cells import BOOLEAN, DATE, DATETIME, DURATION, NUMBER, TEXT, TIME, Cells, string_table
from extractors.formats.workbook.sheet import Sheet, sheet_chunks
from extractors.runtime.run import Run
from extractors.sources.google_sheets.areas import SPREADSHEET_FIELDS, Area, Spreadsheet, areas
from extractors.sources.google_sheets.client import GoogleSheetsSettings, build_client
from extractors.table import arrays
from extractors.table.batch import Table
from extractors.table.cursor import Cursor

_CELL_FIELDS = "sheets.data.rowData.values(effectiveValue,effectiveFormat.numberFormat)"
_FORMULA_FIELDS = "sheets.data.rowData.values.userEnteredValue.formulaValue"
_ERRORS = {
    **{"N_A": "#N/A", "DIVIDE_BY_ZERO": "#DIV/0!", "NULL_VALUE": "#NULL!", "VALUE": "#VALUE!"},
    **{"REF": "#REF!", "NAME": "#NAME?", "NUM": "#NUM!"},
}


class ErrorValue(GoogleMessage, frozen=True):
    type: str = "ERROR"


class ExtendedValue(GoogleMessage, frozen=True):
    number_value: float | None = None
    string_value: str | None = None
    bool_value: bool | None = None
    error_value: ErrorValue | None = None
    formula_value: str | None = None


class NumberFormat(GoogleMessage, frozen=True):
    type: str = ""
    pattern: str = ""


class CellFormat(GoogleMessage, frozen=True):
    number_format: NumberFormat | None = None


class Cell(GoogleMessage, frozen=True):
    effective_value: ExtendedValue = ExtendedValue()
    effective_format: CellFormat = CellFormat()
    user_entered_value: ExtendedValue = ExtendedValue()


class Raw(GoogleMessage, frozen=True):
    """A row, without the empty cells at its end."""

    values: tuple[Cell, ...] = ()


class _Grid(GoogleMessage, frozen=True):
    row_data: tuple[Raw, ...] = ()


class _SheetData(GoogleMessage, frozen=True):
    data: tuple[_Grid, ...] = ()


class _Page(GoogleMessage, frozen=True):
    sheets: tuple[_SheetData, ...] = ()


def fetch(client: Client, settings: GoogleSheetsSettings, area: Area, at_once: int) -> Iterator[tuple[list[Raw], int]]:
    """Runs of rows, each with the number of its first. Pages overlap by a row, which shows if the rows have moved."""

    def answers() -> Generator[tuple[Area, Response]]:
        yield from concurrently(lambda page: (page, _get(client, settings, page)), area.pages(), at_once)

    seam = None
    # Waiting on another thread lets a signal close the client, which ends the requests that are still out.
    for page, answer in answers() if at_once == 1 else fetched_ahead([answers()], client, 1):
        raws = _rows(answer)
        raws += [Raw()] * (len(page.rows) - len(raws))
        if seam is None:
            yield raws, page.rows.start + 1
        else:
            _require_unmoved(client, settings, replace(page, rows=page.rows[:1]), seam, raws[0])
            yield raws[1:], page.rows.start + 2
        seam = raws[-1]


def parse(raws: Sequence[Raw], first_row: int) -> Cells:
    """Each step is one pass over all cells, which is several times quicker than a call for each."""
    widths = np.array([len(raw.values) for raw in raws], np.int64)
    rows = np.repeat(np.arange(len(raws)) + first_row, widths)
    columns = np.arange(len(rows)) - np.repeat(np.cumsum(widths) - widths, widths) + 1
    cells = [cell for raw in raws for cell in raw.values]
    numbers = np.array([cell.effective_value.number_value for cell in cells], np.float64)
    formats = [cell.effective_format.number_format for cell in cells]
    kinds = np.frombuffer(bytes([_kind(shown_as) if shown_as else NUMBER for shown_as in formats]), np.uint8).copy()
    is_other = np.isnan(numbers)
    others = [cells[index].effective_value for index in np.flatnonzero(is_other).tolist()]
    kinds[is_other] = [TEXT if value.bool_value is None else BOOLEAN for value in others]
    text = arrays.scatter(string_table([value.string_value or _as_text(value) for value in others]), is_other)
    return Cells(rows, columns, kinds, text, numbers).without_empty_text()


def extract(settings: GoogleSheetsSettings, run: Run) -> Iterator[Table]:
    with build_client(settings, run) as client:
        book = decoded(client.fetch(Request(settings.url, params={"fields": SPREADSHEET_FIELDS})), Spreadsheet)
        area = _only_one_with_data(client, settings, areas(book, settings))
        zone = account_zone(book.properties.time_zone, settings.timezone, "the spreadsheet").key
        if run.cursor:  # a START or END without an offset is in the spreadsheet's zone too
            window = settings.start, settings.end
            column, remembering = settings.cursor_column, run.state.is_kept
            run.cursor = Cursor(column, run.state.cursor, window, settings.lookback, zone, remembering)
        pieces = starmap(parse, fetch(client, settings, area, settings.at_once_in(run)))
        chunks = sheet_chunks(Sheet(area.sheet), pieces, settings.header_row)
        yield Table(area.sheet, chunks, overrides={"timezone": zone})


def _get(client: Client, settings: GoogleSheetsSettings, area: Area, fields: str = _CELL_FIELDS) -> Response:
    return client.fetch(Request(settings.url, params={"ranges": str(area), "fields": fields, **COMPACT}))


def _rows(answer: Response) -> list[Raw]:
    """Without the empty ones at the end."""
    return [raw for sheet in decoded(answer, _Page).sheets for grid in sheet.data for raw in grid.row_data]


def _require_unmoved(client: Client, settings: GoogleSheetsSettings, row: Area, before: Raw, after: Raw) -> None:
    """A formula such as NOW() may give another value each time."""
    pairs = enumerate(zip_longest(before.values, after.values, fillvalue=Cell()))
    if changed := {column for column, (old, new) in pairs if old.effective_value != new.effective_value}:
        entered = (cell for raw in _rows(_get(client, settings, row, _FORMULA_FIELDS)) for cell in raw.values)
        if changed - {column for column, cell in enumerate(entered) if cell.user_entered_value.formula_value}:
            raise SourceUnavailable(
                f"Row {row.rows.stop:,} of {shown(row.sheet)} changed while the sheet was being read, so rows could be "
                "missed or repeated. Run the job again."
            )


def _has_data(client: Client, settings: GoogleSheetsSettings, area: Area) -> bool:
    raws = (raw for page in area.pages() for raw in _rows(_get(client, settings, page)))
    return any(cell.effective_value != ExtendedValue() for raw in raws for cell in raw.values)


def _only_one_with_data(client: Client, settings: GoogleSheetsSettings, candidates: list[Area]) -> Area:
    if len(candidates) > 1:
        candidates = [area for area in candidates if _has_data(client, settings, area)]
    if len(candidates) > 1:
        raise AmbiguousInput(f"The sheets {listed(area.sheet for area in candidates)} hold data. Set SHEET to one.")
    if not candidates:
        raise NoData(f"No sheet of {shown(settings.spreadsheet_id)} holds data.")
    return candidates[0]


def _as_text(value: ExtendedValue) -> str:
    if value.error_value:
        if value.error_value.type == "LOADING":
            raise SourceUnavailable("A formula in the sheet is still loading. Run the job again.")
        return _ERRORS.get(value.error_value.type, "#ERROR!")
    return "" if value.bool_value is None else str(int(value.bool_value))


@functools.lru_cache(maxsize=256)
def _kind(shown_as: NumberFormat) -> int:
    if shown_as.type == "TIME":
        return DURATION if any(f"[{unit}" in shown_as.pattern.lower() for unit in "hms") else TIME
    return {"DATE": DATE, "DATE_TIME": DATETIME}.get(shown_as.type, NUMBER)
