"""Which cells of a spreadsheet the settings mean."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

from extractors.clients.business.table import GoogleMessage
from extractors.errors import InvalidConfig, SourceNotFound, listed, shown, suggestion
from extractors.formats.workbook.cells import cell_name
from extractors.sources.google_sheets.client import GoogleSheetsSettings

_CELLS_PER_PAGE = 100_000
_CORNER = r"\$?([A-Za-z]{0,3})\$?([1-9][0-9]{0,8})?"
_A1 = re.compile(f"{_CORNER}(?::{_CORNER})?")


class _Size(GoogleMessage, frozen=True):
    row_count: int = 0
    column_count: int = 0


class _SheetProperties(GoogleMessage, frozen=True):
    title: str
    sheet_id: int = 0
    sheet_type: str = "GRID"
    grid_properties: _Size = _Size()


class _Sheet(GoogleMessage, frozen=True):
    properties: _SheetProperties


class _GridRange(GoogleMessage, frozen=True):
    sheet_id: int = 0
    start_row_index: int = 0
    end_row_index: int | None = None
    start_column_index: int = 0
    end_column_index: int | None = None


class _NamedRange(GoogleMessage, frozen=True):
    name: str
    range: _GridRange


class _Properties(GoogleMessage, frozen=True):
    time_zone: str | None = None


class Spreadsheet(GoogleMessage, frozen=True):
    properties: _Properties = _Properties()
    sheets: tuple[_Sheet, ...] = ()
    named_ranges: tuple[_NamedRange, ...] = ()


SPREADSHEET_FIELDS = "properties.timeZone,sheets.properties(sheetId,title,sheetType,gridProperties),namedRanges"


@dataclass(frozen=True)
class Area:
    """Rows and columns count from 0."""

    sheet: str
    rows: range
    columns: range

    def __str__(self) -> str:
        title, first = self.sheet.replace("'", "''"), cell_name(self.rows.start + 1, self.columns.start + 1)
        return f"'{title}'!{first}:{cell_name(self.rows.stop, self.columns.stop)}"

    def pages(self) -> Iterator["Area"]:
        """Each but the first starts with the last row of the one before."""
        if self.columns and self.rows:
            height = max(_CELLS_PER_PAGE // len(self.columns), 1)
            tops = range(0, max(len(self.rows) - 1, 1), height)
            yield from (replace(self, rows=self.rows[top : top + height + 1]) for top in tops)


def areas(book: Spreadsheet, settings: GoogleSheetsSettings) -> list[Area]:
    """One for each sheet that the settings leave open."""
    sheets = {
        sheet.properties.title: sheet.properties for sheet in book.sheets if sheet.properties.sheet_type == "GRID"
    }
    by_id = {sheet.sheet_id: title for title, sheet in sheets.items()}
    named = {entry.name: entry.range for entry in book.named_ranges}
    title: str | None
    text = settings.range or ""
    if text in named:
        title, cells = by_id.get(named[text].sheet_id), named[text]
    elif _unquoted(text) in sheets:
        title, cells = _unquoted(text), _GridRange()
    else:
        prefix, _, corners = text.rpartition("!")
        title, cells = _unquoted(prefix) or None, _cells(corners, [*named, *sheets])
    if title and settings.sheet and title != settings.sheet:
        raise InvalidConfig(f"RANGE is on the sheet {shown(title)}, but SHEET is {shown(settings.sheet)}.")
    title = title or settings.sheet
    if title is None and settings.sheet_id is not None:
        title = by_id.get(settings.sheet_id, f"gid={settings.sheet_id}")
    if title is not None and title not in sheets:
        raise SourceNotFound(f"There is no sheet {shown(title)} among {listed(sheets)}.{suggestion(title, sheets)}")
    return [
        Area(  # the API refuses a range that lies outside the grid
            name,
            range(sheet.grid_properties.row_count)[cells.start_row_index : cells.end_row_index],
            range(sheet.grid_properties.column_count)[cells.start_column_index : cells.end_column_index],
        )
        for name, sheet in sheets.items()
        if title in (None, name)
    ]


def _cells(text: str, names: list[str]) -> _GridRange:
    found = _A1.fullmatch(text)
    if not found or (text and ":" not in text and not all(found.groups()[:2])):
        raise InvalidConfig(
            f"RANGE, {shown(text)}, is not a named range, a sheet, or cells such as A3:F.{suggestion(text, names)}"
        )
    left, top, right, bottom = found.groups() if ":" in text else found.groups()[:2] * 2
    if (top and bottom and int(bottom) < int(top)) or (right and _number(right) < _number(left)):
        raise InvalidConfig(f"RANGE, {shown(text)}, must name its top left corner first.")
    return _GridRange(
        start_row_index=int(top or 1) - 1,
        end_row_index=int(bottom) if bottom else None,
        start_column_index=_number(left or "A") - 1,
        end_column_index=_number(right) if right else None,
    )


def _unquoted(title: str) -> str:
    return title[1:-1].replace("''", "'") if len(title) > 1 and title[0] == title[-1] == "'" else title


def _number(letters: str) -> int:
    """A is 1."""
    return sum((ord(letter) - ord("@")) * 26**place for place, letter in enumerate(reversed(letters.upper())))
