"""Fetching on other threads, so that the server is not kept waiting while rows are parsed and written."""

from collections import deque
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import Generic, TypeVar

from extractors.clients.http.client import Client

T = TypeVar("T")


def fetched_ahead(streams: Iterable[Generator[T]], client: Client, depth: int, width: int = 1) -> Generator[T]:
    """The items of each stream in turn. `width` streams run at once, each at most `depth` items ahead.

    It closes the client, which ends the threads' waits.
    """
    waiting = (_Running(stream, depth) for stream in streams)
    running: deque[_Running[T]] = deque()
    try:
        with client:
            running.extend(islice(waiting, width))
            while running:
                yield from running[0]
                running.popleft().close()
                running.extend(islice(waiting, 1))
    finally:
        for stream in running:
            stream.close()


class _Running(Generic[T]):
    def __init__(self, stream: Generator[T], depth: int) -> None:
        self._stream, self._pool = stream, ThreadPoolExecutor(1)
        self._coming = deque(self._pool.submit(next, stream, None) for _ in range(depth))

    def __iter__(self) -> Iterator[T]:
        while (item := self._coming.popleft().result()) is not None:
            self._coming.append(self._pool.submit(next, self._stream, None))
            yield item

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)
        self._stream.close()
