"""The columns of a block that hold nothing but short numbers."""

from collections.abc import Callable, Iterator
from itertools import repeat
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from extractors.formats.short_numbers import HAS_MARK, OTHER, UNLIKE_THOUSANDS, Floats, Values
from extractors.table import arrays
from extractors.table.arrays import Ints, Mask
from extractors.table.batch import CELL_SYNTAXES, InPlaceKind, ReadInPlace, Syntax
from extractors.table.numbers import FRACTION, MARKED, NEGATIVE, TEXT, WHOLE

_SAMPLED_ROWS = 16
_GROUP_VALUES = 200_000
_Reading = tuple[int, list[pa.Array | None]]


def likely_columns(read: Callable[[Ints, slice], Values], width: int, rows: int) -> Ints:
    """Going by a few rows. `read` gives some rows of some columns."""
    if rows < _SAMPLED_ROWS:
        return np.arange(width)
    return np.flatnonzero(~(read(np.arange(width), slice(0, rows, rows // _SAMPLED_ROWS)).kinds & OTHER).any(axis=1))


def number_columns(
    read: Callable[[Ints], Values], cut: Callable[[int], pa.Array], tried: Ints, rows: int, syntax: Syntax, mark: str
) -> dict[int, ReadInPlace]:
    """Of the columns `tried`. `read` gives some columns, read with `mark`, and `cut` one column's text."""
    found: dict[int, ReadInPlace] = {}
    groups = min(len(tried) * rows // _GROUP_VALUES + 1, len(tried))
    for group in np.array_split(tried, groups) if groups and rows else ():
        for chosen, decimal, grouped in _alike(read(group), MARKED if syntax in CELL_SYNTAXES else 0):
            (point, points), (comma, commas) = (decimal, grouped) if mark == "." else (grouped, decimal)
            indexes, kind = group[chosen].tolist(), InPlaceKind(syntax, point, comma, cut)
            found.update(zip(indexes, map(ReadInPlace, repeat(kind), indexes, points, commas), strict=True))
    return found


def _alike(values: Values, marked: int) -> Iterator[tuple[Ints, _Reading, _Reading]]:
    """Columns with the same evidence: which, and their numbers if the mark is a decimal one and if it groups digits.
    `marked` is the evidence of a mark: none in a syntax that has no grouping."""
    held, signed = np.bitwise_or.reduce(values.kinds, axis=1), values.floats.min(axis=1) < 0
    for kind, is_signed in set(zip(held.tolist(), signed.tolist(), strict=True)):
        if not kind or kind & OTHER:
            continue
        chosen = np.flatnonzero((held == kind) & (signed == is_signed))
        floats, kinds = values if len(chosen) == len(held) else (values.floats[chosen], values.kinds[chosen])
        valid, whole = None if kinds.all() else kinds.ravel() != 0, WHOLE | NEGATIVE * is_signed
        if not kind & HAS_MARK:
            decimal = grouped = whole, _arrays(floats.astype(np.int64), valid)
        else:
            decimal = grouped = FRACTION | marked, _arrays(floats, valid)
            if marked and kind & UNLIKE_THOUSANDS:
                grouped = TEXT, [None] * len(chosen)
            elif marked:
                grouped = whole | marked, _arrays(_without_marks(floats, kinds & HAS_MARK), valid)
        yield chosen, decimal, grouped


def _without_marks(floats: Floats, marked: NDArray[Any]) -> Ints:
    return np.where(marked, np.rint(floats * 1000), floats).astype(np.int64)


def _arrays(columns: NDArray[Any], valid: Mask | None) -> list[pa.Array | None]:
    joined, rows = arrays.from_numpy(columns.ravel(), valid), columns.shape[1]
    return list(map(joined.slice, range(0, len(joined), rows), repeat(rows)))
