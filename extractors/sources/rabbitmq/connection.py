"""pika's connection, with deliveries cut out of the bytes before pika sees them.

That is several times faster. It also keeps pika from rejecting messages by itself, which it does with those that wait
when a subscription ends, and for good with those whose headers it cannot read.
"""

import struct
import warnings
from collections.abc import Callable
from typing import Any, cast
from urllib.parse import parse_qs, urlsplit

import msgspec
import pika
from pika import spec
from pika.adapters.utils.connection_workflow import AMQPConnectorException
from pika.exceptions import AMQPError

from extractors import limits
from extractors.clients.brokers import address_of
from extractors.errors import InvalidConfig
from extractors.runtime.run import Run
from extractors.sources.rabbitmq.settings import RabbitSettings

FAULTS = (AMQPError, AMQPConnectorException, OSError)
CHANNEL = 1
"""The one whose deliveries are taken."""

_FRAME_HEAD = struct.Struct(">BHI")
_DELIVER = struct.pack(">I", spec.Basic.Deliver.INDEX)
_FRAME_KINDS = (spec.FRAME_METHOD, spec.FRAME_HEADER, spec.FRAME_BODY, spec.FRAME_HEARTBEAT)


class Delivery(msgspec.Struct, gc=False):
    tag: int
    route: bytes
    """As sent: whether it was delivered before, its exchange and its routing key."""
    properties: bytes = b""
    body: bytes = b""


class BulkConnection(pika.SelectConnection):
    on_deliveries: Callable[[list[Delivery]], None]

    def __init__(self, *arguments: Any, **options: Any) -> None:
        self._unread = b""
        self._begun: Delivery | None = None
        self._pieces: list[bytes] = []
        self._missing = 0
        super().__init__(*arguments, **options)

    def _on_data_available(self, data_in: bytes) -> None:
        data, at, delivery = self._unread + data_in, 0, self._begun
        whole: list[Delivery] = []
        others = []
        while (start := at + _FRAME_HEAD.size) <= len(data):
            kind, channel, size = _FRAME_HEAD.unpack_from(data, at)
            if kind not in _FRAME_KINDS or size > limits.RECORD_BYTES:  # not AMQP, as pika will say
                others.append(data[at:])
                at = len(data)
                break
            if (end := start + size) >= len(data):
                break
            if channel == CHANNEL and kind == spec.FRAME_METHOD and data.startswith(_DELIVER, start):
                tag_at = start + 5 + data[start + 4]  # past the subscription's name
                delivery = Delivery(int.from_bytes(data[tag_at : tag_at + 8]), data[tag_at + 8 : end])
            elif channel == CHANNEL and kind != spec.FRAME_METHOD and delivery:
                if kind == spec.FRAME_HEADER:
                    self._missing = int.from_bytes(data[start + 4 : start + 12])
                    delivery.properties = data[start + 12 : end]
                else:
                    self._missing -= size
                    self._pieces.append(data[start:end])
                if self._missing <= 0:
                    delivery.body, self._pieces = b"".join(self._pieces), []
                    whole.append(delivery)
                    delivery = None
            else:
                others.append(data[at : end + 1])
            at = end + 1
        self._unread, self._begun = data[at:], delivery
        self.bytes_received += len(data_in)  # pika's sign that the broker is alive
        if whole:
            self.on_deliveries(whole)
        if others:
            super()._on_data_available(b"".join(others))


def connect(parameters: Any, on_deliveries: Callable[[list[Delivery]], None]) -> Any:
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # it lasts through pika 1.x
        connection: Any = pika.BlockingConnection(parameters, _impl_class=cast(Any, BulkConnection))
    connection._impl.on_deliveries = on_deliveries
    return connection


def parameters_of(settings: RabbitSettings, run: Run) -> Any:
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
