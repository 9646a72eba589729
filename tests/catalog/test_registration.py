# ruff: noqa: F811
"""What `register` does about a platform that is slow or fails."""

from types import SimpleNamespace

import pytest
from nominal import exceptions
from nominal.core.container_image import ContainerResources
from nominal.protos.registry.v2 import registry_pb2

from extractors.catalog import engine, registration
from extractors.catalog.discovery import load
from extractors.catalog.images import Recipe
from extractors.errors import InvalidConfig, OutputFailed
from extractors.runtime import ingest, platform
from tests.support.platform import tenant  # noqa: F401

RESOURCES = ContainerResources(3, 5, 7)


def _save(_image, path):
    path.write_bytes(b"an archive")
    return engine.Saved(registration.PLATFORM, ())


@pytest.fixture
def register(tenant, monkeypatch):
    monkeypatch.setattr(platform, "RETRY_PAUSES", (0,))
    tenant.load_image = lambda *_: None
    builder = SimpleNamespace(content_digest=str, build=str, engine=SimpleNamespace(save=_save))
    planned = registration.Registration(Recipe.of("file-set"), load("file-set"), RESOURCES, activate=True)
    return lambda: planned.carry_out(tenant.client(), builder)


def test_an_image_is_registered_as_the_sdk_registers_it(tenant, register, tmp_path):
    list(register())
    _save(None, archive := tmp_path / "a.tar")
    [extractor] = tenant.client().search_containerized_extractors()
    extractor.register_image(archive, tag="own", resources=RESOURCES, **load("file-set").convert.registration_kwargs())
    ours, theirs = tenant.images.values()
    theirs.rid, theirs.tag = ours.rid, ours.tag
    assert (ours, len(ours.parameters)) == (theirs, len(load("file-set").parameters))


def test_an_upload_that_stalls_is_given_up(tenant, register, monkeypatch):
    monkeypatch.setattr(ingest, "STALL_SECONDS", 0.05)
    monkeypatch.setattr(platform, "RETRY_PAUSES", ())
    tenant.stalled_parts = 100
    with pytest.raises(OutputFailed, match=r"storage failed \(\w+Timeout\)"):
        list(register())
    assert (tenant.images, tenant.uploads) == ({}, {})


def test_a_passing_fault_is_ridden_out(tenant, register):
    tenant.faults = {"complete": [502]}
    assert " is active on " in list(register())[-1]
    assert tenant.faults == {"complete": []}


def test_an_image_whose_answer_was_lost_is_found_again(tenant, register, monkeypatch):
    def unanswered(*arguments):
        ingest.register_image(*arguments)
        raise exceptions.NominalError("deadline exceeded")

    monkeypatch.setattr(registration, "register_image", unanswered)
    assert (" is active on " in list(register())[-1], len(tenant.images)) == (True, 1)


def test_the_wait_for_an_image_that_is_never_ready_ends(tenant, register, monkeypatch):
    list(register())
    [image] = tenant.images.values()
    image.status = registry_pb2.CONTAINER_IMAGE_STATUS_PENDING
    monkeypatch.setattr(registration, "LONGEST_PROCESSING_SECONDS", 0)
    with pytest.raises(OutputFailed, match="still processing"):
        list(register())


def test_an_engine_that_hangs_is_given_up(tmp_path, monkeypatch):
    (tmp_path / "docker").write_text("#!/bin/sh\nexec sleep 60\n")
    (tmp_path / "docker").chmod(0o755)
    monkeypatch.setattr(engine, "ANSWER_SECONDS", 0.1)
    with pytest.raises(InvalidConfig, match=r"docker: no answer in 0\.1 seconds"):
        engine.Engine.find(str(tmp_path / "docker"))
