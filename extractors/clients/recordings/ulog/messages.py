"""A ULog file as blocks of whole messages, each of which is a length, a letter for its type, and a body."""

import struct
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from pyulog import ULog

from extractors.clients.recordings.recording import Recording
from extractors.errors import MalformedInput
from extractors.formats import stream as streams
from extractors.table.arrays import Bytes, Ints

HEADER = 3
_FILE_HEADER = 16
_FLAGS = struct.Struct("<2xc8xQ3Q")
_APPENDED = 1


@dataclass(frozen=True)
class Messages:
    data: Bytes
    position: int
    kinds: Bytes
    starts: Ints
    """Of the bodies."""
    sizes: Ints

    def body(self, index: int) -> bytes:
        return self.data[self.starts[index] : self.starts[index] + self.sizes[index]].tobytes()


def blocks(recording: Recording) -> Iterator[Messages]:
    stream = recording.stream
    header = stream.read(_FILE_HEADER)
    if len(header) < _FILE_HEADER or not header.startswith(ULog.HEADER_BYTES):
        raise MalformedInput(f"{recording.name} is not a ULog file, or is cut short in its header.")
    kind, incompatible, *offsets = _FLAGS.unpack(stream.peek(_FLAGS.size).ljust(_FLAGS.size, b"\0"))
    if kind == b"B" and incompatible & ~_APPENDED:
        raise MalformedInput(f"{recording.name} uses features of a newer ULog version.")
    # A crash report is appended wherever the log broke off, so a section may end within a message.
    for end in sorted(filter(None, offsets)) if kind == b"B" and incompatible else ():
        yield from _section(recording, end)
    yield from _section(recording, None)


def _section(recording: Recording, end: int | None) -> Iterator[Messages]:
    stream, rest, is_lost = recording.stream, b"", False
    while more := stream.read(min(streams.CHUNK_BYTES, max(end - stream.position, 0) if end else streams.CHUNK_BYTES)):
        data = rest + more
        while True:
            if is_lost:
                mark = data.find(ULog.SYNC_BYTES)
                is_lost = mark < 0
                data = data[-len(ULog.SYNC_BYTES) :] if is_lost else data[mark + len(ULog.SYNC_BYTES) :]
                if is_lost:
                    break
            position = stream.position - len(data)
            messages, used, is_lost = _whole_messages(data, position)
            yield messages
            data = data[used:]
            if not is_lost:
                break
            reason = "no message starts where one should, so the log is skipped up to its next sync mark"
            recording.damaged(position + used, reason, data[:32])
        rest = data
    if (end is None and rest and not is_lost) or (end is not None and stream.position < end):
        recording.damaged(stream.position - len(rest), raw=rest)


def _whole_messages(data: bytes, position: int) -> tuple[Messages, int, bool]:
    """The messages, how many bytes they take, and whether what follows them is no message."""
    values = np.frombuffer(data, np.uint8)
    bounds = np.array(_walk(data), np.int64)
    heads = bounds[bounds + HEADER <= len(data)]
    kinds = values[heads + 2]
    sizes = np.diff(bounds)[: len(heads)] - HEADER
    bad = np.flatnonzero((kinds < ord("A")) | (kinds > ord("Z")) | (sizes == 0))
    count = int(bad[0]) if len(bad) else int(np.count_nonzero(bounds[1:] <= len(data)))
    messages = Messages(values, position, kinds[:count], heads[:count] + HEADER, sizes[:count])
    return messages, int(bounds[count]), bool(len(bad))


def _walk(data: bytes) -> list[int]:
    """Only the message before it says where a message starts, so this one step is a loop."""
    bounds, position, last = [0], 0, len(data) - HEADER
    add = bounds.append
    while position <= last:
        position += data[position] + data[position + 1] * 256 + 3
        add(position)
    return bounds
