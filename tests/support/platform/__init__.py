"""A stand-in for the ingest platform, on the SDK's own gRPC and REST definitions, for the unmodified client."""

import socket
import socketserver
import threading
from contextlib import ExitStack, contextmanager, suppress

import pytest

from tests.support.platform.grpc_services import grpc_server
from tests.support.platform.rest_services import RestHandler
from tests.support.platform.tenant import Tenant

_HTTP2_PREFACE = b"PRI "


class _Front(socketserver.ThreadingTCPServer):
    """The client speaks both protocols to one port."""

    daemon_threads = True

    def finish_request(self, request, client_address):
        if request.recv(4, socket.MSG_PEEK | socket.MSG_WAITALL) != _HTTP2_PREFACE:
            RestHandler(request, client_address, self)
            return
        with socket.create_connection(("127.0.0.1", self.grpc_port)) as backend:
            threading.Thread(target=_relay, args=(backend, request), daemon=True).start()
            _relay(request, backend)


def _relay(source, target):
    with suppress(OSError):
        while data := source.recv(1 << 16):
            target.sendall(data)
        target.shutdown(socket.SHUT_WR)


@contextmanager
def serving_platform(folder):
    with ExitStack() as stack:
        front = stack.enter_context(_Front(("127.0.0.1", 0), RestHandler))
        front.tenant = Tenant(folder, f"http://127.0.0.1:{front.server_address[1]}/api")
        front.grpc_port = stack.enter_context(grpc_server(front.tenant))
        threading.Thread(target=front.serve_forever, args=(0.02,), daemon=True).start()
        stack.callback(front.shutdown)
        yield front.tenant


@pytest.fixture
def tenant(tmp_path_factory):
    with serving_platform(tmp_path_factory.mktemp("platform")) as served:
        yield served
