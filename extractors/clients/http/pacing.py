"""When the next request may start. One pacer serves all the threads of a client."""

import random
import threading
import time

from extractors.clients.http.faults import TryAgain
from extractors.clients.http.settings import Retry
from extractors.errors import SourceUnavailable


class Pacer:
    def __init__(self, retry: Retry, spacing: float) -> None:
        self._retry, self._spacing = retry, spacing
        self._lock = threading.Lock()
        self._next_start = 0.0
        self._closed = threading.Event()
        self.pushed_back = False
        """The server has said that it gets too many requests."""

    def await_turn(self) -> None:
        while True:
            with self._lock:
                now = time.monotonic()
                if (wait := self._next_start - now) <= 0:
                    self._next_start = now + self._spacing
            self.sleep(max(wait, 0))
            if wait <= 0:
                return

    def note(self, fault: TryAgain) -> None:
        """Holds back every request for as long as the server asks."""
        self.pushed_back |= fault.throttled
        if fault.wait is not None and fault.wait <= self._retry.max_retry_after:
            with self._lock:
                self._next_start = max(self._next_start, time.monotonic() + fault.wait)

    def back_off(self, fault: TryAgain, attempts: int, where: str) -> None:
        """Waits after that many failures in a row, or gives up."""
        retry = self._retry
        self.note(fault)
        self.pushed_back |= attempts > 1  # an overloaded server may simply fail
        if fault.wait is not None and fault.wait > retry.max_retry_after:
            raise SourceUnavailable(
                f"Cannot read {where}: {fault}. It asks for a wait of {fault.wait:,.0f} s, which is more than "
                "retry.max_retry_after."
            ) from None
        if attempts >= retry.max_attempts:
            tries = "1 attempt" if attempts == 1 else f"{attempts} attempts"
            raise SourceUnavailable(f"Cannot read {where} after {tries} (retry.max_attempts): {fault}.") from None
        longest = min(retry.initial_delay * retry.backoff_factor ** min(attempts - 1, 64), retry.max_delay)
        self.sleep(longest * random.uniform(0.5, 1))

    def sleep(self, seconds: float) -> None:
        if self._closed.wait(seconds) if seconds else self._closed.is_set():
            raise SourceUnavailable("The run ended before the server had answered.")

    def close(self) -> None:
        self._closed.set()
