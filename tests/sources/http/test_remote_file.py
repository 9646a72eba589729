import bz2
import functools
import gzip
import io
import zipfile

import pytest

from extractors.errors import MalformedInput, SourceNotFound, SourceUnavailable
from extractors.sources import remote_file
from tests.support.files import SECOND, T0
from tests.support.http import Reply

CSV = b"time,psi\n1715673600,1\n1715673601,2\n"
LONG = b"time,psi\n" + b"".join(b"%d,%d\n" % (1715673600 + n, n) for n in range(20_000))
CHANGED = LONG.replace(b",1\n", b",7\n")
OLD = {"Last-Modified": "Tue, 14 May 2024 08:00:00 GMT"}


@pytest.fixture
def get(fetch):
    return functools.partial(fetch, source=remote_file, memory_spooling_size_in_mb=0.01)


def zipped():
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("a.csv", CSV)
    return file.getvalue()


@pytest.mark.parametrize(
    ("name", "answer"),
    [
        ("run.csv", CSV),
        ("run.csv.gz", gzip.compress(CSV)),
        ("run.csv.gz", Reply(gzip.compress(CSV), headers={"Content-Encoding": "gzip"})),
        ("run.csv.bz2", bz2.compress(CSV)),
        ("run.zip", zipped()),
        (
            "run",
            Reply(
                "- {time: 1715673600, psi: 1}\n- {time: 1715673601, psi: 2}",
                200,
                {"Content-Disposition": 'attachment; filename="../a.yaml"'},
            ),
        ),
    ],
    ids=range(6),
)
def test_a_file_becomes_one_parquet_file(get, server, name, answer):
    result = get(server.route(f"/logs/{name}", answer) + "?v=2")
    assert [path.name for path in result.files] == ["run.parquet"]
    assert result.columns == {"timestamp": [T0, T0 + SECOND], "psi": [1, 2]}


def test_several_files_make_one_table_and_shards_share_them(get, server):
    urls = [server.route("/a.csv", CSV), server.route("/b.json", [{"time": 1715673602, "psi": 2.5, "valve": "shut"}])]
    columns = get(urls).columns
    assert (columns["psi"], columns["valve"]) == ([1.0, 2.0, 2.5], [None, None, "shut"])
    assert [get(urls, shard=f"{index}/3").table.num_rows for index in range(3)] == [2, 1, 0]
    with pytest.raises(SourceNotFound, match=r"c\.csv"):
        get([*urls, server.url + "/c.csv"])


def ranged(body, headers, piece=60_000):
    """Honours Range whatever If-Range says, and hangs up after each piece."""

    def answer(seen):
        start = int(seen.headers.get("Range", "bytes=0-")[6:-1])
        span = {"Content-Range": f"bytes {start}-{len(body) - 1}/{len(body)}"} if start else {}
        return Reply(body[start:], 206 if start else 200, headers | span, piece)

    return answer


@pytest.mark.parametrize("validator", [{"ETag": '"v1"'}, OLD])
def test_a_download_resumes_with_range_as_often_as_it_gets_further(get, server, validator):
    assert get(server.route("/a.csv", ranged(LONG, validator))).columns["psi"] == list(range(20_000))
    assert [(seen.headers["Range"], seen.headers["If-Range"]) for seen in server.requests[1:]] == [
        (f"bytes={start}-", *validator.values()) for start in range(60_000, len(LONG), 60_000)
    ]


def test_an_encoded_download_resumes_in_its_encoded_bytes(get, server):
    url = server.route("/a.csv", ranged(gzip.compress(LONG), {"ETag": '"v1"', "Content-Encoding": "gzip"}, 30_000))
    assert get(url).columns["psi"] == list(range(20_000))


@pytest.mark.parametrize("headers", [{}, {"ETag": 'W/"weak"'}, {"ETag": '"v1"'}])
def test_without_range_the_same_bytes_are_skipped(get, server, headers):
    url = server.route(
        "/a.csv", Reply(LONG, 200, headers, 90_000), Reply(LONG, 200, headers, 500), Reply(LONG, 200, headers)
    )
    assert get(url).columns["psi"] == list(range(20_000))


@pytest.mark.parametrize("later", [Reply(CHANGED, 200, {"ETag": '"v2"'}), ranged(CHANGED, {"ETag": '"v2"'}, None), CSV])
def test_a_file_that_changes_is_never_spliced(get, server, later):
    first = Reply(LONG, 200, {"ETag": '"v1"'}, 90_000)
    with pytest.raises(SourceUnavailable, match="changed while it was being read"):
        get(server.route("/a.csv", first, later))
    # While none of it has been handed on, the new file is read from its start.
    psi = get(server.route("/a.csv", first, later), memory_spooling_size_in_mb=10).columns["psi"]
    assert psi == ([1, 2] if later is CSV else [0, 7, *range(2, 20_000)])


def test_a_download_that_gets_no_further_gives_up(get, server):
    with pytest.raises(SourceUnavailable, match="after 3 attempts"):
        get(server.route("/a.csv", Reply(LONG, cut_at=90_000)))
    assert len(server.requests) == 3


def test_a_sign_in_page_is_not_data(get, server):
    with pytest.raises(MalformedInput, match="a web page"):
        get(server.route("/a.csv", "\n<!DOCTYPE html>\n<html><body>Sign in</body></html>"))


def test_max_records_leaves_the_rest_of_an_endless_answer(get, server):
    def endless():
        yield b"time,psi\n"
        while True:
            yield LONG[9:]

    assert get(server.route("/a.csv", endless()), max_records=3).columns["psi"] == [0, 1, 2]
