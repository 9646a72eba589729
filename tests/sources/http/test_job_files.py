"""Our example jobs, and jobs as PyCharter and Nodestream spell them."""

import gzip
import itertools
import time

import pytest

from extractors.sources import graphql, http, remote_file
from extractors.testing import Result, run
from tests.support.apis import by_offset, by_page, rows
from tests.support.files import ROOT, cli
from tests.support.http import Reply
from tests.support.manual import command

EXAMPLES = ROOT / "docs/examples"
DATA = rows(25)
ALL = list(range(25))


@pytest.fixture
def run_job(tmp_path, server):
    numbers = itertools.count()

    def run_text(text, source=http, **settings):
        (tmp_path / "job.yaml").write_text(text.replace("SERVER", server.url))
        variables = {"API": server.url, "API_KEY": "key-of-the-rig"}
        return run(
            source.convert, tmp_path / f"out-{next(numbers)}", config=tmp_path / "job.yaml", vars=variables, **settings
        )

    return run_text


def test_the_http_example_is_checked_and_run_from_the_command_line(server, tmp_path):
    data = [{**row, "pressure": 1.5} for row in DATA]
    server.route("/stands/A1/readings", by_offset(data, envelope=lambda page, _: {"readings": page}))
    job = EXAMPLES / "http-readings.yaml", "--vars", f"API={server.url},API_KEY=key-of-the-rig"
    checked = command("docs/http.md", "extractors check").shell(tmp_path, API=server.url, API_KEY="key-of-the-rig")
    assert [path.name for path in tmp_path.iterdir()] == ["docs"]
    assert "pressure" in checked.stdout
    assert len(server.requests) <= 3
    ran = cli("run", *job, "-o", "out", cwd=tmp_path)
    assert ran.returncode == 0, ran.stderr
    assert Result(tmp_path / "out").columns["id"] == ALL
    assert (tmp_path / "readings-state.json").exists()
    assert server.requests[-1].headers["X-API-Key"] == "key-of-the-rig"


def test_the_manuals_command(server, tmp_path):
    server.route("/stands/A1/readings", by_offset(DATA))
    shown = command("docs/http.md", "extractors run http").swap({"https://rig.example": server.url})
    shown.shell(tmp_path, RIG_TOKEN="key-of-the-rig")
    columns = Result(tmp_path / "out").columns
    assert (columns["id"], columns["stand"]) == (ALL, ["A1"] * 25)
    assert server.requests[0].headers["Authorization"] == "Bearer key-of-the-rig"


def test_the_graphql_example(run_job, server):
    def page(records, cursor):
        info = {"hasNextPage": bool(cursor), "endCursor": cursor}
        return {"data": {"stand": {"runs": {"edges": [{"node": row} for row in records], "pageInfo": info}}}}

    server.route("/graphql", page(DATA[:9], "c"), page(DATA[9:], None))
    assert run_job((EXAMPLES / "graphql-runs.yaml").read_text(), graphql).columns["id"] == ALL
    assert server.requests[1].json["variables"] == {"stand": "A1", "after": "c"}


def test_the_remote_file_example(run_job, server):
    server.route("/logs/monday.csv", "time,id\n1715673600,0\n")
    server.route("/logs/tuesday.csv.gz", gzip.compress(b"time,id\n1715760000,1\n"))
    assert run_job((EXAMPLES / "remote-file.yaml").read_text(), remote_file).columns["id"] == [0, 1]


@pytest.mark.parametrize("key", ["api_endpoint", "endpoint"])
def test_a_pycharter_job(run_job, server, key, caplog):
    server.route("/v1/rig/7/psi", Reply(status=503), {"found": DATA})
    job = f"""
    source:
      type: http
      base_url: SERVER/v1/
      {key}: /rig/{{rig}}/psi
      method: POST
      headers: {{Authorization: "Bearer ${{API_KEY}}"}}
      body: {{state: hot, most: 30}}
      auth: {{}}
      response_path: found
      response_format: json
      batch_size: 10
      retry: {{max_attempts: 2, backoff_factor: 3, max_retries: 0}}
      timeout: {{connect: 30, read: 40}}
      rate_limit_delay: 0.01
    """
    columns = run_job(job, params={"rig": 7}).columns
    assert (columns["id"], columns["rig"]) == (ALL, [7] * 25)
    seen = server.requests[-1]
    assert (seen.json, seen.headers["Authorization"]) == ({"state": "hot", "most": 30}, "Bearer key-of-the-rig")
    assert "max_retries has no effect" in caplog.text


def linked(name, link):
    return by_offset(DATA, envelope=lambda page, end: {"data": page, name: link.format(end) if end < 25 else None})


@pytest.mark.parametrize(
    ("paging", "answer", "count"),
    [
        ("{enabled: true, strategy: page}", by_page(DATA, first=0), 25),
        ("{enabled: true, strategy: page, page: {start: 1, increment: 2}, page_delay: 0.01}", by_page(DATA), 15),
        ("{enabled: true, strategy: offset, offset: {param_name: offset, increment_by: limit}}", by_offset(DATA), 25),
        (
            "{strategy: cursor, cursor: {param_name: offset, response_path: go}, page: {start: 3}}",
            linked("go", "{}"),
            25,
        ),
        ("{enabled: true, strategy: next_url}", linked("next_url", "?offset={}"), 25),
        ("{enabled: false, strategy: offset}", by_offset(DATA), 10),
        ("{strategy: offset, stop_conditions: [{type: max_pages, value: 2}]}", by_offset(DATA), 20),
        ("{strategy: offset, stop_conditions: [{type: max_records, value: 12}]}", by_offset(DATA), 12),
        ("{strategy: offset, stop_conditions: [{type: fewer_records}, {type: empty_response}]}", by_offset(DATA), 25),
        ("{strategy: offset, stop_conditions: [{type: custom, response_path: at, value: 20}]}", linked("at", "{}"), 20),
    ],
    ids=range(10),
)
def test_pycharters_paging(run_job, server, paging, answer, count):
    server.route("/r", answer)
    assert run_job(f"type: http\nurl: SERVER/r\npagination: {paging}").table.num_rows == count


def test_a_nodestream_api_job(run_job, server):
    server.route("/r", lambda seen: {"found": DATA[int(seen.query["skip"]) :][:10], "others": rows(1)})
    job = """
    - implementation: nodestream.pipeline.extractors:SimpleApiExtractor
      arguments: {url: "SERVER/r", yield_from: found, offset_query_param: skip, headers: {X-Rig: seven}}
    """
    assert run_job(job).columns["id"] == ALL
    assert server.requests[0].headers["X-Rig"] == "seven"


def test_a_nodestream_remote_file_job_whose_urls_a_parameter_overrides(run_job, server):
    server.route("/a.json", DATA[:5])
    other = server.route("/b.json", DATA[5:])
    job = """
    implementation: nodestream.pipeline.extractors.files:RemoteFileExtractor
    arguments: {urls: ["SERVER/a.json", "SERVER/b.json"], memory_spooling_size_in_mb: 2}
    """
    assert run_job(job, remote_file, url=other).columns["id"] == ALL[5:]
    assert run_job(job, remote_file).columns["id"] == ALL


def test_numbers_in_a_jobs_body_stay_numbers_with_all_their_digits(run_job, server):
    server.route("/r/*", DATA)
    result = run_job('url: SERVER/r/{lat}\nparams: {lat: 48.12345678}\nbody: {lat: 48.12345678, v: 1.10, text: "1.10"}')
    assert server.requests[0].body == b'{"lat":48.12345678,"v":1.10,"text":"1.10"}'
    assert result.columns["lat"] == [48.12345678] * 25


def test_the_response_format_outranks_the_media_type(run_job, server):
    server.route("/r", Reply("- {id: 4}\n- {id: 5}\n", headers={"Content-Type": "text/csv"}))
    assert run_job("url: SERVER/r\nresponse_format: yaml").columns["id"] == [4, 5]


def test_the_method_and_the_response_path_are_the_jobs_own(run_job, server):
    server.route("/r", {"found": DATA, "others": rows(1)})
    assert run_job("url: SERVER/r\nmethod: put\nbody: {a: 1}\nresponse_path: others").columns["id"] == [0]
    assert server.requests[0].method == "PUT"


def test_a_page_delay_spaces_the_requests(run_job, server):
    server.route("/r", by_offset(DATA))
    started = time.monotonic()
    run_job("url: SERVER/r\npagination: {strategy: offset, page_delay: 0.1}")
    assert time.monotonic() - started >= 0.3
