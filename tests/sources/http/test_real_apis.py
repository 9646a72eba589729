"""Answers shaped as those of well-known kinds of API."""

import json
import time

import httpx
import pytest

from extractors.clients.http.faults import retry_after
from extractors.clients.http.messages import next_url
from extractors.errors import (
    AccessDenied,
    AmbiguousInput,
    InvalidConfig,
    MalformedInput,
    RequestRejected,
    SourceUnavailable,
)
from tests.support.apis import by_offset, by_page, rows
from tests.support.http import Reply

DATA = rows(25)
ALL = list(range(25))
NOW = "2024-06-01T00:00:00Z"


def search_answer(page, total=25, relation="eq", **others):
    hits = [{"_id": str(row["id"]), "_source": row, "sort": [row["id"]]} for row in page]
    found = {"total": {"value": total, "relation": relation}, "hits": hits}
    return {"took": 3, "timed_out": False, "_shards": {"total": 2, "failed": 0}, "hits": found} | others


@pytest.mark.parametrize(
    "answer",
    [
        {"timestamp": NOW, "data": []},
        {"timestamp": NOW, "data": None},
        {"data": None},
        {},
        Reply("null", headers={"Content-Type": "application/json"}),
        {"timestamp": NOW, "stand": "A", "results": []},
        {"server_time": 1717200000, "status": "ok", "count": 0, "request_id": "r1", "pumps": []},
        {"timestamp": NOW, "result": {"items": []}},
        {"timestamp": NOW, "stand": "A", "pumps": [], "has_more": False},
    ],
)
def test_an_envelope_around_nothing_is_no_row(fetch, server, answer):
    assert fetch(server.route("/r", answer)).table.num_rows == 0


def test_a_stamped_envelope_does_not_hide_its_rows_or_its_next_page(fetch, server):
    assert fetch(server.route("/r", {"timestamp": NOW, "data": [{"id": 1}, {"id": 2}]})).columns["id"] == [1, 2]
    with pytest.raises(InvalidConfig, match="has more pages"):
        fetch(server.route("/r", {"timestamp": NOW, "pumps": [{"id": 1}], "has_more": True}))
    with pytest.raises(RequestRejected, match="quota"):
        fetch(server.route("/r", {"timestamp": NOW, "success": False, "error": "quota"}))


def test_a_reading_with_an_empty_list_is_not_dropped(fetch, server):
    assert fetch(server.route("/r", {"time": NOW, "status": "OPEN", "alarms": []})).columns["status"] == ["OPEN"]
    assert fetch(server.route("/r", {"time": NOW, "message": "leak", "tags": []})).columns["message"] == ["leak"]
    assert fetch(server.route("/r", {"time": NOW, "value": 0})).columns["value"] == [0]
    assert fetch(server.route("/r", {"time": NOW, "data": [1, 2]})).columns["data"] == ["[1,2]"]
    assert fetch(server.route("/r", {"time": NOW, "ok": False})).columns["ok"] == [0]
    url = server.route("/r", {"time": NOW, "psi": 3, "data": []})
    with pytest.raises(AmbiguousInput, match="RECORDS_PATH"):
        fetch(url)
    assert fetch(url, records_path=".").columns["psi"] == [3]
    assert fetch(url, records_path="data").table.num_rows == 0


@pytest.mark.parametrize(
    ("answer", "sign"),
    [
        (search_answer(DATA[:10]), "hits.total.value"),
        ({"values": DATA, "isLast": False}, "isLast"),
        ({"data": [[1715673600, 2]], "next": "/n"}, "next"),
        ({"content": DATA, "last": False}, "last"),
        ({"records": DATA, "offset": "itr7/rec9"}, "offset"),
        ({"data": {"after": "t3_abc", "children": DATA}}, "data.after"),
        ({"metadata": {"continue": "eyJ2"}, "items": DATA}, "metadata.continue"),
        ({"response": {"numFound": 99, "docs": DATA}}, "response.numFound"),
        ({"hits": DATA, "nbHits": 99}, "nbHits"),
        ({"features": DATA, "exceededTransferLimit": True}, "exceededTransferLimit"),
        ({"result": DATA, "result_info": {"total_count": 99}}, "result_info.total_count"),
        ({"Items": DATA, "LastEvaluatedKey": {"id": 24}}, "LastEvaluatedKey"),
        ({"items": DATA, "links": [{"rel": "self", "href": "/r"}, {"rel": "next", "href": "/n"}]}, "links.next.href"),
        ({"entry": DATA, "link": [{"relation": "next", "url": "/n"}]}, "link.next.url"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_first_page_is_not_taken_for_all(fetch, server, answer, sign):
    with pytest.raises(InvalidConfig, match=f"has more pages, as its '{sign}'"):
        fetch(server.route("/r", answer))


@pytest.mark.parametrize(
    "others",
    [
        {"offset": 0, "after": "2024-01-01", "last": "Smith"},
        {"cursor": "this-page", "next": None},
        {"isLast": True, "truncated": False},
        {"links": [{"rel": "self", "href": "/r"}]},
    ],
)
def test_a_whole_answer_is_not_refused(fetch, server, others):
    assert fetch(server.route("/r", {"data": DATA} | others)).columns["id"] == ALL


def test_a_next_link_in_a_list_is_found_by_its_relation(fetch, server):
    def envelope(page, end):
        onward = [{"rel": "next", "href": f"/r?offset={end}"}] if end < 25 else []
        return {"items": page, "links": [{"rel": "prev", "href": "/r"}] * (end > 10) + onward}

    url = server.route("/r", by_offset(DATA, envelope=envelope))
    assert fetch(url, pagination={"type": "next_url", "path": "links.next.href"}).columns["id"] == ALL


@pytest.mark.parametrize("named", [{}, {"total_path": "hits.total.value"}])
def test_a_total_that_is_only_a_lower_bound_is_not_the_end(fetch, server, named):
    def search(seen):
        start = seen.json.get("search_after", [-1])[0] + 1
        return search_answer(DATA[start : start + 10], total=20, relation="gte")

    paging = {"type": "last_id", "path": "sort", "param": "body.search_after", **named}
    assert fetch(server.route("/r", search), body={"sort": ["id"]}, pagination=paging).columns["_source.id"] == ALL


@pytest.mark.parametrize(
    "answer",
    [
        search_answer(DATA, timed_out=True),
        search_answer(DATA, _shards={"total": 2, "failed": 1}),
        {"total_count": 25, "incomplete_results": True, "items": DATA},
    ],
    ids=range(3),
)
def test_a_search_that_gave_up_is_not_a_table(fetch, server, answer):
    with pytest.raises(SourceUnavailable, match="only part"):
        fetch(server.route("/r", answer))


@pytest.mark.parametrize("said", [{"error_message": "quota"}, {"errorMessages": ["quota"]}, {"statusCode": 503}])
def test_a_complaint_beside_an_empty_list_is_not_the_end(fetch, server, said):
    url = server.route("/r", {"results": DATA, "next_cursor": "a"}, {"results": []} | said)
    with pytest.raises(RequestRejected, match="gave no records"):
        fetch(url, pagination="cursor")


def test_pages_that_end_before_the_last_say_what_the_server_said(fetch, server):
    with pytest.raises(MalformedInput, match="'isLast' is false"):
        fetch(server.route("/r", {"values": DATA, "isLast": False}), pagination="cursor")


def test_a_page_that_a_filter_emptied_is_not_the_end_if_a_last_page_is_linked(fetch, server):
    def answer(seen):
        number = max(int(seen.query["page"]), 1)
        link = f'</r?page={number + 1}>; rel="next", </r?page=3>; rel="last"' if number < 3 else None
        return Reply({1: DATA[:10], 3: DATA[10:]}.get(number, []), headers={"Link": link})

    assert fetch(server.route("/r", answer), pagination="page").columns["id"] == ALL


def test_a_framework_that_answers_404_past_its_last_full_page(fetch, server):
    pages = by_page(DATA, 5, envelope=lambda page, end: {"next": "/n" if end < 25 else None, "results": page})
    url = server.route("/r", lambda seen: pages(seen) if 0 < int(seen.query["page"]) <= 5 else Reply({}, 404))
    assert fetch(url, pagination="page").columns["id"] == ALL


@pytest.mark.parametrize("paging", [None, "cursor"])
def test_a_result_that_is_still_being_prepared_is_waited_for(fetch, server, paging):
    assert fetch(server.route("/r", Reply({}, 202), DATA), pagination=paging).columns["id"] == ALL
    with pytest.raises(SourceUnavailable, match="202"):
        fetch(server.route("/r", Reply({}, 202)), pagination=paging)


def test_a_used_up_quota_is_waited_out_and_not_taken_for_a_wrong_token(fetch, server):
    spent = {"X-RateLimit-Remaining": 0, "X-RateLimit-Reset": int(time.time()) - 5}
    assert fetch(server.route("/r", Reply({"message": "rate limit"}, 403, spent), DATA)).columns["id"] == ALL
    with pytest.raises(AccessDenied):
        fetch(server.route("/r", Reply({}, 403, spent | {"X-RateLimit-Remaining": 9})))
    for reset in ("1715673630", "1715673630000", "30"):
        headers = {"Date": "Tue, 14 May 2024 08:00:00 GMT", "RateLimit-Remaining": "0", "RateLimit-Reset": reset}
        assert retry_after(httpx.Headers(headers)) == 30


def test_a_next_link_that_forgets_the_tls_in_front_of_its_server_keeps_it():
    base = httpx.URL("https://rig.example/r")
    assert next_url(base, "http://rig.example/r?page=2") == "https://rig.example/r?page=2"
    with pytest.raises(AccessDenied):
        next_url(base, "http://other.example/r?page=2")


@pytest.mark.parametrize(
    ("form", "sent"), [("epoch_seconds", "1715673600"), ("iso_8601", "2024-05-14T08:00:00.5Z"), (None, "1715673600500")]
)
def test_a_cursor_that_counts_from_the_epoch_is_respelled_too(fetch, server, tmp_path, form, sent):
    url = server.route("/r", [{"time": 1715673600500}])
    for _ in range(2):
        fetch(url, state_url=tmp_path / "state.json", cursor_column="time", start_param="since", window_format=form)
    assert server.requests[-1].query["since"].replace("500Z", "5Z") == sent


@pytest.mark.parametrize("place", ["?api_key={api_key}", "", "?api_key=KEY"])
def test_a_key_among_the_params_is_a_secret_that_may_change(fetch, server, tmp_path, place):
    url, job = server.route("/r", DATA), {"state_url": tmp_path / "state.json", "cursor_column": "id"}

    def poll(key):
        return fetch(url + place.replace("KEY", key), params={} if "KEY" in place else {"api_key": key}, **job)

    assert "first-k3y" not in json.dumps(poll("first-k3y").columns)
    assert poll("other-k3y").table.num_rows == 0
    server.route("/r", Reply("other-k3y is not valid", 401))
    with pytest.raises(AccessDenied) as raised:
        poll("other-k3y")
    assert "k3y" not in str(raised.value)


@pytest.mark.parametrize(
    "answer",
    [
        {"message": "Endpoint is being moved"},
        {"Note": "Five calls a minute"},
        {"detail": "Not yet", "code": 17, "request_id": "r1", "documentation_url": "/docs"},
        {"status": "0", "msg": "NOTOK", "result": None},
        {"message": "Look elsewhere", "data": None},
        {"fault": {"faultstring": "Spike arrest", "detail": {"errorcode": "policies.spike"}}},
        {"message": "Rate limit reached", "data": []},
        Reply("<error><code>7</code><message>Bad key</message></error>", headers={"Content-Type": "text/xml"}),
    ],
)
def test_an_answer_that_is_only_a_message_is_no_row(fetch, server, answer):
    with pytest.raises(RequestRejected, match="gave no records, and answered 200 OK"):
        fetch(server.route("/r", answer))


def test_counts_of_messages_are_a_row(fetch, server):
    assert fetch(server.route("/r", {"messages": 42, "warnings": 1})).columns["messages"] == [42]


def test_a_remark_on_an_empty_page_need_not_be_trouble(fetch, server):
    def page(seen):
        return {"notice": "Your rate limit is 60 a minute", "data": [{"id": 1}] if seen.query["page"] == "1" else []}

    assert fetch(server.route("/r", page), pagination="page").columns["id"] == [1]
    assert fetch(server.route("/r", {"message": "No expired permits", "data": []})).table.num_rows == 0


def test_a_message_that_is_data_is_a_row(fetch, server):
    said = {"message": "maintenance"}
    for answer in ([said], {"data": [said]}, said | {"time": NOW}, said | {"psi": 3}):
        assert fetch(server.route("/r", answer)).columns["message"] == ["maintenance"]
    assert fetch(server.route("/r", said), records_path=".").columns["message"] == ["maintenance"]
    assert fetch(server.route("/r", {"status": "up"})).columns["status"] == ["up"]
    assert fetch(server.route("/r", {"message": "Nothing found", "data": []})).table.num_rows == 0


@pytest.mark.parametrize(
    ("later", "error"),
    [({"message": "Come back soon"}, InvalidConfig), ({"message": "Too many requests", "data": []}, RequestRejected)],
)
def test_a_message_in_place_of_a_later_page_is_not_the_end(fetch, server, later, error):
    first = {"message": "Here you are", "data": DATA}
    with pytest.raises(error):
        fetch(server.route("/r", first, later), pagination="offset", concurrency=1)
    url = server.route("/r", first, {"message": "Here you are"})
    assert fetch(url, pagination="offset", concurrency=1).columns["id"] == ALL
