"""Channels that can be read from any row, and tables of those that share a clock: for TDMS, HDF5 and MAT."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache, partial
from typing import Any

import pyarrow as pa

from extractors.clients.recordings.recording import TIME, Plan, Recording, Work, instants, rows_per_batch
from extractors.errors import AmbiguousInput, listed
from extractors.table.arrays import Ints
from extractors.table.batch import Batch, Column
from extractors.table.names import unique_names
from extractors.table.timestamps import sample_times

Scope = tuple[str, ...]
Times = Callable[[int, int], Ints]
"""The instants of some rows, from the first one's number and their count."""

_HEAD_ROWS = 1000


@dataclass(frozen=True, eq=False, slots=True)
class Channel:
    path: Scope
    length: int
    whole: int
    """How many of its rows are there to read, which is fewer than `length` in a cut file."""
    read: Callable[[int, int], Any]
    """The stored form of the rows from a start to a stop. The channels of one array share this function."""
    decode: Callable[[Any], pa.Array]
    """Runs on a worker thread."""
    unit: str = ""
    is_float32: bool = False
    """Whether it was before `decode` widened it."""
    is_row_times: bool = False
    """Whether the file itself says that this is the time of its group."""

    @property
    def name(self) -> str:
        return ".".join(self.path)

    def head(self, rows: int = _HEAD_ROWS) -> pa.Array:
        return self.decode(self.read(0, min(self.whole, rows)))


def vector_plan(recording: Recording, clock: Channel, channels: Sequence[Channel]) -> Plan:
    scope = _common_scope([clock, *channels])
    time_name, *names = unique_names(".".join(channel.path[len(scope) :]) for channel in [clock, *channels])
    named = dict(zip(names, channels, strict=True))
    rows = min(clock.whole, max(channel.whole for channel in channels))
    chunks = partial(_chunks, recording, named, rows, {time_name: clock}, None)
    overrides: dict[str, Any] = {"timestamp_column": None}
    if pa.types.is_timestamp(clock.head(0).type):
        overrides |= {"timestamp_format": None, "time_origin": None}
    return Plan(".".join(scope), _units(named), chunks, time_column=time_name, overrides=overrides)


def regular_plan(recording: Recording, channels: Sequence[Channel], times: Times) -> Plan:
    """Channels that end early are null from there on."""
    scope = _common_scope(channels)
    names = unique_names((".".join(channel.path[len(scope) :]) for channel in channels), taken=[TIME])
    named = dict(zip(names, channels, strict=True))
    rows = max(channel.whole for channel in channels)
    return Plan(".".join(scope), _units(named), partial(_chunks, recording, named, rows, {}, times))


def untimed_plans(recording: Recording, channels: Sequence[Channel], others_are_timed: bool) -> list[Plan]:
    """One table for each group and length under `SAMPLE_RATE`. Without it, these channels cannot be placed."""
    rate = recording.settings.sample_rate
    if channels and not rate and not others_are_timed:
        names = [channel.name for channel in channels]
        recording.require_time_column(names)
        raise AmbiguousInput(
            f"Nothing in {recording.name} gives the times of {listed(names)}. Set TIMESTAMP_COLUMN to their time "
            "vector, or set SAMPLE_RATE and TIME_ORIGIN."
        )
    groups: dict[tuple[Scope, int], list[Channel]] = {}
    for channel in channels:
        if rate and (channel.length > 1 or all(other.length == 1 for other in channels)):
            groups.setdefault((channel.path[:-1], channel.length), []).append(channel)
        else:
            recording.leave_out(channel.name, "no time vector has the same length (SAMPLE_RATE can time a series)")
    return [
        regular_plan(recording, members, partial(sample_times, recording.origin(None), Fraction(rate or 1)))
        for members in groups.values()
    ]


@lru_cache(64)
def simple_fraction(value: float) -> Fraction:
    """The simple fraction that a float stands for, such as 1/3000. The float's own error would add up to drift."""
    exact = Fraction(value)
    candidates = (exact.limit_denominator(10**digits) for digits in range(19))
    return next((simple for simple in candidates if abs(simple - exact) <= 2 * math.ulp(value)), exact)


def _common_scope(channels: Sequence[Channel]) -> Scope:
    scope = channels[0].path[:-1]
    for channel in channels:
        while channel.path[:-1][: len(scope)] != scope:
            scope = scope[:-1]
    return scope


def _units(channels: Mapping[str, Channel]) -> dict[str, str]:
    return {name: channel.unit for name, channel in channels.items()}


def _chunks(
    recording: Recording, channels: Mapping[str, Channel], rows: int, clock: Mapping[str, Channel], times: Times | None
) -> Iterator[Work]:
    wanted = {**clock, **{name: channel for name, channel in channels.items() if recording.wants(name)}}
    readers = {channel.read: channel.whole for channel in wanted.values()}
    step = rows_per_batch(sum(channel.read in readers for channel in channels.values()))
    units = _units(clock)
    for start in range(0, rows, step):
        stop = min(start + step, rows)
        stored = {read: read(min(start, whole), min(stop, whole)) for read, whole in readers.items()}
        recording.run.progress.update(stop, rows)
        yield partial(_batch, wanted, stored, start, stop - start, times, units)


def _batch(
    channels: Mapping[str, Channel],
    stored: Mapping[Any, Any],
    start: int,
    rows: int,
    times: Times | None,
    units: Mapping[str, str],
) -> Batch:
    columns: dict[str, Column] = {TIME: instants(times(start, rows))} if times else {}
    for name, channel in channels.items():
        column = channel.decode(stored[channel.read])
        missing = rows - len(column)
        columns[name] = pa.concat_arrays([column, pa.nulls(missing, column.type)]) if missing else column
    return Batch(columns, rows, units)
