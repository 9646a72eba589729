"""Reading a RabbitMQ queue with manual acknowledgment."""

import functools
import logging
import re
import threading
import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from pika import exceptions

from extractors.clients.brokers import connection_error
from extractors.errors import (
    AccessDenied,
    ExtractionError,
    RequestRejected,
    SourceNotFound,
    SourceUnavailable,
    shown,
)
from extractors.limits import MIB
from extractors.runtime.run import Run
from extractors.runtime.streaming.background import Every
from extractors.runtime.streaming.consumer import Consumer, StreamEnded
from extractors.runtime.streaming.messages import Message
from extractors.sources.rabbitmq.connection import CHANNEL, FAULTS, Delivery, connect, parameters_of
from extractors.sources.rabbitmq.envelope import Envelope
from extractors.sources.rabbitmq.quorum import is_classic, put_copies, require_safe_returns
from extractors.sources.rabbitmq.settings import RabbitSettings

_HEARTBEAT_CHECK_SECONDS = 0.25
_AHEAD_BYTES = 32 * MIB
_REPLY_CODES: dict[int, type[ExtractionError]] = {403: AccessDenied, 404: SourceNotFound, 530: AccessDenied}
_DENIALS = (
    exceptions.AuthenticationError,
    exceptions.ProbableAuthenticationError,
    exceptions.ProbableAccessDeniedError,
)

logging.getLogger("pika").setLevel(logging.CRITICAL)  # it logs a traceback for each error that it also raises


class RabbitConsumer(Consumer):
    """The broker limits the unacknowledged messages of each subscription, and those of a cancelled one stay with the
    channel. So when one is used up, another takes over, and a part can be larger than `prefetch_count`."""

    most_held_seconds = 600  # by default the broker closes a channel that holds a message for half an hour

    def __init__(self, settings: RabbitSettings, run: Run) -> None:
        self._settings, self._run = settings, run
        self._parameters = parameters_of(settings, run)
        self._broker = f"RabbitMQ at {self._parameters.host}:{self._parameters.port}"
        self._most_prefetch = settings.prefetch_count or 65_535
        self._prefetch, self._given, self._bytes = 1, 0, 0
        self._lock = threading.RLock()
        self._connection: Any = None
        self._channel: Any = None
        self._ready: deque[Message] = deque()
        self._base = self._newest = 0
        """A receipt is a delivery tag plus `_base`, so that one from a lost connection can be told."""
        self._unsettled: set[int] = set()
        self._subscription: str | None = None
        self._of_subscription: set[int] = set()
        self._returned: dict[int, tuple[Envelope, bytes]] = {}
        """Unsettled messages that a quorum queue has had back before. They go back as copies."""
        self._worn: set[int] = set()
        """Those of them that crashes keep sending back. They go back at once, before another can."""
        self._amid_returns = False
        """The newest message is one of them. Any that were fetched in vain would then lose their place."""
        self._is_safe = settings.ignore_delivery_limit
        self._waiting, self._was_open, self._draining = 0, False, False
        self._lost: ExtractionError | None = None
        self._heartbeats = Every(_HEARTBEAT_CHECK_SECONDS, self._beat)

    def open(self) -> None:
        settings = self._settings
        with self._calling():
            self._disconnect()
            self._connection = connect(self._parameters, self._on_deliveries)
            self._channel = self._connection.channel(CHANNEL)
            self._waiting = self._channel.queue_declare(settings.queue, passive=True).method.message_count
            if settings.exchange and self._run.acknowledges:
                self._channel.queue_bind(settings.queue, settings.exchange, settings.routing_key)
            self._channel.basic_qos(prefetch_count=self._prefetch)
            self._channel.add_on_cancel_callback(self._on_cancel)
            self._lost, self._was_open = None, True

    def describe(self) -> str:
        return f"the queue {shown(self._settings.queue)} holds {self._waiting:,} messages."

    def receive(self, most: int, seconds: float) -> Sequence[Message]:
        with self._calling():
            if self._lost:
                raise self._lost
            if not self._is_safe:
                require_safe_returns(self._parameters, self._settings.queue, self._run.acknowledges)
                self._is_safe = True
            deadline = time.monotonic() + seconds
            self._renew_worn()
            while not self._ready and (left := deadline - time.monotonic()) > 0:
                if self._draining:
                    raise StreamEnded("The run has ended.")
                if self._subscription is None or len(self._of_subscription) >= self._prefetch:
                    self._subscribe(most)
                self._connection.process_data_events(0 if self._ready else left)
                self._renew_worn()
            self._given += (count := min(most, len(self._ready)))
            return [self._ready.popleft() for _ in range(count)]

    def drain(self) -> bool:
        with suppress(ExtractionError), self._calling():
            self._end_subscription()
            self._draining = True
        return self._draining

    def acknowledge(self, receipts: Sequence[int]) -> None:
        if stale := sum(receipt <= self._base for receipt in receipts):
            self._run.counts["messages that come again after a lost connection"] += stale
        if stale < len(receipts):
            with self._calling():
                if self._amid_returns and not self._is_classic:  # which alone can go with its last subscriber
                    self._end_subscription()  # or as many again would come unasked
                self._settle(receipts, self._channel.basic_ack)

    def release(self, receipts: Sequence[int]) -> None:
        with self._calling():
            if self._channel and self._channel.is_open:
                self._end_subscription()  # or they would come straight back
                receipts = [*receipts, *(message.receipt for message in self._ready)]
                self._ready.clear()
                self._renew(self._returned.keys() & receipts)
                self._settle(receipts, self._channel.basic_nack)

    def close(self) -> None:
        self._heartbeats.stop()
        if self._unsettled:
            with suppress(ExtractionError):  # the broker takes them back anyway
                self.release(list(self._unsettled))
        self._disconnect()

    def _subscribe(self, wanted: int) -> None:
        # A quorum queue counts each return. So no more is fetched ahead than this run has asked for, and the next one
        # will read what this one gives back.
        fitting = _AHEAD_BYTES * (self._newest + 1) // (self._bytes + 1) + 1
        ahead = 0 if self._amid_returns else self._given
        if (prefetch := min(max(wanted, ahead), self._most_prefetch, fitting)) != self._prefetch:
            self._channel.basic_qos(prefetch_count=prefetch)
            self._prefetch = prefetch
        # The new one comes first, because an auto-delete queue goes with its last subscriber.
        old, self._of_subscription = self._subscription, set()
        self._subscription = self._channel.basic_consume(self._settings.queue, lambda *_: None)
        if old:
            self._channel.basic_cancel(old)

    def _end_subscription(self) -> None:
        if self._subscription:
            self._channel.basic_cancel(self._subscription)
            self._subscription = None

    @functools.cached_property
    def _is_classic(self) -> bool:
        return is_classic(self._parameters, self._settings.queue)

    def _renew_worn(self) -> None:
        while self._worn:  # more may arrive meanwhile
            worn, self._worn = self._worn, set()
            renewed = self._renew(worn)
            self._ready = deque(message for message in self._ready if message.receipt not in renewed)

    def _renew(self, receipts: set[int]) -> set[int]:
        """Trades messages for copies at the end of the queue, and returns those for which that worked."""
        if not receipts or self._is_classic:
            return set()
        originals = {receipt: self._returned[receipt] for receipt in sorted(receipts)}
        if (copied := put_copies(self._parameters, self._settings.queue, originals)) != receipts:
            self._run.note("The queue took no copies of some messages, so they come nearer to its delivery limit.")
        self._settle(list(copied), self._channel.basic_ack)
        self._run.counts["messages moved to the end of the queue, clear of its delivery limit"] += len(copied)
        return copied

    def _settle(self, receipts: Sequence[int], settle: Any) -> None:
        live = self._unsettled.intersection(receipts)
        self._unsettled -= live
        self._of_subscription -= live
        self._worn -= live
        for receipt in live if self._returned else ():
            self._returned.pop(receipt, None)
        if live and max(live) < min(self._unsettled, default=self._newest + 1):
            settle(max(live) - self._base, multiple=True)
        else:
            for receipt in sorted(live):
                settle(receipt - self._base)
        self._channel.basic_qos(prefetch_count=self._prefetch)  # its answer shows that the broker has seen them

    def _on_deliveries(self, deliveries: list[Delivery]) -> None:
        if not self._ready and self._connection.is_open:
            self._connection.call_later(0, lambda: None)  # ends the wait for events
        read = functools.cache(Envelope.read)  # neighbours often have the same
        renews = self._run.acknowledges and not self._settings.ignore_delivery_limit
        receipts = [self._base + delivery.tag for delivery in deliveries]
        for receipt, delivery in zip(receipts, deliveries, strict=True):
            envelope = read(delivery.route, delivery.properties)
            self._bytes += len(delivery.body)
            self._ready.append(Message(delivery.body, receipt, envelope.time, envelope.metadata))
            if envelope.returns and renews:
                self._returned[receipt] = envelope, delivery.body
                if envelope.returns > 1:
                    self._worn.add(receipt)
        self._newest, self._amid_returns = receipts[-1], receipts[-1] in self._returned
        self._unsettled.update(receipts)
        self._of_subscription.update(receipts)

    def _on_cancel(self, _: Any) -> None:
        self._lost = SourceUnavailable(f"{self._broker} ended the subscription to {shown(self._settings.queue)}.")

    def _beat(self) -> None:
        """Keeps the connection alive while a part is being delivered."""
        if self._lock.acquire(blocking=False):
            try:
                if self._connection and not self._lost:
                    with self._calling():
                        self._connection.process_data_events(0)
            finally:
                self._lock.release()

    def _disconnect(self) -> None:
        if self._connection and self._connection.is_open:
            with suppress(*FAULTS):
                self._connection.close()
        self._connection = self._channel = self._subscription = None
        self._base, self._unsettled, self._returned, self._worn = self._newest, set(), {}, set()
        self._ready.clear()

    @contextmanager
    def _calling(self) -> Iterator[None]:
        with self._lock:
            try:
                yield
                if self._channel and not self._channel.is_open:  # pika raises nothing when it is closed between calls
                    raise exceptions.ChannelWrongStateError("it closed the channel")
            except FAULTS as error:
                self._lost = self._our_error(error)
                self._disconnect()
                raise self._lost from error

    def _our_error(self, error: Exception) -> ExtractionError:
        # pika also suspects the login when a broker that is restarting hangs up during it.
        if isinstance(error, _DENIALS) and (not self._was_open or re.search(r"\((403|530)\)", str(error))):
            return AccessDenied(f"{self._broker} refused the user, password or virtual host in URL.")
        if isinstance(error, exceptions.ChannelClosedByBroker) and not self._subscription:
            # A durable queue is "not found" for as long as its node is down.
            is_down = any(word in error.reply_text for word in ("is down", "stopped", "crashed", "timeout"))
            kind = SourceUnavailable if is_down else _REPLY_CODES.get(error.reply_code, RequestRejected)
            return kind(f"{self._broker} answered {shown(error.reply_text, 300)}. Check QUEUE and URL.")
        return connection_error(error, self._broker)
