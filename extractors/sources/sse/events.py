"""The WHATWG rules for `text/event-stream`."""

import re
from typing import NamedTuple

from extractors import limits
from extractors.errors import LimitExceeded

_MARK = b"\xef\xbb\xbf"
_MOST_RETRY_DIGITS = 8
_LINES = {b"event": rb"event: ?+(.+)\n", b"id": rb"id: ?+(.*)\n", b"data": rb"data: ?+(.*)\n"}


class Events(NamedTuple):
    types: list[bytes]
    data: list[bytes]
    ids: list[bytes]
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

    def feed(self, block: bytes) -> Events:
        events = Events([], [], [])
        if not block:
            return events
        block, self._after_cr = block.removeprefix(b"\n") if self._after_cr else block, block.endswith(b"\r")
        if b"\r" in block:
            block = block.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        if (start := block.find(b"\n\n") + 2) < (end := block.rfind(b"\n\n") + 2):
            self._read_lines(block[:start], events)
            block = block[end if self._read_alike(block[start:end], events) else start :]
        self._read_lines(block, events)
        return events

    def _read_alike(self, whole: bytes, events: Events) -> bool:
        """Reads whole events at once, if each has the fields of the first, in its order and once each."""
        names = [line.partition(b":")[0] for line in whole[: whole.find(b"\n\n")].split(b"\n")]
        if b"data" not in names or len(_LINES.keys() & names) < len(names) or 0 in whole:
            return False
        pieces, step = re.split(b"(?m)^%b\n" % b"".join(map(_LINES.__getitem__, names)), whole), len(names) + 1
        if any(pieces[::step]):  # what lies between the matches
            return False
        fields = {name: pieces[at::step] for at, name in enumerate(names, 1)}
        count = len(fields[b"data"])
        events.types.extend(fields.get(b"event") or [b"message"] * count)
        events.data.extend(fields[b"data"])
        events.ids.extend(fields.get(b"id") or [self._id] * count)
        self.last_id = self._id = events.ids[-1]
        return True

    def _read_lines(self, block: bytes, events: Events) -> None:
        data, dispatched = self._data, False
        for line in self._lines(block):
            if not line:
                self.last_id = self._id
                if data:
                    events.types.append(self._type or b"message")
                    events.data.append(b"\n".join(data))
                    events.ids.append(self._id)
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
