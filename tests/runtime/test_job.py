import json
import shutil

import pytest

from extractors.errors import InvalidConfig, MalformedInput, OutputFailed, SourceUnavailable
from extractors.runtime.source import Checkpoint
from extractors.sources import file, file_to_csv
from extractors.table.batch import Batch, Reject, Table
from extractors.testing import run
from tests.support.files import T0
from tests.support.memory_source import run_chunks, run_reader

BAD = Batch({}, 0, rejects=[Reject("it is junk", "message 1", "@@")])


def row(n):
    return [{"time": T0 + n, "stand": "A", "thrust": n}]


def visible(folder):
    return sorted(path.name for path in folder.iterdir())


def test_the_manifest_has_final_names_tags_and_units(tmp_path):
    result = run_chunks([row(1)], tmp_path, tag_columns="cell=stand", units="thr*=kN", channel_prefix="e1.")
    assert result.columns == {"timestamp": [T0 + 1], "stand": ["A"], "e1.thrust": [1]}
    [output] = result.manifest
    assert (output["tagColumns"], output["units"], output.get("channelPrefix")) == (
        {"cell": "stand"},
        {"e1.thrust": "kN"},
        None,
    )


def test_rejects_are_declared_as_a_log(tmp_path):
    result = run_chunks([BAD, [*row(1), {"time": None, "thrust": 2}]], tmp_path, on_bad_record="reject")
    assert [(line["position"], line["raw"]) for line in result.rejects] == [
        ("message 1", "@@"),
        ("rows record 3", '{"time": null, "stand": null, "thrust": "2"}'),
    ]
    assert all(line["MESSAGE"] and line["timestamp"] > T0 for line in result.rejects)
    assert [output["ingestType"] for output in result.manifest] == ["TABULAR", "JSON_L"]


def test_a_log_table_becomes_a_journal(tmp_path):
    tables = [Table("rows", [row(0)]), Table("log", [[{"time": T0, "MESSAGE": "armed"}]], kind="log")]
    result = run_reader(lambda *_: tables, tmp_path, select_columns="thrust", channel_prefix="x.")
    assert json.loads(result.files[1].read_text()) == {"timestamp": T0, "MESSAGE": "armed"}


def test_a_failed_run_leaves_no_table_and_no_old_manifest(tmp_path):
    def read(*_):
        yield Table("first", [row(1)])
        raise SourceUnavailable("gone")

    run_chunks([row(1)], tmp_path)
    with pytest.raises(SourceUnavailable):
        run_reader(read, tmp_path)
    assert visible(tmp_path) == ["rows.parquet"]


@pytest.mark.parametrize("output_format", ["parquet", "csv"])
def test_parts_are_acknowledged_only_once_durable_and_later_runs_list_them(output_format, tmp_path):
    out, copies, events = tmp_path / "out", tmp_path / "copies", []

    def read(*_):
        yield Table("rows", [row(1)], tags=["stand"], units={"thrust": "kN"})
        yield Checkpoint(lambda: events.append(("commit", visible(out) == visible(copies) or output_format == "csv")))
        yield Table("rows", [row(2)])
        shutil.rmtree(copies)
        copies.touch()
        yield Checkpoint(lambda: events.append("second commit"), lambda: events.append("release"))

    with pytest.raises(OutputFailed):
        run_reader(read, out, consumes=True, copy_to=copies, output_format=output_format)
    assert events == [("commit", True), "release"]
    result = run_chunks([row(3)], out, consumes=True)
    assert result.columns["thrust"] == [1, 2, 3]
    assert (result.manifest[0]["tagColumns"], result.manifest[0]["units"]) == ({"stand": "stand"}, {"thrust": "kN"})


def test_a_run_in_which_nothing_parses_acknowledges_nothing(tmp_path):
    events = []

    def read(*_):
        yield Table("rows", [BAD], stream=True)
        yield Checkpoint(lambda: events.append("commit"), lambda: events.append("release"))

    with pytest.raises(MalformedInput, match="None of the 1 records"):
        run_reader(read, tmp_path, consumes=True)
    assert (events, visible(tmp_path)) == (["release"], [])


def test_a_hosted_run_that_consumes_needs_a_copy(tmp_path):
    with pytest.raises(InvalidConfig, match=r"COPY_TO.*ACKNOWLEDGE=false"):
        run_chunks([row(1)], tmp_path, consumes=True, hosted=True)
    assert run_chunks([row(1)], tmp_path, consumes=True, hosted=True, acknowledge=False).columns["thrust"] == [1]


def test_later_runs_keep_the_types_that_the_state_remembers(tmp_path):
    job = {"state_url": tmp_path / "state.json", "cursor_column": "time"}
    run_chunks([[{"time": T0, "v": 0.5, "code": "A"}]], tmp_path / "1", **job)
    later = run_chunks([[{"time": T0 + 1, "v": 1, "code": 2}]], tmp_path / "2", **job)
    assert repr(later.columns) == repr({"timestamp": [T0 + 1], "v": [1.0], "code": ["2"]})


def test_a_table_name_cannot_leave_the_directory(tmp_path):
    result = run_reader(lambda *_: [Table("../a/b", [row(1)]), Table("../A/b", [row(2)])], tmp_path / "out")
    assert [path.relative_to(tmp_path).as_posix() for path in result.files] == [
        "out/_a_b.parquet",
        "out/_A_b_2.parquet",
    ]


def test_output_beside_its_input_replaces_no_raw_data(tmp_path):
    text = f"time,n\n{T0},1\n"
    for name in ("run.csv", "run.txt"):
        (tmp_path / name).write_text(text)
        run(file_to_csv.convert, tmp_path, source=tmp_path / name)
    assert visible(tmp_path) == ["run.csv", "run.csv.csv", "run.txt", "run.txt.csv"]
    assert (tmp_path / "run.csv").read_text() == text


def test_a_source_that_cannot_be_split_refuses_a_shard(tmp_path):
    (tmp_path / "a.csv").touch()
    with pytest.raises(InvalidConfig, match="SHARD"):
        run(file.convert, tmp_path / "out", source=tmp_path / "a.csv", shard="0/2")


def test_a_misspelled_selection_acknowledges_nothing(tmp_path):
    with pytest.raises(InvalidConfig, match="Did you mean 'thrust'"):
        run_chunks([row(1)], tmp_path, consumes=True, select_columns="stand,thurst")
    assert visible(tmp_path) == []
    assert list(run_chunks([row(1)], tmp_path, consumes=True, select_columns="stand,thurst*").columns) == [
        "timestamp",
        "stand",
    ]


def test_units_may_name_a_column_by_its_new_name(tmp_path):
    result = run_chunks([row(1)], tmp_path, select_columns="thrust=F", units="F=kN", channel_prefix="e1.")
    assert result.manifest[0]["units"] == {"e1.F": "kN"}


@pytest.mark.parametrize("output_format", ["parquet", "csv"])
def test_the_table_of_a_poll_that_found_nothing_goes_with_the_next_run(output_format, tmp_path):
    job = {"state_url": tmp_path / "state.json", "cursor_column": "time", "output_format": output_format}
    out = tmp_path / "out"
    [first] = run_chunks([row(1)], out, **job).files
    shutil.copy(first, users := out / f"tank-empty.{output_format}")
    assert run_chunks([row(1)], out, **job).files[-1].name == f"rows-empty.{output_format}"
    assert sorted([*run_chunks([row(2)], out, **job).files, users]) == sorted(out.glob(f"*.{output_format}"))


def test_a_run_does_not_overwrite_the_state_of_one_that_overlapped_it(tmp_path):
    job = {"state_url": tmp_path / "state.json", "cursor_column": "time"}

    def read(*_):
        run_chunks([row(1), row(2)], tmp_path / "quick", **job)
        yield Table("rows", [row(1)])

    with pytest.raises(OutputFailed, match="another run of this job"):
        run_reader(read, tmp_path / "slow", **job)
    assert run_chunks([row(1), row(2), row(3)], tmp_path / "next", **job).columns["thrust"] == [3]
