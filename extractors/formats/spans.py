"""Values that are still in a block of text, known by where they start and end."""

from collections.abc import Iterator
from itertools import count
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from extractors.table import arrays
from extractors.table.arrays import Bytes

_MOST_STEPS = 32
_GROUP_VALUES = 1 << 15
_GLANCE_VALUES = 256


def trim(values: Bytes, starts: NDArray[Any], ends: NDArray[Any], padding: bytes) -> None:
    """Moves `starts` and `ends` inwards, past these bytes."""
    if padding:
        skip(values, starts, 1, ends, padding)
        skip(values, ends, -1, starts, padding)


def skip(values: Bytes, edges: NDArray[Any], step: int, limits: NDArray[Any], padding: bytes) -> None:
    """Moves `edges`, which lie between bytes, past these bytes in the direction of `step`, as far as `limits`."""
    look, has_room, nearer = (0, np.less, np.minimum) if step > 0 else (-1, np.greater, np.maximum)
    moving = np.flatnonzero(is_any(values.take(edges + look if look else edges, mode="clip"), padding))
    for steps in count(1):
        if not len(moving := moving[has_room(edges[moving], limits[moving])]):
            return
        if steps > 2 and (steps > _MOST_STEPS or len(moving) * _MOST_STEPS > len(values)):  # quicker to jump
            runs = np.flatnonzero(np.diff(is_any(values, padding), prepend=False, append=False))
            reached = runs[np.searchsorted(runs, edges[moving] + look, side="right") + look]
            edges[moving] = nearer(reached, limits[moving])
            return
        edges[moving] += step
        moving = moving[is_any(values.take(edges[moving] + look, mode="clip"), padding)]


def is_any(values: Bytes, wanted: bytes) -> arrays.Mask:
    found: arrays.Mask = values == wanted[0]
    for byte in wanted[1:]:
        found |= values == byte
    return found


def columns_at(text: pa.Array, places: arrays.Ints, filled: arrays.Mask) -> Iterator[pa.Array]:
    """For each row of `places`, those of the even values of `text`, null where not `filled`. Short columns are taken
    many at a time."""
    columns, rows = places.shape
    step = max(_GROUP_VALUES // max(rows, 1), 1) if columns > arrays.NARROW_TABLE else 1
    for first in range(0, columns, step):
        group = places[first : first + step].ravel()
        if 2 * np.count_nonzero(filled.take(group[:_GLANCE_VALUES])) < len(group[:_GLANCE_VALUES]):
            found = np.flatnonzero(present := filled.take(group))
            taken = arrays.scatter(arrays.take(text, 2 * group.take(found)), present, found)
        else:
            taken = arrays.empty_as_null(arrays.take(text, 2 * group))
        yield from (taken.slice(index * rows, rows) for index in range(min(step, columns - first)))
