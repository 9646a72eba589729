"""Reading a RabbitMQ queue with manual acknowledgment."""

import logging
import re
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from pika import exceptions

from extractors.clients.brokers import connection_error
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
from extractors.runtime.streaming.consumer import Consumer, StreamEnded
from extractors.runtime.streaming.messages import Backlog, Message, Messages
from extractors.runtime.streaming.spool import MessageSpool, open_spool, unspooled
from extractors.sources.rabbitmq.connection import CHANNEL, FAULTS, Delivery, connect, parameters_of
from extractors.sources.rabbitmq.envelope import Envelope, to_messages
from extractors.sources.rabbitmq.queues import Traits, traits_of
from extractors.sources.rabbitmq.quorum import put_copies, require_safe_returns
from extractors.sources.rabbitmq.settings import RabbitSettings

_HEARTBEAT_CHECK_SECONDS = 0.25
_SETTLING_PAUSE_SECONDS = 1.0
_MOST_SETTLING_SECONDS = 30.0
_MOST_SILENT_SECONDS = 60.0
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
        self._ready = Backlog()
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
        self._is_flowing = False
        """Messages have come, and the queue has not been found empty since."""
        self._silent_seconds = 0.0
        """Spent waiting since the last of them."""
        self._traits: Traits | None = None
        """Known before the first message is received."""
        self._limit: int | None = None
        """The delivery limit to keep clear of."""
        self._spool: MessageSpool | None = None
        self._waiting, self._was_open, self._draining = 0, False, False
        self._lost: ExtractionError | None = None
        self._heartbeats = Every(_HEARTBEAT_CHECK_SECONDS, self._beat)

    def open(self) -> None:
        settings = self._settings
        with self._calling():
            self._disconnect()
            self._connection = connect(self._parameters, self._on_deliveries)
            self._channel = self._connection.channel(CHANNEL)
            self._waiting = self._counts().message_count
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
            self._traits = self._traits or self._inspect()
            deadline = time.monotonic() + seconds
            self._renew_worn()
            while not self._ready and (left := deadline - time.monotonic()) > 0:
                if self._spool and (left_over := self._spool.left_over(most)):
                    return left_over
                if self._draining:
                    raise StreamEnded("The run has ended.")
                if self._subscription is None or len(self._of_subscription) >= self._prefetch:
                    self._subscribe(most)
                self._connection.process_data_events(0 if self._ready else left)
                self._renew_worn()
            self._silent_seconds = 0 if self._ready else self._silent_seconds + seconds
            self.busy = self._is_flowing and not self._ready and self._is_more_to_come()
            self._renew_worn()
            self._given += len(messages := self._ready.take(most))
            self._is_flowing = self.busy or bool(messages)
            return messages

    def drain(self) -> bool:
        with suppress(ExtractionError), self._calling():
            self._end_subscription()
            self._draining = True
        return self._draining

    def acknowledge(self, receipts: Sequence[int]) -> None:
        if self._spool:
            self._spool.drop(receipts)
            receipts = unspooled(receipts)
        if stale := sum(map(self._base.__ge__, receipts)):
            self._run.counts["messages that come again after a lost connection"] += stale
        if stale < len(receipts):
            with self._calling():
                if self._amid_returns:
                    self._end_subscription()  # or as many again would come unasked
                self._settle(receipts, self._channel.basic_ack)

    def release(self, receipts: Sequence[int]) -> None:
        with self._calling():
            if self._channel and self._channel.is_open:
                self._end_subscription()  # or they would come straight back
                receipts = unspooled(receipts) + self._ready.take().receipts
                self._renew(self._returned.keys() & receipts)
                self._settle(receipts, self._channel.basic_nack)

    def close(self) -> None:
        self._heartbeats.stop()
        with suppress(ExtractionError):  # the broker takes them back anyway
            if self._subscription or self._unsettled:
                self.release(list(self._unsettled))
            if self._channel and self._traits and self._traits.kind == "quorum":
                self._await_settling()
        self._disconnect()
        if self._spool:
            self._spool.close()

    def _inspect(self) -> Traits:
        settings, parameters = self._settings, self._parameters
        traits = traits_of(parameters, settings.queue)
        if traits.kind == "stream":  # each new subscription would start at its end, and skip what lies between
            raise InvalidConfig(f"{shown(settings.queue)} is a stream. QUEUE must name a classic or quorum queue.")
        if traits.auto_delete and not settings.allow_auto_delete:
            raise InvalidConfig(
                f"{shown(settings.queue)} is an auto-delete queue: when its last consumer leaves, the broker deletes "
                "it with all that has not been read. To accept that, set allow_auto_delete: true in the job file."
            )
        if not settings.ignore_delivery_limit:
            require_safe_returns(parameters, settings.queue, traits, self._run.acknowledges)
        if traits.kind == "quorum" and self._run.acknowledges:
            self._limit = None if settings.ignore_delivery_limit or traits.delivery_limit < 0 else traits.delivery_limit
            identity = [parameters.host, parameters.port, parameters.virtual_host, settings.queue]
            self._spool = open_spool("rabbitmq", identity, settings, self._run)
        return traits

    def _counts(self) -> Any:
        return self._channel.queue_declare(self._settings.queue, passive=True).method

    def _is_more_to_come(self) -> bool:
        """A broker that is loaded, or removing a whole part's messages, can be silent past `IDLE_SECONDS`."""
        waiting = self._counts().message_count
        if waiting and self._silent_seconds > _MOST_SILENT_SECONDS:
            self._run.note(
                f"{shown(self._settings.queue)} holds {waiting:,} messages that the broker does not send. Another "
                "consumer may be its single active one."
            )
            return False
        return bool(waiting)

    def _await_settling(self) -> None:
        """A channel passes only about 30 acknowledgments at a time on to a quorum queue, and forgets the rest when it
        closes. The queue counts an ended subscription until all of its messages are settled, as it does others'."""
        before, started = 0, time.monotonic()
        last_fall = started
        with self._calling():
            while count := self._counts().consumer_count:
                now = time.monotonic()
                before, last_fall = count, now if count < before or not before else last_fall
                if now > min(last_fall + _SETTLING_PAUSE_SECONDS, started + _MOST_SETTLING_SECONDS):
                    return
                time.sleep(0.01)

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

    def _renew_worn(self) -> None:
        while self._worn:  # more may arrive meanwhile
            worn, self._worn = self._worn, set()
            renewed = self._renew(worn)
            self._ready.put(Messages.of([message for message in self._ready.take() if message.receipt not in renewed]))

    def _renew(self, receipts: set[int]) -> set[int]:
        """Trades messages for copies at the end of the queue, and returns those that the broker no longer has."""
        if not receipts or self._limit is None:
            return set()
        originals = {receipt: self._returned[receipt] for receipt in sorted(receipts)}
        copied = put_copies(self._parameters, self._settings.queue, originals)
        self._run.counts["messages moved to the end of the queue, clear of its delivery limit"] += len(copied)
        self._settle(list(copied), self._channel.basic_ack)
        if copied == receipts:
            return copied
        self._run.note("The queue took no copies of some messages, so they come nearer to its delivery limit.")
        # A full queue refuses them. Those that it would drop at their next return are safer on this disk.
        doomed = {
            receipt: envelope.around(body)
            for receipt, (envelope, body) in originals.items()
            if receipt not in copied and envelope.returns >= self._limit
        }
        if not doomed or not self._spool:
            return copied
        self._spool.set_aside(Messages.of(list(doomed.values())))
        self._settle(list(doomed), self._channel.basic_ack)
        return copied | doomed.keys()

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
        tags, routes, properties, bodies = map(list, zip(*deliveries, strict=True))
        receipts = list(map(self._base.__add__, tags))
        heads: dict[tuple[bytes, bytes], int] = {}  # neighbours often have the same
        codes = [heads.setdefault(head, len(heads)) for head in zip(routes, properties, strict=True)]
        envelopes = [Envelope.read(*head) for head in heads]
        self._ready.put(messages := to_messages(bodies, receipts, envelopes, codes))
        self._bytes += messages.size()
        if self._limit is not None and any(envelope.returns for envelope in envelopes):
            for receipt, code, body in zip(receipts, codes, bodies, strict=True):
                if returns := envelopes[code].returns:
                    self._returned[receipt] = envelopes[code], body
                if returns >= min(self._limit, 2):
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
        self._ready = Backlog()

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
