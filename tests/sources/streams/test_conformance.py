# ruff: noqa: F811
import json

import pytest

from extractors.sources import sse, websocket
from extractors.testing import AuthConformance, NetworkConformance, Subject
from tests.support.brokers import PASSWORD, started, websocket_server
from tests.support.files import SECOND, T0
from tests.support.http import Reply, server  # noqa: F401
from tests.support.servers import free_port
from tests.support.stores import s3_server  # noqa: F401

RECORDS = [{"time": f"2024-05-14T08:00:0{n}Z", "psi": 14.5 + n, "valve": f"0{n}"} for n in range(3)]
EXPECTED = {"timestamp": [T0, T0 + SECOND, T0 + 2 * SECOND], "psi": [14.5, 15.5, 16.5], "valve": ["00", "01", "02"]}
BROKEN = {"timestamp_column": "no such column"}
WRONG = "a-wrong-password"


def queue_subject(source, unreachable, denied=None, **more):
    broker = started(source)
    feed = broker.feed()
    feed.send(RECORDS)
    return Subject(
        feed.convert,
        {**feed.settings, "batch_size": 3, "max_batches": 1, "batch_timeout": 120, "idle_seconds": 120},
        EXPECTED,
        empty=lambda: {**broker.feed().settings, "idle_seconds": 0.2},
        broken=BROKEN,
        unreachable=unreachable,
        denied=denied,
        secrets=[PASSWORD, WRONG],
        **{"hosted": {"acknowledge": False}, **more},
    )


def by_url(source, key="url", **more):
    broker = started(source)
    unreachable = {key: broker.url.replace(str(broker.port), str(free_port()))}
    return queue_subject(source, unreachable, {key: broker.url.replace(PASSWORD, WRONG)}, **more)


class TestKafka(NetworkConformance):
    @pytest.fixture
    def subject(self):
        return queue_subject("kafka", {"bootstrap_servers": f"127.0.0.1:{free_port()}", "connect_timeout": 0.3})


class TestSqs(NetworkConformance):
    @pytest.fixture
    def subject(self):
        return queue_subject("sqs", {"endpoint_url": f"http://127.0.0.1:{free_port()}", "max_attempts": 1})


class TestRabbitMq(AuthConformance):
    @pytest.fixture
    def subject(self):
        return by_url("rabbitmq")


class TestRedisStreams(AuthConformance):
    @pytest.fixture
    def subject(self):
        return by_url("redis-streams", "redis_url")


class TestMqtt(AuthConformance):
    @pytest.fixture
    def subject(self, s3_server):
        copied = {"copy_to": s3_server.url(s3_server.new_bucket(), "parts"), "store_credentials": s3_server.credentials}
        return by_url("mqtt", hosted=copied)


def feed_subject(convert, url, empty_url):
    return Subject(
        convert,
        {"url": url, "token": PASSWORD, "reconnect": False, "idle_seconds": 120},
        EXPECTED,
        empty={"url": empty_url},
        broken=BROKEN,
        unreachable={"url": f"{url.partition(':')[0]}://127.0.0.1:{free_port()}/"},
        denied={"token": WRONG},
        secrets=[PASSWORD, WRONG],
    )


class TestSse(AuthConformance):
    @pytest.fixture
    def subject(self, server):
        def events(request):
            body = "".join(f"data: {json.dumps(record)}\n\n" for record in RECORDS if not request.query)
            allowed = request.headers["Authorization"] == f"Bearer {PASSWORD}"
            return Reply(body, headers={"Content-Type": "text/event-stream"}) if allowed else Reply(status=401)

        url = server.route("/events", events)
        return feed_subject(sse.convert, url, f"{url}?empty=1")


class TestWebSocket(AuthConformance):
    @pytest.fixture
    def subject(self):
        def check(connection, request):
            return None if request.headers["Authorization"] == f"Bearer {PASSWORD}" else connection.respond(401, "no")

        def send(connection):
            for record in () if "empty" in connection.request.path else RECORDS:
                connection.send(json.dumps(record))

        with websocket_server(send, process_request=check) as url:
            yield feed_subject(websocket.convert, url, f"{url}?empty=1")
