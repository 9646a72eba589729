"""TDMS files: each group's channels, gathered by waveform timing or by a time channel."""

from collections.abc import Callable, Iterator
from contextlib import closing
from functools import cache, partial
from typing import Any

import numpy as np
import pyarrow as pa
from nptdms import types
from nptdms.base_segment import RawChannelDataChunk
from nptdms.common import ObjectPath
from nptdms.scaling import get_scaling

from extractors.clients.recordings.channels import Channel, regular_plan, untimed_plans, vector_plan
from extractors.clients.recordings.dates import Dates
from extractors.clients.recordings.recording import Plan, Recording
from extractors.clients.recordings.tdms.lanes import Index, Lane, Mapped, Reader
from extractors.clients.recordings.tdms.objects import Stored, read_objects
from extractors.clients.recordings.tdms.timing import (
    Waveform,
    is_placeholder,
    seconds_per_unit,
    times,
    timestamps,
    waveform_of,
)
from extractors.clients.recordings.time_vectors import group_by_time, time_rank
from extractors.clients.recordings.values import Values, decoded, to_arrow
from extractors.table.batch import Table


def read(recording: Recording) -> Iterator[Table]:
    with recording.stream.seekable() as file, closing(Index()) as index:
        objects = read_objects(recording, file, index)
        channels = dict(_channels(recording, objects, partial(Reader, Mapped(file), index)))
        yield from recording.tables(_plans(recording, channels))


def _plans(recording: Recording, waveforms: dict[Channel, Waveform]) -> list[Plan]:
    named = {(c.path[:-1], c.length) for c in waveforms if time_rank(recording, c.path) == 0}
    loose = [c for c, waveform in waveforms.items() if is_placeholder(waveform) or (c.path[:-1], c.length) in named]
    timed, untimed = group_by_time(recording, loose, across_groups=False)
    placed = {*timed, *(channel for members in timed.values() for channel in members)}
    regular: dict[tuple[str, Waveform], list[Channel]] = {}
    for channel, waveform in waveforms.items():
        if waveform and channel not in placed and not (recording.settings.sample_rate and is_placeholder(waveform)):
            regular.setdefault((channel.path[0], waveform), []).append(channel)
            placed.add(channel)
    dates = Dates(recording, timed, [waveform[0].start for _, waveform in regular])
    plans = [
        regular_plan(recording, members, partial(times, waveform, dates.shift))
        for (_, waveform), members in regular.items()
    ]
    plans += [vector_plan(recording, dates.clock(vector), members) for vector, members in timed.items()]
    return plans + untimed_plans(recording, [channel for channel in untimed if channel not in placed], bool(plans))


def _channels(
    recording: Recording, objects: dict[str, Stored], reader: Callable[[Lane], Reader]
) -> Iterator[tuple[Channel, Waveform]]:
    shared_waveform = cache(waveform_of)
    for path_text, stored in objects.items():
        path = ObjectPath.from_string(path_text)
        if not path.is_channel:
            continue
        name, properties = f"{path.group}.{path.channel}", stored.properties
        inherited = [objects.get(parent, Stored()).properties for parent in (path.group_path(), "/")]
        scaling = get_scaling(properties, *inherited)
        axis_unit = seconds_per_unit(properties)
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
            read_rows = _rows_reader(stored, reader)
            for suffix, decode in _decoders(stored.data_type, scaling).items():
                place = (path.group, path.channel + suffix)
                length, is_float32 = stored.rows + stored.lost_rows, not scaling and stored.data_type.nptype == "f4"
                channel = Channel(place, length, stored.rows, read_rows, decode, unit, is_float32)
                yield channel, shared_waveform(tuple(stored.timings), axis_unit)


def _rows_reader(stored: Stored, reader: Callable[[Lane], Reader]) -> Callable[[int, int], Any]:
    readers = {key: reader(lane) for key, lane in stored.lanes.items()}
    if stored.data_type is types.String:
        return readers[None].text
    return lambda start, stop: {key: lane.values(start, stop) for key, lane in readers.items()}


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
        return {"": lambda lanes: timestamps(lanes[None])}
    if data_type.nptype is not None and np.dtype(data_type.nptype).kind == "c":
        return {
            ".real": lambda lanes: to_arrow(numbers(lanes).real),
            ".imag": lambda lanes: to_arrow(numbers(lanes).imag),
        }
    return {"": lambda lanes: to_arrow(numbers(lanes))}
