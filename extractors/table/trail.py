"""How far a cursor's floor trails its highest value, so that a row which is committed late is still above it.

No unit suits both ids and times, so the distance is counted in rows, which is also what it costs.
"""

import math
from collections.abc import Collection, Mapping
from decimal import Decimal

import pyarrow as pa
import pyarrow.compute as pc

from extractors import limits
from extractors.table.datetimes import SECOND

Key = Decimal | str

ROWS, _BUSY_ROWS = 20_000, 200_000
_MINUTE = 60 * SECOND
_DAY = 86_400 * SECOND  # which reaches yesterday in a cursor of dates
_BYTES = 16 * limits.MIB
_LEAST_EPOCH = 10**9


def highest(*keys: Key | None) -> Key | None:
    return max((key for key in keys if key is not None), default=None)


def rows_that_fit(columns: Mapping[str, pa.Array], rows: int) -> int:
    size = sum(column.nbytes for column in columns.values())
    return min(_BUSY_ROWS, limits.CURSOR_TIES, _BYTES * rows // max(size, 1))


def floor_of(keys: pa.Array, most_rows: int, latest_time: Key | None) -> Key | None:
    """Under the last `ROWS` of these keys. Times trail by a minute to a day, as far as `most_rows` allows."""
    usual = _lowest_of_last(keys, min(ROWS, most_rows))
    if not isinstance(latest_time, Decimal):
        return usual
    if isinstance(usual, Decimal) and usual > int(latest_time) - _MINUTE:
        return highest(Decimal(int(latest_time) - _MINUTE), _lowest_of_last(keys, most_rows))
    return highest(Decimal(int(latest_time) - _DAY), usual)


def are_ids(keys: Collection[Key]) -> bool:
    """Whether each seems to name one row. Large numbers may be times, which two rows can come to share."""
    return len(set(keys)) == len(keys) and all(
        isinstance(key, str) or (abs(key) < _LEAST_EPOCH and not key % 1) for key in keys
    )


def before_first_gap(ids: Collection[Key], floor: Key | None) -> Key | None:
    """A late row can only fill a gap, so the floor need not trail further than that."""
    known = {int(key) for key in ids if isinstance(key, Decimal)}
    if not known:
        return floor
    gap = min(1, *known) if floor is None else math.ceil(Decimal(floor))
    while gap in known:
        floor, gap = Decimal(gap), gap + 1
    return floor


def _lowest_of_last(keys: pa.Array, count: int) -> Key | None:
    """The lowest key that has at most `count` from it up, or else the highest. None where all of them fit."""
    if (place := len(keys) - count - 1) < 0:
        return None
    too_low = keys[pc.partition_nth_indices(keys, pivot=place)[place].as_py()]
    above = keys.filter(pc.greater(keys, too_low))
    lowest: Key = (pc.min(above) if len(above) else too_low).as_py()
    return lowest
