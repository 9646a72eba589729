"""Text cut into blocks of whole records, and the way back from a record to its line."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from extractors import limits
from extractors.errors import LimitExceeded
from extractors.formats import stream as streams
from extractors.formats.stream import Stream
from extractors.table.arrays import Bytes, Ints, Mask
from extractors.table.batch import Reject

LF, CR, SPACE, QUOTE = b'\n\r "'


@dataclass
class Block:
    name: str
    data: bytes
    first_line: int = 1

    @property
    def bytes(self) -> Bytes:
        return np.frombuffer(self.data, np.uint8)

    def position(self, offset: int) -> str:
        return f"{self.name} line {self.first_line + int(np.searchsorted(self.breaks, offset))}"

    def reject(self, reason: str, start: int, end: int, row: int) -> Reject:
        return Reject(reason, self.position(start), self.data[start:end].decode(errors="backslashreplace"), row)

    @functools.cached_property
    def breaks(self) -> Ints:
        return np.flatnonzero(is_line_break(self.data))


@dataclass
class Locator:
    """A batch's `locate`. The spans of the rows are worked out only if a row turns out to be bad."""

    block: Block
    find_spans: Callable[[], tuple[Ints, Ints]]

    def __call__(self, row: int) -> tuple[str, str]:
        found = self.block.reject("", int(self._spans[0][row]), int(self._spans[1][row]), row)
        return found.position, found.raw

    @functools.cached_property
    def _spans(self) -> tuple[Ints, Ints]:
        return self.find_spans()


def known_spans(starts: Ints, ends: Ints) -> tuple[Ints, Ints]:
    """With `functools.partial`, a `find_spans` that pickles."""
    return starts, ends


def last_line_end(data: bytes, end: int | None = None) -> int:
    """The offset after the last line break, or 0. A final CR may be half of a CR LF."""
    return data.rfind(b"\n", 0, end) + 1 or data.rfind(b"\r", 0, len(data) - 1 if end is None else end) + 1


def count_line_breaks(data: bytes) -> int:
    return int(np.count_nonzero(is_line_break(data)))


def is_line_break(data: bytes) -> Mask:
    values = np.frombuffer(data, np.uint8)
    breaks: Mask = values == LF
    if CR in data:
        returns = values == CR
        np.greater(returns[:-1], breaks[1:], out=returns[:-1])
        breaks |= returns
    return breaks


def line_blocks(
    stream: Stream, first_line: int = 1, size: int | None = None, find_end: Callable[[bytes], int] = last_line_end
) -> Iterator[Block]:
    """`find_end` gives the end of the last whole record in some bytes, or 0 if it needs more of them."""
    size = wanted = size or streams.CHUNK_BYTES
    rest = b""
    while data := rest + stream.read_about(wanted):
        if len(data) > len(rest) and not stream.is_spent:
            end = find_end(data)
        elif len(data) <= 2 * size:
            end = len(data)
        else:  # a record that even the end of the file does not close is damaged, and takes no more with it
            end = find_end(data + b"\n") or last_line_end(data, size) or len(data)
        if end:
            block = Block(stream.name, data[:end], first_line)
            first_line += count_line_breaks(block.data)
            yield block
        elif len(data) > limits.RECORD_BYTES:
            raise record_too_large(f"{stream.name} line {first_line}")
        rest = data[end:]
        if end and len(rest) > size:
            stream.unread(rest)
            rest = b""
        wanted = size if end else min(len(data), limits.RECORD_BYTES + 1 - len(data))


def record_too_large(position: str) -> LimitExceeded:
    return LimitExceeded(f"The record at {position} is larger than {limits.RECORD_BYTES // limits.MIB} MiB.")
