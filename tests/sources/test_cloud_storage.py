# ruff: noqa: F811
import base64
import gzip
import io
import json
import re
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pyarrow.parquet as pq
import pytest

import extractors
from extractors.clients.file_sets import objects, polling
from extractors.errors import AccessDenied, InvalidConfig, MalformedInput, OutputFailed, SourceNotFound
from extractors.runtime import destinations
from extractors.sources import file_set
from extractors.sources.cloud_storage import convert
from extractors.testing import AuthConformance, NetworkConformance, Result, Subject, run
from tests.support.file_sets import THEIR_ROWS, THREE_FILES, readings
from tests.support.files import ROOT
from tests.support.http import server  # noqa: F401
from tests.support.manual import command
from tests.support.servers import free_port
from tests.support.stores import azure_server, gcs_server, s3_server, store_server  # noqa: F401


@pytest.fixture
def fetch(store_server, tmp_path):
    """Each run gets a folder of its own, so its result holds only what that run read."""
    folders = (tmp_path / f"out{number}" for number in range(99))

    def fetch(bucket, path="", **settings):
        given = {"url": store_server.url(bucket, path), "credentials": store_server.credentials, **settings}
        return run(convert, next(folders), **given)

    return fetch


def _subject(server, denied=None, secrets=()):
    bucket = server.new_bucket({**THREE_FILES, "empty.csv": readings(), "cut.csv": readings(0) + "17\n"})
    return Subject(
        convert,
        {"url": server.url(bucket, "runs/"), "credentials": server.credentials},
        THEIR_ROWS,
        empty={"url": server.url(bucket, "empty.csv")},
        broken={"url": server.url(bucket, "cut.csv")},
        empty_is_normal=False,
        unreachable={"endpoint_url": f"http://127.0.0.1:{free_port()}", "max_attempts": 1},
        denied=denied,
        secrets=[server.secret, *secrets],
    )


class TestS3(AuthConformance):
    @pytest.fixture
    def subject(self, s3_server):
        return _subject(s3_server, {"secret_access_key": "the-wrong-secret"}, ["the-wrong-secret"])


class TestAzure(AuthConformance):
    @pytest.fixture
    def subject(self, azure_server):
        wrong = base64.b64encode(b"the wrong key").decode()
        return _subject(azure_server, {"account_key": wrong}, [wrong])


class TestGcs(NetworkConformance):
    @pytest.fixture
    def subject(self, gcs_server):
        return _subject(gcs_server)


def test_a_path_is_an_object_a_folder_a_glob_or_a_prefix(store_server, fetch):
    keys = ["run/a.csv", "run/b.csv.gz", "run/old/c.csv", "runs.csv", "x[1].csv", "x1.csv"]
    files = {
        key: gzip.compress(readings(n).encode()) if key.endswith("gz") else readings(n) for n, key in enumerate(keys)
    }
    bucket = store_server.new_bucket({**files, "run/README.md": "# Runs"})
    expected = {
        "run/a.csv": [0],
        "run": [0, 1, 2],
        "run/": [0, 1, 2],
        "ru": [0, 1, 2, 3],
        "run/*.csv": [0],
        "**/?.csv": [0, 2],
        "x[1].csv": [4],
        "": [0, 1, 2, 3, 5, 4],
    }
    assert {path: fetch(bucket, path).columns["psi"] for path in expected} == expected
    for where in [(bucket, "nothing/"), (bucket, "*.json"), ("no-such-bucket", "a.csv")]:
        with pytest.raises(SourceNotFound):
            fetch(*where)


def test_keys_may_hold_spaces_signs_and_other_scripts(store_server, fetch):
    names = sorted(["a b.csv", "a+b&c=d.csv", "100%25 #1?.csv", "试验/压力.csv", "échelle ü~'.csv"])
    bucket = store_server.new_bucket({f"prüf stand/{name}": readings(n) for n, name in enumerate(names)})
    result = fetch(bucket, "prüf stand/", file_tag="file", archive_dir="fertig 1")
    assert (result.columns["file"], result.columns["psi"]) == (names, [0, 1, 2, 3, 4])
    assert store_server.keys(bucket) == [f"fertig 1/{name}" for name in names]


def test_a_listing_goes_past_a_thousand_objects(s3_server, tmp_path):
    bucket = s3_server.new_bucket()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: s3_server.put(bucket, f"{n:04}.csv", readings(n)), range(1010)))
    result = run(convert, tmp_path, url=s3_server.url(bucket), **s3_server.credentials)
    assert result.columns["psi"] == list(range(1010))


def test_objects_of_many_blocks_arrive_whole(store_server, fetch, monkeypatch):
    monkeypatch.setattr(objects, "_BLOCK_BYTES", 1000)
    files = {"a.csv": readings(*range(500)), "b.bin": b"\0" * 5000, "d.csv": readings(*range(500, 900))}
    assert fetch(store_server.new_bucket(files)).columns["psi"] == list(range(900))


def test_state_in_the_store_reads_only_new_or_changed_objects(store_server, fetch):
    bucket = store_server.new_bucket(THREE_FILES)
    kept = {"state_url": store_server.url(bucket, "state.json"), "copy_to": store_server.url(bucket, "copies")}
    first = fetch(bucket, **kept)
    assert first.columns["psi"] == [0, 1, 2, 3]
    copy = store_server.get(bucket, f"copies/{first.files[0].name}")
    assert pq.read_table(io.BytesIO(copy)).to_pydict() == THEIR_ROWS
    assert fetch(bucket, **kept).table.num_rows == 0
    store_server.put(bucket, "runs/a.csv", readings(7))
    store_server.put(bucket, "runs/d.csv", readings(8))
    assert fetch(bucket, **kept).columns["psi"] == [7, 8]
    assert store_server.secret.encode() not in store_server.get(bucket, "state.json")


def test_copies_among_the_inputs_are_refused(s3_server, tmp_path):
    url = s3_server.url(s3_server.new_bucket(THREE_FILES), "runs")
    with pytest.raises(InvalidConfig, match="both searched for input and COPY_TO"):
        run(convert, tmp_path, url=url, copy_to=url, **s3_server.credentials)


def test_archiving_never_replaces_an_object_and_leaves_what_is_not_data(store_server, fetch):
    bucket = store_server.new_bucket({"a.csv": readings(1), "done/a.csv": readings(9), "notes.md": "hello"})
    assert fetch(bucket, archive_dir="done/").columns["psi"] == [1]
    assert store_server.keys(bucket) == ["done/a.csv", "done/a_2.csv", "notes.md"]
    assert [store_server.get(bucket, f"done/{name}.csv").decode() for name in ("a", "a_2")] == [
        readings(9),
        readings(1),
    ]
    assert fetch(bucket, archive_dir="done").table.num_rows == 0


def test_an_object_that_changed_after_it_was_read_is_not_archived(store_server, fetch, tmp_path, monkeypatch):
    bucket = store_server.new_bucket({"a.csv": readings(0), "b.csv": readings(1)})
    monkeypatch.setattr(destinations, "_copy", lambda *_: store_server.put(bucket, "a.csv", readings(5)))
    assert fetch(bucket, archive_dir="done", copy_to=tmp_path / "copies").columns["psi"] == [0, 1]
    assert store_server.keys(bucket) == ["a.csv", "done/b.csv"]
    assert fetch(bucket, archive_dir="done").columns["psi"] == [5]


@pytest.mark.parametrize("store_server", ["s3"], indirect=True)
class TestDelivery:
    def test_nothing_moves_or_is_recorded_if_the_copy_fails(self, store_server, fetch, tmp_path):
        bucket, state = store_server.new_bucket(THREE_FILES), tmp_path / "state.json"
        with pytest.raises(OutputFailed, match="no-such-bucket"):
            fetch(bucket, archive_dir="done", state_url=state, copy_to="s3://no-such-bucket/x")
        assert (store_server.keys(bucket), state.exists()) == (list(THREE_FILES), False)

    def test_a_bad_object_keeps_its_round_and_later_ones_in_place(self, store_server, fetch, monkeypatch):
        monkeypatch.setattr(polling, "ROUND_FILES", 1)
        bucket = store_server.new_bucket({**THREE_FILES, "runs/b.csv": readings(1) + "17\n"})
        with pytest.raises(MalformedInput, match=r"b\.csv line 3"):
            fetch(bucket, "runs/", archive_dir="done")
        assert store_server.keys(bucket) == ["done/a.csv", "runs/b.csv", "runs/c.csv"]

    @pytest.mark.parametrize(
        ("setting", "limit", "runs"),
        [
            ("state_url", 1, [[0], [1], [2], [3], []]),
            ("state_url", 2, [[0, 1], [2, 3], []]),
            ("archive_dir", 2, [[0], [1, 2], [3], []]),
            ("archive_dir", 4, [[0, 1, 2, 3], []]),
        ],
    )
    def test_runs_under_max_records_give_each_row_once(self, store_server, fetch, tmp_path, setting, limit, runs):
        bucket, polls = store_server.new_bucket(THREE_FILES), {setting: str(tmp_path / "kept")}
        assert [fetch(bucket, max_records=limit, **polls).columns.get("psi", []) for _ in runs] == runs

    def test_an_object_that_no_run_could_finish_is_refused_unless_there_is_state(self, store_server, fetch, tmp_path):
        bucket, job = store_server.new_bucket({"a.csv": readings(0, 1, 2)}), {"archive_dir": "done", "max_records": 2}
        with pytest.raises(InvalidConfig, match="STATE_URL"):
            fetch(bucket, **job)
        assert fetch(bucket, acknowledge=False, **job).columns["psi"] == [0, 1]
        for psi, keys in (([0, 1], ["a.csv"]), ([2], ["done/a.csv"])):
            assert fetch(bucket, state_url=tmp_path / "state.json", **job).columns["psi"] == psi
            assert store_server.keys(bucket) == keys

    def test_an_object_that_was_recorded_but_not_moved_is_moved_next_time(self, store_server, fetch, tmp_path):
        bucket, state = store_server.new_bucket(THREE_FILES), tmp_path / "state.json"
        fetch(bucket, "runs/", state_url=state)
        assert fetch(bucket, "runs/", state_url=state, archive_dir="done").table.num_rows == 0
        assert store_server.keys(bucket) == ["done/a.csv", "done/b.csv", "done/c.csv"]

    def test_a_hosted_run_archives_only_with_a_copy(self, store_server, fetch):
        bucket, safe = store_server.new_bucket(THREE_FILES), store_server.new_bucket()
        with pytest.raises(InvalidConfig, match="COPY_TO"):
            fetch(bucket, archive_dir="done", hosted=True)
        assert fetch(bucket, archive_dir="done", hosted=True, acknowledge=False).columns == THEIR_ROWS
        assert store_server.keys(bucket) == list(THREE_FILES)
        result = fetch(bucket, "runs/", archive_dir="done", hosted=True, copy_to=store_server.url(safe))
        assert store_server.keys(safe) == [result.files[0].name]
        assert store_server.keys(bucket) == ["done/a.csv", "done/b.csv", "done/c.csv"]

    def test_shards_share_the_objects_and_keep_their_own_state(self, store_server, fetch):
        bucket = store_server.new_bucket({f"{n}.csv": readings(n) for n in range(24)})
        state = store_server.url(bucket, "state.json")
        shares = [fetch(bucket, shard=f"{n}/2", state_url=state).columns["psi"] for n in range(2)]
        assert sorted(shares[0] + shares[1]) == list(range(24))
        assert store_server.keys(bucket)[-2:] == ["state-shard0of2.json", "state-shard1of2.json"]


def test_the_machines_credentials_serve_a_local_run_but_not_a_hosted_one(
    s3_server, azure_server, tmp_path, monkeypatch
):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", s3_server.access_key)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", s3_server.secret)
    monkeypatch.setenv("AZURE_STORAGE_CONNECTION_STRING", azure_server.credentials["connection_string"])
    in_s3 = {"url": s3_server.url(s3_server.new_bucket(THREE_FILES)), "endpoint_url": s3_server.endpoint}
    in_azure = {"url": azure_server.url(azure_server.new_bucket(THREE_FILES))}
    for settings, endpoint in [(in_s3, s3_server.endpoint), (in_azure, azure_server.endpoint)]:
        assert run(convert, tmp_path, **settings).columns == THEIR_ROWS
        with pytest.raises(AccessDenied):
            run(convert, tmp_path, hosted=True, **settings | {"endpoint_url": endpoint})


def test_a_role_is_assumed(s3_server, tmp_path):
    bucket = s3_server.new_bucket({"logs/day1": readings(1), "logs/other": readings(2)})
    arguments = {
        "bucket": bucket,
        "prefix": "logs/d",
        "object_format": "csv",
        "assume_role_arn": "arn:aws:iam::123456789012:role/reader",
        "assume_role_external_id": "an-external-id",
        "session_args": {"aws_access_key_id": s3_server.access_key, "aws_secret_access_key": s3_server.secret},
    }
    job = tmp_path / "job.json"
    job.write_text(
        json.dumps({"implementation": "nodestream.pipeline.extractors.stores.aws:S3Extractor", "arguments": arguments})
    )
    assert run(convert, tmp_path / "out", config=job, endpoint_url=s3_server.endpoint).columns["psi"] == [1]


def _nodestream_job(folder, extractor, arguments):
    """The source that runs it, and its file."""
    is_unified = "Unified" in extractor
    job = {
        "implementation": f"nodestream.pipeline.extractors.{extractor}",
        "arguments": {"sources": [{"type": "s3", **arguments}]} if is_unified else arguments,
    }
    (folder / "job.json").write_text(json.dumps(job))
    return file_set.convert if is_unified else convert, folder / "job.json"


NODESTREAMS = ["stores.aws:S3Extractor", "files:UnifiedFileExtractor"]


@pytest.mark.parametrize("extractor", NODESTREAMS)
def test_the_assumed_role_is_the_one_that_lists(server, tmp_path, extractor):
    keys = "<AccessKeyId>of-the-role</AccessKeyId><SecretAccessKey>dummy</SecretAccessKey>"
    keys += "<SessionToken>granted</SessionToken><Expiration>2100-01-01T00:00:00Z</Expiration>"
    result = f"<AssumeRoleResult><Credentials>{keys}</Credentials></AssumeRoleResult>"
    server.route("/", f"<AssumeRoleResponse>{result}</AssumeRoleResponse>")
    server.route("/logs", "<ListBucketResult/>")
    role = {"assume_role_arn": "arn:aws:iam::123456789012:role/reader", "assume_role_external_id": "stand-7"}
    login = {"aws_access_key_id": "own", "aws_secret_access_key": "dummy", "endpoint_url": server.url}
    source, job = _nodestream_job(tmp_path, extractor, {"bucket": "logs", **role, **login})
    with pytest.raises(SourceNotFound, match="No object matches"):
        run(source, tmp_path / "out", config=job)
    assumed, listed = server.requests
    assert (assumed.form["RoleArn"], assumed.form["ExternalId"]) == tuple(role.values())
    assert "Credential=of-the-role/" in listed.headers["Authorization"]


@pytest.mark.parametrize("extractor", NODESTREAMS)
def test_object_format_outranks_the_suffix(s3_server, tmp_path, extractor):
    arguments = {"bucket": s3_server.new_bucket({"rows.json": readings(1)}), "object_format": ".csv"}
    source, job = _nodestream_job(tmp_path, extractor, arguments | s3_server.credentials)
    assert run(source, tmp_path / "out", config=job).columns["psi"] == [1]


def test_pycharters_sizes_and_region_have_their_effect(s3_server, server):
    place = {"type": "cloud_storage", "provider": "s3", "bucket": s3_server.new_bucket(THREE_FILES), "path": "runs/"}
    with extractors.create(
        {**place, "credentials": s3_server.credentials, "batch_size": 2, "max_records": 3}
    ) as reader:
        assert [batch["psi"].to_pylist() for batch in reader] == [[0, 1], [2]]
    server.route("/*", "<ListBucketResult/>")
    elsewhere = s3_server.credentials | {"endpoint_url": server.url, "region": "eu-north-1"}
    with pytest.raises(SourceNotFound), extractors.create({**place, "credentials": elsewhere}) as reader:
        list(reader)
    assert "/eu-north-1/s3/" in server.requests[0].headers["Authorization"]


def test_file_format_outranks_an_objects_suffix(s3_server, tmp_path):
    url = s3_server.url(s3_server.new_bucket({"rows.json": readings(1, 2)}), "rows.json")
    job = {"url": url, "credentials": s3_server.credentials}
    assert run(convert, tmp_path, file_format="csv", **job).columns["psi"] == [1, 2]
    with pytest.raises(MalformedInput, match=r"rows\.json"):
        run(convert, tmp_path, **job)


@pytest.mark.parametrize("extractor", NODESTREAMS)
@pytest.mark.parametrize("login", ["profile", "token"])
def test_nodestreams_session_arguments_reach_boto3(server, tmp_path, monkeypatch, extractor, login):
    (tmp_path / "keys").write_text("[rig]\naws_access_key_id=from-profile\naws_secret_access_key=dummy\n")
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "keys"))
    logins = {
        "profile": {"profile_name": "rig"},
        "token": {"aws_access_key_id": "from-token", "aws_secret_access_key": "dummy", "aws_session_token": "temp-77"},
    }
    seen = []
    endpoint = server.route("/logs", lambda request: seen.append(request.headers) or "<ListBucketResult/>")
    arguments = {"bucket": "logs", "region_name": "eu-north-1", "endpoint_url": endpoint.removesuffix("/logs")}
    source, job = _nodestream_job(tmp_path, extractor, arguments | logins[login])
    with pytest.raises(SourceNotFound, match="No object matches"):
        run(source, tmp_path / "out", config=job)
    assert re.search(rf"Credential=from-{login}/\d+/eu-north-1/s3/", seen[0]["Authorization"])
    assert seen[0].get("X-Amz-Security-Token") == logins[login].get("aws_session_token")


def test_the_manuals_command_reads_each_object_once(s3_server, tmp_path):
    bucket = s3_server.new_bucket({"runs/a.csv.gz": gzip.compress(readings(1).encode()), "runs/b.csv": readings(2)})
    here = {"telemetry": bucket, "-o out": f"--endpoint-url {s3_server.endpoint} -o out"}
    login = {name.upper(): value for name, value in s3_server.credentials.items() if name.startswith("aws_")}
    for _ in range(2):
        command("docs/file-sets.md", "run cloud-storage").swap(here).shell(tmp_path, **login)
        assert Result(tmp_path / "out").columns["psi"] == [1]


def test_a_public_bucket_needs_no_credentials(s3_server, tmp_path):
    bucket = s3_server.new_bucket(THREE_FILES)
    resources = [f"arn:aws:s3:::{bucket}", f"arn:aws:s3:::{bucket}/*"]
    rule = {"Effect": "Allow", "Principal": "*", "Action": ["s3:GetObject", "s3:ListBucket"], "Resource": resources}
    s3_server.client.put_bucket_policy(Bucket=bucket, Policy=json.dumps({"Version": "2012-10-17", "Statement": [rule]}))
    settings = {"url": s3_server.url(bucket), "endpoint_url": s3_server.endpoint, "anonymous": True}
    assert run(convert, tmp_path, **settings).columns == THEIR_ROWS


def test_azure_takes_an_account_key_or_a_sas_token(azure_server, tmp_path):
    from azure.storage.blob import generate_container_sas

    bucket = azure_server.new_bucket(THREE_FILES)
    until = datetime.now(UTC) + timedelta(hours=1)
    sas = generate_container_sas(azure_server.account, bucket, azure_server.secret, permission="rl", expiry=until)
    for secret in ({"account_key": azure_server.secret}, {"sas_token": sas}):
        credentials = {"account_name": azure_server.account, "endpoint_url": azure_server.endpoint, **secret}
        assert run(convert, tmp_path, provider="azure", container=bucket, credentials=credentials).columns == THEIR_ROWS


@pytest.mark.parametrize("nested", [False, True])
def test_pycharters_job_files_work(store_server, tmp_path, nested):
    bucket = store_server.new_bucket({"data/rows.json": readings(1, 2), "data/other.csv": readings(3)})
    place = {
        "provider": store_server.provider,
        "bucket": bucket,
        "path": "data/rows.json",
        "credentials": store_server.credentials,
    }
    job = {"type": "cloud_storage", "format": "csv", "batch_size": 10, **({"storage": place} if nested else place)}
    (tmp_path / "job.json").write_text(json.dumps({"source": job}))
    assert run(convert, tmp_path / "out", config=tmp_path / "job.json").columns["psi"] == [1, 2]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, "Set URL"),
        ({"url": "ftp://host/file"}, "not an object-store URL"),
        ({"url": "s3:///file"}, "not the name of a bucket"),
        ({"url": "s3://b/done/", "archive_dir": "done"}, "lies in ARCHIVE_DIR"),
        ({"url": "s3://b/", "credentials": {"acount_key": "x"}}, "Did you mean 'account_key'"),
    ],
)
def test_wrong_settings_are_named(tmp_path, settings, message):
    with pytest.raises(InvalidConfig, match=message):
        run(convert, tmp_path, endpoint_url=f"http://127.0.0.1:{free_port()}", anonymous=True, **settings)


def test_the_example_job_runs(s3_server, tmp_path):
    bucket = s3_server.new_bucket(THREE_FILES)
    values = {
        "BUCKET": bucket,
        "ENDPOINT": s3_server.endpoint,
        "KEY_ID": s3_server.access_key,
        "SECRET": s3_server.secret,
    }
    result = run(convert, tmp_path, hosted=True, config=ROOT / "docs/examples/cloud-storage.yaml", vars=values)
    assert result.columns == {**THEIR_ROWS, "file": ["a.csv", "b.csv", "b.csv", "c.csv"]}
    assert s3_server.keys(bucket) == [f"extracted/{result.files[0].name}", *THREE_FILES, "state/runs.json"]
