"""Where each cell of a block is, without its padding and quotes."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import repeat

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from extractors.formats import spans
from extractors.formats.blocks import CR, LF, QUOTE, SPACE, is_line_break
from extractors.formats.delimited.dialect import Dialect
from extractors.formats.delimited.quotes import Quotes, pair_quotes
from extractors.formats.number_columns import likely_columns, number_columns
from extractors.formats.short_numbers import ShortNumbers, Values
from extractors.table import arrays
from extractors.table.arrays import Bytes, Ints, Mask
from extractors.table.batch import Syntax, Written

_GLANCE_BYTES = 1 << 13
_DECIMAL_COMMA = re.compile(rb",[0-9](?<=[0-9],.)")
_TAB, _COLON, _ZERO = b"\t:0"


@dataclass
class Cells:
    values: Bytes
    edges: NDArray[np.int32]
    """Each cell's start and end in `values`, and then those of an empty cell that short records are filled with."""
    first_cells: Ints
    fields: Ints
    starts: Ints
    ends: Ints
    """Of each record: its first cell, how many it has, and its span in the block without the line break."""
    broken_quotes: Ints = field(default_factory=lambda: np.empty(0, np.int64))
    filled: Mask = field(init=False)
    """Which cells are not empty."""

    @property
    def cell_starts(self) -> NDArray[np.int32]:
        return self.edges[0:-2:2]

    @property
    def cell_ends(self) -> NDArray[np.int32]:
        return self.edges[1:-2:2]

    def columns(self, records: Mask | slice, width: int, syntax: Syntax) -> list[Written]:
        first_cells, fields, used = self.first_cells[records], self.fields[records], width
        if len(fields) * width > len(self.edges):  # such as under a header that ends in thousands of delimiters
            last_filled = np.maximum.accumulate(np.where(self.filled, np.arange(len(self.filled)), -1))
            used = min(int((last_filled[first_cells + fields - 1] - first_cells).max(initial=0)) + 1, width)
        grid, rows = _Grid(self, first_cells, None if (fields >= used).all() else fields), len(fields)
        has_commas = syntax is not Syntax.COMMA_SEPARATED and _DECIMAL_COMMA.search(self.values[:_GLANCE_BYTES].data)
        mark = "," if has_commas else "."
        read = partial(grid.read, ShortNumbers(self.values, mark))
        tried = likely_columns(read, used, rows)
        found: dict[int, Written] = {**number_columns(read, grid.cut, tried, rows, syntax, mark)}
        others = [index for index in range(used) if index not in found]
        found.update(zip(others, map(Written, grid.texts(others), repeat(syntax)), strict=True))
        unused = [Written(pa.nulls(rows, pa.string()), syntax)] if used < width else []
        return [found[index] for index in range(used)] + unused * (width - used)


class _Grid:
    """The cells of some records, by column."""

    def __init__(self, cells: Cells, first_cells: Ints, fields: Ints | None) -> None:
        """`fields` is given where some records are short."""
        self._cells, self._first_cells, self._fields = cells, first_cells, fields
        self._is_sparse = 2 * np.count_nonzero(cells.filled) < len(cells.filled)

    def read(self, numbers: ShortNumbers, columns: Ints, rows: slice = slice(None)) -> Values:
        places = self._places(columns, rows)
        filled = np.flatnonzero(self._cells.filled.take(places)) if self._is_sparse else None
        edges = self._cells.edges.view("<i8").take(places if filled is None else places.take(filled))
        starts = edges & 0xFFFFFFFF  # each was taken together with its end
        edges >>= 32
        edges -= starts
        values = numbers.read(starts, edges)
        return values if filled is None else values.spread(filled, places.shape)

    def texts(self, columns: list[int]) -> Iterator[pa.Array]:
        cells, places = self._cells, self._places(np.array(columns, np.int64), slice(None))
        return spans.columns_at(arrays.from_offsets(cells.edges, cells.values), places, cells.filled)

    def cut(self, column: int) -> pa.Array:
        return next(self.texts([column]))

    def _places(self, columns: Ints, rows: slice) -> Ints:
        places: Ints = self._first_cells[rows] + columns[:, None]
        if self._fields is not None:
            places[columns[:, None] >= self._fields[rows]] = len(self._cells.filled) - 1
        return places


def find_cells(data: bytes, dialect: Dialect) -> Cells:
    cells = _split(data, dialect)
    cells.filled = cells.edges[0::2] < cells.edges[1::2]
    return cells


def _split(data: bytes, dialect: Dialect) -> Cells:
    values, breaks = np.frombuffer(data, np.uint8), is_line_break(data)
    separators = _gaps(values, dialect) if dialect.delimiter == " " else values == ord(dialect.delimiter)
    separators |= breaks
    padding = _padding(data, separators, dialect)
    if _quotes_look_plain(data[:_GLANCE_BYTES], dialect.delimiter.encode()):
        cells = _between(np.flatnonzero(separators), data, breaks, padding)
        if QUOTE not in data or _drop_plain_quotes(cells):
            return cells
    separators |= values == QUOTE
    marks = np.flatnonzero(separators)
    is_quote = values.take(marks) == QUOTE
    quote_marks = np.flatnonzero(is_quote)
    quotes = pair_quotes(data, marks.take(quote_marks), ord(dialect.delimiter)).among(quote_marks)
    parts = ~(is_quote | quotes.inside(len(marks)))
    cells = _between(marks.take(np.flatnonzero(parts)), data, breaks, padding)
    _drop_quotes(cells, quotes.among(marks), quotes.among(np.cumsum(parts, dtype=np.int32)))
    return cells


def _between(marks: Ints, data: bytes, breaks: Mask, padding: bytes) -> Cells:
    """`marks` are the delimiters and line breaks."""
    values, last_cells = np.frombuffer(data, np.uint8), np.flatnonzero(breaks.take(marks))
    if data and not breaks[-1]:
        last_cells, marks = np.append(last_cells, len(marks)), np.append(marks, len(data))
    edges = np.empty(2 * len(marks) + 2, np.int32)
    edges[0], edges[1:-1:2] = 0, marks
    np.add(edges[1:-1:2], 1, out=edges[2::2])
    edges[-2:] = len(data)
    first_cells, ends = np.append(0, last_cells + 1)[:-1], marks.take(last_cells)
    starts = np.append(0, ends + 1)[:-1]
    if CR in data:
        ends -= (values.take(ends - 1, mode="clip") == CR) & (ends > starts)
        edges[2 * last_cells + 1] = ends
    cells = Cells(values, edges, first_cells, last_cells + 1 - first_cells, starts, ends)
    spans.trim(values, cells.cell_starts, cells.cell_ends, padding)
    return cells


def _padding(data: bytes, separators: Mask, dialect: Dialect) -> bytes:
    """The bytes to trim from cells; none where no cell can start or end with one."""
    padding = bytes(byte for byte in (b" " if dialect.delimiter == "\t" else b" \t") if byte in data)
    if not padding or dialect.delimiter == " ":
        return padding
    values = np.frombuffer(data, np.uint8)
    spaces, ends = spans.is_any(values, padding), separators | (values == CR) if CR in data else separators
    touches = spaces[0] or spaces[-1] or (spaces[1:] & separators[:-1]).any() or (spaces[:-1] & ends[1:]).any()
    return padding if touches else b""


def _quotes_look_plain(head: bytes, delimiter: bytes) -> bool:
    pieces = head.split(b'"')
    quoted = b"".join(pieces[1::2])
    return all(pieces[2:-1:2]) and delimiter not in quoted and LF not in quoted


def _drop_plain_quotes(cells: Cells) -> bool:
    """The usual case, in which every quote is at one end of a cell that has one at the other."""
    values, starts, ends = cells.values, cells.cell_starts, cells.cell_ends
    quoted = np.flatnonzero(values.take(starts, mode="clip") == QUOTE)
    first, last = starts[quoted], ends[quoted] - 1
    if 2 * len(quoted) != np.count_nonzero(values == QUOTE) or ((values.take(last) != QUOTE) | (first >= last)).any():
        return False
    starts[quoted], ends[quoted] = first + 1, last
    return True


def _drop_quotes(cells: Cells, positions: Quotes, owners: Quotes) -> None:
    """`owners` gives the cell of each quote."""
    cells.broken_quotes, doubled, doubled_owners = positions.broken, positions.doubled, owners.doubled
    starts, ends, quoted = cells.cell_starts, cells.cell_ends, owners.opens.astype(np.int64)
    is_whole = (starts[quoted] == positions.opens) & (ends[quoted] == positions.closes + 1)
    if not is_whole.all():  # aligned cells may hold spaces, and so a quoted word
        quoted = quoted[is_whole]
        is_escape = np.isin(doubled_owners, quoted)
        doubled, doubled_owners = doubled[is_escape], doubled_owners[is_escape]
    starts[quoted] += 1
    ends[quoted] -= 1
    if len(doubled):
        pieces = arrays.slices(cells.values, np.append(0, doubled + 1), np.append(doubled, len(cells.values)))
        cells.values = arrays.text_bytes(pieces)[1]
        cells.edges -= np.cumsum(np.bincount(2 * doubled_owners + 1, minlength=len(cells.edges)), dtype=np.int32)


def _gaps(values: Bytes, dialect: Dialect) -> Mask:
    """The first byte of each run of spaces that parts two aligned cells."""
    runs = np.flatnonzero(np.diff((values == SPACE) | (values == _TAB), prepend=False, append=False))
    starts, ends = runs[0::2], runs[1::2]
    is_edge = np.concatenate([[True], (values == LF) | (values == CR), [True]])
    parts = ~is_edge[starts] & ~is_edge[ends + 1] & ((ends - starts >= dialect.least_gap) | (values[starts] == _TAB))
    if dialect.whole_times:
        before, *after = (values.take(starts + step, mode="clip") for step in (-1, 1, 2, 3))
        hour_follows = (after[0] - _ZERO <= 9) & (
            (after[1] == _COLON) | ((after[1] - _ZERO <= 9) & (after[2] == _COLON))
        )
        parts &= ~((values[starts] == SPACE) & (before - _ZERO <= 9) & hour_follows)
    gaps = np.zeros(len(values), np.bool_)
    gaps[starts[parts]] = True
    return gaps
