"""TDMS times: stored timestamps, and the clock that a channel's waveform properties describe."""

import bisect
import math
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

import numpy as np
import pyarrow as pa

from extractors.clients.recordings.channels import simple_fraction
from extractors.clients.recordings.recording import instants, is_dated
from extractors.clients.recordings.tdms.objects import Timing
from extractors.clients.recordings.values import Values
from extractors.table.arrays import Ints
from extractors.table.datetimes import SECOND
from extractors.table.timestamps import sample_times

_SECONDS_FROM_1904 = 2_082_844_800
_SPECTRUM = re.compile(r"(?i)freq|hz")
_TIME_UNITS: dict[str, int | Fraction] = {
    "": 1,
    "s": 1,
    "sec": 1,
    "second": 1,
    "seconds": 1,
    "ms": Fraction(1, 1000),
    "min": 60,
    "h": 3600,
}
_TIME_UNITS |= dict.fromkeys(["us", "µs"], Fraction(1, 10**6))


@dataclass(frozen=True, slots=True)
class _Stretch:
    """Rows at one rate, from `first_row` to the next stretch."""

    first_row: int
    start: int
    offset: int
    rate: Fraction


Waveform = tuple[_Stretch, ...]
Shift = Callable[[int], int]
"""What to add to the times of a clock with this start."""


def timestamps(values: Values) -> pa.Array:
    """Seconds since 1904 and 2^-64ths of one, to the nearest nanosecond. The product is taken in two halves."""
    seconds, fraction = values["seconds"] - _SECONDS_FROM_1904, values["fraction"]
    nanoseconds = ((fraction >> 32) * SECOND + ((fraction & 0xFFFFFFFF) * SECOND >> 32) + 2**31) >> 32
    return instants(seconds * SECOND + nanoseconds.astype(np.int64), valid=np.abs(seconds) < 2**63 // SECOND)


def seconds_per_unit(properties: Mapping[str, Any]) -> Fraction | None:
    """Of a channel's axis. None where that is not time."""
    unit = str(properties.get("wf_xunit_string", "")).strip().lower()
    is_spectrum = not unit and _SPECTRUM.search(str(properties.get("wf_xname", "")))
    return None if is_spectrum or unit not in _TIME_UNITS else Fraction(_TIME_UNITS[unit])


def waveform_of(timings: Iterable[Timing], unit: Fraction) -> Waveform:
    """Empty for a channel with no usable timing."""
    stretches: list[_Stretch] = []
    earlier = None
    for row, (start, offset, increment) in timings:
        if not isinstance(increment, int | float) or not 0 < increment < math.inf:
            return ()
        seconds, fraction = start if isinstance(start, tuple) else (0, 0)
        instant = (seconds - _SECONDS_FROM_1904) * SECOND + ((fraction * SECOND + 2**63) >> 64)
        elapsed = round(Fraction(str(offset or 0)) * unit * SECOND)
        if not is_dated(instant) and is_dated(instant + elapsed):  # the offset holds the date
            instant, elapsed = instant + elapsed, 0
        has_lost_date = bool(stretches) and is_dated(stretches[-1].start) and not is_dated(instant)
        if has_lost_date or earlier == (start, offset):  # the samples follow on, perhaps at another rate
            last = stretches[-1]
            instant, elapsed = last.start, last.offset + round((row - last.first_row) * SECOND / last.rate)
        elif stretches and is_dated(instant) and not is_dated(stretches[-1].start):  # the clock was set meanwhile
            last = stretches[-1]
            before = instant + elapsed - last.offset - round((row - last.first_row) * SECOND / last.rate) - last.start
            stretches = [replace(stretch, start=stretch.start + before) for stretch in stretches]
        stretches.append(_Stretch(row, instant, elapsed, 1 / (simple_fraction(increment) * unit)))
        earlier = start, offset
    return tuple(stretches)


def is_placeholder(waveform: Waveform) -> bool:
    """LabVIEW writes one sample a second and no date for data that has no timing, so a time channel outranks that."""
    return not waveform or (waveform[0].rate == 1 and not is_dated(waveform[0].start))


def times(waveform: Waveform, shift: Shift, first: int, count: int) -> Ints:
    parts, stop, correction = [], first + count, shift(waveform[0].start)
    index = bisect.bisect_right(waveform, first, key=lambda stretch: stretch.first_row) - 1
    while first < stop:
        stretch, index = waveform[index], index + 1
        end = min(stop, waveform[index].first_row) if index < len(waveform) else stop
        origin = stretch.start + stretch.offset + correction
        parts.append(sample_times(origin, stretch.rate, first - stretch.first_row, end - first))
        first = end
    return parts[0] if len(parts) == 1 else np.concatenate(parts)
