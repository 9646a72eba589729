import itertools
import time
from types import SimpleNamespace

import pika
import pytest

from extractors.errors import AccessDenied, InvalidConfig, MalformedInput, SourceNotFound
from extractors.runtime.storage import LocalLocation
from extractors.runtime.streaming import StreamEnded
from extractors.sources.rabbitmq.consumer import RabbitConsumer
from extractors.sources.rabbitmq.queues import traits_of
from tests.support.brokers import READ_ONLY_USER, USER, started
from tests.support.files import T0
from tests.support.relay import relay
from tests.support.servers import wait_until
from tests.support.streams import connected, drain, numbered, received, rest_of, take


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


@pytest.mark.parametrize("limit", [1, 20])
def test_failed_runs_never_exhaust_a_delivery_limit_and_copies_read_as_the_originals(rabbit, tmp_path, limit):
    feed, other = rabbit.feed("quorum", {"x-delivery-limit": limit}), rabbit.feed()
    with rabbit.channel() as channel:
        channel.queue_bind(feed.name, "amq.direct", "pump")
    properties = {"timestamp": T0 // 10**9, "user_id": USER, "headers": {"CC": [other.name], "gain": 0.1}}
    feed.send(numbered(3), exchange="amq.direct", routing_key="pump", **properties)
    for _ in range(limit // 2 * 2 + 2):
        with pytest.raises(MalformedInput):
            take(feed, tmp_path, None, data_format="csv", batch_size=3, max_batches=1)
    assert take(feed, tmp_path, 3).columns == {
        "timestamp": [T0] * 3,
        "n": [0, 1, 2],
        "_exchange": ["amq.direct"] * 3,
        "_routing_key": ["pump"] * 3,
        "_headers.gain": [0.1] * 3,
        "_headers.CC": [f'["{other.name}"]'] * 3,
    }
    assert (rest_of(feed, tmp_path, 0), rabbit.waiting(other.name)) == ([], 0)


def test_short_runs_read_what_was_given_back_in_its_order(rabbit, tmp_path):
    feed = rabbit.feed("quorum")
    feed.send(numbered(60))
    with connected(feed) as consumer:
        consumer.release([message.receipt for message in received(consumer, 40)])
    runs = [take(feed, tmp_path, count).columns["n"] for count in (5, 5, 5, 45)]
    assert [number for numbers in runs for number in numbers] == list(range(60))


def test_a_publishers_delivery_count_is_only_a_header_in_a_classic_queue(rabbit, tmp_path):
    feed = rabbit.feed()
    feed.send(numbered(2), headers={"x-delivery-count": 21})
    feed.send(numbered(2, 2))
    with connected(feed) as consumer:
        consumer.release([message.receipt for message in received(consumer, 4)])
    columns = take(feed, tmp_path, 4).columns
    assert (columns["n"], columns["_headers.x-delivery-count"]) == ([0, 1, 2, 3], [21, 21, None, None])


@pytest.mark.parametrize("limit", [1, 2])
def test_runs_that_keep_crashing_do_not_exhaust_a_delivery_limit(rabbit, tmp_path, limit):
    feed = rabbit.feed("quorum", {"x-delivery-limit": limit})
    feed.send(numbered(3))
    for _ in range(5):
        with relay(rabbit.port) as link, connected(feed, url=link.url(rabbit.url)) as consumer:
            received(consumer, 3)
            link.cut()
    assert sorted(take(feed, tmp_path, 3).columns["n"]) == [0, 1, 2]
    assert rest_of(feed, tmp_path, 0) == []


def test_a_quorum_queue_is_not_looked_at_unless_its_limit_may_be_ignored(rabbit, tmp_path):
    feed = rabbit.feed("quorum", {"x-delivery-limit": 2})
    feed.send(numbered(1))
    for _ in range(2):
        with pytest.raises(InvalidConfig, match="ignore_delivery_limit"):
            take(feed, tmp_path, 1, acknowledge=False)
    assert take(feed, tmp_path, 1, acknowledge=False, ignore_delivery_limit=True).columns["n"] == [0]
    assert take(feed, tmp_path, 1).columns["_headers.x-delivery-count"] == [1]


def test_a_classic_queue_is_looked_at_without_losing_the_connection(rabbit, tmp_path, monkeypatch):
    feed, openings, open_it = rabbit.feed(), [], RabbitConsumer.open
    monkeypatch.setattr(RabbitConsumer, "open", lambda consumer: openings.append(open_it(consumer)))
    feed.send(numbered(3))
    assert (take(feed, tmp_path, 3, acknowledge=False).columns["n"], len(openings)) == ([0, 1, 2], 1)


def test_a_user_who_cannot_put_copies_back_reads_a_quorum_queue_only_if_told_to(rabbit, tmp_path):
    classic, quorum, url = rabbit.feed(), rabbit.feed("quorum"), rabbit.url.replace(USER, READ_ONLY_USER)
    for feed in (classic, quorum):
        feed.send(numbered(1))
    assert take(classic, tmp_path, 1, url=url).columns["n"] == [0]
    with pytest.raises(AccessDenied, match=r"amq\.default"):
        take(quorum, tmp_path, 1, url=url)
    assert take(quorum, tmp_path, 1, url=url, ignore_delivery_limit=True).columns["n"] == [0]


def test_a_full_queue_that_refuses_copies_keeps_the_originals(rabbit, tmp_path, caplog):
    feed = rabbit.feed("quorum", {"x-max-length": 1, "x-overflow": "reject-publish"})
    feed.send(numbered(1))
    with connected(feed) as consumer:
        consumer.release([received(consumer, 1)[0].receipt])
        [again] = received(consumer, 1)
        with rabbit.channel() as channel:
            for _ in range(3):
                channel.basic_publish("", feed.name, b'{"n": 3}')
        wait_until(lambda: rabbit.waiting(feed.name) > 1)
        consumer.release([again.receipt])
    assert "took no copies" in caplog.text
    assert 0 in drain(feed, tmp_path, idle_seconds=2).columns["n"]


def test_what_a_full_queue_would_drop_waits_in_the_spool(rabbit, tmp_path):
    feed = rabbit.feed("quorum", {"x-max-length": 1, "x-overflow": "reject-publish", "x-delivery-limit": 1})
    feed.send(numbered(1))
    with connected(feed) as consumer:
        received(consumer, 1)
        with rabbit.channel() as channel:
            for _ in range(3):
                channel.basic_publish("", feed.name, b'{"n": 3}')
        wait_until(lambda: rabbit.waiting(feed.name) > 1)
    spool = {"spool_dir": tmp_path / "spool"}
    for _ in range(2):
        with pytest.raises(MalformedInput):
            take(feed, tmp_path, None, data_format="csv", batch_size=1, max_batches=1, prefetch_count=1, **spool)
    assert len(list(spool["spool_dir"].iterdir())) == 1
    assert take(feed, tmp_path, 1, **spool).columns["n"] == [0]


@pytest.mark.parametrize("others", [{}, {"x-max-length": 9, "x-overflow": "reject-publish", "x-expires": 10**7}])
def test_a_delivery_limit_of_0_is_refused_before_anything_is_read(rabbit, tmp_path, others):
    feed = rabbit.feed("quorum", {"x-delivery-limit": 0, "x-single-active-consumer": True, **others})
    feed.send(numbered(2))
    with pytest.raises(InvalidConfig, match="x-delivery-limit is 0"):
        take(feed, tmp_path, 1)
    assert take(feed, tmp_path, 2, ignore_delivery_limit=True).columns["n"] == [0, 1]


@pytest.mark.parametrize(("durable", "prefix"), [(True, ""), (False, ""), (False, "long" * 40)])
def test_an_auto_delete_queue_is_refused_and_keeps_its_messages(rabbit, tmp_path, durable, prefix):
    feed = rabbit.feed(auto_delete=True, durable=durable, prefix=prefix)
    feed.send(numbered(3))
    for acknowledge in (False, True):
        with pytest.raises(InvalidConfig, match="allow_auto_delete"):
            take(feed, tmp_path, 1, acknowledge=acknowledge)
    assert take(feed, tmp_path, 3, allow_auto_delete=True, prefetch_count=1).columns["n"] == [0, 1, 2]


def test_a_queue_whose_name_the_broker_cannot_put_in_a_refusal_is_read(rabbit, tmp_path):
    feed = rabbit.feed(prefix="日" * 50)
    feed.send(numbered(3))
    assert take(feed, tmp_path, 3, reconnect=False).columns["n"] == [0, 1, 2]


def test_a_stream_is_refused(rabbit, tmp_path):
    with pytest.raises(InvalidConfig, match="is a stream"):
        drain(rabbit.feed("stream"), tmp_path, idle_seconds=0.2)


def test_asking_about_a_queue_that_has_gone_does_not_make_it(rabbit, tmp_path):
    traits_of(pika.URLParameters(rabbit.url), "gone")
    with pytest.raises(SourceNotFound):
        take(rabbit.feed(), tmp_path, 1, queue="gone")


def test_a_quorum_queue_gets_every_acknowledgment_before_the_run_ends(rabbit, tmp_path):
    feed = rabbit.feed("quorum")
    feed.send(numbered(200))
    with connected(feed, prefetch_count=2) as consumer:
        receipts = [message.receipt for message in received(consumer, 200)]
        consumer.drain()
        consumer.acknowledge(receipts)
    feed.send(numbered(1, 200))
    assert drain(feed, tmp_path, idle_seconds=1).columns["n"] == [200]


def test_other_consumers_that_come_and_go_do_not_keep_a_run_from_ending(rabbit, monkeypatch):
    feed, counts = rabbit.feed("quorum"), itertools.cycle([1, 2])
    feed.send(numbered(1))
    monkeypatch.setattr("extractors.sources.rabbitmq.consumer._MOST_SETTLING_SECONDS", 0.2)
    with connected(feed) as consumer:
        consumer.acknowledge([message.receipt for message in received(consumer, 1)])
        monkeypatch.setattr(RabbitConsumer, "_counts", lambda _: SimpleNamespace(consumer_count=next(counts)))
    assert rabbit.waiting(feed.name) == 0


def test_a_queue_that_another_consumer_has_taken_over_becomes_idle(rabbit, monkeypatch, caplog):
    feed = rabbit.feed(arguments={"x-single-active-consumer": True})
    feed.send(numbered(5))
    monkeypatch.setattr("extractors.sources.rabbitmq.consumer._MOST_SILENT_SECONDS", 0.25)
    with connected(feed, prefetch_count=1) as consumer, rabbit.channel() as other:
        received(consumer, 1)
        other.basic_qos(prefetch_count=1)
        other.basic_consume(feed.name, lambda *_: None)
        waits = [(len(consumer.receive(1, 0.1)), consumer.busy) for _ in range(4)]
    assert waits == [(0, True), (0, True), (0, False), (0, False)]
    assert "holds 3 messages that the broker does not send" in caplog.text


def test_deliveries_of_changing_shapes_keep_their_own_bodies_and_properties(rabbit, tmp_path):
    feed = rabbit.feed()
    sent = [("x" * size, "m" * (number // 5 % 3 + 1)) for number, size in enumerate([0, 1, 9, 9, 140_000, 2, 0] * 9)]
    with rabbit.channel() as channel:
        for body, message_id in sent:
            channel.basic_publish("", feed.name, body, pika.BasicProperties(message_id=message_id))
    columns = take(feed, tmp_path, len(sent), data_format="text").columns
    assert list(zip(columns["line"], columns["_message_id"], strict=True)) == sent


def test_a_pause_while_the_queue_holds_more_is_not_idleness(rabbit, tmp_path, monkeypatch):
    def after_a_pause(consumer, wanted):
        times.append(time.monotonic())
        if len(times) == 1 or times[-1] > times[1] + 2.5:
            subscribe(consumer, wanted)

    feed, times, subscribe = rabbit.feed(), [], RabbitConsumer._subscribe
    feed.send(numbered(4))
    monkeypatch.setattr(RabbitConsumer, "_subscribe", after_a_pause)
    assert drain(feed, tmp_path, prefetch_count=2, idle_seconds=1.5).columns["n"] == [0, 1, 2, 3]


def test_a_stopped_run_writes_what_it_has_fetched_ahead(rabbit):
    feed = rabbit.feed()
    feed.send(numbered(30))
    with connected(feed) as consumer:
        messages = [*consumer.receive(10, 60)]
        assert consumer.drain()
        with pytest.raises(StreamEnded):
            while True:
                messages += consumer.receive(10, 0.1)
        assert (len(messages), rabbit.waiting(feed.name)) == (10, 20)


def test_empty_and_large_bodies_and_headers_too_deep_for_the_client_all_arrive(rabbit, tmp_path, monkeypatch):
    feed, large, deep = rabbit.feed(), "0123456789" * 100_000, {"a": 1}
    for _ in range(80):
        deep = {"a": deep}
    with monkeypatch.context() as patch:
        patch.setattr("pika.data._MAX_FIELD_NESTING_DEPTH", 100)
        feed.send(["deep"], headers=deep)
    feed.send(["", large, "last"])
    columns = take(feed, tmp_path, 4, data_format="text").columns
    assert (columns["line"], columns["_properties"][0][:6]) == (["deep", "", large, "last"], "0x3000")
