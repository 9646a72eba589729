"""Many messages to a batch at once, with each row traced to its message and no message spilling into another."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import msgspec
import numpy as np

from extractors.errors import ExtractionError
from extractors.formats.blocks import Block
from extractors.formats.json import records
from extractors.formats.messages import Payloads, Reading, read_csv, read_json, read_text
from extractors.runtime.streaming.consumer import Message
from extractors.runtime.streaming.settings import StreamSettings
from extractors.table import arrays
from extractors.table.arrays import Ints
from extractors.table.batch import Batch, Reject

_ENCODER = msgspec.json.Encoder(enc_hook=str)
_FAULTS = (ExtractionError, msgspec.DecodeError, RecursionError, UnicodeError)


def parse_messages(messages: Sequence[Message], settings: StreamSettings) -> list[tuple[Batch, Ints]]:
    """Batches in order, each with the index of the message that each of its rows came from."""
    return list(_parsed(messages, settings, 0))


def _parsed(messages: Sequence[Message], settings: StreamSettings, first: int) -> Iterator[tuple[Batch, Ints]]:
    payloads = [message.payload for message in messages]
    try:
        batches = [_finished(reading, messages) for reading in _read(payloads, settings)]
    except _FAULTS as error:  # such as nesting past the limit: halving finds the message
        if len(messages) == 1:
            yield Batch({}, 0, rejects=[_reject(messages[0], str(error).rstrip("."), 0)]), np.empty(0, np.int64)
        else:
            half = len(messages) // 2
            yield from _parsed(messages[:half], settings, first)
            yield from _parsed(messages[half:], settings, first + half)
    else:
        yield from ((batch, owners + first) for batch, owners in batches)


def _read(payloads: Payloads, settings: StreamSettings) -> list[Reading]:
    if settings.data_format == "json":
        return [read_json(payloads, settings.split_arrays, settings.bare_values)]
    if settings.data_format == "csv":
        return list(read_csv(payloads, settings.delimiter, settings.csv_columns))
    return [read_text(payloads)]


def _finished(reading: Reading, messages: Sequence[Message]) -> tuple[Batch, Ints]:
    batch, owners = reading.batch, reading.owners
    batch.rejects = [
        _reject(messages[bad.message], bad.reason, int(np.searchsorted(owners, bad.message)), bad.raw)
        for bad in sorted(reading.bad, key=lambda bad: bad.message)
    ]
    if batch.rows:
        is_one_each = np.array_equal(owners, np.arange(len(messages)))
        sources = messages if is_one_each else [messages[index] for index in owners.tolist()]
        metadata = _ENCODER.encode_lines([message.metadata for message in sources])
        batch.extras = records.parse(Block("The metadata", metadata), in_list=False).columns
        batch.fallback_time = arrays.from_numpy(np.array([message.time or 0 for message in sources], np.int64))
        batch.locate = _Origins(metadata, batch.locate)
    return batch, owners


def _reject(message: Message, reason: str, row: int, raw: str | None = None) -> Reject:
    payload = message.payload or b""
    try:
        raw = payload.decode() if raw is None else raw
    except UnicodeDecodeError:
        reason, raw = "it is not UTF-8 text, so raw holds its bytes in hex", payload.hex()
    return Reject(reason, _position(_ENCODER.encode(message.metadata)), raw, row)


def _position(metadata: bytes) -> str:
    return "a message" if metadata == b"{}" else f"the message {metadata.decode()}"


@dataclass
class _Origins:
    """A batch's `locate`, which gives each row's metadata as its position."""

    metadata: bytes
    in_payloads: Callable[[int], tuple[str, str | None]] | None
    _lines: list[bytes] = field(default_factory=list)

    def __call__(self, row: int) -> tuple[str, str | None]:
        self._lines = self._lines or self.metadata.split(b"\n")
        return _position(self._lines[row]), self.in_payloads(row)[1] if self.in_payloads else None
