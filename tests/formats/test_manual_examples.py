"""The examples on the page about workbooks and XML."""

from datetime import datetime

from extractors.testing import Result
from tests.support.files import SECOND, T0
from tests.support.manual import command, example
from tests.support.workbooks import xlsx


def test_a_sheet_is_chosen_by_name(tmp_path):
    sheets = {f"Run {number}": [["time", "v"], [datetime(2024, 5, 14, 8), number]] for number in (1, 2)}
    (tmp_path / "bench.xlsx").write_bytes(xlsx(sheets))
    command("docs/workbooks-xml-yaml.md", "bench.xlsx").shell(tmp_path)
    assert Result(tmp_path / "out").columns == {"timestamp": [T0], "v": [2]}


def test_the_xml_gives_the_table_shown(tmp_path):
    (tmp_path / "log.xml").write_text(example("docs/workbooks-xml-yaml.md", "<log>").text)
    command("docs/workbooks-xml-yaml.md", "log.xml").shell(tmp_path)
    assert list(Result(tmp_path / "out").columns.items()) == [
        ("timestamp", [T0, T0 + SECOND]),
        ("volts.unit", ["V", "V"]),
        ("volts", [1.5, 2.5]),
        ("tag", ["x", None]),
        ("tag_2", ["y", None]),
        ("run.id", ["A", "A"]),
    ]
