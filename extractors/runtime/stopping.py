"""When a run with no end of its own ends."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

from extractors.runtime.run import Run
from extractors.runtime.settings import StopSettings

DEFAULT_MAX_SECONDS = 2400.0  # the platform ends a run at about fifty minutes
DEFAULT_IDLE_SECONDS = 10.0
_NEVER = float("inf")


class Stopper:
    """A source reports what arrives, and asks `reason()` between waits of at most `seconds_left()`."""

    def __init__(self, settings: StopSettings, run: Run) -> None:
        self._settings, self._run = settings, run
        self._deadline = time.monotonic() + (
            settings.max_seconds or (_NEVER if settings.follow else DEFAULT_MAX_SECONDS)
        )
        self._idle_seconds = settings.idle_seconds or (_NEVER if settings.follow else DEFAULT_IDLE_SECONDS)
        self._last_activity = time.monotonic()
        self.records = self.batches = 0

    def received(self, records: int = 0, batches: int = 0) -> None:
        """With no arguments this only says that the source is busy, such as joining a group, rather than idle."""
        self.records += records
        self.batches += batches
        self._last_activity = time.monotonic()

    @property
    def records_left(self) -> int | None:
        limit = self._settings.max_records
        return None if limit is None else max(limit - self.records, 0)

    def seconds_left(self) -> float:
        return max(min(self._deadline, self._last_activity + self._idle_seconds) - time.monotonic(), 0.0)

    def reason(self) -> str | None:
        """Why the run should stop now, if it should."""
        now = time.monotonic()
        reasons = {
            "a request to stop": self._run.stop.is_set(),
            "MAX_RECORDS": self.records_left == 0,
            "MAX_BATCHES": self.batches >= (self._settings.max_batches or _NEVER),
            "MAX_SECONDS": now >= self._deadline,
            "IDLE_SECONDS": now >= self._last_activity + self._idle_seconds,
        }
        reason = next((name for name, holds in reasons.items() if holds), None)
        if reason:
            self._run.stopped_by = reason
        return reason


@contextmanager
def handling_signals(run: Run, stops_cleanly: bool) -> Iterator[None]:
    """The first SIGTERM or Ctrl-C asks an endless source to finish. Any other unwinds the run, so that it tidies up."""

    def handle(number: int, _frame: FrameType | None) -> None:
        if stops_cleanly and not run.stop.is_set():
            run.stop.set()
        else:
            raise KeyboardInterrupt if number == signal.SIGINT else SystemExit(128 + number)

    on_main_thread = threading.current_thread() is threading.main_thread()
    previous = {number: signal.signal(number, handle) for number in (signal.SIGINT, signal.SIGTERM) if on_main_thread}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
