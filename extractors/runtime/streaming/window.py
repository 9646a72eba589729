"""Getting past a broker that sends only a few messages until they are acknowledged."""

import math
import time
from collections.abc import Sequence
from typing import Any

from extractors.runtime.streaming.consumer import Consumer
from extractors.runtime.streaming.messages import Message, Messages
from extractors.runtime.streaming.spool import MessageSpool, unspooled

_FIRST_PATIENCE_SECONDS = 1.0
_PROMPT_SECONDS = 1.0
_GLANCE_SECONDS = 0.02
_ROOMY_WINDOW = 10_000


class Windowed(Consumer):
    """A pause may be a full window, so the part is delivered. If messages then come at once, it was.

    From then on messages are synced to the spool and acknowledged as they come. By then a part has been delivered,
    so the settings and the output are known to work. With no spool, a part ends whenever the window is full.
    """

    def __init__(self, inner: Consumer, spool: MessageSpool | None, idle_seconds: float) -> None:
        self._inner, self._spool = inner, spool
        self.has_window, self.most_held_seconds = True, inner.most_held_seconds
        self._most_patience = idle_seconds / 2
        self._patience = min(_FIRST_PATIENCE_SECONDS, self._most_patience)
        self._window = math.inf
        self._held = self._suspected = 0
        self._last_news = time.monotonic()

    def receive(self, most: int, seconds: float) -> Sequence[Message]:
        if self._spool and (left_over := self._spool.left_over(most)):
            return left_over
        is_full = self._held >= self._window
        messages = Messages.of(self._inner.receive(most, min(seconds, _GLANCE_SECONDS) if is_full else seconds))
        self.busy, quiet = self._inner.busy, time.monotonic() - self._last_news
        if messages or self.busy:
            self._last_news = time.monotonic()
        if self._suspected and messages:
            self._window, self._suspected = self._suspected, 0
        elif self._suspected and quiet > _PROMPT_SECONDS:
            self._window, self._suspected = math.inf, 0
            self._patience = min(self._patience * 2, self._most_patience)
        self.wants_delivery = not messages and self._held > 0 and (is_full or quiet >= self._patience)
        receipts = messages.to_settle()
        if receipts and self._spool and self._window < _ROOMY_WINDOW and not self._held:
            kept = self._spool.keep(messages)
            self._inner.acknowledge(receipts)
            return kept
        self._held += len(receipts)
        if self._held > self._window:
            self._window = math.inf
        return messages

    def drain(self) -> bool:
        return self._inner.drain()

    def acknowledge(self, receipts: Sequence[Any]) -> None:
        if self._spool:
            self._spool.drop(receipts)
        if own := unspooled(receipts):
            self._inner.acknowledge(own)
        self._suspected = self._held if self.wants_delivery else 0
        self._held -= len(own)
        self._last_news = time.monotonic()

    def release(self, receipts: Sequence[Any]) -> None:
        if own := unspooled(receipts):
            self._inner.release(own)

    def close(self) -> None:
        try:
            self._inner.close()
        finally:
            if self._spool:
                self._spool.close()
