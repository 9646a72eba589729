"""pika's connection, with deliveries cut out of the bytes before pika sees them.

That is several times faster. It also keeps pika from rejecting messages by itself, which it does with those that wait
when a subscription ends, and for good with those whose headers it cannot read.
"""

import copy
import struct
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, cast
from urllib.parse import parse_qs, urlsplit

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

_MOST_BLOCKED_SECONDS = 3
_FRAME_HEAD = struct.Struct(">BHI")
_DELIVER = struct.pack(">I", spec.Basic.Deliver.INDEX)
_FRAME_KINDS = (spec.FRAME_METHOD, spec.FRAME_HEADER, spec.FRAME_BODY, spec.FRAME_HEARTBEAT)


Delivery = tuple[int, bytes, bytes, bytes]
"""Its tag, route, properties and body. The route is as sent: whether it came before, its exchange and routing key."""


class BulkConnection(pika.SelectConnection):
    on_deliveries: Callable[[list[Delivery]], None]

    def __init__(self, *arguments: Any, **options: Any) -> None:
        self._unread = b""
        self._begun: tuple[int, bytes] | None = None
        self._properties = b""
        self._pieces: list[bytes] = []
        self._missing = self._name_size = 0
        super().__init__(*arguments, **options)

    def _on_data_available(self, data_in: bytes) -> None:
        data, at = self._unread + data_in, 0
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
                self._begun = int.from_bytes(data[tag_at : tag_at + 8]), data[tag_at + 8 : end]
                self._name_size = data[start + 4]
            elif channel == CHANNEL and kind != spec.FRAME_METHOD and self._begun:
                if kind == spec.FRAME_HEADER:
                    self._missing = int.from_bytes(data[start + 4 : start + 12])
                    self._properties = data[start + 12 : end]
                else:
                    self._missing -= size
                    self._pieces.append(data[start:end])
                if self._missing <= 0:
                    whole.append((*self._begun, self._properties, b"".join(self._pieces)))
                    self._begun, self._pieces = None, []
                    end = _read_alike(data, end + 1, self._name_size, whole) - 1
            else:
                others.append(data[at : end + 1])
            at = end + 1
        self._unread = data[at:]
        self.bytes_received += len(data_in)  # pika's sign that the broker is alive
        if whole:
            self.on_deliveries(whole)
        if others:
            super()._on_data_available(b"".join(others))


def _read_alike(data: bytes, at: int, name_size: int, whole: list[Delivery]) -> int:
    """Adds the deliveries that are laid out as the last one, with their bodies in one frame. Returns their end."""
    route_size, properties_size = len(whole[-1][1]), len(whole[-1][2])
    method = _FRAME_HEAD.pack(spec.FRAME_METHOD, CHANNEL, 13 + name_size + route_size) + _DELIVER + bytes([name_size])
    header = _FRAME_HEAD.pack(spec.FRAME_HEADER, CHANNEL, 12 + properties_size)
    body = _FRAME_HEAD.pack(spec.FRAME_BODY, CHANNEL, 0)[:3]
    layout = struct.Struct(f">12s{name_size}xQ{route_size}sx7s4xQ{properties_size}sx3sI")
    while (start := at + layout.size) < len(data):
        first, tag, route, second, size, properties, third, part = layout.unpack_from(data, at)
        if first != method or second != header or third != body or part != size or start + size >= len(data):
            break
        whole.append((tag, route, properties, data[start : start + size]))
        at = start + size + 1
    return at


def connect(parameters: Any, on_deliveries: Callable[[list[Delivery]], None]) -> Any:
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # it lasts through pika 1.x
        connection: Any = pika.BlockingConnection(parameters, _impl_class=cast(Any, BulkConnection))
    connection._impl.on_deliveries = on_deliveries
    return connection


@contextmanager
def apart(parameters: Any) -> Iterator[Any]:
    """Another connection than the reader's.

    A broker that is short of memory stops reading from one that publishes, and pika raises a refusal on any channel
    again in that connection's next wait.
    """
    own = copy.copy(parameters)
    own.blocked_connection_timeout = _MOST_BLOCKED_SECONDS
    with connect(own, lambda _: None) as connection:
        yield connection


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
