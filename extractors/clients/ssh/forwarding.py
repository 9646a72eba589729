"""A loopback port that leads to a server behind an SSH host."""

import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any, NamedTuple

from extractors.clients.ssh.login import TIMEOUT_SECONDS, connect, transport_of
from extractors.clients.ssh.settings import TunnelSettings
from extractors.errors import AccessDenied, InvalidConfig, SourceUnavailable
from extractors.runtime.run import Run

if TYPE_CHECKING:
    import paramiko

LOOPBACK = "127.0.0.1"
_COPY_BYTES = 1 << 18


class Endpoint(NamedTuple):
    host: str
    port: int


@contextmanager
def tunnel(settings: TunnelSettings, server: Endpoint, run: Run) -> Iterator[Endpoint | None]:
    """A loopback port that leads to `server`, or None where the settings ask for no tunnel."""
    if settings.ssh_tunnel is None:
        yield None
        return
    import paramiko

    given = {"key_file": settings.ssh_key, "host_key": settings.ssh_host_key}
    hop = settings.ssh_tunnel.model_copy(update={name: value for name, value in given.items() if value})
    target = Endpoint(hop.remote_host or server.host, hop.remote_port or server.port)
    with connect(hop, run) as client:

        def open_channel() -> "paramiko.Channel":
            return transport_of(client).open_channel("direct-tcpip", target, (LOOPBACK, 0), timeout=TIMEOUT_SECONDS)

        try:
            # Opened ahead, because a driver would report only that its connection was closed.
            waiting = [open_channel()]
        except (paramiko.SSHException, EOFError) as error:
            forbidden = getattr(error, "code", None) == paramiko.common.OPEN_FAILED_ADMINISTRATIVELY_PROHIBITED
            raise (AccessDenied if forbidden else SourceUnavailable)(
                f"The SSH host {hop.host} could not forward to {target.host}:{target.port}: {error}."
            ) from error
        try:
            listener = socket.create_server((LOOPBACK, hop.local_port or 0))
        except OSError as error:
            raise InvalidConfig(f"Cannot listen on local_port {hop.local_port}: {error.strerror}.") from error
        _start(_forward, listener, lambda: waiting.pop() if waiting else open_channel())
        try:
            yield Endpoint(*listener.getsockname())
        finally:
            _wake(listener)
            listener.close()


def _forward(listener: socket.socket, open_channel: Callable[[], "paramiko.Channel"]) -> None:
    import paramiko

    with suppress(OSError):  # the listener was closed
        while True:
            near = listener.accept()[0]
            try:
                far = open_channel()
            except (paramiko.SSHException, EOFError):
                near.close()
                continue
            near.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            _start(_carry, near, far)


def _carry(near: socket.socket, far: "paramiko.Channel") -> None:
    """Only this thread writes to the channel, because sshd drops the whole session for a message after a close."""

    def answer() -> None:
        _copy(far, near)
        _wake(near)

    with near:
        answers = _start(answer)
        _copy(near, far)
        with suppress(OSError, EOFError):
            far.close()
        _wake(near)
        answers.join()


def _copy(source: Any, sink: Any) -> None:
    with suppress(OSError, EOFError):  # the driver sees the hang-up, and reports it
        while data := source.recv(_COPY_BYTES):
            sink.sendall(data)


def _wake(connection: socket.socket) -> None:
    """Closing a socket would not wake a thread that waits on it."""
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)


def _start(work: Callable[..., None], *arguments: Any) -> threading.Thread:
    thread = threading.Thread(target=work, args=arguments, daemon=True)
    thread.start()
    return thread
