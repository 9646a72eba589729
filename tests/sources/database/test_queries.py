import pytest

from extractors.errors import ExtractionError, InvalidConfig, RequestRejected, SourceNotFound
from tests.support.files import SECOND, T0
from tests.support.sql import INSTALLED, SERVERS

AWKWARD = "o'clock\\'); -- 100% %(x)s :y ? $1 é☃"
installed = pytest.mark.parametrize("db", INSTALLED, indirect=True)


@pytest.fixture(autouse=True)
def rows(db):
    db.readings(
        "1, '2024-05-14 08:00:00', 1.5, 'open'",
        "2, '2024-05-14 08:00:01', 2.5, '50% open'",
        "3, '2024-05-14 08:00:02', 3.5, 'shut'",
    )


def ids(db, condition, **params):
    query = f"select [[id]] from THE_TABLE where {condition} order by [[id]]"
    return db.extract(query, params=params).columns.get("id", [])


def test_a_table_is_read_whole_and_names_the_file(db):
    assert {name: table.to_pydict() for name, table in db.extract().tables.items()} == {
        db.table: {
            "timestamp": [T0, T0 + SECOND, T0 + 2 * SECOND],
            "id": [1, 2, 3],
            "psi": [1.5, 2.5, 3.5],
            "valve": ["open", "50% open", "shut"],
        }
    }
    assert db.extract("THE_TABLE").columns["id"] == [1, 2, 3]


def test_parameters_take_the_type_of_their_place(db):
    assert ids(db, "[[time]] > %(since)s and [[psi]] < %(most)s", since="2024-05-14 08:00:00", most=3.25) == [2]
    assert ids(db, "[[id]] = %(n)s or [[id]] = %(n)s + 2", n=1) == [1, 3]
    assert ids(db, "[[id]] = :n", n=2) == [2]
    assert ids(db, "%(valve)s is null or [[valve]] = %(valve)s", valve=None) == [1, 2, 3]
    assert ids(db, "%(valve)s is null or [[valve]] = %(valve)s", valve="shut") == [3]
    assert ids(db, "[[id]] in %(some)s and [[valve]] not in (%(skip)s)", some=[1, 3], skip=["open", "x"]) == [3]


def test_a_number_in_any_spelling_is_bound_as_a_number(db):
    query = "select [[id]] from THE_TABLE where [[psi]] + 0 between %(least)s and %(most)s"
    assert db.extract(query, params="{least: 2.50, most: 0.3e1}").columns["id"] == [2]


def test_a_parameter_stays_a_value(db):
    text = AWKWARD * 20
    query = "select %(text)s as [[v]] from THE_TABLE where [[id]] = 1"
    assert db.extract(query, params={"text": text}).columns["v"] == [text]
    assert ids(db, "[[valve]] = %(valve)s", valve="' or ''='") == []


def test_percent_signs_and_lookalikes_in_quotes_and_comments_are_left_alone(db):
    assert ids(db, "[[valve]] like '%open' /* %(a)s ; ) */ and [[id]] > %(n)s -- it's %(b)s\n", n=1) == [2]
    assert ids(db, "[[valve]] like '50%' and [[valve]] <> '%(other)s; :n ?'") == [2]


@installed
def test_the_remainder_operator_works_single_or_doubled(db):
    assert ids(db, "id % 2 = 1") == ids(db, "id % 2 = %(n)s", n=1) == ids(db, "id %% 2 = %(n)s", n=1) == [1, 3]


@installed
def test_order_limits_common_table_expressions_and_a_closing_semicolon_are_kept(db):
    query = "with r as (select * from THE_TABLE) select id, psi as id from r order by 1 desc limit %(n)s; -- done"
    columns = db.extract(query, params={"n": 2}).columns
    assert (columns["id"], columns["id_2"]) == ([3, 2], [3.5, 2.5])


@installed
def test_a_table_name_stays_a_name(db):
    db.execute(f"create table [[{db.table} Run; 1.a]] as select * from THE_TABLE")
    assert db.extract(table=f'"{db.table} Run; 1.a"').columns["id"] == [1, 2, 3]
    schema = {"postgres": "public", "mysql": "plant", "sqlite": "main"}[db.engine]
    assert db.extract(table=f"{schema}.{db.table}").columns["id"] == [1, 2, 3]
    with pytest.raises(SourceNotFound):
        db.extract(table=f"{db.table} where 1 = 1")


@pytest.mark.parametrize(
    ("query", "kind", "words"),
    [
        ("select * from THE_TABLE where [[id]] = %(frist)s", InvalidConfig, "Did you mean 'first'"),
        ("select * from THE_TABLE where [[valve]] = '%(first)s'", InvalidConfig, "inside quotes"),
        ("select * from THE_TABLE where [[valve]] = 'open", RequestRejected, "never closed"),
        ("select 1) x, (select * from THE_TABLE", RequestRejected, "brackets"),
        ("select wrong_name from THE_TABLE", RequestRejected, "(?i)wrong_name"),
        ("select * from no_such_table", SourceNotFound, "(?i)no_such_table"),
    ],
)
def test_a_bad_query_is_explained(db, query, kind, words):
    with pytest.raises(kind, match=words):
        db.extract(query, params={"first": 1})


@installed
def test_the_engines_own_placeholder_is_not_left_null(db):
    with pytest.raises(InvalidConfig, match="placeholder"):
        ids(db, "id = $1" if db.engine == "postgres" else "id = ?")


@pytest.mark.parametrize(
    "query",
    [
        "delete from THE_TABLE",
        "drop table THE_TABLE",
        "select 1; delete from THE_TABLE",
        "with gone as (delete from THE_TABLE returning *) select * from gone",
        "with one as (select 1 as n) delete from THE_TABLE",
    ],
)
def test_nothing_is_written(db, query):
    with pytest.raises(ExtractionError):
        db.extract(query)
    assert db.execute("select count(*) from THE_TABLE") == [(3,)]


@pytest.mark.parametrize("db", SERVERS, indirect=True)
def test_not_even_a_function_can_write(db):
    body = {
        "postgres": "language sql as 'delete from THE_TABLE returning 1'",
        "mysql": "modifies sql data begin delete from THE_TABLE; return 1; end",
    }
    db.execute(f"create function f_THE_TABLE() returns int {body[db.engine]}")
    with pytest.raises(RequestRejected, match=r"(?i)read.only"):
        db.extract("select f_THE_TABLE()")
    assert db.execute("select count(*) from THE_TABLE") == [(3,)]


@pytest.mark.parametrize("db", ["postgres"], indirect=True)
def test_postgresql_arrays_casts_and_dollar_quotes(db):
    assert ids(db, "valve = any(%(valves)s)", valves=["shut", 'a"b\\', None]) == [3]
    assert ids(db, "valve::char(4) = %(n)s and $q$ %(n)s ' $q$ <> E'\\'' and '{\"a\":1}'::jsonb ? 'a'", n="shut") == [3]
    assert ids(db, "jsonb_build_object('id', id) @> %(part)s and %(yes)s", part={"id": 2}, yes=True) == [2]


@installed
def test_a_query_that_doubles_every_percent_sign_means_one_by_each(db):
    assert ids(db, "valve = '50%% open' and id > %(n)s", n=0) == [2]
    assert ids(db, "valve = '50%% open'") == ids(db, "valve = '50%% open' and id % 5 > %(n)s", n=0) == []


def test_a_placeholder_that_is_only_inside_quotes_is_refused(db):
    with pytest.raises(InvalidConfig, match="inside quotes"):
        ids(db, "[[valve]] > '-%(n)s days'", n=1)


@installed
def test_a_list_of_lists_after_in_is_rows(db):
    assert ids(db, "(id, valve) in %(pairs)s", pairs=[[1, "open"], [2, "shut"], [3, "shut"]]) == [1, 3]


def test_a_byte_order_mark_is_no_part_of_the_query(db):
    assert db.extract("\ufeffselect * from THE_TABLE").columns["id"] == [1, 2, 3]


@installed
def test_names_that_differ_only_in_case_are_kept(db):
    assert list(db.extract("select id, psi as [[ID]] from THE_TABLE").columns) == ["timestamp", "id", "ID"]


@pytest.mark.parametrize("db", ["postgres"], indirect=True)
def test_postgresql_takes_placeholders_where_its_python_drivers_do(db):
    for expression, value in (("date_trunc(%(a)s, time)", "day"), ("id / %(a)s", 9)):
        for query in ("select {0} x from THE_TABLE group by {0}", "select distinct {0} x from THE_TABLE order by {0}"):
            assert db.extract(query.format(expression), params={"a": value}).table.num_rows == 1
    assert ids(db, "time > DATE %(day)s + interval /* of */ %(span)s", day="2024-05-14", span="8:00:01") == [3]
    assert ids(db, "%(all)s::jsonb @> to_jsonb(id)", all=[1, 3]) == [1, 3]
    assert ids(db, "jsonb_build_object('n', id) = any(%(all)s)", all=[{"n": 2}]) == [2]
    assert ids(db, "id > 1 -- a line may end so\rand id < %(n)s", n=3) == [2]
    with pytest.raises(RequestRejected, match=r'\d: column "absent" does not exist\.$'):
        ids(db, "absent = %(a)s", a="x")
