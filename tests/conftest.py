import os

import pytest
from hypothesis import HealthCheck, settings

# No cloud client may look for credentials on the network or in the developer's own files.
for name in [name for name in os.environ if name.startswith(("AWS_", "AZURE_", "GOOGLE_", "NOMINAL_"))]:
    del os.environ[name]
os.environ.update(
    AWS_EC2_METADATA_DISABLED="true",
    NO_GCE_CHECK="true",
    AWS_CONFIG_FILE=os.devnull,
    AWS_SHARED_CREDENTIALS_FILE=os.devnull,
)

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def forget_secrets():
    """Secrets are remembered for the life of a process, and one test's would mask words in another's messages."""
    yield
    from extractors.runtime import redaction

    redaction.forget_secrets()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and not item.get_closest_marker("needs_external_server"):
        report.outcome, report.longrepr = (
            "failed",
            f"Only a test of an uninstallable server may skip: {report.longrepr}",
        )
    return report


@pytest.fixture
def chunk_bytes(monkeypatch):
    """Sets how much is parsed at a time, and looks no further ahead, so that small inputs span many chunks."""

    def set_size(size):
        monkeypatch.setattr("extractors.formats.stream.CHUNK_BYTES", size)
        monkeypatch.setattr("extractors.table.replay._HEAD_ROWS", 1)
        monkeypatch.setattr("extractors.table.replay._HEAD_BYTES", 0)

    return set_size
