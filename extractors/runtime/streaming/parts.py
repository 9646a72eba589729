"""Messages to part files, each followed by its acknowledgment."""

import math
import time
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain
from typing import Any

import numpy as np

from extractors.errors import ExtractionError
from extractors.formats.stream import CHUNK_BYTES
from extractors.limits import MIB
from extractors.runtime.run import Run
from extractors.runtime.source import Checkpoint
from extractors.runtime.stopping import Stopper
from extractors.runtime.streaming.consumer import Consumer, StreamEnded
from extractors.runtime.streaming.messages import Messages
from extractors.runtime.streaming.payloads import Reparsable, parse_messages
from extractors.runtime.streaming.settings import StreamSettings
from extractors.table.arrays import Ints
from extractors.table.batch import Batch, Chunk, Table

_WAIT_SECONDS = 0.2
_FIRST_RECEIVE = 100  # until the size of the messages is known
_CHUNK_MESSAGES = 10_000
_NEARLY_A_CHUNK = CHUNK_BYTES * 3 // 4  # a read aims at a whole one, and may fall a little short
_PART_MESSAGES = 200_000  # their receipts stay in memory
_MOST_UNREADABLE = 100_000
_MOST_BLOCKED_SECONDS = 60


class Parts:
    def __init__(self, consumer: Consumer, settings: StreamSettings, run: Run) -> None:
        self._consumer, self._settings, self._run = consumer, settings, run
        self._stopper = Stopper(settings, run)
        self._receipts: list[Any] = []
        self._unparsed: list[Messages] = []
        """After `MAX_RECORDS`, those that were fetched beyond it."""
        self._parser = ThreadPoolExecutor(1)  # a second was no faster, and took 25 MB
        self._parsing: deque[tuple[Messages, Future[list[tuple[Batch, Ints]]]]] = deque()
        self._waiting = 0
        """How many messages are unparsed or being parsed."""
        self._most = _FIRST_RECEIVE
        self._in_batch, self._batch_ends = 0, math.inf
        self._records_seen = self._messages_seen = 0
        self._last_arrival = time.monotonic()
        self._ended = self._draining = False
        self._failure: ExtractionError | None = None

    def read(self, name: str, tags: Sequence[str]) -> Iterator[Table | Checkpoint]:
        try:
            while not self._ended:
                chunks = self._part()
                if (first := next(chunks, None)) is not None:
                    yield Table(name, chain([first], chunks), kind="events", live=True, stream=True, tags=tags)
                    yield Checkpoint(self._acknowledge)
                    self._stopper.received()  # the time that delivery took is not idleness
                    if self._records_seen and not self._run.rows and not self._ended:
                        self._run.note("No message could be read so far, so none is acknowledged. Check DATA_FORMAT.")
                        self._ended = self._records_seen >= _MOST_UNREADABLE
            if self._failure:
                raise self._failure
        finally:
            self._parser.shutdown(cancel_futures=True)
            self._release()

    def _part(self) -> Iterator[Chunk]:
        settings, stopper = self._settings, self._stopper
        size = count = parsed_size = parsed_count = 0
        ends = math.inf
        while True:
            messages = self._receive(ends, _PART_MESSAGES - count)
            now = time.monotonic()
            if messages:
                self._last_arrival = now
                ends = min(ends, now + min(settings.part_seconds, self._consumer.most_held_seconds))
                added = messages.size()
                size, count = size + added, count + len(messages)
                self._most = int(min(CHUNK_BYTES, settings.part_megabytes * MIB) * len(messages) / (added + 1)) + 1
            batch_ended = self._count(len(messages), now)
            is_due = bool(count) and not messages and self._consumer.wants_delivery
            self._ended = self._ended or (not is_due and self._must_stop())
            is_full = now >= ends or size >= settings.part_megabytes * MIB or count >= _PART_MESSAGES
            is_last = self._ended or is_due or is_full
            left = self._messages_left()
            # A message may hold many records, and only parsing tells whether MAX_RECORDS has been reached.
            must_know = is_last or (left is not None and (self._waiting >= left or not messages or batch_ended))
            is_chunk = size - parsed_size >= _NEARLY_A_CHUNK or count - parsed_count >= _CHUNK_MESSAGES
            if self._waiting and (must_know or is_chunk):
                parsed_size, parsed_count = size, count
                yield from self._parse(ahead=0 if must_know else 1)
                stopper.received()
                self._ended = (stopper.records_left == 0 and stopper.reason() is not None) or self._ended
            if is_last or self._ended:
                return

    def _messages_left(self) -> int | None:
        """About how many reach `MAX_RECORDS`. Each one more is released, and brokers give up on a message that is
        released often."""
        left, records = self._stopper.records_left, self._stopper.records
        if left is None:
            return None
        return min(-(-left * self._messages_seen // records), left) if records else min(self._messages_seen + 1, left)

    def _must_stop(self) -> bool:
        # Unreadable messages may fill the window, and then no readable one can ever come.
        may_be_blocked = self._consumer.has_window and self._records_seen and not self._run.rows
        if (
            may_be_blocked
            and self._consumer.wants_delivery
            and time.monotonic() - self._last_arrival > _MOST_BLOCKED_SECONDS
        ):
            return True
        reason = self._stopper.reason()
        if reason in (None, "MAX_RECORDS", "MAX_BATCHES"):
            return reason is not None
        self._draining = self._draining or self._consumer.drain()
        return not self._draining

    def _receive(self, part_ends: float, room: int) -> Messages:
        left = self._messages_left()
        most = min(self._most, _CHUNK_MESSAGES, room)
        if self._settings.max_batches or "batch_size" in self._settings.model_fields_set:  # else they change nothing
            most = min(most, self._settings.batch_size - self._in_batch)
        most = most if left is None else min(most, left - self._waiting)
        wait = min(_WAIT_SECONDS, self._stopper.seconds_left(), min(part_ends, self._batch_ends) - time.monotonic())
        try:
            messages = Messages.of(self._consumer.receive(most, max(wait, 0.001)))
        except ExtractionError as error:  # what has been received is still written
            self._ended, self._failure = True, None if isinstance(error, StreamEnded) else error
            return Messages.of([])
        if messages:
            self._unparsed.append(messages)
            self._waiting += len(messages)
        return messages

    def _count(self, received: int, now: float) -> bool:
        """Whether a batch ended by `batch_timeout`."""
        if received or self._consumer.busy:
            self._stopper.received()
        if received:
            self._in_batch += received
            self._batch_ends = min(self._batch_ends, now + self._settings.batch_timeout)
        timed_out = now >= self._batch_ends
        if timed_out or self._in_batch >= self._settings.batch_size:
            self._stopper.batches += 1
            self._in_batch, self._batch_ends = 0, math.inf
        return timed_out

    def _parse(self, ahead: int) -> Iterator[Chunk]:
        """Starts on what has arrived, and gives the batches of all but the newest `ahead` chunks."""
        if messages := Messages.joined(self._unparsed):
            self._parsing.append((messages, self._parser.submit(parse_messages, messages, self._settings)))
            self._unparsed = []
        while self._parsing and (left := self._messages_left()) != 0:
            if len(self._parsing) <= ahead and (left is None or self._waiting < left):
                return
            yield from self._oldest_chunk()

    def _oldest_chunk(self) -> Sequence[Chunk]:
        messages, parsing = self._parsing[0]
        left, parsed = self._stopper.records_left, parsing.result()
        if left is not None and sum(batch.rows for batch, _ in parsed) >= left:
            # A message is acknowledged whole, so the one that reaches the limit is written whole.
            taken = int(np.concatenate([owners for _, owners in parsed])[left - 1]) + 1
            if taken < len(messages):
                self._unparsed.append(messages[taken:])
                messages = messages[:taken]
                parsed = parse_messages(messages, self._settings)
        self._waiting -= len(messages)
        self._parsing.popleft()
        self._receipts += messages.to_settle()
        self._messages_seen += len(messages)
        batches = [batch for batch, _ in parsed]
        for batch in batches:
            self._stopper.received(batch.rows)
            self._records_seen += batch.rows + len(batch.rejects)
        return [Reparsable(batches[0], messages, self._settings)] if len(batches) == 1 else batches

    def _acknowledge(self) -> None:
        receipts, self._receipts = self._receipts, []
        if receipts:
            self._consumer.acknowledge(receipts)

    def _release(self) -> None:
        lots = [messages for messages, _ in self._parsing] + self._unparsed
        if receipts := self._receipts + Messages.joined(lots).to_settle():
            try:
                self._consumer.release(receipts)
            except ExtractionError as error:  # the source takes them back anyway, once the connection is gone
                self._run.note(f"Could not give messages back to the source at once: {error}")
