"""A consumer that outlasts its connection."""

import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from extractors.errors import SourceUnavailable
from extractors.runtime.run import Run
from extractors.runtime.streaming.consumer import Consumer, StreamEnded
from extractors.runtime.streaming.messages import Message
from extractors.runtime.streaming.settings import StreamSettings
from extractors.table.datetimes import format_instant

_STEADY_SECONDS = 30  # a connection that lasted this long worked, even if it brought nothing
_LEAST_ACKNOWLEDGE_RETRIES = 2


class Reconnecting(Consumer):
    """`receive` raises `StreamEnded` at the stream's end, and any other error only when it is lost for good."""

    def __init__(self, inner: Consumer, settings: StreamSettings, run: Run) -> None:
        self._inner, self._settings, self._run = inner, settings, run
        self._allowed = settings.max_reconnects if settings.reconnect else 0
        self._attempts = 0
        self._opened_at: float | None = None
        self._retry_at = 0.0
        self._gap_from: int | None = None
        self._gave_up = self._draining = False
        self.has_window, self.most_held_seconds = inner.has_window, inner.most_held_seconds
        self.rewinds = inner.rewinds

    def open(self) -> None:
        # Failing at the first try is most likely a wrong address, so it is reported at once unless asked otherwise.
        patient = "max_reconnects" in self._settings.model_fields_set
        for left in reversed(range(1 + self._allowed * patient)):
            try:
                return self._open()
            except SourceUnavailable:
                if not left or self._run.stop.wait(self._delay):
                    raise
        raise AssertionError

    def receive(self, most: int, seconds: float) -> Sequence[Message]:
        try:
            if self._opened_at is None:
                wait = self._retry_at - time.monotonic()
                if self._run.stop.wait(min(max(wait, 0), seconds)) or wait > seconds:
                    return []
                self._open()
                self._run.counts["reconnections"] += 1
            messages = self._inner.receive(most, seconds)
        except SourceUnavailable as error:
            if self._draining:
                raise StreamEnded(str(error)) from error
            self._lost(error)
            return []
        self._attempts = 0 if messages else self._attempts
        self.busy, self.wants_delivery = self._inner.busy, self._inner.wants_delivery
        return messages

    def drain(self) -> bool:
        self._draining = self._opened_at is not None and self._inner.drain()
        return self._draining

    def acknowledge(self, receipts: Sequence[Any]) -> None:
        retries = 0 if self._gave_up else max(self._allowed, _LEAST_ACKNOWLEDGE_RETRIES)
        for left in reversed(range(1 + retries)):
            try:
                return self._inner.acknowledge(receipts)
            except SourceUnavailable as error:
                if not left:
                    raise SourceUnavailable(
                        f"Could not acknowledge {len(receipts):,} messages. Their rows are written, and will come "
                        f"again. {error}"
                    ) from error
            time.sleep(self._delay)
            with suppress(SourceUnavailable):
                self._open()
        raise AssertionError

    def release(self, receipts: Sequence[Any]) -> None:
        self._inner.release(receipts)

    def close(self) -> None:
        self._inner.close()

    def describe(self) -> str:
        return self._inner.describe()

    @property
    def _delay(self) -> float:
        asked = self._inner.reconnect_delay
        return self._settings.reconnect_delay if asked is None else asked

    def _open(self) -> None:
        self._opened_at = None
        self._inner.open()
        self._opened_at = time.monotonic()
        if self._gap_from is not None:
            span = " and ".join(format_instant(moment // 10**6 * 10**6) for moment in (self._gap_from, time.time_ns()))
            self._run.note(f"Gap: the connection was down between {span}. What was sent then may be missing.")
            self._gap_from = None

    def _lost(self, error: SourceUnavailable) -> None:
        was_open, ended = self._opened_at is not None, isinstance(error, StreamEnded)
        if self._opened_at is not None and time.monotonic() - self._opened_at > _STEADY_SECONDS:
            self._attempts = 0
        self._opened_at = None
        if self._attempts >= self._allowed or (isinstance(error, StreamEnded) and error.for_good):
            self._gave_up = True
            if ended or not self._attempts:
                raise error
            raise SourceUnavailable(f"{error} Gave up after {self._attempts} attempts (max_reconnects).") from error
        if was_open and not self._inner.replays and self._gap_from is None:
            self._gap_from = time.time_ns()
            self._run.counts["gaps"] += 1
        if not ended:
            self._run.note(f"{error} Connecting again.")
        # A server that keeps closing in good order, with nothing to say, is idle.
        self.busy, self.wants_delivery = not (ended and self._attempts), False
        self._attempts += 1
        self._retry_at = time.monotonic() + self._delay
