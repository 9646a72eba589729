# ruff: noqa: F811
"""`register` against a stand-in for Docker's client, with the habits in which that differs from podman."""

import sys

import pytest
from nominal.protos.registry.v2 import registry_pb2

from tests.support.files import cli
from tests.support.platform import tenant  # noqa: F401

DOCKER = """
import io, json, os, re, sys, tarfile

command, *arguments = sys.argv[1:]
if command == "version" and os.environ.get("REFUSAL"):
    sys.exit(os.environ["REFUSAL"])
elif arguments == ["--help"]:
    print("--load")
elif command == "build":
    recipe = open(arguments[arguments.index("--file") + 1]).read()
    values = dict(re.findall(r"(?m)^ARG (\\w+)=(.*)", recipe))
    values.update(re.findall(r"--build-arg=(\\w+)=(\\S*)", " ".join(arguments)))
    assert all(values.get(name) for name in re.findall(r"FROM \\${(\\w+)}", recipe)), "a base name is blank"
    assert "--load" in arguments, "the result stays in the builder"
    assert os.environ["DOCKER_BUILDKIT"] == os.environ["BUILDX_NO_DEFAULT_ATTESTATIONS"] == "1"
elif command == "image":
    print(json.dumps([{"Os": "", "Architecture": "", "RootFS": {}, "Size": 0}]))
elif command == "save":
    config = {"os": "linux", "architecture": os.environ["PROCESSOR"], "rootfs": {"diff_ids": ["sha256:1"]}}
    with tarfile.open(arguments[1], "w") as archive:
        for name, value in {"blobs/sha256/c": config, "manifest.json": [{"Config": "blobs/sha256/c"}]}.items():
            member = tarfile.TarInfo(name)
            member.size = len(data := json.dumps(value).encode())
            archive.addfile(member, io.BytesIO(data))
"""


@pytest.fixture
def register(tenant, tmp_path):
    (tmp_path / "docker").write_text(f"#!{sys.executable}\n{DOCKER}")
    (tmp_path / "docker").chmod(0o755)
    tenant.load_image = lambda *_: None
    env = {"PATH": str(tmp_path), "HOME": tenant.home(), "PROCESSOR": "amd64"}
    return lambda **changes: cli("register", "file", env=env | changes)


def test_an_image_is_registered_and_replaced_if_the_platform_failed_to_process_it(tenant, register):
    done = register()
    assert (done.returncode, " is active on " in done.stdout) == (0, True), done.stderr
    [first] = tenant.images.values()
    first.status = registry_pb2.CONTAINER_IMAGE_STATUS_FAILED
    done = register()
    assert done.returncode == 0, done.stderr
    [second] = tenant.images.values()
    assert (second.tag, second.status, len(tenant.uploads)) == (first.tag, registry_pb2.CONTAINER_IMAGE_STATUS_READY, 2)


def test_an_image_for_another_processor_is_not_uploaded(tenant, register):
    """An engine ignores --platform when the base exists for only one processor."""
    done = register(PROCESSOR="arm64")
    assert (done.returncode, "is for linux/arm64" in done.stderr) == (78, True)
    assert (tenant.uploads, tenant.extractors) == ({}, {})


def test_an_engine_that_does_not_answer_says_why(register):
    done = register(REFUSAL="permission denied")
    assert (done.returncode, "docker: permission denied" in done.stderr) == (78, True)
