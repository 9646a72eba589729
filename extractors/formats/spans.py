"""Values that are still in a block of text, known by where they start and end."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from extractors.table import arrays
from extractors.table.arrays import Bytes

_MOST_STEPS = 32
_GROUP_VALUES = 1 << 15


def trim(values: Bytes, starts: NDArray[Any], ends: NDArray[Any], padding: bytes) -> None:
    """Moves `starts` and `ends` inwards, past these bytes."""
    for edges, look, step in ((starts, 0, 1), (ends, -1, -1)) if padding else ():
        moving = np.flatnonzero(is_any(values.take(edges + look if look else edges, mode="clip"), padding))
        for _ in range(_MOST_STEPS):
            if not len(moving := moving[starts[moving] < ends[moving]]):
                break
            edges[moving] += step
            moving = moving[is_any(values.take(edges[moving] + look, mode="clip"), padding)]
        else:  # deep indentation: jump rather than step
            solid = np.concatenate([[-1], np.flatnonzero(~is_any(values, padding)), [len(values)]])
            reached = solid[np.searchsorted(solid, edges[moving]) + look] - look
            edges[moving] = np.clip(reached, starts[moving], ends[moving])


def is_any(values: Bytes, wanted: bytes) -> arrays.Mask:
    found: arrays.Mask = values == wanted[0]
    for byte in wanted[1:]:
        found |= values == byte
    return found


def columns_at(text: pa.Array, places: NDArray[np.int32], empty_is_null: bool) -> Iterator[pa.Array]:
    """For each row of `places`, those values of `text`. Short columns are taken many at a time."""
    count, rows = places.shape
    step = max(_GROUP_VALUES // max(rows, 1), 1) if count > arrays.NARROW_TABLE else 1
    for first in range(0, count, step):
        group = places[first : first + step]
        taken = arrays.take(text, group.ravel())
        if empty_is_null:
            taken = arrays.empty_as_null(taken)
        yield from (taken.slice(index * rows, rows) for index in range(len(group)))
