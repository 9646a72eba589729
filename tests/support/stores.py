"""MinIO, Azurite and the GCS emulator, each with a client that shares no code with the product's."""

import atexit
import base64
import functools
import subprocess
import sys
import tempfile
import uuid
from contextlib import ExitStack, contextmanager
from urllib.parse import quote

import httpx
import pytest

from tests.support.servers import accepts, cached, free_port, program, server_environment, serving


class _Server:
    def url(self, bucket, key=""):
        return f"{self.scheme}://{bucket}/{key}"

    def new_bucket(self, objects=None):
        bucket = f"b{uuid.uuid4().hex[:12]}"
        self._create(bucket)
        for key, data in (objects or {}).items():
            self.put(bucket, key, data)
        return bucket

    def put(self, bucket, key, data):
        self._put(bucket, key, data.encode() if isinstance(data, str) else data)


class S3Server(_Server):
    provider = scheme = "s3"
    access_key, secret = "test-access-key", "test-secret-key-0123"

    def __init__(self, port):
        import boto3

        self.endpoint = f"http://127.0.0.1:{port}"
        keys = {"aws_access_key_id": self.access_key, "aws_secret_access_key": self.secret}
        self.credentials = {**keys, "endpoint_url": self.endpoint, "region": "us-east-1"}
        self.client = boto3.Session(**keys, region_name="us-east-1").client("s3", endpoint_url=self.endpoint)

    def _create(self, bucket):
        self.client.create_bucket(Bucket=bucket)

    def _put(self, bucket, key, data):
        self.client.put_object(Bucket=bucket, Key=key, Body=data)

    def get(self, bucket, key):
        return self.client.get_object(Bucket=bucket, Key=key)["Body"].read()

    def keys(self, bucket):
        pages = self.client.get_paginator("list_objects_v2").paginate(Bucket=bucket)
        return sorted(item["Key"] for page in pages for item in page.get("Contents", []))


class AzureServer(_Server):
    provider, scheme = "azure", "az"
    account, secret = "testaccount", base64.b64encode(b"a key for tests only").decode()

    def __init__(self, port):
        from azure.storage.blob import BlobServiceClient

        self.endpoint = f"http://127.0.0.1:{port}/{self.account}"
        text = f"AccountName={self.account};AccountKey={self.secret};BlobEndpoint={self.endpoint};"
        self.credentials = {"connection_string": f"DefaultEndpointsProtocol=http;{text}"}
        self.client = BlobServiceClient.from_connection_string(self.credentials["connection_string"])

    def _create(self, bucket):
        self.client.create_container(bucket)

    def _put(self, bucket, key, data):
        self.client.get_blob_client(bucket, key).upload_blob(data, overwrite=True)

    def get(self, bucket, key):
        return self.client.get_blob_client(bucket, key).download_blob().readall()

    def keys(self, bucket):
        return sorted(blob.name for blob in self.client.get_container_client(bucket).list_blobs())


class GcsServer(_Server):
    provider, scheme, secret = "gcs", "gs", "test-access-token"

    def __init__(self, port):
        self.endpoint = f"http://127.0.0.1:{port}"
        self.credentials = {"endpoint_url": self.endpoint, "access_token": self.secret}
        self.client = httpx.Client(base_url=self.endpoint, trust_env=False, timeout=60)

    def _create(self, bucket):
        self.client.post("/storage/v1/b", params={"project": "test"}, json={"name": bucket}).raise_for_status()

    def _put(self, bucket, key, data):
        query, headers = {"uploadType": "media", "name": key}, {"Content-Type": "application/octet-stream"}
        self.client.post(
            f"/upload/storage/v1/b/{bucket}/o", params=query, content=data, headers=headers
        ).raise_for_status()

    def get(self, bucket, key):
        path = f"/download/storage/v1/b/{bucket}/o/{quote(key, safe='')}"
        return self.client.get(path, params={"alt": "media"}).raise_for_status().content

    def keys(self, bucket):
        return sorted(item["name"] for item in self.client.get(f"/storage/v1/b/{bucket}/o").json().get("items", []))


@contextmanager
def minio():
    port = free_port()
    env = {"MINIO_ROOT_USER": S3Server.access_key, "MINIO_ROOT_PASSWORD": S3Server.secret}
    env |= dict.fromkeys(["MINIO_BROWSER", "MINIO_UPDATE", "MINIO_CALLHOME_ENABLE"], "off")

    def ready():
        return httpx.get(f"http://127.0.0.1:{port}/minio/health/cluster", trust_env=False).is_success

    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        command = [program("minio"), "server", "data", "--address", f"127.0.0.1:{port}", "--certs-dir", "certs"]
        with serving([*command, "--console-address", f"127.0.0.1:{free_port()}"], folder, ready, env):
            yield S3Server(port)


@contextmanager
def azurite():
    def install(folder):
        options = ["--prefix", folder, "--ignore-scripts", "--no-audit", "--no-fund", "--no-update-notifier"]
        npm = server_environment() / "bin/npm"
        subprocess.run([program("node"), npm, "install", *options, "azurite"], check=True, capture_output=True)

    port = free_port()
    command = [program("node"), cached("azurite", install) / "node_modules/.bin/azurite-blob"]
    command += ["--blobHost", "127.0.0.1", "--blobPort", port]
    command += ["--inMemoryPersistence", "--disableTelemetry", "--skipApiVersionCheck", "--silent"]
    env = {"AZURITE_ACCOUNTS": f"{AzureServer.account}:{AzureServer.secret}"}
    with tempfile.TemporaryDirectory() as folder, serving(command, folder, lambda: accepts(port), env):
        yield AzureServer(port)


@contextmanager
def gcs():
    port = free_port()
    command = [sys.executable, "-m", "gcp_storage_emulator", "start", "--host", "127.0.0.1", "--port", port]
    with tempfile.TemporaryDirectory() as folder, serving([*command, "--in-memory"], folder, lambda: accepts(port)):
        yield GcsServer(port)


@functools.cache
def _started(server):
    """Once for the process: a fixture that several modules import is set up for each of them."""
    running = ExitStack()
    started = running.enter_context(server())
    atexit.register(running.close)  # after its folder's own clean-up is registered, so that this comes first
    return started


@pytest.fixture(scope="session")
def s3_server():
    return _started(minio)


@pytest.fixture(scope="session")
def azure_server():
    return _started(azurite)


@pytest.fixture(scope="session")
def gcs_server():
    return _started(gcs)


@pytest.fixture(params=["s3", "gcs", "azure"])
def store_server(request):
    return _started({"s3": minio, "gcs": gcs, "azure": azurite}[request.param])
