"""What a delivery says about its message."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pika

from extractors.runtime.streaming.messages import Message, Messages, readable

_RETURNS = "x-delivery-count"
_ORIGIN = "x-extractors-origin"
"""On a copy: the exchange and routing key of the original, and any headers that would have routed the copy."""


@dataclass
class Envelope:
    properties: Any
    metadata: dict[str, Any]
    time: int | None
    returns: int
    """How often a quorum queue has had it back."""

    @classmethod
    def read(cls, route: bytes, encoded: bytes) -> "Envelope":
        was_delivered, exchange_end = route[0] & 1, 2 + route[1]
        metadata = {"_exchange": readable(route[2:exchange_end]), "_routing_key": readable(route[exchange_end + 1 :])}
        try:
            properties = pika.BasicProperties().decode(encoded)
        except Exception:  # pika has no one error for what it cannot decode, such as very deep headers
            return cls(None, metadata | {"_properties": f"0x{encoded.hex()}"}, None, 0)
        headers = readable(properties.headers or {})
        match headers.get(_ORIGIN):
            case [str(exchange), str(routing_key), dict(routing_headers)]:
                del headers[_ORIGIN]
                metadata, headers = {"_exchange": exchange, "_routing_key": routing_key}, headers | routing_headers
        if properties.message_id is not None:
            metadata["_message_id"] = readable(properties.message_id)
        if headers:
            metadata["_headers"] = headers
        sent = properties.timestamp and properties.timestamp * 10**9
        if isinstance(milliseconds := headers.get("timestamp_in_ms"), int):  # from the broker's interceptor
            sent = milliseconds * 10**6
        returns = headers.get(_RETURNS)
        return cls(properties, metadata, sent, returns if was_delivered and isinstance(returns, int) else 0)

    def around(self, body: bytes | None) -> Message:
        return Message(body, None, self.time, self.metadata)

    def for_a_copy(self) -> Any:
        """The properties of a copy that reaches only the queue it is sent to, and reads as the original did."""
        headers = {name: value for name, value in self.properties.headers.items() if name != _RETURNS}
        routing_headers = {name: headers.pop(name) for name in ("CC", "BCC") if name in headers}
        headers.setdefault(_ORIGIN, [self.metadata["_exchange"], self.metadata["_routing_key"], routing_headers])
        # The broker refuses a user id that is not the publisher's.
        return pika.BasicProperties(**vars(self.properties) | {"headers": headers, "user_id": None})


def to_messages(bodies: list[bytes], receipts: list[int], envelopes: Sequence[Envelope], codes: list[int]) -> Messages:
    """`codes` say which of the envelopes each has."""
    kinds = Messages.of([envelope.around(None) for envelope in envelopes])
    metadata = {name: list(map(values.__getitem__, codes)) for name, values in kinds.metadata.items()}
    return Messages(bodies, receipts, kinds.times[codes], metadata)
