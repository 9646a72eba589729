"""The first rows of a grid of cells: what each holds, and which of them are like the table's data."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import dropwhile

from extractors.table import numbers
from extractors.table.datetimes import form_of
from extractors.table.time_names import is_time_unit, names_a_clock
from extractors.table.units import is_unit

EMPTY, TEXT, NUMBER, TIME = range(4)
EPOCH_DIGITS = 10

_NUMBER = re.compile(f"{numbers.spelling('.')}|{numbers.spelling(',')}")
_FAULT = re.compile(r"(?i)#.+|\W+|err(?:or)?|fail(?:ed)?|invalid|missing|none|nat|over(?:load|range)?|ovl|unknown")
_TYPE = re.compile(
    r"(?i)(?:nullable\()?(?:u?int(?:eger)?|float|double|long|real|str(?:ing)?|text|bool(?:ean)?|date(?:time)?"
    r"|timestamp)[0-9]*(?:\(.*)?\)?|[0-9]+[sdn]"
)
_ROWS_THAT_CONFIRM = 6


def kind_of(cell: str) -> int:
    if cell in numbers.MISSING_WORDS:
        return EMPTY
    if _NUMBER.fullmatch(cell):
        return NUMBER
    return TIME if form_of(cell) else TEXT


def is_fault(cell: str) -> bool:
    """Whether a word is one that instruments and spreadsheets write in place of a value."""
    return _FAULT.fullmatch(cell) is not None


class Row:
    """Trimmed cells. A comment is a row only where it turns out to hold the header."""

    def __init__(self, cells: Sequence[str], is_comment: bool = False) -> None:
        self.cells, self.is_comment = cells, is_comment
        self.kinds = [kind_of(cell) for cell in cells]
        self.values = self.kinds.count(NUMBER) + self.kinds.count(TIME)
        self.filled = len(cells) - cells.count("")
        self.extent = next((end for end in range(len(cells), 0, -1) if cells[end - 1]), 0)

    def kind(self, column: int) -> int:
        return self.kinds[column] if column < len(self.kinds) else EMPTY

    @property
    def is_record(self) -> bool:
        """Like data, as against a `Label,value` line of a preamble."""
        return not self.is_comment and (
            self.values >= 2 or (self.kind(0) >= NUMBER and self.filled >= min(len(self.cells), 2))
        )

    @property
    def units(self) -> int:
        return sum(map(is_unit, self.cells))

    @property
    def is_types(self) -> bool:
        return self.filled > 1 and all(map(_TYPE.fullmatch, self.cells[: self.extent]))

    @property
    def is_units(self) -> bool:
        """Or like them, a row that says more about the columns than their names do."""
        cells = [cell for cell in self.cells if cell and cell != "-"]
        has_values = any(kind >= NUMBER and cell != "1" for cell, kind in zip(self.cells, self.kinds, strict=True))
        return bool(cells) and not has_values and (2 * self.units >= len(cells) or self.is_types)


def plain_header(rows: Sequence[Row]) -> int | None:
    """The first row of names in which one names a clock, if it has nothing but values below it and none above."""
    present = [index for index, row in enumerate(rows) if row.filled and not row.is_comment]
    for place, index in enumerate(present):
        header = rows[index]
        if header.values or header.filled < max(2, header.extent - 1):
            continue
        below = [rows[later] for later in present[place + 1 : place + 1 + _ROWS_THAT_CONFIRM]]
        below = list(dropwhile(lambda row: row.is_units, below))
        if not below or not _lies_under(below[0], header):
            continue
        clocks = (c for c, name in enumerate(header.cells) if below[0].kind(c) >= NUMBER and _is_clock_name(name))
        if (clock := next(clocks, None)) is not None:
            is_confirmed = all(_lies_under(row, header) and row.kind(clock) >= NUMBER for row in below)
            is_preceded = any(_is_like(rows[earlier], below[0], clock) for earlier in present[:place])
            return index if is_confirmed and not is_preceded else None
    return None


def _lies_under(row: Row, header: Row) -> bool:
    return row.values > 0 and row.extent <= header.extent <= len(row.cells)


def _is_clock_name(name: str) -> bool:
    return names_a_clock(name) and name not in ("UTC", "TS") and not is_time_unit(name) and name[-1] not in ":="


def _is_like(row: Row, record: Row, time_column: int) -> bool:
    if len(row.cells) != len(record.cells) or row.kind(time_column) != record.kind(time_column):
        return False
    own_length, usual_length = len(row.cells[time_column]), len(record.cells[time_column])
    if usual_length >= EPOCH_DIGITS and own_length < 0.6 * usual_length:
        return False  # `Serial,1234` holds no epoch
    return all(own == other or EMPTY in (own, other) for own, other in zip(row.kinds, record.kinds, strict=True))


def typical_rows(rows: Sequence[Row]) -> list[Row]:
    """The rows, all of one width, that are most likely to be the table's data."""
    present = [row for row in rows if row.filled and not row.is_comment]
    if (header := plain_header(rows)) is not None:
        return of_usual_width([row for row in rows[header + 1 :] if row.values and not row.is_comment])
    records = [row for row in present if row.is_record]
    # `Start,2024-05-14,08:00` is like a record too, but not like those below it if they start with a value.
    led = [index for index, row in enumerate(records) if row.kind(0) >= NUMBER]
    if led and 2 * len(led) > len(records) - led[0] and (len(led) > 1 or records[led[0]].values > 1):
        records = records[led[0] :]
    timed = [row for row in records if TIME in row.kinds]
    timed = timed if timed and records.index(timed[-1]) >= len(records) // 2 else []
    return of_usual_width(timed or records or [row for row in present if row.values] or present)


def of_usual_width(rows: Sequence[Row]) -> list[Row]:
    widths = Counter(len(row.cells) for row in rows)
    usual = max(widths, key=lambda width: widths[width] * min(width, 8), default=0)
    return [row for row in rows if len(row.cells) == usual]
