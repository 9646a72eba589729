"""Wall-clock times to instants, through both daylight-saving changes."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np

from extractors.errors import AmbiguousInput, InvalidConfig
from extractors.table.arrays import Ints, Mask
from extractors.table.datetimes import DAY, SECOND, format_instant, parse_instant

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_DAYS_PROBED = 60


def to_instants(wall: Ints, zone: str) -> tuple[Ints, Ints | None, Mask]:
    """The earlier instant of each wall-clock time; how much later it comes again, where any does; and which exist."""
    first_day, last_day = int(wall.min()) // DAY - 1, int(wall.max()) // DAY + 2
    if last_day - first_day < _DAYS_PROBED:
        offsets = {offset_at(day * DAY, zone) for day in range(first_day, last_day + 1)}
        if len(offsets) == 1:
            return wall - offsets.pop(), None, np.ones(len(wall), np.bool_)
    import pandas as pd

    index = pd.DatetimeIndex(wall.view("datetime64[ns]"))
    one, other = (
        index.tz_localize(ZoneInfo(zone), ambiguous=np.full(len(wall), summer), nonexistent="NaT")
        for summer in (True, False)
    )
    repeats = np.abs(one.asi8 - other.asi8)
    return np.minimum(one.asi8, other.asi8), repeats if repeats.any() else None, ~one.isna()


def offset_at(instant: int, zone: str) -> int:
    offset = (_EPOCH + timedelta(seconds=instant // SECOND)).astimezone(ZoneInfo(zone)).utcoffset()
    return int(offset.total_seconds()) * SECOND if offset else 0


def instant_of(text: str, zone: str | None, setting: str) -> int:
    """A setting's ISO 8601 time as nanoseconds since the epoch, read in `zone` if it has no offset."""
    parsed = parse_instant(text)
    if parsed is None:
        raise InvalidConfig(f"{setting} is not an ISO 8601 time, such as 2024-05-14T08:00:00Z.")
    nanoseconds, local = parsed
    if not local or not zone:
        return nanoseconds
    instants, repeats, exists = to_instants(np.array([nanoseconds]), zone)
    if repeats is not None or not exists[0]:
        raise InvalidConfig(f"{setting} falls in a daylight-saving change of {zone}. Give it an offset.")
    return int(instants[0])


@dataclass
class _Stretch:
    """Consecutive rows inside a repeated hour."""

    first_row: int
    first: int
    repeat: int
    before: int | None
    last: int
    rows: int = 0
    back_step: int | None = None
    forward_step: int | None = None
    big_steps_back: int = 0
    big_steps_forward: int = 0


class RepeatedHours:
    """Tells the two passes through a repeated hour apart by the step back between them, batch after batch."""

    def __init__(self, zone: str | None) -> None:
        self._zone = zone
        self._later_rows: dict[int, range] = {}
        self.start_pass()

    def start_pass(self) -> None:
        self._open: _Stretch | None = None
        self._previous: int | None = None
        self._row = 0
        self.revised = False
        """Rows already handed out were placed wrongly, and another pass will place them rightly."""

    def place(self, instants: Ints, repeats: Ints | None) -> Ints:
        if not len(instants):
            return instants
        placed = instants if repeats is None else instants.copy()
        inside = np.zeros(len(instants), np.bool_) if repeats is None else repeats > 0
        edges = np.flatnonzero(inside[1:] != inside[:-1]) + 1
        if repeats is not None:  # a yearly reading can go straight from one repeated hour to the next
            edges = np.union1d(edges, np.flatnonzero(inside[1:] & (np.abs(np.diff(instants)) > DAY)) + 1)
        for start, end in zip([0, *edges.tolist()], [*edges.tolist(), len(instants)], strict=True):
            if self._open and (not inside[start] or abs(int(instants[start]) - self._open.last) > DAY):
                self._close(int(instants[start]))
            if repeats is not None and inside[start]:
                later = self._extend(instants[start:end], self._row + start, int(repeats[start]))
                placed[start:end] += later * repeats[start:end]
            self._previous = int(instants[end - 1])
        self._row += len(instants)
        return placed

    def finish(self) -> None:
        if self._open:
            self._close(None)

    def _extend(self, instants: Ints, row: int, repeat: int) -> Mask:
        stretch = self._open = self._open or _Stretch(row, int(instants[0]), repeat, self._previous, int(instants[0]))
        steps = np.diff(instants, prepend=stretch.last)
        back, forward = np.flatnonzero(steps <= -repeat // 2), np.flatnonzero(steps >= repeat // 2)
        stretch.big_steps_back += len(back)
        stretch.big_steps_forward += len(forward)
        stretch.back_step = row + int(back[0]) if len(back) else stretch.back_step
        stretch.forward_step = row + int(forward[0]) if len(forward) else stretch.forward_step
        stretch.rows += len(instants)
        stretch.last = int(instants[-1])
        later = self._later_rows.get(stretch.first_row) or range(stretch.back_step or 2**62, 2**62)
        rows = np.arange(row, row + len(instants))
        return (rows >= later.start) & (rows < later.stop)

    def _close(self, after: int | None) -> None:
        stretch, self._open = self._open, None
        assert stretch is not None
        start, end = stretch.first_row, stretch.first_row + stretch.rows
        falling = (stretch.before is not None and stretch.before > stretch.first) or (
            after is not None and after < stretch.last
        )
        hourly = {stretch.before, after} & {stretch.first - stretch.repeat, stretch.first + 2 * stretch.repeat}
        if stretch.rows == 2 and stretch.first == stretch.last and hourly:  # the same time simply comes twice
            later = range(start, start + 1) if falling else range(start + 1, end)
        elif not falling and stretch.back_step is not None and stretch.big_steps_back == 1:
            later = range(stretch.back_step, end)
        elif falling and stretch.forward_step is not None and stretch.big_steps_forward == 1:
            later = range(start, stretch.forward_step)
        else:
            wall = stretch.first + offset_at(stretch.first, self._zone or "UTC")
            raise AmbiguousInput(
                f"The local time {format_instant(wall, local=True)} came twice in {self._zone}, and the order of the "
                "rows does not show which is meant. Set TIMEZONE to a fixed offset, such as Etc/GMT-1 for UTC+1, or "
                "write the times with their offsets."
            )
        self.revised |= start not in self._later_rows and later != range(stretch.back_step or 0, end)
        self._later_rows[start] = later
