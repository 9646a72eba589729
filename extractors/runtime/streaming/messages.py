"""A message, and many of them column by column, so that a fast source needs no object for each."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, repeat
from typing import Any, overload

import msgspec
import numpy as np

from extractors.table.arrays import Ints

_LATEST = (1 << 63) - 1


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
    payloads: list[Any]
    receipts: list[Any]
    times: Ints
    metadata: dict[str, list[Any]] = field(default_factory=dict)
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
        times = np.concatenate([lot.times for lot in lots])
        whole = cls([], [], times, {name: [] for lot in lots for name in lot.metadata})
        for lot in lots:
            whole.payloads += lot.payloads
            whole.receipts += lot.receipts
            for name, values in whole.metadata.items():
                values.extend(lot.metadata.get(name) or repeat(None, len(lot)))
        return whole

    def size(self) -> int:
        return sum(map(len, filter(None, self.payloads)))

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
        own = {name: readable(values[at]) for name, values in self.metadata.items() if values[at] is not None}
        return Message(self.payloads[at], self.receipts[at], int(self.times[at]), own)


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
