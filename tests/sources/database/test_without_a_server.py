"""URLs, and what can be shown of SQL Server and Oracle with their drivers alone."""

from datetime import UTC, datetime
from decimal import Decimal
from functools import partial
from types import SimpleNamespace

import oracledb
import pyarrow as pa
import pytest

from extractors.errors import AccessDenied, InvalidConfig, RequestRejected, SourceNotFound, SourceUnavailable
from extractors.sources.database import convert, oracle, printed, sqlserver
from extractors.sources.database.address import Address, parse_url
from extractors.sources.database.engine import Field, Kind
from extractors.sources.database.statement import parse_query, whole_table
from extractors.table.evidence import Seen, read_column
from extractors.table.numbers import ROUNDS, WHOLE
from extractors.table.text import as_text
from extractors.testing import run
from tests.support import debian
from tests.support.servers import free_port
from tests.support.sql import SQL_SERVER_LIBRARIES


@pytest.mark.parametrize(
    ("url", "address"),
    [
        ("postgres://ann:p%40ss@db/plant", Address("postgresql", "plant", (("db", None),), "ann", "p@ss")),
        (
            "postgresql+psycopg2://ann:p@s#s@[::1]:6432/a%20b",
            Address("postgresql", "a b", (("::1", 6432),), "ann", "p@s#s"),
        ),
        ("postgresql://db:5432/plant?user=ann@corp", Address("postgresql", "plant", (("db", 5432),), "ann@corp")),
        ("postgresql://a:1,b/plant", Address("postgresql", "plant", (("a", 1), ("b", None)))),
        ("mariadb://ann:a/b+c@db", Address("mysql", "", (("db", None),), "ann", "a/b+c")),
        (
            "mssql+pyodbc://ann:pw@db/plant?Encrypt=no",
            Address("sqlserver", "plant", (("db", None),), "ann", "pw", {"encrypt": "no"}),
        ),
        ("oracle://ann:pw@db:1522/plant", Address("oracle", "plant", (("db", 1522),), "ann", "pw")),
        ("sqlite:///data/plant.db", Address("sqlite", "data/plant.db")),
        ("sqlite:////data/plant.db", Address("sqlite", "/data/plant.db")),
    ],
)
def test_url_forms(url, address):
    assert parse_url(url) == address


@pytest.mark.parametrize("url", ["ann:hunter22@db", "db2://ann:hunter22@db", "mysql://ann:hunter22", "sqlite://"])
def test_a_bad_url_is_refused_and_not_repeated(url):
    with pytest.raises(InvalidConfig) as refusal:
        parse_url(url)
    assert "hunter22" not in str(refusal.value)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({}, "either URL or"),
        ({"url": "sqlite:///a", "query": "select 1", "table": "t"}, "not both"),
        ({"database": {"url": "sqlite:///a", "type": "mysql"}}, "but URL is sqlite"),
    ],
)
def test_settings_that_do_not_fit_together(tmp_path, settings, words):
    with pytest.raises(InvalidConfig, match=words):
        run(convert, tmp_path, **settings)


@pytest.mark.parametrize(
    "url", ["mssql+pyodbc://ann:p;w}d@127.0.0.1:{}/plant?driver=ODBC+Driver+18", "oracle://ann:pw@127.0.0.1:{}/plant"]
)
def test_the_driver_loads_and_a_closed_port_is_retryable(tmp_path, monkeypatch, url):
    debian.install(*SQL_SERVER_LIBRARIES)
    monkeypatch.setattr(sqlserver, "CONNECT_SECONDS", 1)
    with pytest.raises(SourceUnavailable):
        run(convert, tmp_path, url=url.replace("{}", str(free_port())), table="readings")


@pytest.mark.parametrize("option", ["authentication=ActiveDirectoryPassword", "trusted_connection=yes"])
def test_a_hosted_run_logs_in_to_sql_server_only_by_password(tmp_path, option):
    """The guard comes before the driver, which is made unusable here."""
    with pytest.MonkeyPatch.context() as patch, pytest.raises(AccessDenied, match="hosted"):
        patch.delattr(sqlserver.mssql_python, "connect")
        run(convert, tmp_path, hosted=True, url=f"mssql://ann:pw@127.0.0.1:{free_port()}/a?{option}", table="t")


def test_sql_server_is_sent_values_apart_from_the_query():
    query = "select [a%(x)s]]], n from t where n > %(n)s and s like N'5%' and at < %(at)s order by n"
    params = {"n": Decimal("1.50"), "at": datetime(2024, 5, 14, 8, tzinfo=UTC)}
    statement, _ = parse_query(query, params, sqlserver.SqlServer.dialect)
    fields = [Field("a", Kind.LOCAL_TIME, "datetime2(7)"), Field("n", Kind.OTHER, "varchar(8000)")]
    assert sqlserver.call(statement, fields) == (
        "SET NOCOUNT ON; DECLARE @text nvarchar(max) = ?, @declared nvarchar(max) = ?; "
        "EXEC sp_executesql @text, @declared, ?, ? WITH RESULT SETS ((c0 nvarchar(40), c1 nvarchar(max)))",
        [
            "select [a%(x)s]]], n from t where n > @p1 and s like N'5%' and at < @p2 order by n\n",
            "@p1 decimal(38, 2), @p2 datetime2",
            Decimal("1.50"),
            datetime(2024, 5, 14, 8),
        ],
    )


@pytest.mark.parametrize(
    ("query", "nests"),
    [
        ("select rank() over (order by n) r from t where s = 'order by'", True),
        ("select n from t order by n", False),
        (";with c as (select 1 n) select n from c", False),
    ],
)
def test_which_sql_server_queries_can_be_filtered_on_the_server(query, nests):
    statement, _ = parse_query(query, {}, sqlserver.SqlServer.dialect)
    assert sqlserver.SqlServer(None, None, None).nested(statement) is (statement if nests else None)


def test_oracle_prints_what_its_driver_would_round():
    described = [("ID", oracledb.DB_TYPE_NUMBER, 9, 0), ("Sum", oracledb.DB_TYPE_NUMBER, 0, -127)]
    fields = [oracle.field_of(SimpleNamespace(name=n, type_code=t, precision=p, scale=s)) for n, t, p, s in described]
    statement, _ = parse_query(
        "select * from t where s = q'[it's %(a)s]' or s = %(s)s", {"s": "x"}, oracle.Oracle.dialect
    )
    assert oracle.selecting(statement, fields) == (
        """SELECT q."ID" c0, TO_CHAR(q."Sum", 'TM9') c1 """
        """FROM (select * from t where s = q'[it's %(a)s]' or s = :p1\n) q"""
    )
    assert whole_table('plant."runs".Mixed', oracle.Oracle.dialect).text() == 'SELECT * FROM "PLANT"."runs"."Mixed"'


def test_printed_numbers_and_times_are_tidied_without_loss():
    times = ["2024-05-14 08:00:00.1234567", "2024-05-14 10:00:10.0000000 +02:00", "2024-05-14T08:00:00.500000000Z"]
    batch = pa.record_batch({"a": times, "b": ["-.5", "1E+70", None]})
    columns = printed.decode(
        batch, [Field("t", Kind.LOCAL_TIME), Field("n", Kind.DECIMAL)], [True, False], False
    ).columns
    assert {name: as_text(column).to_pylist() for name, column in columns.items()} == {
        "t": ["2024-05-14T08:00:00.1234567", "2024-05-14T10:00:10+02:00", "2024-05-14T08:00:00.5Z"],
        "n": ["-0.5", "1E+70", None],
    }


@pytest.mark.parametrize(
    "query",
    [
        "select 1 delete from t commit",
        "select 1DELETE t",
        "select * into copy from t",
        "with c as (select * from t) update c set n = 1 output inserted.n",
        "select 1 -- a comment\rexec purge",
    ],
)
def test_sql_server_is_never_sent_a_write_though_it_needs_no_semicolon(query):
    with pytest.raises(RequestRejected, match="only reads"):
        parse_query(query, {}, sqlserver.SqlServer.dialect)


def test_sql_server_names_may_resemble_writes():
    query = "select [delete], last_update, 'drop' from t order by 1 offset 1 rows fetch next 2 rows only"
    assert parse_query(query, {}, sqlserver.SqlServer.dialect)[0].text() == query + "\n"


def test_sql_server_is_asked_for_no_conversion_that_must_be_explicit():
    described = [("xml", None), (None, "geography")]
    fields = [sqlserver.field_of(SimpleNamespace(name="a", system_type_name=s, user_type_name=u)) for s, u in described]
    sql, _ = sqlserver.call(whole_table("t", sqlserver.SqlServer.dialect), fields)
    assert sql.endswith("((c0 xml, c1 [geography]))")


def test_a_repeated_parameter_is_one_placeholder_so_that_group_by_matches():
    query, params = "select n / %(a)s from t where n > %(b)s group by n / %(a)s", {"a": 2, "b": 2}
    statement, _ = parse_query(query, params, sqlserver.SqlServer.dialect)
    assert sqlserver.call(statement, [])[1][0] == "select n / @p1 from t where n > @p2 group by n / @p1\n"


def test_oracle_columns_of_one_name_are_selected_by_number():
    statement, _ = parse_query("select a.id, b.id from a, b", {}, oracle.Oracle.dialect)
    assert oracle.selecting(statement, [Field("ID", Kind.INTEGER, "INTEGER")] * 2) == (
        "WITH q(c0, c1) AS (select a.id, b.id from a, b\n) SELECT q.c0 c0, q.c1 c1 FROM q"
    )


def test_an_oracle_path_is_tried_as_a_service_and_then_as_a_sid(tmp_path, monkeypatch):
    tried = []

    def connect(service_name=None, sid=None, **_):
        tried.append((service_name, sid))
        raise oracledb.OperationalError("DPY-6003: no such SID" if sid else "DPY-6001: no such service")

    monkeypatch.setattr(oracledb, "connect", connect)
    with pytest.raises(SourceNotFound):
        run(convert, tmp_path, url="oracle://ann:pw@127.0.0.1/plant", table="t")
    assert tried == [("plant", None), (None, "plant")]


def test_sql_server_is_bound_no_null_and_no_integer_that_its_driver_refuses():
    statement, _ = parse_query("select %(a)s, %(b)s", {"a": None, "b": 2**64}, sqlserver.SqlServer.dialect)
    sql, values = sqlserver.call(statement, [])
    assert "@declared, NULL, ? WITH" in sql
    assert repr(values[1:]) == repr(["@p1 nvarchar(4000), @p2 decimal(38, 0)", Decimal(2**64)])


@pytest.mark.parametrize(("length", "most_rows"), [(1, printed.MOST_BATCH_ROWS), (100_000, 32)])
def test_sql_server_is_asked_for_fewer_rows_the_longer_they_are(length, most_rows):
    asked = []

    def arrow_batch(rows):
        asked.append(rows)
        return pa.record_batch({"c0": pa.repeat("x" * length, rows if len(asked) < 20 else 0)})

    engine = sqlserver.SqlServer(None, SimpleNamespace(keep_types=False), None)
    engine._cursor = SimpleNamespace(execute=lambda *_: None, arrow_batch=arrow_batch, nextset=lambda: False)
    rows = partial(engine.rows, whole_table("t", engine.dialect), [Field("v", Kind.OTHER, "nvarchar(max)")])
    assert sum(chunk().rows for chunk in rows()) == sum(asked[:-1])
    assert max(asked) == most_rows
    engine._cursor.nextset = lambda: True
    with pytest.raises(RequestRejected, match="more than one statement"):
        list(rows())


def test_oracle_is_bound_the_fraction_of_a_second():
    params = {"a": datetime(2024, 5, 14, 8, 0, 0, 250, UTC), "b": datetime(2024, 5, 14, 9, tzinfo=UTC)}
    statement, _ = parse_query("select n from t where at between :a and :b", params, oracle.Oracle.dialect)
    assert """TO_TIMESTAMP(:p1, 'YYYY-MM-DD"T"HH24:MI:SS.FF') and :p2""" in oracle.selecting(statement, [])
    assert oracle.bound(statement) == {"p1": "2024-05-14T08:00:00.000250", "p2": datetime(2024, 5, 14, 9)}


def test_oracle_reads_times_in_text_as_the_job_spells_them():
    assert "NLS_DATE_FORMAT = 'YYYY-MM-DD HH24:MI:SS'" in oracle.session("at > '2024-05-14 08:00:00'")
    assert """NLS_DATE_FORMAT = 'YYYY-MM-DD"T"HH24:MI:SS'""" in oracle.session("at > '2024-05-14T08:00:00'")


def test_oracle_is_asked_for_fewer_rows_the_longer_they_may_be():
    def column(kind, size):
        return SimpleNamespace(name="a", type_code=getattr(oracledb, f"DB_TYPE_{kind}"), internal_size=size)

    results = [[column("DATE", None)], [column("VARCHAR", 16_000)] * 100, [column("DATE", None), column("CLOB", None)]]
    assert list(map(oracle.batch_rows, results)) == [printed.MOST_BATCH_ROWS, 11, 64]
    assert oracle.field_of(column("VARCHAR", None)).type == "NULL"


def test_whole_decimals_are_integers_and_printed_times_can_be_kept():
    times = [" 2024-05-14T08:00:00.500000000Z"]
    batch = pa.record_batch({"a": [Decimal(2**53 + 1)], "b": times, "c": ["-0044-03-15T00:00:00"]})
    fields = [Field("n", Kind.DECIMAL), Field("t", Kind.ZONED_TIME), Field("bc", Kind.LOCAL_TIME)]
    decoded = partial(printed.decode, batch, fields, [False, True, True])
    assert read_column(decoded(False).columns["n"], Seen()).seen.point == WHOLE | ROUNDS
    assert [column[0].as_py() for column in decoded(True).columns.values()] == [
        Decimal(2**53 + 1),
        datetime(2024, 5, 14, 8, 0, 0, 500_000, UTC),
        "-0044-03-15T00:00:00",
    ]
