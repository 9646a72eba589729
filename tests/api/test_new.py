import os
import subprocess
import sys

import pytest

from extractors.testing import Result
from tests.support.files import cli
from tests.support.images import BUILD_OPTIONS, podman_environment
from tests.support.platform import tenant  # noqa: F401
from tests.support.platform.tenant import DATASET

PRESSURES = [14.5, 15.25, 16.0]


@pytest.fixture(scope="module")
def package(tmp_path_factory):
    """A new package's folder, and the variables under which it is installed."""
    folder = tmp_path_factory.mktemp("new")
    assert cli("new", "Flow_Meter", cwd=folder).returncode == 0
    install = ["pip", "install", "-q", "--system-certs", "--python", sys.executable, "--target", folder / "site"]
    subprocess.run([sys.executable, "-m", "uv", *install, folder / "flow-meter"], check=True)
    return folder / "flow-meter", {"PYTHONPATH": str(folder / "site")}


def test_its_own_tests_pass(package):
    folder, variables = package
    command = [sys.executable, "-m", "pytest", "-q"]
    done = subprocess.run(command, cwd=folder, env=os.environ | variables, capture_output=True, text=True, check=False)
    assert (done.returncode, "8 passed" in done.stdout) == (0, True), done.stdout


def test_it_is_listed_and_runs(package, tmp_path):
    folder, variables = package
    assert cli("list", env=os.environ | variables).stdout.splitlines()[-1].startswith("flow-meter ")
    cli("run", "flow-meter", "--source", folder / "sample.log", "-o", tmp_path, env=os.environ | variables)
    assert repr(Result(tmp_path).columns["pressure"]) == repr(PRESSURES)


@pytest.mark.parametrize("name", ["file", "../x", "9"])
def test_a_name_that_cannot_be_an_id_is_refused(name, tmp_path):
    assert (cli("new", name, cwd=tmp_path).returncode, list(tmp_path.iterdir())) == (78, [])


@pytest.mark.images
def test_it_builds_and_registers_and_the_platform_runs_it(package, tenant):  # noqa: F811
    folder, variables = package
    env = podman_environment() | variables | {"HOME": tenant.home()}
    for command in ("build", "register"):
        done = cli(command, "flow-meter", *BUILD_OPTIONS, env=env)
        assert done.returncode == 0, done.stderr
    [extractor] = tenant.client().search_containerized_extractors()
    job = tenant.client().get_dataset(DATASET).add_containerized(extractor, {"SOURCE": folder / "sample.log"})
    assert [file.ingest_status.name for file in job.as_files_ingested()] == ["SUCCESS"], tenant.jobs[job.rid].log
    assert tenant.files[-1].table["pressure"].to_pylist() == PRESSURES
