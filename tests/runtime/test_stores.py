# ruff: noqa: F811
import base64
import io
import json
import random
import time

import pytest

from extractors.errors import AccessDenied, InvalidConfig, OutputFailed, SourceUnavailable
from extractors.limits import MIB
from extractors.parallel import ordered_map
from extractors.runtime.destinations import open_location
from extractors.runtime.environment import Environment
from extractors.runtime.run import Run
from extractors.runtime.settings import ManifestSettings
from extractors.runtime.stores import azure, s3
from extractors.runtime.stores.address import Address
from extractors.runtime.stores.credentials import StoreCredentials
from extractors.runtime.stores.location import open_store
from extractors.runtime.stores.small_reads import SmallReads
from extractors.runtime.stores.store import Changed, Object
from extractors.runtime.stores.transport import Transport
from extractors.testing import run
from tests.support.http import HANG_UP, Reply, certificates, http_server, server  # noqa: F401
from tests.support.servers import free_port
from tests.support.stores import azure_server, s3_server, store_server  # noqa: F401


def opened(url, credentials, hosted=False):
    return open_store(Address.parse(url), StoreCredentials(**credentials), Run(Environment(hosted=hosted)))


def location(url, credentials):
    """As a hosted job of any source would open it."""
    hosted = Environment(hosted=True)
    settings = ManifestSettings.load("any", None, {"store_credentials": json.dumps(credentials)}, hosted)
    return open_location(url, Run(hosted), settings)


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("s3://b/a b/%20?.csv", Address("s3", "b", "a b/%20?.csv")),
        ("gs://b", Address("gcs", "b")),
        ("az://c/k", Address("azure", "c", "k")),
        ("abfss://c@acct.dfs.core.windows.net/k", Address("azure", "c", "k", "acct")),
        ("https://acct.blob.core.windows.net/c/a%20b?sig=x1", Address("azure", "c", "a b", "acct", "sig=x1")),
    ],
)
def test_urls_are_parsed(url, expected):
    assert Address.parse(url) == expected


def test_state_is_written_replaced_and_read_back(store_server):
    place = location(store_server.url(store_server.new_bucket(), "jobs/é 1.json"), store_server.credentials)
    assert place.read() is None
    for data in (b"first", b"second version"):
        place.write(data)
        assert place.read() == data


def test_a_hosted_job_of_another_source_keeps_its_state_and_copies_there(store_server, server, tmp_path):
    from extractors.sources.http import convert

    bucket = store_server.new_bucket()
    first, second = ({"time": 1715673600 + n, "n": n} for n in (1, 2))
    settings = {"url": server.route("/rows", [first]), "cursor_column": "n", "hosted": True}
    settings |= {"state_url": store_server.url(bucket, "state.json"), "copy_to": store_server.url(bucket, "copies")}
    parts = [run(convert, tmp_path / "1", store_credentials=store_server.credentials, **settings)]
    server.route("/rows", [first, second])
    parts.append(run(convert, tmp_path / "2", store_credentials=store_server.credentials, **settings))
    assert [part.columns["n"] for part in parts] == [[1], [2]]
    assert store_server.keys(bucket) == [*(f"copies/{part.files[0].name}" for part in parts), "state.json"]


def test_a_listing_can_leave_out_what_lies_in_folders(store_server):
    bucket = store_server.new_bucket({"runs/a1": "x", "runs/a2/deep": "x", "runs/b": "x"})
    store = opened(store_server.url(bucket), store_server.credentials)
    assert [item.key for item in store.list("runs/a", "/")] == ["runs/a1"]


def test_a_large_copy_arrives_whole(store_server, tmp_path):
    bucket, data = store_server.new_bucket(), random.Random(1).randbytes(17 * MIB)
    (tmp_path / "part").write_bytes(data)
    location(store_server.url(bucket, "copies/"), store_server.credentials).copy_in(tmp_path / "part", "p.parquet")
    assert store_server.get(bucket, "copies/p.parquet") == data


def test_a_copy_to_an_unreachable_store_is_a_failed_output(store_server):
    closed = {**store_server.credentials, "endpoint_url": f"http://127.0.0.1:{free_port()}", "max_attempts": 1}
    with pytest.raises(OutputFailed, match="Cannot write to"):
        location(store_server.url("bucket", "state.json"), closed).write(b"{}")


@pytest.mark.parametrize("store_server", ["s3", "azure"], indirect=True)  # the GCS emulator ignores conditions
def test_only_the_listed_version_is_read_or_copied(store_server):
    bucket = store_server.new_bucket({"a": "one"})
    store = opened(store_server.url(bucket), store_server.credentials)
    [item] = store.list("")
    assert (store.read(item, 1, 3), store.stat("a")) == (b"ne", item)
    store_server.put(bucket, "a", "two")
    with pytest.raises(SourceUnavailable, match="changed while it was being read"):
        store.read(item, 0, 3)
    with pytest.raises(Changed):
        store._copy(item, "b")
    assert store_server.keys(bucket) == ["a"]


def test_s3_reads_without_boto3_until_it_is_refused(s3_server):
    names = ["a b+%é~*(1).csv", "x/.hidden"]
    store = opened(s3_server.url(s3_server.new_bucket(dict.fromkeys(names, "data"))), s3_server.credentials)
    assert [store.read(item, 0, 4) for item in store.list("")] == [b"data", b"data"]
    assert store._reads_directly


def test_s3_moves_a_huge_object_in_parts(s3_server, monkeypatch):
    monkeypatch.setattr(s3, "_LARGEST_COPY", 5 * MIB)
    monkeypatch.setattr(s3, "_COPY_PART_BYTES", 5 * MIB)
    data = random.Random(2).randbytes(6 * MIB)
    bucket = s3_server.new_bucket({"a": data})
    store = opened(s3_server.url(bucket), s3_server.credentials)
    assert store.move(store.stat("a"), iter(["b"]))
    assert (s3_server.keys(bucket), s3_server.get(bucket, "b")) == (["b"], data)


def test_azure_lists_page_after_page(azure_server, monkeypatch):
    monkeypatch.setattr(azure, "_PAGE_OBJECTS", 2)
    store = opened(azure_server.url(azure_server.new_bucket(dict.fromkeys("abcde", "x"))), azure_server.credentials)
    assert [item.key for item in store.list("")] == list("abcde")


@pytest.mark.parametrize("token", [None, "temporary"])
def test_our_signature_is_botocores(token):
    from botocore.auth import S3SigV4Auth
    from botocore.awsrequest import AWSRequest
    from botocore.credentials import Credentials

    keys, endpoint, path = Credentials("id", "dummy", token), "https://127.0.0.1:9000/bucket", "/a%20b/c~.csv"
    ours = s3._Signer(endpoint, keys, "eu-north-1").headers(path)
    request = AWSRequest("GET", endpoint + path, {name: ours[name] for name in ours if name != "Authorization"})
    request.context["timestamp"] = ours["x-amz-date"]
    auth = S3SigV4Auth(keys, "s3", "eu-north-1")
    expected = auth.signature(auth.string_to_sign(request, auth.canonical_request(request)), request)
    assert (ours["Authorization"].rpartition("=")[2], ours.get("x-amz-security-token")) == (expected, token)


class TestSmallReads:
    DATA = random.Random(3).randbytes(200_000)
    GOOD = Reply(DATA, 206)

    def read(self, transport, headers={}):  # noqa: B006
        return transport.read("/a", headers, "the object", len(self.DATA))

    def were_fast(self, server):
        return ["User-Agent" not in request.headers for request in server.requests]

    @pytest.mark.parametrize("store_server", ["s3", "azure"], indirect=True)
    def test_real_stores_need_no_full_request(self, store_server, monkeypatch):
        bucket = store_server.new_bucket({"a b": self.DATA, "c": "x"})
        store = opened(store_server.url(bucket), store_server.credentials)
        items = list(store.list(""))
        monkeypatch.delattr(Transport, "send")
        assert [store.read(item, 0, item.size) for item in items] == [self.DATA, b"x"]
        assert len(store._transport._small_reads._idle) == 1

    @pytest.mark.parametrize(
        ("first", "stays_fast"),
        [
            (Reply(DATA, 206, cut_at=100_000), True),
            (HANG_UP, True),
            (Reply(b"busy", 503), True),
            (Reply(DATA + b"more", 206), False),
            (Reply(iter([DATA]), 206), False),
            (Reply(DATA, 200), False),
            (Reply(b"", 307, {"Location": "/b"}), False),
        ],
    )
    def test_any_other_answer_is_left_to_a_full_request(self, server, first, stays_fast):
        server.route("/a", first, self.GOOD)
        transport = Transport(server.url, 1, hosted=False)
        assert [self.read(transport), self.read(transport)] == [self.DATA] * 2
        assert self.were_fast(server) == [True, False, stays_fast]

    def test_a_connection_that_the_server_closes_is_not_used_again(self, server):
        server.route("/a", Reply(self.DATA, 206, {"Connection": "close"}))
        transport = Transport(server.url, 1, hosted=True)
        assert [self.read(transport), self.read(transport)] == [self.DATA] * 2
        assert self.were_fast(server) == [True, True]

    def test_a_header_cannot_add_lines(self, server):
        assert SmallReads(server.url, hosted=False).read("/a", {"If-Match": "1\r\nX-Other: 2"}, 1) is None
        assert server.requests == []

    def test_the_servers_certificate_is_checked(self, certificates, monkeypatch):
        with http_server(certificates.server_context()) as secure:
            secure.route("/a", self.GOOD)
            with pytest.raises(SourceUnavailable, match="CERTIFICATE_VERIFY_FAILED"):
                self.read(Transport(secure.url, 1, hosted=False))
            monkeypatch.setenv("SSL_CERT_FILE", str(certificates / "ca.pem"))
            assert self.read(Transport(secure.url, 1, hosted=False)) == self.DATA
            assert self.were_fast(secure) == [True]


class TestGcsAgainstAStandIn:
    """What the emulator does not do."""

    def test_pages_are_followed_and_a_busy_store_is_tried_again(self, server):
        def page(name, **more):
            return {"items": [{"name": name, "size": "1", "generation": "7"}], **more}

        url = server.route("/storage/v1/b/b/o", page("a", nextPageToken="next"), Reply(b"", 503), page("b"))
        store = opened("gs://b", {"endpoint_url": url.partition("/storage")[0], "access_token": "a-token"})
        assert list(store.list("")) == [Object("a", 1, "7"), Object("b", 1, "7")]
        assert [request.query.get("pageToken") for request in server.requests] == [None, "next", "next"]
        assert server.requests[0].headers["authorization"] == "Bearer a-token"

    def test_a_server_that_keeps_no_connection_gets_few_at_once(self, server, monkeypatch):
        monkeypatch.setattr("tests.support.http._Handler.protocol_version", "HTTP/1.0")
        serving, most = [], []

        def slowly(request):
            serving.append(request)
            time.sleep(0.02)
            most.append(len(serving))
            serving.pop()
            return b"x"

        server.route("/download/*", slowly)
        store, item = opened("gs://b", {"endpoint_url": server.url}), Object("a", 1, "7")
        assert store.read(item, 0, 1) == b"x"
        assert list(ordered_map(lambda _: store.read(item, 0, 1), range(24), 12)) == [b"x"] * 24
        assert max(most) <= 4

    def test_requests_go_through_the_proxy_that_the_environment_names(self, server, monkeypatch):
        for name, value in {"http_proxy": server.url, "no_proxy": "", "NO_PROXY": ""}.items():
            monkeypatch.setenv(name, value)
        server.route("/download/*", b"x")
        endpoint = f"http://127.0.0.1:{free_port()}"
        assert opened("gs://b", {"endpoint_url": endpoint}).read(Object("a", 1, "7"), 0, 1) == b"x"
        assert server.requests[0].target.startswith(f"{endpoint}/download/")

    def test_an_upload_that_is_tried_again_starts_from_its_first_byte(self, server):
        url = server.route("/upload/*", Reply(b"", 503), {})
        opened("gs://b", {"endpoint_url": url.partition("/upload")[0]}).write("k", io.BytesIO(b'{"n": 1}'), 8)
        assert [request.json for request in server.requests] == [{"n": 1}] * 2

    def test_a_move_is_conditional_at_each_step(self, server):
        found = {"name": "a", "size": "1", "generation": "7"}
        url = server.route("/storage/v1/b/b/o/a", found)
        server.route("/storage/v1/b/b/o/z", Reply(b"", 404))
        server.route("/storage/v1/b/b/o/a/rewriteTo/b/b/o/z", {"done": False, "rewriteToken": "t"}, {"done": True})
        assert opened("gs://b", {"endpoint_url": url.partition("/storage")[0]}).move(Object("a", 1, "7"), iter("z"))
        conditions = {"ifSourceGenerationMatch": "7", "ifGenerationMatch": "0"}
        assert [(request.method, request.query) for request in server.requests if request.method != "GET"] == [
            ("POST", conditions),
            ("POST", {**conditions, "rewriteToken": "t"}),
            ("DELETE", {"ifGenerationMatch": "7"}),
        ]

    @pytest.mark.parametrize("as_file", [False, True])
    def test_a_service_account_signs_its_own_token(self, server, tmp_path, as_file):
        from cryptography.hazmat.primitives import hashes, serialization
        from cryptography.hazmat.primitives.asymmetric import padding, rsa

        key = rsa.generate_private_key(65537, 2048)
        pem = key.private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )
        account = {"type": "service_account", "client_email": "reader@example.com", "private_key": pem.decode()}
        (tmp_path / "key.json").write_text(json.dumps(account))
        url = server.route("/storage/v1/b/b/o", Reply({"error": {"message": "Not allowed"}}, 403))
        given = str(tmp_path / "key.json") if as_file else account
        store = opened("gs://b", {"endpoint_url": url.partition("/storage")[0], "credentials": given})
        with pytest.raises(AccessDenied, match="403 for gs://b/: Not allowed"):
            list(store.list(""))
        signed, _, signature = server.requests[0].headers["authorization"].removeprefix("Bearer ").rpartition(".")
        key.public_key().verify(
            base64.urlsafe_b64decode(signature + "=="), signed.encode(), padding.PKCS1v15(), hashes.SHA256()
        )
        claims = json.loads(base64.urlsafe_b64decode(signed.partition(".")[2] + "=="))
        assert (claims["iss"], claims["scope"].rpartition("/")[2]) == ("reader@example.com", "devstorage.read_write")


@pytest.mark.parametrize(
    ("url", "more", "kind"),
    [
        ("gs://b", {}, AccessDenied),
        ("gs://b", {"service_account": "key.json"}, AccessDenied),
        ("gs://b", {"service_account": "{}"}, InvalidConfig),
        ("az://b", {"account_name": "acct"}, AccessDenied),
    ],
)
def test_a_hosted_run_looks_for_no_credentials(url, more, kind):
    with pytest.raises(kind):
        opened(url, {"endpoint_url": f"https://127.0.0.1:{free_port()}", **more}, hosted=True)
