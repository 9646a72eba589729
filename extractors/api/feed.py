"""Where a reader's batches come from, and what acknowledging them does."""

import json
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from dataclasses import dataclass
from io import BytesIO
from typing import Any, Protocol

import pyarrow as pa

from extractors.runtime.streaming import Message
from extractors.table.pipeline import Outcome


@dataclass
class Delivered:
    """A batch that the caller has been given."""

    table: str
    rows: pa.RecordBatch
    rejects: list[dict[str, Any]]
    accept: Callable[[Sequence[int]], None]
    """Told which rows, by number, have been acknowledged since it was last called."""
    refuse: Callable[[], None] = lambda: None
    sources: Sequence[Message] = ()
    """For a stream, the message of each row."""


class Feed(Protocol):
    """Its methods all run on one thread."""

    def batches(self) -> Generator[Delivered | None]:
        """None means that nothing has come yet, so that acknowledgments get their turn during a long wait."""

    def close(self) -> None:
        """Gives back whatever was not acknowledged."""


def rejects_of(outcome: Outcome) -> list[dict[str, Any]]:
    with closing(outcome.rejects) as rejects:
        rejects.copy_to(lines := BytesIO())
    return [json.loads(line) for line in lines.getvalue().splitlines()]
