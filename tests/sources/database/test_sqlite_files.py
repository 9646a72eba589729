import os
import random
import sqlite3
import subprocess
import sys
from contextlib import closing
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from extractors.errors import (
    AccessDenied,
    AmbiguousInput,
    MalformedInput,
    RequestRejected,
    SourceNotFound,
    SourceUnavailable,
)
from extractors.sources.database import convert, sqlite_pages, sqlite_records, sqlite_rows
from extractors.testing import Result, run
from tests.support.files import ROOT, T0, cli
from tests.support.sql import SqliteFile


@pytest.fixture
def plant(tmp_path):
    file = SqliteFile(tmp_path / "plant #1 100%.db")
    file.execute("create table runs (time text, n)", "insert into runs values ('2024-05-14T08:00:00Z', 7)")
    return file


def test_a_missing_file_is_not_created(tmp_path):
    with pytest.raises(SourceNotFound):
        run(convert, tmp_path / "out", url=f"sqlite:///{tmp_path}/absent.db", table="runs")
    assert [path.name for path in tmp_path.iterdir()] == ["out"]


def test_an_upload_needs_no_settings_while_it_has_one_table(plant, tmp_path):
    before = plant.path.read_bytes()
    assert run(convert, tmp_path / "out", source=plant.path, hosted=True).columns == {"timestamp": [T0], "n": [7]}
    assert plant.path.read_bytes() == before
    plant.execute("create table notes (text)")
    with pytest.raises(AmbiguousInput, match=r"'notes', 'runs'\. Set TABLE"):
        run(convert, tmp_path / "out", source=plant.path)


def test_three_slashes_start_a_relative_path(plant, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert run(convert, tmp_path / "out", url=f"sqlite:///{plant.path.name}").columns["n"] == [7]


def test_rows_still_in_the_write_ahead_log_are_read(plant, tmp_path):
    with closing(sqlite3.connect(plant.path, isolation_level=None)) as writer:
        writer.executescript("pragma journal_mode = wal; insert into runs values ('2024-05-14T08:00:01Z', 8)")
        assert cli("run", "database", "--source", plant.path, "-o", tmp_path / "out").returncode == 0
    assert Result(tmp_path / "out").columns["n"] == [7, 8]


@pytest.mark.parametrize("damage", [lambda data: b"time,n\n" * 100, lambda data: data[: len(data) // 2]])
def test_a_damaged_file_is_malformed(plant, tmp_path, damage):
    plant.execute("insert into runs values ('2024-05-14T08:00:01Z', zeroblob(99999))")
    plant.path.write_bytes(damage(plant.path.read_bytes()))
    with pytest.raises(MalformedInput):
        run(convert, tmp_path / "out", source=plant.path)


def test_other_files_are_attached_locally_and_out_of_reach_when_hosted(plant, tmp_path):
    other = SqliteFile(tmp_path / "other.db")
    other.execute("create table names (n, name)", "insert into names values (7, 'seven')")
    job = {"source": plant.path, "attach": {"o": other.path}, "query": "select * from runs join o.names using (n)"}
    assert run(convert, tmp_path / "out", **job).columns["name"] == ["seven"]
    for given_settings in (job, {"url": other.url}):
        with pytest.raises(AccessDenied, match="hosted"):
            run(convert, tmp_path / "out", hosted=True, **given_settings)
    for query in (
        f"attach '{other.path}' as o",
        f"vacuum into '{tmp_path}/copy.db'",
        "select load_extension('absent')",
    ):
        with pytest.raises(RequestRejected):
            run(convert, tmp_path / "out", hosted=True, source=plant.path, query=query)


@pytest.mark.parametrize(
    "definition",
    ["(n integer primary key, v)", "(n integer primary key, v) without rowid", "(n, v, _rowid_ default 0)"],
)
def test_a_whole_table_keeps_every_row_in_order(tmp_path, definition):
    file, keys = SqliteFile(tmp_path / "plant.db"), [-(2**63), -5, *range(0, 900, 90), 2**63 - 1]
    rows = ", ".join(f"({key}, 'same')" for key in keys)
    file.execute(f"create table t {definition}", f"insert into t (n, v) values {rows}")
    assert run(convert, tmp_path / "out", source=file.path).columns["n"] == keys
    assert run(convert, tmp_path / "out", source=file.path, query="select distinct v from t").columns["v"] == ["same"]


def test_a_wide_table_in_utf16(tmp_path):
    file, names = SqliteFile(tmp_path / "wide.db"), [f"c{index}" for index in range(1500)]
    file.execute(
        "pragma encoding = 'UTF-16le'",
        f"create table wide ({', '.join(names)})",
        "insert into wide (c0, c1499) values ('é', x'00'), (1, '☃')",
    )
    columns = run(convert, tmp_path / "out", source=file.path).columns
    assert (len(columns), columns["c0"], columns["c1499"]) == (1501, ["é", "1"], ["00", "☃"])


def test_the_documented_job_reads_only_what_is_new(tmp_path):
    file = SqliteFile(tmp_path / "plant.db")
    file.execute("create table readings (time, stand, psi)", "insert into readings values ('2024-05-14 08:00', 'A', 1)")
    job = {"config": ROOT / "docs/examples/database.yaml", "state_url": tmp_path / "state.json"}
    job["vars"] = {"PLANT_URL": file.url}
    assert run(convert, tmp_path / "first", **job).columns == {"timestamp": [T0], "stand": ["A"], "psi": [1]}
    file.execute("insert into readings values ('2024-05-14 08:01', 'B', 2), ('2024-05-14 08:01', 'C', 3)")
    assert run(convert, tmp_path / "second", **job).columns["psi"] == [2]


@pytest.mark.parametrize("journal", ["delete", "wal"])
def test_long_values_after_short_ones_come_in_small_batches(tmp_path, monkeypatch, journal):
    sizes, decode = [], sqlite_records.decode

    def watched(ids, records, wanted):
        sizes.append(records.nbytes)
        return decode(ids, records, wanted)

    monkeypatch.setattr(sqlite_records, "decode", watched)
    file = SqliteFile(tmp_path / "plant.db")
    file.execute(
        f"pragma journal_mode = {journal}",
        "create table t (n, v)",
        "with recursive c(n) as (select 1 union all select n + 1 from c where n < 1200) "
        "insert into t select n, iif(n > 1000, printf('%.*c', 100000, 'x'), null) from c",
    )
    assert run(convert, tmp_path / "out", source=file.path).columns["v"] == [None] * 1000 + ["x" * 100_000] * 200
    assert max(sizes) < 3_000_000


@pytest.mark.parametrize("query", ["t", "select v from t order by rowid"])
@pytest.mark.parametrize(("usual", "kept"), [("7", "7"), ("0.5", "0.5"), ("'a'", "a"), ("x'0a'", "0a"), ("null", None)])
def test_each_type_of_value_survives_late_among_each_other(tmp_path, monkeypatch, query, usual, kept):
    monkeypatch.setattr("extractors.sources.database.sqlite._MOST_BATCH_ROWS", 3)
    monkeypatch.setattr("extractors.sources.database.sqlite._SAMPLED_ROWS", 3)
    late = {"x'6162'": "6162", "'b'": "b", "0.30000000000000004": "0.30000000000000004", 2**53 + 1: str(2**53 + 1)}
    late |= {"-0.0": "-0", "0": "0"}
    file = SqliteFile(tmp_path / "plant.db")
    rows = ", ".join(f"({value})" for odd in late for value in [*[usual] * 30, odd])
    file.execute("create table t (v)", f"insert into t values {rows}")
    expected = [value for odd in late.values() for value in [*[kept] * 30, odd]]
    assert run(convert, tmp_path / "out", source=file.path, query=query).columns["v"] == expected


def from_pages_and_by_sql(path, columns="*", where=""):
    """Each fails if it takes the other's way."""
    found = []
    for unused, order in ((sqlite_rows, ""), (sqlite_records, " order by _rowid_")):
        with pytest.MonkeyPatch.context() as patch:
            patch.delattr(unused, "decode")
            job = {"source": path, "query": f"select {columns} from t {where}{order}", "timestamp_column": "@now"}
            found.append(run(convert, path.parent / "out", **job).table.drop(["timestamp"]).to_pydict())
    return found


INTEGERS = st.integers(-(2**63), 2**63 - 1) | st.integers(-300, 70_000)
LONG = st.builds(lambda unit, times: unit * times, st.sampled_from(["é", "ab", b"\0\xff"]), st.integers(200, 3000))
KINDS = [INTEGERS, st.floats(allow_nan=False), st.text(max_size=70), st.binary(max_size=9), LONG]
CELLS = st.lists(st.sampled_from([st.none(), *KINDS]), min_size=1, max_size=3).map(st.one_of)
TYPES = st.sampled_from(["", "integer", "real", "double precision", "floating point", "text", "numeric"])


@settings(max_examples=30)
@given(st.data(), st.sampled_from([512, 4096, 65536]), st.sampled_from(["integer", "int"]), st.lists(TYPES, max_size=3))
def test_pages_give_what_sql_gives(tmp_path_factory, data, page_size, key_type, types):
    path = tmp_path_factory.mktemp("pages") / "plant.db"
    cells = st.tuples(INTEGERS, *(data.draw(CELLS) for _ in types))
    rows = data.draw(st.lists(cells, min_size=1, max_size=30, unique_by=lambda row: row[0]))
    columns = "".join(f", c{index} {kind}" for index, kind in enumerate(types))
    with closing(sqlite3.connect(path, isolation_level=None)) as connection:
        connection.executescript(f"pragma page_size = {page_size}; create table t (n {key_type} primary key{columns})")
        connection.executemany(f"insert into t values (?{', ?' * len(types)})", rows)
    from_pages, by_sql = from_pages_and_by_sql(path, where=data.draw(st.sampled_from(["", "where n % 3"])))
    assert from_pages == by_sql


@pytest.fixture
def worn(tmp_path):
    """Three levels of pages, with rows of every length about that of a page, after deletions and updates."""
    file = SqliteFile(tmp_path / "worn.db")
    file.execute(
        "pragma page_size = 512",
        "create table t (n integer primary key, psi real default 0, note)",
        "with recursive c(n) as (select 1 union all select n + 1 from c where n < 3000) "
        "insert into t select n * 7919 % 3001, n / 2.0, substr(hex(randomblob(600)), 1, n % 1200) from c",
        "delete from t where n % 7 = 0",
        "update t set note = note || 'more' where n % 5 = 0",
        "alter table t add later",
        "insert into t values (-1, 2, 'last', 4)",
    )
    return file


def test_a_worn_table_and_a_choice_of_its_columns(worn):
    for columns in ("*", "later, n"):
        from_pages, by_sql = from_pages_and_by_sql(worn.path, columns)
        assert (list(from_pages.items()), len(from_pages["n"])) == (list(by_sql.items()), 2573)


@pytest.mark.parametrize(
    "condition", ["psi >= 0", "n % 3 = 1", "n % 401 = 0 or later", "n > 2900", "(length(note) > 1150)", "psi < 0"]
)
def test_a_filter_picks_its_rows_from_the_pages(worn, monkeypatch, condition):
    monkeypatch.setattr("extractors.sources.database.sqlite._IDS_AT_ONCE", 500)
    monkeypatch.setattr(sqlite_pages, "CHUNK_BYTES", 1 << 16)
    from_pages, by_sql = from_pages_and_by_sql(worn.path, "note, n", f"where {condition}")
    assert from_pages == by_sql
    assert from_pages["n"] == [n for (n,) in worn.execute(f"select n from t where {condition}")]


def test_a_range_of_ids_does_not_read_the_whole_table_for_a_default(worn, tmp_path, monkeypatch):
    monkeypatch.delattr(sqlite_records, "all_reach")
    result = run(convert, tmp_path / "out", source=worn.path, query="select n, psi from t where n > 2997")
    assert result.columns["n"] == [2998, 2999, 3000]


@pytest.mark.parametrize(
    ("change", "rest"),
    [
        ("create index by_psi on t (psi)", "psi between 3 and 9"),
        ("alter table t add _rowid_", "psi < 9"),
        ("select 1", "n < 9 or n > 2990 or n = 700"),
        ("select 1", "psi < 9 order by psi"),
        ("select 1", "psi < 99 group by n % 3"),
        ("select 1", "psi < 9 union all select 1, 2"),
    ],
)
def test_a_filter_keeps_the_rows_and_order_that_sqlite_gives(worn, tmp_path, change, rest):
    worn.execute(change)
    query = f"select n, psi from t where {rest}"
    columns = run(convert, tmp_path / "out", source=worn.path, query=query).columns
    assert list(zip(columns["n"], columns["psi"], strict=True)) == worn.execute(query)


@pytest.mark.parametrize(
    ("change", "query", "expected"),
    [
        ("alter table t add v default 'x'", "t", "x"),
        ("alter table t add v as (n * 0 + 3)", "t", 3),
        ("alter table t add [null] default null", "select null from t", None),
        ("alter table t rename psi to [1]", "select 1 from t", 1),
    ],
)
def test_values_that_no_page_holds(worn, tmp_path, change, query, expected):
    worn.execute(change)
    assert set(run(convert, tmp_path / "out", source=worn.path, query=query).table.columns[-1].to_pylist()) == {
        expected
    }


def test_a_write_and_a_checkpoint_in_mid_run_do_not_reach_the_pages(worn, tmp_path, monkeypatch):
    """The writer is another process, because one process's locks do not hold against itself."""
    worn.execute("pragma journal_mode = wal")
    records = sqlite_pages.Pages.records
    script = "import sqlite3, sys; sqlite3.connect(sys.argv[1]).executescript('delete from t; pragma wal_checkpoint')"

    def after_a_write(*given):
        subprocess.run([sys.executable, "-c", script, worn.path], check=True)
        return records(*given)

    monkeypatch.setattr(sqlite_pages.Pages, "records", after_a_write)
    assert run(convert, tmp_path / "out", source=worn.path).table.num_rows == 2573
    assert worn.execute("select count(*) from t") == [(0,)]


def test_damaged_pages_are_malformed_or_harmless(worn):
    whole, chance, refusals = worn.path.read_bytes(), random.Random(1), 0
    for _ in range(60):
        data = bytearray(whole)
        place = chance.randrange(1, len(data) // 512) * 512 + chance.choice([*range(14), *range(400, 512, 9)])
        data[place : place + 2] = chance.randbytes(2)
        worn.path.write_bytes(data)
        with worn.path.open("rb") as file:
            try:
                for block in sqlite_pages.Pages(file).records(2):
                    sqlite_records.decode(*block, {"note": sqlite_records.Stored(2, False, False, False)})
            except MalformedInput:
                refusals += 1
    assert refusals > 20


@pytest.mark.parametrize("change", [lambda data: data[: len(data) // 2], lambda data: data.replace(b"last", b"next")])
def test_a_file_that_is_copied_over_in_mid_run_is_not_read_as_a_mix(worn, tmp_path, monkeypatch, change):
    records, data = sqlite_pages.Pages.records, worn.path.read_bytes()
    os.utime(worn.path, (0, 0))
    monkeypatch.setattr(
        sqlite_pages.Pages, "records", lambda *given: worn.path.write_bytes(change(data)) and records(*given)
    )
    with pytest.raises(SourceUnavailable, match="while it was being read"):
        run(convert, tmp_path / "out", source=worn.path, query="select n, note from t")


@pytest.mark.parametrize("mount_flags", [0, os.ST_RDONLY])
def test_writers_wait_even_if_the_file_is_mounted_read_only(worn, tmp_path, monkeypatch, mount_flags):
    records, errors = sqlite_pages.Pages.records, []
    script = "import sqlite3, sys; sqlite3.connect(sys.argv[1], timeout=0).executescript('delete from t')"

    def after_a_write(*given):
        errors.append(subprocess.run([sys.executable, "-c", script, worn.path], capture_output=True).stderr)
        return records(*given)

    monkeypatch.setattr(sqlite_pages.Pages, "records", after_a_write)
    monkeypatch.setattr(os, "statvfs", lambda _: SimpleNamespace(f_flag=mount_flags))
    assert run(convert, tmp_path / "out", source=worn.path, query="select n from t").table.num_rows == 2573
    assert b"database is locked" in errors[0]


def test_a_file_in_wal_mode_on_a_read_only_mount_gets_no_files_beside_it(plant, tmp_path, monkeypatch):
    plant.execute("pragma journal_mode = wal")
    monkeypatch.setattr(os, "statvfs", lambda _: SimpleNamespace(f_flag=os.ST_RDONLY))
    assert run(convert, tmp_path / "out", source=plant.path).columns["n"] == [7]
    assert {path.name for path in tmp_path.iterdir()} == {plant.path.name, "out"}


def test_the_half_written_pages_of_a_writer_that_died_are_not_read(worn, tmp_path):
    script = "import os, sqlite3, sys; c = sqlite3.connect(sys.argv[1]); c.execute('pragma cache_size = 5'); "
    subprocess.run([sys.executable, "-c", f"{script}c.execute('update t set psi = -1'); os._exit(0)", worn.path])
    with pytest.raises(SourceUnavailable, match="a writer died"):
        run(convert, tmp_path / "out", source=worn.path)
    worn.execute("select count(*) from t")
    assert -1 not in run(convert, tmp_path / "out", source=worn.path).columns["psi"]
