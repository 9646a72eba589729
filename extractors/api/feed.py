"""Where a reader's batches come from, and what acknowledging them does."""

import json
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import Any, Protocol

import pyarrow as pa

from extractors.runtime.streaming import Message
from extractors.scratch import scratch_file, writing
from extractors.table.pipeline import Outcome


class Settle(Protocol):
    """What acknowledging one batch does. It outlives the batch, and so holds none of its data."""

    def accept_row(self, row: int) -> None:
        """Called once at most for each row."""

    def finish(self, success: bool) -> None:
        """Acknowledges all that is left of the batch, or gives it back. If that fails it may be called again."""


@dataclass
class Delivered:
    table: str
    rows: pa.RecordBatch
    rejects: list[dict[str, Any]]
    settle: Settle
    sources: Iterable[Message] = ()
    """For a stream, the message of each row. They are made only if they are looked at, and once."""


class Feed(Protocol):
    def batches(self) -> Generator[list[Delivered]]:
        """Those that are ready. None at all while nothing comes, so that acknowledgments get their turn."""

    def close(self) -> None:
        """Gives back whatever was not acknowledged."""


def rejects_of(outcome: Outcome) -> Iterator[dict[str, Any]]:
    with closing(outcome.rejects) as rejects:
        if rejects.count:
            with scratch_file() as lines:
                with writing("scratch space"):
                    rejects.copy_to(lines)
                    lines.seek(0)
                yield from map(json.loads, lines)
