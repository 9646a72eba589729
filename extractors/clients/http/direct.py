"""HTTP/1.1 with no proxy between. httpx's own transport takes twice as long over a request, and copies each body."""

import socket
import ssl
import time
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress

import h11
import httpx

from extractors.limits import MIB
from extractors.runtime import network

_HEAD_BYTES = 1 << 16
_MOST_HEAD_BYTES = 100 << 10
_MOST_IDLE_SECONDS = 5  # after longer, a server or a firewall may be just dropping the connection
_END = h11.EndOfMessage()


class DirectTransport:
    def __init__(
        self, url: httpx.URL, tls: ssl.SSLContext | None, hosted: bool, on_socket: Callable[[socket.socket], None]
    ) -> None:
        self._host, self._port = url.raw_host.decode(), url.port or (443 if tls else 80)
        self._tls, self._hosted, self._on_socket = tls, hosted, on_socket
        self._idle: deque[tuple[socket.socket, float]] = deque()
        self._is_closed = False
        if tls:
            tls.set_alpn_protocols(["http/1.1"])

    def send(self, request: httpx.Request) -> Callable[[], httpx.Response]:
        timeout, protocol = request.extensions["timeout"], h11.Connection(h11.CLIENT, _MOST_HEAD_BYTES)
        try:
            opening = h11.Request(method=request.method, target=request.url.raw_path, headers=request.headers.raw)
            message = protocol.send(opening)
            if request.content:
                message += protocol.send(h11.Data(request.content))
            message += protocol.send(_END)
        except h11.LocalProtocolError as error:
            raise httpx.LocalProtocolError(str(error)) from None
        connection = self._idle_connection() or self._connect(timeout["connect"])
        connection.settimeout(timeout["write"])
        try:
            unsent = memoryview(message)
            while unsent:  # with sendall, the timeout would be for all of it
                unsent = unsent[connection.send(unsent) :]
        except TimeoutError as error:
            connection.close()
            raise httpx.WriteTimeout(str(error)) from None
        except OSError:
            pass  # the server may have said why before it hung up
        connection.settimeout(timeout["read"])
        return _Answer(connection, protocol, self._keep).response

    def close(self) -> None:
        self._is_closed = True
        with suppress(IndexError):
            while True:
                self._idle.pop()[0].close()

    def _keep(self, connection: socket.socket) -> None:
        self._idle.append((connection, time.monotonic()))
        if self._is_closed:
            self.close()

    def _idle_connection(self) -> socket.socket | None:
        with suppress(IndexError):
            while True:
                connection, since = self._idle.pop()
                if time.monotonic() - since < _MOST_IDLE_SECONDS and _is_silent(connection):
                    return connection
                connection.close()
        return None

    def _connect(self, seconds: float) -> socket.socket:
        *others, last = network.allowed_addresses(self._host) if self._hosted else [self._host]
        for address in others:
            with suppress(httpx.TransportError):
                return self._connect_to(address, seconds)
        return self._connect_to(last, seconds)

    def _connect_to(self, address: str, seconds: float) -> socket.socket:
        connection = None
        try:
            connection = socket.create_connection((address, self._port), seconds)
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if self._tls:
                connection = self._tls.wrap_socket(
                    connection, server_hostname=self._host, do_handshake_on_connect=False
                )
            self._on_socket(connection)
            if isinstance(connection, ssl.SSLSocket):
                connection.do_handshake()
        except BaseException as error:
            if connection:
                connection.close()
            if isinstance(error, OSError | UnicodeError):
                raise (httpx.ConnectTimeout if type(error) is TimeoutError else httpx.ConnectError)(
                    str(error)
                ) from None
            raise
        return connection


class _Answer(httpx.SyncByteStream):
    def __init__(
        self, connection: socket.socket, protocol: h11.Connection, keep: Callable[[socket.socket], None]
    ) -> None:
        self._connection, self._protocol, self._keep = connection, protocol, keep
        self._release = weakref.finalize(self, connection.close)  # also if the answer is never asked for
        self._length: int | None = None
        self._is_reusable = False

    def response(self) -> httpx.Response:
        while not isinstance(head := self._event(), h11.Response):
            if head is h11.NEED_DATA:
                if not (data := self._receive(_HEAD_BYTES)):
                    raise httpx.RemoteProtocolError("it hung up without an answer")
                self._protocol.receive_data(data)
            elif head is h11.PAUSED:
                raise httpx.RemoteProtocolError("it switched to a protocol other than HTTP")
        framing = dict(head.headers)
        if b"content-length" in framing and b"transfer-encoding" not in framing and head.status_code not in (204, 304):
            self._length = int(framing[b"content-length"])
        return httpx.Response(head.status_code, headers=head.headers.raw_items(), stream=self)

    def __iter__(self) -> Iterator[bytes]:
        return self._parsed() if self._length is None else self._counted(self._length)

    def close(self) -> None:
        # h11 is not done with a connection if either side has said that it will close it.
        if self._is_reusable and self._protocol.our_state is h11.DONE and self._release.detach():
            self._keep(self._connection)
        self._release()

    def _counted(self, left: int) -> Iterator[bytes]:
        """A body of a stated length needs no parsing."""
        data = self._protocol.trailing_data[0]
        if data:
            yield data[:left]
        left -= len(data)
        while left > 0:
            if not (data := self._receive(min(left, MIB))):
                raise httpx.RemoteProtocolError("its answer was cut short")
            left -= len(data)
            yield data
        self._is_reusable = not left

    def _parsed(self) -> Iterator[bytes]:
        """The chunks that arrive together are handed on together."""
        while True:
            parts = []
            while isinstance(event := self._event(), h11.Data):
                parts.append(event.data)
            if parts:
                yield b"".join(parts)
            if event is not h11.NEED_DATA:
                self._is_reusable = self._protocol.trailing_data == (b"", False)
                return
            self._protocol.receive_data(self._receive(MIB))

    def _event(self) -> object:
        try:
            return self._protocol.next_event()
        except h11.RemoteProtocolError as error:
            raise httpx.RemoteProtocolError(str(error)) from None

    def _receive(self, size: int) -> bytes:
        try:
            return self._connection.recv(size)
        except OSError as error:
            raise (httpx.ReadTimeout if type(error) is TimeoutError else httpx.ReadError)(str(error)) from None


def _is_silent(connection: socket.socket) -> bool:
    """A server that has closed an idle connection, or written to it, takes no more requests on it."""
    try:
        connection.setblocking(False)
        connection.recv(1)
    except OSError as error:
        return isinstance(error, BlockingIOError | ssl.SSLWantReadError)
    return False
