# ruff: noqa: F811
"""Runs are killed at random moments of their delivery, again and again. Every row still arrives."""

import io
import os
import random
import subprocess
import sys
import time

import pyarrow.parquet as pq
import pytest

from extractors.sources import cloud_storage, file_watcher
from extractors.testing import as_variables, run
from tests.support.file_sets import names_in, readings, write_all
from tests.support.servers import wait_until
from tests.support.stores import s3_server  # noqa: F401

FILES = {f"{number:02}.csv": readings(*range(number * 5, number * 5 + 5)) for number in range(60)}
EVERY_ROW = set(range(300))
KILLS = 4
_SCRIPT = """
import importlib, sys
from extractors.clients.file_sets import polling
polling.ROUND_FILES = 2
importlib.import_module(sys.argv[1]).convert.run()
"""


def kill_repeatedly(source, settings, folder, output_of):
    """Each run gets as far as its first part, and a little further. Returns how many were killed."""
    moments, killed = random.Random(6), 0
    for attempt in range(KILLS):
        out = output_of(attempt)
        out.mkdir(exist_ok=True)
        before = set(out.glob("*.parquet"))
        variables = {**os.environ, **as_variables(source.convert, settings, folder), "OUTPUT_DIR": str(out)}
        with subprocess.Popen([sys.executable, "-c", _SCRIPT, source.__name__], env=variables) as process:
            try:
                wait_until(lambda: set(out.glob("*.parquet")) - before or process.poll() is not None)  # noqa: B023
                time.sleep(moments.uniform(0, 0.05))
            finally:
                process.kill()
        assert process.returncode in (0, -9)
        killed += process.returncode == -9
    return killed


@pytest.mark.parametrize("keeps", ["archive_dir", "state_url"])
def test_every_object_reaches_the_copies_though_each_output_folder_is_lost(s3_server, tmp_path, keeps):
    bucket, safe = s3_server.new_bucket(FILES), s3_server.new_bucket()
    kept = "done" if keeps == "archive_dir" else s3_server.url(bucket, "state.json")
    settings = {"url": s3_server.url(bucket), "copy_to": s3_server.url(safe), keeps: kept}
    settings["credentials"] = s3_server.credentials
    assert kill_repeatedly(cloud_storage, settings, tmp_path, lambda attempt: tmp_path / f"out{attempt}")
    run(cloud_storage.convert, tmp_path / "last", **settings)
    copies = [pq.read_table(io.BytesIO(s3_server.get(safe, key))) for key in s3_server.keys(safe)]
    assert {value for table in copies for value in table["psi"].to_pylist()} == EVERY_ROW
    assert run(cloud_storage.convert, tmp_path / "after", **settings).table.num_rows == 0


@pytest.mark.parametrize("keeps", ["move_after_process", "state_url"])
def test_every_watched_file_is_in_the_last_manifest(tmp_path, keeps):
    inbox, out = write_all(tmp_path / "in", FILES), tmp_path / "out"
    settings = {"watch_dir": inbox, keeps: tmp_path / "kept", "part_megabytes": 1e-6}
    settings |= {"settle_seconds": 0.02, "poll_interval": 0.02, "idle_seconds": 0.2}
    assert kill_repeatedly(file_watcher, settings, tmp_path, lambda _: out)
    result = run(file_watcher.convert, out, **settings)
    assert set(result.columns["psi"]) == EVERY_ROW
    assert not list(out.glob(".*"))
    assert names_in(inbox) == ([] if keeps == "move_after_process" else list(FILES))
