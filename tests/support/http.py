"""A loopback HTTP server whose answers are functions."""

import json
import socket
import ssl
import subprocess
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, urlsplit

import pytest

FAST_RETRY = {"max_attempts": 3, "initial_delay": 0.001}


@dataclass
class Seen:
    """A request, as the server got it."""

    method: str
    target: str
    headers: Message
    body: bytes
    certificate: dict | None = None

    @property
    def path(self):
        return urlsplit(self.target).path

    @property
    def query(self):
        return dict(parse_qsl(urlsplit(self.target).query, keep_blank_values=True))

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def form(self):
        return dict(parse_qsl(self.body.decode()))


@dataclass
class Reply:
    body: Any = b""
    """Bytes or text; a dict or list, sent as JSON; or an iterator of bytes, sent as they come."""
    status: int = 200
    headers: dict = field(default_factory=dict)
    cut_at: int | None = None
    """Hang up after this many bytes of the body."""


HANG_UP = object()
"""An answer: close the connection without a word."""


class Server:
    def __init__(self, url):
        self.url = url
        self.requests = []
        self._routes = {}

    def route(self, path, *answers):
        """Returns the URL. An answer is a `Reply`, a body, or a function from a `Seen` to either.

        Answers are used in turn, and the last one repeats. A path that ends in `*` matches any rest.
        """
        self._routes[path] = list(answers)
        return self.url + path.removesuffix("*")

    def answer(self, seen):
        self.requests.append(seen)
        prefixes = (path for path in self._routes if path.endswith("*") and seen.path.startswith(path[:-1]))
        answers = self._routes.get(seen.path) or self._routes.get(max(prefixes, key=len, default=None))
        if not answers:
            return Reply("no such route", 404)
        answer = answers.pop(0) if len(answers) > 1 else answers[0]
        answer = answer(seen) if callable(answer) else answer
        return answer if isinstance(answer, Reply) or answer is HANG_UP else Reply(answer)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(ConnectionError, ssl.SSLError):
            super().handle()

    def respond(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        certificate = self.connection.getpeercert() if isinstance(self.connection, ssl.SSLSocket) else None
        reply = self.server.routes.answer(Seen(self.command, self.path, self.headers, body, certificate))
        self.close_connection = reply is HANG_UP or reply.cut_at is not None
        if reply is HANG_UP:
            return
        body, headers = reply.body, {"Date": self.date_time_string()}
        if isinstance(body, dict | list):
            body, headers["Content-Type"] = json.dumps(body), "application/json"
        body = body.encode() if isinstance(body, str) else body
        headers |= {"Content-Length": len(body)} if isinstance(body, bytes) else {"Transfer-Encoding": "chunked"}
        self.send_response_only(reply.status)
        for name, value in (headers | reply.headers).items():
            if value is not None:
                self.send_header(name, str(value))
        self.end_headers()
        if self.command == "HEAD":
            return
        if isinstance(body, bytes):
            self.wfile.write(body[: reply.cut_at])
            return
        if reply.headers.get("Content-Length"):
            self.wfile.writelines(body)
            return
        for block in filter(None, body):
            self.wfile.write(b"%x\r\n%b\r\n" % (len(block), block))
        if reply.cut_at is None:
            self.wfile.write(b"0\r\n\r\n")

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = do_HEAD = respond


class _Listener(ThreadingHTTPServer):
    request_queue_size = 128
    tls = None

    def finish_request(self, connection, address):
        if self.tls is None:
            super().finish_request(connection, address)
            return
        with self.tls.wrap_socket(connection, server_side=True, do_handshake_on_connect=False) as secured:
            try:
                secured.do_handshake()
            except OSError:
                with suppress(OSError):  # closing over unread bytes would reset the connection and lose the alert
                    while socket.socket.recv(secured, 4096):
                        pass
            else:
                super().finish_request(secured, address)


@contextmanager
def http_server(tls=None):
    """`tls` is a server's `ssl.SSLContext`, such as `Certificates.server_context()`."""
    with _Listener(("127.0.0.1", 0), _Handler) as listener:
        listener.tls = tls
        listener.routes = Server(f"{'https' if tls else 'http'}://127.0.0.1:{listener.server_port}")
        threading.Thread(target=listener.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield listener.routes
        finally:
            listener.shutdown()


@pytest.fixture
def server():
    with http_server() as running:
        yield running


@dataclass(frozen=True)
class Certificates:
    """`ca.pem`, and signed by it `server.pem` for 127.0.0.1 and `client.pem`, each with its `.key`."""

    folder: Path

    @classmethod
    def make(cls, folder):
        signed = "-CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1"
        for name, options in {"ca": "-addext keyUsage=keyCertSign", "server": signed, "client": signed}.items():
            command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
            command += f" -subj /CN={name} -keyout {name}.key -out {name}.pem {options}"
            subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
        return cls(folder)

    def __truediv__(self, name):
        return self.folder / name

    def server_context(self, wants_client=False):
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=self / "ca.pem")
        context.load_cert_chain(self / "server.pem", self / "server.key")
        context.verify_mode = ssl.CERT_REQUIRED if wants_client else ssl.CERT_OPTIONAL
        return context


@pytest.fixture(scope="session")
def certificates(tmp_path_factory):
    return Certificates.make(tmp_path_factory.mktemp("certificates"))
