"""Reading MQTT at QoS 1 in a lasting session, with manual acknowledgment."""

import itertools
import re
import socket
import threading
import time
import uuid
from collections.abc import Sequence
from typing import Any
from urllib.parse import unquote

from paho.mqtt import client as paho
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.subscribeoptions import SubscribeOptions

from extractors.clients.brokers import address_of, connection_error
from extractors.errors import AccessDenied, ExtractionError, InvalidConfig, RequestRejected, SourceUnavailable, shown
from extractors.runtime.run import Run
from extractors.runtime.streaming.background import Inbox
from extractors.runtime.streaming.consumer import Consumer
from extractors.runtime.streaming.messages import (
    Message,
    Messages,
    header_values,
)
from extractors.sources.mqtt.client import BulkClient, Published
from extractors.sources.mqtt.settings import MqttSettings

_ANSWER_SECONDS = 30
_LARGEST_WINDOW = 65_000
_UNUSED_FILTER = "extractors/none"
_REFUSALS: dict[int, type[ExtractionError]] = {
    **dict.fromkeys([134, 135, 138, 140], AccessDenied),
    **dict.fromkeys([132, 133], InvalidConfig),
    **dict.fromkeys([136, 137, 151, 159], SourceUnavailable),
}
_TAKEN_OVER = 142
_SHARED = re.compile(r"^\$(?:share/[^/]+|queue)/")


class MqttConsumer(Consumer):
    """Each connection has a client of its own, because a packet id means nothing on the next."""

    has_window = True

    def __init__(self, settings: MqttSettings, run: Run) -> None:
        self._settings, self._run = settings, run
        self._address = address_of(settings.url, ("mqtt", "mqtts"), run)
        self._host = self._address.hostname or ""
        self._port = self._address.port or (8883 if self._address.scheme == "mqtts" else 1883)
        self._broker = f"the MQTT broker at {self._host}:{self._port}"
        self._is_v5 = settings.protocol_version == "5"
        self._client: BulkClient | None = None
        self._inbox = Inbox()
        self._flowing, self._flushed = threading.Event(), threading.Event()
        self._failure: ExtractionError | None = None
        self._numbers = itertools.count()
        self._packet_ids: dict[int, int] = {}
        self._in_flight: set[int] = set()
        self._was_open = False

    def open(self) -> None:
        self.close()
        self._packet_ids, self._in_flight, self._failure = {}, set(), None
        self._flowing.clear()
        self._flushed.clear()
        # What has arrived at QoS 0 would not come again.
        unrepeated = [message for message in self._inbox.rest() if message.receipt is None]
        self._inbox = Inbox()
        self._inbox.put(Messages.of(unrepeated))
        self._client = self._connected()
        self._await(self._flowing)
        self._was_open = True

    def describe(self) -> str:
        return f"{self._broker} accepts the subscriptions."

    def receive(self, most: int, seconds: float) -> Sequence[Message]:
        if self._client is None:
            self.open()
        return self._inbox.take(most, seconds)

    def drain(self) -> bool:
        return self._inbox.drain()

    def acknowledge(self, receipts: Sequence[int]) -> None:
        packet_ids = [self._packet_ids.pop(receipt) for receipt in receipts if receipt in self._packet_ids]
        self._in_flight.difference_update(packet_ids)
        client = self._client
        sent = (
            len(packet_ids) if packet_ids and client and client.is_connected() and client.acknowledge(packet_ids) else 0
        )
        if sent < len(receipts):
            self._run.counts["messages that come again after a lost connection"] += len(receipts) - sent

    def release(self, receipts: Sequence[int]) -> None:
        self.close()  # MQTT sends a message again only on a new connection

    def close(self) -> None:
        client, self._client = self._client, None
        if client is None:
            return
        self.drain()
        if client.is_connected():
            # Closing over unread bytes resets the connection, and the broker could miss the last acknowledgments.
            client.unsubscribe(_UNUSED_FILTER)
            self._flushed.wait(_ANSWER_SECONDS)
        client.disconnect()
        client.loop_stop()

    def _connected(self) -> BulkClient:
        settings, lasting = self._settings, self._run.acknowledges  # a check or a preview leaves the session alone
        client = BulkClient(
            self._on_messages,
            CallbackAPIVersion.VERSION2,
            settings.lasting_id if lasting else f"extractors{uuid.uuid4().hex[:13]}",
            clean_session=None if self._is_v5 else not lasting,
            protocol=paho.MQTTv5 if self._is_v5 else paho.MQTTv311,
            reconnect_on_failure=False,
            manual_ack=True,
        )
        if user := settings.mqtt_username or unquote(self._address.username or ""):
            given = settings.mqtt_password and settings.mqtt_password.get_secret_value()
            client.username_pw_set(user, given or unquote(self._address.password or "") or None)
        if tls := settings.tls_context(self._run, self._address.scheme == "mqtts", "mqtts"):
            client.tls_set_context(tls)
        client.on_connect, client.on_subscribe = self._on_connect, self._on_subscribe
        client.on_socket_open = lambda *opened: opened[2].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        client.on_unsubscribe = lambda *_: self._flushed.set()
        client.on_disconnect = self._on_disconnect
        session: dict[str, Any] = {}
        if self._is_v5:
            properties = Properties(PacketTypes.CONNECT)  # type: ignore[no-untyped-call]
            properties.SessionExpiryInterval = settings.session_expiry_seconds if lasting else 0
            properties.ReceiveMaximum = _LARGEST_WINDOW
            session = {"clean_start": not lasting, "properties": properties}
        try:
            client.connect(self._host, self._port, settings.keepalive, **session)
        except OSError as error:
            raise connection_error(error, self._broker) from error
        client.loop_start()
        return client

    def _await(self, answer: threading.Event) -> None:
        if not answer.wait(_ANSWER_SECONDS):
            raise SourceUnavailable(f"There is no answer from {self._broker}.")
        if self._failure:
            raise self._failure

    def _fail(self, error: ExtractionError) -> None:
        self._failure = self._failure or error
        self._inbox.end(error)
        self._flowing.set()

    def _on_connect(self, client: paho.Client, _data: Any, flags: Any, reason: Any, _properties: Any) -> None:
        if reason.is_failure:
            advice = "Check MQTT_USERNAME, MQTT_PASSWORD, CLIENT_ID and protocol_version."
            kind = _REFUSALS.get(reason.value, RequestRejected)
            self._fail(kind(f"The connection to {self._broker} was refused: {reason}. {advice}"))
            return
        if self._was_open and not flags.session_present:
            self._run.counts["gaps"] += 1
            self._run.note(f"Gap: {self._broker} has lost the session, and with it any message that was waiting.")
        # Retained messages come once, rather than in every run.
        options = SubscribeOptions(qos=1, retainHandling=SubscribeOptions.RETAIN_SEND_IF_NEW_SUB) if self._is_v5 else 1
        # A member of a shared subscription takes messages from the others, which a check or a preview must not.
        topics = [topic if self._run.acknowledges else _SHARED.sub("", topic) for topic in self._settings.topics]
        client.subscribe([(topic, options) for topic in topics])  # type: ignore[arg-type]

    def _on_subscribe(self, _client: paho.Client, _data: Any, _id: int, answers: Any, _properties: Any) -> None:
        for topic, granted in zip(self._settings.topics, answers, strict=False):
            if granted.is_failure:
                self._fail(
                    AccessDenied(f"The subscription to {shown(topic)} at {self._broker} was refused: {granted}.")
                )
        self._flowing.set()

    def _on_messages(self, published: list[Published]) -> None:
        messages: list[Message] = []
        now = time.time_ns()
        for topic, payload, packet_id, is_retained, pairs in published:
            receipt = None
            if not packet_id:
                self._run.note("Some messages were published at QoS 0, which a broker neither keeps nor sends again.")
            elif packet_id in self._in_flight:
                continue  # sent again while we hold it; a second acknowledgment could hit the next user of its id
            else:
                self._in_flight.add(packet_id)
                self._packet_ids[receipt := next(self._numbers)] = packet_id
            metadata: dict[str, Any] = {"_topic": topic}
            if is_retained:
                metadata["_retained"] = True
            if pairs:
                metadata["_headers"] = header_values(pairs)
            # Readings that arrive together keep their order in time.
            messages.append(Message(payload, receipt, now + len(messages), metadata))
        if messages:
            self._flowing.set()  # the answer to the subscription may come only after a long backlog
            self._inbox.put(Messages.of(messages))

    def _on_disconnect(self, _client: paho.Client, _data: Any, _flags: Any, reason: Any, _properties: Any) -> None:
        error: ExtractionError = SourceUnavailable(f"Lost the connection to {self._broker}: {reason}.")
        if reason.value == _TAKEN_OVER:
            error = RequestRejected("Another client has connected with this CLIENT_ID. Give each job its own.")
        self._fail(error)
        self._flushed.set()
