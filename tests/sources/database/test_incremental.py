from concurrent.futures import ThreadPoolExecutor

import pytest

from extractors.errors import InvalidConfig, MalformedInput, SourceUnavailable
from extractors.sources.database.postgresql import PostgreSql
from tests.support.relay import relay
from tests.support.servers import wait_until
from tests.support.sql import INSTALLED, SERVERS


def reading(number, second):
    return f"{number}, '2024-05-14 08:00:{second:02}', 1.5, 'open'"


def new_ids(db, cursor="time", **settings):
    result = db.extract(**{"cursor_column": cursor, "state_url": db.folder / "state.json", **settings})
    return sorted(result.columns.get("id", []))


def test_many_rows_on_one_cursor_value_across_a_run_boundary(db):
    db.readings(reading(0, 0), *(reading(number, 5) for number in range(1, 500)))
    assert new_ids(db) == list(range(500))
    db.insert(*(reading(number, 5) for number in range(500, 900)), reading(900, 6))
    assert new_ids(db) == list(range(500, 901))
    assert new_ids(db) == []


@pytest.mark.parametrize("cursor", ["time", "id"])
def test_max_records_pages_through_an_unordered_table(db, cursor):
    db.readings(*(reading(number, number // 4) for number in (7, 2, 9, 0, 5, 3, 8, 1, 6, 4)))
    pages = [new_ids(db, cursor, max_records=3) for _ in range(5)]
    assert [len(page) for page in pages] == [3, 3, 3, 1, 0]
    assert sorted(number for page in pages for number in page) == list(range(10))


def test_a_row_with_no_cursor_value_is_reported_by_later_runs_too(db):
    db.readings(reading(1, 0))
    assert new_ids(db, "id") == [1]
    db.insert(reading("null", 1), reading(2, 2))
    with pytest.raises(MalformedInput, match="CURSOR_COLUMN"):
        new_ids(db, "id")
    result = db.extract(cursor_column="id", state_url=db.folder / "state.json", on_bad_record="reject")
    assert (result.columns["id"], len(result.rejects)) == ([2], 1)


def test_a_window_includes_its_start_and_excludes_its_end(db):
    db.readings(*(reading(number, number) for number in range(6)))
    for settings in (
        {"start": "2024-05-14T08:00:02Z", "end": "2024-05-14T10:00:04+02:00"},
        {
            "start": "2024-05-14T14:00:02Z",
            "end": "2024-05-14T08:00:04",
            "timezone": "America/Denver",
            "cursor_column": "time",
        },
        {"start": "2024-05-14T08:00:02Z", "end": "2024-05-14T08:00:04Z", "timestamp_column": "time"},
        {"start": "2024-05-14T08:00:02Z", "end": "2024-05-14T08:00:04Z", "cursor_column": "id"},
        {"start": "1.5", "end": "4", "cursor_column": "id"},
    ):
        assert sorted(db.extract(**settings).columns["id"]) == [2, 3]


def test_lookback_finds_a_late_row(db):
    db.readings(reading(1, 30))
    assert new_ids(db, lookback=20) == [1]
    db.insert(reading(2, 15), reading(3, 5))
    assert new_ids(db, lookback=20) == [2]


@pytest.mark.parametrize("db", INSTALLED, indirect=True)
@pytest.mark.parametrize(
    ("column_type", "low", "saved", "higher"),
    [
        ("bigint", 2**62, 2**62 + 1, 2**62 + 2),
        ("decimal(12,3)", "9.5", "9.501", "10"),
        ("float4", "0.5", "0.7", "0.8"),
        ("date", "'2024-05-13'", "'2024-05-14'", "'2024-05-15'"),
        ("varchar(40)", "'A'", "'Z'", "'a'"),
        ("varchar(40)", "'8'", "'9'", "'10'"),
        ("varchar(40)", "'2024-05-13T09:00:00Z'", "'2024-05-14T01:00:00Z'", "'2024-05-13T20:00:00-08:00'"),
    ],
)
def test_each_type_of_cursor_keeps_ties_and_the_cores_order(db, column_type, low, saved, higher):
    db.execute(f"create table THE_TABLE (id int, c {column_type})")
    db.insert(f"1, {low}", f"2, {saved}")
    by_default = {"timestamp_column": "@now"}
    strictly = by_default | {"lookback": 0, "state_url": db.folder / "strict.json"}
    assert new_ids(db, "c", **by_default) == new_ids(db, "c", **strictly) == [1, 2]
    db.insert(f"3, {low}", f"4, {saved}", f"5, {higher}")
    assert (new_ids(db, "c", **by_default), new_ids(db, "c", **strictly)) == ([3, 4, 5], [4, 5])


@pytest.mark.parametrize("db", SERVERS, indirect=True)
@pytest.mark.parametrize("cursor", ["id", "time", "valve"])
def test_the_server_does_the_filtering(db, cursor, monkeypatch):
    monkeypatch.setattr("extractors.table.trail.ROWS", 100)
    db.readings(*(f"{n}, '{1700 + n // 10}-05-14 08:00:0{n % 10}', 1.5, 'v{n:0150}'" for n in range(5000)))
    with relay(db.server.port) as counted:
        url = counted.url(db.server.url)
        assert len(new_ids(db, cursor, url=url)) == 5000
        first_run, counted.received = counted.received, 0
        db.insert("5000, '2200-01-01', 1.5, 'w'")
        assert new_ids(db, cursor, url=url) == [5000]
        assert counted.received < first_run / 5


@pytest.mark.parametrize("db", INSTALLED, indirect=True)
def test_a_query_that_repeats_a_column_name_is_still_incremental(db):
    db.readings(reading(1, 0))
    query = f"select id, time, psi as id from {db.table} where id > %(least)s"
    settings = {"query": query, "params": {"least": 0}}
    assert new_ids(db, "id", **settings) == [1]
    db.insert(reading(2, 1))
    assert new_ids(db, "id", **settings) == [2]


def test_a_misspelled_cursor_and_another_jobs_state_are_refused(db):
    db.readings(reading(1, 0))
    with pytest.raises(InvalidConfig, match="Did you mean 'time'"):
        new_ids(db, "tiem")
    assert new_ids(db) == [1]
    with pytest.raises(InvalidConfig, match="another job"):
        new_ids(db, query="select * from THE_TABLE where [[id]] > 5")


@pytest.mark.parametrize("settings", [{}, {"shard_column": "valve"}, {"shard_key": "time"}])
def test_shards_by_key_are_disjoint_whole_and_stable(db, settings):
    def shares():
        return [set(db.extract(shard=f"{index}/3", **settings).columns["id"]) for index in range(3)]

    db.readings(*(f"{n - 30}, '2024-05-14 08:00:{n:02}', 1.5, {f'{n:#x}'!r}" for n in range(60)))
    db.insert("30, '2024-05-14 08:01:00', 1.5, null")
    before = shares()
    assert sorted(number for share in before for number in share) == list(range(-30, 31))
    assert min(map(len, before)) >= 8
    db.insert(reading(1000, 0))
    assert [share - {1000} for share in shares()] == before


def test_shards_of_a_window_are_stretches_of_time(db):
    db.readings(*(reading(number, number) for number in range(12)))
    window = {"start": "2024-05-14T08:00:01Z", "end": "2024-05-14T08:00:10Z", "cursor_column": "time"}
    shares = [sorted(db.extract(shard=f"{index}/3", **window).columns["id"]) for index in range(3)]
    assert shares == [[1, 2, 3], [4, 5, 6], [7, 8, 9]]


def test_each_shard_resumes_from_its_own_state(db):
    db.readings(*(reading(number, number) for number in range(10)))
    assert sorted(new_ids(db, shard="0/2") + new_ids(db, shard="1/2")) == list(range(10))
    db.insert(reading(10, 10), reading(11, 11))
    assert sorted(new_ids(db, shard="0/2") + new_ids(db, shard="1/2")) == [10, 11]


@pytest.mark.parametrize("cursor", ["time", "id"])
def test_paging_moves_the_cursor_and_so_has_no_limit(db, cursor, monkeypatch):
    monkeypatch.setattr("extractors.limits.CURSOR_TIES", 4)
    db.readings(*(reading(number, number) for number in reversed(range(9))))
    assert [new_ids(db, cursor, max_records=3) for _ in range(4)] == [[0, 1, 2], [3, 4, 5], [6, 7, 8], []]


@pytest.mark.parametrize("db", ["sqlite"], indirect=True)
def test_paging_loses_no_time_whose_text_sorts_otherwise(db):
    times = ["2024-05-14T08:00:00+00:00", "2024-05-14T09:00:00+05:00", "2024-05-14T10:00:00+09:00"]
    db.readings(*(f"{number}, '{time}', 1, 'a'" for number, time in enumerate(times)))
    assert sorted(number for _ in range(4) for number in new_ids(db, max_records=1)) == [0, 1, 2]


@pytest.mark.parametrize("db", INSTALLED, indirect=True)
def test_a_limit_in_an_incremental_query_is_pointed_out(db, caplog):
    db.readings(reading(1, 0), reading(2, 1))
    assert new_ids(db, query="select * from THE_TABLE order by id limit 1") == [1]
    assert "use MAX_RECORDS" in caplog.text


@pytest.mark.parametrize("db", ["postgres"], indirect=True)
def test_state_belongs_to_the_database_however_the_url_names_it(db):
    job = {"query": "select 1 as id", "cursor": "id", "password": db.server.password}
    url = db.server.url.replace(db.server.password, "a/b?c")
    assert new_ids(db, url=url, **job) == [1]
    assert new_ids(db, url=f"{db.server.url}?sslmode=disable", **job) == []
    with pytest.raises(InvalidConfig, match="another job"):
        new_ids(db, url=f"{url}?dbname=template1", **job)


@pytest.mark.parametrize("db", ["sqlite"], indirect=True)
def test_a_row_keeps_its_shard_when_later_rows_change_its_columns_type(db):
    def shares():
        tables = (db.extract("select k, k, id from THE_TABLE", shard=f"{n}/3").columns for n in range(3))
        return [[number for number in table.get("id", []) if number < 20] for table in tables]

    db.execute("create table THE_TABLE (k, id)")
    db.insert(*(f"{number * 10**10}, {number}" for number in range(20)))
    before = shares()
    db.insert("0.5, 20")
    assert shares() == before


@pytest.mark.parametrize("db", INSTALLED, indirect=True)
def test_a_date_without_dashes_is_not_compared_with_epoch_numbers(db):
    db.readings()
    window = {"timestamp_column": "ms", "start": "20240514", "end": "20240515"}
    assert db.extract("select 1 as id, 1715673600000 as ms", **window).columns["id"] == [1]


@pytest.mark.parametrize("db", INSTALLED, indirect=True)
def test_the_querys_own_order_survives_a_filter_on_the_server(db):
    db.readings(*(reading(number, number) for number in (2, 0, 3, 1)))
    query = "select * from THE_TABLE order by id desc -- newest first"
    assert db.extract(query, cursor_column="id", start=1).columns["id"] == [3, 2, 1]


@pytest.mark.parametrize("db", ["mysql", "mariadb"], indirect=True)
@pytest.mark.parametrize("cursor", ["id", "time"])
def test_a_row_that_commits_after_a_higher_one_comes_in_the_next_run(db, cursor):
    db.execute("create table THE_TABLE (id serial, time datetime(6) default now(6))")
    db.insert("")
    with db.server.connect() as writer:
        writer.begin()
        writer.cursor().execute(db.sql("insert into THE_TABLE values ()"))
        db.insert("")
        assert new_ids(db, cursor) == [1, 3]
        db.insert("")
        assert new_ids(db, cursor) == [4]
        writer.commit()
    assert (new_ids(db, cursor), new_ids(db, cursor)) == ([2], [])


@pytest.mark.parametrize("db", ["postgres"], indirect=True)
def test_a_time_from_before_a_transactions_first_write_is_not_passed(db):
    db.execute("create table THE_TABLE (id int, time timestamptz default now())")
    with db.server.connect() as writer:
        writer.execute("begin")
        db.insert("2")
        assert new_ids(db) == [2]
        writer.execute(db.sql("insert into THE_TABLE values (1); commit"))
    assert (new_ids(db), new_ids(db)) == ([1], [])


@pytest.fixture
def slow_writer(db):
    """Row 2 is not committed yet, and rows 1 and 3 are."""
    db.execute("create table THE_TABLE (id serial, time timestamptz default clock_timestamp())")
    db.insert("default")
    with db.server.connect() as writer:
        writer.execute(db.sql("begin; insert into THE_TABLE default values"))
        db.insert("default")
        yield writer


@pytest.mark.parametrize("db", ["postgres"], indirect=True)
@pytest.mark.parametrize("cursor", ["id", "time"])
def test_the_cursor_passes_no_row_that_commits_late(db, slow_writer, cursor):
    def is_waiting():
        return db.execute("select 1 from pg_stat_activity where query like 'SELECT pid FROM pg_catalog.pg_locks%'")

    with ThreadPoolExecutor(1) as pool, db.server.connect() as next_writer:
        first_run = pool.submit(new_ids, db, cursor)
        wait_until(lambda: first_run.done() or is_waiting())
        next_writer.execute(db.sql("begin; insert into THE_TABLE default values"))
        db.insert("default")
        slow_writer.execute("commit")
        assert first_run.result() == [1, 2, 3]
        next_writer.execute("commit")
    assert new_ids(db, cursor) == [4, 5]


@pytest.mark.parametrize("db", ["postgres"], indirect=True)
def test_a_writer_that_never_ends_holds_up_only_a_run_that_could_miss_its_rows(db, slow_writer, monkeypatch):
    monkeypatch.setattr("extractors.sources.database.postgresql._WRITERS_SECONDS", 0)
    with pytest.raises(SourceUnavailable, match=rf"process {slow_writer.info.backend_pid}\).*LOOKBACK"):
        new_ids(db, "id")
    assert db.extract(cursor_column="id").columns["id"] == [1, 3]
    db.execute("create table THE_TABLE_other as select 9 as id")
    assert new_ids(db, "id", query="select * from THE_TABLE_other", state_url=db.folder / "other.json") == [9]
    by_the_clock = {"query": "select id, now() as time from THE_TABLE", "state_url": db.folder / "clock.json"}
    assert new_ids(db, **by_the_clock) == [1, 3]
    assert new_ids(db, "id", lookback=5) == [1, 3]
    slow_writer.execute("commit")
    assert new_ids(db, "id", lookback=5) == [2]


@pytest.mark.parametrize("db", ["postgres"], indirect=True)
@pytest.mark.parametrize(("rows", "expected"), [((), []), ((reading("null", 0), reading(1, 1)), [1])])
def test_a_commit_as_the_run_begins_leaves_later_rows_and_hides_no_null(db, monkeypatch, rows, expected):
    db.readings(*rows)
    writers, numbers = PostgreSql._writers, iter([2, 3])
    with monkeypatch.context() as patch:
        patch.setattr(PostgreSql, "_writers", lambda self: db.insert(reading(next(numbers), 2)) or writers(self))
        result = db.extract(cursor_column="id", state_url=db.folder / "state.json", on_bad_record="reject")
    assert (result.columns["id"], len(result.rejects)) == ([*expected, 2], len(expected))
    assert new_ids(db, "id", on_bad_record="reject") == [3]
