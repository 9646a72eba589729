"""A grid of Python values, such as an online spreadsheet gives, as a table."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import date, time, timedelta
from typing import Literal, NamedTuple

from extractors.formats.workbook.cells import BOOLEAN, DATE, DATETIME, DURATION, NUMBER, TEXT, TIME, in_pieces
from extractors.formats.workbook.sheet import Sheet, sheet_chunks
from extractors.table.batch import Chunk

_SERIAL_KINDS = {"date": DATE, "datetime": DATETIME, "time": TIME, "duration": DURATION}


class Serial(NamedTuple):
    """A number of days, counted from 1899-12-30 if it is a date."""

    days: float
    shown_as: Literal["date", "datetime", "time", "duration"]


def grid_chunks(name: str, rows: Iterable[Sequence[object]], header_row: int | None = None) -> Iterator[Chunk]:
    """`rows` start at the sheet's first, and may be ragged or empty."""
    cells = (
        (row, column, *_kind_and_text(value))
        for row, values in enumerate(rows, 1)
        for column, value in enumerate(values, 1)
        if value is not None
    )
    return sheet_chunks(Sheet(name), in_pieces(cells), header_row)


def _kind_and_text(value: object) -> tuple[int, str]:
    if isinstance(value, bool):
        return BOOLEAN, str(int(value))
    if isinstance(value, int | float):
        return NUMBER, str(value)
    if isinstance(value, Serial):
        return _SERIAL_KINDS[value.shown_as], str(value.days)
    if isinstance(value, timedelta):
        return DURATION, str(value / timedelta(days=1))
    return TEXT, value.isoformat() if isinstance(value, date | time) else str(value)
