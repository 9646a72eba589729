"""Cells as a column: a native array where they are all of one kind, and else each as its exact text."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from extractors.formats.workbook.cells import BOOLEAN, DATE, DATETIME, DURATION, NUMBER, TEXT, TIME
from extractors.table import arrays
from extractors.table.arrays import Bytes, Ints
from extractors.table.batch import Column, Syntax, Written
from extractors.table.text import as_text

_DAY = 86_400_000
_DAYS_TO_1970 = {False: 25_569, True: 24_107}
_YEAR_10000 = 2_958_466
_FALSE_LEAP_DAY = 60  # Excel counts a 29 February 1900
_LONGEST_CLOCK_DAYS = 366  # past this, a cell shown as a time of day hides a date
_EXACT_WHOLE = 2.0**53
_PRINTED_WITH_EXPONENT = 1e10


def column_of(kinds: Bytes, text: pa.Array, from_1904: bool, places: Ints | None = None) -> Column:
    """`text` may be floats. `places` gives each row's cell, or -1, unless the cells are the rows.

    Raises `ArrowInvalid` on a false number.
    """
    ticks = np.zeros(0, np.int64)
    if ((kinds > NUMBER) & (kinds < TEXT)).any():
        kinds, ticks = _moments(kinds, text, from_1904)
    take = None if places is None else arrays.from_numpy(places, places >= 0)
    present = np.flatnonzero(np.bincount(kinds)).tolist()
    if len(present) == 1:
        values = _values(present[0], text, ticks)
        if values.type != pa.string():
            return values if take is None else values.take(take)
    else:
        values = text.cast(pa.string())
        for kind in present:
            mask = kinds == kind
            shown = as_text(_values(kind, arrays.keep(text, mask), ticks[mask] if len(ticks) else ticks))
            values = pc.replace_with_mask(values, arrays.from_numpy(mask), shown)
    quoted = (kinds != NUMBER) & (kinds != BOOLEAN)
    if take is not None:
        values, quoted = values.take(take), quoted[places]
    # Text stays text unless COLUMN_TYPES makes it a number, and then it may be spelled as people type numbers.
    syntax = Syntax.CELL if present == [TEXT] else Syntax.JSON
    return Written(values, syntax, bool(quoted[0]) if len(present) == 1 else quoted)


def _values(kind: int, text: pa.Array, ticks: Ints) -> pa.Array:
    if kind == NUMBER:
        return _numbers(text)
    if kind == BOOLEAN:
        return text.cast(pa.bool_())
    if kind == DATE:
        return arrays.from_numpy((ticks // _DAY).astype(np.int32)).view(pa.date32())
    if kind == TIME:
        return arrays.from_numpy(ticks.astype(np.int32)).view(pa.time32("ms"))
    if kind in (DATETIME, DURATION):
        return arrays.from_numpy(ticks).view(pa.timestamp("ms") if kind == DATETIME else pa.duration("ms"))
    return text


def _numbers(text: pa.Array) -> pa.Array:
    """A workbook has only floats, which it spells with up to 17 digits. Those that are whole count as integers."""
    floats = text.cast(pa.float64())
    values = arrays.to_numpy(floats, np.float64)
    size, whole = np.abs(values), values == np.floor(values)
    exact = whole & (size < _EXACT_WHOLE)
    if exact.all():
        return arrays.from_numpy(values.astype(np.int64))
    if not (whole & (size >= _PRINTED_WITH_EXPONENT)).any():
        return floats
    integers = arrays.from_numpy(np.where(exact, values, 0).astype(np.int64)).cast(pa.string())
    spelled = pc.if_else(arrays.from_numpy(exact), integers, floats.cast(pa.string()))
    if text.type != pa.string():
        return spelled
    # Programs other than Excel write integers that no float holds.
    return pc.if_else(arrays.from_numpy(~exact & arrays.matches(text, "-?[0-9]+")), text, spelled)


def _moments(kinds: Bytes, text: pa.Array, from_1904: bool) -> tuple[Bytes, Ints]:
    """What each serial really is, so that its format hides no part of it, and its milliseconds."""
    serial = (kinds > NUMBER) & (kinds < TEXT)
    days = np.zeros(len(kinds))
    days[serial] = arrays.to_numpy((text if serial.all() else arrays.keep(text, serial)).cast(pa.float64()), np.float64)
    in_range = np.abs(days) < _YEAR_10000
    ticks = np.floor(np.where(in_range, days, 0) * _DAY + 0.5).astype(np.int64)
    is_span = (kinds == DURATION) | (kinds == TIME) & ((ticks < 0) | (ticks >= _DAY) & (days < _LONGEST_CLOCK_DAYS))
    is_clock = (ticks < _DAY) & ~((kinds != TIME) & from_1904)
    no_such_day = (ticks < 0) | (ticks // _DAY == _FALSE_LEAP_DAY) & (not from_1904)
    found = np.select(
        [~serial, ~in_range, is_span, no_such_day, is_clock, (kinds == DATE) & (ticks % _DAY == 0)],
        [kinds.astype(np.int64), NUMBER, DURATION, NUMBER, TIME, DATE],
        DATETIME,
    ).astype(np.uint8)
    zero = _DAYS_TO_1970[from_1904] - ((ticks < _FALSE_LEAP_DAY * _DAY) & (not from_1904))
    return found, np.where((found == DATE) | (found == DATETIME), ticks - zero * _DAY, ticks)
