"""The units in which rows are compared with those that an earlier run delivered."""

import hashlib
import json
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, date, datetime
from itertools import groupby
from typing import NamedTuple
from zoneinfo import ZoneInfo

import msgspec

from extractors.clients.business.spans import Span
from extractors.clients.business.table import Row, zeroed

_GONE = ""


class Group(NamedTuple):
    key: str
    """The time and the tags, as JSON. On the platform, rows with one key replace each other."""
    fingerprint: str
    rows: list[Row]


class Comparer:
    def __init__(
        self, model: type[Row], tags: Sequence[str], are_events: bool, zone: ZoneInfo, earlier_keys: Iterable[str]
    ) -> None:
        self._model, self._tags, self._are_events, self._zone = model, tags, are_events, zone
        self._unseen = {} if are_events else {key: self._day(json.loads(key)[0]) for key in earlier_keys}

    def groups(self, records: Iterable[Row], span: Span) -> Iterator[Group]:
        return self._events(records) if self._are_events else self._totals(records, span)

    def _events(self, records: Iterable[Row]) -> Iterator[Group]:
        """Events with one key go together: alone, a changed one would be spread to another's place."""
        for _, simultaneous in groupby(records, lambda record: record.timestamp):
            groups: dict[str, list[Row]] = {}
            for record in simultaneous:
                groups.setdefault(self._key(record), []).append(record)
            yield from (Group(key, _fingerprint(rows), rows) for key, rows in groups.items())

    def _totals(self, records: Iterable[Row], span: Span) -> Iterator[Group]:
        """Reports leave out rows of zeros, so a row that has gone is delivered as zeros, to replace its old totals."""
        for record in records:
            self._unseen.pop(key := self._key(record), None)
            yield Group(key, _fingerprint([record]), [record])
        days = span.days(self._zone)
        for key, day in self._unseen.items():
            if days.first <= day <= days.last:
                second, *values = json.loads(key)
                tags = dict(zip(self._tags, values, strict=True))
                row = zeroed(self._model, timestamp=datetime.fromtimestamp(second, UTC), date=day, **tags)
                yield Group(key, _GONE, [row])

    def _key(self, record: Row) -> str:
        values = [int(record.timestamp.timestamp()), *(getattr(record, tag) for tag in self._tags)]
        return json.dumps(values, separators=(",", ":"))

    def _day(self, second: int) -> date:
        return datetime.fromtimestamp(second, self._zone).date()


def _fingerprint(rows: Sequence[Row]) -> str:
    return hashlib.blake2b(b"".join(sorted(map(msgspec.json.encode, rows))), digest_size=10).hexdigest()
