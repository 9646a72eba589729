import json
import subprocess
import sys
from pathlib import Path

import pytest

from extractors.errors import ExtractionError
from extractors.sources.file import convert
from extractors.testing import run

CASES = sorted(path.parent for path in (Path(__file__).parent / "cases").glob("*/expected.json"))


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_case_gives_its_right_answer(case, tmp_path):
    expected = json.loads((case / "expected.json").read_text(encoding="utf-8"))
    source = case / expected["input"]
    if (case / "make.py").exists():
        subprocess.run([sys.executable, case / "make.py", tmp_path], check=True)
        source = tmp_path / expected["input"]
    settings = {name.lower(): value for name, value in expected["params"].items()}

    if "error" in expected:
        with pytest.raises(ExtractionError) as failure:
            run(convert, tmp_path / "out", source=source, **settings)
        assert failure.value.code == expected["error"]
        assert all(word.lower() in str(failure.value).lower() for word in expected["mentions"])
        assert not list((tmp_path / "out").iterdir())
        return
    table = run(convert, tmp_path / "out", source=source, **settings).table
    assert table.num_rows == expected["rows"]
    if "columns" in expected:
        assert repr(sorted(table.to_pydict().items())) == repr(sorted(expected["columns"].items()))
    for row, name, value in expected.get("cells", []):
        assert repr(table[name][row].as_py()) == repr(value)
