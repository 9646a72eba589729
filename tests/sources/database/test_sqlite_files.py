import sqlite3
from contextlib import closing

import pytest

from extractors.errors import AccessDenied, AmbiguousInput, MalformedInput, RequestRejected, SourceNotFound
from extractors.sources.database import convert, sqlite_rows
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
    for settings in (job, {"url": other.url}):
        with pytest.raises(AccessDenied, match="hosted"):
            run(convert, tmp_path / "out", hosted=True, **settings)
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
def test_a_table_read_in_stretches_keeps_every_row_in_order(tmp_path, monkeypatch, definition):
    monkeypatch.setattr("extractors.sources.database.sqlite._MOST_BATCH_ROWS", 3)
    monkeypatch.setattr("extractors.sources.database.sqlite.worker_count", lambda: 2)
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
    sizes, decode = [], sqlite_rows.decode

    def watched(batch, **options):
        sizes.append(batch.nbytes)
        return decode(batch, **options)

    monkeypatch.setattr(sqlite_rows, "decode", watched)
    file = SqliteFile(tmp_path / "plant.db")
    file.execute(
        f"pragma journal_mode = {journal}",
        "create table t (n, v)",
        "with recursive c(n) as (select 1 union all select n + 1 from c where n < 1200) "
        "insert into t select n, iif(n > 1000, printf('%.*c', 100000, 'x'), null) from c",
    )
    assert run(convert, tmp_path / "out", source=file.path).columns["v"] == [None] * 1000 + ["x" * 100_000] * 200
    assert max(sizes) < 3_000_000


@pytest.mark.parametrize("journal", ["delete", "wal"])
@pytest.mark.parametrize(("usual", "kept"), [("7", "7"), ("0.5", "0.5"), ("'a'", "a"), ("x'0a'", "0a"), ("null", None)])
def test_each_type_of_value_survives_late_among_each_other(tmp_path, monkeypatch, journal, usual, kept):
    monkeypatch.setattr("extractors.sources.database.sqlite._MOST_BATCH_ROWS", 3)
    monkeypatch.setattr("extractors.sources.database.sqlite._SAMPLED_ROWS", 3)
    late = {"x'6162'": "6162", "'b'": "b", "0.30000000000000004": "0.30000000000000004", 2**53 + 1: str(2**53 + 1)}
    file = SqliteFile(tmp_path / "plant.db")
    rows = ", ".join(f"({value})" for odd in late for value in [*[usual] * 30, odd])
    file.execute(f"pragma journal_mode = {journal}", "create table t (v)", f"insert into t values {rows}")
    expected = [value for odd in late.values() for value in [*[kept] * 30, odd]]
    assert run(convert, tmp_path / "out", source=file.path).columns["v"] == expected
