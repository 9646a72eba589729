"""moto, which stands in for SQS, DynamoDB, STS, Athena and S3."""

import sys
from contextlib import contextmanager
from dataclasses import dataclass

import boto3
import pytest

from tests.support.servers import accepts, free_port, serving

KEY_ID, SECRET, REGION = "dummy-key-id", "dummy-secret-access-key", "us-east-1"


@dataclass(frozen=True)
class Moto:
    url: str

    @property
    def settings(self):
        """Job-file keys that reach this server."""
        return {"endpoint_url": self.url, "region": REGION, "access_key_id": KEY_ID, "secret_access_key": SECRET}

    @property
    def parameters(self):
        return {name.upper(): value for name, value in self.settings.items()}

    def client(self, service):
        return boto3.client(
            service, endpoint_url=self.url, region_name=REGION, aws_access_key_id=KEY_ID, aws_secret_access_key=SECRET
        )


@contextmanager
def moto_server(folder):
    port = free_port()
    with serving([sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", port], folder, lambda: accepts(port)):
        yield Moto(f"http://127.0.0.1:{port}")


@pytest.fixture(scope="session")
def moto(tmp_path_factory):
    with moto_server(tmp_path_factory.mktemp("moto")) as server:
        yield server
