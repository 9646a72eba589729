"""moto, which stands in for SQS, DynamoDB, STS, Athena and S3."""

import sys
from contextlib import contextmanager
from dataclasses import dataclass

import boto3
import pytest

from tests.support.http import Reply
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

    @property
    def variables(self):
        """For boto3's own search."""
        return {f"AWS_{name}": value for name, value in self.parameters.items()} | {"AWS_DEFAULT_REGION": REGION}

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


def pointed_at(url):
    """Settings for a server of `tests.support.http` that plays AWS."""
    return Moto(url).settings | {"max_attempts": 1}


def aws_error(code, message="No.", status=400):
    """An error of the JSON protocol, which DynamoDB and Athena speak."""
    return Reply({"__type": f"com.amazonaws#{code}", "message": message}, status)


def refusing_keys(server):
    """moto takes any credentials, so this server refuses them instead."""
    return pointed_at(server.route("/*", aws_error("UnrecognizedClientException", "The security token is invalid.")))


def athena_call(seen):
    """The action and its arguments. Earlier releases of botocore name the action in a header, later ones by path."""
    if target := seen.headers["X-Amz-Target"]:
        return target.rpartition(".")[2], seen.json
    actions = {
        "/query-executions": "StartQueryExecution",
        "/query-executions/q1": "GetQueryExecution",
        "/query-executions/q1/results": "GetQueryResults",
        "/query-executions/q1/stop": "StopQueryExecution",
    }
    query = {name[0].upper() + name[1:]: value for name, value in seen.query.items()}
    return actions.get(seen.path), seen.json if seen.body else query or {"QueryExecutionId": "q1"}
