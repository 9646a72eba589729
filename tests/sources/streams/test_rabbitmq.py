import time

import pytest

from extractors.errors import AccessDenied, SourceNotFound
from extractors.runtime.storage import LocalLocation
from tests.support.brokers import started
from tests.support.files import T0
from tests.support.streams import connected, drain, numbered, received, take


@pytest.fixture
def rabbit():
    return started("rabbitmq")


@pytest.mark.parametrize("kind", ["classic", "quorum"])
def test_a_small_prefetch_count_still_gives_one_part_in_order(rabbit, tmp_path, kind):
    feed = rabbit.feed(kind)
    feed.send(numbered(200))
    result = take(feed, tmp_path, 200, type="rabbitmq", prefetch_count=7, batch_size=50, batch_timeout=5.0)
    assert (result.columns["n"], len(result.tables)) == (list(range(200)), 1)
    assert drain(feed, tmp_path, idle_seconds=0.2).table.num_rows == 0


def test_prefetch_count_bounds_what_is_fetched_ahead(rabbit):
    feed = rabbit.feed()
    feed.send(numbered(50))
    with connected(feed, prefetch_count=5) as consumer:
        received(consumer, 1)
        assert rabbit.waiting(feed.name) >= 45


def test_heartbeats_survive_a_slow_write(rabbit, tmp_path, monkeypatch, caplog):
    feed = rabbit.feed()
    feed.send(numbered(3))
    monkeypatch.setattr(LocalLocation, "copy_in", lambda *_: time.sleep(5))
    take(feed, tmp_path, 3, url=f"{rabbit.url}?heartbeat=1", copy_to=tmp_path / "copies")
    assert rabbit.waiting(feed.name) == 0


def test_the_queue_is_bound_and_properties_are_columns(rabbit, tmp_path):
    feed = rabbit.feed()
    drain(feed, tmp_path, exchange="amq.topic", routing_key=f"{feed.name}.*", idle_seconds=0.01)
    properties = {"timestamp": T0 // 10**9, "message_id": "m1", "headers": {"site": "b", "try": {"count": 2}}}
    feed.send(numbered(1), exchange="amq.topic", routing_key=f"{feed.name}.a", **properties)
    assert take(feed, tmp_path, 1).columns == {
        "timestamp": [T0],
        "n": [0],
        "_exchange": ["amq.topic"],
        "_routing_key": [f"{feed.name}.a"],
        "_message_id": ["m1"],
        "_headers.site": ["b"],
        "_headers.try.count": [2],
    }


def test_tls_trusts_only_what_it_is_told_to(rabbit, tmp_path):
    feed, files = rabbit.feed(), rabbit.certificates
    feed.send(numbered(1))
    url = rabbit.url.replace("amqp:", "amqps:").replace(str(rabbit.port), str(rabbit.tls_port))
    with pytest.raises(AccessDenied, match="ca_cert"):
        take(feed, tmp_path, 1, url=url)
    own = {"client_cert": files / "client.pem", "client_key": files / "client.key"}
    assert take(feed, tmp_path, 1, url=url, ca_cert=files / "ca.pem", **own).columns["n"] == [0]


def test_a_queue_that_is_missing_or_deleted_is_not_found(rabbit, tmp_path):
    feed = rabbit.feed()
    feed.send(numbered(1))
    with connected(feed, reconnect_delay=0) as consumer:
        received(consumer, 1)
        with rabbit.channel() as channel:
            channel.queue_delete(feed.name)
        with pytest.raises(SourceNotFound, match=feed.name):
            received(consumer, 1)


@pytest.mark.parametrize("limit", [{"max_records": 30}, {"max_batches": 1, "batch_size": 1}])
def test_short_runs_do_not_wear_out_a_quorum_queues_delivery_limit(rabbit, tmp_path, limit):
    feed = rabbit.feed("quorum", {"x-delivery-limit": 3})
    feed.send([numbered(30, 30 * index) for index in range(8)])
    runs = [take(feed, tmp_path, None, idle_seconds=30, **limit).columns["n"] for _ in range(8)]
    assert sorted(number for numbers in runs for number in numbers) == list(range(240))


def test_messages_near_the_delivery_limit_are_pointed_out(rabbit, tmp_path, caplog):
    feed = rabbit.feed("quorum")
    feed.send(numbered(1))
    with connected(feed) as consumer:
        for _ in range(10):
            consumer.release([received(consumer, 1)[0].receipt])
    assert "delivery limit" not in caplog.text
    take(feed, tmp_path, 1)
    assert "delivery limit" in caplog.text
