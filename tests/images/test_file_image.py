"""The `file` image, under the platform's conditions unless a test says otherwise."""

import json
import os

import pytest

from extractors.sources.file import convert
from extractors.testing import Result, run
from tests.support.files import ROOT, T0, cli
from tests.support.images import PLATFORM_UID, image, podman, run_image

pytestmark = pytest.mark.images

SAMPLE = ROOT / "docs/examples/hotfire.csv"
CSV = "time,flow\n2024-05-14T08:00:00Z,1.5\n"


@pytest.fixture
def source(tmp_path):
    (tmp_path / "run.csv").write_text(CSV)
    return tmp_path / "run.csv"


def test_the_command_the_function_and_the_container_give_the_same_table(tmp_path):
    settings = {"source": SAMPLE, "timezone": "America/Denver"}
    done = cli("run", "file", f"--source={SAMPLE}", "--timezone=America/Denver", "-o", tmp_path / "command")
    assert done.returncode == 0, done.stderr
    table = Result(tmp_path / "command").table
    assert (table.num_rows, table["Sensor ID"][0].as_py()) == (200, "00417")
    assert run(convert, tmp_path / "function", **settings).table.equals(table, check_metadata=True)
    for hosted in (False, True):
        result = run_image("file", tmp_path / f"container-{hosted}", hosted=hosted, **settings).result
        assert result.table.equals(table, check_metadata=True)
        assert result.files[0].stat().st_uid == PLATFORM_UID or os.geteuid() != 0


def test_a_failure_gives_its_exit_status_and_json(tmp_path):
    (tmp_path / "empty.csv").write_text("time,flow\n")
    (log := tmp_path / "termination-log").touch()
    log.chmod(0o666)
    options = [f"--volume={log}:/dev/termination-log"]
    done = run_image("file", tmp_path / "out", hosted=True, options=options, source=tmp_path / "empty.csv")
    assert (done.status, done.error["code"], done.error["retryable"]) == (65, "NO_DATA", False)
    assert json.loads(log.read_text()) == done.error
    assert list((tmp_path / "out").iterdir()) == []


@pytest.mark.parametrize("options", [["--user=0", "--read-only=false"], ["--tmpfs=/output:ro"]])
def test_a_run_with_nothing_writable_at_output_fails_clearly(source, options):
    done = run_image("file", None, options=options, source=source)
    assert (done.status, done.error["code"]) == (74, "OUTPUT_FAILED")
    assert "/output is missing or not writable" in done.error["message"]


def test_a_plain_run_writes_as_the_owner_of_the_folder(tmp_path, source):
    (output := tmp_path / "out").mkdir()
    os.chown(output, owner := os.geteuid() or 1234, -1)
    mounts = [f"--volume={source}:/input/run.csv", f"--volume={output}:/output"]
    podman("run", "--rm", "--network=none", *mounts, "--env=SOURCE=/input/run.csv", image("file"))
    assert (output / "run.parquet").stat().st_uid == owner


def test_a_job_files_paths_start_at_input_and_an_upload_is_never_imported(tmp_path, source):
    (tmp_path / "job.yaml").write_text("type: file\npath: run.csv\n")
    (tmp_path / "pyarrow.py").write_text("raise SystemExit(3)")
    options = [f"--volume={tmp_path / name}:/input/{name}:ro" for name in ("job.yaml", "run.csv", "pyarrow.py")]
    env = ["--env=CONFIG=job.yaml", "--env=PYTHONPATH=/input"]
    (output := tmp_path / "out").mkdir()
    podman("run", "--rm", "--network=none", *options, f"--volume={output}:/output", *env, image("file"))
    assert Result(output).columns == {"timestamp": [T0], "flow": [1.5]}


def test_arguments_are_refused_rather_than_ignored():
    done = podman("run", "--rm", "--network=none", image("file"), "--source=run.csv", check=False)
    assert (done.returncode, "-e SOURCE=" in done.stderr) == (78, True)


def test_everything_is_compiled_and_readable_by_any_user():
    script = """
import importlib.util, pathlib
paths = list(pathlib.Path("/opt/extractors").rglob("*"))
print([str(path) for path in paths if not path.stat().st_mode & 0o004])
sources = [path for path in paths if path.suffix == ".py" and "site-packages" in path.parts]
print([str(path) for path in sources if not pathlib.Path(importlib.util.cache_from_source(path)).exists()])
print(len(sources) > 1000)
"""
    python = "--entrypoint=/opt/extractors/bin/python"
    assert podman("run", "--rm", "--network=none", python, image("file"), "-c", script).stdout == "[]\n[]\nTrue\n"
