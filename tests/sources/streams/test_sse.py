# ruff: noqa: F811
import itertools
import json
import logging
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from extractors import limits
from extractors.errors import LimitExceeded, MalformedInput, OutputFailed, SourceUnavailable
from extractors.runtime.streaming import StreamEnded
from extractors.sources.sse import convert
from extractors.sources.sse.events import EventParser
from extractors.testing import run
from tests.support.brokers import Feed
from tests.support.http import HANG_UP, Reply, server  # noqa: F401
from tests.support.servers import wait_until
from tests.support.streams import connected, following, numbers_in, received

STREAM = {"Content-Type": "text/event-stream; charset=utf-8"}
NO_MORE = Reply(status=204)
QUICK = {"reconnect_delay": 0, "idle_seconds": 120}


def events(numbers, ids=True, before="", **reply):
    text = "".join(f"id: e{n}\n" * ids + f'data: {{"n": {n}}}\n\n' for n in numbers)
    return Reply(before + text, headers=STREAM, **reply)


def resumed(request, end):
    return range(int(request.headers.get("Last-Event-ID", "e-1")[1:]) + 1, end)


def fed(parser, block):
    return [
        row for events in parser.feed(block) for row in zip(*(column.to_pylist() for column in events), strict=True)
    ]


LINES = b"data: a|data:  b|data|data:|id: 1|id:|id: \0|event: e|event: |: id: 2|event: f|id:3|idx: 4|dat|".split(b"|")


@given(st.lists(st.tuples(st.lists(st.sampled_from(LINES), max_size=4), st.integers(1, 2)), max_size=5))
def test_events_read_at_once_as_they_do_line_by_line(shapes):
    data = b"".join((b"\n".join(lines) + b"\n\n") * times for lines, times in shapes) + b"data: last\n"
    at_once, by_line = EventParser(b"0"), EventParser(b"0")
    expected = [event for line in [*data.splitlines(keepends=True), b"\n"] for event in fed(by_line, line)]
    assert (fed(at_once, data) + fed(at_once, b"\n"), at_once.last_id) == (expected, by_line.last_id)


@given(st.lists(st.integers(0, 170), max_size=12))
def test_the_parsing_rules_hold_wherever_the_bytes_are_cut(cuts):
    data = (
        b"\xef\xbb\xbfdata:a\r\ndata:  b\r\n\r\n: note\nid: 1\nevent: lost\n\ndata\n\nevent:tick\rid: \x00\r"
        b"data: c:d\r\rretry: 25\nretry: 1s\nData: no\nid\ndata: e\ndata:\n\nid: 9\ndata: cut short\n"
    )
    parser, edges = EventParser(b"0"), [0, *sorted(cuts), len(data)]
    found = [event for start, end in itertools.pairwise(edges) for event in fed(parser, data[start:end])]
    assert found == [
        (b"message", b"a\n b", b"0"),
        (b"message", b"", b"1"),
        (b"tick", b"c:d", b"1"),
        (b"message", b"e\n", b""),
    ]
    assert (parser.retry_milliseconds, parser.last_id) == (25, b"")


def test_an_endless_event_is_refused(monkeypatch):
    monkeypatch.setattr(limits, "RECORD_BYTES", 100)
    parser = EventParser(b"")
    with pytest.raises(LimitExceeded):
        for _ in range(20):
            fed(parser, b"data: more\n")


def test_a_pycharter_job_keeps_only_the_wanted_events(server, tmp_path):
    body = 'event: fill\nid: 7\ndata: {"n": 1}\n\ndata: {"n": 2}\n\n'
    body += 'event: beat\ndata: .\n\nevent: fill\ndata: {"n": 3}\n\n'
    job = {"type": "sse", "url": server.route("/e", Reply(body, headers=STREAM)), "event_filter": "fill"}
    job |= {"data_format": "json", "batch_size": 50, "batch_timeout": 2.0, "max_records": 2, "headers": {"X-Site": "b"}}
    before = time.time_ns()
    columns = run(convert, tmp_path, **job).columns
    assert all(before < stamp < time.time_ns() for stamp in columns.pop("timestamp"))
    assert columns == {"n": [1, 3], "_event_type": ["fill", "fill"], "_event_id": ["7", "7"]}
    assert [server.requests[0].headers[name] for name in ("Accept", "X-Site")] == ["text/event-stream", "b"]


def test_a_break_resumes_from_the_last_whole_event_after_the_servers_delay(server, tmp_path, caplog):
    cut = events(range(3), before="retry: 1\n\n")
    cut.cut_at = len(cut.body) - 1
    url = server.route("/e", cut, Reply(status=503), lambda request: events(resumed(request, 5)), NO_MORE)
    assert run(convert, tmp_path, url=url, reconnect_delay=9000).columns["n"] == list(range(5))
    assert [request.headers["Last-Event-ID"] for request in server.requests] == [None, "e1", "e1", "e4"]
    assert "Gap" not in caplog.text


def test_with_no_reconnecting_the_end_of_the_answer_ends_the_run(server, tmp_path):
    url = server.route("/e", events([0]), events([1]))
    assert (run(convert, tmp_path, url=url, reconnect=False, **QUICK).columns["n"], len(server.requests)) == ([0], 1)


def test_a_break_with_no_ids_is_a_gap(server, tmp_path, caplog):
    caplog.set_level(logging.INFO)
    url = server.route("/e", events([0], ids=False), events([5], ids=False))
    assert run(convert, tmp_path, url=url, max_records=2, **QUICK).columns["n"] == [0, 5]
    assert "Gap: the connection was down between" in caplog.text
    assert "1 gaps" in caplog.text


def test_what_was_received_is_written_when_the_server_is_lost_for_good(server, tmp_path):
    url = server.route("/e", events(range(3)), HANG_UP)
    with pytest.raises(SourceUnavailable, match="max_reconnects"):
        run(convert, tmp_path, url=url, max_reconnects=2, **QUICK)
    assert (numbers_in(tmp_path), len(server.requests)) == ([0, 1, 2], 3)


def test_state_moves_only_past_delivered_events(server, tmp_path):
    url = server.route("/e", lambda request: events(resumed(request, 6)))
    job = {"url": url, "state_url": tmp_path / "state.json", "reconnect": False, "last_event_id": "e0", **QUICK}
    (tmp_path / "a-file").touch()
    assert run(convert, tmp_path / "a", **job, max_records=2).columns["n"] == [1, 2]
    assert run(convert, tmp_path / "b", **job, acknowledge=False).columns["n"] == [3, 4, 5]
    with pytest.raises(OutputFailed):
        run(convert, tmp_path / "c", **job, copy_to=tmp_path / "a-file" / "copies")
    assert run(convert, tmp_path / "d", **job).columns["n"] == [3, 4, 5]
    assert json.loads(job["state_url"].read_text())["values"] == {"last_event_id": "e5"}


def test_events_that_the_filter_drops_leave_nothing_held(server, tmp_path):
    url = server.route("/e", lambda _: events(range(6)))
    feed = Feed("sse", "e", {"url": url, "state_url": str(tmp_path / "state.json")}, None)
    with connected(feed, event_filter=["rare"], reconnect=False) as consumer:
        with pytest.raises(StreamEnded):
            received(consumer, 1)
        assert not consumer._inner._held


def test_every_number_survives_several_kills(server, tmp_path):
    def endless(request):
        for number in resumed(request, 10**6):
            yield events([number]).body.encode()
            time.sleep(0.002)

    url = server.route("/e", lambda request: Reply(endless(request), headers=STREAM))
    feed, out = Feed("sse", "", {"url": url, "state_url": tmp_path / "state.json"}, None), tmp_path / "out"
    for _ in range(3):
        wanted = len(list(out.glob("*.parquet"))) + 2
        with following(feed, out, part_seconds=0.05):
            wait_until(lambda: len(list(out.glob("*.parquet"))) >= wanted)  # noqa: B023
    assert set(numbers_in(out)) == set(range(max(numbers_in(out)) + 1))
    assert all(request.headers["Last-Event-ID"] for request in server.requests[1:])


def test_a_page_that_is_no_event_stream_is_refused(server, tmp_path):
    with pytest.raises(MalformedInput, match="'application/json', not text/event-stream"):
        run(convert, tmp_path, url=server.route("/e", {"a": 1}))
