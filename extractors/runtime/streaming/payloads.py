"""Many messages to a batch at once, with each row traced to its message and no message spilling into another."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa

from extractors.errors import ExtractionError
from extractors.formats.blocks import Block
from extractors.formats.json import records
from extractors.formats.messages import Reading, as_list, read_csv, read_json, read_text
from extractors.runtime.streaming.messages import Message, Messages, Values, packed, readable
from extractors.runtime.streaming.settings import StreamSettings
from extractors.table import arrays
from extractors.table.arrays import Ints
from extractors.table.batch import Batch, Column, Reject, Syntax, Written
from extractors.table.names import unique_names

_ENCODER = msgspec.json.Encoder(enc_hook=str)
_FAULTS = (ExtractionError, msgspec.DecodeError, RecursionError, UnicodeError)


class _Format(NamedTuple):
    """The settings that parsing needs. The others may hold secrets, which are not for scratch space."""

    data_format: str
    split_arrays: bool
    bare_values: bool
    delimiter: str
    csv_columns: Sequence[str]

    @classmethod
    def of(cls, settings: StreamSettings) -> "_Format":
        return cls(*(getattr(settings, name) for name in cls._fields))


def parse_messages(messages: Sequence[Message], settings: StreamSettings) -> list[tuple[Batch, Ints]]:
    """Batches in order, each with the index of the message that each of its rows came from."""
    return list(_parsed(Messages.of(messages), _Format.of(settings), 0))


@dataclass
class Reparsable:
    """The one batch of some messages, as a chunk. Scratch space keeps the messages, which is far less work."""

    batch: Batch
    messages: Messages
    settings: StreamSettings

    def __call__(self) -> Batch:
        return self.batch

    def __reduce__(self) -> tuple[Any, ...]:
        payloads = self.messages.payloads
        kept = msgspec.msgpack.encode(payloads) if isinstance(payloads, list) else payloads
        return _parsed_again, (kept, self.messages.times, self.messages.metadata, _Format.of(self.settings))


def _parsed_again(kept: Any, times: Ints, metadata: dict[str, Values], settings: _Format) -> Batch:
    payloads = msgspec.msgpack.decode(kept) if isinstance(kept, bytes) else kept
    [(batch, _)] = _parsed(Messages(payloads, [None] * len(times), times, metadata), settings, 0)
    return batch


def _parsed(messages: Messages, settings: _Format, first: int) -> Iterator[tuple[Batch, Ints]]:
    try:
        batches = [_finished(reading, messages) for reading in _read(messages.payloads, settings)]
    except _FAULTS as error:  # such as nesting past the limit: halving finds the message
        if len(messages) == 1:
            yield Batch({}, 0, rejects=[_reject(messages[0], str(error).rstrip("."), 0)]), np.empty(0, np.int64)
        else:
            half = len(messages) // 2
            yield from _parsed(messages[:half], settings, first)
            yield from _parsed(messages[half:], settings, first + half)
    else:
        yield from ((batch, owners + first) for batch, owners in batches)


def _read(payloads: Values, settings: _Format) -> list[Reading]:
    if settings.data_format == "json":
        return [read_json(payloads, settings.split_arrays, settings.bare_values)]
    if settings.data_format == "csv":
        return list(read_csv(as_list(payloads), settings.delimiter, settings.csv_columns))
    return [read_text(as_list(payloads))]


def _finished(reading: Reading, messages: Messages) -> tuple[Batch, Ints]:
    batch, owners = reading.batch, reading.owners
    batch.rejects = [
        _reject(messages[bad.message], bad.reason, int(np.searchsorted(owners, bad.message)), bad.raw)
        for bad in sorted(reading.bad, key=lambda bad: bad.message)
    ]
    if batch.rows:
        metadata = messages.metadata
        if not np.array_equal(owners, np.arange(len(messages))):
            indexes = owners.tolist()
            metadata = {name: list(map(as_list(values).__getitem__, indexes)) for name, values in metadata.items()}
        columns = [named for name, values in metadata.items() for named in _columns(name, values).items()]
        batch.extras = dict(zip(unique_names(name for name, _ in columns), (c for _, c in columns), strict=True))
        batch.fallback_time = arrays.from_numpy(messages.times[owners])
        batch.locate = _Origins(dict(batch.extras), batch.locate)
    return batch, owners


def _columns(name: str, values: Values) -> dict[str, Column]:
    """Plain text and whole numbers go straight to Arrow, and anything else through the JSON reader."""
    if isinstance(values, list):
        if (kinds := set(map(type, values))) == {int}:
            with suppress(OverflowError):
                return {name: arrays.from_numpy(np.fromiter(values, np.int64, len(values)))}
        elif kinds == {str}:
            return {name: Written(arrays.strings(values), Syntax.JSON, quoted=True)}
        elif kinds == {bytes}:
            return _columns(name, packed(values))
        elif bytes in kinds:
            values = list(map(readable, values))
    elif values.type == pa.int64():
        return {name: values}
    else:
        with suppress(pa.ArrowInvalid):  # not UTF-8
            return {name: Written(values.cast(pa.string()), Syntax.JSON, quoted=True)}
        return _columns(name, list(map(readable, as_list(values))))
    lines = _ENCODER.encode_lines([{} if value is None else {name: value} for value in values])
    return records.parse(Block("The metadata", lines), in_list=False).columns


def _reject(message: Message, reason: str, row: int, raw: str | None = None) -> Reject:
    payload = message.payload or b""
    try:
        raw = payload.decode() if raw is None else raw
    except UnicodeDecodeError:
        reason, raw = "it is not UTF-8 text, so raw holds its bytes in hex", payload.hex()
    return Reject(reason, _position(message.metadata), raw, row)


def _value(column: Column, row: int) -> Any:
    if not isinstance(column, Written):
        return column[row].as_py()
    text, quoted = column.text[row].as_py(), column.quoted
    return text if text is None or (quoted if isinstance(quoted, bool) else quoted[row]) else msgspec.Raw(text)


def _position(metadata: dict[str, Any]) -> str:
    return f"the message {_ENCODER.encode(metadata).decode()}" if metadata else "a message"


@dataclass
class _Origins:
    """A batch's `locate`, which gives each row's metadata as its position."""

    metadata: dict[str, Column]
    in_payloads: Callable[[int], tuple[str, str | None]] | None

    def __call__(self, row: int) -> tuple[str, str | None]:
        values = {name: _value(column, row) for name, column in self.metadata.items()}
        known = {name: value for name, value in values.items() if value is not None}
        return _position(known), self.in_payloads(row)[1] if self.in_payloads else None
