import subprocess
import sys
from pathlib import Path

import pytest

from extractors.catalog.engine import Engine
from extractors.catalog.images import BuildOptions, Recipe, building
from extractors.testing import Result
from tests.support.files import T0
from tests.support.images import BASE, image, inspect, podman, podman_environment, run_arguments

pytestmark = pytest.mark.images

PYPROJECT = """
[build-system]
requires = ["hatchling"]
build-backend = "hatchling.build"
[project]
name = "pump"
version = "1"
dependencies = ["extractors[ulog]", "iniconfig"]
"""
MODULE = """
import botocore.session, iniconfig, pyarrow.flight, pyulog
from pyarrow.fs import S3FileSystem
from nominal.experimental.extractor import manifest_extractor

from extractors.runtime.declarations import TIMESTAMPS, common
from extractors.runtime.settings import ManifestSettings
from extractors.runtime.source import Source
from extractors.table.batch import Table

botocore.session.get_session().get_service_model("kinesis")
ROWS = [{"time": "2024-05-14T08:00:00Z", "flow": 1.5}]
SOURCE = Source("pump", "Pump", "A pump.", ManifestSettings, lambda *_: [Table("pump", [ROWS])])

@manifest_extractor(**TIMESTAMPS)
@common(SOURCE)
def convert(ctx, *, job):
    job.publish(ctx)
"""


def test_a_source_from_another_package_has_whole_libraries_and_its_extras_over_the_shared_layers(tmp_path, monkeypatch):
    (tmp_path / "pyproject.toml").write_text(PYPROJECT)
    (tmp_path / "pump.py").write_text(MODULE)
    subprocess.run([sys.executable, "-m", "uv", "build", "--quiet", "--wheel"], cwd=tmp_path, check=True)
    for name, value in (env := podman_environment()).items():
        monkeypatch.setenv(name, value)
    options = BuildOptions(BASE, ca_bundle=Path(env["PIP_CERT"]) if "PIP_CERT" in env else None)
    with building(Engine.find("podman"), options) as builder:
        name = builder.build(Recipe("pump", "pump", tuple(tmp_path.glob("dist/*.whl"))))
    podman(*run_arguments({}, None, tmp_path / "out"), name)
    assert Result(tmp_path / "out").columns == {"timestamp": [T0], "flow": [1.5]}
    *shared, _check_of_its_module = inspect(image("file"))["RootFS"]["Layers"]
    assert inspect(name)["RootFS"]["Layers"][: len(shared)] == shared
