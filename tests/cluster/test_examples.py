import subprocess
import sys

import kubernetes_validate
import pytest
import yaml

from extractors.catalog.discovery import load
from tests.support.files import ROOT

EXAMPLES = ROOT / "docs/examples/deploy"


def assert_declared(image, variables):
    loaded = load(image.rpartition("/")[2])
    assert set(variables) - {"INDEX"} - loaded.inputs.keys() - loaded.parameters.keys() == set()


@pytest.mark.parametrize("name", ["indexed-job.yaml", "cron-job.yaml"])
def test_kubernetes_examples_fit_the_schema_and_the_declarations(name):
    document = yaml.safe_load((EXAMPLES / name).read_text())
    kubernetes_validate.validate(document, "1.33", strict=True)
    job = document["spec"].get("jobTemplate", document)
    [container] = job["spec"]["template"]["spec"]["containers"]
    assert_declared(container["image"], [variable["name"] for variable in container["env"]])


def test_the_compose_example_fits_the_schema_and_the_declarations():
    command = [
        sys.executable,
        "-m",
        "check_jsonschema",
        "--builtin-schema",
        "vendor.compose-spec",
        EXAMPLES / "compose.yaml",
    ]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    for service in yaml.safe_load((EXAMPLES / "compose.yaml").read_text())["services"].values():
        assert_declared(service["image"], service["environment"])
