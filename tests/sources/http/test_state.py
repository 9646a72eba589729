"""Incremental runs, windows and shards."""

import json

import pytest

from extractors.errors import InvalidConfig, LimitExceeded, MalformedInput, OutputFailed, SourceUnavailable
from tests.support.apis import by_offset, rows
from tests.support.http import Reply


def row(number, second):
    return {"id": number, "time": f"2024-05-14T08:00:{second}Z"}


@pytest.fixture
def data():
    return []


@pytest.fixture
def url(server, data):
    def answer(seen):  # these times sort as text once the Z is off
        since, until = (seen.query.get(name, end).rstrip("Z") for name, end in (("since", ""), ("until", "9")))
        return by_offset([row for row in data if since <= row["time"].rstrip("Z") < until], cap=3)(seen)

    return server.route("/readings", answer)


@pytest.fixture
def poll(fetch, url, tmp_path):
    job = {"url": url, "pagination": "offset", "start_param": "since", "end_param": "until", "cursor_column": "time"}
    job["state_url"] = tmp_path / "state.json"
    return lambda **changes: fetch(**job | changes).columns.get("id", [])


def test_only_new_rows_are_fetched_and_ties_are_neither_lost_nor_repeated(poll, data, server):
    data += [row(0, "01"), row(1, "02.123456789"), row(2, "02.123456789")]
    assert poll() == [0, 1, 2]
    assert "since" not in server.requests[0].query
    assert poll() == []
    assert server.requests[-1].query["since"] == "2024-05-14T08:00:02.123456789Z"
    data += [row(3, "02.123456789"), row(2, "02.123456789"), row(4, "02.123456790")]
    assert poll() == [3, 2, 4]
    assert poll() == []


def test_lookback_catches_late_rows_once(poll, data, server):
    data += [row(0, "10"), row(1, "30")]
    assert poll(lookback=15) == [0, 1]
    data += [row(2, "20"), row(3, "14")]
    assert (poll(lookback=15), poll(lookback=15)) == ([2], [])
    assert server.requests[-1].query["since"] == "2024-05-14T08:00:15Z"


@pytest.mark.parametrize("order", ["rising", "falling", "stated"])
def test_max_records_never_moves_the_state_past_unread_rows(poll, data, order):
    data += [row(n, f"{n // 3:02}") for n in range(11)][:: -1 if order == "falling" else 1]
    runs = [poll(max_records=4, sorted_by_cursor=order == "stated") for _ in range(4)]
    assert [len(run) for run in runs] == [4, 4, 3, 0]
    assert sorted(number for run in runs for number in run) == list(range(11))


def test_max_pages_never_moves_the_state_past_unread_rows(poll, data):
    data += rows(7)
    paging = {"type": "offset", "max_pages": 2}
    with pytest.raises(LimitExceeded, match="more pages than max_pages"):
        poll(pagination=paging)
    assert [poll(pagination=paging, sorted_by_cursor=True) for _ in range(2)] == [[0, 1, 2, 3, 4, 5], [6]]


def test_state_stays_put_when_a_page_or_the_copy_fails(poll, data, server, tmp_path):
    data += rows(2)
    poll()
    saved = (tmp_path / "state.json").read_bytes()
    data += rows(7, 2)
    (tmp_path / "a-file").touch()
    with pytest.raises(OutputFailed):
        poll(copy_to=tmp_path / "a-file/folder")
    assert poll(acknowledge=False) == list(range(2, 9))
    server.route("/readings", {"data": data[1:4]}, Reply(status=500))
    with pytest.raises(SourceUnavailable):
        poll()
    assert (tmp_path / "state.json").read_bytes() == saved


def test_damaged_foreign_and_later_state_is_refused_before_any_request(poll, data, server, url, tmp_path):
    data += rows(2)
    poll(token="first-token", concurrency=1)
    assert poll(token="second-token", concurrency=1) == []
    state, asked = tmp_path / "state.json", len(server.requests)
    saved = state.read_text()
    assert "token" not in saved
    for other_job in ({"url": url + "2"}, {"params": {"stand": "b"}}, {"body": {"a": 1}}, {"cursor_column": "id"}):
        with pytest.raises(InvalidConfig, match="another job"):
            poll(**other_job)
    for damaged in ("", saved[:-9], saved.replace("08:00:01", "08:00:09"), "[]"):
        state.write_text(damaged)
        with pytest.raises(MalformedInput, match="damaged"):
            poll()
    state.write_text(json.dumps(json.loads(saved) | {"version": 99}))
    with pytest.raises(InvalidConfig, match="later release"):
        poll()
    assert len(server.requests) == asked


def test_a_backfill_neither_uses_nor_moves_the_state(poll, data, server):
    data += rows(9)
    assert poll(start="2024-05-14T08:00:06Z") == [6, 7, 8]
    assert poll(start="2024-05-14T08:00:02Z", end="2024-05-14T08:00:05Z") == [2, 3, 4]
    assert (
        server.requests[-1].query.items() >= {"since": "2024-05-14T08:00:02Z", "until": "2024-05-14T08:00:05Z"}.items()
    )
    assert poll() == []


def test_a_server_that_cannot_filter_still_gives_only_new_rows(poll, data, caplog):
    data += rows(4)
    poll(start_param=None)
    data += rows(1, 4)
    assert poll(start_param=None) == [4]
    assert "START_PARAM" in caplog.text


def test_a_number_as_cursor_keeps_every_digit_in_a_body(fetch, server, tmp_path):
    url = server.route("/r", '[{"seq": 18446744073709551614}, {"seq": 18446744073709551615}]')
    job = {"cursor_column": "seq", "state_url": tmp_path / "s.json", "body": {"a": 1}, "start_param": "body.seq.min"}
    counts = [fetch(url, **job, timestamp_column="@now").table.num_rows for _ in range(2)]
    assert (counts, server.requests[1].body) == ([2, 0], b'{"a":1,"seq":{"min":18446744073709551615}}')


def test_a_server_whose_start_is_exclusive_loses_no_tie(fetch, server, data, tmp_path):
    url = server.route("/r", lambda seen: [row for row in data if row["time"] > seen.query.get("after", "")])
    job = {
        "cursor_column": "time",
        "state_url": tmp_path / "s.json",
        "start_param": "after",
        "start_is_exclusive": True,
    }
    data += [row(0, "05")]
    fetch(url, **job)
    data += [row(1, "05")]
    assert fetch(url, **job).columns["id"] == [1]


@pytest.mark.parametrize(
    ("form", "zone", "expected"),
    [
        (None, None, ["2024-05-14T10:00:01.5+02:00", "2024-05-14T08:00:03.5Z"]),
        ("iso_8601", None, ["2024-05-14T08:00:01.5Z", "2024-05-14T08:00:03.5Z"]),
        ("epoch_seconds", None, ["1715673601", "1715673604"]),
        ("epoch_milliseconds", None, ["1715673601500", "1715673603500"]),
        ("%Y-%m-%d", None, ["2024-05-14", "2024-05-15"]),
        ("%d.%m.%Y %H:%M", "America/Denver", ["14.05.2024 02:00", "14.05.2024 02:01"]),
        ("%H:%M:%SZ", "America/Denver", ["08:00:01Z", "08:00:04Z"]),
    ],
)
def test_a_window_is_sent_no_narrower_than_it_is_and_applied_exactly(fetch, server, form, zone, expected):
    window = {"start": "2024-05-14T10:00:01.5+02:00", "end": "2024-05-14T08:00:03.5Z", "window_format": form}
    result = fetch(server.route("/r", rows(9)), **window, start_param="a", end_param="b", timezone=zone)
    assert (result.columns["id"], list(server.requests[0].query.values())) == ([2, 3], expected)


def test_a_bound_may_fill_a_placeholder_or_part_of_a_parameter(fetch, server):
    job = {"start_param": "from", "end_param": "to", "params": {"filter": "time lt {to}"}, "start": "2024-05-14"}
    url = server.route("/*", rows(1)) + "r/{from}"
    assert list(fetch(url, **job, end="2024-05-15").columns) == ["timestamp", "id"]
    assert server.requests[0].target == "/r/2024-05-14?filter=time%20lt%202024-05-15"
    with pytest.raises(InvalidConfig, match="Set START or END"):
        fetch(url, **job)


@pytest.mark.parametrize(
    ("window", "count", "expected"),
    [
        ({"start": "2024-05-14T08:00:01Z", "end": "2024-05-14T08:00:08Z"}, 3, [[1, 2], [3, 4], [5, 6, 7]]),
        ({"start": "2024-05-13", "end": "2024-05-15"}, 4, [[], [], [], list(range(9))]),
        ({"start": 2, "end": 7, "cursor_column": "id", "start_param": None, "end_param": None}, 2, [[2, 3], [4, 5, 6]]),
    ],
)
def test_shards_share_the_window_with_a_state_each(poll, data, window, count, expected):
    data += rows(9)
    assert [poll(**window, shard=f"{index}/{count}") for index in range(count)] == expected
    assert [poll(**window, shard=f"{index}/{count}") for index in range(count)] == [[]] * count


def test_what_cannot_be_shared_or_remembered_is_refused(poll, url):
    with pytest.raises(InvalidConfig, match="Set START and END"):
        poll(shard="0/2")
    with pytest.raises(InvalidConfig, match="one cursor"):
        poll(url=[url, url + "2"])
    with pytest.raises(InvalidConfig, match="COPY_TO"):
        poll(hosted=True)
