import time

import pytest

import extractors
from extractors.errors import AccessDenied, RequestRejected
from tests.support.brokers import started
from tests.support.files import T0
from tests.support.servers import wait_until
from tests.support.streams import connected, drain, numbered, received, take


@pytest.fixture
def redis():
    return started("redis-streams")


def test_fields_are_columns_unless_one_is_the_payload(redis, tmp_path):
    feed, first = redis.feed(), T0 // 10**6
    redis.client.execute_command("XADD", feed.name, f"{first}-0", "n", "0", "code", "007", "raw", b"\xff", "n", 'a"')
    redis.client.xadd(feed.name, {"site": "b", "body": '{"n": 1.5}'}, f"{first}-1")
    assert take(feed, tmp_path, 2, type="redis_streams", payload_field="body", block_ms=50, count=1).columns == {
        "timestamp": [T0, T0],
        "n": [0, 1.5],
        "n_2": ['a"', None],
        "code": ["007", None],
        "raw": ["0xff", None],
        "_entry_id": [f"{first}-0", f"{first}-1"],
        "_fields.site": [None, "b"],
    }


def test_ids_that_the_producer_numbers_itself_are_no_time(redis, tmp_path):
    feed, before = redis.feed(), time.time_ns()
    ids = ["7-1", f"{T0 // 10**6}-{2**64 - 1}", f"{2**63}-0", f"{2**64 - 1}-0"]
    for entry_id in ids:
        redis.client.xadd(feed.name, {"payload": "{}"}, entry_id)
    columns = take(feed, tmp_path, 4).columns
    assert columns["_entry_id"] == ids
    assert [min(stamp, before) for stamp in columns["timestamp"]] == [before, T0, before, before]


def test_a_new_group_starts_after_starting_id(redis, tmp_path):
    feed = redis.feed()
    ids = [redis.client.xadd(feed.name, record) for record in numbered(3)]
    assert drain(feed, tmp_path, starting_id=ids[0], consumer_group="a").columns["n"] == [1, 2]
    assert drain(feed, tmp_path, starting_id="$", consumer_group="b", acknowledge=False).table.num_rows == 0
    assert [group["name"] for group in redis.client.xinfo_groups(feed.name)] == ["a"]
    assert drain(feed, tmp_path, starting_id="$", consumer_group="b").table.num_rows == 0
    feed.send(numbered(1, 3))
    assert drain(feed, tmp_path, starting_id="$", consumer_group="b").columns["n"] == [3]


def test_the_pending_entries_of_a_dead_consumer_are_taken_over(redis, tmp_path):
    feed = redis.feed()
    feed.send(numbered(5))
    redis.client.xgroup_create(feed.name, "extractors", "0")
    [(_, pending)] = redis.client.xreadgroup("extractors", "dead", {feed.name: ">"}, count=3)
    assert drain(feed, tmp_path, acknowledge=False).columns["n"] == [0, 1, 2, 3, 4]
    assert drain(feed, tmp_path, claim_idle_seconds=900).columns["n"] == [3, 4]
    redis.client.xdel(feed.name, pending[1][0])
    assert drain(feed, tmp_path, claim_idle_seconds=0.1, consumer_name="heir").columns["n"] == [0, 2]
    assert redis.client.xpending(feed.name, "extractors")["pending"] == 0


def test_entries_that_were_trimmed_unread_are_a_gap(redis, tmp_path, caplog):
    feed = redis.feed()
    feed.send(numbered(6))
    take(feed, tmp_path, 1)
    redis.client.xtrim(feed.name, 2, approximate=False)
    assert take(feed, tmp_path, 2).columns["n"] == [4, 5]
    assert "Gap: 3 entries were trimmed" in caplog.text


def test_entries_that_are_trimmed_in_mid_run_are_a_gap_unless_they_are_held(redis, caplog):
    feed = redis.feed()
    feed.send(numbered(6))
    with connected(feed) as consumer:
        received(consumer, 2)
        redis.client.xtrim(feed.name, 1, approximate=False)
        time.sleep(1.1)
        assert [message.payload for message in received(consumer, 1)] == [b'{"n": 5}']
    assert [line for line in caplog.messages if "Gap" in line] == [
        "Gap: 3 entries were trimmed from the stream before the group had read them."
    ]


def test_what_live_consumers_hold_does_not_keep_a_run_from_ending(redis, tmp_path, caplog):
    feed = redis.feed()
    feed.send(numbered(101))
    redis.client.xgroup_create(feed.name, "extractors", "0")
    redis.client.xreadgroup("extractors", "alive", {feed.name: ">"}, count=100)
    caplog.set_level("INFO")
    result = drain(feed, tmp_path, batch_size=1, idle_seconds=1.5, max_seconds=50, claim_idle_seconds=900)
    assert (result.columns["n"], "IDLE_SECONDS" in caplog.text) == ([100], True)


def test_held_entries_are_kept_from_looking_forgotten(redis):
    feed = redis.feed()
    feed.send(numbered(1))
    with connected(feed, claim_idle_seconds=0.15, consumer_name="slow") as consumer:
        received(consumer, 1)
        time.sleep(0.5)
        pending = lambda: redis.client.xpending_range(feed.name, "extractors", "-", "+", 1, "slow")[0]  # noqa: E731
        assert wait_until(lambda: pending()["time_since_delivered"] < 150)


def test_tls_and_a_key_of_another_kind(redis, tmp_path):
    feed, files = redis.feed(), redis.certificates
    feed.send(numbered(1))
    url = redis.url.replace("redis:", "rediss:").replace(str(redis.port), str(redis.tls_port))
    with pytest.raises(AccessDenied, match="ca_cert"):
        take(feed, tmp_path, 1, redis_url=url)
    own = {"client_cert": files / "client.pem", "client_key": files / "client.key"}
    assert take(feed, tmp_path, 1, redis_url=url, ca_cert=files / "ca.pem", **own).columns["n"] == [0]
    redis.client.set("plain", "1")
    with pytest.raises(RequestRejected, match="WRONGTYPE"):
        drain(feed, tmp_path, stream="plain")


def test_a_reader_keeps_the_time_column_through_a_batch_without_it(redis):
    feed = redis.feed()
    feed.send([{"at": T0, "n": 0}])
    redis.client.xadd(feed.name, {"payload": '{"n": 1}'}, "4000000000000-0")
    job = {**feed.settings, "timestamp_column": "at", "batch_size": 1, "max_records": 2, "idle_seconds": 120}
    with extractors.create({"type": "redis-streams", **job}) as reader:
        assert [row["timestamp"] for rows in reader.records() for row in rows] == [T0, 4 * 10**18]
