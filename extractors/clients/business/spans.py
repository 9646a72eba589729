"""Stretches of time, and the days of an account's time zone that start in them."""

import functools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from zoneinfo import ZoneInfo

from extractors.errors import MalformedInput, shown
from extractors.runtime.run import Shard

DAY = 86_400
_LONGEST_REQUEST = 31 * DAY  # PayPal's limit, and a size that the others answer readily


@dataclass(frozen=True)
class Span:
    """Whole seconds since the epoch. It includes `start` and excludes `end`."""

    start: int
    end: int

    def pieces(self, shard: Shard) -> Iterator["Span"]:
        """Shares take the days of UTC in turn, so that they are the same whenever, and from wherever, each starts."""
        if shard.count == 1:
            starts = range(self.start, self.end, _LONGEST_REQUEST)
            yield from (Span(start, min(start + _LONGEST_REQUEST, self.end)) for start in starts)
        elif self.start < self.end:
            days = range(self.start // DAY, (self.end - 1) // DAY + 1)
            owned = (day for day in days if day % shard.count == shard.index)
            yield from (Span(max(day * DAY, self.start), min((day + 1) * DAY, self.end)) for day in owned)

    def days(self, zone: ZoneInfo) -> "Days":
        first, last = (datetime.fromtimestamp(second, zone).date() for second in (self.start, self.end - 1))
        return Days(first if midnight(first, zone).timestamp() >= self.start else first + timedelta(1), last)


@dataclass(frozen=True)
class Days:
    """Both are included. It is false where it holds no day."""

    first: date
    last: date

    def __bool__(self) -> bool:
        return self.first <= self.last

    def __str__(self) -> str:
        return str(self.first) if self.first == self.last else f"{self.first} to {self.last}"

    @property
    def count(self) -> int:
        return (self.last - self.first).days + 1

    def parts(self, length: int) -> Iterator["Days"]:
        firsts = (self.first + timedelta(offset) for offset in range(0, self.count, length))
        return (Days(first, min(first + timedelta(length - 1), self.last)) for first in firsts)

    def halves(self) -> tuple["Days", "Days"]:
        middle = self.first + timedelta((self.last - self.first).days // 2)
        return Days(self.first, middle), Days(middle + timedelta(1), self.last)


@functools.lru_cache(maxsize=1024)
def midnight(day: date, zone: ZoneInfo) -> datetime:
    return datetime.combine(day, time(), zone).astimezone(UTC)


def account_zone(name: str | None, given: str | None, account: str) -> ZoneInfo:
    """The zone in which a provider counts an account's time, unless `TIMEZONE` is `given`."""
    if offset := re.fullmatch(r"GMT([+-][0-9]{2}):00", name or ""):  # as Sheets names a zone that it does not know
        name = f"Etc/GMT{-int(offset[1]):+}"
    try:
        return ZoneInfo(given or name or "")
    except (KeyError, OSError, ValueError):
        raise MalformedInput(f"The time zone of {account}, {shown(name)}, is no IANA zone. Set TIMEZONE.") from None
