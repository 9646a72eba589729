"""Payloads, parts and stopping, on a queue in memory."""

import itertools
import json
import time
from collections import deque

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from nominal.experimental.extractor import manifest_extractor

from extractors.errors import MalformedInput, SourceUnavailable
from extractors.runtime.declarations import TIMESTAMPS, common
from extractors.runtime.streaming import Consumer, Message, StreamEnded, StreamSettings, parts, stream_source
from extractors.runtime.streaming.messages import Backlog, Messages, arrival_times, packed
from extractors.runtime.streaming.payloads import parse_messages
from extractors.table.text import as_text
from extractors.testing import Result, run
from tests.support.files import SECOND, T0
from tests.support.streams import numbered, numbers_in


class Queue(Consumer):
    """Holds payloads, errors to raise, and seconds to stay quiet for. The stream ends when it is empty."""

    def __init__(self, *items):
        self.items, self.acknowledged, self.released = deque(items), [], []
        self._numbers, self._quiet_until = itertools.count(), 0

    def receive(self, most, seconds):
        messages = []
        while self.items and len(messages) < most and time.monotonic() > self._quiet_until:
            if isinstance(item := self.items[0], Exception | float) and messages:
                break
            self.items.popleft()
            if isinstance(item, Exception):
                raise item
            if isinstance(item, float):
                self._quiet_until = time.monotonic() + item
                return []
            item = json.dumps(item) if isinstance(item, dict | list) else item
            number = next(self._numbers)
            messages.append(Message(item.encode() if type(item) is str else item, number, T0 + number, {"_at": number}))
        if not messages and not self.items:
            raise StreamEnded("It is empty.", for_good=True)
        time.sleep(0 if messages else seconds)
        return messages

    def acknowledge(self, receipts):
        self.acknowledged += receipts

    def release(self, receipts):
        self.released += receipts


def extract(out, queue, **settings):
    @manifest_extractor(**TIMESTAMPS)
    @common(stream_source("queue", "Queue", "In memory.", StreamSettings, lambda *_: queue))
    def convert(ctx, *, job):
        job.publish(ctx)

    return run(convert, out, **{"reconnect_delay": 0, **settings})


def raws(result):
    return [reject["raw"] for reject in result.rejects]


def test_each_row_of_an_object_or_array_has_its_own_messages_metadata_and_time(tmp_path):
    queue = Queue({"a": 1}, [{"a": 2}, {"a": 3, "b": {"c": "x,\n}"}}], [], '\ufeff{\r\n "a": NaN}\n', None, "[4, [5]]")
    columns = extract(tmp_path, queue).columns
    assert str(columns.pop("a")) == "[1.0, 2.0, 3.0, nan, None, None]"
    assert columns == {
        "timestamp": [T0, T0 + 1, T0 + 1, T0 + 3, T0 + 4, T0 + 5],
        "b.c": [None, None, "x,\n}", None, None, None],
        "column_1": [None] * 5 + [4],
        "column_2": [None] * 5 + ["[5]"],
        "_at": [0, 1, 1, 3, 4, 5],
    }
    assert queue.acknowledged == list(range(6))


@pytest.mark.parametrize(
    "bad",
    [
        ['{"n": 7', ', "m": 8}'],
        ['{"n": {"m": 7}', '{"m": 8}}'],
        ['{"n": "}', '{"}'],
        ['[{"n": 7}', '{"n": 8}]'],
        ['{"n": 7}{"n": 8}', '{"n": 7}\n{"n": 8}', '{"n": 7},{"n": 8}'],
        ['{"n": "a\nb"}', '{"n": "\\ud800"}', '{"n": 07}', '{"n": 7,}'],
        ["", "  ", "7", "null", "hello", '[{"n": 7}, 8]'],
        ['{"n":' * 150 + "7" + "}" * 150, "[" * 5000 + "]" * 5000],
    ],
)
@pytest.mark.parametrize("neighbours", [1, 600])
def test_a_bad_message_is_rejected_whole_and_spoils_no_other(tmp_path, bad, neighbours):
    queue = Queue(*numbered(neighbours), *bad, *numbered(neighbours, neighbours))
    result = extract(tmp_path, queue)
    assert (result.columns["n"], raws(result)) == (list(range(2 * neighbours)), bad)
    assert result.columns["_at"][neighbours] == neighbours + len(bad)
    assert result.rejects[0]["position"] == f'the message {{"_at":{neighbours}}}'
    assert len(queue.acknowledged) == 2 * neighbours + len(bad)


@given(st.lists(st.lists(st.sampled_from(["{", "}", "[", "]", '"', ",", "\n", '"n":', "1", '{"n":2}']), max_size=5)))
def test_messages_give_together_what_each_gives_alone(texts):
    def outcome(groups, settings):
        rows, rejected = [], []
        for group in groups:
            for batch, owners in parse_messages(group, settings):
                values = {name: as_text(column).to_pylist() for name, column in batch.columns.items()}
                for row, owner in enumerate(owners):
                    rows.append((group[owner].receipt, {k: v[row] for k, v in values.items() if v[row] is not None}))
                rejected += [(reject.position, reject.raw) for reject in batch.rejects]
        return rows, sorted(rejected)

    messages = [Message("".join(text).encode(), at, T0, {"_at": at}) for at, text in enumerate(texts)]
    for settings in (StreamSettings(), StreamSettings(data_format="csv", csv_columns="a,b")):
        assert outcome([messages], settings) == outcome([[message] for message in messages], settings)


@pytest.mark.parametrize(("data_format", "good"), [("json", '{"n": 1}'), ("csv", "n\n1"), ("text", "one")])
def test_bytes_that_are_not_text_are_kept_in_hex(tmp_path, data_format, good):
    junk = b'{"n": "\xff\x00\\xfe"}'
    result = extract(tmp_path, Queue(good, junk, good), data_format=data_format)
    assert (result.columns["_at"], [bytes.fromhex(raw) for raw in raws(result)]) == ([0, 2], [junk])


def test_metadata_of_any_kind_become_exact_columns_and_the_position_of_a_rejected_row(tmp_path):
    metadata = {"_big": [2**64 - 1, 1], "_key": [b"\xff", b"007"], "_site": ["\xe9", None], "_h": [None, {"a": 1.5}]}
    lots = [Messages([b'{"n": 1}', b'{"n": "x"}', b'{"n": 2}'], [None] * 3, arrival_times(3))]
    lots[0].metadata = {name: [first, second, second] for name, (first, second) in metadata.items()}
    queue = Queue()
    queue.receive = lambda *_: lots.pop() if lots else []
    result = extract(tmp_path, queue, max_batches=1, batch_size=3, column_types={"n": "int64"})
    assert {name: values for name, values in result.columns.items() if name.startswith("_")} == {
        "_big": [2**64 - 1, 1],
        "_key": ["0xff", "007"],
        "_site": ["\xe9", None],
        "_h.a": [None, 1.5],
    }
    assert result.rejects[0]["position"] == 'the message {"_big":1,"_key":"007","_h.a":1.5}'


@pytest.mark.parametrize("pack", [list, packed])
def test_a_late_change_of_type_reads_earlier_chunks_again_from_scratch_space(tmp_path, monkeypatch, pack):
    def receive(most, _):
        if not backlog:
            raise StreamEnded("It is empty.", for_good=True)
        return backlog.take(most)

    monkeypatch.setattr(parts, "_CHUNK_MESSAGES", 1000)
    payloads = [json.dumps({"n": n, "v": n, "pad": "x" * 1100}).encode() for n in range(5000)]
    payloads[3500], payloads[-1] = b"{", b'{"n": 4999, "late": "x"}'
    keys, backlog, queue = [b"k%d" % n for n in range(5000)], Backlog(), Queue()
    backlog.put(Messages(pack(payloads), list(range(5000)), np.arange(5000) + T0, {"_key": pack(keys)}))
    queue.receive = receive
    result, good = extract(tmp_path, queue), [n for n in range(5000) if n != 3500]
    assert (result.columns["n"], result.columns["timestamp"]) == (good, [T0 + n for n in good])
    assert (result.columns["_key"], result.columns["late"][-2:]) == ([f"k{n}" for n in good], [None, "x"])
    assert (result.rejects[0]["position"], queue.acknowledged) == ('the message {"_key":"k3500"}', list(range(5000)))


def test_arrays_that_reach_max_records_early_give_back_the_chunks_behind_them(tmp_path, monkeypatch):
    monkeypatch.setattr(parts, "_CHUNK_MESSAGES", 4)
    queue = Queue(*numbered(6), numbered(50, 6), *numbered(40, 56))
    assert extract(tmp_path, queue, max_records=30).columns["n"] == list(range(56))
    assert (queue.acknowledged, sorted(queue.released)) == (list(range(7)), list(range(7, 47 - len(queue.items))))
    assert queue.released


def test_csv_messages_carry_their_own_headers(tmp_path):
    bad = ['id,psi\n"open,1', "7,8\n9,10", "no table"]
    queue = Queue("id,psi\n007,1.5\r\n008,2\n", bad[0], 'id,psi\n"a\nb",3\nx,4,5', None, "psi\n6", *bad[1:])
    result = extract(tmp_path, queue, data_format="csv")
    assert (result.columns["id"], result.columns["psi"]) == (["007", "008", "a\nb", None, None], [1.5, 2, 3, None, 6])
    assert (result.columns["_at"], raws(result)) == ([0, 0, 2, 3, 4], [bad[0], "x,4,5", *bad[1:]])


def test_csv_without_headers_takes_its_names_from_the_settings(tmp_path):
    queue = Queue("2024-05-14T08:00:05Z;a", "2024-05-14T08:00:06Z;b")
    columns = extract(tmp_path, queue, data_format="csv", csv_columns=["time", "state"], delimiter="semicolon").columns
    assert (columns["timestamp"], columns["state"]) == ([T0 + 5 * SECOND, T0 + 6 * SECOND], ["a", "b"])


def test_text_and_unsplit_arrays_stay_whole(tmp_path):
    assert extract(tmp_path / "a", Queue("a\nb", "", "007"), data_format="text").columns["line"] == ["a\nb", "", "007"]
    assert extract(tmp_path / "b", Queue([{"a": 1}]), split_arrays=False).columns["data"] == ['[{"a":1}]']


def test_time_is_the_records_own_or_else_the_brokers(tmp_path):
    queue = Queue({"time": "2024-05-14T08:00:09.000000001Z"}, {"a": 1}, [{"time": "soon"}], {"a": 2}, {"a": 3})
    result = extract(tmp_path, queue, timestamp_column="time", batch_size=3, part_megabytes=1e-9)
    assert result.columns["timestamp"] == [T0 + 9 * SECOND + 1, T0 + 1, T0 + 3, T0 + 4]
    assert [(r["position"], r["raw"]) for r in result.rejects] == [('the message {"_at":2}', '{"time": "soon"}')]


def test_later_parts_keep_the_time_column_of_earlier_ones(tmp_path):
    queue = Queue({"time": "2024-05-14T08:00:09Z"}, {"time": "soon"}, {"made": "2020-01-01T00:00:00Z"})
    result = extract(tmp_path, queue, batch_size=1, part_megabytes=1e-9)
    assert (result.columns["timestamp"], raws(result)) == ([T0 + 9 * SECOND, T0 + 2], ['{"time": "soon"}'])
    assert queue.acknowledged == [0, 1, 2]


def test_later_parts_keep_the_types_of_earlier_ones(tmp_path):
    queue = Queue({"v": 1, "code": "x"}, {"v": "off", "code": 2})
    result = extract(tmp_path, queue, batch_size=1, part_megabytes=1e-9)
    assert len(result.tables) == 2
    assert [result.columns[name] for name in ("v", "v_text", "code")] == [[1.0, None], [None, "off"], ["x", "2"]]


def test_on_bad_record_fail_acknowledges_nothing(tmp_path):
    queue = Queue({"n": 0}, "{")
    with pytest.raises(MalformedInput, match="not valid JSON"):
        extract(tmp_path, queue, on_bad_record="fail")
    assert (queue.acknowledged, queue.released, list(tmp_path.iterdir())) == ([], [0, 1], [])


def test_bad_messages_wait_for_a_good_one_before_they_are_acknowledged(tmp_path):
    queue = Queue("{", "}", {"n": 0})
    seen = []
    queue.acknowledge = lambda receipts: seen.append(
        (receipts, len(list(tmp_path.glob("rejects*"))), numbers_in(tmp_path))
    )
    extract(tmp_path, queue, batch_size=1, part_megabytes=1e-9)
    assert seen == [([0, 1, 2], 2, [0])]


def test_a_batch_ends_by_size_or_by_time(tmp_path):
    assert extract(tmp_path / "a", Queue(*numbered(9)), batch_size=3, max_batches=2).columns["n"] == list(range(6))
    queue = Queue({"n": 0}, 100.0, {"n": 1})
    assert extract(tmp_path / "b", queue, batch_timeout=0.1, max_batches=1, idle_seconds=200).columns["n"] == [0]


@pytest.mark.parametrize("limit", ["idle_seconds", "idle_timeout", "max_seconds"])
def test_a_quiet_stream_ends(tmp_path, limit):
    settings = {"follow": True, limit: 0.2}
    assert extract(tmp_path, Queue({"n": 0}, 100.0, {"n": 1}), **settings).columns["n"] == [0]


def test_an_array_that_reaches_max_records_ends_a_quiet_run(tmp_path):
    assert extract(tmp_path, Queue(numbered(3), 900.0, {"n": 3}), max_records=2, follow=True).columns["n"] == [0, 1, 2]


def test_a_part_ends_by_age(tmp_path):
    queue = Queue({"n": 0}, 100.0, {"n": 1})
    queue.acknowledge = lambda _: setattr(queue, "_quiet_until", 0)
    result = extract(tmp_path, queue, part_seconds=0.05, follow=True)
    assert [table["n"].to_pylist() for table in result.tables.values()] == [[0], [1]]


def test_a_failed_acknowledgment_is_retried_and_then_reported_and_the_rows_stay(tmp_path):
    def acknowledge(receipts):
        calls.append(receipts)
        if len(calls) != 3:
            raise SourceUnavailable("The broker is busy.")

    calls, queue = [], Queue(*numbered(3))
    queue.acknowledge = acknowledge
    with pytest.raises(SourceUnavailable, match=r"Could not acknowledge 1 messages.*busy"):
        extract(tmp_path, queue, batch_size=1, part_megabytes=1e-9, max_reconnects=3)
    assert (calls, numbers_in(tmp_path)) == ([[0]] * 3 + [[1]] * 4, [0, 1])


def test_only_failures_in_a_row_count_and_what_was_received_is_written(tmp_path):
    down = SourceUnavailable("It is down.")
    queue = Queue({"n": 0}, down, down, {"n": 1}, down, down, down, {"n": 2})
    with pytest.raises(SourceUnavailable, match="2 attempts"):
        extract(tmp_path, queue, max_reconnects=2)
    assert (numbers_in(tmp_path), queue.acknowledged) == ([0, 1], [0, 1])


class SmallWindow(Queue):
    has_window, sent = True, 0

    def receive(self, most, seconds):
        room = 5 - (self.sent - len(self.acknowledged))
        time.sleep(0 if room else seconds)
        messages = super().receive(min(most, room), seconds) if room else []
        self.sent += len(messages)
        return messages


def test_a_small_window_is_spooled_and_a_later_run_delivers_what_a_failed_one_left(tmp_path):
    queue = SmallWindow(*numbered(100), "{")
    with pytest.raises(MalformedInput):
        extract(tmp_path, queue, on_bad_record="fail")
    assert (numbers_in(tmp_path), len(queue.acknowledged)) == (list(range(5)), 101)
    [spool] = tmp_path.glob(".*.spool")
    with spool.open("ab") as file:
        file.write(b"\xff\0\0\0half of a write")
    extract(tmp_path, SmallWindow(), max_records=40)
    extract(tmp_path, SmallWindow())
    result = Result(tmp_path)
    assert [table.num_rows for table in result.tables.values()] == [5, 40, 55]
    assert (result.columns["n"], result.columns["timestamp"]) == (list(range(100)), list(range(T0, T0 + 100)))
    assert (raws(result), list(tmp_path.glob(".*"))) == (["{"], [])


@pytest.mark.parametrize(("spool", "sizes"), [(None, [5, 5, 5, 2]), ("spool", [5, 12])])
def test_with_copy_to_only_a_spool_that_was_asked_for_is_trusted(tmp_path, spool, sizes):
    settings = {"copy_to": tmp_path / "copies", "spool_dir": spool and tmp_path / spool}
    result = extract(tmp_path / "out", SmallWindow(*numbered(17)), **settings)
    assert [table.num_rows for table in result.tables.values()] == sizes
    assert numbers_in(tmp_path / "copies") == list(range(17))


def test_no_more_is_fetched_than_max_records_is_likely_to_need(tmp_path):
    queue = Queue(*(numbered(10, 10 * index) for index in range(50)))
    assert extract(tmp_path, queue, max_records=35).columns["n"] == list(range(40))
    assert (queue.acknowledged, queue.released) == ([0, 1, 2, 3], [])


def test_a_part_ends_before_the_broker_would_take_its_messages_back(tmp_path):
    queue = Queue({"n": 0}, 900.0, {"n": 1})
    queue.most_held_seconds, queue.acknowledge = 0.05, lambda _: setattr(queue, "_quiet_until", 0)
    result = extract(tmp_path, queue, part_seconds=86_400, follow=True)
    assert [table["n"].to_pylist() for table in result.tables.values()] == [[0], [1]]


def test_a_window_full_of_unreadable_messages_fails_a_followed_run(tmp_path, monkeypatch):
    monkeypatch.setattr(parts, "_MOST_BLOCKED_SECONDS", 0.1)
    queue = Queue("{", "}", 900.0, {"n": 0})
    queue.has_window = True
    with pytest.raises(MalformedInput, match="None of the 2 records"):
        extract(tmp_path, queue, follow=True)
    assert (queue.acknowledged, queue.released) == ([], [0, 1])
