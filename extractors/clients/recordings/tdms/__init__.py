"""TDMS files: each group's channels, gathered by waveform timing or by a time channel."""

import bisect
import math
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from nptdms import types
from nptdms.base_segment import RawChannelDataChunk
from nptdms.common import ObjectPath
from nptdms.scaling import get_scaling

from extractors.clients.recordings.channels import (
    Channel,
    group_by_time,
    regular_plan,
    simple_fraction,
    time_rank,
    untimed_plans,
    vector_plan,
)
from extractors.clients.recordings.dates import Dates
from extractors.clients.recordings.recording import Recording, instants, is_dated
from extractors.clients.recordings.tdms.segments import Mapped, Stored, read_objects
from extractors.clients.recordings.values import Values, decoded, to_arrow
from extractors.table.arrays import Ints
from extractors.table.batch import Table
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


@dataclass(frozen=True)
class _Stretch:
    """Rows at one rate, from `first_row` to the next stretch."""

    first_row: int
    start: int
    offset: int
    rate: Fraction


Waveform = tuple[_Stretch, ...]
Shift = Callable[[int], int]
"""What to add to the times of a clock with this start."""


def read(recording: Recording) -> Iterator[Table]:
    with recording.stream.seekable() as file:
        objects = read_objects(recording, file)
        waveforms = dict(_channels(recording, objects, Mapped(file)))
        named = {(c.path[:-1], c.length) for c in waveforms if time_rank(recording, c.path) == 0}
        loose = [
            c for c, waveform in waveforms.items() if _is_placeholder(waveform) or (c.path[:-1], c.length) in named
        ]
        timed, untimed = group_by_time(recording, loose, across_groups=False)
        placed = {*timed, *(channel for members in timed.values() for channel in members)}
        regular: dict[tuple[Any, ...], list[Channel]] = {}
        for channel, waveform in waveforms.items():
            if (
                waveform
                and channel not in placed
                and not (recording.settings.sample_rate and _is_placeholder(waveform))
            ):
                regular.setdefault((channel.path[0], waveform), []).append(channel)
                placed.add(channel)
        dates = Dates(recording, timed, [waveform[0].start for _, waveform in regular])
        plans = [
            regular_plan(recording, members, partial(_times, waveform, dates.shift))
            for (_, waveform), members in regular.items()
        ]
        plans += [vector_plan(recording, dates.clock(vector), members) for vector, members in timed.items()]
        plans += untimed_plans(recording, [channel for channel in untimed if channel not in placed], bool(plans))
        yield from recording.tables(plans)


def _channels(recording: Recording, objects: dict[str, Stored], mapped: Mapped) -> Iterator[tuple[Channel, Waveform]]:
    for path_text, stored in objects.items():
        path = ObjectPath.from_string(path_text)
        if not path.is_channel:
            continue
        name, properties = f"{path.group}.{path.channel}", stored.properties
        inherited = [objects.get(parent, Stored()).properties for parent in (path.group_path(), "/")]
        scaling = get_scaling(properties, *inherited)
        axis_unit = _TIME_UNITS.get(str(properties.get("wf_xunit_string", "")).strip().lower())
        if not properties.get("wf_xunit_string") and _SPECTRUM.search(str(properties.get("wf_xname", ""))):
            axis_unit = None
        is_scaled = properties.get("NI_Scaling_Status") == "scaled" or not any(
            key.endswith("]_Scale_Type") for key in properties
        )
        if not stored.rows:
            recording.leave_out(name, "it has no samples")
        elif stored.was_rescaled or (scaling is None and not (is_scaled and None in stored.lanes)):
            recording.leave_out(name, "its scaling is of an unknown type, or changes within the file")
        elif axis_unit is None:
            recording.leave_out(name, "its axis is not time")
        else:
            unit = str(properties.get("unit_string") or properties.get("NI_UnitDescription") or "").strip()
            read_rows = partial(_stored_rows, mapped, stored)
            for suffix, decode in _decoders(stored.data_type, scaling).items():
                place = (path.group, path.channel + suffix)
                length, is_float32 = stored.rows + stored.lost_rows, not scaling and stored.data_type.nptype == "f4"
                channel = Channel(place, length, stored.rows, read_rows, decode, unit, is_float32)
                yield channel, _waveform(stored, Fraction(axis_unit))


def _stored_rows(mapped: Mapped, stored: Stored, start: int, stop: int) -> Any:
    if stored.data_type is types.String:
        return mapped.text(stored.lanes[None], start, stop)
    return {key: mapped.values(lane, start, stop) for key, lane in stored.lanes.items()}


def _decoders(data_type: Any, scaling: Any) -> dict[str, Callable[[Any], pa.Array]]:
    def numbers(lanes: dict[int | None, Values]) -> Any:
        if not scaling:
            return lanes[None]
        # npTDMS would add and multiply whole numbers in their stored type, where they wrap around.
        wide = {
            key: lane.astype(np.int64) if lane.dtype.kind in "iu" and lane.itemsize < 8 else lane
            for key, lane in lanes.items()
        }
        return scaling.scale(RawChannelDataChunk(wide.get(None), wide))

    if data_type is types.String:
        return {"": decoded}
    if data_type is types.TimeStamp:
        return {"": lambda lanes: _instants(lanes[None])}
    if data_type.nptype is not None and np.dtype(data_type.nptype).kind == "c":
        return {
            ".real": lambda lanes: to_arrow(numbers(lanes).real),
            ".imag": lambda lanes: to_arrow(numbers(lanes).imag),
        }
    return {"": lambda lanes: to_arrow(numbers(lanes))}


def _instants(values: Values) -> pa.Array:
    """Seconds since 1904 and 2^-64ths of one, to the nearest nanosecond. The product is taken in two halves."""
    seconds, fraction = values["seconds"] - _SECONDS_FROM_1904, values["fraction"]
    nanoseconds = ((fraction >> 32) * SECOND + ((fraction & 0xFFFFFFFF) * SECOND >> 32) + 2**31) >> 32
    return instants(seconds * SECOND + nanoseconds.astype(np.int64), valid=np.abs(seconds) < 2**63 // SECOND)


def _waveform(stored: Stored, unit: Fraction) -> Waveform:
    """Empty for a channel with no usable timing."""
    stretches: list[_Stretch] = []
    earlier = None
    for row, (start, offset, increment) in stored.timings:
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


def _is_placeholder(waveform: Waveform) -> bool:
    """LabVIEW writes one sample a second and no date for data that has no timing, so a time channel outranks that."""
    return not waveform or (waveform[0].rate == 1 and not is_dated(waveform[0].start))


def _times(waveform: Waveform, shift: Shift, first: int, count: int) -> Ints:
    parts, stop, correction = [], first + count, shift(waveform[0].start)
    index = bisect.bisect_right(waveform, first, key=lambda stretch: stretch.first_row) - 1
    while first < stop:
        stretch, index = waveform[index], index + 1
        end = min(stop, waveform[index].first_row) if index < len(waveform) else stop
        origin = stretch.start + stretch.offset + correction
        parts.append(sample_times(origin, stretch.rate, first - stretch.first_row, end - first))
        first = end
    return parts[0] if len(parts) == 1 else np.concatenate(parts)
