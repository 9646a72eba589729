"""One WebSocket connection. It drives the library's protocol itself, to take messages by the socket's buffer full."""

import re
import socket
import time
from contextlib import suppress
from typing import Any

from websockets.client import ClientProtocol
from websockets.exceptions import InvalidStatus, InvalidURI, PayloadTooBig
from websockets.extensions.permessage_deflate import enable_client_permessage_deflate
from websockets.frames import DATA_OPCODES, CloseCode
from websockets.protocol import State
from websockets.typing import Subprotocol
from websockets.uri import parse_uri

from extractors import __version__, limits
from extractors.clients.brokers import address_of, connection_error
from extractors.errors import (
    AccessDenied,
    ExtractionError,
    InvalidConfig,
    LimitExceeded,
    RequestRejected,
    SourceNotFound,
    SourceUnavailable,
    shown,
)
from extractors.runtime.network import allowed_addresses
from extractors.runtime.redaction import add_secret
from extractors.runtime.run import Run
from extractors.runtime.streaming import StreamEnded
from extractors.sources.websocket.settings import WebSocketSettings

_READ_BYTES = 1 << 18
_WHOLE_MESSAGES = (0x81, 0x82)  # the first byte of a final text or binary frame that is not compressed
_HEADER = re.compile(r"[\w!#$%&'*+.^`|~-]+: [\t -~]*", re.ASCII)
_STATUSES: dict[int, type[ExtractionError]] = {
    401: AccessDenied,
    403: AccessDenied,
    404: SourceNotFound,
    410: SourceNotFound,
}
_ORDERLY = (CloseCode.NORMAL_CLOSURE, CloseCode.GOING_AWAY, CloseCode.NO_STATUS_RCVD)
_LEAST_SECRET_CHARACTERS = 6


class Connection:
    def __init__(self, settings: WebSocketSettings, run: Run) -> None:
        address_of(settings.url, ("ws", "wss"), run)
        try:
            uri = parse_uri(settings.url)
        except InvalidURI as error:
            raise InvalidConfig(f"URL is not valid: {error.msg}.") from None
        self._settings = settings
        self.where = f"{'wss' if uri.secure else 'ws'}://{uri.host}:{uri.port}{uri.path}"
        self._protocol = ClientProtocol(
            uri,
            extensions=enable_client_permessage_deflate(None),
            subprotocols=[Subprotocol(name) for name in settings.subprotocols] or None,
            max_size=limits.RECORD_BYTES,
        )
        self._request = self._protocol.connect()
        for name, value in self._headers().items():
            self._request.headers.pop(name, None)
            self._request.headers[name] = value
        self._fragments: list[bytes] = []
        self._unread, self._awaited = bytearray(), 0
        self._heard = True
        self._failure: ExtractionError | None = None
        tls = settings.tls_context(run, uri.secure, "wss")
        try:
            host = allowed_addresses(uri.host)[0] if run.hosted else uri.host
            self._socket = socket.create_connection((host, uri.port), settings.connect_timeout)
            self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            self._socket = tls.wrap_socket(self._socket, server_hostname=uri.host) if tls else self._socket
        except OSError as error:
            raise connection_error(error, self.where) from error
        self._pinged = time.monotonic()

    def shake_hands(self) -> list[bytes]:
        """Returns any messages that came with the answer."""
        self._protocol.send_request(self._request)
        deadline, early = time.monotonic() + self._settings.connect_timeout, []
        while self._protocol.state is State.CONNECTING:
            if (left := deadline - time.monotonic()) <= 0:
                raise SourceUnavailable(f"{self.where} did not answer within connect_timeout.")
            early = self.read(left)
            if error := self._protocol.handshake_exc:
                raise self._refusal(error)
        return early

    def send(self, text: str) -> None:
        if self._protocol.state is State.OPEN:
            self._protocol.send_text(text.encode())

    def read(self, seconds: float) -> list[bytes]:
        """Sends what is due, and returns the messages that the next bytes complete."""
        if self._failure:
            raise self._failure
        protocol, settings = self._protocol, self._settings
        try:
            if protocol.state is State.OPEN and settings.ping_interval:
                if self._heard and time.monotonic() - self._pinged >= settings.ping_interval:
                    protocol.send_ping(b"")
                    self._heard, self._pinged = False, time.monotonic()
                seconds = min(seconds, settings.ping_interval, settings.ping_timeout)
            self._flush()
            self._socket.settimeout(seconds)
            try:
                data = self._socket.recv(_READ_BYTES)
            except TimeoutError:
                if not self._heard and time.monotonic() - self._pinged >= settings.ping_timeout:
                    raise SourceUnavailable(f"{self.where} did not answer a ping within ping_timeout.") from None
                return []
        except OSError as error:
            raise connection_error(error, self.where) from error
        self._heard = True
        messages = self._split(data) if data else self._pass_on(b"")
        if protocol.close_rcvd or protocol.parser_exc or not data:
            self._failure = self._ending()  # raised once the messages before it are out
        return messages

    def close(self) -> None:
        if self._protocol.state is State.OPEN:
            self._protocol.send_close(CloseCode.NORMAL_CLOSURE)
        with suppress(OSError):
            self._flush()
        self._socket.close()

    def _flush(self) -> None:
        if data := b"".join(self._protocol.data_to_send()):
            self._socket.settimeout(self._settings.connect_timeout)
            with suppress(ConnectionError):  # what has been received is still read, and then the break shows
                self._socket.sendall(data)

    def _split(self, arrived: bytes) -> list[bytes]:
        """Frames that are a whole, plain message are cut out here. Each other one goes to the library in its turn."""
        protocol, unread = self._protocol, self._unread
        unread += arrived
        while unread and protocol.state is State.CONNECTING:  # by the line, so that it gets no frame with the answer
            self._pass_on(line := bytes(unread[: unread.find(b"\n") + 1 or None]))
            del unread[: len(line)]
        if len(unread) < self._awaited:
            return []
        data, at, messages = bytes(unread), 0, []
        total, is_between_messages, self._awaited = len(data), not self._fragments, 0
        while (start := at + 2) <= total:
            size = data[at + 1]
            if size == 126 and start + 2 <= total:
                start, size = start + 2, data[start] << 8 | data[start + 1]
            elif size == 127 and start + 8 <= total:
                start, size = start + 8, int.from_bytes(data[start : start + 8])
            elif size > 125:
                if size < 128:
                    break
                size = limits.RECORD_BYTES + 1  # a server may not mask
            if (end := start + size) > total and size <= limits.RECORD_BYTES:
                self._awaited = end - at
                break
            if data[at] in _WHOLE_MESSAGES and is_between_messages and end <= total:
                messages.append(data[start:end])
            else:
                messages += self._pass_on(data[at:end])
                is_between_messages = not self._fragments
                if protocol.close_rcvd or protocol.parser_exc:
                    break
            at = end
        del unread[:at]
        return messages

    def _pass_on(self, data: bytes) -> list[bytes]:
        """No bytes stand for the end of the connection."""
        self._protocol.receive_data(data) if data else self._protocol.receive_eof()
        messages = []
        for frame in list[Any](self._protocol.events_received()):
            if getattr(frame, "opcode", None) not in DATA_OPCODES:
                continue
            if frame.fin and not self._fragments:
                messages.append(bytes(frame.data))
                continue
            self._fragments.append(frame.data)
            if frame.fin:
                messages.append(b"".join(self._fragments))
                self._fragments = []
        return messages

    def _headers(self) -> dict[str, str]:
        headers = {"User-Agent": f"extractors/{__version__}"}
        if self._settings.token:
            headers["Authorization"] = f"Bearer {self._settings.token.get_secret_value()}"
        for value in self._settings.headers.values():
            add_secret(value if len(value) >= _LEAST_SECRET_CHARACTERS else None)
        merged = headers | self._settings.headers
        for name, value in merged.items():
            if not _HEADER.fullmatch(f"{name}: {value}"):
                raise InvalidConfig(f"The header {shown(name)} holds a character that a header may not.")
        return merged

    def _refusal(self, error: Exception) -> ExtractionError:
        if not isinstance(error, InvalidStatus):
            return SourceUnavailable(f"{self.where} did not answer as a WebSocket server: {shown(error, 200)}.")
        status = error.response.status_code
        kind = _STATUSES.get(status, SourceUnavailable if status in (408, 429) or status >= 500 else RequestRejected)
        advice = "Check TOKEN and the headers." if kind is AccessDenied else "Check URL."
        return kind(f"{self.where} answered {status} instead of opening a WebSocket. {advice}")

    def _ending(self) -> ExtractionError:
        close, error = self._protocol.close_rcvd, self._protocol.parser_exc
        if isinstance(error, PayloadTooBig):
            return LimitExceeded(f"A message from {self.where} is larger than {limits.RECORD_BYTES // limits.MIB} MiB.")
        if close is None:
            return SourceUnavailable(f"Lost the connection to {self.where}.")
        kind = StreamEnded if close.code in _ORDERLY else SourceUnavailable
        return kind(f"{self.where} closed the connection: {shown(close, 200)}.")
