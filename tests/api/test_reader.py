import asyncio
import json
import threading
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import extractors
from extractors.api import stream_feed
from extractors.authoring import Checkpoint, Source, StateSettings, Table
from extractors.catalog import discovery
from extractors.errors import AmbiguousInput, InvalidConfig, MalformedInput, NoData
from tests.api.test_guide import fill_outbox, left_in_outbox, outbox
from tests.support.files import ROOT, T0
from tests.support.manual import example

BODIES = [json.dumps({"time": T0 + n, "n": n}) for n in range(5)]


@pytest.fixture
def csv_job(tmp_path):
    (tmp_path / "a.csv").write_text("time,n\n" + "".join(f"{T0 + n},{2**53 + n if n else ''}\n" for n in range(5)))
    return {"type": "file", "path": str(tmp_path / "a.csv"), "batch_size": 2}


@pytest.fixture
def queue(tmp_path, monkeypatch):
    """Fills a queue of a source that is registered in code, and returns its job."""
    monkeypatch.setattr(discovery, "_registered", {})
    extractors.register_source(outbox.convert)
    return lambda bodies: {"type": "outbox", "batch_size": 2, **fill_outbox(tmp_path / "q.db", bodies)}


def test_the_manual_example_runs(monkeypatch, capsys):
    monkeypatch.chdir(ROOT)
    ran = example("docs/python-api.md", "read_frame").module()
    assert (ran.table.num_rows, ran.frame.shape) == (200, (200, 6))
    assert [line.split()[0] for line in capsys.readouterr().out.splitlines()] == ["50"] * 4


def test_read_gives_exact_tables_and_frames(csv_job):
    values = [None, *range(2**53 + 1, 2**53 + 5)]
    assert extractors.read("file", source=csv_job["path"]).to_pydict() == {
        "timestamp": list(range(T0, T0 + 5)),
        "n": values,
    }
    frame = extractors.read_frame("file", path=csv_job["path"])
    assert (frame["n"].tolist()[1:], frame.index[1].isoformat()) == (values[1:], "2024-05-14T08:00:00.000000001+00:00")


def test_several_tables_are_read_by_name(tmp_path):
    for name in "ab":
        (tmp_path / f"{name}.csv").write_text(f"time,{name}\n{T0},1\n")
    tables = extractors.read_tables("file_set", path=f"{tmp_path}/*.csv")
    assert [table.column_names for table in tables.values()] == [["timestamp", "a"], ["timestamp", "b"]]
    with pytest.raises(AmbiguousInput, match="read_tables"):
        extractors.read("file-set", globs=sorted(tmp_path.glob("*.csv")))


def test_errors_are_those_of_a_run(csv_job, tmp_path):
    with pytest.raises(InvalidConfig, match="Did you mean 'timezone'"):
        extractors.create(csv_job, timzone="UTC")
    with pytest.raises(InvalidConfig, match="Unknown setting 'config'"):
        extractors.create(csv_job, config="another.yaml")
    (tmp_path / "a.csv").write_text("time,n\n")
    with extractors.create(csv_job) as reader, pytest.raises(NoData):
        list(reader)


def test_ids_and_their_other_spellings(queue):
    assert {"file", "mongodb", "outbox"} <= set(extractors.list_types())
    assert discovery.known_id("mongo") == "mongodb"


def test_only_a_declared_extractor_can_be_registered():
    with pytest.raises(InvalidConfig, match="@common"):
        extractors.register_source(print)


def test_batches_records_and_messages_under_both_loops(csv_job):
    async def collect(way):
        async with extractors.create(csv_job) as reader:
            return [item async for item in getattr(reader, way)()]

    found = {}
    for way in ("batches", "records", "messages"):
        with extractors.create(csv_job) as reader:
            found[way] = list(getattr(reader, way)())
        assert asyncio.run(collect(way)) == found[way]
    assert [batch.num_rows for batch in found["batches"]] == [2, 2, 1]
    assert found["records"][2] == [found["messages"][4].record] == [{"timestamp": T0 + 4, "n": 2**53 + 4}]


def test_a_queue_acknowledges_nothing_unasked(queue, tmp_path):
    job = queue(BODIES)
    with extractors.create(job) as reader:
        assert [len(records) for records in reader.records()] == [2, 2, 1]
    assert extractors.read("outbox", database=job["database"], idle_seconds=0.3)["n"].to_pylist() == [0, 1, 2, 3, 4]
    assert left_in_outbox(tmp_path / "q.db") == BODIES


def test_a_refused_batch_comes_again(queue, tmp_path):
    seen = []
    with extractors.create(queue(BODIES)) as reader:
        for index, records in enumerate(reader.records()):
            seen.append([record["n"] for record in records])
            reader.acknowledge(index, success=index != 1)
    assert (seen, left_in_outbox(tmp_path / "q.db")) == ([[0, 1], [2, 3], [2, 3], [4]], [])


@pytest.fixture
def hurried(monkeypatch):
    """After its first batch, a reader takes three at a time. Gives the number of messages in each lot that it types."""
    lots, parse = [], stream_feed.parse_messages
    monkeypatch.setattr(stream_feed.StreamFeed, "_ahead", lambda *_: 6)
    monkeypatch.setattr(stream_feed, "parse_messages", lambda lot, rules: lots.append(len(lot)) or parse(lot, rules))
    return lots


def test_batches_that_are_typed_together_are_settled_apart(queue, hurried, tmp_path):
    bodies = [*BODIES[:3], f"[{BODIES[3]},{BODIES[4]}]", *(json.dumps({"time": T0, "n": n}) for n in range(5, 10))]
    with extractors.create(queue(bodies)) as reader:
        messages = list(reader.messages())
        reader.acknowledge(1)
        reader.commit(messages[6])
    found = [(message.batch_index, message.record["n"]) for message in messages]
    assert found == list(zip([0, 0, 1, 1, 1, 2, 2, 3, 3, 4], range(10), strict=True))
    assert (hurried, messages[6].payload.decode()) == ([2, 6, 1], bodies[5])
    assert left_in_outbox(tmp_path / "q.db") == [*bodies[:2], bodies[4], *bodies[6:]]


def test_a_bad_message_among_those_taken_ahead_stays_with_its_own_batch(queue, hurried, tmp_path):
    job, rejects = queue([*BODIES[:4], "{", *BODIES[:3]]), []
    with extractors.create(job) as reader, pytest.raises(MalformedInput):
        rejects.extend(reader.rejects for _ in reader)
    assert rejects == [[], []]
    with extractors.create(job, on_bad_record="reject") as reader:
        assert [(batch.num_rows, len(reader.rejects)) for batch in reader] == [(2, 0), (2, 0), (1, 1), (2, 0)]


def test_batches_before_an_ambiguous_one_are_handed_over(queue, hurried):
    seen = []
    job = queue([*BODIES, json.dumps({"time": T0 + 4, "n": 9})])
    with extractors.create(job, on_equal_time="fail") as reader, pytest.raises(AmbiguousInput):
        seen.extend(batch["n"].to_pylist() for batch in reader)
    assert seen == [[0, 1], [2, 3]]


def test_all_that_was_taken_ahead_is_handed_over_after_a_stop(queue, hurried):
    seen = []
    with extractors.create(queue(BODIES)) as reader:
        for batch in reader:
            seen += batch["n"].to_pylist()
            if reader.batch_index == 1:
                reader.shutdown_event.set()
    assert seen == [0, 1, 2, 3, 4]


@pytest.mark.parametrize(("limit", "sizes"), [({"max_batches": 2}, [2, 2]), ({"max_records": 5}, [2, 2, 1])])
def test_taking_ahead_passes_no_limit(limit, sizes, queue, hurried, tmp_path):
    with extractors.create(queue(BODIES * 2), **limit) as reader:
        assert [reader.acknowledge(index) or batch.num_rows for index, batch in enumerate(reader)] == sizes
    assert left_in_outbox(tmp_path / "q.db") == (BODIES * 2)[sum(sizes) :]


@pytest.mark.parametrize("size", [1, 7, 1000])
def test_batches_come_whole_from_scratch_space_after_a_late_change_of_type(size, tmp_path, monkeypatch, chunk_bytes):
    monkeypatch.setattr("extractors.api.kept._MOST_HELD_BYTES", 500)
    monkeypatch.setattr("extractors.table.replay._HEAD_BYTES", 1)
    chunk_bytes(2048)
    values = [*range(1500), 0.5]
    (tmp_path / "a.csv").write_text("time,n\n" + "".join(f"{T0},{value}\n" for value in values))
    with extractors.create("file", source=tmp_path / "a.csv", batch_size=size) as reader:
        assert [batch["n"].to_pylist() for batch in reader] == [values[n : n + size] for n in range(0, 1501, size)]


def test_a_message_is_acknowledged_with_the_last_of_its_records(queue, tmp_path):
    pair = f"[{BODIES[1]},{BODIES[2]}]"
    with extractors.create(queue([BODIES[0], pair, BODIES[3]])) as reader:
        for message in reader.messages():
            if message.record["n"] != 2:
                reader.commit(message)
            assert str(int(message.record["n"])).encode() in message.payload
    assert left_in_outbox(tmp_path / "q.db") == [pair]


def test_a_bad_message_is_set_aside_only_on_request(queue, tmp_path):
    job = queue([BODIES[0], "{"])
    with extractors.create(job) as reader, pytest.raises(MalformedInput):
        list(reader)
    with extractors.create(job, on_bad_record="reject") as reader:
        assert [(batch.num_rows, reader.rejects[0]["raw"], reader.acknowledge(0)) for batch in reader] == [
            (1, "{", None)
        ]
    assert left_in_outbox(tmp_path / "q.db") == []


def test_another_thread_can_stop_an_endless_reader(queue):
    stop, job = threading.Event(), queue(BODIES[:2]) | {"follow": True, "idle_seconds": None}
    with extractors.create(job, shutdown_event=stop) as reader:
        assert [threading.Timer(0.2, stop.set).start() or batch.num_rows for batch in reader] == [2]


def test_state_moves_only_once_every_batch_is_acknowledged(tmp_path):
    fill_outbox(tmp_path / "a.db", BODIES)
    job = {"type": "database", "url": f"sqlite:///{tmp_path}/a.db", "table": "outbox", "batch_size": 2}
    job |= {"cursor_column": "id", "state_url": str(tmp_path / "state.json")}

    def rows_read(acknowledged):
        with extractors.create(job) as reader:
            return sum(
                (index in acknowledged and reader.acknowledge(index)) or batch.num_rows
                for index, batch in enumerate(reader)
            )

    assert [rows_read(indexes) for indexes in ([], [0, 2], [0, 1, 2], [])] == [5, 5, 5, 0]


def test_batches_that_were_read_are_not_kept(tmp_path):
    count = 5_000_000  # 80 MB
    noise = pa.table({"time": T0 + np.arange(count), "n": np.random.default_rng(1).random(count)})
    pq.write_table(noise, tmp_path / "a.parquet", use_dictionary=False)
    before = pa.total_allocated_bytes()
    with extractors.create({"type": "file"}, source=tmp_path / "a.parquet") as reader:
        held = [pa.total_allocated_bytes() - before for _ in reader]
    assert (len(held), max(held[100:]) < 30e6) == (5000, True)


def test_many_rejects_come_a_few_at_a_time(csv_job, tmp_path, monkeypatch):
    monkeypatch.setattr("extractors.api.table_feed._MOST_REJECTS", 2)
    (tmp_path / "a.csv").write_text(f"time,n\n{T0},1\n{T0},2\n" + "".join(f"{T0},{n},x\n" for n in range(3)))
    with extractors.create(csv_job, on_bad_record="reject", header_row=1) as reader:
        found = [(batch.num_rows, [reject["raw"][-3:] for reject in reader.rejects]) for batch in reader]
    assert found == [(2, ["0,x", "1,x"]), (0, ["2,x"])]


def test_stopping_ends_a_loop_over_a_table_at_the_next_batch(csv_job):
    with extractors.create(csv_job) as reader:
        assert [reader.shutdown_event.set() or batch.num_rows for batch in reader] == [2]


@pytest.mark.parametrize(("acknowledged", "next_start"), [(3, 3), (12, 7), (20, 20)])
def test_the_state_of_a_reader_that_acknowledges_late_may_lag_but_never_leads(
    acknowledged, next_start, tmp_path, monkeypatch
):
    def read(_settings, run):
        for number in range(run.state.values.get("next", 0), 21):
            yield Table("rows", [[{"time": T0, "n": number}]])
            run.state.values["next"] = number + 1
            yield Checkpoint()

    source = Source("counter", "Counter", "For tests.", StateSettings, read)
    monkeypatch.setattr(discovery, "_registered", {"counter": discovery.Loaded(__name__, source, None)})
    job = {"type": "counter", "state_url": str(tmp_path / "state.json")}
    with extractors.create(job) as reader:
        assert len(list(islice(reader, 21))) == 21
        for index in range(acknowledged):
            reader.acknowledge(index)
    with extractors.create(job) as reader:
        assert next(reader.records())[0]["n"] == next_start
