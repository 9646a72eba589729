# ruff: noqa: F811
import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from confluent_kafka import Consumer, KafkaError, TopicPartition

from extractors.errors import AccessDenied, InvalidConfig, SourceNotFound, SourceUnavailable
from extractors.testing import run
from tests.support.brokers import PASSWORD, USER, Kafka, started
from tests.support.files import ROOT, SECOND, T0
from tests.support.http import certificates  # noqa: F401
from tests.support.manual import command
from tests.support.mock_kafka import OFFSET_COMMIT, OFFSET_FETCH
from tests.support.servers import free_port, wait_until
from tests.support.streams import connected, drain, following, numbered, numbers_in, received, take


@pytest.fixture
def kafka():
    return started("kafka")


@pytest.fixture
def own_mock(monkeypatch):
    monkeypatch.delenv("EXTRACTORS_TEST_KAFKA", raising=False)
    with Kafka() as broker:
        yield broker


def test_topic_key_offset_and_headers_are_columns_and_tags_and_a_tombstone_is_a_row(kafka, tmp_path):
    feed = kafka.feed()
    feed.send([{"n": 0}], key="007", timestamp=T0 // 10**6, headers=[("site", "b"), ("hop", "1"), ("hop", b"\xff")])
    feed.send([None], key=b"\x80\x01", timestamp=T0 // 10**6 + 1000)
    result = take(feed, tmp_path, 2, tag_columns="pump=_key,site=_headers.site")
    assert result.columns == {
        "timestamp": [T0, T0 + SECOND],
        "n": [0, None],
        "_topic": [feed.name] * 2,
        "_partition": [0, 0],
        "_offset": [0, 1],
        "_key": ["007", "0x8001"],
        "_headers.site": ["b", None],
        "_headers.hop": ['["1","0xff"]', None],
        "_tombstone": [None, 1],
    }
    assert result.manifest[0]["tagColumns"] == {"_topic": "_topic", "pump": "_key", "site": "_headers.site"}


def test_a_pycharter_job_reads_two_topics_and_commits_each_partition(kafka, tmp_path):
    first, second = kafka.feed(partitions=3), kafka.feed()
    first.send(numbered(7))
    second.send(numbered(2, 7))
    job = {"type": "kafka", "topics": [first.name, second.name], "bootstrap_servers": "${BROKERS}"}
    job |= {"consumer_group": first.name, "auto_offset_reset": "earliest", "batch_size": 4, "batch_timeout": 2.0}
    result = run(first.convert, tmp_path, **job, vars={"BROKERS": kafka.address}, idle_seconds=60, max_records=9)
    assert (sorted(result.columns["n"]), kafka.committed(first, 3)) == (list(range(9)), [3, 2, 2])


def test_a_nodestream_job_takes_max_records_as_its_batch_and_flushes_at_poll_timeout(kafka, tmp_path):
    feed, out = kafka.feed(), tmp_path / "out"
    feed.send(numbered(5))
    arguments = {"connector": "kafka", "record_format": "json", "topic_name": feed.name, "group_id": feed.name}
    arguments |= {"bootstrap_servers": [kafka.address], "offset_reset": "earliest", "security_protocol": "PLAINTEXT"}
    arguments |= {"max_records": 2, "poll_timeout": 1, "part_seconds": 900}
    feed.settings = {"implementation": "nodestream.pipeline.extractors.streams:StreamExtractor", "arguments": arguments}
    with following(feed, out):
        wait_until(lambda: kafka.committed(feed) == [5])
    assert numbers_in(out) == list(range(5))


def test_a_nodestream_jobs_max_records_and_offset_reset(kafka, tmp_path):
    def numbers(name, **arguments):
        arguments |= {"connector": "kafka", "topic_name": feed.name, "bootstrap_servers": [kafka.address]}
        job = {"implementation": "nodestream.pipeline.extractors.streams:StreamExtractor", "arguments": arguments}
        return run(feed.convert, tmp_path / name, **job, acknowledge=False, max_batches=2, idle_seconds=0.5).table

    feed = kafka.feed()
    feed.send(numbered(5))
    assert numbers("a", max_records=2)["n"].to_pylist() == [0, 1, 2, 3]
    assert numbers("b", offset_reset="latest").num_rows == 0


def test_latest_skips_nothing_between_runs_and_joining_is_not_idleness(kafka, tmp_path):
    feed = kafka.feed(partitions=2)
    feed.send(numbered(3))
    assert drain(feed, tmp_path, auto_offset_reset="latest", acknowledge=False).table.num_rows == 0
    assert kafka.committed(feed, 2) == [None, None]
    assert drain(feed, tmp_path, auto_offset_reset="latest").table.num_rows == 0
    assert kafka.committed(feed, 2) == [2, 1]
    feed.send(numbered(2, 3))
    assert sorted(drain(feed, tmp_path, auto_offset_reset="latest", idle_seconds=0.01).columns["n"]) == [3, 4]


def test_a_rebalance_loses_nothing_and_commits_only_partitions_that_are_still_owned(kafka):
    feed = kafka.feed(partitions=2)
    feed.send(numbered(6))
    with connected(feed) as first, connected(feed) as second, ThreadPoolExecutor() as pool:
        held = received(first, 6)
        taken_over = pool.submit(received, second, 3)
        while not taken_over.done():
            assert not first.receive(10, 0.1), "it read again what it holds"
        first.acknowledge([message.receipt for message in held])
        [moved] = {message.metadata["_partition"] for message in taken_over.result()}
        assert kafka.committed(feed, 2) == [None if partition == moved else 3 for partition in range(2)]
        assert [json.loads(message.payload)["n"] for message in taken_over.result()] == list(range(moved, 6, 2))


def test_shards_read_disjoint_partitions(kafka, tmp_path):
    feed = kafka.feed(partitions=24)
    feed.send(numbered(24))
    shares = [drain(feed, tmp_path, shard=f"{index}/2", idle_seconds=0.05).columns["n"] for index in range(2)]
    assert (sorted(shares[0] + shares[1]), kafka.committed(feed, 24)) == (list(range(24)), [1] * 24)


def test_a_failed_commit_is_retried_and_then_reported(own_mock, tmp_path):
    feed, refusal = own_mock.feed(), [KafkaError.INVALID_COMMIT_OFFSET_SIZE]
    feed.send(numbered(2))
    job = {**feed.settings, "max_records": 1, "reconnect_delay": 0, "max_reconnects": 2}
    own_mock.mock.fail_next(OFFSET_COMMIT, refusal * 2)
    run(feed.convert, tmp_path, **job)
    own_mock.mock.fail_next(OFFSET_COMMIT, refusal * 3)
    with pytest.raises(SourceUnavailable, match="Could not acknowledge 1 messages"):
        run(feed.convert, tmp_path, **job)
    assert (numbers_in(tmp_path), own_mock.committed(feed)) == ([0, 1], [1])


def test_offsets_that_cannot_be_read_on_joining_are_asked_for_again(own_mock, tmp_path):
    feed = own_mock.feed()
    feed.send(numbered(2))
    own_mock.mock.fail_next(OFFSET_FETCH, [KafkaError.UNKNOWN] * 2)
    assert (take(feed, tmp_path, 2, reconnect_delay=0).columns["n"], own_mock.committed(feed)) == ([0, 1], [2])


def test_an_offset_that_is_no_longer_in_the_log_is_a_gap(kafka, tmp_path, caplog):
    feed = kafka.feed()
    feed.send(numbered(2))
    other = Consumer(kafka.config | {"group.id": feed.name})
    other.commit(offsets=[TopicPartition(feed.name, 0, 50)], asynchronous=False)
    other.close()
    assert take(feed, tmp_path, 2).columns["n"] == [0, 1]
    assert "Gap: the group's offset is no longer in the log" in caplog.text


def test_sasl_over_tls(own_mock, certificates, tmp_path):
    feed = own_mock.feed()
    feed.send(numbered(2))
    with own_mock.mock.behind_gateway(certificates.server_context(wants_client=True), USER, PASSWORD) as address:
        feed.settings |= {"bootstrap_servers": address, "security_protocol": "SASL_SSL", "sasl_mechanism": "PLAIN"}
        feed.settings |= {"sasl_username": USER, "sasl_password": PASSWORD, "ssl_cafile": certificates / "ca.pem"}
        feed.settings |= {
            "client_cert": certificates / "client.pem",
            "client_key": (certificates / "client.key").read_text(),
        }
        assert take(feed, tmp_path, 2).columns["n"] == [0, 1]
        with pytest.raises(AccessDenied, match="denied"):
            take(feed, tmp_path, 2, sasl_password="another", connect_timeout=60)
        with pytest.raises(AccessDenied, match="certificate verify failed"):
            take(feed, tmp_path, 2, ssl_cafile=certificates / "client.pem", connect_timeout=60)


@pytest.mark.parametrize("mechanism", ["scram-sha-256", "SCRAM-SHA-512"])
def test_the_client_library_has_scram_and_is_told_to_use_it(mechanism, tmp_path, kafka, monkeypatch):
    asked = []
    monkeypatch.setattr("confluent_kafka.Consumer", lambda config: asked.append(config) or Consumer(config))
    login = {"sasl_username": USER, "sasl_password": PASSWORD, "security_protocol": "SASL_PLAINTEXT"}
    nobody = {"bootstrap_servers": f"127.0.0.1:{free_port()}", "connect_timeout": 0.1}
    with pytest.raises(SourceUnavailable, match="Cannot reach"):  # a mechanism that it lacks is InvalidConfig
        drain(kafka.feed(), tmp_path, sasl_mechanism=mechanism, **login, **nobody)
    assert [config["sasl.mechanism"] for config in asked] == [mechanism.upper()]


def test_a_missing_topic_or_half_a_login_is_refused(kafka, tmp_path):
    feed = kafka.feed()
    with pytest.raises(SourceNotFound, match=f"Did you mean '{feed.name}'"):
        drain(feed, tmp_path, topics=f"{feed.name}s")
    with pytest.raises(InvalidConfig, match="go together"):
        drain(feed, tmp_path, sasl_username=USER)


def test_the_manuals_command(kafka, tmp_path):
    pumps, valves = kafka.feed(), kafka.feed()
    pumps.send(numbered(1))
    valves.send(numbered(1, 1))
    ours = {"broker:9092": kafka.address, "pumps,valves": f"{pumps.name},{valves.name}"}
    ours["archive"] = f"{pumps.name} --max-records 2"
    command("docs/streams.md", "run kafka").swap(ours).shell(tmp_path)
    assert (sorted(numbers_in(tmp_path / "out")), kafka.committed(pumps)) == ([0, 1], [1])


def test_the_example(kafka, tmp_path):
    feed = kafka.feed()
    feed.send([{"time": "2024-05-14T08:00:00Z", "psi": 14.5}], key="p1")
    values = {"PLANT_BROKERS": kafka.address, "PLANT_TOPIC": feed.name}
    result = run(feed.convert, tmp_path, config=ROOT / "docs/examples/kafka.yaml", vars=values, max_records=1)
    assert result.columns == {"timestamp": [T0], "psi": [14.5], "_topic": [feed.name], "_key": ["p1"]}
