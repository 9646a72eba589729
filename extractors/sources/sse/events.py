"""The WHATWG rules for `text/event-stream`."""

from extractors import limits
from extractors.errors import LimitExceeded

Event = tuple[bytes, bytes, bytes]
"""Its type, its data, and the last event id."""

_MARK = b"\xef\xbb\xbf"
_MOST_RETRY_DIGITS = 8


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

    def feed(self, block: bytes) -> list[Event]:
        events: list[Event] = []
        data, dispatched = self._data, False
        for line in self._lines(block):
            if not line:
                self.last_id = self._id
                if data:
                    events.append((self._type or b"message", b"\n".join(data), self._id))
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
        return events

    def _lines(self, block: bytes) -> list[bytes]:
        if not block:
            return []
        block, self._after_cr = block.removeprefix(b"\n") if self._after_cr else block, block.endswith(b"\r")
        if b"\r" in block:
            block = block.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        *lines, rest = block.split(b"\n")
        if lines:
            lines[0] = b"".join([*self._unfinished, lines[0]])
            lines[0] = lines[0].removeprefix(_MARK) if self._at_start else lines[0]
            self._unfinished, self._at_start = [], False
        if rest:
            self._unfinished.append(rest)
        return lines
