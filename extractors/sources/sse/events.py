"""The WHATWG rules for `text/event-stream`."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from extractors import limits
from extractors.errors import LimitExceeded
from extractors.formats.blocks import LF, SPACE
from extractors.runtime.streaming.messages import packed
from extractors.table import arrays
from extractors.table.arrays import Bytes, Ints

_MARK = b"\xef\xbb\xbf"
_MOST_RETRY_DIGITS = 8
_DEFAULT_TYPE = b"message"


class Events(NamedTuple):
    """Arrays of bytes."""

    types: pa.Array
    data: pa.Array
    ids: pa.Array
    """The last event id, as it stood at each."""


class EventParser:
    """For one connection. An event that the end of the connection cuts short is never given."""

    def __init__(self, last_id: bytes) -> None:
        self.last_id = self._id = last_id
        self.retry_milliseconds: int | None = None
        self._type = b""
        self._data: list[bytes] = []
        self._unfinished: list[bytes] = []
        self._size = 0
        self._at_start, self._after_cr = True, False

    def feed(self, block: bytes) -> Iterator[Events]:
        if not block:
            return
        block, self._after_cr = block.removeprefix(b"\n") if self._after_cr else block, block.endswith(b"\r")
        if b"\r" in block:
            block = block.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        if (start := block.find(b"\n\n") + 2) < (end := block.rfind(b"\n\n") + 2) and 0 not in block:
            yield from self._read_lines(block[:start])
            if events := self._read_at_once(np.frombuffer(block, np.uint8)[start:end]):
                yield events
            block = block[end if events else start :]
        yield from self._read_lines(block)

    def _read_at_once(self, whole: Bytes) -> Events | None:
        """For whole events that have no more than one line of data each, and no field but that, `id` and `event`."""
        ends = np.flatnonzero(whole == LF)
        starts = np.append(0, ends[:-1] + 1)
        firsts, blanks = whole[starts], np.flatnonzero(starts == ends)

        def field(prefix: bytes) -> tuple[Ints, pa.Array]:
            lines = np.flatnonzero(firsts == prefix[0])
            for at in range(1, len(prefix)):
                lines = lines[whole[starts[lines] + at] == prefix[at]]
            begins = starts[lines] + len(prefix)
            return lines, arrays.slices(whole, begins + (whole[begins] == SPACE), ends[lines]).view(pa.binary())

        (data_lines, data), (id_lines, ids), (type_lines, types) = map(field, (b"data:", b"id:", b"event:"))
        numbers = np.searchsorted(blanks, data_lines)  # of the blank line that ends each event
        known = len(data) + len(ids) + len(types) + len(blanks) + np.count_nonzero(firsts == ord(":"))
        if known < len(ends) or not np.diff(numbers).all() or not np.diff(arrays.text_bytes(types)[0]).all():
            return None
        latest_type = np.searchsorted(type_lines, blanks[numbers])
        latest_type[np.append(-1, np.searchsorted(blanks, type_lines))[latest_type] != numbers] = 0  # another event's
        types, ids = pa.concat_arrays([packed([_DEFAULT_TYPE]), types]), pa.concat_arrays([packed([self._id]), ids])
        self.last_id = self._id = ids[-1].as_py()
        return Events(
            arrays.take(types, latest_type), data, arrays.take(ids, np.searchsorted(id_lines, blanks[numbers]))
        )

    def _read_lines(self, block: bytes) -> Iterator[Events]:
        data, dispatched, events = self._data, False, []
        for line in self._lines(block):
            if not line:
                self.last_id = self._id
                if data:
                    events.append((self._type or _DEFAULT_TYPE, b"\n".join(data), self._id))
                    data.clear()
                self._type, dispatched = b"", True
                continue
            name, _, value = line.partition(b":")
            value = value.removeprefix(b" ")
            if name == b"data":
                data.append(value)
            elif name == b"id" and 0 not in value:
                self._id = value
            elif name == b"event":
                self._type = value
            elif name == b"retry" and value.isdigit():
                self.retry_milliseconds = int((value.lstrip(b"0") or b"0")[:_MOST_RETRY_DIGITS])
        if events:
            yield Events(*(packed(list(column)) for column in zip(*events, strict=True)))
        self._size = 0 if dispatched or not (data or self._unfinished) else self._size + len(block)
        if self._size > limits.RECORD_BYTES:
            raise LimitExceeded(f"An event is larger than {limits.RECORD_BYTES // limits.MIB} MiB.")

    def _lines(self, block: bytes) -> list[bytes]:
        *lines, rest = block.split(b"\n")
        if lines:
            lines[0] = b"".join([*self._unfinished, lines[0]])
            lines[0] = lines[0].removeprefix(_MARK) if self._at_start else lines[0]
            self._unfinished, self._at_start = [], False
        if rest:
            self._unfinished.append(rest)
        return lines
