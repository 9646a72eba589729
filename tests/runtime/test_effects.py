"""Each shared parameter, and each form of a job, changes the result as it says, whichever way it is given."""

import bz2
import gzip
import io
import json
import sqlite3
import zipfile
from contextlib import closing

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import extractors
from extractors.catalog.discovery import load
from extractors.errors import ExtractionError
from extractors.testing import run
from tests.support.files import SECOND, T0
from tests.support.workbooks import xlsx

ONE, TWO = "2024-05-14 08:00:00", "2024-05-14 08:00:01"
TIMES = [T0, T0 + SECOND]
PLAIN = f"time,a\n{ONE},1\n{TWO},2\n"
ROWS = {"timestamp": TIMES, "a": [1, 2]}
RECORDS = [{"time": ONE, "a": 1}, {"time": TWO, "a": 2}]
BOOK = xlsx({"Cold": [["time", "a"], [ONE, 9]], "Hot": [["time", "a"], [ONE, 1], [TWO, 2]]})

# The setting and its value; the file; the other settings; the columns that result.
EFFECTS = [
    ("timestamp_column", "end", "a.csv", f"time,end\n{TWO},{ONE}\n", {}, {"timestamp": [T0], "time": [TWO]}),
    ("timestamp_format", "%y.%d.%m %H", "a.csv", "time,a\n24.14.05 08,1\n", {}, {"timestamp": [T0], "a": [1]}),
    ("timestamp_format", "epoch_milliseconds", "a.csv", "time\n1715673600\n", {}, {"timestamp": [T0 // 1000]}),
    ("timezone", "Asia/Tokyo", "a.csv", "time\n2024-05-14 17:00:00\n", {}, {"timestamp": [T0]}),
    ("time_origin", ONE, "a.csv", "t [s],a\n0,1\n1,2\n", {}, ROWS),
    ("sample_rate", 4, "a.csv", "a\n1\n2\n", {"time_origin": ONE}, ROWS | {"timestamp": [T0, T0 + SECOND // 4]}),
    (
        "on_equal_time",
        "spread",
        "a.csv",
        PLAIN.replace(TWO, ONE),
        {},
        {"timestamp": [T0, T0 + 1], "timestamp_original": [T0, T0], "a": [1, 2]},
    ),
    ("select_columns", "b=a", "a.csv", f"time,b\n{ONE},1\n{TWO},2\n", {}, ROWS),
    ("select_columns", "a*", "a.csv", f"time,a,b\n{ONE},1,3\n{TWO},2,4\n", {}, ROWS),
    ("select_columns", "-b", "a.csv", f"time,a,b\n{ONE},1,3\n{TWO},2,4\n", {}, ROWS),
    ("column_types", "a=text", "a.csv", PLAIN, {}, ROWS | {"a": ["1", "2"]}),
    ("decimal_mark", ".", "a.csv", f"time;a\n{ONE};1,234\n", {}, {"timestamp": [T0], "a": [1234]}),
    ("keep_types", True, "a.json", json.dumps([{"time": ONE, "on": True}]), {}, {"timestamp": [T0], "on": [True]}),
    ("max_records", 2, "a.csv", PLAIN + f"{TWO},3\n", {}, ROWS),
    ("on_bad_record", "reject", "a.csv", PLAIN + "never,3\n", {}, ROWS),
    ("vars", {"NEW_NAME": "a"}, "a.csv", PLAIN.replace(",a", ",b"), {"select_columns": "b=${NEW_NAME}"}, ROWS),
    ("channel_prefix", "rig.", "a.csv", PLAIN, {}, {"timestamp": TIMES, "rig.a": [1, 2]}),
    ("file_format", "text", "a.csv", f"x,y\n{ONE},1\n", {"select_columns": "line"}, {"line": ["x,y", f"{ONE},1"]}),
    ("encoding", "cp1251", "a.csv", f"time,a\n{ONE},да\n".encode("cp1251"), {}, {"timestamp": [T0], "a": ["да"]}),
    ("delimiter", "~", "a.csv", PLAIN.replace(",", "~"), {}, ROWS),
    ("header_row", 3, "a.csv", f"time,b\n{ONE},7\n{PLAIN}", {}, ROWS),
    ("sheet", "Hot", "a.xlsx", BOOK, {}, ROWS),
    ("sheet_name", "Hot", "a.xlsx", BOOK, {}, ROWS),
    ("records_path", "runs.hot", "a.json", json.dumps({"runs": {"cold": RECORDS[:1], "hot": RECORDS}}), {}, ROWS),
]


def _written(path, content):
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return str(path)


def _by_parameter(folder, source_id, settings):
    return run(load(source_id).convert, folder, **settings).columns


def _by_job_file(folder, source_id, settings):
    job = _written(folder.with_suffix(".json"), json.dumps(settings))
    return run(load(source_id).convert, folder, config=job).columns


def _by_python(_folder, source_id, settings):
    return extractors.read(source_id, **settings).to_pydict()


@pytest.fixture(params=[_by_parameter, _by_job_file, _by_python])
def result(request, tmp_path_factory):
    """The wanted columns in a form that tells True from 1, or the code of the error."""

    def result_of(source_id, settings, names):
        try:
            columns = request.param(tmp_path_factory.mktemp("out"), source_id, settings)
        except ExtractionError as error:
            return error.code
        return repr({name: values for name, values in columns.items() if name != "timestamp" or name in names})

    return result_of


@pytest.mark.parametrize(("key", "value", "name", "content", "others", "expected"), EFFECTS, ids=lambda x: str(x)[:16])
def test_a_setting_of_files(key, value, name, content, others, expected, result, tmp_path):
    source_id, where = ("file-set", "globs") if key == "channel_prefix" else ("file", "source")
    settings = {where: _written(tmp_path / name, content), **others}
    assert result(source_id, settings | {key: value}, expected) == repr(expected)
    assert result(source_id, settings, expected) != repr(expected)


@pytest.fixture
def database(tmp_path):
    with closing(sqlite3.connect(tmp_path / "a.db")) as connection, connection:
        connection.execute("create table log (time text, a integer)")
        connection.executemany("insert into log values (?, ?)", [(ONE, 1), (TWO, 2), ("2024-05-14 08:00:02", 3)])
    return {"url": f"sqlite:///{tmp_path}/a.db", "query": "select * from log"}


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"start": TWO}, [2, 3]),
        ({"end": TWO}, [1]),
        ({"cursor_column": "a", "start": "3"}, [3]),
        ({"query": "select * from log where a = :n", "params": {"n": 2}}, [2]),
    ],
)
def test_a_setting_that_chooses_rows(settings, expected, database, result):
    assert result("database", database | settings, ()) == repr({"a": expected})


def test_state_makes_a_second_run_read_nothing(database, tmp_path):
    settings = database | {"cursor_column": "a", "state_url": tmp_path / "state.json"}
    assert [run(load("database").convert, tmp_path / out, **settings).table.num_rows for out in "ab"] == [3, 0]


def test_settings_of_the_manifest(tmp_path):
    path = _written(tmp_path / "a.csv", f"time,a,rig\n{ONE},1,7\n")
    settings = {"output_format": "csv", "tag_columns": "stand=rig", "units": "a=kN"}
    done = run(load("file-set").convert, tmp_path / "out", globs=path, **settings)
    [output] = done.manifest
    assert (output["tagColumns"], output["units"]) == ({"stand": "rig"}, {"a": "kN"})
    assert done.files[0].read_text() == f"timestamp,a,rig\n{T0},1,7\n"


def _parquet():
    pq.write_table(pa.Table.from_pylist(RECORDS), out := io.BytesIO())
    return out.getvalue()


def _zip():
    with zipfile.ZipFile(out := io.BytesIO(), "w") as archive:
        archive.writestr("a.csv", PLAIN)
    return out.getvalue()


FILES = {
    "a.csv": PLAIN,
    "a.json": json.dumps(RECORDS),
    "a.jsonl": "\n".join(map(json.dumps, RECORDS)),
    "a.parquet": _parquet(),
    "a.xml": f'<log><row time="{ONE}" a="1"/><row time="{TWO}" a="2"/></log>',
    "a.yaml": f"- time: {ONE}\n  a: 1\n- time: {TWO}\n  a: 2\n",
    "a.csv.gz": gzip.compress(PLAIN.encode()),
    "a.json.bz2": bz2.compress(json.dumps(RECORDS).encode()),
    "a.zip": _zip(),
}
NODESTREAM = "nodestream.pipeline.extractors.files"
FORMS = {
    "bare": lambda path: {"type": "file", "path": path},
    "under source": lambda path: {"source": {"type": "file", "file_path": path}},
    "a glob": lambda path: {"type": "file", "path": path.replace("/a.", "/*.")},
    "an implementation": lambda path: {"implementation": f"{NODESTREAM}:FileExtractor", "arguments": {"globs": [path]}},
    "a list of one": lambda path: [
        {
            "implementation": f"{NODESTREAM}:UnifiedFileExtractor",
            "arguments": {"sources": [{"type": "local", "globs": [path]}]},
        }
    ],
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("name", FILES)
def test_each_form_of_job_reads_each_kind_of_file(form, name, tmp_path):
    job = _written(tmp_path / "job", json.dumps(FORMS[form](_written(tmp_path / name, FILES[name]))))
    with extractors.create(job, batch_size=1) as reader:
        assert list(reader.records()) == [[{"timestamp": T0, "a": 1}], [{"timestamp": T0 + SECOND, "a": 2}]]
