"""A job's rows in batches, under `for` and `async for`."""

import asyncio
import threading
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, Generic, Self, TypeVar

import pyarrow as pa

from extractors.api.feed import Delivered, Settle
from extractors.api.worker import Worker
from extractors.errors import InvalidConfig
from extractors.runtime.job import Job
from extractors.runtime.run import log

T = TypeVar("T")


@dataclass(frozen=True)
class Message:
    """One record, with where it came from."""

    record: dict[str, Any]
    metadata: dict[str, Any]
    """The topic, key, offset, headers and so on of a stream's message; else the table's name."""
    payload: bytes | None = field(repr=False)
    """The whole message as it arrived. None for sources other than streams."""
    batch_index: int
    row: int


class Items(Generic[T]):
    """What a reader yields, to either kind of loop. After a `break` or a cancelled wait it goes on where it was."""

    def __init__(self, worker: Worker, split: Callable[[Delivered], Iterable[T]]) -> None:
        self._worker, self._split = worker, split
        self._ready: deque[T] = deque()

    def __iter__(self) -> Self:
        return self

    def __aiter__(self) -> Self:
        return self

    def __next__(self) -> T:
        while not self._has_item(StopIteration):
            self._worker.wait()
        return self._ready.popleft()

    async def __anext__(self) -> T:
        while not self._has_item(StopAsyncIteration):
            await asyncio.to_thread(self._worker.wait)
        return self._ready.popleft()

    def _has_item(self, end: type[Exception]) -> bool:
        if not self._ready and (batch := self._worker.take()):
            self._ready += self._split(batch)
        if self._worker.is_closed or (self._worker.has_ended and not self._ready):
            raise end
        return bool(self._ready)


@dataclass
class _Unsettled:
    settle: Settle
    rows: int
    riders: list[Settle]
    """Batches before it that had no record to show, and so share its fate."""
    committed: set[int] = field(default_factory=set)


class Reader:
    """Made by `extractors.create`. It acknowledges nothing, and saves no state, until it is asked to."""

    def __init__(self, job: Job[Any], shutdown_event: threading.Event | None = None) -> None:
        self.shutdown_event = shutdown_event or threading.Event()
        """Set it from any thread to end the loop."""
        self.batch_index = -1
        """That of the batch last yielded, counting from 0."""
        self.table: str | None = None
        """The name of that batch's table."""
        self.rejects: list[dict[str, Any]] = []
        """Under `on_bad_record="reject"`, the bad records that came with that batch."""
        self._worker = Worker(job, self.shutdown_event)
        self._unsettled: dict[int, _Unsettled] = {}
        self._unshown: list[Delivered] = []
        self._messages = Items(self._worker, self._as_messages)

    def batches(self) -> Items[pa.RecordBatch]:
        self._worker.require_open()
        return Items(self._worker, lambda batch: self._shown(batch, [batch.rows]))

    def records(self) -> Items[list[dict[str, Any]]]:
        self._worker.require_open()
        return Items(self._worker, lambda batch: self._shown(batch, [batch.rows.to_pylist()]))

    def messages(self) -> Items[Message]:
        self._worker.require_open()
        return self._messages

    def acknowledge(self, batch_index: int, success: bool = True) -> None:
        """Says that a batch is safely stored, or gives it back so that it comes again."""
        self._worker.settle(lambda: self._finish(batch_index, success))

    def commit(self, message: Message) -> None:
        """Says that one record is safely stored. A message of several is acknowledged with the last of them."""

        def settle() -> None:
            batch = self._batch(message.batch_index)
            if message.row in batch.committed:
                return
            if len(batch.committed) + 1 == batch.rows:
                self._finish(message.batch_index, True)
            else:
                batch.settle.accept_row(message.row)
                batch.committed.add(message.row)

        self._worker.settle(settle)

    def close(self) -> None:
        """Gives back whatever was not acknowledged."""
        self._worker.close()

    def __iter__(self) -> Items[pa.RecordBatch]:
        return self.batches()

    def __aiter__(self) -> Items[pa.RecordBatch]:
        return self.batches()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await asyncio.shield(asyncio.to_thread(self.close))

    def _batch(self, index: int) -> _Unsettled:
        if index not in self._unsettled:
            raise InvalidConfig(f"Batch {index} has not been yielded, or is already acknowledged.")
        return self._unsettled[index]

    def _finish(self, index: int, success: bool) -> None:
        batch = self._batch(index)
        for settle in (*batch.riders, batch.settle):
            settle.finish(success)
        del self._unsettled[index]

    def _as_messages(self, batch: Delivered) -> list[Message]:
        origins = [(source.metadata, source.payload) for source in batch.sources]
        origins = origins or [({"table": batch.table}, None)] * batch.rows.num_rows
        records = enumerate(batch.rows.to_pylist())
        return self._shown(batch, [Message(record, *origins[n], self.batch_index + 1, n) for n, record in records])

    def _shown(self, batch: Delivered, items: list[T]) -> list[T]:
        """A batch gets its index only as the caller sees it, so that counting batches gives the same number."""
        if batch.rejects:
            first = batch.rejects[0]
            log.warning("Rejected %d records; first, %s: %s", len(batch.rejects), first["position"], first["MESSAGE"])
        if not items:
            self._unshown.append(batch)
            return items
        riders, self._unshown = self._unshown, []
        self.batch_index, self.table = self.batch_index + 1, batch.table
        self.rejects = [reject for each in (*riders, batch) for reject in each.rejects]
        self._unsettled[self.batch_index] = _Unsettled(batch.settle, batch.rows.num_rows, [r.settle for r in riders])
        return items
