"""librdkafka's mock cluster. It speaks Kafka's protocol on loopback, and only its C interface can steer it."""

import ctypes
import socket
import socketserver
import struct
import threading
from contextlib import contextmanager, suppress
from ctypes import c_char_p, c_int, c_int16, c_size_t, c_void_p
from pathlib import Path

import confluent_kafka

OFFSET_COMMIT, OFFSET_FETCH, _SASL_HANDSHAKE, _API_VERSIONS, _SASL_AUTHENTICATE = 8, 9, 17, 18, 36


class MockCluster:
    def __init__(self):
        package = Path(confluent_kafka.__file__).parent
        [path] = [*package.parent.glob("confluent_kafka.libs/librdkafka*"), *package.glob(".dylibs/librdkafka*")]
        self._library = ctypes.CDLL(str(path))
        config, problem = self._call("conf_new", result=c_void_p), ctypes.create_string_buffer(512)
        self._call("conf_set", c_void_p(config), b"log_level", b"0", problem, c_size_t(512))
        self._handle = c_void_p(self._call("new", 0, c_void_p(config), problem, c_size_t(512), result=c_void_p))
        self._cluster = c_void_p(self._call("mock_cluster_new", self._handle, 1, result=c_void_p))
        self._call("mock_group_initial_rebalance_delay_ms", self._cluster, 0)
        self.address = self._call("mock_cluster_bootstraps", self._cluster, result=c_char_p).decode()
        assert self.address.startswith("127.0.0.1:")

    def create_topic(self, name, partitions):
        assert not self._call("mock_topic_create", self._cluster, name.encode(), partitions, 1)

    def set_up(self, up):
        """Down, it drops its connections and refuses new ones. It keeps its messages and offsets."""
        assert not self._call("mock_broker_set_up" if up else "mock_broker_set_down", self._cluster, 1)

    def fail_next(self, request, codes):
        errors = (c_int * len(codes))(*codes)
        self._call("mock_push_request_errors_array", self._cluster, c_int16(request), c_size_t(len(codes)), errors)

    @contextmanager
    def behind_gateway(self, tls, user, password):
        """The mock has neither TLS nor SASL, so a gateway speaks both for it. Yields the gateway's address."""
        port = int(self.address.rpartition(":")[2])
        with socketserver.ThreadingTCPServer(("127.0.0.1", 0), _Gateway) as gateway:
            gateway.daemon_threads, gateway.route = True, (tls, f"\0{user}\0{password}".encode(), port)
            threading.Thread(target=gateway.serve_forever, args=(0.01,), daemon=True).start()
            self._call("mock_broker_set_host_port", self._cluster, 1, b"127.0.0.1", gateway.server_address[1])
            try:
                yield f"127.0.0.1:{gateway.server_address[1]}"
            finally:
                gateway.shutdown()

    def close(self):
        self._call("mock_cluster_destroy", self._cluster)
        self._call("destroy", self._handle)

    def _call(self, name, *arguments, result=c_int):
        function = getattr(self._library, f"rd_kafka_{name}")
        function.restype = result
        return function(*arguments)


class _Gateway(socketserver.BaseRequestHandler):
    def handle(self):
        tls, login, port = self.server.route
        with (
            suppress(OSError, struct.error),
            tls.wrap_socket(self.request, server_side=True) as client,
            socket.create_connection(("127.0.0.1", port)) as broker,
        ):
            self._relay(client.makefile("rwb"), broker.makefile("rwb"), login)

    def _relay(self, client, broker, login):
        signed_in = False
        while True:
            request = _read_frame(client)
            kind, version = struct.unpack_from(">hh", request)
            if kind == _SASL_HANDSHAKE:
                answer = request[4:8] + struct.pack(">hih5s", 0, 1, 5, b"PLAIN")
            elif kind == _SASL_AUTHENTICATE:
                signed_in = request.endswith(login)
                answer = request[4:8] + struct.pack(">hh6si", 0 if signed_in else 58, 6, b"denied", 0)
            elif kind == _API_VERSIONS or signed_in:
                _write_frame(broker, request)
                answer = _read_frame(broker)
                if kind == _API_VERSIONS and answer[4:6] == b"\0\0":
                    answer = _offering_sasl(answer, compact=version >= 3)
            else:
                return
            _write_frame(client, answer)


def _offering_sasl(answer, compact):
    count = struct.Struct(">B" if compact else ">i")
    offers = [
        struct.pack(">hhh", kind, 0, newest) for kind, newest in {_SASL_HANDSHAKE: 1, _SASL_AUTHENTICATE: 0}.items()
    ]
    added = b"".join(offer + b"\0" * compact for offer in offers)
    return answer[:6] + count.pack(count.unpack_from(answer, 6)[0] + 2) + added + answer[6 + count.size :]


def _read_frame(file):
    return file.read(struct.unpack(">i", file.read(4))[0])


def _write_frame(file, data):
    file.write(struct.pack(">i", len(data)) + data)
    file.flush()
