"""Brokers on loopback. Each gives out `Feed`s: a fresh topic, queue or stream, and the settings that read it."""

import atexit
import functools
import importlib
import json
import os
import pwd
import socket
import subprocess
import tempfile
import threading
import uuid
import warnings
from collections.abc import Callable
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.support.http import Certificates
from tests.support.servers import accepts, free_port, program, serving, wait_until

USER, PASSWORD = "reader", "broker-password-123"
READ_ONLY_USER = "onlooker"


@dataclass
class Feed:
    source: str
    name: str
    settings: dict
    publish: Callable
    """Takes a list of bytes, and returns once the broker has them."""

    @property
    def convert(self):
        return importlib.import_module(f"extractors.sources.{self.source.replace('-', '_')}").convert

    def send(self, payloads, **options):
        """Each is bytes, text, None, or a value to send as JSON."""
        texts = [json.dumps(item) if isinstance(item, dict | list) else item for item in payloads]
        self.publish([text.encode() if isinstance(text, str) else text for text in texts], **options)


def new_name():
    return f"n{uuid.uuid4().hex[:12]}"


class _Broker:
    """Its data lasts through `stopped()`."""

    def __init__(self):
        self._all, self._running = ExitStack(), ExitStack()
        self.folder = Path(self._all.enter_context(tempfile.TemporaryDirectory(dir="/var/tmp")))
        self.port, self.tls_port = free_port(), free_port()
        self.certificates = Certificates.make(self.folder)

    def __enter__(self):
        try:
            self._prepare()
            self._start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self._running.close()
        self._all.close()

    @contextmanager
    def stopped(self):
        self._process.terminate()
        self._process.wait()
        self._running.close()
        try:
            yield
        finally:
            self._start()

    def _prepare(self):
        pass

    def _serve(self, command, ready, env=None):
        self._process = self._running.enter_context(serving(command, self.folder, ready, env))


class Redis(_Broker):
    def _start(self):
        import redis

        self.url = f"redis://:{PASSWORD}@127.0.0.1:{self.port}/0"
        self.client = redis.Redis.from_url(self.url, protocol=2, decode_responses=True)
        options = f"--bind 127.0.0.1 --port {self.port} --requirepass {PASSWORD} --tls-port {self.tls_port}"
        options += " --tls-cert-file server.pem --tls-key-file server.key --tls-ca-cert-file ca.pem"
        self._serve([program("redis-server"), *options.split()], lambda: accepts(self.port) and self.client.ping())

    def feed(self):
        name = new_name()

        def publish(payloads):
            with self.client.pipeline(transaction=False) as commands:
                for payload in payloads:
                    commands.xadd(name, {"payload": payload})
                commands.execute()

        return Feed("redis-streams", name, {"redis_url": self.url, "stream": name}, publish)


class Mosquitto(_Broker):
    def _prepare(self):
        self.url = f"mqtt://{USER}:{PASSWORD}@127.0.0.1:{self.port}"
        passwords = [program("mosquitto_passwd"), "-c", "-b", "passwords", USER, PASSWORD]
        subprocess.run(passwords, cwd=self.folder, check=True, capture_output=True)
        (self.folder / "m.conf").write_text(
            f"user {pwd.getpwuid(os.getuid()).pw_name}\npassword_file passwords\npersistence true\n"
            f"max_queued_messages 0\nset_tcp_nodelay true\n"
            f"listener {self.port} 127.0.0.1\nlistener {self.tls_port} 127.0.0.1\n"
            "cafile ca.pem\ncertfile server.pem\nkeyfile server.key\nrequire_certificate true\n"
        )

    def _start(self):
        self._serve([program("mosquitto"), "-c", "m.conf"], lambda: accepts(self.port) and accepts(self.tls_port))

    @contextmanager
    def client(self, client_id="", **options):
        from paho.mqtt import client as paho

        client = paho.Client(paho.CallbackAPIVersion.VERSION2, client_id, **options)
        client.username_pw_set(USER, PASSWORD)
        client.max_inflight_messages_set(0)
        client.connect("127.0.0.1", self.port)
        client.socket().setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        client.loop_start()
        try:
            wait_until(client.is_connected)
            yield client
        finally:
            client.disconnect()
            client.loop_stop()

    def feed(self, **options):
        """The session exists already, as after a first run, or the broker would keep nothing for it."""
        name, granted = new_name(), []
        with self.client(name, clean_session=False) as client:
            client.on_subscribe = lambda *answer: granted.append(answer)
            client.subscribe(f"{name}/#", 1)
            wait_until(lambda: granted)

        def publish(payloads, topic="data", qos=1, **options):
            with self.client(protocol=5) as client:
                for start in range(0, len(payloads), 10):  # the broker's own window is 20
                    sent = [client.publish(f"{name}/{topic}", p, qos, **options) for p in payloads[start : start + 10]]
                    sent[-1].wait_for_publish(120)

        return Feed("mqtt", name, {"url": self.url, "topics": f"{name}/#", "client_id": name, **options}, publish)


class RabbitMq(_Broker):
    def _prepare(self):
        self.url = f"amqp://{USER}:{PASSWORD}@127.0.0.1:{self.port}/"
        mapper_port, folder = free_port(), self.folder
        (folder / "plugins").write_text("[].")
        writable = {USER: ".*", READ_ONLY_USER: "^$"}
        definitions = {
            "vhosts": [{"name": "/"}],
            "users": [{"name": name, "password": PASSWORD, "tags": []} for name in writable],
            "permissions": [
                {"user": name, "vhost": "/", "configure": names, "write": names, "read": ".*"}
                for name, names in writable.items()
            ],
        }
        (folder / "users.json").write_text(json.dumps(definitions))
        (folder / "rabbitmq.conf").write_text(
            f"listeners.tcp.1=127.0.0.1:{self.port}\nlisteners.ssl.1=127.0.0.1:{self.tls_port}\n"
            f"load_definitions={folder}/users.json\nssl_options.cacertfile={folder}/ca.pem\n"
            f"ssl_options.certfile={folder}/server.pem\nssl_options.keyfile={folder}/server.key\n"
        )
        self._env = {
            "HOME": str(folder),
            "ERL_EPMD_PORT": str(mapper_port),
            "ERL_EPMD_ADDRESS": "127.0.0.1",
            "RABBITMQ_NODENAME": "t@localhost",
            "RABBITMQ_DIST_PORT": str(free_port()),
            "RABBITMQ_MNESIA_BASE": str(folder / "data"),
            "RABBITMQ_LOG_BASE": str(folder / "logs"),
            "RABBITMQ_ENABLED_PLUGINS_FILE": str(folder / "plugins"),
            "RABBITMQ_CONFIG_FILE": str(folder / "rabbitmq.conf"),
            "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": "-kernel inet_dist_use_interface {127,0,0,1} +sbwt none",
        }
        mapper = [program("epmd"), "-address", "127.0.0.1", "-port", mapper_port]
        self._all.enter_context(serving(mapper, folder, lambda: accepts(mapper_port)))

    def _start(self):
        self._serve([program("rabbitmq-server")], lambda: accepts(self.port) and accepts(self.tls_port), self._env)

    @contextmanager
    def channel(self):
        import pika

        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            connection = pika.BlockingConnection(pika.URLParameters(self.url))
        with connection:
            yield connection.channel()

    def waiting(self, queue):
        with self.channel() as channel:
            return channel.queue_declare(queue, passive=True).method.message_count

    def feed(self, kind="classic", arguments=(), durable=True, auto_delete=False, prefix=""):
        import pika

        name = prefix + new_name()
        with self.channel() as channel:
            arguments = {"x-queue-type": kind, **dict(arguments)}
            channel.queue_declare(name, durable=durable, auto_delete=auto_delete, arguments=arguments)

        def publish(payloads, exchange="", routing_key=name, **properties):
            with self.channel() as channel:
                for number, payload in enumerate(payloads, 1):
                    if number == len(payloads):  # a queue confirms in order
                        channel.confirm_delivery()
                    lasting = pika.BasicProperties(delivery_mode=2, **properties)
                    channel.basic_publish(exchange, routing_key, payload, lasting)

        return Feed("rabbitmq", name, {"url": self.url, "queue": name}, publish)


class Kafka:
    """librdkafka's mock cluster, or the broker that `EXTRACTORS_TEST_KAFKA` names as host:port."""

    def __enter__(self):
        from confluent_kafka import Producer

        from tests.support.mock_kafka import MockCluster

        self.mock = None if os.environ.get("EXTRACTORS_TEST_KAFKA") else MockCluster()
        self.address = self.mock.address if self.mock else os.environ["EXTRACTORS_TEST_KAFKA"]
        self.config = {"bootstrap.servers": self.address, "log_level": 0, "enable.metrics.push": False}
        self._new_producer = lambda: Producer(self.config)
        return self

    def __exit__(self, *_):
        if self.mock:
            self.mock.close()

    @contextmanager
    def stopped(self):
        self.mock.set_up(False)
        try:
            yield
        finally:
            self.mock.set_up(True)

    def committed(self, feed, partitions=1):
        from confluent_kafka import Consumer, TopicPartition

        with closing(Consumer(self.config | {"group.id": feed.name})) as consumer:
            found = consumer.committed([TopicPartition(feed.name, number) for number in range(partitions)], 60)
        return [entry.offset if entry.offset >= 0 else None for entry in found]

    def feed(self, partitions=1):
        from confluent_kafka.admin import AdminClient, NewTopic

        name = new_name()
        if self.mock:
            self.mock.create_topic(name, partitions)
        else:
            admin = AdminClient(self.config)
            admin.create_topics([NewTopic(name, partitions)])[name].result()

        def publish(payloads, **options):
            producer = self._new_producer()
            producer.list_topics(name, 60)
            for number, payload in enumerate(payloads):
                producer.produce(name, payload, **{"partition": number % partitions, **options})
                if number % 50_000 == 49_999:
                    producer.flush(120)
            assert not producer.flush(120)

        settings = {"bootstrap_servers": self.address, "topics": name, "consumer_group": name}
        # The mock makes each later member of a group wait for nearly a whole session.
        return Feed("kafka", name, settings | {"session_timeout": 2 if self.mock else 6}, publish)


class Sqs:
    def __enter__(self):
        from tests.support.aws import moto_server

        self._running = ExitStack()
        folder = self._running.enter_context(tempfile.TemporaryDirectory())
        self.moto = self._running.enter_context(moto_server(folder))
        self.client = self.moto.client("sqs")
        return self

    def __exit__(self, *_):
        self._running.close()

    def counts(self, feed):
        """How many messages are visible, and how many are held."""
        found = self.client.get_queue_attributes(QueueUrl=feed.settings["queue_url"], AttributeNames=["All"])
        return tuple(int(found["Attributes"][f"ApproximateNumberOfMessages{kind}"]) for kind in ("", "NotVisible"))

    def feed(self, fifo=False, **attributes):
        name = new_name() + ".fifo" * fifo
        attributes |= {"FifoQueue": "true", "ContentBasedDeduplication": "true"} if fifo else {}
        url = self.client.create_queue(QueueName=name, Attributes=attributes)["QueueUrl"]

        def publish(payloads, **options):
            entries = [{"Id": str(n), "MessageBody": body.decode(), **options} for n, body in enumerate(payloads)]
            for start in range(0, len(entries), 10):
                assert not self.client.send_message_batch(QueueUrl=url, Entries=entries[start : start + 10]).get(
                    "Failed"
                )

        # With one receiver a standard queue of moto's keeps its order.
        return Feed("sqs", name, {**self.moto.settings, "queue_url": url, "receivers": 1}, publish)


BROKERS = {"kafka": Kafka, "rabbitmq": RabbitMq, "sqs": Sqs, "redis-streams": Redis, "mqtt": Mosquitto}


@functools.cache
def started(source):
    """Once for the process: a fixture that several modules import is set up for each of them."""
    running = ExitStack()
    atexit.register(running.close)
    return running.enter_context(BROKERS[source]())


@pytest.fixture(params=BROKERS)
def broker(request):
    return started(request.param)


@contextmanager
def websocket_server(handler, **options):
    """Yields the URL. `handler` gets each connection, on a thread of its own."""
    from websockets.sync.server import serve

    with serve(handler, "127.0.0.1", 0, close_timeout=1, **options) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"{'wss' if 'ssl' in options else 'ws'}://127.0.0.1:{server.socket.getsockname()[1]}/feed"
