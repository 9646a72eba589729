# ruff: noqa: F811
"""At least once, on every broker."""

import json
import signal

import pytest

from extractors.errors import InvalidConfig, MalformedInput, OutputFailed
from extractors.testing import Result
from tests.support.brokers import broker, started  # noqa: F401
from tests.support.servers import wait_until
from tests.support.streams import connected, following, numbered, numbers_in, received, rest_of, take

QUICK_RETURN = {"sqs": {"visibility_timeout": 2, "wait_time_seconds": 1, "receivers": 4}}


def test_every_number_survives_several_kills(broker, tmp_path):
    feed, out, each = broker.feed(), tmp_path / "out", 100
    settings = {"batch_size": 7, "part_megabytes": 1e-4, "part_seconds": 0.2, **QUICK_RETURN.get(feed.source, {})}
    for kill in range(3):
        feed.send(numbered(each, kill * each))
        before = len(numbers_in(out))
        with following(feed, out, **settings) as process:
            wait_until(lambda: len(numbers_in(out)) > before + 10 * kill)  # noqa: B023
        assert process.returncode == -signal.SIGKILL
    feed.send(numbered(1, 3 * each))
    with following(feed, out, **settings) as process:
        wait_until(lambda: set(numbers_in(out)) == set(range(3 * each + 1)))
        process.terminate()
        assert process.wait() == 0
    assert set(Result(out).columns["n"]) == set(range(3 * each + 1))


@pytest.mark.needs_external_server
@pytest.mark.parametrize("source", ["kafka", "rabbitmq", "redis-streams", "mqtt"])
def test_every_number_survives_a_restart_of_the_broker(source, tmp_path):
    broker, out = started(source), tmp_path / "out"
    if source == "kafka" and not broker.mock:
        pytest.skip("an external broker cannot be restarted")
    feed = broker.feed()
    feed.send(numbered(250))
    # The first part ends by size, and the rest is still held when the broker goes.
    settings = {"batch_size": 50, "part_megabytes": 0.0012, "part_seconds": 600}
    with following(feed, out, **settings, reconnect_delay=0.2, max_reconnects=2000) as process:
        wait_until(lambda: numbers_in(out))
        with broker.stopped():
            assert len(numbers_in(out)) < 250
        feed.send(numbered(400, 250))
        wait_until(lambda: process.poll() is not None or set(numbers_in(out)) >= set(range(400)))
        process.terminate()
        assert process.wait() == 0
    with following(feed, out, part_seconds=0.1):
        wait_until(lambda: set(numbers_in(out)) == set(range(650)))


def test_a_failed_output_gives_the_messages_back(broker, tmp_path):
    feed = broker.feed()
    feed.send(numbered(8))
    (tmp_path / "a-file").touch()
    with pytest.raises(OutputFailed):
        take(feed, tmp_path, 8, copy_to=tmp_path / "a-file" / "copies")
    assert rest_of(feed, tmp_path, 8) == list(range(8))


def test_delivered_messages_never_come_again_and_those_past_max_records_do(broker, tmp_path):
    feed = broker.feed()
    feed.send([numbered(2), numbered(2, 2), *numbered(5, 4)])
    assert take(feed, tmp_path, 3).columns["n"] == [0, 1, 2, 3]
    assert rest_of(feed, tmp_path, 5) == [4, 5, 6, 7, 8]


@pytest.mark.parametrize("source", ["kafka", "rabbitmq", "sqs", "redis-streams"])
def test_acknowledge_false_ends_and_leaves_the_source_as_it_was(source, tmp_path):
    feed = started(source).feed()
    feed.send(numbered(30))
    own = {"prefetch_count": 4} if source == "rabbitmq" else {}
    looked = take(feed, tmp_path, None, acknowledge=False, idle_seconds=2, batch_size=10, part_megabytes=1e-5, **own)
    assert (looked.columns["n"], len(looked.tables) > 1) == (list(range(30)), True)
    assert rest_of(feed, tmp_path, 30) == list(range(30))


def test_a_bad_message_is_kept_and_acknowledged_unless_nothing_parses(broker, tmp_path):
    feed = broker.feed()
    feed.send(['{"n": '])
    with pytest.raises(MalformedInput, match="None of the 1 records"):
        take(feed, tmp_path, None, batch_size=1, max_batches=1)
    feed.send(numbered(1))
    result = take(feed, tmp_path, 1)
    assert (result.columns["n"], [reject["raw"] for reject in result.rejects]) == ([0], ['{"n": '])
    feed.send(numbered(1, 1))
    result = take(feed, tmp_path, 1)
    assert (result.columns["n"], result.rejects) == ([1], [])


def test_a_consumer_acknowledges_only_what_it_is_asked_to_and_released_messages_come_again(broker, tmp_path):
    feed = broker.feed()
    feed.send(numbered(4))
    with connected(feed, idle_seconds=1) as consumer:
        first, *others = received(consumer, 4)
        consumer.acknowledge([first.receipt])
        consumer.release([message.receipt for message in others])
        again = received(consumer, 3)
        assert [json.loads(message.payload) for message in again] == numbered(3, 1)
        consumer.acknowledge([again[2].receipt])
        consumer.release([message.receipt for message in again[:2]])
    left = [1, 2, 3] if feed.source == "kafka" else [1, 2]  # an offset cannot pass a message that is not acknowledged
    assert rest_of(feed, tmp_path, len(left)) == left


@pytest.mark.parametrize("source", ["kafka", "rabbitmq", "redis-streams", "mqtt"])
def test_a_certificate_beside_a_plain_address_is_refused(source, tmp_path):
    plain = {"security_protocol": "PLAINTEXT"} if source == "kafka" else {}
    with pytest.raises(InvalidConfig, match="asks for no TLS"):
        take(started(source).feed(), tmp_path, 1, ca_cert="ca.pem", **plain)
