"""The Dockerfile's steps, as far as they run outside an image."""

import os
import runpy
import subprocess
import sys
import zipfile
from importlib.util import cache_from_source
from pathlib import Path

from tests.support.files import ROOT

INSTALL = ROOT / "docker/install.py"


def test_a_wheels_required_extras_are_found_but_not_its_optional_ones(tmp_path):
    required = ["extractors[kafka, redis_streams]>=0.1", "extractors[mat]; extra == 'dev'", "redis[hiredis]"]
    with zipfile.ZipFile(wheel := tmp_path / "pump.whl", "w") as archive:
        archive.writestr("pump-1.dist-info/METADATA", "".join(f"Requires-Dist: {text}\n" for text in required))
    assert runpy.run_path(INSTALL)["extras_required_by"](wheel) == ["kafka", "redis-streams"]


def test_a_standard_library_without_bytecode_gets_it(tmp_path):
    for name in ("json/decoder.py", "site-packages/pip.py"):
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).touch()
    script = (
        "import install, sys; install.sysconfig.get_path = lambda _: sys.argv[1]; install._compile_standard_library()"
    )
    env = os.environ | {"PYTHONPATH": str(INSTALL.parent)}
    subprocess.run([sys.executable, "-B", "-c", script, tmp_path], env=env, check=True)
    assert list(tmp_path.rglob("*.pyc")) == [Path(cache_from_source(tmp_path / "json/decoder.py"))]
