"""The part of a source that a run wants, as values that a server can compare.

Every range here may be wider than asked, never narrower: the core makes the exact cut.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import ClassVar, Generic, NamedTuple, TypeVar

from extractors.clients.ssh import TunnelSettings
from extractors.runtime.run import Run
from extractors.runtime.settings import CursorSettings
from extractors.table import numbers
from extractors.table.datetimes import format_instant, parse_instant
from extractors.table.zones import instant_of

T = TypeVar("T")

_EPOCH = datetime(1970, 1, 1)
_ROUNDING = timedelta(seconds=1)  # engines round times to their own precision, some to whole seconds
_ANY_ZONE = timedelta(days=1)
_MOST_DIGITS = 30


class ServerSettings(CursorSettings, TunnelSettings):
    spellings: ClassVar[dict[str, str]] = {"shard_key": "shard_column"}

    shard_column: str | None = None


class Range(NamedTuple, Generic[T]):
    """From `low`, which is included, to `high`, which is not. None leaves that side open."""

    low: T | None
    high: T | None


@dataclass(frozen=True)
class Bounds:
    column: str
    since: str | None
    end: str | None
    zone: str | None
    is_text: bool
    """Earlier runs found the values to be neither times nor numbers, so they are compared byte by byte."""
    is_timestamp: bool = False
    """The column is no cursor, so the bounds are times, even one such as 20240514."""

    @classmethod
    def of(cls, settings: ServerSettings, run: Run) -> "Bounds | None":
        cursor = run.cursor
        column = settings.cursor_column or settings.timestamp_column
        if cursor is None or column is None or (cursor.since is None and cursor.end is None):
            return None
        if not settings.cursor_column and settings.timestamp_format not in (None, "iso_8601"):
            return None
        zone = None if settings.timezone == "UTC" else settings.timezone
        return cls(column, cursor.since, cursor.end, zone, cursor.kind == "text", not settings.cursor_column)

    def times(self, zoned: bool) -> Range[datetime]:
        def widened(text: str, side: int) -> datetime | None:
            if not (parsed := parse_instant(text)):
                return None
            nanoseconds, local = parsed
            margin = _ANY_ZONE if self.zone and (local or not zoned) else _ROUNDING
            moment = _EPOCH + timedelta(microseconds=nanoseconds // 1000) + side * margin
            return moment.replace(tzinfo=UTC) if zoned else moment

        return self._each(widened)

    def days(self) -> Range[str]:
        """For times kept as ISO 8601 text, whatever their offsets and separators."""
        low, high = Range(None, None) if self.is_text else self.times(zoned=False)
        return Range(
            f"{low - _ANY_ZONE:%Y-%m-%d}" if low else None, f"{high + 2 * _ANY_ZONE:%Y-%m-%d}" if high else None
        )

    def decimals(self) -> Range[Decimal]:
        def number(text: str, _side: int) -> Decimal | None:
            if self.is_text or self.is_timestamp or len(text) > _MOST_DIGITS or not numbers.is_finite(text):
                return None
            return Decimal(text) if abs(Decimal(text).adjusted()) < _MOST_DIGITS else None

        return self._each(number)

    def integers(self) -> Range[int]:
        return Range(*(None if bound is None else math.ceil(bound) for bound in self.decimals()))

    def floats(self) -> Range[float]:
        """With room for the gap between a 32-bit float and the digits that spell it."""
        low, high = (None if bound is None else float(bound) for bound in self.decimals())
        return Range(low and low - abs(low) * 2**-22, high and high + abs(high) * 2**-22)

    def texts(self) -> Range[str]:
        """A bound that is a time applies to the timestamp, and not to a cursor of text."""
        return self._each(lambda text, _: text if self.is_text and not parse_instant(text) else None)

    def _each(self, convert: Callable[[str, int], T | None]) -> Range[T]:
        sides = (self.since, -1), (self.end, 1)
        return Range(*(None if text is None else convert(text, side) for text, side in sides))


def watch_for_late_rows(settings: ServerSettings, run: Run) -> None:
    """A writer draws its ids and times before it commits, so rows can appear below the cursor."""
    if run.cursor and "lookback" not in settings.model_fields_set:
        run.cursor.trail()


def take_share_of_window(settings: ServerSettings, run: Run) -> bool:
    """Narrows the run's window to its shard's stretch of time, if that is how this job is split.

    A job with state is split by key instead, since its window may move between runs.
    """
    cursor, shard = run.cursor, run.shard
    if shard.count == 1 or settings.shard_column or settings.state_url or cursor is None:
        return False
    window = {"START": cursor.start or "", "END": cursor.end or ""}
    if not all(parse_instant(text) and not numbers.is_finite(text) for text in window.values()):
        return False
    start, end = (instant_of(text, settings.timezone, name) for name, text in window.items())
    if shard.index > 0:
        cursor.start = format_instant(start + (end - start) * shard.index // shard.count)
    if shard.index < shard.count - 1:
        cursor.end = format_instant(start + (end - start) * (shard.index + 1) // shard.count)
    return True


def wants_cursor_order(settings: ServerSettings, run: Run) -> bool:
    """Sorting costs the server much, and pays only where a run that stops early has to move the cursor."""
    return bool(settings.max_records and run.cursor and run.cursor.remembering)
