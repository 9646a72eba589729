"""Reading a result on a thread of its own, so that the server is kept busy and a signal is heard at once."""

import queue
import threading
from collections.abc import Callable, Generator, Iterator
from contextlib import suppress
from typing import Generic, TypeVar

from extractors.parallel import close_iterator

T = TypeVar("T")

CANCEL_SECONDS = 5
GATHER_SECONDS = 0.001
"""How long a reader that has caught up lets rows gather. Waking for each packet slows both it and the server."""

_AHEAD = 2


class Fetcher(Generic[T]):
    def __init__(self, items: Iterator[T], cancel: Callable[[], None]) -> None:
        """`cancel` is called from another thread, to make a waiting `next(items)` fail."""
        self._items, self._cancel = items, cancel
        self._ready: queue.SimpleQueue[tuple[T] | BaseException | None] = queue.SimpleQueue()
        self._room = threading.Semaphore(_AHEAD)
        self._stopping = self._ended = False
        self._thread = threading.Thread(target=self._fetch, daemon=True)

    def __iter__(self) -> Generator[T]:
        self._thread.start()
        while (item := self._ready.get()) is not None:
            if isinstance(item, BaseException):
                raise item
            self._room.release()
            yield item[0]

    def stop(self, seconds: float | None = CANCEL_SECONDS) -> bool:
        """Whether the thread has let go of the connection. Closing one that is in use could crash its driver."""
        self._stopping = True
        if self._thread.is_alive():
            if not self._ended:
                with suppress(Exception):  # the connection may be gone already
                    self._cancel()
            self._room.release()
            self._thread.join(seconds)
        return not self._thread.is_alive()

    def _fetch(self) -> None:
        last: BaseException | None = None
        try:
            for item in self._items:
                self._ready.put((item,))
                self._room.acquire()
                if self._stopping:
                    close_iterator(self._items)
                    break
        except BaseException as error:
            last = error
        self._ended = True
        self._ready.put(last)
