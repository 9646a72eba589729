"""Threads that keep a connection alive while a part is being written."""

import threading
from collections.abc import Callable, Iterable
from contextlib import suppress

from extractors.errors import ExtractionError
from extractors.limits import MIB
from extractors.runtime.streaming.consumer import StreamEnded
from extractors.runtime.streaming.messages import Backlog, Message, Messages

_INBOX_BYTES = 48 * MIB
_MESSAGE_BYTES = 300  # what a message costs besides its payload


class Every:
    """Calls `work` at intervals until stopped. A fault that lasts shows up in the consumer's next call."""

    def __init__(self, seconds: float, work: Callable[[], None]) -> None:
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._repeat, args=(seconds, work), daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._stopped.set()
        self._thread.join()

    def _repeat(self, seconds: float, work: Callable[[], None]) -> None:
        while not self._stopped.wait(seconds):
            with suppress(ExtractionError):
                work()


class Inbox:
    """Messages on their way from a connection's own thread. It is bounded, and an error waits behind them."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._waiting = Backlog()
        self._size = 0
        self._error: Exception | None = None

    def put(self, messages: Messages) -> None:
        size = _cost(messages)
        with self._changed:
            while self._size > _INBOX_BYTES and not self._error:
                self._changed.wait()
            if messages and not self._error:
                self._waiting.put(messages)
                self._size += size
                self._changed.notify_all()

    def end(self, error: Exception) -> None:
        """The first error counts. Nothing is put in after it."""
        with self._changed:
            self._error = self._error or error
            self._changed.notify_all()

    def drain(self) -> bool:
        self.end(StreamEnded("The run has ended."))
        return True

    def take(self, most: int, seconds: float) -> Messages:
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or self._error, seconds)
            if self._error and not self._waiting:
                raise self._error
            self._size -= _cost(messages := self._waiting.take(most))
            self._changed.notify_all()
            return messages

    @property
    def is_spent(self) -> bool:
        return self._error is not None and not self._waiting

    def rest(self) -> list[Message]:
        """What was never taken, once it has ended."""
        return list(self._waiting.take())

    def fill_from(self, arrivals: Iterable[Messages]) -> threading.Thread:
        """Reads `arrivals`, which end by raising, on a new thread."""

        def fill() -> None:
            try:
                for messages in arrivals:
                    self.put(messages)
            except Exception as error:
                self.end(error)

        thread = threading.Thread(target=fill, daemon=True)
        thread.start()
        return thread


def _cost(messages: Messages) -> int:
    return messages.size() + _MESSAGE_BYTES * len(messages)
