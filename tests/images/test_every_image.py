import ast

import pytest

from extractors.catalog.registry import read_entries
from tests.support.files import ROOT
from tests.support.images import BASE, image, inspect, podman, recipe_size, run_arguments, run_image, size

pytestmark = pytest.mark.images


@pytest.fixture(params=read_entries(), ids=lambda entry: entry["id"])
def entry(request):
    return request.param


def assert_imports_work(source_id, files):
    """Drivers are imported only when they are needed, so starting does not show that they are there."""
    nodes = [node for file in files for node in ast.walk(ast.parse(file.read_text(encoding="utf-8")))]
    imports = {ast.unparse(node) for node in nodes if isinstance(node, ast.Import | ast.ImportFrom)}
    script = "\n".join(sorted(line for line in imports if "__future__" not in line and "_typeshed" not in line))
    python = "--entrypoint=/opt/extractors/bin/python"
    done = podman(*run_arguments({}, None, None), python, image(source_id), "-c", script, check=False)
    assert (bool(script), done.returncode) == (True, 0), done.stderr


def test_the_image_starts_and_asks_for_its_settings(entry, tmp_path):
    done = run_image(entry["id"], tmp_path / "out", hosted=True)
    assert (done.status, done.error["code"]) == (78, "INVALID_CONFIG"), done.log
    assert entry["module"].replace(".", "/") in done.log  # in the traceback, so it is this source that ran


def test_the_image_is_not_marked_as_hosted(entry):
    assert "EXTRACTORS_HOSTED=" in inspect(image(entry["id"]))["Config"]["Env"]


def test_the_image_holds_every_library_that_its_source_imports(entry):
    path = ROOT / entry["module"].replace(".", "/")
    assert_imports_work(entry["id"], path.rglob("*.py") if path.is_dir() else [path.with_suffix(".py")])


def test_the_shared_layer_holds_every_library_that_the_core_imports():
    folders = [ROOT / "extractors" / name for name in ("table", "formats", "runtime")]
    assert_imports_work("file", [file for folder in folders for file in folder.rglob("*.py")])


def test_the_image_is_no_larger_than_the_sdks_recipe(entry):
    assert size(image(entry["id"])) <= recipe_size()


def test_the_image_lies_on_the_shared_layers(entry):
    shared = len(inspect(BASE)["RootFS"]["Layers"]) + 2
    assert (
        inspect(image(entry["id"]))["RootFS"]["Layers"][:shared] == inspect(image("file"))["RootFS"]["Layers"][:shared]
    )
