import pytest

from extractors.sources import file, file_to_csv
from extractors.testing import Conformance, Subject
from tests.support.files import SECOND, T0


class TestFile(Conformance):
    @pytest.fixture(params=[file, file_to_csv])
    def subject(self, request, tmp_path):
        rows = (
            "time,psi,valve\n2024-05-14T08:00:00Z,14.5,open\n2024-05-14T08:00:01Z,15,open\n2024-05-14T08:00:02Z,,shut\n"
        )
        for name, text in {"good.csv": rows, "empty.csv": "time,psi\n", "cut.csv": rows[:-12]}.items():
            (tmp_path / name).write_text(text)
        return Subject(
            request.param.convert,
            {"source": tmp_path / "good.csv"},
            {
                "timestamp": [T0, T0 + SECOND, T0 + 2 * SECOND],
                "psi": [14.5, 15.0, None],
                "valve": ["open", "open", "shut"],
            },
            empty={"source": tmp_path / "empty.csv"},
            broken={"source": tmp_path / "cut.csv"},
            empty_is_normal=False,
        )
