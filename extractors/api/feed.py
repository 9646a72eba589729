"""Where a reader's batches come from, and what acknowledging them does."""

import json
from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import dataclass
from io import BytesIO
from typing import Any, Protocol

import pyarrow as pa

from extractors.runtime.streaming import Message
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
    sources: Sequence[Message] = ()
    """For a stream, the message of each row."""


class Feed(Protocol):
    def batches(self) -> Generator[Delivered | None]:
        """None means that nothing has come yet, so that acknowledgments get their turn during a long wait."""

    def close(self) -> None:
        """Gives back whatever was not acknowledged."""


def rejects_of(outcome: Outcome) -> list[dict[str, Any]]:
    with closing(outcome.rejects) as rejects:
        rejects.copy_to(lines := BytesIO())
    return [json.loads(line) for line in lines.getvalue().splitlines()]
