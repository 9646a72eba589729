"""The heading of a grid of cells, and telling the rows of data below it from those that are not."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from extractors.errors import MalformedInput, shown
from extractors.formats import footers
from extractors.formats.rows import Row
from extractors.table import arrays
from extractors.table.arrays import Mask
from extractors.table.batch import Batch, Column, Written
from extractors.table.text import as_text

_ZERO = np.uint8(ord("0"))
_LABEL_CELLS = 3


@dataclass(frozen=True)
class Heading:
    names: list[str]
    units: dict[str, str]
    header: int | None
    """The index of the header row."""
    first_data: int
    named: int
    """How many cells a row must have: those up to the last name, less any for remarks that rows leave out."""
    written: tuple[tuple[str, ...], ...]
    """The header and the rows that belong to it, as they would appear again where files were concatenated."""
    anchor: int | None
    """A column that holds a number or time in every data row."""
    width: int
    """How many cells a data row usually has."""
    filled: frozenset[int] = frozenset()
    """The columns in which the first rows have values. Even with no name, they keep their place in every batch."""
    zone: str | None = None
    """A line above the table that names the time zone."""
    is_timed: bool = False
    """The anchor is the time."""
    labels: tuple[str, ...] = ()
    """The names as the header gives them, some perhaps empty or repeated."""
    categories: frozenset[tuple[int, str]] = frozenset()
    """Words such as `Total` that the first records hold as values, each with its column."""

    def batch(self, columns: Sequence[Column], rows: int) -> tuple[Batch, Mask | None]:
        """The rows of data among these cells, and which those are if not all."""
        batch = Batch(dict(zip(self.names, columns, strict=False)), rows, self.units)
        blank, repeated = self._blank_rows(columns, rows), np.zeros(rows, np.bool_)
        footer = np.zeros(rows, np.bool_)
        if (odd := self._odd_rows(columns)) is not None:
            repeated, footer = self._repeated_rows(columns, odd), self._footer_rows(columns, odd & ~blank)
        skipped = {"blank lines skipped": blank, "repeated header lines skipped": repeated}
        skipped[footers.COUNTED_AS] = footer & ~repeated
        data = ~(blank | repeated | footer) if any(mask.any() for mask in skipped.values()) else None
        if data is not None:
            batch.empty_records = np.flatnonzero(blank)
            batch = batch.filter(data)
            batch.counts = +Counter({label: int(mask.sum()) for label, mask in skipped.items()})
        header = self.labels or next(iter(self.written), ())
        batch.columns = {
            name: column
            for index, (name, column) in enumerate(batch.columns.items())
            if (index < len(header) and header[index]) or index in self.filled or _array(column).null_count < batch.rows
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

    def _odd_rows(self, columns: Sequence[Column]) -> Mask | None:
        """Those whose anchor does not start as a number does, if any. Only they can be other than data."""
        probe = columns[self.anchor or 0]
        if not isinstance(probe, Written):
            return ~arrays.validity(probe) if probe.null_count else None
        offsets, data = arrays.text_bytes(probe.text)
        if self.anchor is None or not len(data):
            return np.ones(len(probe.text), np.bool_)
        odd: Mask = data.take(offsets[:-1], mode="clip") - _ZERO > 9
        if odd.any():
            first, second = (data.take(offsets[:-1] + place, mode="clip") for place in (0, 1))
            odd &= ((first != ord("-")) & (first != ord("+"))) | (second - _ZERO > 9) | (np.diff(offsets) < 2)
        if probe.text.null_count:
            odd |= ~arrays.validity(probe.text)
        odd[-1] |= footers.is_label(probe.text[-1].as_py() or "")  # `3 rows selected`
        return odd if odd.any() else None

    def _footer_rows(self, columns: Sequence[Column], odd: Mask) -> Mask:
        footer = np.zeros(len(odd), np.bool_)
        if self.anchor is None or not odd.any():
            return footer
        leading = (arrays.keep(_array(column), odd) for column in columns[: max(self.anchor + 1, _LABEL_CELLS)])
        lines = pc.binary_join_element_wise(*map(as_text, leading), arrays.text_scalar(" "), null_handling="replace")
        footer[odd] = arrays.matches(lines, footers.LABEL)
        rows = [Row([cell or "" for cell in cells]) for cells in _cells(columns, footer)]
        is_category = cache(partial(self._is_category, columns, ~odd))
        footer[footer] = [
            footers.is_footer(row, self.anchor, self.is_timed) and not is_category(*footers.first_cell(row))
            for row in rows
        ]
        return footer

    def _is_category(self, columns: Sequence[Column], records: Mask, place: int, word: str) -> bool:
        """Where records hold `Total` as a value, a row that has it and no time is one of them, and is damaged."""
        if place == self.anchor or (place, word) in self.categories:
            return place != self.anchor
        is_word = pc.is_in(as_text(columns[place]), value_set=arrays.strings([word]))
        return bool((arrays.to_mask(is_word) & records).any())

    def _repeated_rows(self, columns: Sequence[Column], odd: Mask) -> Mask:
        repeated, probe = np.zeros(len(odd), np.bool_), columns[self.anchor or 0]
        if not self.written or not isinstance(probe, Written):
            return repeated
        words = {mark + cell for row in self.written for cell in row if cell for mark in ("", "\ufeff")}
        words |= {f'\ufeff"{row[0]}"' for row in self.written if row}
        suspects = arrays.to_mask(pc.is_in(probe.text, value_set=arrays.strings(sorted(words))))
        if len(self.written) > 1:
            suspects |= ~arrays.validity(probe.text)
        known = {_trimmed(row) for row in self.written}
        for row, cells in zip(np.flatnonzero(suspects), _cells(columns, suspects), strict=True):
            first = (cells[0] or "").removeprefix("\ufeff")
            found = _trimmed([first.strip('"') if first != cells[0] else first, *(cell or "" for cell in cells[1:])])
            repeated[row] = bool(found) and found in known
            if found and not repeated[row]:
                self._refuse_another_header(found)
        return repeated

    def _refuse_another_header(self, cells: tuple[str, ...]) -> None:
        """Setting such a row aside would put the rows below it under the wrong names or units."""
        if self.anchor is None:
            return
        at_anchor = slice(self.anchor, self.anchor + 1)
        if set(cells) <= set(self.written[0]):
            change = "its columns in another order"
        elif any(cells[at_anchor]) and any(cells[at_anchor] == row[at_anchor] for row in self.written):
            change = "other names or units"
        else:
            return
        raise MalformedInput(
            f"The header comes again with {change}: {shown(','.join(cells))}. Split the file there, and read the "
            "parts as a zip."
        )


def _cells(columns: Sequence[Column], rows: Mask) -> Iterator[tuple[str | None, ...]]:
    texts = [as_text(arrays.keep(_array(column), rows)).to_pylist() for column in columns] if rows.any() else []
    return zip(*texts, strict=True)


def _trimmed(cells: Sequence[str]) -> tuple[str, ...]:
    end = len(cells)
    while end and not cells[end - 1]:
        end -= 1
    return tuple(cell.strip() for cell in cells[:end])


def _array(column: Column) -> pa.Array:
    return column.text if isinstance(column, Written) else column
