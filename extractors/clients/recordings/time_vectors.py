"""Which channels are time vectors, and which others each of them times."""

import re
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import pyarrow as pa

from extractors.clients.recordings.channels import Channel, Scope
from extractors.clients.recordings.recording import Recording
from extractors.errors import AmbiguousInput, listed
from extractors.table import arrays
from extractors.table.datetimes import parse_instant
from extractors.table.time_names import is_time_name
from extractors.table.units import split_unit

_UNIT_WORD = r"(?:[ _]?(?:[mnuµ]?s|secs?|(?:milli|micro|nano)?seconds|utc))?"
_PLAIN_NAMES = [
    re.compile(rf"(?i)time[ _]?stamps?{_UNIT_WORD}"),
    re.compile(rf"(?:(?i:time|date[ _]?time|date_?nums?)|times|tout|t(?![a-zA-Z]))(?i:{_UNIT_WORD})"),
]
SINCE = re.compile(r"(?i)([a-zµ]+) since (.+?)( ?UTC)?")
_STATED = 0.5
"""The rank between the time that the user names and the plainest name."""


def time_rank(recording: Recording, path: Scope, unit: str = "") -> int | None:
    """How plainly a name says that it is the time: the lower, the plainer."""
    wanted = recording.settings.timestamp_column
    if wanted and wanted.strip("/") in (path[-1], ".".join(path), "/".join(path)):
        return 0
    return _rank_of_name(path[-1], unit)


@lru_cache(1024)
def _rank_of_name(name: str, unit: str) -> int | None:
    name = split_unit(name.strip())[0]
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
