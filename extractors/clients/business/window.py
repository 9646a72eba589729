"""Reading a window of time whose recent part keeps changing.

A run with state reads the last `LOOKBACK_DAYS` again, and delivers the rows that differ from what it remembers. The
shared cursor would not do: it takes a row that has changed back to an earlier value for one already delivered.
"""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from itertools import chain, islice, repeat
from typing import Annotated, Literal
from zoneinfo import ZoneInfo

import pyarrow as pa
from pydantic import Field, field_validator

from extractors.clients.business.api import ApiSettings
from extractors.clients.business.changes import Comparer
from extractors.clients.business.spans import DAY, Span
from extractors.clients.business.table import Row, to_table
from extractors.clients.http import Client
from extractors.clients.http.ahead import fetched_ahead
from extractors.errors import InvalidConfig
from extractors.model import Model, Shared
from extractors.runtime.run import Run
from extractors.runtime.settings import StateSettings, WindowSettings
from extractors.table.batch import Table
from extractors.table.datetimes import SECOND, format_instant, parse_instant
from extractors.table.spool import Spool

_DEFAULT_DAYS = 30
_FIRST_ROWS = 100  # all that a check waits for
_CHUNK_ROWS = 10_000
_CHUNKS_AHEAD = 4
_MOST_FINGERPRINTS = 250_000  # rows past this are delivered again rather than remembered

LookbackDays = Annotated[int, Field(ge=1, le=36_500)]


def lookback(default: int) -> Shared:
    return Shared(f"With STATE_URL, how many days each run reads again for late changes. Default: {default}.")


class BusinessSettings(StateSettings, WindowSettings, ApiSettings):
    start: Annotated[
        str | None, Shared(f"The first date or time to read, in ISO 8601. Default: {_DEFAULT_DAYS} days before END.")
    ] = None
    end: Annotated[str | None, Shared("The date or time to stop at, which is excluded. Default: now.")] = None
    lookback_days: LookbackDays

    @field_validator("start", "end")
    @classmethod
    def _is_a_time(cls, text: str | None) -> str | None:
        if text is not None and parse_instant(text) is None:
            raise ValueError("expected an ISO 8601 date or time, such as 2024-05-14 or 2024-05-14T08:00:00Z")
        return text


@dataclass(frozen=True)
class Account:
    name: str
    zone: ZoneInfo
    """Of a `START` or `END` that has no offset."""
    records: Callable[[Span], Iterable[Row]]
    changed: Callable[[Span, int], Iterable[Span]] = lambda older, since: ()
    """The parts of an older span that have changed since a time, where the provider can tell."""


class _Progress(Model):
    """What the state holds for one account."""

    origin: int
    """Where the first run started."""
    floor: int
    """Where the next run starts."""
    checked: int
    """When the last whole run started."""
    fingerprints: dict[str, str] = Field(default_factory=dict)


def windowed_table(
    name: str,
    model: type[Row],
    accounts: Sequence[Account],
    client: Client,
    settings: BusinessSettings,
    run: Run,
    tags: Sequence[str],
    kind: Literal["samples", "events"] = "samples",
) -> Table:
    """`tags` are fields of `model`."""
    run.cursor = None  # the window is applied here, in each account's own time zone
    reader = _Reader(settings, run, partial(Comparer, model, tags, kind == "events"))
    # One row past MAX_RECORDS lets the core say that it cut the table.
    size = min((settings.max_records or _CHUNK_ROWS) + 1, _CHUNK_ROWS)

    def tables(account: Account) -> Generator[pa.Table]:
        records, sizes = reader.records(account), chain([min(size, _FIRST_ROWS)], repeat(size))
        while batch := list(islice(records, next(sizes))):
            yield to_table(batch, model)

    def chunks() -> Iterator[pa.Table]:
        yield to_table([], model)
        if settings.max_records:
            yield from chain.from_iterable(map(tables, accounts))
        else:
            streams = map(tables, accounts)
            others = map(_set_aside, streams) if settings.at_once > 1 else streams
            yield from fetched_ahead(chain(islice(streams, 1), others), client, _CHUNKS_AHEAD, settings.at_once)

    columns = [model.column_names.get(tag, tag) for tag in tags]
    return Table(name, chunks(), kind, time_column="timestamp", tags=columns)


def _set_aside(tables: Generator[pa.Table]) -> Generator[pa.Table]:
    """The last chunk that is fetched ahead takes the rest to scratch space, so that no account waits for its turn."""
    yield from islice(tables, _CHUNKS_AHEAD - 1)
    if (following := next(tables, None)) is not None:
        with closing(Spool()) as spool:
            for table in chain([following], tables):
                spool.append(table)
            yield from spool()


class _Reader:
    def __init__(
        self, settings: BusinessSettings, run: Run, comparer: Callable[[ZoneInfo, Iterable[str]], Comparer]
    ) -> None:
        self._settings, self._run, self._comparer = settings, run, comparer
        self._now = run.started // SECOND + 1
        self._delivered = 0

    def records(self, account: Account) -> Iterator[Row]:
        settings, run = self._settings, self._run
        start, end = (bound_second(text, account.zone) for text in (settings.start, settings.end))
        if start is not None and end is not None and start >= end:
            raise InvalidConfig("END must be later than START, and is itself excluded.")
        end = self._now if end is None else min(end, self._now)
        saved = _Progress(**run.state.values[account.name]) if account.name in run.state.values else None
        is_backfill = saved is not None and end <= saved.floor
        if start is None and (saved is None or is_backfill):
            start = end - _DEFAULT_DAYS * DAY
            run.note(f"Reading from {format_instant(start * SECOND)}, {_DEFAULT_DAYS} days back. START goes further.")
        if start is not None and (saved is None or start < saved.origin or is_backfill):
            saved = _Progress(origin=start, floor=start, checked=self._now)
        assert saved is not None
        if run.state.is_kept and not is_backfill:
            yield from self._new_records(account, saved, Span(saved.origin if start is None else start, end))
        else:
            for span in Span(saved.floor, end).pieces(run.shard):
                yield from account.records(span)

    def _new_records(self, account: Account, saved: _Progress, window: Span) -> Iterator[Row]:
        since = max(saved.floor, window.start)
        floor = max(since, window.end - self._settings.lookback_days * DAY)
        changed = account.changed(Span(window.start, since), saved.checked) if window.start < since else ()
        parts = chain(changed, [Span(since, floor), Span(floor, window.end)])
        comparer = self._comparer(account.zone, saved.fingerprints)
        read: dict[str, str] = {}  # what the next run will meet again
        passed: dict[str, str] = {}  # the rest, which it meets only if MAX_RECORDS cuts this run short
        for span in (piece for part in parts for piece in part.pieces(self._run.shard)):
            will_recur = span.start >= floor or span.end - span.start == 1  # as `changed` names single seconds
            for key, fingerprint, rows in comparer.groups(account.records(span), span):
                if saved.fingerprints.get(key) != fingerprint:
                    if not self._has_room(len(rows)):
                        known = list((saved.fingerprints | passed | read).items())[-_MOST_FINGERPRINTS:]
                        self._save(account, saved, floor=max(since, min(span.start, floor)), fingerprints=dict(known))
                        return
                    yield from rows
                if (will_recur or self._settings.max_records) and len(read) + len(passed) < _MOST_FINGERPRINTS:
                    (read if will_recur else passed)[key] = fingerprint
        self._save(account, saved, floor=min(floor, window.end), checked=self._now, fingerprints=read)

    def _has_room(self, rows: int) -> bool:
        """Stopping here, rather than being cut by the core, lets the state move."""
        limit = self._settings.max_records
        if limit and self._delivered and self._delivered + rows > limit:
            self._run.stopped_by = "MAX_RECORDS"
            return False
        self._delivered += rows
        return True

    def _save(self, account: Account, saved: _Progress, **changes: object) -> None:
        self._run.state.values[account.name] = saved.model_copy(update=changes).model_dump()


def bound_second(text: str | None, zone: ZoneInfo) -> int | None:
    """The first whole second that is not before a bound."""
    if (parsed := parse_instant(text) if text else None) is None:
        return None
    second = -(-parsed[0] // SECOND)
    return int(datetime.fromtimestamp(second, UTC).replace(tzinfo=zone).timestamp()) if parsed[1] else second
