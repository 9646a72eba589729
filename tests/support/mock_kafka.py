"""librdkafka's mock cluster. It speaks Kafka's protocol on loopback, and only its C interface can steer it."""

import ctypes
from ctypes import c_char_p, c_int, c_int16, c_size_t, c_void_p
from pathlib import Path

import confluent_kafka

OFFSET_COMMIT, FETCH = 8, 1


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

    def close(self):
        self._call("mock_cluster_destroy", self._cluster)
        self._call("destroy", self._handle)

    def _call(self, name, *arguments, result=c_int):
        function = getattr(self._library, f"rd_kafka_{name}")
        function.restype = result
        return function(*arguments)
