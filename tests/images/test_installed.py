"""The product as users install it: outside the checkout, with no extra and no development package."""

import shutil
import subprocess
import sys

import pytest

from extractors.catalog.registry import read_entries
from extractors.sources.file import convert
from extractors.testing import Result, run
from tests.support.files import ROOT
from tests.support.images import BUILD_OPTIONS, image, inspect, podman_environment
from tests.support.manual import example

SAMPLE = ROOT / "docs/examples/hotfire.csv"


def call(*command, cwd, env=None):
    done = subprocess.run(list(map(str, command)), cwd=cwd, env=env, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree as a commit, so that what is tested need not be committed yet."""
    folder = tmp_path_factory.mktemp("repository")
    for name in ("extractors", "docker", "docs"):
        shutil.copytree(ROOT / name, folder / name)
    for name in ("pyproject.toml", "registry.yaml", "README.md", "Makefile", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    for arguments in (["init"], ["add", "."], ["commit", "--message=Test"]):
        call(*git, *arguments, cwd=folder)
    return folder


@pytest.fixture(scope="module", params=["wheel", "git"])
def installed(request, repository, tmp_path_factory):
    """The `extractors` program of a new environment."""
    folder, uv = tmp_path_factory.mktemp(request.param), [sys.executable, "-m", "uv"]
    requirement = f"git+{repository.as_uri()}"
    if request.param == "wheel":
        call(*uv, "build", "--out-dir", folder, cwd=repository)  # by way of the source archive
        [requirement] = folder.glob("*.whl")
    call(*uv, "venv", "--python", sys.executable, "venv", cwd=folder)
    call(*uv, "pip", "install", "--python", "venv", requirement, cwd=folder)
    yield folder / "venv/bin/extractors"
    shutil.rmtree(folder)


def test_the_readme_installs_and_runs_it_in_a_clone(repository, tmp_path):
    call("git", "clone", repository, "clone", cwd=tmp_path)
    first_steps = example("README.md", "make demo").swap({"make test": "make --dry-run test"})  # this is that run
    assert "-m pytest" in first_steps.shell(tmp_path / "clone", PYTHON=sys.executable).stdout
    assert Result(tmp_path / "clone/out").table.shape == (200, 7)
    shutil.rmtree(tmp_path / "clone")


def test_it_converts_a_file(installed, tmp_path):
    call(installed, "run", "file", "--source", SAMPLE, "--timezone=America/Denver", cwd=tmp_path)
    expected = run(convert, tmp_path / "expected", source=SAMPLE, timezone="America/Denver").table
    assert Result(tmp_path / "out").table.equals(expected)
    assert expected.num_rows == 200


def test_it_lists_every_source(installed, tmp_path):
    listed = [line.split()[0] for line in call(installed, "list", cwd=tmp_path).splitlines()]
    assert listed == [entry["id"] for entry in read_entries()]


@pytest.mark.images
def test_it_builds_the_same_image_as_the_checkout(installed, tmp_path):
    expected = inspect(image("file"))["RootFS"]
    name = call(installed, "build", "file", *BUILD_OPTIONS, cwd=tmp_path, env=podman_environment()).split()[0]
    assert inspect(name)["RootFS"] == expected
