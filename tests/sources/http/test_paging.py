import threading

import pytest

from extractors.clients.api import rows as api_rows
from extractors.clients.api import walk
from extractors.errors import (
    AmbiguousInput,
    InvalidConfig,
    LimitExceeded,
    MalformedInput,
    RequestRejected,
    SourceNotFound,
    SourceUnavailable,
)
from tests.support.apis import by_offset, by_page, rows
from tests.support.http import Reply
from tests.support.servers import wait_until

DATA = rows(47)
ALL = list(range(47))


def ids(result):
    return result.columns["id"]


def asked(server, name):
    return [seen.query.get(name) for seen in server.requests]


def by_cursor(wrap, data=DATA):
    def answer(seen):
        start = int(seen.query.get("cursor", "at/0=").removeprefix("at/").rstrip("="))
        return wrap(data[start : start + 10], f"at/{start + 10}=" if start + 10 < len(data) else None)

    return answer


def test_an_offset_advances_by_the_rows_received_when_the_server_caps_the_page(fetch, server):
    paging = {"type": "offset", "param": "offset", "limit_param": "limit", "limit": 100}
    assert ids(fetch(server.route("/r", by_offset(DATA)), pagination=paging, concurrency=1)) == ALL
    assert asked(server, "offset") == ["0", "10", "20", "30", "40", "47"]
    assert set(asked(server, "limit")) == {"100"}


@pytest.mark.parametrize("concurrency", [1, 8])
def test_short_and_long_pages_in_the_middle_lose_and_repeat_nothing(fetch, server, concurrency):
    data = rows(300)

    def uneven(seen):
        offset = int(seen.query["offset"])
        return data[offset : offset + {40: 3, 83: 17, 150: 1}.get(offset, 10)]

    assert ids(fetch(server.route("/r", uneven), pagination="offset", concurrency=concurrency)) == list(range(300))


def test_a_short_numbered_page_is_not_the_end(fetch, server):
    pages = {"1": rows(5), "2": rows(2, 5), "3": rows(5, 7)}
    assert ids(fetch(server.route("/r", lambda seen: pages.get(seen.query["page"], [])), pagination="page")) == ALL[:12]


def test_numbered_pages_are_fetched_together_and_keep_their_order(fetch, server):
    later_page_served, plain = threading.Event(), by_page(rows(200))

    def answer(seen):
        if seen.query["page"] == "12":
            assert later_page_served.wait(60)
        if seen.query["page"] == "15":
            later_page_served.set()
        return plain(seen)

    assert ids(fetch(server.route("/r", answer), pagination="page")) == list(range(200))


def test_a_server_that_counts_from_zero_does_not_lose_its_first_page(fetch, server):
    url = server.route("/r", by_page(DATA, first=0))
    with pytest.raises(AmbiguousInput, match=r"pages 0 and 1\. Set pagination\.start"):
        fetch(url, pagination="page")
    assert ids(fetch(url, pagination={"type": "page", "start": 0})) == ALL


@pytest.mark.parametrize("status", [400, 404, 500])
def test_a_server_that_refuses_page_zero_counts_from_one(fetch, server, status):
    url = server.route("/r", lambda seen: Reply("no", status) if seen.query["page"] == "0" else by_page(DATA)(seen))
    assert ids(fetch(url, pagination="page")) == ALL
    assert asked(server, "page").count("0") == 1


def test_a_position_in_the_url_is_where_paging_starts(fetch, server):
    url = server.route("/r", by_offset(DATA, envelope=lambda page, _: {"data": page, "total": 47}))
    assert ids(fetch(url + "?offset=30", pagination="offset")) == ALL[30:]


def test_offsets_that_count_from_one_keep_the_last_row(fetch, server):
    data = rows(21)
    url = server.route("/r", lambda seen: {"totalResults": 21, "r": data[int(seen.query["offset"]) - 1 :][:10]})
    assert ids(fetch(url, pagination={"type": "offset", "start": 1})) == ALL[:21]


@pytest.mark.parametrize(
    ("envelope", "settings"),
    [
        (lambda page, end: {"data": page, "has_more": end < 47}, {}),
        (lambda page, end: {"data": page, "meta": {"hasMore": end < 47}}, {}),
        (lambda page, end: {"data": page, "go": {"on": end < 47}}, {"has_more_path": "go.on"}),
        (lambda page, _: {"data": page, "total": 47}, {}),
        (lambda page, _: {"data": page, "count": 47}, {}),
        (lambda page, _: {"data": page, "n": "47"}, {"total_path": "n"}),
        (lambda page, _: {"data": page, "total_pages": 5}, {}),
        (lambda page, _: Reply(page, headers={"X-Total-Count": 47}), {}),
        (lambda page, _: Reply(page, headers={"X-N": 47}), {"total_path": "header.X-N"}),
    ],
)
def test_has_more_and_a_total_end_the_paging(fetch, server, envelope, settings):
    url = server.route("/r", by_offset(DATA, envelope=envelope))
    assert ids(fetch(url, pagination={"type": "offset", **settings}, concurrency=1)) == ALL
    assert asked(server, "offset") == ["0", "10", "20", "30", "40"]


def test_nothing_is_asked_for_past_a_known_total(fetch, server):
    url = server.route("/r", by_offset(rows(200), envelope=lambda page, _: {"data": page, "total": 200}))
    assert len(ids(fetch(url, pagination="offset"))) == 200
    assert len(server.requests) == 20


@pytest.mark.parametrize("name", ["total", "count"])
def test_a_total_that_counts_only_its_own_page_is_not_the_end(fetch, server, name):
    url = server.route("/r", by_offset(DATA, envelope=lambda page, _: {"data": page, name: len(page)}))
    assert ids(fetch(url, pagination="offset")) == ALL


def test_a_total_that_counts_the_rows_left_is_not_the_end(fetch, server):
    url = server.route("/r", by_offset(rows(30), envelope=lambda page, end: {"d": page, "total": 30 - end + len(page)}))
    assert ids(fetch(url, pagination="offset")) == ALL[:30]


def test_a_row_deleted_in_mid_run_does_not_hide_another(fetch, server):
    pages = {"data": rows(10), "total": 20}, {"data": rows(9, 11), "total": 19}, {"data": [], "total": 19}
    with pytest.raises(SourceUnavailable, match="fell by 1"):
        fetch(server.route("/r", *pages), pagination="offset", concurrency=1)


def test_fewer_rows_than_the_total_is_an_error(fetch, server):
    url = server.route("/r", by_offset(DATA, envelope=lambda page, _: {"data": page, "total_count": 5000}))
    with pytest.raises(MalformedInput, match="end after 47 rows, though its 'total_count' is 5000"):
        fetch(url, pagination="offset")
    assert ids(fetch(url, pagination={"type": "offset", "total_path": "none"})) == ALL


@pytest.mark.parametrize(
    ("wrap", "settings"),
    [
        (lambda page, token: {"data": page, "next_cursor": token}, {}),
        (lambda page, token: {"data": page, "a": {"b": token or ""}}, {"path": "a.b"}),
        (lambda page, token: {"data": page} | ({"@x.next": token} if token else {}), {"cursor_path": "@x.next"}),
        (lambda page, token: Reply(page, headers={"X-Go": token}), {"header": "X-Go"}),
    ],
)
def test_a_cursor_in_the_body_or_a_header(fetch, server, wrap, settings):
    assert ids(fetch(server.route("/r", by_cursor(wrap)), pagination={"type": "cursor", **settings})) == ALL
    assert asked(server, "cursor") == [None, "at/10=", "at/20=", "at/30=", "at/40="]


def test_a_cursor_goes_back_in_the_body_with_every_digit(fetch, server):
    url = server.route("/r", '{"hits":[{"id":1}],"after":[1715673600.123456789,18446744073709551615]}', {"hits": []})
    fetch(url, body={"size": 1}, pagination={"type": "cursor", "path": "after", "param": "body.page.after"})
    assert server.requests[1].body == b'{"size":1,"page":{"after":[1715673600.123456789,18446744073709551615]}}'


def test_a_position_goes_where_the_job_already_has_it(fetch, server):
    url = server.route("/r", lambda seen: DATA[seen.json["skip"] :][:20])
    assert ids(fetch(url, body={"skip": 0}, pagination={"type": "offset", "param": "skip"})) == ALL
    url = server.route("/p/*", lambda seen: DATA[(int(seen.path[3:]) - 1) * 20 :][:20])
    result = fetch(url + "{page}", pagination={"type": "page", "start": 1})
    assert (ids(result), list(result.columns)) == (ALL, ["timestamp", "id"])


def test_empty_pages_with_a_fresh_cursor_are_not_the_end(fetch, server):
    pages = [([], "a"), (rows(2), "b"), ([], "c"), (rows(1, 2), "d"), ([], "d")]
    url = server.route("/r", *({"data": page, "next_cursor": token} for page, token in pages))
    assert ids(fetch(url, pagination="cursor")) == [0, 1, 2]


def test_empty_pages_without_end_are_refused(fetch, server, monkeypatch):
    monkeypatch.setattr(walk, "MOST_EMPTY_PAGES", 5)
    url = server.route("/r", lambda _: {"data": [], "next_cursor": len(server.requests)})
    with pytest.raises(LimitExceeded, match="empty pages in a row"):
        fetch(url, pagination="cursor")


def test_next_urls_may_be_relative_and_replace_the_query(fetch, server):
    def wrap(page, end):
        return {"results": page, "links": {"next": f"r?offset={end}" if end < 47 else None}}

    url = server.route("/v1/r", by_offset(DATA, envelope=wrap))
    assert ids(fetch(url, params={"offset": 0}, pagination={"type": "next_url", "path": "links.next"})) == ALL


@pytest.mark.parametrize("paging", [None, "link_header"])
def test_a_link_header_is_followed(fetch, server, paging):
    def wrap(page, end):
        following = f', <{server.url}/r?x=a,b;c&offset={end}>; title="a, b; rel=last"; rel="Next"' if end < 47 else ""
        return Reply(page, headers={"Link": f"<{server.url}/r>; rel=first{following}"})

    assert ids(fetch(server.route("/r", by_offset(DATA, envelope=wrap)), pagination=paging)) == ALL
    assert asked(server, "x")[-1] == "a,b;c"


def test_the_last_records_id(fetch, server):
    data = [{**row, "key": 2**63 + row["id"]} for row in DATA]
    url = server.route("/r", lambda seen: [row for row in data if row["key"] > int(seen.query.get("after", 0))][:10])
    assert ids(fetch(url, pagination={"type": "last_id", "param": "after", "path": "key"})) == ALL


def test_pages_in_other_formats(fetch, server):
    def as_csv(page, _):
        return Reply(
            "id,time\n" + "".join(f"{r['id']},{r['time']}\n" for r in page), headers={"Content-Type": "text/csv"}
        )

    url = server.route("/r", by_offset(DATA, envelope=as_csv))
    assert ids(fetch(url, pagination="offset")) == ALL
    url = server.route("/s", lambda seen: as_csv(DATA[int(seen.query.get("starting_after", -1)) + 1 :][:10], 0))
    assert ids(fetch(url, pagination="last_id")) == ALL


@pytest.mark.parametrize("paging", ["offset", "page", "last_id"])
def test_a_repeated_page_is_an_error(fetch, server, paging):
    with pytest.raises(MalformedInput, match=r"same rows for two pages.*pagination\.param"):
        fetch(server.route("/r", lambda _: {"data": rows(3), "served": len(server.requests)}), pagination=paging)


def test_a_repeated_cursor_or_link_is_an_error(fetch, server):
    url = server.route("/r", *({"data": rows(1, n), "next_cursor": token} for n, token in enumerate("aba")))
    with pytest.raises(MalformedInput, match=r"After 3 rows.*read already"):
        fetch(url, pagination="cursor")
    with pytest.raises(MalformedInput, match="would repeat"):
        fetch(server.route("/s", Reply(rows(2), headers={"Link": '</s>; rel="next"'})))


def test_there_is_no_page_cap(fetch, server):
    assert ids(fetch(server.route("/r", by_offset(rows(1100), cap=1)), pagination="offset")) == list(range(1100))


@pytest.mark.parametrize(
    ("answer", "advice"),
    [
        ({"data": DATA, "next": "http://127.0.0.1/r?page=2"}, "{type: next_url, path: 'next'}"),
        ({"value": DATA, "@odata.nextLink": "/r?skip=2"}, "{type: next_url, path: '@odata.nextLink'}"),
        ({"data": DATA, "_links": {"next": {"href": "/r?p=2"}}}, "{type: next_url, path: '_links.next.href'}"),
        ({"data": DATA, "meta": {"nextPageToken": "abc"}}, "{type: cursor, path: 'meta.nextPageToken'"),
        ({"data": DATA, "has_more": True}, "offset, page or last_id"),
        ({"data": DATA, "total": 48}, "offset, page or last_id"),
        ({"data": DATA, "pagination": {"total_pages": 2}}, "Set PAGINATION to page;"),
        (Reply(DATA, headers={"X-Total-Count": 90}), "header.x-total-count"),
        (Reply(DATA, 206, headers={"Content-Range": "0-46/90"}), "header.content-range"),
    ],
)
def test_a_next_page_with_no_paging_set_is_an_error_that_suggests_the_setting(fetch, server, answer, advice):
    url = server.route("/r", answer)
    with pytest.raises(InvalidConfig) as raised:
        fetch(url)
    assert advice in str(raised.value)
    assert ids(fetch(url, pagination="none")) == ALL


def test_an_answer_that_shows_no_next_page_needs_no_paging(fetch, server):
    answer = {"data": DATA, "next": None, "has_more": False, "total": 47, "facets": {"total": 900}}
    assert ids(fetch(server.route("/r", answer))) == ALL
    assert len(server.requests) == 1


def test_a_streamed_answer_shows_its_next_page_too(fetch, server, monkeypatch):
    monkeypatch.setattr("extractors.clients.api.reading.WHOLE_ANSWER_BYTES", 1000)
    data = [{"id": n, "tags": [n]} for n in range(9000)]
    for extra, sign in (({"next_cursor": "abc", "notes": []}, "next_cursor"), ({"total": 9001}, "total")):
        with pytest.raises(InvalidConfig, match=sign):
            fetch(server.route("/r", {"notes_before": [], "data": data, **extra}))
    server.route("/rest", [{"id": 9000}])
    url = server.route("/r", Reply({"data": data, "total": 9001}, headers={"Link": "</rest>; rel=next"}))
    assert ids(fetch(url)) == list(range(9001))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, "Did you mean 'meta.next_token'"),
        ({"path": "meta.next_token", "total_path": "meta.all"}, "nothing at pagination.total_path"),
    ],
)
def test_a_wrong_path_is_not_taken_for_the_last_page(fetch, server, settings, message):
    url = server.route("/r", by_cursor(lambda page, token: {"data": page, "meta": {"next_token": token}}))
    with pytest.raises(InvalidConfig, match=message):
        fetch(url, pagination={"type": "cursor", **settings})


def test_a_misspelled_path_of_an_unusual_name_is_caught(fetch, server):
    url = server.route("/r", by_cursor(lambda page, token: {"data": page, "bookmark": token}))
    with pytest.raises(InvalidConfig, match="Did you mean 'bookmark'"):
        fetch(url, pagination={"type": "cursor", "path": "bookmrk"})


def test_has_more_with_no_cursor_is_an_error(fetch, server):
    with pytest.raises(MalformedInput, match="its 'has_more' is true"):
        fetch(server.route("/r", {"data": DATA, "has_more": True}), pagination="cursor")


@pytest.mark.parametrize(
    ("last", "error"),
    [
        ({"error": "quota used up"}, RequestRejected),
        ({"data": None, "success": False}, RequestRejected),
        ({"data": [], "errors": [{"message": "index offline"}]}, RequestRejected),
        ({"message": "try later"}, RequestRejected),
        ("<!DOCTYPE html><title>Sign in</title>", MalformedInput),
        ('{"data": [{"id": 10}, {"id"', MalformedInput),
        ("upstream is restarting", MalformedInput),
    ],
)
def test_a_failure_in_a_200_is_not_the_end(fetch, server, last, error):
    with pytest.raises(error):
        fetch(server.route("/r", {"data": rows(10)}, last, {"data": []}), pagination="offset", concurrency=1)


@pytest.mark.parametrize("last", [{}, {"kind": "list"}, {"kind": "list", "data": None}, [], Reply(status=204)])
def test_the_last_page_may_leave_its_list_out(fetch, server, last):
    assert ids(fetch(server.route("/r", {"kind": "list", "data": rows(10)}, last), pagination="offset")) == ALL[:10]


def test_not_found_is_the_end_only_after_a_short_page_or_if_the_job_says_so(fetch, server):
    def strict(data):
        return server.route("/r", by_page(data, envelope=lambda page, _: page or Reply("Invalid page", 404)))

    assert ids(fetch(strict(DATA), pagination="page")) == ALL
    with pytest.raises(SourceNotFound, match=r"page 5.*not_found_is_end"):
        fetch(strict(rows(40)), pagination="page")
    assert ids(fetch(strict(rows(40)), pagination={"type": "page", "not_found_is_end": True})) == ALL[:40]


def test_max_records_stops_the_requests(fetch, server, caplog):
    caplog.set_level("INFO")
    assert ids(fetch(server.route("/r", by_offset(rows(900))), pagination="offset", max_records=15)) == ALL[:15]
    assert len(server.requests) <= 3
    assert "MAX_RECORDS" in caplog.text


def test_max_pages_stops_and_says_so(fetch, server, caplog):
    caplog.set_level("INFO")
    assert ids(fetch(server.route("/r", by_offset(DATA)), pagination={"type": "offset", "max_pages": 3})) == ALL[:30]
    assert len(server.requests) == 3
    assert "max_pages" in caplog.text


def test_a_limit_param_alone_sends_batch_size(fetch, server):
    fetch(server.route("/r", by_offset(DATA)), pagination={"type": "offset", "limit_param": "limit"}, batch_size=7)
    assert set(asked(server, "limit")) == {"7"}


@pytest.mark.parametrize("note", ["", "x" * 9000])
def test_long_pages_are_each_asked_for_once_wherever_their_cursor_is(fetch, server, note):
    data = [{**row, "notes": [{"next_cursor": "x" * 9000}]} for row in DATA]

    def wrap(page, token):
        return {"data": page, "next_cursor": token or "spent", "has_more": bool(token), "note": note}

    assert ids(fetch(server.route("/r", by_cursor(wrap, data)), pagination="cursor")) == ALL
    assert asked(server, "cursor") == [None, "at/10=", "at/20=", "at/30=", "at/40="]


def test_the_next_page_is_fetched_while_the_last_is_parsed(fetch, server, monkeypatch):
    parse = api_rows.parse

    def parse_once_the_next_is_asked_for(*arguments, **options):
        wait_until(lambda: len(server.requests) > 2)
        return parse(*arguments, **options)

    monkeypatch.setattr(api_rows, "parse", parse_once_the_next_is_asked_for)
    data = [{**row, "note": "x" * 120_000} for row in DATA]
    url = server.route("/r", by_cursor(lambda page, token: {"data": page, "next_cursor": token}, data))
    assert ids(fetch(url, pagination="cursor")) == ALL
