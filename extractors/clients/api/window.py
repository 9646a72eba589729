"""Telling the server which rows are wanted, and sharing a window between shards."""

import math
import re
from datetime import UTC, datetime, timedelta
from decimal import Context, Decimal
from typing import Any
from zoneinfo import ZoneInfo

from extractors.clients.api.settings import EPOCH_UNITS, ApiSettings
from extractors.errors import InvalidConfig
from extractors.runtime.run import Run
from extractors.table.datetimes import SECOND, format_instant, parse_instant
from extractors.table.epochs import PLAUSIBLE
from extractors.table.zones import instant_of

_DAY = 86_400 * SECOND
_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]{0,39})(?:\.[0-9]{1,22})?")
_PATTERN_UNITS = {"f": 1000, "STXcrs": SECOND, "MR": 60 * SECOND, "HI": 3600 * SECOND}
_EXACT = Context(prec=80)


def take_share(settings: ApiSettings, run: Run) -> bool:
    """Narrows the run's window to its shard's share. False if that share is empty."""
    cursor, shard, start, end = run.cursor, run.shard, settings.start, settings.end
    if not (cursor and start and end):
        raise InvalidConfig("SHARD shares out several URLs or a window. Set START and END.")
    edges = (_between(start, end, index, shard.count, settings.timezone) for index in (shard.index, shard.index + 1))
    cursor.start, cursor.end = edges
    return cursor.start != cursor.end


def window_values(settings: ApiSettings, run: Run) -> dict[str, Any]:
    """By the slot that each goes to. The server may send more than this, because the core drops the rest."""
    since, end = (run.cursor.since, run.cursor.end) if run.cursor else (None, None)
    if since and not settings.start_param:
        run.note("Every row is fetched and the old ones are dropped. Set START_PARAM to fetch only those wanted.")
    if since and settings.start_is_exclusive:
        since = _step_back(since)
    bounds = ((settings.start_param, since, False), (settings.end_param, end, True))
    return {slot: bound and _spelled(bound, settings, upward) for slot, bound, upward in bounds if slot}


def _between(start: str, end: str, index: int, count: int, zone: str | None) -> str:
    """Whole numbers, days or seconds, so that a server that takes the ends takes this too."""
    first, last = parse_instant(start), parse_instant(end)
    if _NUMBER.fullmatch(start) and _NUMBER.fullmatch(end):
        span = _EXACT.subtract(Decimal(end), Decimal(start))
        step = max(int(span), 0) * index // count
        inner = f"{_EXACT.add(Decimal(start), step):f}"
    elif first and last:
        is_local, in_days = first[1] and last[1], bool(_DATE.fullmatch(start) and _DATE.fullmatch(end))
        low, high = (
            (first[0], last[0]) if is_local else (instant_of(start, zone, "START"), instant_of(end, zone, "END"))
        )
        unit = _DAY if in_days else SECOND
        step = max(high - low, 0) * index // count // unit * unit
        inner = format_instant(low + step, is_local)[: 10 if in_days else None]
    else:
        raise InvalidConfig("SHARD needs START and END to be both numbers or both ISO 8601 times.")
    return end if index == count else inner if step else start


def _step_back(bound: str) -> str:
    if _NUMBER.fullmatch(bound):
        return f"{_EXACT.subtract(Decimal(bound), 1):f}"
    if not (time := parse_instant(bound)):
        raise InvalidConfig("start_is_exclusive needs a cursor that holds numbers or ISO 8601 times.")
    return format_instant(time[0] - _DAY)[:10] if _DATE.fullmatch(bound) else format_instant(time[0] - SECOND, time[1])


def _spelled(bound: str, settings: ApiSettings, upward: bool) -> Any:
    """A coarser format widens the window, and never narrows it."""
    form = settings.window_format
    if not _NUMBER.fullmatch(bound):
        if form is None:
            return bound
        instant = instant_of(bound, settings.timezone, "A bound that window_format respells")
    else:
        scaled = (math.floor(_EXACT.multiply(Decimal(bound), scale)) for scale in EPOCH_UNITS.values())
        instant = next((time for time in scaled if time in PLAUSIBLE), 0)
        if form is None or not instant:
            return Decimal(bound)
    if form in EPOCH_UNITS:
        return -(-instant // EPOCH_UNITS[form]) if upward else instant // EPOCH_UNITS[form]
    if form == "iso_8601":
        return format_instant(instant)
    fields = set(re.findall("%(.)", form))
    unit = next((unit for letters, unit in _PATTERN_UNITS.items() if fields & set(letters)), _DAY)
    # A literal Z says UTC. Any other pattern is in the job's zone, as a time without an offset is.
    zone = UTC if re.search("(?<!%)Z", form) or not settings.timezone else ZoneInfo(settings.timezone)
    moment = (datetime.fromtimestamp(0, UTC) + timedelta(microseconds=(instant + 999 * upward) // 1000)).astimezone(
        zone
    )
    return (moment + timedelta(microseconds=(unit // 1000 - 1) * upward)).strftime(form)
