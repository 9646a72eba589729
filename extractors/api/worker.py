"""A reader's own thread. Drivers want all their calls from one, and the caller's stays free to stop waiting."""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, closing
from typing import Any

from extractors.api.feed import Delivered, Feed
from extractors.api.stream_feed import StreamFeed
from extractors.api.table_feed import TableFeed
from extractors.runtime.job import Job, guarded
from extractors.runtime.run import log
from extractors.runtime.settings import StopSettings
from extractors.runtime.streaming import StreamReader
from extractors.scratch import scratch_folder

PATIENCE_SECONDS = 5.0
"""How long a source that was told to stop is waited for, as when it is in the middle of a slow request."""
_POLL_SECONDS = 0.1


class Worker:
    def __init__(self, job: Job[Any], shutdown_event: threading.Event) -> None:
        self.has_ended = self.is_closed = False
        self._job, self._shutdown_event = job, shutdown_event
        self._is_stream = isinstance(job.source.read, StreamReader)
        self._thread = ThreadPoolExecutor(1)
        self._lock, self._settling = threading.Lock(), threading.Lock()
        self._cleanup = ExitStack()
        self._batches: Iterator[list[Delivered]] | None = None
        self._ready: deque[Delivered] = deque()
        self._step: Future[list[Delivered] | None] | None = None
        """Kept until it is taken, so that a wait that is given up loses nothing. One that failed is kept for good."""
        self._stop_by = float("inf")

    def require_open(self) -> None:
        if self.is_closed:
            raise ValueError("The reader is closed.")

    def take(self) -> Delivered | None:
        """The next batch, if it is there. Else it is asked for."""
        if self._shutdown_event.is_set():
            self._job.run.stop.set()
            self._stop_by = min(self._stop_by, time.monotonic() + PATIENCE_SECONDS)
        with self._lock:
            if self.is_closed or self.has_ended:
                return None
            if self._step and self._step.done():
                batches, self._step = self._step.result(), None
                if batches is None:
                    self.has_ended = True
                    return None
                self._ready += batches
            if not self._is_stream and self._shutdown_event.is_set():
                self._ready.clear()  # they stay unacknowledged
            if self._ready:
                return self._ready.popleft()
            self._step = self._step or self._thread.submit(guarded, self._advance)
        # A stream still hands over what it has received, which may never come again.
        self.has_ended = not self._is_stream and time.monotonic() > self._stop_by
        return None

    def wait(self) -> None:
        if step := self._step:
            wait([step], _POLL_SECONDS)

    def settle(self, work: Callable[[], None]) -> None:
        self.require_open()
        if self._is_stream:
            self._on_own_thread(work)
        else:
            with self._settling:
                guarded(work)

    def close(self) -> None:
        with self._lock:
            if self.is_closed:
                return
            self.is_closed = True
        self._job.run.stop.set()
        closing_down = self._thread.submit(guarded, self._cleanup.close)
        self._thread.shutdown(wait=False)
        if self._step and wait([self._step], PATIENCE_SECONDS).not_done:
            log.warning("%s is still busy, and will be closed once it answers.", self._job.source.id)
        else:
            closing_down.result()

    def _on_own_thread(self, work: Callable[[], None]) -> None:
        if not self._is_stream and isinstance(self._job.settings, StopSettings):
            work()  # a watcher keeps the reader's thread for as long as no file comes
        else:
            self._thread.submit(guarded, work).result()

    def _advance(self) -> list[Delivered] | None:
        """None at the end."""
        if self._batches is None:
            job, folder = self._job, self._cleanup.enter_context(scratch_folder())
            read = job.source.read
            feed: Feed = (
                StreamFeed(job, read) if isinstance(read, StreamReader) else TableFeed(job, folder, self._on_own_thread)
            )
            self._batches = self._cleanup.enter_context(closing(feed.batches()))
            self._cleanup.callback(feed.close)
        return next(self._batches, None)
