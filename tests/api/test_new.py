import os
import subprocess
import sys
import sysconfig

import pytest

from extractors.testing import Result
from tests.support.files import cli
from tests.support.manual import example
from tests.support.platform import tenant  # noqa: F401
from tests.support.platform.tenant import DATASET

PRESSURES = [14.5, 15.25, 16.0]


@pytest.fixture(scope="module")
def package(tmp_path_factory):
    """The README's package, and the variables under which it is installed, apart from the tests' own environment."""
    folder = tmp_path_factory.mktemp("new")
    site = sysconfig.get_path("purelib", vars={"base": folder / "site"})
    (folder / "startup").mkdir()
    (folder / "startup/sitecustomize.py").write_text(f"import site\nsite.addsitedir({site!r})\n")
    variables = {"PYTHONPATH": str(folder / "startup")}
    example("README.md", "extractors new").shell(folder, PIP_PREFIX=folder / "site", **variables)
    return folder / "flow-meter", variables


def test_its_own_tests_pass(package):
    folder, variables = package
    command = [sys.executable, "-m", "pytest", "-q"]
    done = subprocess.run(command, cwd=folder, env=os.environ | variables, capture_output=True, text=True, check=False)
    assert (done.returncode, "8 passed" in done.stdout) == (0, True), done.stdout


def test_it_is_listed_and_runs(package):
    folder, variables = package
    assert cli("list", env=os.environ | variables).stdout.splitlines()[-1].startswith("flow-meter ")
    assert repr(Result(folder.parent / "out").columns["pressure"]) == repr(PRESSURES)


@pytest.mark.parametrize("name", ["file", "../x", "9"])
def test_a_name_that_cannot_be_an_id_is_refused(name, tmp_path):
    assert (cli("new", name, cwd=tmp_path).returncode, list(tmp_path.iterdir())) == (78, [])


@pytest.mark.images
def test_it_builds_and_registers_and_the_platform_runs_it(package, tenant):  # noqa: F811
    folder, variables = package
    example("README.md", "register flow-meter").shell(folder.parent, HOME=tenant.home(), **variables)
    [extractor] = tenant.client().search_containerized_extractors()
    job = tenant.client().get_dataset(DATASET).add_containerized(extractor, {"SOURCE": folder / "sample.log"})
    assert [file.ingest_status.name for file in job.as_files_ingested()] == ["SUCCESS"], tenant.jobs[job.rid].log
    assert tenant.files[-1].table["pressure"].to_pylist() == PRESSURES
