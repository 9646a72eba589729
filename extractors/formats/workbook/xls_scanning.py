"""The fast path for .xls: numbers and shared strings, straight from a sheet's records. The rest is left to xlrd."""

import re
from contextlib import closing
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from extractors.formats import stream as streams
from extractors.formats.workbook.binary import at_every_byte, places_within, record_edges, unpacked
from extractors.formats.workbook.cells import TEXT, Cells, shared_strings
from extractors.parallel import ordered_map
from extractors.table import arrays
from extractors.table.arrays import Bytes, Ints

# Record types. After its type and size, a cell's record has its row, column, style and value.
_REAL, _PACKED, _SEVERAL_PACKED, _SHARED, _FORMULA = 0x203, 0x27E, 0xBD, 0xFD, 0x06
_BLANK, _SEVERAL_BLANK, _ROW, _START, _END = 0x201, 0xBE, 0x208, 0x809, 0x0A
_OTHER_CELLS = [0x204, 0x205, 0x206, 0x406, 0xD6]
_HEAD, _STYLE, _VALUE, _LEAST_BYTES = 4, 8, 10, 14
_PACKED_STEP = 6
_MOST_COLUMNS = 256
_CALCULATE_ON_OPENING = 2
_NO_NUMBER = 0xFFFF  # ends the result of a formula

_LEAST_SIZES = np.zeros(1 << 16, np.uint8)
"""Of the records that are read here."""
_LEAST_SIZES[[_REAL, _PACKED, _SEVERAL_PACKED, _SHARED, _FORMULA]] = 14, 10, 12, 10, 16
_IS_EMPTY, _IS_CELL = np.zeros((2, 1 << 16), np.bool_)
_IS_EMPTY[[_BLANK, _SEVERAL_BLANK, _ROW]] = True
_IS_CELL[[*np.flatnonzero(_LEAST_SIZES), _BLANK, _SEVERAL_BLANK, *_OTHER_CELLS]] = True
_IS_USUAL = _IS_CELL | _IS_EMPTY
_LIKELY_START = re.compile(rb"\x08\x02\x10\0|\x03\x02\x0e\0|[\x7e\xfd][\2\0]\x0a\0")
_SEARCH_BYTES = 1 << 16
_CELL = np.dtype(
    {
        "names": ["kind", "size", "row", "column", "style", "word", "real"],
        "formats": [*["<u2"] * 5, "<u4", "<f8"],
        "offsets": [0, 2, 4, 6, _STYLE, _VALUE, _VALUE],
    }
)


class Sifted(NamedTuple):
    plain: NDArray[np.int32]
    """Where the records start that `scan_cells` reads."""
    rest: bytes
    """The sheet without them, and without those that hold nothing."""
    in_order: bool
    """False where cells are out of order or written twice."""
    placeholders: Ints | None
    """The places of the formulas, unless one has any other result than a zero that is to be calculated on opening."""


class _Block(NamedTuple):
    sifted: Sifted
    end: int
    is_last: bool
    places: list[int]
    """Of its first cell and its last."""


def sift(sheet: Bytes) -> Sifted | None:
    """None where a record is cut."""
    cuts = [_likely_start(sheet, at) for at in range(streams.CHUNK_BYTES, len(sheet), streams.CHUNK_BYTES)]
    spans = list(pairwise([0, *sorted(cuts), len(sheet)]))
    plain, count, rest, at = np.empty(len(sheet) // _LEAST_BYTES, np.int32), 0, [], 0
    places, in_order, placeholders = list[int](), True, []
    with closing(ordered_map(lambda span: _sift_block(sheet, *span), spans)) as blocks:
        for (start, stop), guessed in zip(spans, blocks, strict=True):
            if at >= stop:
                continue
            block = guessed if start == at else _sift_block(sheet, at, stop)
            if block is None:
                return None
            plain[count : count + len(block.sifted.plain)] = block.sifted.plain
            count += len(block.sifted.plain)
            rest.append(block.sifted.rest)
            placeholders.append(block.sifted.placeholders)
            in_order &= block.sifted.in_order and not (places and block.places and block.places[0] <= places[-1])
            at, places = block.end, block.places or places
            if block.is_last:
                zeros = [found for found in placeholders if found is not None]
                unsaved = np.concatenate(zeros) if len(zeros) == len(placeholders) else None
                return Sifted(plain[:count], b"".join([*rest, sheet[at:].tobytes()]), in_order, unsaved)
    return None


def row_at(sheet: Bytes, start: int) -> int:
    return int.from_bytes(sheet[start + _HEAD : start + _HEAD + 2].tobytes(), "little") + 1


def scan_cells(sheet: Bytes, plain: NDArray[np.int32], strings: pa.Array, styles: Bytes) -> Cells:
    records = at_every_byte(sheet, f"V{_CELL.itemsize}")[plain]
    if len(several := np.flatnonzero(records.view(_CELL)["kind"] == _SEVERAL_PACKED)):
        counts = np.ones(len(records), np.int64)
        counts[several] = (records.view(_CELL)["size"][several] - 6) // _PACKED_STEP
        last_columns = at_every_byte(sheet, "<u2")[plain[several] + _STYLE + counts[several] * _PACKED_STEP]
        if (records.view(_CELL)["column"][several] + counts[several] - 1 != last_columns).any():
            raise ValueError("a run of numbers does not fit its columns")
        records, later = np.repeat(records, counts), places_within(counts[several])
        own = np.repeat((np.cumsum(counts) - counts)[several], counts[several]) + later
        at = np.repeat(plain[several], counts[several]) + later * _PACKED_STEP
        records.view(_CELL)["column"][own] += later.astype(np.uint16)
        records.view(_CELL)["style"][own] = at_every_byte(sheet, "<u2")[at + _STYLE]
        records.view(_CELL)["word"][own] = at_every_byte(sheet, "<u4")[at + _VALUE]
    cells = records.view(_CELL)
    kinds, numbers = cells["kind"].copy(), cells["real"].copy()
    is_shared, packed = kinds == _SHARED, np.flatnonzero((kinds == _PACKED) | (kinds == _SEVERAL_PACKED))
    shown = styles.take(cells["style"] * ~is_shared)
    numbers[packed], shown[is_shared] = unpacked(cells["word"][packed]), TEXT
    text = shared_strings(strings, arrays.from_numpy(cells["word"][is_shared].view(np.int32)))
    rows, columns = (np.add(cells[name], 1, dtype=np.int64) for name in ("row", "column"))
    if columns.max(initial=0) > _MOST_COLUMNS:
        raise ValueError(f"a cell lies beyond column {_MOST_COLUMNS}")
    return Cells(rows, columns, shown, arrays.scatter(text, is_shared), numbers).without_empty_text()


def _likely_start(sheet: Bytes, at: int) -> int:
    found = _LIKELY_START.search(sheet.data, at, at + _SEARCH_BYTES)
    return found.start() if found else at


def _sift_block(sheet: Bytes, start: int, stop: int) -> _Block | None:
    """The records that start within a span."""
    if len(data := sheet[start : stop + _HEAD - 1]) < _HEAD:
        return None
    edges, shorts = _edges(data) + start, at_every_byte(sheet, "<u2")
    kinds = shorts[edges[:-1]].astype(np.int64)
    # A chart follows the cells, and has records like theirs.
    stops = np.flatnonzero(((kinds == _START) | (kinds == _END)) & (edges[:-1] > 0))
    if len(stops):
        edges, kinds = edges[: stops[0] + 1], kinds[: stops[0]]
    starts, least = edges[:-1], _LEAST_SIZES.take(kinds)
    if edges[-1] + _HEAD > len(sheet) or (np.diff(edges) - _HEAD < least).any():
        return None
    places = _places(sheet, starts[_IS_CELL.take(kinds)])
    is_plain, formulas = least > 0, np.flatnonzero(kinds == _FORMULA)
    is_plain[formulas] = shorts[starts[formulas] + _VALUE + 6] != _NO_NUMBER
    others = np.flatnonzero(~is_plain & ~_IS_EMPTY.take(kinds))
    rest = arrays.text_bytes(arrays.slices(sheet, edges[others], edges[others + 1]))[1].tobytes()
    results, flags = at_every_byte(sheet, "<u8")[starts[formulas] + _VALUE], shorts[starts[formulas] + _VALUE + 8]
    zeros = None if results.any() or not (flags & _CALCULATE_ON_OPENING).all() else _places(sheet, starts[formulas])
    sifted = Sifted(starts[is_plain].astype(np.int32), rest, bool((places[1:] > places[:-1]).all()), zeros)
    return _Block(sifted, int(edges[-1]), bool(len(stops)), [*places[:1].tolist(), *places[-1:].tolist()])


def _places(sheet: Bytes, starts: Ints) -> Ints:
    """Each cell's row and column, from 0, as the upper and lower half of one number."""
    addresses = at_every_byte(sheet, "<u4")[starts + _HEAD]
    return np.asarray(addresses << 16 | addresses >> 16, np.int64)


def _edges(block: Bytes) -> Ints:
    shorts, size = at_every_byte(block, "<u2"), len(block) - _HEAD + 1
    guesses = np.flatnonzero((block[:-3] > 0) & (block[1:-2] <= 2) & (block[2:-1] >= 6) & (block[3:] == 0))
    guesses = guesses[_IS_USUAL.take(shorts[guesses])]
    return record_edges(
        size, guesses, guesses + _HEAD + block[guesses + 2], lambda at: at + _HEAD + shorts.item(at + 2)
    )
