"""Pages that are long enough to be looked at from their ends, and the request that is sent before one is checked."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from extractors.clients.api.document import LONG_BYTES, Node
from extractors.errors import MalformedInput, SourceUnavailable
from tests.support.apis import rows
from tests.support.http import HANG_UP, Reply

PADDING = json.dumps({"note": "x" * LONG_BYTES, "tags": [[1], "]"]})
VALUES = st.recursive(
    st.sampled_from([1, None, "[", "]", "]}}"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["data", "rows"]), inner),
    max_leaves=4,
).map(json.dumps)


@given(st.lists(VALUES, min_size=4, max_size=4), st.sampled_from([",", '],"more":[', "],[", ",,", ']},"x":{"y":[']))
def test_a_list_checked_apart_from_its_envelope_reads_as_the_whole_does(values, middle):
    before, first, last, after = values
    items = f"{first},{PADDING}{middle}{PADDING},{last}"
    content = f'{{"a":{before},"data":{{"rows":[{items}],"z":{after}}}}}'.encode()

    def seen(document):
        return document and (list(document.paths()), list(map(bytes, document.at("data.rows").items)))

    assert seen(Node.of(content, ("data", "rows"))) == seen(Node.of(content))


def long_page(number, **envelope):
    return {"data": [{**row, "note": "x" * 700} for row in rows(100, 100 * number)], **envelope}


@pytest.mark.parametrize("fault", [HANG_UP, Reply(status=503)])
def test_a_request_sent_early_is_retried_within_the_same_attempts(fetch, server, fault):
    first = long_page(0, next_cursor="a"), long_page(1, next_cursor="b")
    url = server.route("/r", *first, fault, fault, long_page(2))
    assert fetch(url, pagination="cursor").columns["id"] == list(range(300))
    assert [seen.query.get("cursor") for seen in server.requests] == [None, "a", "b", "b", "b"]
    with pytest.raises(SourceUnavailable, match="after 3 attempts"):
        fetch(server.route("/r", *first, fault, fault, fault, long_page(2)), pagination="cursor")


def test_no_page_is_asked_for_after_the_last(fetch, server):
    url = server.route("/r", *(long_page(n, next_cursor=f"c{n}", has_more=n < 2) for n in range(4)))
    assert fetch(url, pagination="cursor").columns["id"] == list(range(300))
    assert len(server.requests) == 3


def test_damage_in_the_middle_of_a_later_page_is_found(fetch, server):
    damaged = json.dumps(long_page(1)).replace('"id": 150', '"id" 150')
    with pytest.raises(MalformedInput, match="not valid JSON"):
        fetch(server.route("/r", long_page(0, next_cursor="a"), damaged), pagination="cursor")


def test_a_type_that_changes_on_a_late_csv_page_applies_to_all(fetch, server):
    def answer(seen):
        page = int(seen.query.get("page", 0))
        lines = (f"{1715673600 + n},{n}.50" for n in range(page * 30_000, page * 30_000 + 30_000))
        body = "time,psi\n" + "\n".join(lines) + ("\n1715999999,off" if page == 3 else "")
        return Reply(body, headers={"Link": f"</r.csv?page={page + 1}>; rel=next" if page < 3 else None})

    assert fetch(server.route("/r.csv", answer)).columns["psi"] == [*(f"{n}.50" for n in range(120_000)), "off"]


def test_a_streamed_answer_is_counted_once_though_it_is_read_twice(fetch, server, monkeypatch):
    monkeypatch.setattr("extractors.clients.api.reading.WHOLE_ANSWER_BYTES", 1000)
    monkeypatch.setattr("extractors.formats.stream.CHUNK_BYTES", 1 << 16)
    records = [*({"id": n, "note": "x" * 700} for n in range(3000)), {"id": "last"}]
    url = server.route("/r", {"data": records, "total": 3001}, {"data": records, "timed_out": True})
    assert fetch(url).columns["id"] == [*map(str, range(3000)), "last"]
    with pytest.raises(SourceUnavailable, match="only part of its result"):
        fetch(url)


def test_a_page_in_another_encoding_leads_on_to_the_next(fetch, server):
    def page(number, cursor):
        text = json.dumps({"data": rows(1, number), "meta": {"größe": 1, "next": cursor}}, ensure_ascii=False)
        return Reply(text.encode("cp1252"), headers={"Content-Type": "application/json; charset=windows-1252"})

    url = server.route("/r", page(0, "a"), page(1, "b"), page(2, None))
    assert fetch(url, pagination={"type": "cursor", "path": "meta.next"}).columns["id"] == [0, 1, 2]


@pytest.mark.parametrize("first", ["<TICKER>", "<html>"])
def test_streamed_csv_that_starts_as_xml_does_is_still_csv(fetch, server, monkeypatch, first):
    monkeypatch.setattr("extractors.clients.api.reading.WHOLE_ANSWER_BYTES", 100)
    note = "<p><b>1</b></p><ul><li>1</li></ul>"
    url = server.route("/r", f"{first},note\n" + f"A,{note}\n" * 20)
    assert fetch(url, file_format="csv").columns["note"] == [note] * 20
