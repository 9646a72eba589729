"""The fast path for .xls: numbers and shared strings, straight from a sheet's records. The rest is left to xlrd."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from extractors.formats import stream as streams
from extractors.formats.workbook.binary import at_every_byte, places_within, record_edges, unpacked
from extractors.formats.workbook.cells import TEXT, Cells, shared_strings
from extractors.table import arrays
from extractors.table.arrays import Bytes, Ints

# Record types. After its type and size, a cell's record has its row, column, style and value.
_REAL, _PACKED, _SEVERAL_PACKED, _SHARED, _FORMULA = 0x203, 0x27E, 0xBD, 0xFD, 0x06
_BLANK, _SEVERAL_BLANK, _ROW, _START, _END = 0x201, 0xBE, 0x208, 0x809, 0x0A
_OTHER_CELLS = [0x204, 0x205, 0x206, 0x406, 0xD6]
_HEAD, _COLUMN, _STYLE, _VALUE = 4, 6, 8, 10
_PACKED_STEP = 6
_NO_NUMBER = 0xFFFF  # ends the result of a formula

_LEAST_SIZES = np.zeros(1 << 16, np.uint8)
"""Of the records that are read here."""
_LEAST_SIZES[[_REAL, _PACKED, _SEVERAL_PACKED, _SHARED, _FORMULA]] = 14, 10, 12, 10, 16
_IS_EMPTY, _IS_CELL = np.zeros((2, 1 << 16), np.bool_)
_IS_EMPTY[[_BLANK, _SEVERAL_BLANK, _ROW]] = True
_IS_CELL[[*np.flatnonzero(_LEAST_SIZES), _BLANK, _SEVERAL_BLANK, *_OTHER_CELLS]] = True
_IS_USUAL = _IS_CELL | _IS_EMPTY


class Sifted(NamedTuple):
    plain: NDArray[np.int32]
    """Where the records start that `scan_cells` reads."""
    rest: bytes
    """The sheet without them, and without those that hold nothing."""


def sift(sheet: Bytes) -> Sifted | None:
    """None where cells are out of order or written twice, or a record is cut."""
    plain, rest, at, last_place = [], [], 0, -1
    while True:
        block = sheet[at : at + max(streams.CHUNK_BYTES, _HEAD)]
        if len(block) < _HEAD:
            return None
        edges, shorts = _edges(block) + at, at_every_byte(sheet, "<u2")
        kinds = shorts[edges[:-1]]
        # A chart follows the cells, and has records like theirs.
        stops = np.flatnonzero(((kinds == _START) | (kinds == _END)) & (edges[:-1] > 0))
        if len(stops):
            edges, kinds = edges[: stops[0] + 1], kinds[: stops[0]]
        starts, sizes, least, at = edges[:-1], np.diff(edges) - _HEAD, _LEAST_SIZES.take(kinds), int(edges[-1])
        if at + _HEAD > len(sheet) or (sizes < least).any():
            return None
        addresses = at_every_byte(sheet, "<u4")[starts[_IS_CELL.take(kinds)] + _HEAD]
        places = np.append(last_place, addresses << 16 | addresses >> 16)
        if (places[1:] <= places[:-1]).any():
            return None
        is_plain, formulas, last_place = least > 0, np.flatnonzero(kinds == _FORMULA), places[-1]
        is_plain[formulas] = shorts[starts[formulas] + _VALUE + 6] != _NO_NUMBER
        others = np.flatnonzero(~is_plain & ~_IS_EMPTY.take(kinds))
        plain.append(starts[is_plain].astype(np.int32))
        rest.append(arrays.text_bytes(arrays.slices(sheet, edges[others], edges[others + 1]))[1])
        if len(stops):
            return Sifted(np.concatenate(plain), b"".join([*rest, sheet[at:]]))


def rows_of(sheet: Bytes, starts: NDArray[np.int32]) -> NDArray[np.uint16]:
    """Counted from 0."""
    return at_every_byte(sheet[_HEAD:], "<u2")[starts]


def scan_cells(sheet: Bytes, plain: NDArray[np.int32], strings: pa.Array, styles: Bytes) -> Cells:
    shorts, words, reals = (at_every_byte(sheet, dtype) for dtype in ("<u2", "<u4", "<f8"))
    at = plain.astype(np.int64)
    kinds, rows, columns = shorts[at], shorts[at + _HEAD].astype(np.int64), shorts[at + _COLUMN].astype(np.int64)
    if len(several := np.flatnonzero(kinds == _SEVERAL_PACKED)):
        counts = np.ones(len(at), np.int64)
        counts[several] = (shorts[at[several] + 2] - 6) // _PACKED_STEP
        at, kinds, rows, columns = (np.repeat(values, counts) for values in (at, kinds, rows, columns))
        later = places_within(counts)
        at, columns = at + later * _PACKED_STEP, columns + later
    is_shared, is_packed = kinds == _SHARED, (kinds == _PACKED) | (kinds == _SEVERAL_PACKED)
    numbers, shown = reals[at + _VALUE], styles.take(shorts[at + _STYLE] * ~is_shared)
    numbers[is_packed], shown[is_shared] = unpacked(words[at[is_packed] + _VALUE]), TEXT
    text = shared_strings(strings, arrays.from_numpy(words[at[is_shared] + _VALUE].view(np.int32)))
    return Cells(rows + 1, columns + 1, shown, arrays.scatter(text, is_shared), numbers).without_empty_text()


def _edges(block: Bytes) -> Ints:
    shorts, size = at_every_byte(block, "<u2"), len(block) - _HEAD + 1
    guesses = np.flatnonzero((block[1:-2] <= 2) & (block[2:-1] >= 6) & (block[3:] == 0))
    guesses = guesses[_IS_USUAL.take(shorts[guesses])]
    return record_edges(
        size, guesses, guesses + _HEAD + block[guesses + 2], lambda at: at + _HEAD + shorts.item(at + 2)
    )
