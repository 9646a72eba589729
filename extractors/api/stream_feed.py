"""Batches from a stream or queue."""

import sys
import time
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple, cast

import numpy as np
import pyarrow as pa

from extractors.api.feed import Delivered, rejects_of
from extractors.api.kept import InMemory
from extractors.errors import ExtractionError
from extractors.runtime.job import Job
from extractors.runtime.stopping import Stopper
from extractors.runtime.streaming import Consumer, StreamEnded, StreamReader
from extractors.runtime.streaming.messages import Messages
from extractors.runtime.streaming.payloads import parse_messages
from extractors.table import arrays
from extractors.table.arrays import Ints
from extractors.table.batch import Table
from extractors.table.names import Selection

_WAIT_SECONDS = 0.1
_NO_WAIT = 0.001
_AHEAD_SECONDS = 0.1
_MOST_AHEAD = 10_000
_OWNER = "\0message"
"""A column that takes each row's message through the table layer, which may reject rows."""


@dataclass(eq=False)
class _Held:
    """The receipts of one batch, by the number of their message, that are neither acknowledged nor given back."""

    feed: "StreamFeed"
    receipts: dict[int, Any]
    owners: Ints
    """The message of each row."""
    accepted: set[int] = field(default_factory=set)

    def accept_row(self, row: int) -> None:
        """A message is acknowledged with its last row, and one that gave no row with the last of its batch."""
        if self.receipts and (owner := int(self.owners[row])) in self.receipts:
            if self.accepted.issuperset(n for n in np.flatnonzero(self.owners == owner).tolist() if n != row):
                self.feed.settle(self, [owner], True)
            self.accepted.add(row)

    def finish(self, success: bool) -> None:
        self.feed.settle(self, list(self.receipts), success)


class _Typed(NamedTuple):
    rows: pa.RecordBatch
    owners: Ints
    rejects: list[dict[str, Any]]


class StreamFeed:
    """Typing a batch costs as much as a thousand messages do. So while a stream and its reader are both fast, the
    batches that the reader would take in the next moment are received and typed together."""

    def __init__(self, job: Job[Any], reader: StreamReader[Any]) -> None:
        self._job, self._reader = job, reader
        self._consumer: Consumer | None = None
        self._held: dict[_Held, None] = {}
        self._gathered: list[Messages] = []
        self._count = self._delivered = 0
        self._size: int = job.settings.batch_size

    def batches(self) -> Generator[list[Delivered]]:
        settings, run = self._job.settings, self._job.run
        consumer = self._consumer = self._reader.connect(settings, run)
        stopper, due, ended, draining = Stopper(settings, run), float("inf"), False, False

        def must_stop() -> bool:
            """What a source with no replay has already sent is handed over first."""
            nonlocal draining
            if stopper.reason() is None:
                return False
            draining = draining or consumer.drain()
            return not draining

        ahead, since = 0, time.monotonic()
        while not ended:
            left = stopper.records_left or sys.maxsize
            wanted, most = min(settings.batch_size, left), min(max(settings.batch_size, ahead), left)
            is_whole, room = self._count >= wanted, most - self._count
            try:
                arrived = consumer.receive(room, _NO_WAIT if is_whole else _WAIT_SECONDS) if room > 0 else []
            except StreamEnded:
                arrived, ended = [], True
            except Exception:  # what has been received may not come again
                yield from ([batch] for batch in self._deliver(self._count))
                raise
            if arrived:
                self._gathered.append(Messages.of(arrived))
                self._count += len(arrived)
            if arrived or consumer.busy:
                stopper.received()
            now = time.monotonic()
            due = min(due, now + settings.batch_timeout) if self._gathered else float("inf")
            # A broker's window may be full, and then nothing more comes until these are acknowledged.
            stalled = bool(self._gathered) and not arrived and (consumer.wants_delivery or consumer.has_window)
            ended = ended or (not stalled and must_stop())
            is_enough = self._count >= most or (is_whole and (not arrived or now > since + _AHEAD_SECONDS))
            if not (self._gathered and (ended or stalled or is_enough or now >= due)):
                yield []
                continue
            count = self._count if ended or stalled or now >= due or self._count >= left else self._whole_batches()
            for batch in self._deliver(count):
                yield [batch]
                stopper.received(batch.rows.num_rows, batches=1)
                if stopper.records_left == 0 or stopper.batches == settings.max_batches:
                    return
            ended, due = ended or (not self._gathered and must_stop()), float("inf")  # the rest may not come again
            ahead, since = self._ahead(count, time.monotonic() - since), time.monotonic()

    def settle(self, held: _Held, numbers: Sequence[int], success: bool) -> None:
        if self._consumer and numbers and (self._job.run.acknowledges or not success):
            receipts = [held.receipts[number] for number in numbers]
            if success:
                self._consumer.acknowledge(receipts)
            elif self._consumer.rewinds:  # those taken ahead would come out of turn, and then again
                self._consumer.release([*receipts, *Messages.joined(self._gathered).to_settle()])
                self._gathered, self._count = [], 0
            else:
                self._consumer.release(receipts)
            for number in numbers:
                del held.receipts[number]
            if not held.receipts:
                del self._held[held]

    def close(self) -> None:
        if self._consumer:
            receipts = [receipt for held in self._held for receipt in held.receipts.values()]
            with closing(self._consumer):
                try:
                    if receipts := [*receipts, *Messages.joined(self._gathered).to_settle()]:
                        self._consumer.release(receipts)
                except ExtractionError as error:  # the source takes them back anyway, once the connection is gone
                    self._job.run.note(f"Could not give messages back to the source at once: {error}")

    def _whole_batches(self) -> int:
        return self._count - self._count % self._size

    def _ahead(self, count: int, seconds: float) -> int:
        """None in a short run, nor from a broker with a window: such a one counts each message that it gets back."""
        self._delivered += count
        if self._delivered < _MOST_AHEAD or cast(Consumer, self._consumer).has_window:
            return 0
        most = min(int(count * _AHEAD_SECONDS / max(seconds, 1e-6)), _MOST_AHEAD)
        return most - most % self._size

    def _deliver(self, count: int) -> Iterator[Delivered]:
        """The first `count` of the messages that are gathered. Each stays there until its batch is made."""
        size, together = self._size, None
        messages = Messages.joined(self._gathered)
        if count > size:
            with suppress(ExtractionError):  # then one by one, so that a fault comes with its own batch
                together = self._typed(messages[:count], "fail")
        for start in range(0, count, size):
            end = min(start + size, count)
            own = messages[start:end]
            if together:
                first, last = np.searchsorted(together.owners, [start, end]).tolist()
                typed = _Typed(together.rows.slice(first, last - first), together.owners[first:last] - start, [])
            else:
                # With no rejects file to keep it in, a bad message is set aside only if the caller asks for that.
                typed = self._typed(own, self._job.settings.on_bad_record or "fail")
            self._count = len(messages) - end
            self._gathered = [messages[end:]] if self._count else []
            receipts = {number: receipt for number, receipt in enumerate(own.receipts) if receipt is not None}
            held = _Held(self, receipts, typed.owners if receipts else np.empty(0, np.int64))
            if receipts:
                self._held[held] = None
            yield Delivered(self._reader.name, typed.rows, typed.rejects, held, map(own.__getitem__, typed.owners))
            if not self._gathered:  # they may have been given back
                return

    def _typed(self, messages: Messages, on_bad_record: str) -> _Typed:
        job = self._job
        parsed = parse_messages(messages, job.settings)
        chunks = [batch for batch, _ in parsed]
        for batch, owners in parsed:
            batch.extras[_OWNER] = arrays.from_numpy(owners)
        overrides: dict[str, Any] = {"on_bad_record": on_bad_record}
        if not Selection(job.settings.select_columns).keeps(_OWNER):
            overrides["select_columns"] = (*job.settings.select_columns, _OWNER)
        tags = self._reader.tags
        table = Table(self._reader.name, chunks, "events", live=True, stream=True, tags=tags, overrides=overrides)
        outcome = job.write(table, kept := InMemory(), keeps_rejects=True)
        rejects, owner = list(rejects_of(outcome)), job.settings.channel_prefix + _OWNER
        job.summary.source_names.discard(_OWNER)
        job.summary.columns.discard(owner)
        job.require_named_columns()
        rows = kept.table().replace_schema_metadata()
        owners = (
            arrays.to_numpy(arrays.single(rows[owner].cast(pa.int64()))) if rows.num_rows else np.empty(0, np.int64)
        )
        rows = rows.select([name for name in rows.column_names if name != owner])
        return _Typed(pa.record_batch(list(map(arrays.single, rows.columns)), schema=rows.schema), owners, rejects)
