"""A loopback relay in front of a test server, which counts what the server sends and can drop the connection."""

import socket
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field


@dataclass
class Relay:
    port: int
    server_port: int
    received: int = 0
    ends: list = field(default_factory=list)

    def cut(self):
        _shut(self.ends)

    def url(self, url):
        return url.replace(f":{self.server_port}/", f":{self.port}/")


def _shut(ends):
    for end in ends:
        with suppress(OSError):
            end.shutdown(socket.SHUT_RDWR)


@contextmanager
def relay(server_port, cut_after=float("inf")):
    def copy(source, sink, counted):
        with suppress(OSError):
            while data := source.recv(16384):
                state.received += len(data) * counted
                if counted and state.received > cut_after:
                    break
                sink.sendall(data)
        _shut((source, sink))
        source.close()

    def accept():
        with suppress(OSError):
            while True:
                near = listener.accept()[0]
                far = socket.create_connection(("127.0.0.1", server_port))
                state.ends += near, far
                for arguments in ((near, far, False), (far, near, True)):
                    arguments[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=copy, args=arguments, daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        state = Relay(listener.getsockname()[1], server_port)
        threading.Thread(target=accept, daemon=True).start()
        try:
            yield state
        finally:
            listener.shutdown(socket.SHUT_RDWR)
