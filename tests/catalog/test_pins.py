"""The images' pinned requirements. If one of these fails, run `python docker/pin.py`."""

import re
import runpy
import tomllib

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from extractors.catalog.discovery import built_in_modules
from tests.support.files import ROOT

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
EXTRAS = PROJECT["optional-dependencies"]
LISTS = ROOT / "docker/requirements"


def pins(path):
    return [Requirement(line) for line in path.read_text().splitlines()[1:]] if path.exists() else []


def required(texts):
    for requirement in map(Requirement, texts):
        if requirement.name == "extractors":
            yield from required(text for extra in requirement.extras for text in EXTRAS[extra])
        else:
            yield requirement


@pytest.mark.parametrize("source_id", built_in_modules())
def test_the_pins_cover_what_the_source_requires(source_id):
    pinned = pins(LISTS / "base.txt") + pins(LISTS / f"{source_id}.txt")
    for requirement in required([*PROJECT["dependencies"], *EXTRAS.get(source_id, [])]):
        same = [pin for pin in pinned if pin.name == canonicalize_name(requirement.name)]
        versions = [specifier.version for pin in same for specifier in pin.specifier]
        assert versions, f"{requirement} is not pinned"
        assert list(requirement.specifier.filter(versions)) == versions


def test_every_pin_is_exact_and_names_no_address():
    for path in [*LISTS.glob("*.txt"), ROOT / "docker/installer.txt"]:
        for pin in pins(path):
            assert ([specifier.operator for specifier in pin.specifier], pin.url) == (["=="], None)


def test_no_list_outlives_its_extra():
    assert {path.stem for path in LISTS.iterdir()} <= {"base", "none", *EXTRAS.keys() & built_in_modules().keys()}


def test_images_keep_every_aws_service_that_is_called():
    code = "".join(path.read_text(encoding="utf-8") for path in (ROOT / "extractors").rglob("*.py"))
    called = set(re.findall(r'\bclient\(\s*"([a-z0-9-]+)"', code))
    assert {"s3", "dynamodb"} <= called <= set(runpy.run_path(ROOT / "docker/install.py")["AWS_SERVICES"])
