# ruff: noqa: F811
import itertools
import json
import os
import re
import subprocess
import sys
from decimal import Decimal
from types import SimpleNamespace

import httpx
import pytest

from extractors import errors
from extractors.formats import stream
from extractors.runtime.aws import Aws
from extractors.sources.athena import convert
from extractors.sources.athena.query import AthenaSettings, execute
from extractors.testing import AuthConformance, Result, Subject, run
from tests.support.aws import SECRET, Moto, athena_call, moto, pointed_at, refusing_keys  # noqa: F401
from tests.support.files import ROOT, SECOND, T0
from tests.support.http import Reply, server  # noqa: F401
from tests.support.manual import command
from tests.support.servers import free_port, wait_until

COLUMNS = {"measured_at": "timestamp", "psi": "double"}
ROWS = [["2024-05-14 08:00:00.000", "14.5"], ["2024-05-14 08:00:01.000", None], ["2024-05-14 08:00:02.000", "15.0"]]
NO_ACCESS = Reply("<Error><Code>AccessDenied</Code><Message>Access Denied</Message></Error>", 403)


def api_rows(rows):
    return [{"Data": [{} if cell is None else {"VarCharValue": cell} for cell in row]} for row in rows]


def column_info(columns):
    return [{"Name": name, "Type": kind, "Precision": 38, "Scale": 2} for name, kind in columns.items()]


class Athena:
    """Plays Athena and its S3 object. Unlike moto it pages, waits and fails."""

    def __init__(self, server, columns=COLUMNS, rows=ROWS, states=({"State": "SUCCEEDED"},), statement="DML"):
        self.server, self.columns, self.states, self.statement = server, columns, list(states), statement
        self.rows = [list(columns), *rows] if statement == "DML" else rows
        self.location = f"s3://results/q1.{'csv' if statement == 'DML' else 'txt'}"
        quoted = [["" if cell is None else '"' + cell.replace('"', '""') + '"' for cell in row] for row in self.rows]
        self.object = "".join(",".join(row) + "\n" for row in quoted).encode()
        self.settings = pointed_at(server.route("/*", self.answer)) | {"query": "SELECT 1"}
        server.route("/results/q1.csv", self.object)

    def calls(self, action):
        return [arguments for name, arguments in map(athena_call, self.server.requests) if name == action]

    def answer(self, seen):
        action, arguments = athena_call(seen)
        if action == "GetQueryExecution":
            execution = {
                "QueryExecutionId": "q1",
                "StatementType": self.statement,
                "Status": self.states.pop(0) if len(self.states) > 1 else self.states[0],
                "ResultConfiguration": {"OutputLocation": self.location} if self.location else {},
            }
            return {"QueryExecution": execution}
        if action == "GetQueryResults":
            start = int(arguments.get("NextToken", 0))
            end = start + int(arguments["MaxResults"])
            page = {
                "Rows": api_rows(self.rows[start:end]),
                "ResultSetMetadata": {"ColumnInfo": column_info(self.columns)},
            }
            return {"ResultSet": page} | ({"NextToken": str(end)} if end < len(self.rows) else {})
        return {"QueryExecutionId": "q1"}


@pytest.fixture
def query(tmp_path):
    folders = (tmp_path / str(number) for number in itertools.count())
    return lambda athena, **more: run(convert, next(folders), **athena.settings | more)


@pytest.fixture(params=["s3", "api"])
def either_way(request, server):
    def athena(*arguments):
        made = Athena(server, *arguments)
        if request.param == "api":
            server.route("/results/q1.csv", NO_ACCESS)
        return made

    return athena


def queue_in_moto(moto, rows):
    httpx.post(f"{moto.url}/moto-api/reset", trust_env=False)
    moto.client("s3").create_bucket(Bucket="query-results")
    results = [{"rows": api_rows([list(COLUMNS), *rows]), "column_info": column_info(COLUMNS)}]
    httpx.post(f"{moto.url}/moto-api/static/athena/query-results", json={"results": results}, trust_env=False)
    return {}


class TestAthena(AuthConformance):
    @pytest.fixture
    def subject(self, moto, server):
        queue_in_moto(moto, ROWS)
        return Subject(
            convert,
            moto.settings | {"query": "SELECT * FROM readings", "output_location": "s3://query-results/"},
            {"timestamp": [T0, T0 + SECOND, T0 + 2 * SECOND], "psi": [14.5, None, 15.0]},
            empty=lambda: queue_in_moto(moto, []),
            broken={"workgroup": "missing"},
            unreachable=pointed_at(f"http://127.0.0.1:{free_port()}"),
            denied=refusing_keys(server),
            secrets=[SECRET],
        )


def test_every_type_is_exact_and_null_is_not_empty_text(either_way, query):
    typed = {
        "bigint": ("-9223372036854775808", -(2**63)),
        "double": ("1.0E-7", 1e-7),
        "float": ("-Infinity", float("-inf")),
        "boolean": ("true", 1),
        "decimal": ("123456789012345678901234567890123456.78", "123456789012345678901234567890123456.78"),
        "varchar": ("", ""),
        "char": ("007", "007"),
        "string": ('a "b",\r\nc', 'a "b",\r\nc'),
        "date": ("9999-12-31", "9999-12-31"),
        "timestamp": ("2024-05-14 08:00:00.123456789", "2024-05-14T08:00:00.123456789"),
        "timestamp with time zone": ("2024-05-14 10:00:00.500 Europe/Berlin", "2024-05-14T08:00:00.5Z"),
        "varbinary": ("00 ff", "00ff"),
        "array": ("[1, 2]", "[1, 2]"),
    }
    athena = either_way({kind: kind for kind in typed}, [[text for text, _ in typed.values()], [None] * len(typed)])
    columns = query(athena, timestamp_column="@now").table.drop(["timestamp"]).to_pydict()
    assert list(columns.values()) == [[value, None] for _, value in typed.values()]


def test_times_in_any_zone_or_year(either_way, query):
    rows = [
        ["2024-05-14 08:00:00.000 UTC", "9999-12-31 23:59:59.000", "2024-05-14 08:00:00.123456789012"],
        ["2024-05-14 03:00:01.000 -05:00", None, None],
    ]
    athena = either_way({"time": "timestamp with time zone", "far": "timestamp", "fine": "timestamp"}, rows)
    assert query(athena).columns == {
        "timestamp": [T0, T0 + SECOND],
        "far": ["9999-12-31T23:59:59", None],
        "fine": ["2024-05-14T08:00:00.123456789012", None],
    }


def test_a_repeated_hour_in_a_named_zone_is_ambiguous(server, query):
    athena = Athena(server, {"time": "timestamp with time zone"}, [["2024-10-27 02:30:00.000 Europe/Berlin"]])
    with pytest.raises(errors.AmbiguousInput, match="AT TIME ZONE"):
        query(athena)


def test_decimals_can_be_kept(either_way, query):
    assert query(either_way({"v": "decimal"}, [["1.10"]]), keep_types=True).columns["v"] == [Decimal("1.10")]


def test_no_row_is_lost_between_blocks_or_pages(either_way, query, monkeypatch):
    monkeypatch.setattr(stream, "CHUNK_BYTES", 16)
    values = [None, "v", "", None, None, 'x\n\n"\ny' * 9, "\n", None, "v"] * 3 + [None]
    assert query(either_way({"v": "varchar"}, [[value] for value in values]), page_size=2).columns["v"] == values


def test_a_late_change_of_type_reads_the_result_again_but_runs_no_second_query(either_way, query):
    long = "123456789012345678901234567890123456.78"
    athena = either_way({"v": "decimal", "filler": "varchar"}, [["0.50", "x" * 999]] * 4000 + [[long, None]])
    assert query(athena).columns["v"] == ["0.50"] * 4000 + [long]
    assert len(athena.calls("StartQueryExecution")) == 1


def test_an_empty_result_has_its_columns(either_way, query):
    assert query(either_way(COLUMNS, [])).types["psi"] == "double"


def test_the_api_is_not_paged_when_the_object_can_be_read(server, query):
    query(athena := Athena(server), page_size=2)
    assert [int(call["MaxResults"]) for call in athena.calls("GetQueryResults")] == [1]


def test_a_managed_result_is_paged(server, query):
    athena = Athena(server)
    athena.location = None
    assert query(athena, page_size=3).columns["psi"] == [14.5, None, 15.0]
    assert [int(call["MaxResults"]) for call in athena.calls("GetQueryResults")] == [3, 3]


def test_a_statement_without_a_header_keeps_its_first_row(server, query):
    athena = Athena(server, {"tab_name": "string"}, [["tab_name"], ["pumps"]], statement="UTILITY")
    assert query(athena).columns["tab_name"] == ["tab_name", "pumps"]


def test_a_broken_download_goes_on_or_fails_and_is_never_short(server, query):
    athena = Athena(server)

    def answer(seen):
        if "Range" not in seen.headers:
            return Reply(athena.object, headers={"ETag": '"e"'}, cut_at=51)
        assert seen.headers["If-Match"] == '"e"'
        return Reply(athena.object[int(seen.headers["Range"][6:-1]) :], 206, {"ETag": '"e"'})

    server.route("/results/q1.csv", answer)
    assert query(athena, max_attempts=2).columns["psi"] == [14.5, None, 15.0]
    with pytest.raises(errors.SourceUnavailable):
        query(athena)


def test_a_nodestream_job_waits_for_its_query(server, query, tmp_path):
    athena = Athena(server, states=[{"State": state} for state in ("QUEUED", "RUNNING", "SUCCEEDED")])
    arguments = {"workgroup": "lab", "database": "rigs", "output_location": "s3://results/", "catalog": "glue"}
    arguments |= {"poll_interval_seconds": 0.01, "page_size": 10}
    job = [{"implementation": "nodestream.pipeline.extractors.stores.aws:AthenaExtractor", "arguments": arguments}]
    (tmp_path / "job.json").write_text(json.dumps(job))
    del athena.settings["max_attempts"]
    assert query(athena, config=tmp_path / "job.json").table.num_rows == 3
    [start] = athena.calls("StartQueryExecution")
    assert (start["WorkGroup"], start["QueryExecutionContext"], start["ResultConfiguration"]) == (
        "lab",
        {"Database": "rigs", "Catalog": "glue"},
        {"OutputLocation": "s3://results/"},
    )
    assert (len(athena.calls("GetQueryExecution")), athena.calls("StopQueryExecution")) == (3, [])


def test_pauses_grow_up_to_the_poll_interval(server):
    athena, pauses = Athena(server, states=[{"State": "RUNNING"}] * 4 + [{"State": "SUCCEEDED"}]), []
    settings = AthenaSettings(**athena.settings, poll_interval_seconds=0.5)
    waiting = SimpleNamespace(hosted=False, stop=SimpleNamespace(wait=pauses.append))
    execute(Aws(settings, waiting).client("athena"), settings, waiting)
    assert pauses == [0.2, 0.4, 0.5, 0.5]


def test_the_example(server, tmp_path):
    athena = Athena(server)
    command("docs/aws.md", "run athena").shell(tmp_path, **Moto(server.url).variables)
    assert Result(tmp_path / "out").columns["psi"] == [14.5, None, 15.0]
    assert athena.calls("StartQueryExecution")[0]["ExecutionParameters"] == ["'north'"]


def test_a_nodestream_job_queries_and_downloads_as_its_role(server, moto, query, tmp_path):
    athena = Athena(server)
    arguments = {"assume_role_arn": "arn:aws:iam::123456789012:role/reader", "assume_role_external_id": "agreed-id"}
    arguments |= {"region_name": "eu-west-2", "sts_endpoint_url": moto.url}
    job = {"implementation": "nodestream.pipeline.extractors.stores.aws:AthenaExtractor", "arguments": arguments}
    (tmp_path / "job.json").write_text(json.dumps(job))
    del athena.settings["max_attempts"], athena.settings["region"]
    assert query(athena, config=tmp_path / "job.json").table.num_rows == 3
    signed = {
        re.search(r"=(\w{4})\w*/\d+/([\w/-]+)/", seen.headers["Authorization"]).groups() for seen in server.requests
    }
    assert signed == {("ASIA", "eu-west-2/athena"), ("ASIA", "eu-west-2/s3")}


def test_parameters_are_bound_and_a_percent_sign_stays(server, query):
    sql = "SELECT 7 % 2, '%(x)s%' -- %(gone)s\nWHERE a = %(a)s AND b IN (%(b)s) AND c IN %(c)s"
    query(athena := Athena(server), query=sql, params="""{a: "it's; --", b: [1, true, null], c: [1.10]}""")
    [start] = athena.calls("StartQueryExecution")
    assert start["QueryString"] == "SELECT 7 % 2, '%(x)s%' -- %(gone)s\nWHERE a = ? AND b IN (?, ?, ?) AND c IN (?)"
    assert start["ExecutionParameters"] == ["'it''s; --'", "1", "true", "NULL", "1.10"]
    with pytest.raises(errors.InvalidConfig, match="'a', which PARAMS does not give"):
        query(athena, query=sql)
    with pytest.raises(errors.InvalidConfig, match="in quotes"):
        query(athena, query="SELECT '%(a)s'", params={"a": 1})


@pytest.mark.parametrize(
    ("state", "reason", "retryable", "kind"),
    [
        ("FAILED", "COLUMN_NOT_FOUND: line 1:8: Column 'pis' cannot be resolved", False, errors.RequestRejected),
        ("FAILED", "TABLE_NOT_FOUND: line 1:15: Table 'rigs' does not exist", False, errors.SourceNotFound),
        ("FAILED", "PERMISSION_DENIED: Access Denied", False, errors.AccessDenied),
        ("FAILED", "GENERIC_INTERNAL_ERROR", True, errors.SourceUnavailable),
        ("CANCELLED", "Bytes scanned limit was exceeded", False, errors.RequestRejected),
    ],
)
def test_a_failed_query_reports_athenas_reason(server, query, state, reason, retryable, kind):
    status = {"State": state, "StateChangeReason": reason, "AthenaError": {"Retryable": retryable}}
    with pytest.raises(kind, match=reason):
        query(Athena(server, states=[status]))


def test_an_interrupted_run_cancels_its_query(server, tmp_path):
    athena = Athena(server, states=[{"State": "RUNNING"}])
    variables = {name.upper(): str(value) for name, value in athena.settings.items()} | {"OUTPUT_DIR": str(tmp_path)}
    command = [sys.executable, "-c", "from extractors.sources.athena import convert; convert.run()"]
    with subprocess.Popen(command, env=os.environ | variables, cwd=ROOT) as process:
        try:
            wait_until(lambda: athena.calls("GetQueryExecution"))
        finally:
            process.terminate()
    assert (process.returncode, athena.calls("StopQueryExecution")) == (1, [{"QueryExecutionId": "q1"}])
    assert not list(tmp_path.iterdir())
