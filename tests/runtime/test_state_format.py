"""Releases 0.1.0 and 0.2.0 wrote the two state files here, and every later one must go on from them as they are."""

import shutil
from pathlib import Path

from tests.support.files import T0
from tests.support.memory_source import run_chunks


def test_a_version_1_state_file_still_resumes(tmp_path):
    state = shutil.copy(Path(__file__).with_name("state-v1.json"), tmp_path)
    tie = {"time": T0, "seen": "2024-05-14T08:00:00.5Z"}
    rows = [{**tie, "id": 1, "v": 1, "note": "é"}, {**tie, "id": 3, "v": 3, "note": "c"}]
    columns = run_chunks([rows], tmp_path / "out", state_url=state, cursor_column="seen").columns
    assert repr((columns["id"], columns["v"])) == "([3], [3.0])"


def test_a_state_file_that_lists_its_number_columns_still_resumes(tmp_path):
    state = shutil.copy(Path(__file__).with_name("state-v1-numbers.json"), tmp_path)
    tie = {"time": T0, "seen": "2024-05-14T08:00:00.5Z"}
    rows = [{**tie, "id": 1, "v": 1.5}, {**tie, "id": 2, "v": "off"}]
    columns = run_chunks([rows], tmp_path / "out", state_url=state, cursor_column="seen").columns
    assert (columns["id"], columns["v"]) == ([2], ["off"])
