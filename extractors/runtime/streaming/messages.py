"""A message, and many of them column by column, so that a fast source needs no object for each."""

import sys
import time
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, repeat
from typing import Any, TypeAlias, overload

import msgspec
import numpy as np
import pyarrow as pa

from extractors.formats.messages import as_list
from extractors.table import arrays
from extractors.table.arrays import Ints

_LATEST = (1 << 63) - 1

Values: TypeAlias = "list[Any] | pa.Array"
"""One for each message. An array holds bytes or whole numbers, and no nulls."""


class Message(msgspec.Struct, gc=False):
    payload: bytes | None
    """None is a tombstone, which becomes a row of its metadata alone."""
    receipt: Any = None
    """Whatever `acknowledge` and `release` need to know it by. None if there is nothing to acknowledge."""
    time: int | None = None
    """The broker's time, in nanoseconds since the epoch. By default the time of arrival."""
    metadata: dict[str, Any] = {}
    """JSON values that become columns, such as `{"_topic": "pumps"}`."""


@dataclass(eq=False)
class Messages(Sequence[Message]):
    payloads: Values
    receipts: list[Any]
    times: Ints
    metadata: dict[str, Values] = field(default_factory=dict)
    """None where a message lacks the value. Bytes stand for their `readable` text."""

    @classmethod
    def of(cls, messages: Sequence[Message]) -> "Messages":
        if isinstance(messages, Messages):
            return messages
        now, metadata = time.time_ns(), [message.metadata for message in messages]
        return cls(
            [message.payload for message in messages],
            [message.receipt for message in messages],
            np.array([m.time if m.time and 0 < m.time <= _LATEST else now for m in messages], np.int64),
            {name: list(map(dict.get, metadata, repeat(name))) for name in dict.fromkeys(chain(*metadata))},
        )

    @classmethod
    def joined(cls, lots: Sequence["Messages"]) -> "Messages":
        if len(lots) < 2:
            return lots[0] if lots else cls.of([])
        names = dict.fromkeys(name for lot in lots for name in lot.metadata)
        return cls(
            _joined([lot.payloads for lot in lots]),
            _joined([lot.receipts for lot in lots]),
            np.concatenate([lot.times for lot in lots]),
            {
                name: _joined([lot.metadata[name] if name in lot.metadata else [None] * len(lot) for lot in lots])
                for name in names
            },
        )

    def size(self) -> int:
        if isinstance(self.payloads, list):
            return sum(map(len, filter(None, self.payloads)))
        return len(arrays.text_bytes(self.payloads)[1])

    def to_settle(self) -> list[Any]:
        """The receipts of those that have one."""
        return [receipt for receipt in self.receipts if receipt is not None]

    def __len__(self) -> int:
        return len(self.payloads)

    def __iter__(self) -> Iterator[Message]:
        return map(self.__getitem__, range(len(self)))

    @overload
    def __getitem__(self, at: int) -> Message: ...
    @overload
    def __getitem__(self, at: slice) -> "Messages": ...
    def __getitem__(self, at: int | slice) -> "Message | Messages":
        if isinstance(at, slice):
            metadata = {name: values[at] for name, values in self.metadata.items()}
            return Messages(self.payloads[at], self.receipts[at], self.times[at], metadata)
        own = {name: readable(_item(values, at)) for name, values in self.metadata.items() if values[at] is not None}
        return Message(_item(self.payloads, at), self.receipts[at], int(self.times[at]), own)


class Backlog:
    """Messages that wait to be received, in the lots in which they came."""

    def __init__(self) -> None:
        self._lots: deque[Messages] = deque()

    def __bool__(self) -> bool:
        return bool(self._lots)

    def put(self, messages: Messages) -> None:
        if messages:
            self._lots.append(messages)

    def take(self, most: int = sys.maxsize) -> Messages:
        taken = []
        while self._lots and most:
            if len(messages := self._lots.popleft()) > most:
                self._lots.appendleft(messages[most:])
                messages = messages[:most]
            taken.append(messages)
            most -= len(messages)
        return Messages.joined(taken)


def _joined(pieces: list[Values]) -> Values:
    if not any(isinstance(piece, list) for piece in pieces):
        return pa.concat_arrays(pieces)
    whole: list[Any] = []
    for piece in pieces:
        whole += as_list(piece)
    return whole


def _item(values: Values, at: int) -> Any:
    return values[at] if isinstance(values, list) else values[at].as_py()


def packed(values: list[bytes]) -> pa.Array:
    offsets = np.zeros(len(values) + 1, np.int32)
    np.cumsum(np.fromiter(map(len, values), np.int32, len(values)), out=offsets[1:])
    return arrays.from_offsets(offsets, b"".join(values)).view(pa.binary())


def repeated(value: bytes, count: int) -> pa.Array:
    offsets = np.arange(count + 1, dtype=np.int32) * len(value)
    return arrays.from_offsets(offsets, value * count).view(pa.binary())


def arrival_times(count: int) -> Ints:
    return np.full(count, time.time_ns())


def broker_times(milliseconds: Ints, earliest: int = 1) -> Ints:
    """In nanoseconds, with the time of arrival for those that are no time."""
    is_time = (milliseconds >= earliest) & (milliseconds <= _LATEST // 10**6)
    return np.where(is_time, milliseconds * 10**6, time.time_ns())


def readable(value: Any) -> Any:
    """A key or a header as a JSON value. Bytes that are not UTF-8 become `0x` and their hex."""
    if isinstance(value, bytes):
        try:
            return value.decode()
        except UnicodeDecodeError:
            return f"0x{value.hex()}"
    if isinstance(value, int) and not isinstance(value, bool):
        return int(value)  # of a subclass, which would be written as text
    if isinstance(value, dict):
        return {readable(name): readable(item) for name, item in value.items()}
    return [readable(item) for item in value] if isinstance(value, list) else value


def header_values(pairs: Sequence[tuple[str, Any]]) -> dict[str, Any]:
    """Headers by name. One that is given several times becomes a list."""
    values: dict[str, list[Any]] = {}
    for name, value in pairs:
        values.setdefault(name, []).append(readable(value))
    return {name: found[0] if len(found) == 1 else found for name, found in values.items()}
