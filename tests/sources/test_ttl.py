from datetime import datetime

import pytest

from extractors.errors import InvalidConfig
from extractors.sources.ttl import convert
from extractors.testing import Conformance, Result, Subject, run
from tests.support.files import SECOND
from tests.support.manual import example

PLAN = [
    {"object_type": "Reading", "expiry_in_hours": 48, "batch_size": 7, "custom_query": "MATCH (r) DELETE r"},
    {"object_type": "Archive", "enabled": False},
    {"object_type": "007"},
    {"object_type": "Lock", "expiry_in_hours": 0},
]


class TestTtl(Conformance):
    @pytest.fixture
    def subject(self):
        return Subject(
            convert,
            {"graph_object_type": "NODE", "configurations": PLAN},
            {
                "graph_object_type": ["NODE"] * 3,
                "object_type": ["Reading", "007", "Lock"],
                "expiry_in_hours": [48, 24, 0],
                "batch_size": [7, 100, 100],
                "custom_query": ["MATCH (r) DELETE r", None, None],
            },
            empty={"configurations": PLAN[1:2]},
            broken={"select_columns": "no_such_column"},
        )


@pytest.mark.parametrize(("override", "hours"), [(None, [48, 24, 0]), (5, [5, 5, 5]), (0, [0, 0, 0])])
def test_the_cutoff_is_the_expiry_before_the_run(tmp_path, override, hours):
    settings = {"graph_object_type": "relationship", "configurations": PLAN, "override_expiry_in_hours": override}
    table = run(convert, tmp_path, keep_types=True, **settings).table
    cutoffs = table["cutoff"].cast("int64").to_pylist()
    assert cutoffs == [now - h * 3600 * SECOND for now, h in zip(table["timestamp"].to_pylist(), hours, strict=True)]
    assert (table["expiry_in_hours"].to_pylist(), table["graph_object_type"][0].as_py()) == (hours, "RELATIONSHIP")


def test_a_nodestream_job(tmp_path):
    (tmp_path / "job.yaml").write_text(
        "- implementation: nodestream.pipeline.extractors:TimeToLiveConfigurationExtractor\n"
        "  arguments:\n    graph_object_type: NODE\n    configurations:\n      - object_type: Badge\n"
    )
    columns = run(convert, tmp_path / "out", config=tmp_path / "job.yaml").columns
    cutoff = datetime.fromisoformat(columns["cutoff"][0]).timestamp()
    assert (columns["object_type"], round(columns["timestamp"][0] / SECOND - cutoff)) == (["Badge"], 86_400)


def test_the_example(tmp_path):
    example("docs/ttl.md", "run ttl").shell(tmp_path)
    columns = Result(tmp_path / "out").columns
    assert (columns["object_type"], columns["expiry_in_hours"]) == (["SensorReading", "Session"], [720, 24])


@pytest.mark.parametrize("hours", [-1, False, None, 1.5, 10**9])
def test_an_expiry_that_could_delete_the_wrong_objects_is_refused(tmp_path, hours):
    with pytest.raises(InvalidConfig, match=r"configurations\.0\.expiry_in_hours"):
        run(
            convert, tmp_path, graph_object_type="NODE", configurations=[{"object_type": "A", "expiry_in_hours": hours}]
        )
