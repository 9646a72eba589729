"""Reading a RabbitMQ queue with manual acknowledgment."""

import logging
import re
import threading
import time
import warnings
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any
from urllib.parse import parse_qs, urlsplit

import pika
from pika import exceptions
from pika.adapters.utils.connection_workflow import AMQPConnectorException

from extractors.clients.brokers import address_of, connection_error
from extractors.errors import (
    AccessDenied,
    ExtractionError,
    InvalidConfig,
    RequestRejected,
    SourceNotFound,
    SourceUnavailable,
    shown,
)
from extractors.limits import MIB
from extractors.runtime.run import Run
from extractors.runtime.streaming.background import Every
from extractors.runtime.streaming.consumer import Consumer, Message, readable
from extractors.sources.rabbitmq.settings import RabbitSettings

_HEARTBEAT_CHECK_SECONDS = 0.25
_MANY_DELIVERIES = 10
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
        self._parameters = _parameters(settings, run)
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
        self._waiting, self._was_open = 0, False
        self._lost: ExtractionError | None = None
        self._heartbeats = Every(_HEARTBEAT_CHECK_SECONDS, self._beat)

    def open(self) -> None:
        settings = self._settings
        with self._calling():
            self._disconnect()
            with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # it lasts through pika 1.x
                self._connection = pika.BlockingConnection(self._parameters)
            self._channel = self._connection.channel()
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
            deadline = time.monotonic() + seconds
            while not self._ready and (left := deadline - time.monotonic()) > 0:
                if self._subscription is None or len(self._of_subscription) >= self._prefetch:
                    self._subscribe(most)
                self._connection.process_data_events(left)
            self._given += (count := min(most, len(self._ready)))
            return [self._ready.popleft() for _ in range(count)]

    def acknowledge(self, receipts: Sequence[int]) -> None:
        if stale := sum(receipt <= self._base for receipt in receipts):
            self._run.counts["messages that come again after a lost connection"] += stale
        if stale < len(receipts):
            with self._calling():
                self._settle(receipts, self._channel.basic_ack)

    def release(self, receipts: Sequence[int]) -> None:
        with self._calling():
            if self._channel and self._channel.is_open:
                self._unsubscribe(self._subscription)  # or they would come straight back
                self._subscription = None
                self._connection.process_data_events(0)
                ahead = [message.receipt for message in self._ready]
                self._ready.clear()
                self._settle([*receipts, *ahead], self._channel.basic_nack)

    def close(self) -> None:
        self._heartbeats.stop()
        self._disconnect()

    def _subscribe(self, wanted: int) -> None:
        # A quorum queue drops a message that has come back twenty times. So no more is fetched ahead than this run
        # has asked for, and the next one will read what this one gives back.
        fitting = _AHEAD_BYTES * (self._newest + 1) // (self._bytes + 1) + 1
        if (prefetch := min(max(wanted, self._given), self._most_prefetch, fitting)) != self._prefetch:
            self._channel.basic_qos(prefetch_count=prefetch)
            self._prefetch = prefetch
        # The new one comes first, because an auto-delete queue goes with its last subscriber.
        old, self._of_subscription = self._subscription, set()
        self._subscription = self._channel.basic_consume(self._settings.queue, self._on_message)
        self._unsubscribe(old)

    def _unsubscribe(self, subscription: str | None) -> None:
        if subscription:
            self._channel.basic_cancel(subscription)

    def _settle(self, receipts: Sequence[int], settle: Any) -> None:
        live = self._unsettled.intersection(receipts)
        others = self._unsettled - live
        if live and max(live) < min(others, default=self._newest + 1):
            settle(max(live) - self._base, multiple=True)
        else:
            for receipt in sorted(live):
                settle(receipt - self._base)
        self._unsettled, self._of_subscription = others, self._of_subscription - live
        self._channel.basic_qos(prefetch_count=self._prefetch)  # its answer shows that the broker has seen them

    def _on_message(self, _: Any, delivery: Any, properties: Any, body: bytes) -> None:
        receipt = self._newest = self._base + delivery.delivery_tag
        self._bytes += len(body)
        self._unsettled.add(receipt)
        self._of_subscription.add(receipt)
        metadata = {"_exchange": readable(delivery.exchange), "_routing_key": readable(delivery.routing_key)}
        sent = properties.timestamp and properties.timestamp * 10**9
        if properties.message_id is not None:
            metadata["_message_id"] = readable(properties.message_id)
        if headers := properties.headers:
            metadata["_headers"] = readable(headers)
            if isinstance(count := headers.get("x-delivery-count"), int) and count >= _MANY_DELIVERIES:
                self._run.note(
                    f"Some messages have been given back {_MANY_DELIVERIES} times or more. A quorum queue drops a "
                    "message at its delivery limit, 20 by default, unless it has a dead-letter exchange."
                )
            if isinstance(milliseconds := headers.get("timestamp_in_ms"), int):  # from the broker's interceptor
                sent = milliseconds * 10**6
        self._ready.append(Message(body, receipt, sent, metadata))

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
            with suppress(exceptions.AMQPError, OSError):
                self._connection.close()
        self._connection = self._channel = self._subscription = None
        self._base, self._unsettled = self._newest, set()
        self._ready.clear()

    @contextmanager
    def _calling(self) -> Iterator[None]:
        with self._lock:
            try:
                yield
                if self._channel and not self._channel.is_open:  # pika raises nothing when it is closed between calls
                    raise exceptions.ChannelWrongStateError("it closed the channel")
            except (exceptions.AMQPError, AMQPConnectorException, OSError) as error:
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


def _parameters(settings: RabbitSettings, run: Run) -> Any:
    host = address_of(settings.url, ("amqp", "amqps"), run).hostname
    if "ssl_options" in parse_qs(urlsplit(settings.url).query):
        raise InvalidConfig("URL may not hold ssl_options. Set ca_cert, client_cert and client_key.")
    try:
        parameters = pika.URLParameters(settings.url)
    except (ValueError, TypeError, SyntaxError) as error:
        raise InvalidConfig(f"URL is not a valid AMQP address: {error}.") from None
    if tls := settings.tls_context(run, bool(parameters.ssl_options), "amqps"):
        parameters.ssl_options = pika.SSLOptions(tls, host)
    return parameters
