# ruff: noqa: F811
"""The Python API and previews on real brokers, stores and servers."""

import asyncio
import gc
import json
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import numpy as np
import pytest

import extractors
from extractors.api import worker
from extractors.errors import AccessDenied, InvalidConfig, MalformedInput
from extractors.runtime.streaming import Message
from tests.support.brokers import PASSWORD, started, websocket_server
from tests.support.files import SECOND, T0, cli
from tests.support.http import Reply, server  # noqa: F401
from tests.support.recordings import write_hdf5
from tests.support.servers import wait_until
from tests.support.stores import s3_server  # noqa: F401
from tests.support.streams import PATIENT, numbered, rest_of


@pytest.fixture(params=["redis-streams", "kafka", "sqs"])
def feed(request):
    return started(request.param).feed()


@pytest.fixture
def redis():
    return started("redis-streams").feed()


def reading(feed, **settings):
    return extractors.create({"type": feed.source, **feed.settings, **PATIENT, "batch_size": 2, **settings})


def numbers(records):
    return [record["n"] for record in records]


def csv(*values):
    return "time,n\n" + "".join(f"{T0 + index},{value}\n" for index, value in enumerate(values))


def test_only_what_is_acknowledged_leaves_a_queue(feed, tmp_path):
    feed.send(numbered(6))
    assert extractors.read(feed.source, **feed.settings, **PATIENT, max_records=6)["n"].to_pylist() == [*range(6)]
    (tmp_path / "job.json").write_text(json.dumps({"type": feed.source, **feed.settings, **PATIENT}))
    assert ": 6 rows" in cli("preview", tmp_path / "job.json", "--max-records", 6, "--max-seconds", 120).stdout
    with reading(feed, max_records=6, batch_timeout=120) as reader:
        messages = list(reader.messages())
        reader.acknowledge(0)
        reader.commit(messages[2])
    assert [message.record["n"] for message in messages] == [*range(6)]
    assert rest_of(feed, tmp_path, 3) == [3, 4, 5]


def test_a_refused_batch_comes_again(feed, tmp_path):
    feed.send(numbered(2))
    with reading(feed, max_batches=2, batch_timeout=120) as reader:
        for index, records in enumerate(reader.records()):
            assert numbers(records) == [0, 1]
            reader.acknowledge(index, success=index == 1)
    assert rest_of(feed, tmp_path, 0) == []


def test_a_cancelled_wait_loses_no_batch_and_no_index(redis):
    async def read():
        async with reading(redis, batch_timeout=120) as reader:
            batches = aiter(reader.records())
            for _ in range(3):
                with pytest.raises(TimeoutError):
                    await asyncio.wait_for(anext(batches), 0.05)
            redis.send(numbered(4))
            return [(numbers(await anext(batches)), reader.batch_index) for _ in range(2)]

    assert asyncio.run(read()) == [([0, 1], 0), ([2, 3], 1)]


def test_a_loop_over_messages_goes_on_after_a_break(redis):
    redis.send(numbered(4))
    with reading(redis, max_records=4) as reader:
        assert [next(iter(reader.messages())).record["n"] for _ in range(4)] == [0, 1, 2, 3]


def test_a_reader_that_has_failed_never_looks_finished(redis):
    redis.send(["{"])
    with reading(redis, batch_size=1) as reader:
        for _ in range(2):
            with pytest.raises(MalformedInput):
                list(reader)


def test_messages_with_no_record_are_acknowledged_with_the_next(redis, tmp_path):
    redis.send(["{", {"n": 1}])
    with reading(redis, batch_size=1, max_records=1, on_bad_record="reject") as reader:
        [message] = reader.messages()
        assert (message.batch_index, reader.rejects[0]["raw"]) == (0, "{")
        reader.commit(message)
    assert started("redis-streams").client.xinfo_groups(redis.name)[0]["pending"] == 0


def test_unacknowledged_batches_keep_no_payloads(redis):
    redis.send([{"n": n, "text": "kept?"} for n in range(20)])
    with reading(redis, max_records=20) as reader:
        assert sum(batch.num_rows for batch in reader) == 20
        held = [item for owner in gc.get_objects() for item in gc.get_referents(owner) if type(item) is Message]
        assert not [message for message in held if b"kept?" in message.payload]


def test_column_settings_apply_to_a_stream(redis):
    redis.send([{"at": T0, "n": 0, "rig": "a"}, {"at": T0, "n": 1, "rig": "a"}, {"n": 2}])
    settings = {"timestamp_column": "at", "on_bad_record": "reject", "max_batches": 2, "batch_timeout": 0.1}
    settings |= {"tag_columns": ["rig"], "channel_prefix": "p.", "select_columns": ["n"], "on_equal_time": "spread"}
    with reading(redis, **settings) as reader:
        first = next(reader.records())
        assert [(row["timestamp"] - T0, row["p.n"], row["rig"]) for row in first] == [(0, 0, "a"), (1, 1, "a")]
        list(reader)


def test_a_misspelled_column_stops_a_stream_before_it_is_acknowledged(redis):
    redis.send([{"pressure": 1}] * 2)
    with reading(redis, select_columns=["presure"]) as reader, pytest.raises(InvalidConfig, match="pressure"):
        next(iter(reader))


def test_errors_hold_no_secret(redis):
    url = redis.settings["redis_url"].replace(PASSWORD, "wrong-secret-456")
    with reading(redis, redis_url=url) as reader, pytest.raises(AccessDenied) as caught:
        list(reader)
    assert "wrong-secret-456" not in str(caught.getrepr(style="native"))


def test_a_stopped_feed_hands_over_what_it_has_received():
    def send(connection):
        for record in numbered(50):
            connection.send(json.dumps(record))
        connection.ping().wait(120)
        sent.set()
        for _ in connection:
            pass

    sent, seen = threading.Event(), []
    with (
        websocket_server(send) as url,
        extractors.create({"type": "websocket", "url": url, "batch_size": 2, **PATIENT}) as reader,
    ):
        for records in reader.records():
            seen += numbers(records)
            assert sent.wait(120)
            reader.shutdown_event.set()
    assert seen == [*range(50)]


def test_an_event_stream_resumes_after_the_last_acknowledged_event(server, tmp_path):
    def answer(request):
        first = int(request.headers.get("Last-Event-ID", -1)) + 1
        text = "".join(f'id: {n}\ndata: {{"n": {n}}}\n\n' for n in range(first, 6))
        return Reply(text, headers={"Content-Type": "text/event-stream"})

    job = {"type": "sse", "url": server.route("/e", answer), "state_url": str(tmp_path / "s.json"), **PATIENT}

    def first_read(acknowledged):
        with extractors.create(job, batch_size=2, batch_timeout=120, reconnect=False) as reader:
            batches = list(reader.records())
            for index in acknowledged:
                reader.acknowledge(index)
        return batches[0][0]["n"]

    assert [first_read(indexes) for indexes in ([], [1], [0, 2], [])] == [0, 0, 0, 2]


def test_objects_are_archived_only_once_acknowledged(s3_server):
    bucket = s3_server.new_bucket({"in/a.csv": csv(1, 2, 3)})
    job = {"url": s3_server.url(bucket, "in/"), "credentials": s3_server.credentials, "archive_dir": "done"}
    assert extractors.read("cloud-storage", **job).num_rows == 3
    for acknowledged in ([], [1], [0, 1]):
        assert s3_server.keys(bucket) == ["in/a.csv"]
        with extractors.create({"type": "cloud-storage", **job}, batch_size=2) as reader:
            assert len(list(reader)) == 2
            for index in acknowledged:
                reader.acknowledge(index)
    assert [key.split("/")[0] for key in s3_server.keys(bucket)] == ["done"]


@pytest.fixture
def watcher(tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in/a.csv").write_text(csv(1))
    job = {"type": "file-watcher", "watch_dir": tmp_path / "in", "move_after_process": tmp_path / "done"}
    return job | {"follow": True, "part_seconds": 0.1, "settle_seconds": 0.1}


def test_a_watcher_is_acknowledged_and_closed_while_it_waits(watcher, tmp_path):
    with ThreadPoolExecutor() as pool, extractors.create(watcher) as reader:
        assert numbers(next(reader.records())) == [1]
        waiting = pool.submit(list, reader.records())
        wait_until(lambda: reader._worker._step)
        reader.acknowledge(0)
        wait_until((tmp_path / "done/a.csv").exists)
    assert (waiting.result(), reader.shutdown_event.is_set()) == ([], False)


def test_a_bad_file_is_not_set_aside_unasked(watcher, tmp_path):
    with extractors.create(watcher) as reader:
        next(reader.records())
        reader.acknowledge(0)
        (tmp_path / "in/b.json").write_text("{")
        assert (next(reader.records()), len(reader.rejects)) == ([], 1)
        reader.shutdown_event.set()
        list(reader)
    assert [path.name for path in (tmp_path / "in").iterdir()] == ["b.json"]


@pytest.mark.parametrize(
    ("values", "joined"),
    [((1, 2.5), [1.0, 2.5]), ((2**53 + 1, 2.5), [str(2**53 + 1), "2.5"]), ((1, "x"), ["1", "x"])],
)
def test_parts_of_differing_types_are_joined_exactly(values, joined, tmp_path, monkeypatch):
    monkeypatch.setattr("extractors.clients.file_sets.polling.ROUND_FILES", 1)
    for index, value in enumerate(values):
        (tmp_path / f"run{index}.csv").write_text(csv(value))
    tables = extractors.read_tables("file-set", path=f"{tmp_path}/*.csv", state_url=tmp_path / "s.json")
    assert [table["n"].to_pylist() for table in tables.values()] == [joined]
    assert not (tmp_path / "s.json").exists()


@pytest.mark.parametrize("how", ["shutdown_event", "Ctrl-C"])
def test_a_slow_request_does_not_hold_up_stopping(how, server, monkeypatch):
    def answer(_):
        stop.set() if how == "shutdown_event" else signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        ended.append(closed.wait(60))
        return Reply([])

    monkeypatch.setattr(worker, "PATIENCE_SECONDS", 0.1)
    stop, closed, ended = threading.Event(), threading.Event(), []
    try:
        with extractors.create({"type": "http", "url": server.route("/slow", answer)}, stop) as reader:
            assert (list(reader), how) == ([], "shutdown_event")
    except KeyboardInterrupt:
        assert how == "Ctrl-C"
    closed.set()
    wait_until(lambda: ended)
    assert ended == [True]


def test_read_leaves_the_signals_of_its_program_alone(server):
    def answer(_):
        handlers.append(signal.getsignal(signal.SIGTERM))
        return Reply([{"time": T0 + n * SECOND, "n": n} for n in range(3)])

    handlers, start = [], datetime(2024, 5, 14, 8, 0, 1, tzinfo=UTC)
    assert extractors.read("http", url=server.route("/r", answer), start=start)["n"].to_pylist() == [1, 2]
    assert handlers == [signal.getsignal(signal.SIGTERM)]


def test_a_recording_is_read_in_batches(tmp_path):
    write_hdf5(tmp_path / "a.h5", {"time": T0 + np.arange(3), "n": np.arange(3)})
    with extractors.create({"type": "hdf5", "source": tmp_path / "a.h5"}, batch_size=2) as reader:
        assert [numbers(records) for records in reader.records()] == [[0, 1], [2]]


def test_a_refused_batch_comes_before_those_taken_ahead_and_none_comes_twice(monkeypatch, tmp_path):
    monkeypatch.setattr("extractors.api.stream_feed.StreamFeed._ahead", lambda *_: 6)
    feed, seen = started("kafka").feed(), []
    feed.send(numbered(8))
    with reading(feed, max_batches=5, batch_timeout=120) as reader:
        for index, records in enumerate(reader.records()):
            seen.append(numbers(records))
            reader.acknowledge(index, success=index != 1)
    assert (seen, rest_of(feed, tmp_path, 0)) == ([[0, 1], [2, 3], [2, 3], [4, 5], [6, 7]], [])
