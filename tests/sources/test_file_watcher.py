import logging
import signal
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest

import extractors
from extractors.errors import AccessDenied, InvalidConfig, MalformedInput, OutputFailed
from extractors.runtime import destinations
from extractors.sources.file_watcher import convert
from extractors.testing import Conformance, Result, Subject, run
from tests.support.file_sets import CAN_LOG, DBC, THEIR_ROWS, THREE_FILES, names_in, readings, speeds, write_all
from tests.support.files import ROOT, SECOND, T0
from tests.support.manual import command
from tests.support.servers import wait_until

QUICK = {"settle_seconds": 0.02, "poll_interval": 0.02, "idle_seconds": 0.1}


@pytest.fixture
def inbox(tmp_path):
    (tmp_path / "in").mkdir()
    return tmp_path / "in"


@pytest.fixture
def watch(inbox, tmp_path):
    """Each run gets a folder of its own: out0, out1 and so on."""
    folders = (tmp_path / f"out{number}" for number in range(99))

    def watch(files=None, **settings):
        return run(convert, next(folders), **{"watch_dir": write_all(inbox, files or {}), **QUICK, **settings})

    return watch


@contextmanager
def in_background(watch, **settings):
    with ThreadPoolExecutor(1) as pool:
        yield pool.submit(watch, **{"idle_seconds": 100, "part_seconds": 0.01, **settings})


def parts_in(folder):
    return len(list(folder.glob("*.parquet")))


class TestConformance(Conformance):
    @pytest.fixture
    def subject(self, tmp_path):
        write_all(tmp_path, {**THREE_FILES, "none/.keep": ""})
        return Subject(
            convert,
            {"watch_dir": tmp_path / "runs", **QUICK},
            THEIR_ROWS,
            empty={"watch_dir": tmp_path / "none"},
            broken={"timestamp_column": "missing"},
        )

    def test_runs_in_the_registered_platform_environment(self, probe):
        """It starts there, and says why no folder can be watched."""
        with pytest.raises(AccessDenied, match="only the files uploaded"):
            probe.succeed({}, hosted=True)


def test_patterns_and_recursive_choose_the_files(watch):
    files = {
        "a.csv": readings(0),
        "b.txt": readings(1),
        "x/c.csv": readings(2),
        "d.csv.part": readings(3),
        ".e.csv": readings(4),
    }
    assert watch(files).columns["psi"] == [0, 1]
    assert watch(patterns="*.csv").columns["psi"] == [0]
    assert watch(patterns=["*.csv", "b*"], recursive=True).columns["psi"] == [0, 1, 2]


def test_files_move_with_their_folders_and_never_over_another(watch, inbox):
    files = {"x/a.csv": readings(1), "done/x/a.csv": readings(9), "notes.md": "hello"}
    assert watch(files, recursive=True, move_after_process=inbox / "done").columns["psi"] == [1]
    assert names_in(inbox) == ["done/x/a.csv", "done/x/a_2.csv", "notes.md"]
    assert [(inbox / "done/x" / name).read_text() for name in ("a.csv", "a_2.csv")] == [readings(9), readings(1)]


@pytest.fixture
def done(request, inbox, tmp_path):
    """A folder on the inbox's file system, or on another."""
    if getattr(request, "param", "near") == "near":
        yield tmp_path / "done"
        return
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        assert Path(folder).stat().st_dev != inbox.stat().st_dev
        yield Path(folder)


@pytest.fixture
def writers_are_unseen(monkeypatch):
    monkeypatch.setattr("extractors.sources.file_watcher.moving.has_writer", lambda _: None)


def shown_in(folder):
    return [name for name in names_in(folder) if not name.startswith(".")]


@pytest.mark.parametrize("done", ["far"], indirect=True)
def test_files_move_to_another_file_system(watch, inbox, done):
    watch({"a.csv": readings(1)}, move_after_process=done)
    assert (names_in(inbox), names_in(done), (done / "a.csv").read_text()) == ([], ["a.csv"], readings(1))


@pytest.mark.parametrize("done", ["near", "far"], indirect=True)
def test_what_an_unseen_writer_adds_between_runs_is_read(watch, inbox, done, writers_are_unseen):
    with (inbox / "a.csv").open("w", buffering=1) as logger:
        logger.write(readings(1))
        assert watch(move_after_process=done).columns["psi"] == [1]
        assert (shown_in(inbox), shown_in(done)) == ([], ["a.csv"])
        logger.write(readings(2).partition("\n")[2])
    assert watch(move_after_process=done, acknowledge=False).columns.get("psi", []) == []
    assert watch(move_after_process=done).columns["psi"] == [1, 2]
    assert (shown_in(inbox), shown_in(done), (done / "a.csv").read_text()) == ([], ["a.csv"], readings(1, 2))
    assert watch(move_after_process=done, patterns="*,.*").columns.get("psi", []) == []


@pytest.mark.parametrize("done", ["far"], indirect=True)
@pytest.mark.parametrize("limit", ["_KEPT_SECONDS", "_MOST_REMEMBERED"])
def test_the_original_of_a_copy_is_not_kept_for_ever(watch, inbox, done, writers_are_unseen, monkeypatch, limit):
    watch({"a.csv": readings(1)}, move_after_process=done)
    [kept] = inbox.iterdir()
    monkeypatch.setattr(f"extractors.sources.file_watcher.doubts.{limit}", 1 if limit == "_MOST_REMEMBERED" else 0)
    assert watch({"b.csv": readings(2)}, move_after_process=done).columns["psi"] == [2]
    assert (kept.exists(), shown_in(done)) == (False, ["a.csv", "b.csv"])


def test_the_list_of_moved_files_leads_to_no_other_folder(watch, inbox, done, tmp_path, writers_are_unseen):
    watch({"a.csv": readings(1)}, move_after_process=done)
    [listing] = done.glob(".watched-*")
    elsewhere = (done / "a.csv").rename(tmp_path / "a.csv")
    elsewhere.write_text(readings(1, 2))
    listing.write_text(listing.read_text().replace("done/a.csv", "done/../a.csv"))
    assert watch(move_after_process=done).columns.get("psi", []) == []
    assert (elsewhere.exists(), names_in(done)) == (True, [])


@pytest.mark.parametrize("done", ["far"], indirect=True)
@pytest.mark.parametrize("rewritten", [(2,), (2, 3)])
def test_an_original_that_is_rewritten_is_read_and_its_copy_stays(watch, inbox, done, writers_are_unseen, rewritten):
    watch({"a.csv": readings(1)}, move_after_process=done)
    [kept] = inbox.iterdir()
    kept.write_text(readings(*rewritten))
    assert watch(move_after_process=done).columns["psi"] == list(rewritten)
    assert [(done / name).read_text() for name in shown_in(done)] == [readings(1), readings(*rewritten)]


def test_the_list_of_moved_files_brings_no_link_into_the_folder(watch, inbox, done, tmp_path, writers_are_unseen):
    watch({"a.csv": readings(1)}, move_after_process=done)
    private = (done / "a.csv").rename(tmp_path / "private.csv")
    private.write_text(readings(7, 8))
    (done / "a.csv").symlink_to(private)
    assert watch(move_after_process=done).columns.get("psi", []) == []


def test_a_list_of_moved_files_with_odd_values_is_called_damaged(watch, inbox, done, writers_are_unseen):
    watch({"a.csv": readings(1)}, move_after_process=done)
    [listing] = done.glob(".watched-*")
    listing.write_text(listing.read_text().replace(f", {len(readings(1))},", ', "large",'))
    with pytest.raises(OutputFailed, match="is damaged"):
        watch(move_after_process=done)


def test_a_moved_file_whose_name_is_not_utf8_is_taken_back(watch, inbox, done, writers_are_unseen):
    watch({"a\udce9.csv": readings(1)}, move_after_process=done)
    (done / "a\udce9.csv").write_text(readings(1, 2))
    assert watch(move_after_process=done).columns["psi"] == [1, 2]


def test_a_file_of_a_linked_folder_is_taken_back(watch, inbox, done, tmp_path, monkeypatch, writers_are_unseen):
    monkeypatch.setattr("extractors.sources.file_watcher.inbox._RESCAN_SECONDS", 0.05)
    (rig := tmp_path / "rig").mkdir()
    (inbox / "rig").symlink_to(rig)
    with (rig / "a.csv").open("w", buffering=1) as logger:
        logger.write(readings(1))
        with in_background(watch, move_after_process=done, recursive=True, max_batches=2) as running:
            wait_until(lambda: not names_in(rig))
            logger.write(readings(2).partition("\n")[2])
    assert running.result().columns["psi"] == [1, 1, 2]


def test_a_link_moves_though_it_then_leads_to_another_file(watch, inbox, done):
    done.mkdir()
    (done / ".latest").write_text(readings(7, 8))
    (inbox / ".latest").write_text(readings(1))
    (inbox / "a.csv").symlink_to(".latest")
    assert watch(move_after_process=done).columns["psi"] == [1]
    assert (shown_in(inbox), shown_in(done)) == ([], ["a.csv"])


def test_nothing_moves_unless_the_copy_is_made_and_acknowledging_is_on(watch, inbox, tmp_path):
    (tmp_path / "blocked").touch()
    with pytest.raises(OutputFailed):
        watch({"a.csv": readings(1)}, move_after_process=tmp_path / "done", copy_to=tmp_path / "blocked/copies")
    assert watch(move_after_process=tmp_path / "done", acknowledge=False).columns["psi"] == [1]
    assert names_in(inbox) == ["a.csv"]


def test_a_file_that_changes_before_it_is_moved_is_read_again(watch, inbox, tmp_path, monkeypatch):
    changes = [{}, {"a.csv": readings(1, 2)}]
    monkeypatch.setattr(destinations, "_copy", lambda *_: write_all(inbox, changes.pop()))
    moving = {"move_after_process": tmp_path / "done", "copy_to": tmp_path / "copies"}
    result = watch({"a.csv": readings(1)}, part_seconds=0.01, max_batches=2, idle_seconds=100, **moving)
    assert result.columns["psi"] == [1, 1, 2]
    assert (names_in(tmp_path / "done"), (tmp_path / "done/a.csv").read_text()) == (["a.csv"], readings(1, 2))


def test_a_growing_file_is_read_only_once_it_has_settled(watch, inbox, monkeypatch):
    from extractors.sources.file_watcher.inbox import Inbox

    text, files = readings(*range(8)), Inbox.files
    lengths = iter(range(5, len(text) + 9, 9))

    def grown(self):  # between any two looks, whatever the machine's speed
        if length := next(lengths, None):
            (inbox / "a.csv").write_text(text[:length])
        return files(self)

    monkeypatch.setattr(Inbox, "files", grown)
    result = watch(part_seconds=0.01, settle_seconds=0.1, idle_seconds=0.01)
    assert (result.columns["psi"], result.rejects) == (list(range(8)), [])


def test_a_file_that_is_open_for_writing_moves_only_once_it_is_closed(watch, inbox, tmp_path, caplog):
    with (inbox / "a.csv").open("w", buffering=1) as logger:
        logger.write(readings(1))
        with in_background(watch, move_after_process=tmp_path / "done", max_batches=3) as running:
            wait_until(lambda: "still open for writing" in caplog.text)
            logger.write(readings(2).partition("\n")[2])
            wait_until(lambda: parts_in(tmp_path / "out0") == 2)
            assert names_in(inbox) == ["a.csv"]
            logger.close()
            wait_until(lambda: not names_in(inbox))
            write_all(inbox, {"b.csv": readings(3)})
    assert running.result().columns["psi"] == [1, 1, 2, 3]
    assert (tmp_path / "done/a.csv").read_text() == readings(1, 2)


@pytest.mark.parametrize(("pause_at", "rows"), [(len(readings(1)), [1, 1, 2]), (len(readings(1)) + 3, [1, 2])])
def test_a_file_that_an_unseen_writer_adds_to_after_its_move_is_taken_back(
    watch, inbox, tmp_path, monkeypatch, writers_are_unseen, pause_at, rows
):
    monkeypatch.setattr("extractors.sources.file_watcher.inbox._RESCAN_SECONDS", 0.05)
    with (inbox / "a.csv").open("wb", buffering=0) as logger:
        logger.write(readings(1, 2)[:pause_at].encode())
        with in_background(watch, move_after_process=tmp_path / "done", max_batches=len(rows) - 1) as running:
            wait_until(lambda: not names_in(inbox))
            logger.write(readings(1, 2)[pause_at:].encode())
    assert running.result().columns["psi"] == rows
    assert (shown_in(tmp_path / "done"), (tmp_path / "done/a.csv").read_text()) == (["a.csv"], readings(1, 2))


def test_a_longer_file_that_takes_a_moved_ones_name_is_not_taken_back(watch, inbox, tmp_path, writers_are_unseen):
    done = tmp_path / "done/a.csv"
    with in_background(watch, move_after_process=done.parent, max_batches=3) as running:
        for text in (readings(1), readings(2, 3)):
            done.unlink(missing_ok=True)
            write_all(tmp_path, {"a.csv": text}).joinpath("a.csv").rename(inbox / "a.csv")
            wait_until(lambda: not names_in(inbox))
        write_all(inbox, {"b.csv": readings(4)})
    assert running.result().columns["psi"] == [1, 2, 3, 4]


def test_a_file_that_changes_while_it_is_read_gives_only_its_new_rows(watch, inbox, monkeypatch):
    from extractors.clients.file_sets import sorting

    judge, changes = sorting.judge, [{"a.csv": readings(7, 8)}]
    monkeypatch.setattr(
        sorting,
        "judge",
        lambda *some, **more: write_all(inbox, changes.pop() if changes else {}) and judge(*some, **more),
    )
    assert watch({"a.csv": readings(1)}, part_seconds=0.01, max_batches=1, idle_seconds=100).columns["psi"] == [7, 8]


def test_good_files_of_one_shape_need_no_trial(watch, monkeypatch):
    monkeypatch.delattr("extractors.sources.file_watcher.watch.Trial")
    assert watch({"a.csv": readings(0), "b.csv": readings(1), "notes.md": "hello"}).columns["psi"] == [0, 1]


def test_files_of_several_shapes_arrive_once_each(watch):
    result = watch({"a.csv": readings(0), "b.csv": readings(1, column="bar"), "c.csv": readings(2)})
    assert [table[1].to_pylist() for table in result.tables.values()] == [[0, 2], [1]]


def test_file_format_outranks_the_suffix_and_batch_size_cuts_the_batches(inbox):
    write_all(inbox, {"a.csv": "".join(f'{{"time": {T0}, "n": {n}}}\n' for n in range(5))})
    job = {"type": "file_watcher", "watch_dir": str(inbox), "file_format": "jsonl", "batch_size": 2, **QUICK}
    with extractors.create(job) as reader:
        assert [batch["n"].to_pylist() for batch in reader] == [[0, 1], [2, 3], [4]]


def test_new_and_changed_files_arrive_in_parts_that_agree_on_types(watch, inbox, tmp_path):
    with in_background(watch, max_batches=3) as running:
        for count, files in enumerate([{"1.csv": readings(1)}, {"x.csv": f"time,psi\n{T0 // SECOND},2.5\n"}], 1):
            write_all(inbox, files)
            wait_until(lambda count=count: parts_in(tmp_path / "out0") == count)
        write_all(inbox, {"1.csv": readings(1, 3)})
    tables = running.result().tables.values()
    assert [table["psi"].to_pylist() for table in tables] == [[1], [2.5], [1, 3]]
    assert {str(table["psi"].type) for table in tables} == {"double"}


def test_existing_files_can_be_passed_over_and_state_catches_up(watch, inbox, tmp_path):
    settings = {
        "process_existing": False,
        "state_url": tmp_path / "state.json",
        "move_after_process": tmp_path / "done",
    }
    assert watch({"old.csv": readings(0)}, **settings).table.num_rows == 0
    assert watch({"new.csv": readings(1)}, **settings).columns["psi"] == [1]
    assert names_in(inbox) == ["old.csv"]


def test_state_keeps_files_that_stay_from_being_read_again(watch, tmp_path):
    assert watch({"a.csv": readings(0)}, state_url=tmp_path / "state.json").columns["psi"] == [0]
    assert watch({"b.csv": readings(1)}, state_url=tmp_path / "state.json").columns["psi"] == [1]


def test_a_bad_file_is_set_aside_whole_with_its_reason(watch, inbox, tmp_path):
    bad = {"b.csv": readings(5, 6) + "17\n", "c.json": "{nope", "d.csv": "a,b\n1,2\n", "e.csv.gz": b"\x1f\x8bcut"}
    result = watch({"a.csv": readings(0), **bad, "f.csv": readings(1)}, move_after_process=tmp_path / "done")
    assert result.columns["psi"] == [0, 1]
    assert [reject["position"] for reject in result.rejects] == list(bad)
    aside = [f"rejected/{name}{ending}" for name in bad for ending in ("", ".reason.txt")]
    assert (names_in(inbox), names_in(tmp_path / "done")) == ([], ["a.csv", "f.csv", *aside])
    assert "b.csv line 4" in (tmp_path / "done/rejected/b.csv.reason.txt").read_text()


def test_a_bad_file_that_is_mended_is_read(watch, inbox, caplog):
    write_all(inbox, {"a.csv": readings(0), "b.csv": readings(1) + "17\n"})
    with in_background(watch, max_batches=2) as running:
        wait_until(lambda: "Set b.csv aside" in caplog.text)
        write_all(inbox, {"b.csv": readings(1)})
    assert running.result().columns["psi"] == [0, 1]


def test_a_damaged_file_is_set_aside_though_no_other_has_come(watch, inbox, tmp_path):
    result = watch({"a.csv": readings(0) + "17\n"}, reject_dir=tmp_path / "bad")
    assert (result.table.num_rows, len(result.rejects)) == (0, 1)
    assert (names_in(inbox), names_in(tmp_path / "bad")) == ([], ["a.csv", "a.csv.reason.txt"])


def test_if_the_settings_fit_no_file_the_run_fails_and_moves_none(watch, inbox, tmp_path):
    with pytest.raises(MalformedInput, match="TIMESTAMP_COLUMN"):
        watch({"a.csv": readings(0)}, timestamp_column="tiem", reject_dir=tmp_path / "bad")
    assert names_in(inbox) == ["a.csv"]


def test_bad_records_alone_can_be_rejected(watch):
    result = watch({"a.csv": readings(0) + "17\n"}, on_bad_record="reject")
    assert (result.columns["psi"], [reject["raw"] for reject in result.rejects]) == ([0], ["17"])


@pytest.mark.parametrize(
    ("limit", "rows", "left"),
    [
        ({"max_records": 2}, [0], ["b.csv", "c.csv"]),
        ({"max_records": 3}, [0, 1, 2], ["c.csv"]),
        ({"max_batches": 1}, [0], ["b.csv", "c.csv"]),
    ],
)
def test_a_limit_moves_only_files_whose_rows_were_all_delivered(watch, inbox, tmp_path, caplog, limit, rows, left):
    caplog.set_level(logging.INFO)
    files = {name.removeprefix("runs/"): text for name, text in THREE_FILES.items()}
    assert watch(files, move_after_process=tmp_path / "done", idle_seconds=100, **limit).columns["psi"] == rows
    assert names_in(inbox) == left
    assert f"stopped by {next(iter(limit)).upper()}" in caplog.text


@pytest.mark.parametrize("limit", ["max_seconds", "idle_seconds"])
def test_time_limits_end_even_a_followed_run(watch, caplog, limit):
    caplog.set_level(logging.INFO)
    assert watch(follow=True, **{"idle_seconds": None, limit: 0.2}).table.num_rows == 0
    assert f"stopped by {limit.upper()}" in caplog.text


def test_with_state_a_file_that_a_limit_cut_is_gone_on_with(watch, inbox, tmp_path):
    job = {"state_url": tmp_path / "state.json", "move_after_process": tmp_path / "done"}
    assert watch({"a.csv": readings(*range(5)), "b.csv": readings(5)}, max_records=2, **job).columns["psi"] == [0, 1]
    assert watch(max_records=2, **job).columns["psi"] == [2, 3]
    assert names_in(inbox) == ["a.csv", "b.csv"]
    assert watch(**job).columns["psi"] == [4, 5]
    assert names_in(inbox) == []


@pytest.mark.parametrize("job", [{}, {"max_records": 9}, {"process_existing": False}])
def test_a_dbc_file_decodes_the_logs_of_later_runs_too(watch, tmp_path, job):
    job = {"state_url": tmp_path / "state.json", **job}
    first = watch({"a.log": CAN_LOG, "car.dbc": DBC}, **job)
    assert speeds(first) == ([] if "process_existing" in job else [42])
    assert speeds(watch({"b.log": CAN_LOG}, **job)) == [42]


def test_a_dbc_file_decodes_a_log_that_comes_later_in_the_run(watch, inbox, tmp_path):
    with in_background(watch, files={"a.csv": readings(0), "car.dbc": DBC}, max_batches=2) as running:
        wait_until(lambda: parts_in(tmp_path / "out0"))
        write_all(inbox, {"b.log": CAN_LOG})
    assert speeds(running.result()) == [42]


def test_a_file_is_found_where_the_folder_sends_no_events(watch, inbox, monkeypatch, caplog):
    def no_events(*_, **__):
        write_all(inbox, {"a.csv": readings(0)})
        raise OSError("too many watches")

    monkeypatch.setattr("watchfiles.watch", no_events)
    assert watch(idle_seconds=1).columns["psi"] == [0]
    assert "searched at intervals" in caplog.text


def test_an_earlier_part_does_not_decide_how_a_file_is_timed(watch):
    times = [T0 // SECOND, T0 // 10**6, "2024-05-14T08:00:00Z", T0]
    files = {f"{n}.csv": f"time,psi\n{time},{n}\n" for n, time in enumerate(times)}
    assert watch(files, part_megabytes=1e-6).columns == {"timestamp": [T0] * 4, "psi": [0, 1, 2, 3]}


def test_parts_are_finished_by_size(watch):
    result = watch({f"{n}.csv": readings(n) for n in range(6)}, part_megabytes=2 * len(readings(0)) / 2**20)
    assert [table["psi"].to_pylist() for table in result.tables.values()] == [[0, 1], [2, 3], [4, 5]]


def test_output_in_the_watched_folder_is_not_read(inbox):
    write_all(inbox, {"a.csv": readings(0)})
    settings = {"watch_dir": inbox, "recursive": True, "part_seconds": 0.01, "state_url": inbox / "state.json", **QUICK}
    for _ in range(2):
        assert run(convert, inbox / "out", **settings).columns["psi"] == [0]
    with pytest.raises(InvalidConfig, match="both searched for input and the output directory"):
        run(convert, inbox, **settings)


def test_the_manuals_command_runs(tmp_path):
    write_all(tmp_path, {"inbox/a.csv": readings(1)})
    command("docs/file-sets.md", "run file-watcher").swap({"-o out": "--max-batches 1 -o out"}).shell(tmp_path)
    assert (Result(tmp_path / "out").columns["psi"], names_in(tmp_path / "done")) == ([1], ["a.csv"])


def test_shards_share_the_files(watch):
    files = {f"{n}.csv": readings(n) for n in range(20)}
    assert sorted(value for n in range(2) for value in watch(files, shard=f"{n}/2").columns["psi"]) == list(range(20))


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_ends_the_example_job_with_a_manifest(tmp_path, number):
    write_all(tmp_path, {"inbox/x/a.csv": readings(0, 1)})
    job = (ROOT / "docs/examples/file-watcher.yaml").read_text() + "part_seconds: 0.01\nsettle_seconds: 0.05\n"
    (tmp_path / "job.yaml").write_text(job)
    options = ["--config", "job.yaml", "--follow", "true", "--vars", f"DATA={tmp_path}", "-o", "out"]
    with subprocess.Popen(
        [sys.executable, "-m", "extractors", "run", "file-watcher", *options], cwd=tmp_path
    ) as process:
        try:
            wait_until(lambda: (tmp_path / "done/x/a.csv").exists() or process.poll() is not None)
            process.send_signal(number)
            assert process.wait(120) == 0
        finally:
            process.kill()
    result = Result(tmp_path / "out")
    assert (len(result.manifest), result.columns["psi"]) == (1, [0, 1])
