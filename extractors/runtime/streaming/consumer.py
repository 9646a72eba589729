"""What a stream or queue must do: connect, receive, acknowledge and release."""

import gc
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from extractors.errors import SourceUnavailable
from extractors.runtime.streaming.messages import Message


class StreamEnded(SourceUnavailable):
    """The other side closed the stream in good order. The run reconnects if it may, and otherwise succeeds."""

    def __init__(self, reason: str, for_good: bool = False) -> None:
        super().__init__(reason)
        self.for_good = for_good


@contextmanager
def without_collections() -> Iterator[None]:
    """For a `receive` whose client makes objects for each message, which are all freed by its end. The garbage
    collector would search them for cycles again and again."""
    if was_on := gc.isenabled():  # else another thread may have paused it, and be about to turn it on for good
        gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


class Consumer(ABC):
    """Called from one thread at a time. Raising `SourceUnavailable` asks for `open` and another try."""

    busy = False
    """Nothing can arrive yet, as while joining a group, so the wait is not idleness."""
    wants_delivery = False
    """Asked when nothing arrived: the messages that are held should be delivered and acknowledged now."""
    has_window = False
    """The broker may send nothing more until a few held messages are acknowledged, and does not say how few."""
    most_held_seconds = math.inf
    """The broker takes a message back after some time, whatever the consumer does. A part ends well before that."""
    replays = True
    """What is sent while the connection is down comes afterwards. If not, each break is reported as a gap."""
    rewinds = False
    """Giving a message back brings the later ones again too."""
    reconnect_delay: float | None = None
    """The wait that the server asked for, which overrides the setting."""

    def open(self) -> None:  # noqa: B027
        """Connects, or connects again, and consumes nothing."""

    @abstractmethod
    def receive(self, most: int, seconds: float) -> Sequence[Message]:
        """Up to `most` messages, waiting about `seconds` at most for the first."""

    def drain(self) -> bool:
        """True from a consumer that may hold messages which would not come again, or whose return the broker would
        count. It then stops fetching, and its `receive` gives those and raises `StreamEnded`."""
        return False

    def acknowledge(self, receipts: Sequence[Any]) -> None:  # noqa: B027
        """Removes just these messages from the source. After a failure it is called again with all of them."""

    def release(self, receipts: Sequence[Any]) -> None:  # noqa: B027
        """Gives these messages back, so that they come again."""

    def close(self) -> None:  # noqa: B027
        """Gives back whatever was fetched ahead. Also called when `open` has failed."""

    def describe(self) -> str:
        """What `extractors check` found, once open."""
        return "the source answers."
