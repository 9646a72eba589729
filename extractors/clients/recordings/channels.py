"""Channels that can be read from any row, and the clocks that gather them into tables: for TDMS, HDF5 and MAT."""

import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache, partial
from typing import Any

import numpy as np
import pyarrow as pa

from extractors.clients.recordings.recording import TIME, Plan, Recording, Work, instants, rows_per_batch
from extractors.errors import AmbiguousInput, listed
from extractors.table import arrays
from extractors.table.arrays import Ints
from extractors.table.batch import Batch, Column
from extractors.table.datetimes import parse_instant
from extractors.table.names import unique_names
from extractors.table.time_names import is_time_name
from extractors.table.timestamps import sample_times
from extractors.table.units import split_unit

Scope = tuple[str, ...]
Times = Callable[[int, int], Ints]
"""The instants of some rows, from the first one's number and their count."""

_UNIT_WORD = r"(?:[ _]?(?:[mnuµ]?s|secs?|(?:milli|micro|nano)?seconds|utc))?"
_PLAIN_NAMES = [
    re.compile(rf"(?i)time[ _]?stamps?{_UNIT_WORD}"),
    re.compile(rf"(?:(?i:time|date[ _]?time|date_?nums?)|times|tout|t(?![a-zA-Z]))(?i:{_UNIT_WORD})"),
]
SINCE = re.compile(r"(?i)([a-zµ]+) since (.+?)( ?UTC)?")
_HEAD_ROWS = 1000
_STATED = 0.5
"""The rank between the time that the user names and the plainest name."""


@dataclass(frozen=True, eq=False)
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


def time_rank(recording: Recording, path: Scope, unit: str = "") -> int | None:
    """How plainly a name says that it is the time: the lower, the plainer."""
    wanted = recording.settings.timestamp_column
    if wanted and wanted.strip("/") in (path[-1], ".".join(path), "/".join(path)):
        return 0
    name = split_unit(path[-1].strip())[0]
    for rank, pattern in enumerate(_PLAIN_NAMES, 1):
        if pattern.fullmatch(name):
            return rank
    is_temperature = re.match(r"T(?![a-zA-Z])", name)
    hinted = (is_time_name(name) and not is_temperature) or re.fullmatch(r"t\d+", name)
    return 3 if hinted or SINCE.fullmatch(unit) or says_datenum(name, unit) else None


def group_by_time(
    recording: Recording, channels: Sequence[Channel], across_groups: bool
) -> tuple[dict[Channel, list[Channel]], list[Channel]]:
    """Each time vector with the channels of its length in its group or below it, and the channels that have none."""
    clocks = _time_vectors(recording, channels)
    tables: dict[Channel, list[Channel]] = {clock: [] for clock in clocks.values()}
    untimed: list[Channel] = []
    for channel in (channel for channel in channels if channel not in tables):
        scopes = ((channel.path[:depth], channel.length) for depth in reversed(range(len(channel.path))))
        clock = next((clocks[scope] for scope in scopes if scope in clocks), None)
        (tables[clock] if clock else untimed).append(channel)
    if across_groups:  # a time vector in a group of its own, or one that the user named, serves the whole file
        free = [clock for clock in tables if not tables[clock] or time_rank(recording, clock.path) == 0]
        for clock in (clock for clock in free if sum(other.length == clock.length for other in free) == 1):
            tables[clock] += [channel for channel in untimed if channel.length == clock.length]
            untimed = [channel for channel in untimed if channel.length != clock.length]
    for clock in [clock for clock, members in tables.items() if not members]:
        del tables[clock]
        recording.leave_out(clock.name, "no channel shares this time vector")
    return tables, untimed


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


def _time_vectors(recording: Recording, channels: Sequence[Channel]) -> dict[tuple[Scope, int], Channel]:
    ranked: dict[tuple[Scope, int], dict[float, list[Channel]]] = {}
    for channel in channels:
        rank: float | None = time_rank(recording, channel.path, channel.unit)
        rank = _STATED if channel.is_row_times and rank != 0 else rank
        if rank is None and not (channel.whole and pa.types.is_temporal(channel.head(0).type)):
            continue
        if (rank is not None and rank < 3) or (channel.length > 1 and _rises(channel.head())):
            ranked.setdefault((channel.path[:-1], channel.length), {}).setdefault(
                3 if rank is None else rank, []
            ).append(channel)
        recording.time_column_found |= rank == 0
    best = {scope: by_rank[min(by_rank)] for scope, by_rank in ranked.items()}
    for candidates in best.values():
        if len(candidates) > 1:
            raise AmbiguousInput(
                f"{listed(channel.name for channel in candidates)} in {recording.name} could each be the time. Set "
                "TIMESTAMP_COLUMN to one of them."
            )
    return {scope: candidates[0] for scope, candidates in best.items()}


def _rises(head: pa.Array) -> bool:
    """What tells `imu_time`, a clock, from `response_time`, a measurement."""
    if pa.types.is_string(head.type):
        return bool(len(head)) and parse_instant(head[0].as_py() or "") is not None
    if not pa.types.is_primitive(head.type) or pa.types.is_boolean(head.type):
        return False
    steps = np.diff(arrays.to_numpy(head.drop_null(), np.float64 if head.type == pa.float64() else np.int64))
    return bool((steps >= 0).all() and (steps.any() or pa.types.is_timestamp(head.type)))


def says_datenum(name: str, unit: str) -> bool:
    return "datenum" in f"{name} {unit}".lower().replace("_", "")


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
