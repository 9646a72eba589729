"""The heading of a grid of cells, and telling the rows of data below it from those that are not."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from extractors.errors import MalformedInput, shown
from extractors.table import arrays
from extractors.table.arrays import Mask
from extractors.table.batch import Batch, Column, Written


@dataclass(frozen=True)
class Heading:
    names: list[str]
    units: dict[str, str]
    header: int | None
    """The index of the header row."""
    first_data: int
    named: int
    """How many cells a row must have: those up to the last name, less a column for remarks at the end."""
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

    def batch(self, columns: Sequence[Column], rows: int) -> tuple[Batch, Mask | None]:
        """The rows of data among these cells, and which those are if not all."""
        batch = Batch(dict(zip(self.names, columns, strict=False)), rows, self.units)
        blank, repeated = self._blank_rows(columns, rows), self._repeated_rows(columns, rows)
        data = ~(blank | repeated) if blank.any() or repeated.any() else None
        if data is not None:
            batch.empty_records = np.flatnonzero(blank)
            batch = batch.filter(data)
            batch.counts = +Counter(
                {"blank lines skipped": int(blank.sum()), "repeated header lines skipped": int(repeated.sum())}
            )
        header = self.written[0] if self.written else ()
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


def _trimmed(cells: Sequence[str]) -> tuple[str, ...]:
    end = len(cells)
    while end and not cells[end - 1]:
        end -= 1
    return tuple(cell.strip() for cell in cells[:end])


def _array(column: Column) -> pa.Array:
    return column.text if isinstance(column, Written) else column
