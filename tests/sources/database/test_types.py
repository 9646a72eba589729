import json
import math
from contextlib import closing
from datetime import UTC, date, datetime
from decimal import Decimal

import pytest

from extractors.errors import LimitExceeded, MalformedInput
from extractors.sources.database import postgresql
from tests.support.files import T0

UUID = "0e37df36-f698-11e6-8dd4-cb9ced3df976"
LONG = "12345678901234567890.123456789"

POSTGRES = [
    ("numeric(10,2)", ["19.99", "5", "null"], [19.99, 5.0, None]),
    ("numeric", [LONG, "0.10"], [LONG, "0.10"]),
    ("numeric(20)", [2**64 - 1, 0], [2**64 - 1, 0]),
    ("numeric", ["'Infinity'", "1.5"], [math.inf, 1.5]),
    ("money", ["12.34"], [12.34]),
    ("bigint", [2**63 - 1, -(2**63)], [2**63 - 1, -(2**63)]),
    ("oid", [2**32 - 1], [2**32 - 1]),
    ("float8", ["'-Infinity'", "0.30000000000000004", "5e-324"], [-math.inf, 0.30000000000000004, 5e-324]),
    ("boolean", ["true", "false", "null"], [1, 0, None]),
    ("text", ["'007'", "''", "'N/A'", "null", "'é☃'"], ["007", "", "N/A", None, "é☃"]),
    ("char(4)", ["'ab'"], ["ab  "]),
    ("uuid", [f"'{UUID}'"], [UUID]),
    ("bytea", [r"'\x00ff'"], ["00ff"]),
    ("jsonb", [f"'{{\"a\": [{LONG}, null]}}'", "'12'"], [f'{{"a": [{LONG}, null]}}', "12"]),
    ("int[]", ["'{{1,2},{3,null}}'", "'{}'", "null"], ["[[1,2],[3,null]]", "[]", None]),
    ("text[]", ["array['a,\"b', null]"], ['["a,\\"b",null]']),
    ("numeric[]", [f"array[{LONG}]"], [f"[{LONG}]"]),
    (
        "interval",
        ["'1 year 2 mons 3 days 04:05:06.000007'", "'-9000000 hours'"],
        ["P1Y2M3DT4H5M6.000007S", "PT-9000000H"],
    ),
    ("timestamptz", ["'2024-05-14 10:00:00.000001+02'", "null"], ["2024-05-14T08:00:00.000001Z", None]),
    ("timestamp", ["'1969-12-31 23:59:59.5'"], ["1969-12-31T23:59:59.5"]),
    (
        "timestamptz",
        ["'infinity'", "null", "'-infinity'", "'2024-05-14Z'"],
        ["infinity", None, "-infinity", "2024-05-14T00:00:00Z"],
    ),
    ("timestamp", ["'294276-12-31 23:59:59.999999'"], ["+294276-12-31T23:59:59.999999"]),
    (
        "date",
        ["'infinity'", "'-infinity'", "'0044-03-15 BC'", "'9999-12-31'"],
        ["infinity", "-infinity", "-0043-03-15", "9999-12-31"],
    ),
    ("time", ["'24:00'", "'08:00:00.25'"], ["24:00:00", "08:00:00.25"]),
    ("timetz", ["'08:00+05:30'"], ["08:00:00+05:30"]),
    ("inet", ["'10.0.0.1'", "null"], ["10.0.0.1", None]),
    ("int4range", ["'[1,5)'"], ["[1,5)"]),
    ("bit(4)", ["b'0010'"], ["0010"]),
]
MYSQL = [
    ("decimal(10,2)", ["19.99", "-5", "null"], [19.99, -5.0, None]),
    ("decimal(40,9)", [LONG, "0.1"], [LONG, "0.100000000"]),
    ("bigint unsigned", [2**64 - 1, 0], [2**64 - 1, 0]),
    ("bigint", [2**63 - 1, "null", -(2**63)], [2**63 - 1, None, -(2**63)]),
    ("tinyint unsigned", [255], [255]),
    ("tinyint", [-128], [-128]),
    ("mediumint", [-(2**23)], [-(2**23)]),
    ("year", [2155], [2155]),
    ("float", ["16777215", "1234.5625"], [16777215.0, 1234.5625]),
    ("double", ["0.30000000000000004"], [0.30000000000000004]),
    ("bit(64)", [2**64 - 1, "null", 5], [2**64 - 1, None, 5]),
    ("bit(9)", [257], [257]),
    ("varchar(9) charset latin1", ["'007'", "''", "null", "'é'"], ["007", "", None, "é"]),
    ("varchar(9) collate utf8mb4_bin", ["'😀'"], ["😀"]),
    ("longtext", ["repeat('a', 251)", "null", "repeat('b', 70000)", "'c'"], ["a" * 251, None, "b" * 70000, "c"]),
    ("blob", ["x'00ff'"], ["00ff"]),
    ("json", [f'\'{{"a": [{2**64 - 1}, "é"]}}\''], [f'{{"a": [{2**64 - 1}, "é"]}}']),
    ("enum('2', '1')", ["'1'"], ["1"]),
    ("set('a', 'b')", ["'b,a'"], ["a,b"]),
    (
        "datetime(6)",
        ["'2024-05-14 08:00:00.000001'", "'1000-01-01'", "null"],
        ["2024-05-14T08:00:00.000001", "1000-01-01T00:00:00", None],
    ),
    ("timestamp null", ["'2024-05-14 08:00:00'"], ["2024-05-14T08:00:00Z"]),
    ("time(6)", ["'08:00:00.25'", "'00:00'"], ["08:00:00.25", "00:00:00"]),
    (
        "time(6)",
        ["'-838:59:59'", "'-00:00:00.5'", "'24:00'", "'08:00'", "null"],
        ["-838:59:59", "-00:00:00.5", "24:00:00", "08:00:00", None],
    ),
]
SQLITE = [
    ("integer", [2**63 - 1, "null", -(2**63)], [2**63 - 1, None, -(2**63)]),
    (
        "real",
        ["0.30000000000000004", "9e999", "1.2345678901234567e300"],
        [0.30000000000000004, math.inf, 1.2345678901234567e300],
    ),
    ("", [1, 1.5], [1.0, 1.5]),
    ("", [2**53 + 1, 1.5], [str(2**53 + 1), "1.5"]),
    (
        "",
        ["'007'", 7, "0.30000000000000004", "x'00ff'", "'a,é' || char(0) || 'b'"],
        ["007", "7", "0.30000000000000004", "00ff", "a,é\0b"],
    ),
    ("text", ["'12'", "''", "null"], ["12", "", None]),
    ("blob", ["x'00ff'", "x''", "'é'"], ["00ff", "", "é"]),
    ("real", [1.5, "'N/A'"], [1.5, None]),
]
SQLSERVER = [
    ("decimal(38,9)", [LONG], [LONG]),
    ("money", ["922337203685477.5807"], ["922337203685477.5807"]),
    ("datetime2", ["'2024-05-14 08:00:00.1234567'"], ["2024-05-14T08:00:00.1234567"]),
    ("datetimeoffset", ["'2024-05-14 10:00:00.5 +02:00'"], ["2024-05-14T10:00:00.5+02:00"]),
    ("nvarchar(max)", ["N'é☃'", "null"], ["é☃", None]),
    ("bit", [1, 0], [1, 0]),
]
ORACLE = [
    ("number", [LONG, "0.5"], [LONG, "0.5"]),
    ("number(18)", [10**18 - 1], [10**18 - 1]),
    ("binary_double", ["binary_double_infinity"], [math.inf]),
    ("timestamp(9)", ["timestamp '2024-05-14 08:00:00.123456789'"], ["2024-05-14T08:00:00.123456789"]),
    ("timestamp with time zone", ["timestamp '2024-05-14 10:00:00 +02:00'"], ["2024-05-14T08:00:00Z"]),
    ("raw(2)", ["hextoraw('00ff')"], ["00ff"]),
]
CASES = [
    pytest.param(engine, *case, id=f"{engine}-{case[0]}", marks=[pytest.mark.needs_external_server] * external)
    for engine, cases, external in [
        ("postgres", POSTGRES, False),
        ("mysql", MYSQL, False),
        ("mariadb", MYSQL, False),
        ("sqlite", SQLITE, False),
        ("sqlserver", SQLSERVER, True),
        ("oracle", ORACLE, True),
    ]
    for case in cases
]


def on(*engines):
    return pytest.mark.parametrize("db", engines, indirect=True)


@pytest.mark.parametrize(("db", "column_type", "literals", "expected"), CASES, indirect=["db"])
def test_values_are_exact(db, column_type, literals, expected):
    assert list(map(repr, db.values(column_type, *literals).to_pylist())) == list(map(repr, expected))


@on("postgres")
@pytest.mark.parametrize("column_type", ["numeric", "float8", "real"])
def test_nan_is_not_null(db, column_type):
    assert repr(db.values(column_type, "'NaN'", "null", "1.5").to_pylist()) == "[nan, None, 1.5]"


@on("postgres")
def test_enums_domains_and_composites(db):
    name = db.table
    db.execute(
        f"create type e_{name} as enum ('1', 'two')",
        f"create domain d_{name} as numeric not null",
        f"create type c_{name} as (a int, b text)",
    )
    assert db.values(f"e_{name}", "'1'").to_pylist() == ["1"]
    assert db.values(f"d_{name}", "1.25").to_pylist() == [1.25]
    assert list(map(json.loads, db.values(f"c_{name}", "row(1, null)").to_pylist())) == [{"a": 1, "b": None}]


@on("postgres", "mysql", "mariadb")
def test_keep_types_keeps_decimals_dates_and_times(db):
    def kept(*column):
        return db.values(*column, keep_types=True).to_pylist()

    zoned = "timestamptz" if db.engine == "postgres" else "timestamp"
    assert kept("decimal(38,9)", LONG, "-0.5", "null") == [Decimal(LONG), Decimal("-0.5"), None]
    assert kept("date", "'2024-02-29'") == [date(2024, 2, 29)]
    assert kept(zoned, "'2024-05-14 08:00:00'") == [datetime(2024, 5, 14, 8, tzinfo=UTC)]


@on("postgres")
def test_keep_types_keeps_lists_and_booleans_and_gives_way_to_infinity(db):
    assert db.values("int[]", "'{1,null}'", keep_types=True).to_pylist() == [[1, None]]
    assert db.values("boolean", "true", keep_types=True).to_pylist()[0] is True
    assert db.values("date", "'2024-02-29'", "'infinity'", keep_types=True).to_pylist() == ["2024-02-29", "infinity"]


@on("postgres")
@pytest.mark.parametrize("keep_types", [False, True])
def test_one_late_value_makes_its_whole_column_exact_text(db, keep_types):
    query = (
        f"select case when n = 150000 then {LONG} else 0.5 end as amount, "
        "case when n = 150000 then 'infinity' else date '2024-05-14' end as due, repeat('x', 50) as filler "
        "from generate_series(1, 150000) n"
    )
    table = db.extract(query, timestamp_column="@now", keep_types=keep_types).table
    assert [str(table["due"][row]) for row in (0, -1)] == ["2024-05-14", "infinity"]
    assert [Decimal(table["amount"][row].as_py()) for row in (0, -1)] == [Decimal("0.5"), Decimal(LONG)]


@on("postgres")
@pytest.mark.parametrize("rows", [1600, 100_000])
def test_an_early_change_of_type_starts_the_table_over_on_the_same_snapshot(db, monkeypatch, rows):
    """The server has, or has not, sent everything by then."""
    db.execute(
        f"create table THE_TABLE as select n, case when n = 1500 then {LONG} else 0.5 end as amount, "
        f"repeat('x', case when n < 1100 then 1000 else 200 end) as filler from generate_series(1, {rows}) n"
    )
    copied, blocks = postgresql.copied, []

    def watched(connection, query, _):
        db.execute("delete from THE_TABLE where n = 1")
        blocks.append(0)
        with closing(copied(connection, query, 1 << 15)) as copy:
            for block in copy:
                blocks[-1] += 1
                yield block

    monkeypatch.setattr(postgresql, "copied", watched)
    columns = db.extract(timestamp_column="@now").columns
    assert (columns["n"], columns["amount"][1498:1500]) == (list(range(1, rows + 1)), ["0.5", LONG])
    assert rows < 2000 or blocks[0] < blocks[1] / 2


@on("postgres")
@pytest.mark.parametrize("null_row", [0, 1, 2, 3])
def test_neighbours_of_one_type_keep_their_places_around_a_null(db, null_row):
    values = ["(-n)::int2", "n / 4::float8", "n = 2", "n::float4"]
    columns = [
        form.format(value) for value in values for form in ("{}", f"case when n <> {null_row} then {{}} end", "{}")
    ]
    query = f"select {', '.join(f'{sql} as c{n}' for n, sql in enumerate(columns))} from generate_series(1, 3) n"
    table = db.extract(query, timestamp_column="@now").table.drop(["timestamp"])
    assert [tuple(row.values()) for row in table.to_pylist()] == db.execute(query)


@on("postgres", "mysql", "mariadb")
def test_timezone_places_naive_times_only(db):
    zoned = "timestamptz" if db.engine == "postgres" else "timestamp"
    db.execute(f"create table THE_TABLE (wall TIME_TYPE, instant {zoned})")
    db.insert("'2024-05-14 02:00:00', '2024-05-14 08:00:00'")
    for column in ("wall", "instant"):
        assert db.extract(timestamp_column=column, timezone="America/Denver").columns["timestamp"] == [T0]


@on("mysql", "mariadb")
def test_zero_and_impossible_dates_stay_as_stored(db):
    db.execute(
        "set sql_mode = 'ALLOW_INVALID_DATES'",
        "create table THE_TABLE (d date, dt datetime, ts timestamp null)",
        "insert into THE_TABLE values ('0000-00-00', '0000-00-00', '0000-00-00'), (null, null, null), "
        "('2023-02-29', '2024-00-10 08:00:00', null), ('2024-02-29', '2024-05-14', '2024-05-14 08:00:00')",
    )
    columns = db.extract(timestamp_column="@now").columns
    assert columns["d"] == ["0000-00-00", None, "2023-02-29", "2024-02-29"]
    assert columns["dt"] == ["0000-00-00 00:00:00", None, "2024-00-10 08:00:00", "2024-05-14T00:00:00"]
    assert columns["ts"] == ["0000-00-00 00:00:00", None, None, "2024-05-14T08:00:00Z"]
    with pytest.raises(MalformedInput, match="0000-00-00"):
        db.extract(timestamp_column="ts")


@on("mysql", "mariadb")
@pytest.mark.parametrize("size", [2**24 - 1 - 14, 2**24 + 5])
def test_a_row_longer_than_a_packet(db, size):
    query = f"select 1 as n, 'a' as v union all select 2, repeat('b', {size}) union all select 3, 'c'"
    columns = db.extract(query).columns
    assert columns["n"] == [1, 2, 3]
    assert [(len(text), set(text)) for text in columns["v"]] == [(1, {"a"}), (size, {"b"}), (1, {"c"})]


@on("sqlite")
@pytest.mark.parametrize(
    ("usual", "late", "expected"),
    [
        ("7", "1.5", [7.0, 1.5]),
        ("7", "'seven'", ["7", "seven"]),
        ("0.5", str(2**53 + 1), ["0.5", str(2**53 + 1)]),
        ("'a'", "0.30000000000000004", ["a", "0.30000000000000004"]),
        ("'a'", "x'ff'", ["a", "ff"]),
        ("null", "'a'", [None, "a"]),
        ("null", "7", [None, 7]),
        ("7", "x'37'", ["7", "37"]),
        ("0.5", "x'37'", ["0.5", "37"]),
        ("0.5", "'1.50'", ["0.5", "1.50"]),
        ("x'37'", "'7'", ["37", "7"]),
    ],
)
def test_a_sqlite_column_may_change_its_type_late(db, usual, late, expected):
    db.execute(
        "create table THE_TABLE (v)",
        "with recursive r(n) as (values (1) union all select n + 1 from r where n < 40000) "
        f"insert into THE_TABLE select iif(n < 40000, {usual}, {late}) from r",
    )
    for query in ("select v from THE_TABLE", "select v from THE_TABLE order by rowid"):  # from pages, and by SQL
        found = db.extract(query).columns["v"]
        assert (found, type(found[-1])) == ([expected[0]] * 39999 + [expected[1]], type(expected[1]))


@on("sqlite")
def test_sqlite_text_that_is_not_text_is_refused(db):
    with pytest.raises(MalformedInput, match="'v' holds bytes"):
        db.values("text", "cast(x'ff' as text)")


@pytest.mark.parametrize("db", ["postgres"], indirect=True)
def test_arrays_of_a_schemas_own_types_stay_exact(db):
    db.execute(
        "create schema THE_TABLE_s",
        "create domain THE_TABLE_s.amount as numeric",
        "create type THE_TABLE_s.pair as (a numeric)",
        "create type THE_TABLE_s.date as enum ('first')",
    )
    for kind, literal, expected in (
        ("THE_TABLE_s.amount[]", f"'{{{LONG}}}'", f"[{LONG}]"),
        ("THE_TABLE_s.pair[]", f"'{{({LONG})}}'", f'[{{"a":{LONG}}}]'),
        ("THE_TABLE_s.date", "'first'", "first"),
        ("money[]", "'{1234.56}'", "[1234.56]"),
    ):
        assert db.values(kind, literal, keep_types=True).to_pylist() == [expected]


@on("mysql", "mariadb")
def test_mysql_neither_pads_a_decimal_nor_cuts_a_group(db):
    assert db.values("decimal(8,2) zerofill", "1.5", "0", "100").to_pylist() == [1.5, 0.0, 100.0]
    query = "select group_concat(repeat('x', 900) separator '') v from THE_TABLE"
    assert db.extract(query).columns["v"] == ["x" * 2700]


@on("mysql", "mariadb")
def test_a_value_that_mysql_gives_up_on_is_not_null(db):
    with pytest.raises(LimitExceeded, match="max_allowed_packet"):
        db.extract("select repeat('x', @@max_allowed_packet + 1) v")


@pytest.mark.parametrize("db", ["sqlite"], indirect=True)
def test_a_long_sqlite_integer_among_fractions_and_text_keeps_its_digits(db):
    expected = ["0.5", "1715673600000", "x"]
    assert db.values("", 0.5, 1715673600000, "'x'").to_pylist() == expected
    db.execute("delete from THE_TABLE where n = 2")
    assert db.extract(timestamp_column="@now").columns["v"] == [0.5, 1715673600000]
