"""Batches from a source of tables."""

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from extractors.api.feed import Delivered, rejects_of
from extractors.parallel import close_iterator
from extractors.runtime.job import Job
from extractors.runtime.source import Checkpoint
from extractors.table.batch import Chunk, Table
from extractors.table.pipeline import Outcome


class _Stopped(Exception):
    pass


@dataclass
class _Claim:
    """A checkpoint, and the batches before it that are still unacknowledged."""

    batches: set["_Slice"] = field(default_factory=set)
    checkpoint: Checkpoint | None = None
    state: bytes | None = None


@dataclass(eq=False)
class _Slice:
    """A batch that is given back stays in its claim, so the next run reads it again."""

    claim: _Claim
    accept: Callable[["_Slice"], None]

    def accept_row(self, row: int) -> None:
        pass

    def finish(self, success: bool) -> None:
        if success:
            self.accept(self)


class TableFeed:
    """Each table is typed whole, in scratch space, and then handed out."""

    def __init__(self, job: Job[Any], folder: Path) -> None:
        self._job, self._path = job, folder / "table.parquet"
        self._claims = deque([_Claim()])
        self._asked = False
        self._lock = threading.Lock()

    def batches(self) -> Generator[Delivered | None]:
        job, table = self._job, None
        with job.reading() as items:
            try:
                for item in items:
                    if isinstance(item, Checkpoint):
                        self._reach(item)
                    elif item.kind != "log":
                        outcome = job.write(self._stoppable(table := item), self._path, keeps_rejects=True)
                        yield from self._slices(table.name, outcome)
                        if outcome.was_cut:
                            break
            except _Stopped:
                return
        if job.run.stop.is_set() and not job.summary.rows:
            return
        job.require_a_result(table)
        if job.may_save_state:
            self._reach(Checkpoint())

    def close(self) -> None:
        with self._lock:
            while self._claims:
                if checkpoint := self._claims.pop().checkpoint:
                    checkpoint.release()

    def _slices(self, name: str, outcome: Outcome) -> Iterator[Delivered]:
        def delivered(rows: pa.RecordBatch) -> Delivered:
            claim.batches.add(settle := _Slice(claim, self._accept))
            return Delivered(name, rows, rejects, settle)

        claim, rejects = self._claims[-1], rejects_of(outcome)
        with pq.ParquetFile(self._path) as file:
            for rows in file.iter_batches(self._job.settings.batch_size):
                self._check_stop()
                yield delivered(rows)
                rejects = []
        if rejects:
            yield delivered(pa.RecordBatch.from_pylist([], outcome.layout.schema))

    def _reach(self, checkpoint: Checkpoint) -> None:
        with self._lock:
            self._claims[-1].checkpoint, self._claims[-1].state = checkpoint, self._job.run.state.serialized()
            self._claims.append(_Claim())
            self._commit_what_is_due()

    def _accept(self, batch: _Slice) -> None:
        with self._lock:
            batch.claim.batches.discard(batch)
            self._asked = True
            self._commit_what_is_due()

    def _commit_what_is_due(self) -> None:
        """In order, so that the state never passes a row that was not acknowledged."""
        run = self._job.run
        while self._asked and run.acknowledges and (claim := self._claims[0]).checkpoint and not claim.batches:
            run.state.save(claim.state)
            claim.checkpoint.commit()
            self._claims.popleft()

    def _stoppable(self, table: Table) -> Table:
        def watched(chunks: Iterable[Chunk]) -> Iterator[Chunk]:
            remaining = iter(chunks)
            try:
                for chunk in remaining:
                    self._check_stop()
                    yield chunk
            finally:
                close_iterator(remaining)

        chunks = table.chunks
        return replace(table, chunks=(lambda: watched(chunks())) if callable(chunks) else watched(chunks))

    def _check_stop(self) -> None:
        if self._job.run.stop.is_set():
            raise _Stopped
