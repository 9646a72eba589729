import email.utils
import gzip
import threading
import time
import zlib

import pytest

from extractors.clients.http import Client, HttpSettings, Request, client, pacing
from extractors.errors import (
    AccessDenied,
    LimitExceeded,
    MalformedInput,
    RequestRejected,
    SourceNotFound,
    SourceUnavailable,
)
from extractors.runtime.environment import Environment
from extractors.runtime.run import Run
from tests.support.apis import by_page, rows
from tests.support.http import HANG_UP, Reply, http_server
from tests.support.servers import wait_until

BODY = b'[{"id": 0}, {"id": 1}]'
GZIP = {"Content-Encoding": "gzip"}


@pytest.mark.parametrize("paging", [None, "link_header"])
@pytest.mark.parametrize(
    "fault",
    [
        *(Reply("busy", status) for status in (408, 429, 500, 502, 503, 504)),
        Reply("slow down", 403, {"Retry-After": 0}),
        HANG_UP,
        Reply(BODY, headers={"Content-Length": None, "Content-Type": "application/json"}, cut_at=10),
        Reply(b'[{"id": 7}, {"id": 8}]', cut_at=12),
        lambda _: Reply(iter([b'[{"id": 7}']), cut_at=0),
        Reply(gzip.compress(BODY)[:-9], headers=GZIP),
    ],
)
def test_a_passing_fault_is_retried(fetch, server, fault, paging):
    assert fetch(server.route("/r", fault, BODY), pagination=paging).columns["id"] == [0, 1]
    assert len(server.requests) == 2


@pytest.mark.parametrize(
    ("status", "error", "attempts"),
    [
        (400, RequestRejected, 1),
        (401, AccessDenied, 1),
        (403, AccessDenied, 1),
        (404, SourceNotFound, 1),
        (410, SourceNotFound, 1),
        (422, RequestRejected, 1),
        (429, SourceUnavailable, 3),
        (501, RequestRejected, 1),
        (503, SourceUnavailable, 3),
    ],
)
def test_a_status_maps_to_its_error_with_the_servers_words(fetch, server, status, error, attempts):
    with pytest.raises(error, match=rf"{server.url}/r.*{status}.*'no \\+x1b\[31mpumps'"):
        fetch(server.route("/r", Reply("no \x1b[31mpumps", status)))
    assert len(server.requests) == attempts


def test_retry_on_status_chooses_what_is_retried(fetch, server):
    with pytest.raises(SourceUnavailable):
        fetch(
            server.route("/r", Reply(status=409), Reply(status=500)), retry={"retry_on_status": [409], "max_delay": 0}
        )
    assert len(server.requests) == 2


def test_waits_grow_by_the_factor_with_jitter(fetch, server, monkeypatch):
    waits = []
    monkeypatch.setattr(pacing.Pacer, "sleep", lambda _, seconds: seconds and waits.append(seconds))
    with pytest.raises(SourceUnavailable, match="after 5 attempts"):
        fetch(server.route("/r", Reply(status=500)), retry={"backoff_factor": 4, "max_delay": 20})
    assert [most / 2 <= wait < most for wait, most in zip(waits, [0.5, 2, 8, 20], strict=True)] == [True] * 4


@pytest.mark.parametrize("as_date", [False, True])
def test_retry_after_is_honoured_in_both_forms(fetch, server, as_date):
    dates = {name: email.utils.formatdate(at, usegmt=True) for name, at in (("Date", 1e9), ("Retry-After", 1e9 + 1))}
    started = time.monotonic()
    fetch(server.route("/r", Reply(status=429, headers=dates if as_date else {"Retry-After": 1}), BODY))
    assert time.monotonic() - started >= 1


def test_retry_after_holds_back_the_other_requests_too(server):
    url = server.route("/limited", Reply(status=429, headers={"Retry-After": "0.6"}), BODY)
    with Client(HttpSettings(retry={"max_attempts": 1}), Run(Environment()), url) as shared:
        started = time.monotonic()
        with pytest.raises(SourceUnavailable):
            shared.fetch(Request(url))
        assert shared.fetch(Request(server.route("/other", BODY))).content == BODY
        assert time.monotonic() - started >= 0.6


def test_too_long_a_retry_after_fails_at_once(fetch, server):
    with pytest.raises(SourceUnavailable, match=r"86,400 s.*max_retry_after"):
        fetch(server.route("/r", Reply(status=429, headers={"Retry-After": 86400})))


def test_pages_come_one_at_a_time_once_the_server_pushes_back(fetch, server):
    plain, busy, overlapped, refused = by_page(rows(600)), set(), [], []

    def answer(seen):
        page = int(seen.query["page"])
        if page == 15 and not refused:
            refused.append(page)
            return Reply(status=429)
        busy.add(page)
        time.sleep(0.005)
        overlapped.extend([page] if len(busy) > 1 else [])
        busy.remove(page)
        return plain(seen)

    assert fetch(server.route("/r", answer), pagination="page").columns["id"] == list(range(600))
    assert max(overlapped, default=0) < 15 + 8


def test_rate_limit_delay_spaces_concurrent_requests(fetch, server):
    started = time.monotonic()
    fetch(server.route("/r", by_page(rows(80))), pagination="page", rate_limit_delay=0.05)
    assert time.monotonic() - started >= 0.05 * (len(server.requests) - 1)


@pytest.mark.parametrize("timeout", [0.05, {"connect": 30, "read": 0.05}])
def test_a_silent_server_times_out(fetch, server, timeout):
    released = threading.Event()
    with pytest.raises(SourceUnavailable, match=r"longer than timeout\."):
        fetch(server.route("/r", lambda _: released.wait() and BODY), timeout=timeout)
    released.set()


def test_closing_the_client_ends_a_request_that_is_waiting(server):
    released = threading.Event()
    url = server.route("/r", lambda _: released.wait() and BODY)
    waiting = Client(HttpSettings(timeout=9999), Run(Environment()), url)
    threading.Thread(target=lambda: wait_until(lambda: server.requests) and waiting.close()).start()
    with pytest.raises(SourceUnavailable, match="run ended"):
        waiting.fetch(Request(url))
    released.set()


@pytest.mark.parametrize(
    ("body", "encoding"),
    [
        (gzip.compress(BODY[:5]) + gzip.compress(BODY[5:]), "gzip"),
        (zlib.compress(BODY), "deflate"),
        (zlib.compress(BODY, wbits=-15), "deflate"),
    ],
    ids=["members", "zlib", "raw"],
)
def test_content_encodings_are_undone_however_the_bytes_arrive(fetch, server, body, encoding):
    for blocks in ([body], [body[n : n + 1] for n in range(len(body))]):
        url = server.route("/r", Reply(iter(blocks), headers={"Content-Encoding": encoding}))
        assert fetch(url).columns["id"] == [0, 1]


def test_a_damaged_encoding_is_malformed(fetch, server):
    with pytest.raises(MalformedInput, match="damaged"):
        fetch(server.route("/r", Reply(gzip.compress(BODY)[:-8] + bytes(8), headers=GZIP)))


def test_a_page_past_the_limit_is_refused_however_small_it_is_packed(fetch, server, monkeypatch):
    monkeypatch.setattr(client, "PAGE_BYTES", 2 << 20)
    with pytest.raises(LimitExceeded, match="larger than 2 MiB"):
        fetch(server.route("/r", Reply(gzip.compress(b" " * (9 << 20)), headers=GZIP)), pagination="offset")


def test_deep_nesting_is_refused(fetch, server):
    for paging in (None, "offset"):
        with pytest.raises(LimitExceeded, match="nested"):
            fetch(server.route("/r", '{"a":' * 50_000 + "1" + "}" * 50_000), pagination=paging)


@pytest.mark.parametrize(
    ("status", "method", "body"), [(302, "POST", b"[1]"), (307, "POST", b"[1]"), (303, "GET", b"")]
)
def test_a_redirect_keeps_the_query_unless_it_is_a_303(fetch, server, status, method, body):
    server.route("/there", BODY)
    fetch(server.route("/r", Reply(status=status, headers={"Location": "there", "Set-Cookie": "s=1"})), body=[1])
    seen = server.requests[-1]
    assert (seen.path, seen.method, seen.body, seen.headers["Cookie"]) == ("/there", method, body, "s=1")


@pytest.mark.parametrize(("location", "error"), [("/r", RequestRejected), ("file:///r.csv", MalformedInput)])
def test_a_redirect_that_leads_nowhere_is_an_error(fetch, server, location, error):
    with pytest.raises(error):
        fetch(server.route("/r", Reply(status=302, headers={"Location": location})))


def test_a_proxy_from_the_environment_is_used_except_by_hosted_runs(fetch, server, monkeypatch):
    with http_server() as proxy:
        proxy.route("/r", [{"id": 5}])
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.setenv("no_proxy", "")
        url = server.route("/r", BODY)
        assert (fetch(url).columns["id"], fetch(url, hosted=True).columns["id"]) == ([5], [0, 1])


def test_a_hosted_run_applies_the_address_guard_to_each_connection(fetch, server, monkeypatch):
    """The guard is told to refuse a loopback name, so that nothing else is ever aimed at."""
    monkeypatch.setattr("extractors.runtime.network.is_link_local", lambda host: host == "localhost")
    with http_server() as other:
        target = other.route("/r", BODY).replace("127.0.0.1", "localhost")
        for answer in (
            Reply(status=302, headers={"Location": target}),
            Reply(BODY, 200, {"Link": f"<{target}>; rel=next"}),
        ):
            with pytest.raises(AccessDenied, match="hosted run may not reach"):
                fetch(server.route("/r", answer), hosted=True)
        assert other.requests == []
