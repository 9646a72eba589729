"""Telling a block's rows of data from its blank lines, comments and bad records."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from extractors.formats.blocks import QUOTE, Block
from extractors.formats.delimited.cells import Cells
from extractors.formats.delimited.dialect import Layout
from extractors.table.arrays import Ints, Mask
from extractors.table.batch import Reject

_HASH = ord("#")


class Sifted(NamedTuple):
    good: Mask
    rejects: list[Reject]
    counts: Counter[str]
    empty_records: Ints


def sift(block: Block, layout: Layout, cells: Cells) -> Sifted:
    heading, fields, starts, ends = layout.heading, cells.fields, cells.starts, cells.ends
    width, filled = len(heading.names), cells.filled[:-1]
    fits, blank = (fields >= heading.named) & (fields <= width), np.zeros(len(fields), np.bool_)
    if not filled.all() and (fields.min() == 1 or not (fits & (fields == heading.width)).all()):
        filled_before = np.append(0, np.cumsum(filled, dtype=np.int32))
        through_last = filled_before[cells.first_cells + fields]
        # A whole row of empty cells is left in, because it may stand for a sample.
        blank = (through_last == filled_before[cells.first_cells]) & ((fields == 1) | (fields != heading.width))
        long = np.flatnonzero(fields > width)
        fits[long] = through_last[long] == filled_before[cells.first_cells[long] + width]  # trailing delimiters
        if (unusual := fits & (fields > max(width, heading.width))).any():
            fits &= ~(unusual & _has_quoted_cell_past(width, cells))
    if len(ends) and ends[-1] == len(block.data) and fields[-1] < heading.width <= width + 1:
        fits[-1] = False  # the other lines end in a delimiter, so this one was cut
    broken, garbled = np.zeros((2, len(fields)), np.bool_)
    broken[np.searchsorted(starts, cells.broken_quotes, side="right") - 1] = True
    if _has_unwritten_bytes(block.data):
        garbled[:] = [_has_unwritten_bytes(block.data[start:end]) for start, end in zip(starts, ends, strict=True)]
    good = fits & ~(blank | broken | garbled)
    doubtful = ~good | (block.bytes.take(starts, mode="clip") == _HASH)
    if not doubtful.any():
        return Sifted(good, [], Counter(), starts[:0])
    counts, bad = Counter({"blank lines skipped": int(blank.sum())}), []
    for index in np.flatnonzero(doubtful & ~blank).tolist():
        record = block.data[starts[index] : ends[index]]
        is_data = layout.hash_starts_data and (good[index] or record[1:2].isalnum())
        if layout.dialect.comment_mark(record) and not is_data:
            counts["comment lines skipped"] += 1
        elif good[index]:
            continue
        elif label := layout.skipped_as(record):
            counts[label] += 1
        elif garbled[index]:
            bad.append((index, "it holds bytes that are not text, as where writing was cut off"))
        elif broken[index]:
            bad.append((index, "a quoted field is not closed before the next delimiter"))
        else:
            bad.append((index, f"its number of fields is {fields[index]}, where the table has {heading.named}"))
        good[index] = False
    rows_before = np.cumsum(good, dtype=np.int64)
    # In a table of one column an empty line is an empty cell, unless it is the first half of CR CR LF.
    empty = blank & (width == 1 and (b"\r\r\n" not in block.data) | (starts < ends))
    rejects = [block.reject(reason, starts[index], ends[index], int(rows_before[index])) for index, reason in bad]
    return Sifted(good, rejects, +counts, rows_before[empty])


def _has_quoted_cell_past(width: int, cells: Cells) -> Mask:
    """Even if empty it was written as a cell, so the record's other cells have slipped."""
    quoted = np.flatnonzero(cells.values.take(cells.cell_starts - 1, mode="clip") == QUOTE)
    records = np.searchsorted(cells.first_cells, quoted, side="right") - 1
    return np.isin(np.arange(len(cells.fields)), records[quoted - cells.first_cells[records] >= width])


def _has_unwritten_bytes(data: bytes) -> bool:
    """A logger that loses power leaves zero bytes where the rest of a line should be."""
    return 0 in data and (data.endswith(b"\0") or bytes(8) in data)
