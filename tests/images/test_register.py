# ruff: noqa: F811
import os
import subprocess
import sys

import pytest

from extractors import __version__
from extractors.catalog.discovery import load
from tests.support.files import ROOT, SECOND, T0, cli
from tests.support.images import BUILD_OPTIONS, podman_environment, run_image
from tests.support.manual import example
from tests.support.platform import serving_platform, tenant  # noqa: F401
from tests.support.platform.tenant import CONTAINER_SECRET, DATASET, TOKEN

pytestmark = pytest.mark.images


def register(tenant, *arguments, **profile):
    env = podman_environment() | {"HOME": tenant.home(**profile)}
    return cli("register", *BUILD_OPTIONS, *arguments, env=env)


@pytest.fixture(scope="module")
def registered(tmp_path_factory):
    """A platform on which `file` is staged and then activated, with what each step printed and left active."""
    with serving_platform(tmp_path_factory.mktemp("platform")) as served:
        served.steps = []
        # The stand-in has no users to validate a token against.
        in_manual = example("docs/platform.md", "profile add").swap({"add default": "add default --no-validate"})
        served.own_home = tmp_path_factory.mktemp("home")
        for commands in (in_manual.swap({"register file": "register file --no-activate"}), in_manual):
            done = commands.shell(served.own_home, HOME=served.own_home, NOMINAL_TOKEN=TOKEN, NOMINAL_URL=served.url)
            [served.extractor] = served.client().search_containerized_extractors()
            served.steps.append((done.stdout, served.extractor.active_image, len(served.uploads)))
        yield served


def ingest(platform, sources, **arguments):
    """The job, and how its container ended."""
    job = platform.client().get_dataset(DATASET).add_containerized(platform.extractor, sources, arguments=arguments)
    return job, platform.jobs[job.rid]


def test_an_image_is_staged_and_a_second_run_activates_it_without_uploading(registered):
    (staging, staged, uploads), (activating, active, later_uploads) = registered.steps
    assert (staged, uploads, later_uploads, len(registered.images)) == (None, 1, 1, 1)
    assert f"{active.tag} is staged" in staging
    assert f"{active.tag} is already registered" in activating
    assert active.tag.startswith(f"{__version__}-")


def test_the_registered_contract_is_the_declared_one(registered):
    active, declared = registered.extractor.active_image, load("file").convert.registration_kwargs()
    assert registered.extractor.name == "extractors/file"
    assert [spec.environment_variable for spec in active.inputs] == ["SOURCE", "CONFIG"]
    assert list(active.parameters) == declared["parameters"]
    assert list(active.exit_code_mappings) == declared["exit_code_mappings"]
    assert active.file_output_format == declared["output_format"]
    assert active.default_timestamp_metadata.series_name == "timestamp"
    assert active.default_timestamp_metadata.timestamp_type.unit == "nanoseconds"
    assert (active.resources.cpu_cores, active.resources.memory_gib) == (2, 4)


def test_an_upload_becomes_the_right_rows(registered):
    names = f"dataset_rid, extractor_rid = {DATASET!r}, {registered.extractor.rid!r}\n"
    program = names + example("docs/platform.md", "add_containerized").text + "print(job.rid)"
    # In a process of its own, because the SDK settles where its profiles are when it is imported.
    env = os.environ | {"HOME": str(registered.own_home)}
    rid = subprocess.check_output([sys.executable, "-c", program], cwd=ROOT, env=env, text=True).strip()
    job, done = registered.client().get_ingestion_job(rid), registered.jobs[rid]
    assert [file.ingest_status.name for file in job.as_files_ingested()] == ["SUCCESS"], done.log
    table, start = registered.files[-1].table, T0 + 27_000 * SECOND
    assert table["timestamp"].to_pylist() == [start + row * SECOND // 20 for row in range(200)]
    assert table.slice(0, 2).select(["Thrust", "Sensor ID"]).to_pydict() == {
        "Thrust": [0.06, 0.05],
        "Sensor ID": ["00417", "00417"],
    }


@pytest.mark.parametrize(
    ("job_file", "status", "code"),
    [
        ("path: /input/run.csv\nselect_columns: ${PLATFORM_CREDENTIAL}", 78, "INVALID_CONFIG"),
        ("path: /opt/build/base.txt", 77, "ACCESS_DENIED"),
        ("path: ../opt/build/base.txt", 77, "ACCESS_DENIED"),
        (f"path: /input/run.csv\nupload: {DATASET}", 78, "INVALID_CONFIG"),
    ],
)
def test_a_job_file_reaches_neither_the_environment_nor_other_files(registered, tmp_path, job_file, status, code):
    (tmp_path / "job.yaml").write_text(job_file)
    job, done = ingest(registered, {"CONFIG": tmp_path / "job.yaml"})
    assert (job.status.name, done.status, done.error["code"]) == ("FAILED", status, code)
    assert CONTAINER_SECRET not in done.log
    assert list(done.output.iterdir()) == []


def test_a_registered_image_is_hosted_without_the_platforms_variables(registered, tmp_path):
    [name] = registered.loaded_images.values()
    assert run_image("file", tmp_path / "hosted", name=name, path="/opt/build/base.txt").status == 77
    assert run_image("file", tmp_path / "plain", path="/opt/build/base.txt").result.table.num_rows > 10


def test_a_wrong_token_fails_before_any_build(tenant):
    done = register(tenant, "file", token="another-dummy-token")
    assert (done.returncode, done.stdout, "dummy" in done.stderr) == (77, "", False)
