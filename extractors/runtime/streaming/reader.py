"""A consumer as a source."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Generic, TypeVar

from extractors.runtime.run import Run
from extractors.runtime.source import Checkpoint, Source
from extractors.runtime.stopping import DEFAULT_IDLE_SECONDS
from extractors.runtime.streaming.consumer import Consumer
from extractors.runtime.streaming.parts import Parts
from extractors.runtime.streaming.reconnecting import Reconnecting
from extractors.runtime.streaming.settings import StreamSettings
from extractors.runtime.streaming.spool import open_spool
from extractors.runtime.streaming.window import Windowed
from extractors.table.batch import Table

S = TypeVar("S", bound=StreamSettings)


@dataclass(frozen=True)
class StreamReader(Generic[S]):
    """A `Source.read`. Callers that want the messages themselves use `connect`."""

    name: str
    consumer: Callable[[S, Run], Consumer]
    tags: Sequence[str] = ()

    def connect(self, settings: S, run: Run) -> Consumer:
        """An open consumer that reconnects, retries acknowledgments, and acknowledges nothing unasked."""
        consumer = Reconnecting(self.consumer(settings, run), settings, run)
        try:
            consumer.open()
        except BaseException:
            consumer.close()
            raise
        return consumer

    def check(self, settings: S, run: Run) -> str:
        with closing(self.connect(settings, run)) as consumer:
            return consumer.describe()

    def __call__(self, settings: S, run: Run) -> Iterator[Table | Checkpoint]:
        consumer = self.connect(settings, run)
        try:
            if consumer.has_window and run.acknowledges:
                idle_seconds = settings.idle_seconds or (math.inf if settings.follow else DEFAULT_IDLE_SECONDS)
                identity = [getattr(settings, name) for name in settings.identity]
                consumer = Windowed(consumer, open_spool(self.name, identity, settings, run), idle_seconds)
            yield from Parts(consumer, settings, run).read(self.name, self.tags)
        finally:
            consumer.close()


def stream_source(
    id: str,
    title: str,
    description: str,
    settings: type[S],
    consumer: Callable[[S, Run], Consumer],
    tags: Sequence[str] = (),
    consumes: bool = True,
    splittable: bool = False,
) -> Source[S]:
    """`consumer` makes one that is not yet open. `tags` are the metadata that say which series a row belongs to."""
    read = StreamReader(id, consumer, tags)
    return Source(
        id,
        title,
        description,
        settings,
        read,
        read.check,
        lambda _: consumes,
        empty_is_normal=True,
        splittable=splittable,
    )
