import contextlib
import os
import pty
import subprocess
import sys

import pytest

from extractors import __version__
from extractors.catalog.discovery import built_in_modules
from extractors.testing import Result
from tests.support.files import ROOT, T0, cli


def imported_by(*arguments):
    command = [sys.executable, "-X", "importtime", "-m", "extractors", *map(str, arguments)]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
    return {line.rpartition("|")[2].strip().partition(".")[0] for line in lines}


def test_version_list_and_describe():
    assert cli("--version").stdout == f"extractors, version {__version__}\n"
    assert [line.split()[0] for line in cli("list").stdout.splitlines()] == list(built_in_modules())
    page = cli("describe", "file").stdout
    assert all(word in page for word in ("SOURCE", "TIMESTAMP_COLUMN", "MALFORMED_INPUT", "extractors/file"))


def test_the_registry_matches_the_declarations():
    done = cli("registry", "--check")
    assert done.returncode == 0, done.stderr


def test_slow_libraries_are_imported_only_when_needed(tmp_path):
    assert not (imported_by("--help") | imported_by("list")) & {"nominal", "pyarrow", "pydantic"}
    converting = imported_by("run", "file", "--source", ROOT / "docs/examples/hotfire.csv", "-o", tmp_path)
    assert not converting & {"pandas", "polars", "boto3", "httpx", "lxml", "openpyxl", "rich"}


def test_run_creates_the_directory_and_takes_no_setting_from_the_environment(tmp_path):
    (tmp_path / "a.csv").write_text("time,n\n2024-05-14 08:00,1\n2024-05-14 08:01,2\n")
    env = os.environ | {"TIMEZONE": "Asia/Tokyo", "TZ": "Asia/Tokyo", "MAX_RECORDS": "1", "NAME": "a"}
    done = cli("run", "file", "--source", "a.csv", "--select-columns", "n=${NAME}", "-o", "x/y", cwd=tmp_path, env=env)
    assert Result(tmp_path / "x/y").columns == {"timestamp": [T0, T0 + 60 * 10**9], "a": [1, 2]}
    assert "2 rows, 2 columns, 2024-05-14T08:00:00Z to 2024-05-14T08:01:00Z" in done.stderr


def test_a_job_file_names_its_source_and_options_override_it(tmp_path):
    (tmp_path / "a.data").write_text(f"time,n\n{T0},1\n{T0 + 1},2\n{T0 + 2},3\n")
    (tmp_path / "job.yaml").write_text("source:\n  type: file\n  path: a.data\n  file_format: csv\n  max_records: 1\n")
    assert cli("run", "job.yaml", "--max-records", "2", cwd=tmp_path).returncode == 0
    assert Result(tmp_path / "out").columns["n"] == [1, 2]
    assert cli("check", "job.yaml", cwd=tmp_path).stdout == "OK: a has rows, with the columns 'time', 'n'.\n"


def test_an_error_is_its_code_and_message_with_a_traceback_only_on_request(tmp_path):
    (tmp_path / "a.csv").write_text("time,n\n")
    plain, verbose = (cli("run", "file", "--source", "a.csv", *extra, cwd=tmp_path) for extra in ([], ["--verbose"]))
    assert (plain.returncode, plain.stderr) == (65, "NO_DATA: 'a' holds no rows.\n")
    assert (verbose.returncode, "Traceback" in verbose.stderr) == (65, True)
    assert "Give the file as --source FILE." in cli("run", "file", "a.csv", cwd=tmp_path).stderr
    unknown = cli("run", "fiel")
    assert (unknown.returncode, "Did you mean 'file'?" in unknown.stderr) == (78, True)


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        (["file", "--source", "a b.json"], "On the command line: --on-bad-record reject"),
        (["a b.json"], "If that file is the data: extractors run file --source 'a b.json'"),
        (["postgres"], "Sources that read it: database"),
        (["file", "--source", "*.json"], "To read many files, use file-set with --globs."),
        (["file", "--source", "a.csv", "--source", "b.csv"], "To read many files, use file-set with --globs."),
        (["-o", "out", "file"], "The source's id or the job file comes first, and then its options."),
        (["file", "--source", "s3://a/b.csv?key=k"], "is a URL, not a file. The source cloud-storage reads those."),
        (["file", "--select-columns", "a", "--select-columns", "b"], "Give it once, and a list as a,b."),
        (["file-set", "--globs", "a.csv", "b.csv"], "Put a glob in quotes, so that the shell leaves it whole."),
    ],
)
def test_a_wrong_first_try_says_what_to_type(arguments, advice, tmp_path):
    (tmp_path / "a b.json").write_text(f'[{{"time": {T0}}}, {{"time": {T0}}}, {{"n": 1}}]')
    assert cli("run", *arguments, cwd=tmp_path).stderr.endswith(f"{advice}\n")


def test_a_preview_is_shown_in_any_encoding(tmp_path):
    (tmp_path / "a.csv").write_text(f"time,n\n{T0},1\n{T0 + 1},2\n")
    done = cli("preview", "file", "--source", tmp_path / "a.csv", env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert (done.returncode, "int64" in done.stdout) == (0, True)


_SLOW_RUN = """
import time
from extractors.runtime import progress
from extractors.startup import log_to_stderr
log_to_stderr()
progress._BAR_DELAY_SECONDS = progress._LOG_SECONDS = 0.01
shown = progress.Progress()
shown.rows = 1234
shown.update(1, 2)
with shown.shown("file"):
    input()
"""


def progress_shown_on(reading_end, writing_end):
    env = os.environ | {"TERM": "xterm", "COLUMNS": "100"}
    with subprocess.Popen(
        [sys.executable, "-c", _SLOW_RUN], stdin=subprocess.PIPE, stderr=writing_end, env=env
    ) as process:
        os.close(writing_end)
        seen = b""
        while b"1,234 rows" not in seen and (more := os.read(reading_end, 4096)):
            seen += more
        process.stdin.write(b"\n")
        process.stdin.close()
        with contextlib.suppress(OSError):
            while os.read(reading_end, 4096):
                pass
    os.close(reading_end)
    return seen.decode(errors="replace")


def test_progress_is_a_bar_on_a_terminal_and_lines_elsewhere():
    assert "━" in progress_shown_on(*pty.openpty())
    assert progress_shown_on(*os.pipe()).startswith("file: 1,234 rows, 50%\n")
