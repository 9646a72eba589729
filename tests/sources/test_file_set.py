import gzip
import io
import json
import logging
import zipfile

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from extractors.errors import AccessDenied, InvalidConfig, MalformedInput, SourceNotFound
from extractors.sources.file_set import convert
from extractors.testing import Conformance, Result, Subject, run
from tests.support.file_sets import CAN_LOG, DBC, THEIR_ROWS, THREE_FILES, readings, speeds, write_all
from tests.support.files import ROOT, SECOND, T0, cli
from tests.support.http import server  # noqa: F401
from tests.support.manual import command
from tests.support.stores import s3_server  # noqa: F401


def zipped(files):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return data.getvalue()


@pytest.fixture
def gather(tmp_path):
    def gather(files, pattern="**/*", out="out", **settings):
        return run(convert, tmp_path / out, globs=f"{write_all(tmp_path / 'in', files)}/{pattern}", **settings)

    return gather


def by_table(result, column):
    return {name: table[column].to_pylist() for name, table in result.tables.items() if column in table.column_names}


class TestConformance(Conformance):
    @pytest.fixture
    def subject(self, tmp_path):
        cut = {"a.csv": readings(0), "b.csv": readings(1) + "17\n"}
        write_all(tmp_path, {"good.zip": zipped(THREE_FILES), "empty.csv": readings(), "cut.zip": zipped(cut)})
        return Subject(
            convert,
            {"source": tmp_path / "good.zip"},
            THEIR_ROWS,
            empty={"source": tmp_path / "empty.csv"},
            broken={"source": tmp_path / "cut.zip"},
            empty_is_normal=False,
        )


def test_files_of_one_shape_make_one_table_whatever_their_format(gather):
    parquet = io.BytesIO()
    pq.write_table(pa.table({"time": [T0 // SECOND + 4], "psi": [4]}), parquet)
    result = gather(
        {
            "a.csv": readings(0),
            "b.csv.gz": gzip.compress(readings(1).encode()),
            "b2.csv": readings(7, column="rpm"),
            "c.tsv": f"psi\ttime\r\n2.5\t{T0 // SECOND + 2}\r\n",
            "d.jsonl": json.dumps({"time": T0 // SECOND + 3, "psi": 3}),
            "e.parquet": parquet.getvalue(),
            "f.csv": readings(5),
            "g.csv": readings(8, column="rpm"),
        }
    )
    assert by_table(result, "psi") == {"a": [0.0, 1.0, 2.5, 3.0, 4.0, 5.0]}
    assert by_table(result, "rpm") == {"b2": [7, 8]}


def test_a_late_file_retypes_the_column_in_every_table(gather):
    files = {f"{n:04}-{column}.csv": readings(n, column=column) for n in range(1200) for column in ("psi", "rpm")}
    files |= {f"z-{column}.csv": f"time,{column}\n{T0 // SECOND},007\n" for column in ("psi", "rpm")}
    result = gather(files)
    expected = [*map(str, range(1200)), "007"]
    assert (by_table(result, "psi"), by_table(result, "rpm")) == ({"0000-psi": expected}, {"0000-rpm": expected})


def test_large_files_of_two_shapes_are_read_again_when_a_type_changes(gather):
    rows = 130_000
    files = {f"{name}.csv": readings(*range(rows), column=column) for name, column in zip("abc", "xyx", strict=True)}
    result = gather(files | {"d.csv": f"time,x\n{T0 // SECOND},0.5\n"}, file_tag="file")
    assert by_table(result, "x") == {"a": [*range(rows), *range(rows), 0.5]}
    assert by_table(result, "file") == {"a": ["a.csv"] * rows + ["c.csv"] * rows + ["d.csv"], "b": ["b.csv"] * rows}


def test_each_sheet_makes_a_table_across_workbooks(gather):
    def workbook(second):
        book, data = openpyxl.Workbook(), io.BytesIO()
        for offset, name in enumerate(["Left", "Right"]):
            sheet = book.create_sheet(name)
            sheet.append(["time", "psi"])
            sheet.append([T0 // SECOND + second, second + offset])
        book.save(data)
        return data.getvalue()

    files = {"a.xlsx": workbook(10), "b.xlsx": workbook(20)}
    assert by_table(gather(files), "psi") == {"a.Left": [10, 20], "a.Right": [11, 21]}
    assert by_table(gather(files, sheet_name="Right"), "psi") == {"a.Right": [11, 21]}


def test_rows_carry_their_file_and_path_as_tags(gather):
    files = {"stand=A/day=1/x.csv": readings(0, 1), "stand=B%2F2/day=1/y.csv": readings(0)}
    result = gather(files, file_tag="file", path_tags="stand,{run}.csv", units="psi=psi")
    assert result.columns == {
        "timestamp": [T0, T0 + SECOND, T0],
        "psi": [0, 1, 0],
        "stand": ["A", "A", "B/2"],
        "run": ["x", "x", "y"],
        "file": ["stand=A/day=1/x.csv"] * 2 + ["stand=B%2F2/day=1/y.csv"],
    }
    assert result.manifest[0]["tagColumns"] == {"stand": "stand", "run": "run", "file": "file"}
    assert result.manifest[0]["units"] == {"psi": "psi"}
    assert gather(files, path_tags="*").columns["day"] == ["1", "1", "1"]


@pytest.mark.parametrize("tags", ["stnad", "{rig}/logs/*.csv"])
def test_a_path_that_lacks_a_tag_is_refused(gather, tags):
    with pytest.raises(InvalidConfig, match="PATH_TAGS"):
        gather({"stand=A/x.csv": readings(0)}, path_tags=tags)


def test_tags_come_from_inside_an_uploaded_archive_and_keep_equal_times_apart(tmp_path):
    write_all(tmp_path, {"up.zip": zipped({"stand=A/r.csv": readings(0), "stand=B/r.csv": f"time,psi\n{T0},9\n"})})
    result = run(convert, tmp_path / "out", hosted=True, source=tmp_path / "up.zip", path_tags="stand")
    assert result.columns == {"timestamp": [T0, T0], "psi": [0, 9], "stand": ["A", "B"]}


def test_what_is_not_data_is_listed_in_the_summary(gather, caplog):
    caplog.set_level(logging.INFO)
    inner = zipped({"photo.jpg": b"\xff\xd8", "b.csv": readings(1)})
    result = gather({"a.csv": readings(0), "README.md": "# Hello", "b.zip": inner, "firmware.img": b"\0\1\2"})
    assert result.columns["psi"] == [0, 1]
    for name in ("README.md", "b.zip/photo.jpg", "firmware.img"):
        assert f"1 skipped as not data ({name})" in caplog.text


def test_recordings_are_read_loose_and_in_an_archive(gather):
    import numpy as np
    from nptdms import ChannelObject, TdmsWriter

    data = io.BytesIO()
    timing = {"wf_start_time": np.datetime64("2024-05-14T08:00:00"), "wf_increment": 1.0, "wf_start_offset": 0.0}
    with TdmsWriter(data) as writer:
        writer.write_segment([ChannelObject("rig", "thrust", np.array([1.5, 2.5]), timing)])
    files = {"a.csv": readings(0), "b.tdms": data.getvalue(), "c.zip": zipped({"d.tdms": data.getvalue()})}
    result = gather(files, file_tag="file")
    assert by_table(result, "file") == {"a": ["a.csv"], "b.rig": ["b.tdms"] * 2, "d.rig": ["c.zip/d.tdms"] * 2}
    assert by_table(result, "thrust") == {"b.rig": [1.5, 2.5], "d.rig": [1.5, 2.5]}
    assert by_table(result, "timestamp")["d.rig"] == [T0, T0 + SECOND]


def test_a_dbc_file_decodes_the_can_log_beside_it(gather):
    assert speeds(gather({"up.zip": zipped({"bus.log": CAN_LOG, "car.dbc": DBC})})) == [42]


def test_a_dbc_file_at_a_url_decodes_the_logs_of_every_share(tmp_path, server):  # noqa: F811
    urls = [*(server.route(f"/bus{n}.log", CAN_LOG) for n in range(4)), server.route("/car.dbc", DBC)]
    job = {"sources": [{"type": "remote", "urls": urls}]}
    shares = (run(convert, tmp_path / f"out{n}", shard=f"{n}/2", **job) for n in range(2))
    assert [speed for share in shares for speed in speeds(share)] == [42] * 4


def test_a_dbc_file_serves_every_round_and_every_share(gather, tmp_path, monkeypatch):
    monkeypatch.setattr("extractors.clients.file_sets.polling.ROUND_FILES", 1)
    files = {f"bus{n}.log": CAN_LOG for n in range(6)} | {"car.dbc": DBC}
    shares = (gather(files, shard=f"{n}/2", state_url=tmp_path / "state.json") for n in range(2))
    assert [speed for share in shares for speed in speeds(share)] == [42] * 6


def test_a_cut_file_is_gone_on_with_and_timed_from_its_start(gather, tmp_path):
    job = {"state_url": tmp_path / "state.json", "max_records": 2, "sample_rate": 1, "time_origin": "2024-05-14T08:00Z"}
    files = {"up.zip": zipped({"a.csv": "psi,n\n0,0\n1,0\n2,0\n", "b.csv": "rpm,n\n0,1\n1,1\n"})}
    runs = [gather(files if number == 0 else {}, out=f"out{number}", **job).columns["timestamp"] for number in range(4)]
    assert [[(time - T0) // SECOND for time in times] for times in runs] == [[0, 1], [2, 0], [1], []]


def test_a_cut_file_that_changes_is_read_from_its_start(gather, tmp_path):
    job = {"state_url": tmp_path / "state.json", "max_records": 2}
    assert gather({"a.csv": readings(0, 1, 2)}, **job).columns["psi"] == [0, 1]
    assert gather({"a.csv": readings(10, 11, 12)}, out="next", **job).columns["psi"] == [10, 11]


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [("*.csv", [0]), ("**/*.csv", [0, 1, 2]), ("x/*/?.csv", [2]), ("x", [1, 2]), ("[a].csv", [0]), (".h*", [3])],
)
def test_globs_match_as_in_a_shell(gather, pattern, expected):
    files = {"a.csv": readings(0), "x/b.csv": readings(1), "x/y/c.csv": readings(2), ".h.csv": readings(3)}
    assert gather(files, pattern).columns["psi"] == expected


@pytest.mark.parametrize("pattern", ["*.json", "missing.csv", "missing/*.csv", "x" * 300, "x" * 300 + "*"])
def test_a_glob_that_matches_nothing_is_not_found(gather, pattern):
    with pytest.raises(SourceNotFound, match="No file matches"):
        gather({"a.csv": readings(0)}, pattern)


def test_a_file_is_read_once_through_two_globs_or_a_circle_of_links(tmp_path):
    folder = write_all(tmp_path / "in", {"a, b[1].csv": readings(0)})
    (folder / "again").symlink_to(folder)
    globs = [str(folder / "a, b[1].csv"), f"{folder}/**/*.csv"]
    assert run(convert, tmp_path / "out", globs=globs).columns["psi"] == [0]


def test_links_that_lead_nowhere_are_passed_over(gather, tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in/loop.csv").symlink_to("loop.csv")
    (tmp_path / "in/gone.csv").symlink_to("missing.csv")
    assert gather({"a.csv": readings(0)}).columns["psi"] == [0]


def test_small_json_lists_are_joined_only_where_their_shapes_agree(gather):
    def listed(*seconds, indent=None, **more):
        records = [{"time": T0 // SECOND + second, "psi": second} for second in seconds]
        return json.dumps([*records[:-1], records[-1] | more], indent=indent) + "\n"

    files = {"a.json": listed(0, 1), "b.json": listed(2, indent=1), "c.json": "[]", "d.json": listed(3, 4)}
    assert gather(files, file_tag="file").columns == {
        "timestamp": [T0 + second * SECOND for second in range(5)],
        "psi": [0, 1, 2, 3, 4],
        "file": ["a.json", "a.json", "b.json", "d.json", "d.json"],
    }
    assert by_table(gather({"e.json": listed(5, 6, rpm=1)}), "psi") == {"a": [0, 1, 2, 3, 4], "e": [5, 6]}
    with pytest.raises(MalformedInput, match=r"e\.json line 1"):
        gather({"e.json": listed(5).replace("]", ", 7]")})


def test_a_link_to_a_folder_does_not_hide_the_folder(gather, tmp_path):
    write_all(tmp_path / "in", {"a/README": "", "b/x.csv": readings(1)})
    (tmp_path / "in/a/link").symlink_to(tmp_path / "in/b")
    assert gather({}, "**/b/*.csv").columns["psi"] == [1]
    assert gather({}, "**/*.csv").columns["psi"] == [1]


def test_a_bad_line_is_placed_in_its_own_file(gather):
    files = {"a.csv": readings(0, 1), "b.csv": readings(2, 3).replace(",3", ",x"), "c.csv": readings(4)}
    with pytest.raises(MalformedInput, match=r"b\.csv line 3"):
        gather(files, column_types="psi=int64")
    files["b.csv"] = readings(2) + "12\n"
    result = gather(files, on_bad_record="reject")
    assert result.columns["psi"] == [0, 1, 2, 4]
    assert [(reject["position"], reject["raw"]) for reject in result.rejects] == [("b.csv line 3", "12")]


def test_a_run_never_reads_its_own_output_copies_or_state(tmp_path):
    folder = write_all(tmp_path, {"a.csv": readings(0)})
    for _ in range(2):
        assert run(convert, folder / "out", globs=str(folder), copy_to=folder / "copies").columns["psi"] == [0]
    settings = {"globs": f"{folder}/*", "state_url": folder / "state.json"}
    for _ in range(2):
        assert run(convert, folder / "parts", **settings).columns["psi"] == [0]


def test_output_beside_the_input_is_refused_only_if_the_glob_could_match_it(tmp_path):
    folder = write_all(tmp_path, {"a.csv": readings(0)})
    assert by_table(run(convert, folder, globs=f"{folder}/*.csv"), "psi") == {"a.csv": [0]}
    for settings in ({"globs": f"{folder}/*"}, {"globs": f"{folder}/*.csv", "output_format": "csv"}):
        with pytest.raises(InvalidConfig, match="both searched for input and the output directory"):
            run(convert, folder, **settings)


def test_state_reads_only_new_and_changed_files(gather, tmp_path):
    state = {"state_url": tmp_path / "state.json"}
    assert gather({"a.csv": readings(0), "b.csv": readings(1)}, **state).columns["psi"] == [0, 1]
    assert gather({"b.csv": readings(1, 2), "c.csv": readings(3)}, **state).columns["psi"] == [0, 1, 1, 2, 3]


def test_shards_are_disjoint_and_whole(tmp_path):
    folder = write_all(tmp_path / "in", {f"{n}.csv": readings(n) for n in range(30)})
    shares = [run(convert, tmp_path / f"out{n}", globs=str(folder), shard=f"{n}/3").columns["psi"] for n in range(3)]
    assert all(shares)
    assert sorted(value for share in shares for value in share) == list(range(30))


@pytest.mark.parametrize("pattern", ["*.csv", "a.csv", ""])
def test_a_hosted_run_reaches_no_local_file_but_its_upload(gather, pattern):
    with pytest.raises(AccessDenied, match="only the files uploaded"):
        gather({"a.csv": readings(0)}, pattern, hosted=True)


def test_local_remote_and_s3_sources_mix(tmp_path, server, s3_server):  # noqa: F811
    write_all(tmp_path, {"in/a.csv": readings(0)})
    bucket = s3_server.new_bucket({"logs/day1": readings(3), "logs/day2": readings(4), "logs/other": readings(9)})
    urls = [server.route("/b.csv", readings(1)), server.route("/c.csv.gz", gzip.compress(readings(2).encode()))]
    in_s3 = {"bucket": bucket, "prefix": "logs/day", "object_format": ".csv", "archive_dir": "done"}
    sources = [
        {"type": "local", "globs": [f"{tmp_path}/in/*.csv"]},
        {"type": "remote", "urls": urls, "memory_spooling_size_in_mb": 1},
        {"type": "s3", **in_s3, "assume_role_arn": "", **s3_server.credentials},
    ]
    job = {
        "implementation": "nodestream.pipeline.extractors.files:UnifiedFileExtractor",
        "arguments": {"sources": sources},
    }
    (tmp_path / "job.json").write_text(json.dumps(job))
    result = run(convert, tmp_path / "out", config=tmp_path / "job.json", file_tag="file")
    assert result.columns["psi"] == [0, 1, 2, 3, 4]
    assert result.columns["file"] == ["a.csv", "b.csv", "c.csv.gz", "day1", "day2"]
    assert s3_server.keys(bucket) == ["done/day1", "done/day2", "logs/other"]


@pytest.mark.parametrize(
    "job",
    [
        "{type: file, path: 'IN/*.txt', file_format: json}",
        "- {implementation: 'nodestream.pipeline.extractors.files:FileExtractor', arguments: {globs: ['IN/*.txt']}}",
    ],
)
def test_the_neighbours_job_files_work(tmp_path, job):
    files = {f"in/{n}.txt": json.dumps([{"time": T0 // SECOND, "psi": n}]) for n in (1, 2)}
    write_all(tmp_path, files | {"job.yaml": job.replace("IN", str(tmp_path / "in"))})
    assert run(convert, tmp_path / "out", config=tmp_path / "job.yaml").columns["psi"] == [1, 2]


def test_the_manuals_command_runs(tmp_path):
    write_all(tmp_path, {"runs/stand=A/1.csv": readings(1), "runs/stand=B/x/2.csv": readings(2)})
    command("docs/file-sets.md", "run file-set").shell(tmp_path)
    columns = Result(tmp_path / "out").columns
    assert (columns["psi"], columns["stand"]) == ([1, 2], ["A", "B"])


def test_the_example_job_runs(tmp_path):
    done = cli("run", "file-set", "--config", "docs/examples/file-set.yaml", "-o", tmp_path, cwd=ROOT)
    assert done.returncode == 0, done.stderr
    table = pq.read_table(tmp_path / "pressure.parquet")
    assert table.select(["chamber", "stand"]).to_pydict() == {
        "chamber": [14.7, 212.5, 14.6, 198.25],
        "stand": [*"AABB"],
    }
