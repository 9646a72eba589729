"""A job's rows in batches, under `for` and `async for`."""

import asyncio
import threading
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from typing import Any, Generic, Self, TypeVar

import pyarrow as pa

from extractors.api.feed import Delivered, Feed
from extractors.api.stream_feed import StreamFeed
from extractors.api.table_feed import TableFeed
from extractors.errors import InvalidConfig
from extractors.runtime.job import Job, guarded
from extractors.runtime.run import log
from extractors.runtime.streaming import StreamReader
from extractors.scratch import scratch_folder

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
    """What a reader yields, to either kind of loop. The reading happens on the reader's own thread."""

    def __init__(self, step: Callable[[], "Future[list[T] | None]"]) -> None:
        self._step = step

    def __iter__(self) -> Iterator[T]:
        while (items := self._step().result()) is not None:
            yield from items

    async def __aiter__(self) -> AsyncIterator[T]:
        while (items := await asyncio.wrap_future(self._step())) is not None:
            for item in items:
                yield item


@dataclass
class _Unsettled:
    accept: Callable[[list[int]], None]
    refuse: Callable[[], None]
    rows: int
    committed: set[int] = field(default_factory=set)


class Reader:
    """Made by `extractors.create`. It acknowledges nothing, and saves no state, until it is asked to."""

    def __init__(self, job: Job[Any], shutdown_event: threading.Event | None = None) -> None:
        self.shutdown_event = job.run.stop = shutdown_event or job.run.stop
        """Set it from any thread to end the loop."""
        self.batch_index = -1
        """That of the batch last yielded, counting from 0."""
        self.table: str | None = None
        """The name of that batch's table."""
        self.rejects: list[dict[str, Any]] = []
        """Under `on_bad_record="reject"`, the bad records that came with that batch."""
        self._job, self._closed = job, False
        self._thread = ThreadPoolExecutor(1)  # drivers want all their calls from one thread
        self._cleanup = ExitStack()
        self._batches: Iterator[Delivered | None] | None = None
        self._unsettled: dict[int, _Unsettled] = {}

    def batches(self) -> Items[pa.RecordBatch]:
        return self._items(lambda batch: [batch.rows])

    def records(self) -> Items[list[dict[str, Any]]]:
        return self._items(lambda batch: [batch.rows.to_pylist()])

    def messages(self) -> Items[Message]:
        def split(batch: Delivered) -> list[Message]:
            origins = [(source.metadata, source.payload) for source in batch.sources]
            origins = origins or [({"table": batch.table}, None)] * batch.rows.num_rows
            return [
                Message(record, *origins[row], self.batch_index, row)
                for row, record in enumerate(batch.rows.to_pylist())
            ]

        return self._items(split)

    def acknowledge(self, batch_index: int, success: bool = True) -> None:
        """Says that a batch is safely stored, or gives it back so that it comes again."""

        def settle() -> None:
            batch = self._batch(batch_index)
            batch.accept(
                [row for row in range(batch.rows) if row not in batch.committed]
            ) if success else batch.refuse()
            del self._unsettled[batch_index]

        self._call(settle).result()

    def commit(self, message: Message) -> None:
        """Says that one record is safely stored. A message of several is acknowledged with the last of them."""

        def settle() -> None:
            batch = self._batch(message.batch_index)
            if message.row not in batch.committed:
                batch.accept([message.row])
                batch.committed.add(message.row)
            if len(batch.committed) == batch.rows:
                del self._unsettled[message.batch_index]

        self._call(settle).result()

    def close(self) -> None:
        """Gives back whatever was not acknowledged."""
        if not self._closed:
            closing_down, self._closed = self._call(self._cleanup.close), True
            self._thread.shutdown()
            closing_down.result()

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        return iter(self.batches())

    def __aiter__(self) -> AsyncIterator[pa.RecordBatch]:
        return aiter(self.batches())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await asyncio.to_thread(self.close)

    def _call(self, work: Callable[[], T]) -> Future[T]:
        if self._closed:
            raise ValueError("The reader is closed.")
        return self._thread.submit(guarded, work)

    def _batch(self, index: int) -> _Unsettled:
        if index not in self._unsettled:
            raise InvalidConfig(f"Batch {index} has not been yielded, or is already acknowledged.")
        return self._unsettled[index]

    def _items(self, convert: Callable[[Delivered], list[T]]) -> Items[T]:
        def step() -> list[T] | None:
            self._batches = self._batches or self._open()
            try:
                batch = next(self._batches)
            except StopIteration:
                return None
            if batch is None:
                return []
            self.batch_index, self.table, self.rejects = self.batch_index + 1, batch.table, batch.rejects
            self._unsettled[self.batch_index] = _Unsettled(batch.accept, batch.refuse, batch.rows.num_rows)
            if batch.rejects:
                first = batch.rejects[0]
                log.warning(
                    "Rejected %d records; first, %s: %s", len(batch.rejects), first["position"], first["MESSAGE"]
                )
            return convert(batch)

        return Items(lambda: self._call(step))

    def _open(self) -> Iterator[Delivered | None]:
        job, folder = self._job, self._cleanup.enter_context(scratch_folder())
        read = job.source.read
        feed: Feed = StreamFeed(job, read, folder) if isinstance(read, StreamReader) else TableFeed(job, folder)
        batches = self._cleanup.enter_context(closing(feed.batches()))
        self._cleanup.callback(feed.close)
        return batches
