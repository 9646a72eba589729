"""Batches from a source of tables."""

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import Any, cast

import pyarrow as pa

from extractors.api.feed import Delivered, rejects_of
from extractors.api.kept import Spilling
from extractors.limits import MIB
from extractors.parallel import close_iterator
from extractors.runtime.job import Job
from extractors.runtime.source import Checkpoint
from extractors.table.batch import Chunk, Table
from extractors.table.pipeline import Outcome

_HANDFUL_BYTES = 4 * MIB  # small batches change threads together, since that costs more than reading one
_HANDFUL_BATCHES = 64
_MOST_REJECTS = 10_000  # with one batch
_MOST_STATES = 8  # kept for a reader that is far behind with acknowledging. A state that lags only repeats rows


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

    def __init__(self, job: Job[Any], folder: Path, on_own_thread: Callable[[Callable[[], None]], None]) -> None:
        self._job, self._path, self._on_own_thread = job, folder / "table.arrows", on_own_thread
        self._claims = deque([_Claim()])
        self._with_state: deque[_Claim] = deque()
        self._asked = False
        self._lock = threading.Lock()

    def batches(self) -> Generator[list[Delivered]]:
        job, table = self._job, None
        with job.reading() as items:
            try:
                for item in items:
                    if isinstance(item, Checkpoint):
                        self._reach(item)
                    elif item.kind != "log":
                        outcome = job.write(
                            self._stoppable(table := item), kept := Spilling(self._path), keeps_rejects=True
                        )
                        yield from self._handfuls(table.name, outcome, kept)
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

    def _handfuls(self, name: str, outcome: Outcome, kept: Spilling) -> Iterator[list[Delivered]]:
        """Rejects come with the first batches, and in batches of no rows if there are more of them."""

        def delivered(rows: pa.RecordBatch, bad: list[dict[str, Any]]) -> Delivered:
            claim.batches.add(settle := _Slice(claim, self._accept))
            return Delivered(name, rows, bad, settle)

        claim, rejects, size = self._claims[-1], rejects_of(outcome), self._job.settings.batch_size
        handful: list[Delivered] = []
        held, row_bytes = 0, kept.size / max(outcome.rows, 1)
        for rows in kept.batches(size):
            handful.append(delivered(rows, list(islice(rejects, _MOST_REJECTS))))
            held += rows.num_rows
            if held * row_bytes >= _HANDFUL_BYTES or len(handful) == _HANDFUL_BATCHES or handful[-1].rejects:
                self._check_stop()
                yield handful
                handful, held = [], 0
        yield handful
        while more := list(islice(rejects, _MOST_REJECTS)):
            yield [delivered(pa.RecordBatch.from_pylist([], outcome.layout.schema), more)]

    def _reach(self, checkpoint: Checkpoint) -> None:
        with self._lock:
            claim = self._claims[-1]
            claim.checkpoint, claim.state = checkpoint, self._job.run.state.serialized()
            if claim.state:
                if len(self._with_state) == _MOST_STATES:
                    self._with_state.pop().state = None
                self._with_state.append(claim)
            self._claims.append(_Claim())
        self._commit_what_is_due()

    def _accept(self, batch: _Slice) -> None:
        with self._lock:
            batch.claim.batches.discard(batch)
            self._asked = True
            is_due = self._first_is_due()
        if is_due:
            self._on_own_thread(self._commit_what_is_due)

    def _first_is_due(self) -> bool:
        return any(claim.checkpoint and not claim.batches for claim in islice(self._claims, 1))

    def _commit_what_is_due(self) -> None:
        """In order, so that the state never passes a row that was not acknowledged."""
        run = self._job.run
        with self._lock:
            while self._asked and run.acknowledges and self._first_is_due():
                claim = self._claims[0]
                if claim.state:
                    run.state.save(claim.state)
                    self._with_state.popleft().state = None
                cast(Checkpoint, claim.checkpoint).commit()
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
