import ast

import pytest

from extractors.catalog.registry import read_entries
from tests.support.files import ROOT
from tests.support.images import BASE, image, inspect, podman, recipe_size, run_arguments, run_image, size

pytestmark = [pytest.mark.images, pytest.mark.parametrize("entry", read_entries(), ids=lambda entry: entry["id"])]


def test_the_image_starts_and_asks_for_its_settings(entry, tmp_path):
    done = run_image(entry["id"], tmp_path / "out", hosted=True)
    assert (done.status, done.error["code"]) == (78, "INVALID_CONFIG"), done.log


def test_the_image_holds_every_library_that_its_source_imports(entry):
    """Drivers are imported only when they are needed, so starting does not show that."""
    path = ROOT / entry["module"].replace(".", "/")
    files = path.rglob("*.py") if path.is_dir() else [path.with_suffix(".py")]
    nodes = [node for file in files for node in ast.walk(ast.parse(file.read_text(encoding="utf-8")))]
    imports = {ast.unparse(node) for node in nodes if isinstance(node, ast.Import | ast.ImportFrom)}
    script = "\n".join(sorted(line for line in imports if "__future__" not in line and "_typeshed" not in line))
    python = "--entrypoint=/opt/extractors/bin/python"
    done = podman(*run_arguments({}, None, None), python, image(entry["id"]), "-c", script, check=False)
    assert done.returncode == 0, done.stderr


def test_the_image_is_no_larger_than_the_sdks_recipe(entry):
    assert size(image(entry["id"])) <= recipe_size()


def test_the_image_lies_on_the_shared_layers(entry):
    shared = len(inspect(BASE)["RootFS"]["Layers"]) + 2
    assert (
        inspect(image(entry["id"]))["RootFS"]["Layers"][:shared] == inspect(image("file"))["RootFS"]["Layers"][:shared]
    )
