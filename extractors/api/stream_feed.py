"""Batches from a stream or queue."""

import time
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from extractors.api.feed import Delivered, rejects_of
from extractors.runtime.job import Job
from extractors.runtime.stopping import Stopper
from extractors.runtime.streaming import Consumer, Message, StreamEnded, StreamReader
from extractors.runtime.streaming.payloads import parse_messages
from extractors.table import arrays
from extractors.table.batch import Table

_WAIT_SECONDS = 0.1
_OWNER = "\0message"


@dataclass(eq=False)
class _Held:
    """The messages of one batch that are neither acknowledged nor given back."""

    messages: dict[int, Message]
    owners: list[int]
    open_rows: Counter[int]


class StreamFeed:
    def __init__(self, job: Job[Any], reader: StreamReader[Any], folder: Path) -> None:
        self._job, self._reader, self._path = job, reader, folder / "batch.parquet"
        self._consumer: Consumer | None = None
        self._held: dict[_Held, None] = {}
        self._gathered: list[Message] = []

    def batches(self) -> Generator[Delivered | None]:
        settings, run = self._job.settings, self._job.run
        consumer = self._consumer = self._reader.connect(settings, run)
        stopper, due, ended = Stopper(settings, run), float("inf"), False
        while not ended:
            wanted = min(settings.batch_size, stopper.records_left or settings.batch_size)
            try:
                arrived = consumer.receive(wanted - len(self._gathered), _WAIT_SECONDS)
            except StreamEnded:
                arrived, ended = [], True
            except Exception:  # what has been received may not come again
                if self._gathered:
                    yield self._deliver()
                raise
            for message in arrived:
                message.time = message.time if message.time and 0 < message.time < 1 << 63 else time.time_ns()
            self._gathered += arrived
            if arrived or consumer.busy:
                stopper.received()
            due = min(due, time.monotonic() + settings.batch_timeout) if self._gathered else float("inf")
            # A broker's window may be full, and then nothing more comes until these are acknowledged.
            stalled = not arrived and (consumer.wants_delivery or consumer.has_window)
            ended = ended or stopper.reason() is not None
            if self._gathered and (ended or stalled or len(self._gathered) >= wanted or time.monotonic() >= due):
                delivered, due = self._deliver(), float("inf")
                yield delivered
                stopper.received(delivered.rows.num_rows, batches=1)
                ended = ended or stopper.reason() is not None
            else:
                yield None

    def close(self) -> None:
        if self._consumer:
            with closing(self._consumer):
                for held in reversed(self._held):
                    self._gathered[:0] = held.messages.values()
                self._tell(self._consumer.release, self._gathered)

    def _deliver(self) -> Delivered:
        messages, job = self._gathered, self._job
        parsed = parse_messages(messages, job.settings)
        for batch, owners in parsed:
            batch.extras[_OWNER] = arrays.from_numpy(owners)
        # With no rejects file to keep it in, a bad message is set aside only if the caller asks for that.
        on_bad_record = {"on_bad_record": job.settings.on_bad_record or "fail"}
        tags = [*self._reader.tags, _OWNER]
        chunks = [batch for batch, _ in parsed]
        table = Table(self._reader.name, chunks, "events", live=True, stream=True, tags=tags, overrides=on_bad_record)
        outcome = job.write(table, self._path, keeps_rejects=True)
        rows = pq.ParquetFile(self._path).read().replace_schema_metadata()
        owners = np.array(rows[_OWNER].to_pylist() if rows.num_rows else [], np.int64).tolist()
        rows = rows.select([name for name in rows.column_names if name != _OWNER])
        self._held[held := _Held(dict(enumerate(messages)), owners, Counter(owners))] = None
        self._gathered = []
        batch = pa.RecordBatch.from_arrays([arrays.single(column) for column in rows.columns], schema=rows.schema)
        accept, refuse = partial(self._accept, held), partial(self._refuse, held)
        return Delivered(table.name, batch, rejects_of(outcome), accept, refuse, [messages[n] for n in owners])

    def _accept(self, held: _Held, rows: Sequence[int]) -> None:
        """A message is acknowledged with its last row, and one that gave no row with the last row of its batch."""
        owners = [held.owners[row] for row in rows]
        for owner in owners:
            held.open_rows[owner] -= 1
            if not held.open_rows[owner]:
                del held.open_rows[owner]
        done = [n for n in (dict.fromkeys(owners) if held.open_rows else held.messages) if n not in held.open_rows]
        if self._consumer and self._job.run.acknowledges:
            self._tell(self._consumer.acknowledge, [held.messages[n] for n in done])
            for number in done:
                del held.messages[number]
            if not held.messages:
                self._held.pop(held, None)

    def _refuse(self, held: _Held) -> None:
        if self._consumer and held in self._held:
            del self._held[held]
            self._tell(self._consumer.release, held.messages.values())

    @staticmethod
    def _tell(action: Callable[[Sequence[Any]], None], messages: Iterable[Message]) -> None:
        if receipts := [message.receipt for message in messages if message.receipt is not None]:
            action(receipts)
