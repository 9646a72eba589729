"""What is sent, and what becomes of the answer."""

import gzip
import io
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from extractors.errors import AmbiguousInput, InvalidConfig, MalformedInput, RequestRejected
from tests.support.apis import by_offset, rows
from tests.support.files import SECOND, T0
from tests.support.http import Reply


def test_method_headers_params_and_body_are_sent(fetch, server):
    params = {"q": "a&b=c d", "on": True, "tag": ["x", "y"], "none": None}
    url = server.route("/r", rows(1)) + "?sig=a%2Fb+c&q=old"
    fetch(url, method="put", headers={"X-Stand": "Süd"}, params=params, body='{"above": 0.10000000000000000001}')
    [seen] = server.requests
    assert (seen.method, seen.target) == ("PUT", "/r?sig=a%2Fb+c&q=a%26b%3Dc%20d&on=true&tag=x&tag=y")
    assert seen.headers["X-Stand"].encode("latin-1").decode() == "Süd"
    assert (seen.body, seen.headers["Content-Type"]) == (b'{"above":0.10000000000000000001}', "application/json")


@pytest.mark.parametrize(
    ("body", "content_type", "sent"),
    [({"a": "b c"}, "application/x-www-form-urlencoded", b"a=b%20c"), ("<all/>", "text/xml", b"<all/>")],
)
def test_a_body_is_posted_as_its_content_type_says(fetch, server, body, content_type, sent):
    fetch(server.route("/r", rows(1)), body=body, headers={"content-type": content_type})
    [seen] = server.requests
    assert (seen.method, seen.body, seen.headers.get_all("Content-Type")) == ("POST", sent, [content_type])


def test_placeholders_are_escaped_and_added_to_the_records_that_lack_them(fetch, server):
    records = [{**row, **own} for row, own in zip(rows(3), [{}, {"stand": "own"}, {"stand": None}], strict=True)]
    params = {"stand": "a/b?c#d", "day": "2024-01-01", "code": "007", "n": 4, "unit": "psi"}
    result = fetch(server.route("/*", records) + "{stand}/readings/{day}/{code}/{n}", params=params)
    assert server.requests[0].target == "/a%2Fb%3Fc%23d/readings/2024-01-01/007/4?unit=psi"
    assert result.tables["readings"].to_pydict() == {
        "timestamp": [T0, T0 + SECOND, T0 + 2 * SECOND],
        "id": [0, 1, 2],
        "stand": ["a/b?c#d", "own", None],
        "day": ["2024-01-01"] * 3,
        "code": ["007"] * 3,
        "n": [4] * 3,
    }


def test_a_secret_in_the_path_reaches_neither_the_rows_nor_a_name(fetch, server):
    url = server.route("/*", [*rows(1), 5]) + "readings/{key}/${KEY}"
    result = fetch(url, params={"key": "${KEY}"}, vars={"KEY": "k3y-of-the-stand"}, on_bad_record="reject")
    assert [path.name for path in result.files] == ["readings.parquet", "rejects.jsonl"]
    assert list(result.columns) == ["timestamp", "id"]
    assert "k3y" not in json.dumps(result.rejects)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"url": None}, "URL is required"),
        ({"timeout": 1e300}, "timeout.read"),
        ({"url": "ftp://127.0.0.1/r"}, "http:// or https://"),
        ({"url": "http://127.0.0.1:99999/r"}, "not a valid address"),
        ({"params": {"stnad": "a"}}, r"has \{stand\}.*Did you mean 'stnad'"),
        ({"params": {"stand": ".."}}, "cannot fill"),
        ({"headers": {"X-A": "a\r\nX-B: b"}}, "X-A holds a line break"),
        ({"headers": {"X A": "a"}}, "not a valid header name"),
        ({"token": "a\nb"}, "Authorization holds a line break"),
        ({"method": "DELETE"}, "METHOD"),
        ({"pagination": "ofset"}, "pagination.type"),
        ({"pagination": {"type": "offset", "limt": 5}}, "Did you mean 'limit'"),
        ({"pagination": {"type": "offset", "start": "x"}}, "not a whole number"),
        ({"pagination": "page", "offset_query_param": "o"}, "not both"),
        ({"retry": {"max_attempts": 0}}, "retry.max_attempts"),
        ({"auth": {"type": "oauth2_cc", "client_id": "a"}}, "needs token_url and client_secret"),
        ({"auth": {"type": "api_key"}}, "needs TOKEN"),
    ],
)
def test_a_bad_setting_is_refused_before_anything_is_sent(fetch, server, settings, message):
    with pytest.raises(InvalidConfig, match=message):
        fetch(**{"url": server.url + "/{stand}", "params": {"stand": "a"}, **settings})
    assert server.requests == []


@pytest.mark.parametrize("paging", [None, "cursor"])
def test_digits_stay_exact_and_a_late_column_is_kept(fetch, server, paging):
    first = '{"data":[{"time":1715673600.123456789,"big":18446744073709551615,"code":"007","a":{"b":1}}]%s}'
    last = '{"data":[{"time":1715673601,"big":1,"code":"8","a":{"b":1.5},"late":"x"}]}'
    link = {"Link": "</r?2>; rel=next"}
    url = server.route("/r", Reply(first % (',"next_cursor":"n"' if paging else ""), headers=link), last)
    assert fetch(url, pagination=paging).columns == {
        "timestamp": [T0 + 123456789, T0 + SECOND],
        "big": [2**64 - 1, 1],
        "code": ["007", "8"],
        "a.b": [1.0, 1.5],
        "late": [None, "x"],
    }


def test_a_type_that_changes_late_does_not_fetch_again(fetch, server):
    data = [{"id": n, "note": "x" * 400, "value": n} for n in range(9000)]
    data[-1]["value"] = "open"
    result = fetch(server.route("/r", by_offset(data, cap=1000)), pagination="offset", concurrency=1)
    assert result.columns["value"] == [*map(str, range(8999)), "open"]
    assert len(server.requests) == 10


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_pages_may_be_in_other_encodings_and_hold_nan(fetch, server, encoding):
    pages = [
        '{"d":[{"v":1.5,"at":"Süd"}],"next_cursor":"a"}',
        '{"d":[{"v":Infinity,"at":"NaN"}],"next_cursor":"b"}',
        "{}",
    ]
    columns = fetch(server.route("/r", *(page.encode(encoding) for page in pages)), pagination="cursor").columns
    assert (columns["v"], columns["at"]) == ([1.5, float("inf")], ["Süd", "NaN"])


def parquet_bytes():
    file = io.BytesIO()
    pq.write_table(pa.Table.from_pylist(rows(2)), file)
    return file.getvalue()


CSV = b"id,time\n0,2024-05-14T08:00:00Z\n1,2024-05-14T08:00:01Z\n"
LINES = "".join(json.dumps(row) + "\n" for row in rows(2))
XML = "<all>" + "".join(f"<r id='{row['id']}' time='{row['time']}'/>" for row in rows(2)) + "</all>"


@pytest.mark.parametrize(
    ("answer", "settings"),
    [
        (CSV, {}),
        (CSV, {"response_format": "csv"}),
        (gzip.compress(CSV), {}),
        (Reply(gzip.compress(CSV), headers={"Content-Encoding": "gzip"}), {}),
        (Reply(CSV.decode().encode("cp037"), headers={"Content-Type": "text/csv; charset=cp037"}), {}),
        (LINES, {}),
        (Reply(LINES, headers={"Content-Type": "application/json"}), {}),
        (Reply(XML, headers={"Content-Type": "application/atom+xml"}), {}),
        (Reply("".join(f"- {row}\n" for row in rows(2)), headers={"Content-Type": "application/yaml"}), {}),
        (parquet_bytes(), {}),
        ({"a": {"b": rows(2)}, "c": rows(5)}, {"response_path": "a.b"}),
        ({"a": [{"b": rows(2)}]}, {"records_path": "$.a[0].b[*]"}),
        ({"items": rows(2), "links": [{"rel": "self"}]}, {}),
    ],
    ids=range(13),
)
def test_an_answer_in_any_format_goes_through_the_file_readers(fetch, server, answer, settings):
    assert fetch(server.route("/r", answer), **settings).columns == {"timestamp": [T0, T0 + SECOND], "id": [0, 1]}


def test_one_object_is_one_record_and_a_snapshot_without_a_time(fetch, server):
    columns = fetch(server.route("/r", {"psi": 14.5, "total": 9, "next": "purge"})).columns
    assert columns.pop("timestamp")[0] > T0
    assert columns == {"psi": [14.5], "total": [9], "next": ["purge"]}


@pytest.mark.parametrize("paging", [None, "offset"])
def test_unclear_records_are_an_error_that_names_the_setting(fetch, server, paging):
    url = server.route("/r", {"pumps": rows(1), "valves": rows(1)})
    with pytest.raises(AmbiguousInput, match="RECORDS_PATH"):
        fetch(url, pagination=paging)
    with pytest.raises(InvalidConfig, match=r"nothing at RECORDS_PATH 'pump'.*Did you mean 'pumps'"):
        fetch(url, pagination=paging, records_path="pump")
    assert fetch(url, pagination=paging, records_path="fans", allow_missing_records=True).table.num_rows == 0


def test_a_bad_record_is_placed_by_page_and_kept_as_a_reject(fetch, server):
    data = rows(25)
    data[11], data[13] = "text", {"id": 13, "time": "soon"}
    url = server.route("/r", by_offset(data))
    with pytest.raises(MalformedInput, match="/r page 2 record 2"):
        fetch(url, pagination="offset")
    result = fetch(url, pagination="offset", on_bad_record="reject")
    assert len(result.columns["id"]) == 23
    assert [(reject["position"], reject["raw"]) for reject in result.rejects] == [
        (f"{url} page 2 record 2", '"text"'),
        (f"{url} page 2 record 4", '{"id": 13, "time": "soon"}'),
    ]


def test_tags_units_prefix_and_csv_reach_the_manifest(fetch, server):
    url = server.route("/a/psi", [{**row, "psi": 1.5} for row in rows(2)])
    settings = {"tag_columns": "stand", "units": "psi=kPa", "channel_prefix": "rig.", "output_format": "csv"}
    result = fetch(url.replace("/a/", "/{stand}/"), params={"stand": "a"}, **settings)
    [output] = result.manifest
    assert (output["relativePath"], output["tagColumns"]) == ("psi.csv", {"stand": "stand"})
    assert output["units"] == {"rig.psi": "kPa"}
    assert result.columns == {
        "timestamp": [T0, T0 + SECOND],
        "rig.id": [0, 1],
        "rig.psi": [1.5] * 2,
        "stand": ["a"] * 2,
    }


def test_several_urls_give_a_table_each_and_shards_share_them(fetch, server):
    urls = [server.route(f"/{name}", rows(2, first)) for first, name in enumerate(["pumps", "valves", "fans"])]
    tables = fetch(None, urls=urls).tables
    assert {name: table["id"].to_pylist() for name, table in tables.items()} == {
        "pumps": [0, 1],
        "valves": [1, 2],
        "fans": [2, 3],
    }
    assert [fetch(urls, shard=f"{index}/2").columns["id"] for index in (0, 1)] == [[0, 1, 2, 3], [1, 2]]
    assert fetch(urls, max_records=3).columns["id"] == [0, 1, 1]


def test_a_timed_object_is_one_record_whatever_its_fields_are_called(fetch, server):
    record = {"time": 1715673600, "count": 5, "error": "E12", "tags": [], "warnings": [{"a": 1}]}
    assert fetch(server.route("/r", record)).columns == {
        "timestamp": [T0],
        "count": [5],
        "error": ["E12"],
        "tags": ["[]"],
        "warnings": ['[{"a":1}]'],
    }


@pytest.mark.parametrize(
    "answer", [{"ok": False, "why": "key"}, {"data": [], "error": "key"}, {"errors": [{"a": "key"}]}]
)
def test_a_failure_in_a_200_is_not_a_row(fetch, server, answer):
    url = server.route("/r", answer)
    with pytest.raises(RequestRejected, match=r"gave no records.*key"):
        fetch(url)
    assert fetch(url, records_path=".").table.num_rows == 1
