"""Finding the table in a grid of cells: its header, its units row, and the rows that are not data.

Delimited text and workbooks share these rules.
"""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from extractors.errors import AmbiguousInput, InvalidConfig, MalformedInput, shown
from extractors.table import arrays, numbers
from extractors.table.arrays import Mask
from extractors.table.batch import Batch, Column, Written
from extractors.table.datetimes import form_of
from extractors.table.names import unique_names
from extractors.table.time_choice import is_time_name
from extractors.table.units import bare_unit, is_unit

EMPTY, TEXT, NUMBER, TIME = range(4)

_NUMBER = re.compile(f"{numbers.spelling('.')}|{numbers.spelling(',')}")
_ROWS_THAT_SHOW_THE_BODY = 20
_MOST_ROWS_BELOW_HEADER = 3


def kind_of(cell: str) -> int:
    if cell in numbers.MISSING_WORDS:
        return EMPTY
    if _NUMBER.fullmatch(cell):
        return NUMBER
    return TIME if form_of(cell) else TEXT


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


@dataclass(frozen=True)
class Heading:
    names: list[str]
    units: dict[str, str]
    header: int | None
    """The index of the header row."""
    first_data: int
    named: int
    """How many columns there are up to the last that has a name."""
    written: tuple[tuple[str, ...], ...]
    """The header and the rows that belong to it, as they would appear again where files were concatenated."""
    anchor: int | None
    """A column that holds a number or time in every data row."""
    width: int
    """How many cells a data row usually has."""

    def batch(self, columns: Sequence[Column], rows: int) -> tuple[Batch, Mask | None]:
        """The rows of data among these cells, and which those are if not all."""
        header = self.written[0] if self.written else ()
        named = {
            name: column
            for index, (name, column) in enumerate(zip(self.names, columns, strict=False))
            if (index < len(header) and header[index]) or _array(column).null_count < rows
        }
        batch = Batch(named, rows, self.units)
        blank, repeated = self._blank_rows(columns, rows), self._repeated_rows(columns, rows)
        if not blank.any() and not repeated.any():
            return batch, None
        batch = batch.filter(data := ~(blank | repeated))
        batch.counts = +Counter(
            {"blank lines skipped": int(blank.sum()), "repeated header lines skipped": int(repeated.sum())}
        )
        filled = {name for name, column in batch.columns.items() if _array(column).null_count < batch.rows}
        unnamed = {name for index, name in enumerate(self.names) if index >= len(header) or not header[index]}
        batch.columns = {
            name: column for name, column in batch.columns.items() if name in filled or name not in unnamed
        }
        return batch, data

    @staticmethod
    def _blank_rows(columns: Sequence[Column], rows: int) -> Mask:
        blank = np.ones(rows, np.bool_)
        for column in columns:
            blank &= ~arrays.validity(_array(column))
            if not blank.any():
                break
        return blank

    def _repeated_rows(self, columns: Sequence[Column], rows: int) -> Mask:
        repeated, probe = np.zeros(rows, np.bool_), columns[self.anchor or 0]
        if not self.written or not isinstance(probe, Written):
            return repeated
        offsets, data = arrays.text_bytes(probe.text)
        suspects = ~arrays.validity(probe.text) if len(self.written) > 1 else np.zeros(rows, np.bool_)
        if len(data) and (self.anchor is None or (data.take(offsets[:-1], mode="clip") - ord("0") > 9).any()):
            words = {mark + cell for row in self.written for cell in row if cell for mark in ("", "\ufeff")}
            words |= {f'\ufeff"{row[0]}"' for row in self.written if row}
            suspects |= arrays.to_mask(pc.is_in(probe.text, value_set=arrays.strings(sorted(words))))
        if not suspects.any():
            return repeated
        texts = [arrays.keep(_array(column), suspects).cast(pa.string()).to_pylist() for column in columns]
        known = {_trimmed(row) for row in self.written}
        for row, cells in zip(np.flatnonzero(suspects), zip(*texts, strict=True), strict=True):
            first = (cells[0] or "").removeprefix("\ufeff")
            found = _trimmed([first.strip('"') if first != cells[0] else first, *(cell or "" for cell in cells[1:])])
            repeated[row] = bool(found) and found in known
            if not repeated[row] and self.anchor is not None and found and set(found) <= set(self.written[0]):
                raise MalformedInput(
                    f"The header comes again with its columns in another order: {shown(','.join(found))}. Split the "
                    "file there, and read the parts as a zip."
                )
        return repeated


class _Body(NamedTuple):
    width: int
    extent: int
    value_columns: list[int]
    anchor: int | None
    timed: bool


def find_heading(rows: Sequence[Row], name: str, header: int | None = None, headless: bool = False) -> Heading:
    """`rows` are the first of the grid. `header` and `headless` are what `HEADER_ROW` says, if it is set."""
    if header is not None and (header >= len(rows) or not rows[header].filled):
        raise InvalidConfig(f"HEADER_ROW points at an empty row of {name}, or past its end.")
    body = _find_body(rows[0 if header is None else header + 1 :] or rows)
    if not body.extent and header is None:
        return Heading(["column_1"], {}, None, len(rows), 0, (), None, 1)
    if header is None and not headless:
        header = _find_header(rows, body)
        first = next((i for i, row in enumerate(rows) if _is_data(row, body)), 0) if header is None else header
        for row in rows[:first]:
            if row.is_record and row.kind(0) >= NUMBER and row.filled > 1 and (row.values > 1 or row.kind(0) == TIME):
                raise AmbiguousInput(
                    f"{name} has a row that looks like data, {shown(' '.join(row.cells))}, above the table or unlike "
                    "its other rows. Set HEADER_ROW to the row of the column names, or to 0 if there is none."
                )
    else:
        first = 0
    written = [] if header is None else [rows[header]]
    if header is not None:
        first = header + 1
        for index in range(first, len(rows)):
            if rows[index].filled and not rows[index].is_comment:
                if len(written) > _MOST_ROWS_BELOW_HEADER or not _belongs_to_header(rows[index], body, len(written)):
                    break
                written.append(rows[index])
                first = index + 1
    elif not headless:  # a first row that is damaged is still data
        while (
            first and rows[first - 1].values and len(rows[first - 1].cells) == body.width and rows[first - 1].filled > 2
        ):
            first -= 1
    cells = list(written[0].cells) if written else [""] * body.width
    names = unique_names(cells)
    units_row = next((row.cells for row in written[1:] if any(map(is_unit, row.cells))), ())
    units = dict(zip(names, map(bare_unit, units_row), strict=False))
    named = written[0].extent if written else body.extent
    heading_rows = tuple(tuple(row.cells) for row in written)
    anchor = body.anchor if body.anchor is not None and body.anchor < named else None
    return Heading(
        names, {k: unit for k, unit in units.items() if unit}, header, first, named, heading_rows, anchor, body.width
    )


def _find_body(rows: Sequence[Row]) -> _Body:
    present = [row for row in rows if row.filled and not row.is_comment]
    timed = [row for row in present if row.is_record and TIME in row.kinds]
    typical = timed or [row for row in present if row.is_record] or [row for row in present if row.values] or present
    if not typical:
        return _Body(1, 0, [], None, False)
    widths = Counter(len(row.cells) for row in typical)
    width = max(widths, key=lambda cells: widths[cells] * min(cells, 8))
    last = [row for row in typical if len(row.cells) == width][-_ROWS_THAT_SHOW_THE_BODY:]
    kinds = [Counter(column) for column in zip(*(row.kinds for row in last), strict=True)]
    value_columns = [index for index, count in enumerate(kinds) if count[NUMBER] + count[TIME] > count[TEXT]]
    time_columns = [index for index in value_columns if kinds[index][TIME] > kinds[index][NUMBER]]
    anchor = next(iter(time_columns or value_columns), None)
    return _Body(width, max(row.extent for row in last), value_columns, anchor, bool(time_columns))


def _is_data(row: Row, body: _Body) -> bool:
    if body.anchor is None or row.is_comment or row.filled < min(body.extent, 2) or len(row.cells) < body.extent:
        return False
    if row.kind(body.anchor) == EMPTY and not row.cells[0]:
        return row.kinds[1:2] != [TEXT] and row.values > 1 and all(row.kind(c) != TEXT for c in body.value_columns)
    return row.kind(body.anchor) >= (TIME if body.timed else NUMBER) and not row.cells[0].endswith((":", "="))


def _find_header(rows: Sequence[Row], body: _Body) -> int | None:
    if body.anchor is None:  # all text: only what is plainly narrower than the table is above it
        wide = (
            i
            for i, row in enumerate(rows)
            if not row.is_comment and _spans(row, body) and len(row.cells) >= body.extent
        )
        return next(wide, None)
    first_data = next((index for index, row in enumerate(rows) if _is_data(row, body)), len(rows))
    wide_rows = [index for index, row in enumerate(rows[:first_data]) if _spans(row, body)]
    named = [index for index in wide_rows if not _has_values(rows[index], body) and not rows[index].is_comment]
    numbered = [index for index in wide_rows if not rows[index].is_comment and rows[index].kind(body.anchor) == TEXT]
    commented = [index for index in wide_rows if rows[index].is_comment and not rows[index].values]
    for candidates in (named, numbered, commented):
        if timely := [index for index in candidates if _names_the_time(rows[index], body)]:
            full = [index for index in timely if rows[index].extent >= body.extent]
            last = (full or timely)[-1]
            return last - 1 if last - 1 in timely and _is_units(rows[last]) else last
    if not named:
        above = next((index for index in reversed(range(first_data)) if rows[index].filled), None)
        if above is None or len(rows[above].cells) != body.width:
            return None
        names_a_time = above in numbered and body.timed and not any(map(str.isdigit, rows[above].cells[body.anchor]))
        return above if above in commented or names_a_time else None
    header = named[-1]
    while header - 1 in named and (not body.timed or _is_units(rows[header])):
        header -= 1
    return header


def _spans(row: Row, body: _Body) -> bool:
    """Whether a row is wide enough to name the table's columns."""
    least = 1 if row.extent == body.extent <= 2 else max(2, body.extent // 2)  # an index column may have no name
    return row.filled >= least and row.extent * 3 >= body.extent * 2


def _has_values(row: Row, body: _Body) -> bool:
    return TIME in row.kinds or any(row.kind(column) == NUMBER for column in body.value_columns)


def _names_the_time(row: Row, body: _Body) -> bool:
    cell = row.cells[body.anchor] if body.anchor is not None and body.anchor < len(row.cells) else ""
    if cell in ("UTC", "TS") and _is_units(row):
        return False
    return is_time_name(cell) and not cell.endswith((":", "=")) and TIME not in row.kinds


def _is_units(row: Row) -> bool:
    cells = [cell for cell in row.cells if cell and cell != "-"]
    return (
        bool(cells)
        and all(cell == "1" or kind < NUMBER for cell, kind in zip(row.cells, row.kinds, strict=True))
        and (2 * sum(map(is_unit, cells)) >= len(cells))
    )


def _belongs_to_header(row: Row, body: _Body, header_rows: int) -> bool:
    """Whether a row below the header gives units, or more about the columns, or rules them off."""
    if body.anchor is None or row.kind(body.anchor) >= NUMBER:
        return False
    if all(set(cell) <= set("-=_") for cell in row.cells):
        return body.timed or all(len(cell) > 1 for cell in row.cells)
    unit_cells = [row.cells[column] for column in body.value_columns if column < len(row.cells) and row.cells[column]]
    if any(kind >= NUMBER and cell != "1" for cell, kind in zip(row.cells, row.kinds, strict=True)):
        return False
    if header_rows > 1:
        return body.timed and row.kind(body.anchor) == EMPTY and not row.values
    known = [
        cell for cell in unit_cells if is_unit(cell) and cell not in numbers.MISSING_WORDS and cell.lower() != "none"
    ]
    return bool(known) and (body.timed or 2 * len(known) >= len(unit_cells))


def _trimmed(cells: Sequence[str]) -> tuple[str, ...]:
    end = len(cells)
    while end and not cells[end - 1]:
        end -= 1
    return tuple(cell.strip() for cell in cells[:end])


def _array(column: Column) -> pa.Array:
    return column.text if isinstance(column, Written) else column
