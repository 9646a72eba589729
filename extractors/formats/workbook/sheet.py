"""A sheet's cells as a table, under the same rules for headers as delimited text."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from extractors import limits
from extractors.errors import LimitExceeded, MalformedInput
from extractors.formats.grid import find_heading
from extractors.formats.heading import Heading
from extractors.formats.rows import Row
from extractors.formats.workbook.cells import DURATION, ERROR, NUMBER, UNSAVED, Area, Cells, Piece, cell_name, parsed
from extractors.formats.workbook.columns import column_of
from extractors.table import arrays
from extractors.table.arrays import Ints, Mask
from extractors.table.batch import Batch, Chunk, Column, Reject
from extractors.table.names import unique_names
from extractors.table.text import as_text

_SAMPLED_ROWS = 500
_SAMPLED_CELLS = 20_000
_LEAST_SAMPLED_ROWS = 30
_MOST_CELLS_AT_ONCE = 1 << 25


@dataclass(frozen=True)
class Sheet:
    name: str
    from_1904: bool = False
    area: Area | None = None

    def cells(self, piece: Piece) -> Cells:
        cells = parsed(piece)
        if area := self.area:
            in_rows = (cells.rows >= area.top) & (cells.rows <= area.bottom)
            cells = cells.filter(in_rows & (cells.columns >= area.left) & (cells.columns <= area.right))
        if not len(cells):
            return cells
        rows, columns = int(cells.rows.max()), int(cells.columns.max())
        if rows * columns > limits.SHEET_CELLS or columns > limits.COLUMNS:
            raise LimitExceeded(
                f"{self.name} reaches to {cell_name(rows, columns)}, which is past the limit of {limits.SHEET_CELLS:,} "
                f"cells or {limits.COLUMNS:,} columns. Delete any stray cell far from the table."
            )
        if cells.columns.min() < 1 or (np.diff(cells.rows * (columns + 1) + cells.columns) <= 0).any():
            raise MalformedInput(f"{self.name} is damaged: near row {rows}, cells are repeated or out of order.")
        return cells

    def column(self, cells: Cells, members: Ints, places: Ints | None = None) -> Column:
        try:
            return column_of(cells.kinds[members], cells.values(members), self.from_1904, places)
        except pa.ArrowInvalid as error:
            raise MalformedInput(f"{self.name} is damaged at or below row {cells.rows[0]}: {error}.") from None

    def shown(self, cells: Cells) -> list[str]:
        """Each cell as the rules for headers should see it."""
        kinds = np.where(cells.kinds == DURATION, NUMBER, cells.kinds).astype(np.uint8)
        text = as_text(self.column(replace(cells, kinds=kinds), np.arange(len(cells)))).to_pylist()
        return ["#N/A" if kind >= ERROR else cell.strip() for cell, kind in zip(text, kinds.tolist(), strict=True)]


@dataclass(frozen=True)
class _Layout:
    sheet: Sheet
    heading: Heading
    columns: list[int]
    """The sheet's column under each of the heading's names."""


def sheet_chunks(sheet: Sheet, pieces: Iterator[Piece], header_row: int | None) -> Iterator[Chunk]:
    if header_row is None and sheet.area:
        header_row = sheet.area.top if sheet.area.has_header else 0
    parts, rows = [Cells.of([])], 0
    for piece in pieces:
        parts.append(cells := sheet.cells(piece))
        rows += len(_distinct(cells.rows[cells.rows >= (header_row or 0)]))
        if rows >= _SAMPLED_ROWS:
            break
    head = sheet.cells(Cells.joined(parts))
    if not len(head):
        return
    layout, first_data, preamble = _find_layout(sheet, head, header_row)
    yield Batch({}, 0, layout.heading.units, counts=+Counter({"preamble lines skipped": preamble}))
    yield partial(_batch, head.filter(head.rows >= first_data), layout)
    for piece in pieces:
        yield _Later(piece, layout)


@dataclass
class _Later:
    piece: Piece
    layout: _Layout

    def __call__(self) -> Batch:
        return _batch(self.layout.sheet.cells(self.piece), self.layout)

    def __reduce__(self) -> tuple[Any, ...]:
        self.piece = parsed(self.piece)  # or each chunk kept in scratch space would carry all the shared strings
        return _Later, (self.piece, self.layout)


def _find_layout(sheet: Sheet, head: Cells, header_row: int | None) -> tuple[_Layout, int, int]:
    """Also the number of the first row of data, and how many rows above the table hold something."""
    sample = head.filter(head.rows >= (header_row or 0))
    numbers, counts = np.unique(sample.rows, return_counts=True)
    enough = max(_LEAST_SAMPLED_ROWS, int(np.searchsorted(np.cumsum(counts), _SAMPLED_CELLS)))
    sample = sample.filter(np.isin(sample.rows, numbers[: min(enough, _SAMPLED_ROWS)]))
    # A title or a note that stands alone in its row does not widen the table.
    in_company = np.isin(sample.rows, numbers[counts > 1]) | (sample.rows == header_row)
    columns = np.unique(sample.columns[in_company] if in_company.any() else sample.columns).tolist()
    index_of = {column: index for index, column in enumerate(columns)}
    grid: dict[int, list[str]] = {header_row: [""] * len(columns)} if header_row else {}
    texts = sheet.shown(sample) if len(sample) else []
    for row, column, text in zip(sample.rows.tolist(), sample.columns.tolist(), texts, strict=True):
        if row not in grid:
            if grid:
                grid.setdefault(row - 1, [""] * len(columns))  # one blank row stands for any number of them
            grid[row] = [""] * len(columns)
        if column in index_of:
            grid[row][index_of[column]] = text
    past_the_end = max(grid) + 1
    found = find_heading(
        [Row(cells) for cells in grid.values()], sheet.name, 0 if header_row else None, header_row == 0
    )
    row_numbers = [*grid, past_the_end]
    first_data = row_numbers[found.first_data]
    top = first_data if found.header is None else row_numbers[found.header]
    in_heading = head.filter((head.rows >= top) & (head.rows < first_data) & (head.kinds == UNSAVED))
    if len(in_heading):
        raise MalformedInput(f"{sheet.name}: in the header, {_unsaved(in_heading, 0)}.")
    labels = found.labels or [""] * len(columns)
    names = unique_names(label or f"column_{column}" for label, column in zip(labels, columns, strict=True))
    units = {name: found.units[old] for name, old in zip(names, found.names, strict=False) if old in found.units}
    layout = _Layout(sheet, replace(found, names=names, units=units), columns)
    return layout, first_data, len(_distinct(head.rows[head.rows < top]))


def _batch(cells: Cells, layout: _Layout) -> Batch:
    unsaved = np.flatnonzero(cells.kinds == UNSAVED)
    bad_rows, firsts = np.unique(cells.rows[unsaved], return_index=True)
    good = cells.filter(~np.isin(cells.rows, bad_rows)) if len(bad_rows) else cells
    batch, numbers, kept = _table(good, layout)
    if kept is not None:  # without repeated headers and totals, columns are of one kind again
        counts = batch.counts
        batch, numbers, _ = _table(good.filter(np.isin(good.rows, numbers[kept])), layout)
        batch.counts = counts
    errors = arrays.keep(good.text, good.kinds == ERROR).to_pylist() if (good.kinds == ERROR).any() else []
    batch.counts += Counter(f"{error} cells kept as text" for error in errors if error != "#N/A")
    for row, first in zip(bad_rows.tolist(), unsaved[firsts].tolist(), strict=True):
        raw, before = cells.as_line(row), int(np.searchsorted(numbers, row))
        batch.rejects.append(Reject(_unsaved(cells, first), f"{layout.sheet.name} row {row}", raw, before))
    batch.locate = partial(_locate, layout.sheet.name, numbers, good)
    return batch


def _table(cells: Cells, layout: _Layout) -> tuple[Batch, Ints, Mask | None]:
    """Also the sheet's number for each row, and which rows are data if not all."""
    numbers, heading = _distinct(cells.rows), layout.heading
    counts = np.bincount(cells.columns)
    unnamed = sorted(set(np.flatnonzero(counts).tolist()) - set(layout.columns))
    if len(numbers) * (len(layout.columns) + len(unnamed)) > max(_MOST_CELLS_AT_ONCE, 4 * len(cells)):
        raise LimitExceeded(f"{layout.sheet.name} has a few cells scattered over thousands of rows and columns.")
    if unnamed:
        more = unique_names((f"column_{column}" for column in unnamed), heading.names)
        heading = replace(heading, names=[*heading.names, *more])
    order, ends = np.argsort(cells.columns.astype(np.uint16), kind="stable"), np.cumsum(counts)
    columns: list[Column] = []
    for column in (*layout.columns, *unnamed):
        if column >= len(counts) or not counts[column]:
            columns.append(pa.nulls(len(numbers)))
            continue
        members, places = order[ends[column] - counts[column] : ends[column]], None
        if len(members) < len(numbers):
            places = np.full(len(numbers), -1)
            places[np.searchsorted(numbers, cells.rows[members])] = np.arange(len(members))
        columns.append(layout.sheet.column(cells, members, places))
    batch, kept = heading.batch(columns, len(numbers))
    return batch, numbers, kept


def _distinct(rows: Ints) -> Ints:
    return np.compress(np.diff(rows, prepend=-1) != 0, rows)


def _unsaved(cells: Cells, index: int) -> str:
    return (
        f"the formula in {cell_name(int(cells.rows[index]), int(cells.columns[index]))} has no saved value; open the "
        "workbook in a spreadsheet program and save it"
    )


def _locate(name: str, numbers: Ints, cells: Cells, row: int) -> tuple[str, str]:
    return f"{name} row {numbers[row]}", cells.as_line(numbers[row])
