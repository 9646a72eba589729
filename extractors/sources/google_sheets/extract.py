"""A sheet's cells, as the rows of a workbook.

They come from the grid and not from the `values` endpoint, where a date's serial looks like any other number.
"""

from collections.abc import Iterator
from itertools import chain, repeat

from extractors.clients.business.api import concurrently, decoded
from extractors.clients.business.google import COMPACT
from extractors.clients.business.spans import account_zone
from extractors.clients.business.table import GoogleMessage, Payload
from extractors.clients.http import Client, Request, Response
from extractors.errors import AmbiguousInput, NoData, SourceUnavailable, listed, shown
from extractors.formats.workbook.values import Serial, grid_chunks
from extractors.runtime.run import Run
from extractors.sources.google_sheets.areas import SPREADSHEET_FIELDS, Area, Spreadsheet, areas
from extractors.sources.google_sheets.client import GoogleSheetsSettings, build_client
from extractors.table.batch import Table
from extractors.table.cursor import Cursor

_CELL_FIELDS = "sheets.data.rowData.values(effectiveValue,effectiveFormat.numberFormat)"
_MOST_AT_ONCE = 2  # a page can be 15 MB, and a user may ask for only 60 a minute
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


class NumberFormat(GoogleMessage, frozen=True):
    type: str = ""
    pattern: str = ""


class CellFormat(GoogleMessage, frozen=True):
    number_format: NumberFormat | None = None


class Cell(GoogleMessage, frozen=True):
    effective_value: ExtendedValue | None = None
    effective_format: CellFormat | None = None


class Raw(GoogleMessage, frozen=True):
    """A row, without the empty cells at its end."""

    values: tuple[Cell, ...] = ()


class Record(Payload, frozen=True):
    """A row's values. Its columns are known only once the header has been found."""

    cells: tuple[object, ...]


class _Grid(GoogleMessage, frozen=True):
    row_data: tuple[Raw, ...] = ()


class _SheetData(GoogleMessage, frozen=True):
    data: tuple[_Grid, ...] = ()


class _Page(GoogleMessage, frozen=True):
    sheets: tuple[_SheetData, ...] = ()


def fetch(client: Client, settings: GoogleSheetsSettings, area: Area, at_once: int = 1) -> Iterator[Raw]:
    """Every row of the area, the empty ones too."""

    def cells_of(page: Area) -> tuple[Area, Response]:
        return page, client.fetch(
            Request(settings.url, params={"ranges": str(page), "fields": _CELL_FIELDS, **COMPACT})
        )

    for page, answer in concurrently(cells_of, area.pages(), at_once):
        rows = [raw for sheet in decoded(answer, _Page).sheets for grid in sheet.data for raw in grid.row_data]
        yield from chain(rows, repeat(Raw(), len(page.rows) - len(rows)))


def parse(raw: Raw) -> Record:
    return Record(cells=tuple(map(_value, raw.values)))


def extract(settings: GoogleSheetsSettings, run: Run) -> Iterator[Table]:
    with build_client(settings, run) as client:
        book = decoded(client.fetch(Request(settings.url, params={"fields": SPREADSHEET_FIELDS})), Spreadsheet)
        area = _only_one_with_data(client, settings, areas(book, settings))
        zone = account_zone(book.properties.time_zone, settings.timezone, "the spreadsheet").key
        if run.cursor:  # a START or END without an offset is in the spreadsheet's zone too
            window = settings.start, settings.end
            column, remembering = settings.cursor_column, run.state.is_kept
            run.cursor = Cursor(column, run.state.cursor, window, settings.lookback, zone, remembering)
        raws = fetch(client, settings, area, min(settings.at_once, _MOST_AT_ONCE))
        rows = chain(repeat((), area.rows.start), (parse(raw).cells for raw in raws))
        yield Table(area.sheet, grid_chunks(area.sheet, rows, settings.header_row), overrides={"timezone": zone})


def _only_one_with_data(client: Client, settings: GoogleSheetsSettings, candidates: list[Area]) -> Area:
    if len(candidates) > 1:
        candidates = [
            area
            for area in candidates
            if any(cell.effective_value for raw in fetch(client, settings, area) for cell in raw.values)
        ]
    if len(candidates) > 1:
        raise AmbiguousInput(f"The sheets {listed(area.sheet for area in candidates)} hold data. Set SHEET to one.")
    if not candidates:
        raise NoData(f"No sheet of {shown(settings.spreadsheet_id)} holds data.")
    return candidates[0]


def _value(cell: Cell) -> object:
    if (value := cell.effective_value) is None:
        return None
    if value.error_value:
        if value.error_value.type == "LOADING":
            raise SourceUnavailable("A formula in the sheet is still loading. Run the job again.")
        return _ERRORS.get(value.error_value.type, "#ERROR!")
    if (number := value.number_value) is None:
        return value.string_value if value.bool_value is None else value.bool_value
    match cell.effective_format and cell.effective_format.number_format:
        case NumberFormat(type="DATE"):
            return Serial(number, "date")
        case NumberFormat(type="DATE_TIME"):
            return Serial(number, "datetime")
        case NumberFormat(type="TIME", pattern=pattern):
            return Serial(number, "duration" if any(f"[{unit}" in pattern.lower() for unit in "hms") else "time")
    return int(number) if number.is_integer() and abs(number) <= 2**53 else number
