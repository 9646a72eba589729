"""The fast path for small ranges, on which urllib3 spends more time than the store and the parsers together.

It takes only the expected answer: the range, with its length stated. Anything else is left to a full request.
"""

import re
import socket
import weakref
from collections.abc import Mapping
from contextlib import suppress
from urllib.parse import urlsplit

from urllib3.connection import HTTPConnection, HTTPSConnection
from urllib3.exceptions import HTTPError

from extractors.runtime.network import check_host, refuse_link_local

CONNECT_SECONDS, READ_SECONDS = 10, 60
_MOST_BYTES = 1 << 19
_FIRST_BYTES = 1 << 16
_REQUEST = re.compile(r"GET [!-~]+ HTTP/1\.1\r\n(?:[ -~]+\r\n)+\r\n")
_FRAMING = re.compile(rb"\r\n(content-length|transfer-encoding):[ \t]*([^\r]*)")


class SmallReads:
    def __init__(self, endpoint: str, hosted: bool) -> None:
        self._parts, self._hosted = urlsplit(endpoint), hosted
        self._host = self._parts.netloc.rpartition("@")[2]
        self._idle: list[socket.socket] = []
        self._is_understood = True
        weakref.finalize(self, _close_all, self._idle)

    def read(self, path: str, headers: Mapping[str, str], size: int) -> bytes | None:
        lines = [f"{name}: {value}\r\n" for name, value in {"Host": self._host, **headers}.items()]
        request = f"GET {self._parts.path}{path} HTTP/1.1\r\n{''.join(lines)}\r\n"
        is_clean = _REQUEST.fullmatch(request) and request.count("\n") == len(lines) + 2
        if not (self._is_understood and is_clean and size <= _MOST_BYTES):
            return None
        connection = data = None
        try:
            with suppress(OSError, HTTPError, ValueError):
                connection = self._connection()
                connection.sendall(request.encode())
                data = self._answer(connection, size)
        finally:
            if connection and data is None:
                connection.close()
        return data

    def _connection(self) -> socket.socket:
        with suppress(IndexError):
            return self._idle.pop()
        host, kind = self._parts.hostname or "", HTTPSConnection if self._parts.scheme == "https" else HTTPConnection
        check_host(host, self._hosted)
        opener = kind(host, self._parts.port or kind.default_port, timeout=CONNECT_SECONDS)
        try:
            opener.connect()
            if self._hosted:  # a name can resolve to another address the second time
                refuse_link_local(host, opener.sock.getpeername()[0])
            opener.sock.settimeout(READ_SECONDS)
            connection: socket.socket = opener.sock
            opener.sock = None
            return connection
        finally:
            opener.close()

    def _answer(self, connection: socket.socket, size: int) -> bytes | None:
        received = b""
        while (end := received.find(b"\r\n\r\n")) < 0:
            if len(received) > _FIRST_BYTES or not (more := connection.recv(_FIRST_BYTES)):
                return None
            received += more
        head, parts = received[:end].lower(), [received[end + 4 :]]
        if not head.startswith(b"http/1.1 206") or _FRAMING.findall(head) != [(b"content-length", b"%d" % size)]:
            self._is_understood &= head[9:10] in (b"4", b"5")  # after a refusal the next answer may be as expected
            return None
        missing = size - len(parts[0])
        while missing > 0 and (more := connection.recv(missing)):
            parts.append(more)
            missing -= len(more)
        if missing:
            return None
        if b"\r\nconnection: close" in head:
            connection.close()
        else:
            self._idle.append(connection)
        return b"".join(parts)


def _close_all(connections: list[socket.socket]) -> None:
    for connection in connections:
        connection.close()
