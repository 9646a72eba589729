import pytest

from extractors.errors import InvalidConfig, MalformedInput, RequestRejected
from tests.support.http import Reply

XML = {"Content-Type": "application/xml"}


def page(ids, before="", after=""):
    items = "".join(f"<p:item><id>{n}</id><total>99</total></p:item>" for n in ids)
    body = f'<?xml version="1.0"?><list xmlns="urn:a" xmlns:p="urn:b">{before}<items>{items}</items>{after}</list>'
    return Reply(body, headers=XML)


@pytest.mark.parametrize(
    "sign",
    [
        "<NextToken>abc</NextToken>",
        "<IsTruncated>true</IsTruncated>",
        '<meta total="3"/>',
        '<link rel="self" href="/r"/><link rel="next" href="/r?page=2"/>',
        '<resumptionToken cursor="0">abc</resumptionToken>',
    ],
)
@pytest.mark.parametrize("held", [1 << 20, 100])
def test_a_next_page_is_not_overlooked(fetch, server, sign, held, monkeypatch):
    monkeypatch.setattr("extractors.clients.api.reading.WHOLE_ANSWER_BYTES", held)
    with pytest.raises(InvalidConfig, match="has more pages"):
        fetch(server.route("/r", page([1, 2], after=sign)), records_path="item")


def test_a_streamed_answer_is_held_to_its_total(fetch, server, monkeypatch):
    monkeypatch.setattr("extractors.clients.api.reading.WHOLE_ANSWER_BYTES", 1000)
    ids = list(range(30_000))
    assert fetch(server.route("/r", page(ids, "<total>30000</total>"))).columns["id"] == ids
    with pytest.raises(InvalidConfig, match="as its 'total' shows"):
        fetch(server.route("/r", page(ids, after="<total>30001</total>")))


@pytest.mark.parametrize("named", [{}, {"records_path": "item"}])
def test_offsets_end_at_an_empty_page_and_one_record_is_still_a_record(fetch, server, named):
    url = server.route("/r", *(page(ids, "<served>ok</served>") for ids in ([1, 2], [3], [])))
    assert fetch(url, pagination="offset", concurrency=1, **named).columns["id"] == [1, 2, 3]


@pytest.mark.parametrize(
    ("paging", "pointer"),
    [
        ({"type": "cursor", "path": "meta.next"}, "<meta><next>a&amp;b</next></meta>"),
        ({"type": "next_url", "path": "link.next.href"}, '<link rel="next" href="/r?x=1&amp;cursor=a%26b"/>'),
    ],
)
def test_a_cursor_or_link_in_the_body_is_followed(fetch, server, paging, pointer):
    url = server.route("/r", page([1, 2], pointer), page([3]))
    assert fetch(url, pagination=paging).columns["id"] == [1, 2, 3]
    assert server.requests[-1].query["cursor"] == "a&b"


@pytest.mark.parametrize(
    ("later", "error"),
    [
        (Reply("<failure><why>busy</why></failure>", headers=XML), RequestRejected),
        (Reply("upstream is restarting", headers={"Content-Type": "text/plain"}), MalformedInput),
        (page([], "<error>index offline</error>"), RequestRejected),
        (page([], "<total>5</total>"), MalformedInput),
    ],
)
def test_a_failure_or_a_shortfall_is_not_the_end(fetch, server, later, error):
    with pytest.raises(error):
        fetch(server.route("/r", page([1, 2]), later), pagination="offset", concurrency=1)


def test_an_envelope_around_nothing_is_no_row(fetch, server):
    assert fetch(server.route("/r", page([], "<total>0</total>"))).table.num_rows == 0
    assert fetch(server.route("/r", page([], "<psi>3</psi>"))).columns["psi"] == [3]
