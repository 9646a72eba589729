"""Batches from a stream or queue."""

import time
from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from extractors.api.feed import Delivered, rejects_of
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


class StreamFeed:
    def __init__(self, job: Job[Any], reader: StreamReader[Any], folder: Path) -> None:
        self._job, self._reader, self._path = job, reader, folder / "batch.parquet"
        self._consumer: Consumer | None = None
        self._held: dict[_Held, None] = {}
        self._gathered: list[Messages] = []
        self._count = 0

    def batches(self) -> Generator[list[Delivered]]:
        settings, run = self._job.settings, self._job.run
        consumer = self._consumer = self._reader.connect(settings, run)
        stopper, due, ended, draining = Stopper(settings, run), float("inf"), False, False

        def must_stop() -> bool:
            """What a source with no replay has already sent is handed over first, unless a count is the limit."""
            nonlocal draining
            if (reason := stopper.reason()) in (None, "MAX_RECORDS", "MAX_BATCHES"):
                return reason is not None
            draining = draining or consumer.drain()
            return not draining or stopper.records_left == 0

        while not ended:
            wanted = min(settings.batch_size, stopper.records_left or settings.batch_size)
            try:
                arrived = consumer.receive(wanted - self._count, _WAIT_SECONDS)
            except StreamEnded:
                arrived, ended = [], True
            except Exception:  # what has been received may not come again
                if self._gathered:
                    yield [self._deliver()]
                raise
            if arrived:
                self._gathered.append(Messages.of(arrived))
                self._count += len(arrived)
            if arrived or consumer.busy:
                stopper.received()
            due = min(due, time.monotonic() + settings.batch_timeout) if self._gathered else float("inf")
            # A broker's window may be full, and then nothing more comes until these are acknowledged.
            stalled = bool(self._gathered) and not arrived and (consumer.wants_delivery or consumer.has_window)
            ended = ended or (not stalled and must_stop())
            if self._gathered and (ended or stalled or self._count >= wanted or time.monotonic() >= due):
                delivered, due = self._deliver(), float("inf")
                yield [delivered]
                stopper.received(delivered.rows.num_rows, batches=1)
                ended = ended or must_stop()
            else:
                yield []

    def settle(self, held: _Held, numbers: Sequence[int], success: bool) -> None:
        if self._consumer and numbers and (self._job.run.acknowledges or not success):
            receipts = [held.receipts[number] for number in numbers]
            self._consumer.acknowledge(receipts) if success else self._consumer.release(receipts)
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

    def _deliver(self) -> Delivered:
        messages, job = Messages.joined(self._gathered), self._job
        parsed = parse_messages(messages, job.settings)
        chunks = [batch for batch, _ in parsed]
        for batch, owners in parsed:
            batch.extras[_OWNER] = arrays.from_numpy(owners)
        # With no rejects file to keep it in, a bad message is set aside only if the caller asks for that.
        overrides: dict[str, Any] = {"on_bad_record": job.settings.on_bad_record or "fail"}
        if not Selection(job.settings.select_columns).keeps(_OWNER):
            overrides["select_columns"] = (*job.settings.select_columns, _OWNER)
        tags = self._reader.tags
        table = Table(self._reader.name, chunks, "events", live=True, stream=True, tags=tags, overrides=overrides)
        outcome = job.write(table, self._path, keeps_rejects=True)
        rejects, owner = list(rejects_of(outcome)), job.settings.channel_prefix + _OWNER
        job.summary.source_names.discard(_OWNER)
        job.summary.columns.discard(owner)
        job.require_named_columns()
        with pq.ParquetFile(self._path, pre_buffer=False) as file:
            rows = file.read(use_threads=False).replace_schema_metadata()
        self._path.unlink()  # a file that is overwritten goes to the disk first
        owners = (
            arrays.to_numpy(arrays.single(rows[owner].cast(pa.int64()))) if rows.num_rows else np.empty(0, np.int64)
        )
        rows = rows.select([name for name in rows.column_names if name != owner])
        receipts = {number: receipt for number, receipt in enumerate(messages.receipts) if receipt is not None}
        self._gathered, self._count = [], 0
        held = _Held(self, receipts, owners if receipts else np.empty(0, np.int64))
        if receipts:
            self._held[held] = None
        batch = pa.RecordBatch.from_arrays([arrays.single(column) for column in rows.columns], schema=rows.schema)
        return Delivered(table.name, batch, rejects, held, map(messages.__getitem__, owners))
