"""Listening to an event stream."""

import re
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from itertools import count, filterfalse
from typing import Any

import numpy as np
import pyarrow.compute as pc

from extractors.clients.http import Client, Request, TryAgain, parse_url, shown_url
from extractors.errors import MalformedInput, SourceUnavailable, shown
from extractors.formats.messages import as_list
from extractors.runtime.run import Run
from extractors.runtime.streaming.background import Inbox
from extractors.runtime.streaming.consumer import Consumer, StreamEnded
from extractors.runtime.streaming.messages import Message, Messages, Values, arrival_times, packed
from extractors.sources.sse.events import EventParser, Events
from extractors.sources.sse.settings import SseSettings
from extractors.table import arrays

_STATE_KEY = "last_event_id"
_UNSENDABLE = re.compile(rb"[\x00-\x08\x0a-\x1f\x7f]")


class SseConsumer(Consumer):
    """Acknowledging an event saves its id, as the place from which the next run resumes."""

    def __init__(self, settings: SseSettings, run: Run) -> None:
        self._settings, self._run = settings, run
        self._url = parse_url(settings.url)
        self._where = shown_url(self._url)
        self._client = Client(settings, run, self._url)
        self._wanted = packed([name.encode() for name in settings.event_filter])
        first_id = run.state.values.get(_STATE_KEY, settings.last_event_id or "")
        self._last_id = first_id.encode(errors="surrogateescape")
        self._inbox = Inbox()
        self._reader: threading.Thread | None = None
        self.replays = bool(first_id)
        self._count = self._first_held = 0
        self._held: deque[tuple[range, Any]] = deque()
        """Receipts, and their events' ids."""
        self._settled: set[int] = set()

    def open(self) -> None:
        if self._reader and not self._inbox.is_spent:  # it was the saving of the state that failed
            return
        headers = {"Accept": "text/event-stream", "Cache-Control": "no-cache"}
        if self._last_id and not _UNSENDABLE.search(self._last_id):
            headers["Last-Event-ID"] = self._last_id.decode(errors="surrogateescape")
        request, inbox = Request(self._url, headers=headers), Inbox()
        with ExitStack() as connection:
            response, blocks = connection.enter_context(self._client.listen(request, self._settings.silence_seconds))
            kind = response.headers.get("content-type", "").partition(";")[0].strip().lower()
            if response.status_code == 204:
                inbox.end(StreamEnded(f"{self._where} has no more events.", for_good=True))
            elif kind != "text/event-stream":
                raise MalformedInput(f"{self._where} answers with {shown(kind)}, not text/event-stream. Check URL.")
            else:
                self._reader = inbox.fill_from(self._arrivals(blocks, connection.pop_all()))
        self._inbox = inbox

    def describe(self) -> str:
        return f"{self._where} answers with an event stream."

    def receive(self, most: int, seconds: float) -> Sequence[Message]:
        return self._inbox.take(most, seconds)

    def drain(self) -> bool:
        return self._inbox.drain()

    def acknowledge(self, receipts: Sequence[int]) -> None:
        # Only up to the first event that is still held, so that resuming skips none.
        self._settled.update(receipts)
        first = self._first_held
        self._first_held = next(filterfalse(self._settled.__contains__, count(first)))
        self._settled.difference_update(range(first, self._first_held))
        if self._first_held > first:
            while (last := self._first_held - 1) not in self._held[0][0]:
                self._held.popleft()
            numbers, ids = self._held[0]
            self._run.state.values[_STATE_KEY] = ids[last - numbers.start].as_py().decode(errors="surrogateescape")
        self._run.state.save()

    def close(self) -> None:
        self.drain()
        self._client.close()
        if self._reader:
            self._reader.join()

    def _arrivals(self, blocks: Iterator[bytes], connection: ExitStack) -> Iterator[Messages]:
        parser = EventParser(self._last_id)
        with connection:
            try:
                for block in blocks:
                    lots = [self._messages(events) for events in parser.feed(block)]
                    self._last_id, self.replays = parser.last_id, bool(parser.last_id)
                    if parser.retry_milliseconds is not None:
                        self.reconnect_delay = parser.retry_milliseconds / 1000
                    yield from lots
            except TryAgain as fault:
                raise SourceUnavailable(f"Lost the connection to {self._where}: {fault}.") from None
        raise StreamEnded(f"{self._where} ended the stream.")

    def _messages(self, events: Events) -> Messages:
        if len(self._wanted):
            kept = pc.is_in(events.types, self._wanted)
            events = Events(*(column.filter(kept) for column in events))
        metadata: dict[str, Values] = {"_event_type": events.types}
        if (lengths := np.diff(arrays.text_bytes(events.ids)[0])).any():
            metadata["_event_id"] = events.ids if lengths.all() else [given or None for given in as_list(events.ids)]
        receipts: list[Any] = [None] * len(lengths)
        if receipts and self._run.state.is_kept and self._run.acknowledges:
            self._held.append((numbers := range(self._count, self._count + len(lengths)), events.ids))
            receipts, self._count = list(numbers), numbers.stop
        return Messages(events.data, receipts, arrival_times(len(lengths)), metadata)
