"""Many small files and a few large ones: on disk, in a watched folder and in each object store. Also `ttl`."""

import gzip
import json
import os
import shutil
import zipfile
from concurrent.futures import ThreadPoolExecutor

from tests.benchmarks import scripts
from tests.benchmarks.data import made, telemetry, with_text_time
from tests.benchmarks.harness import Case, workload
from tests.support.stores import azurite, gcs, minio

_NODESTREAM_FILES = "from nodestream.pipeline.extractors.files import FileExtractor"


def _gzip(rows, path):
    path.write_bytes(gzip.compress(rows.write_csv().encode(), 6))


def _some_columns(rows, path):
    """Eight shapes take turns."""
    number = int(path.stem.rpartition("-")[2])
    rows.drop(f"sensor{bit}" for bit in range(3) if number >> bit & 1).write_csv(path)


WRITERS = {
    "csv": lambda rows, path: rows.write_csv(path),
    "csv.gz": _gzip,
    "jsonl": lambda rows, path: rows.write_ndjson(path),
    "json": lambda rows, path: path.write_text(json.dumps(rows.row(0, named=True), indent=2)),
    "parquet": lambda rows, path: rows.write_parquet(path, compression="snappy"),
}


def _files(folder, files, rows, suffix="csv", write=None):
    files, rows = max(round(files), 2), max(round(rows), 1)

    def write_all(target):
        target.mkdir(exist_ok=True)
        per_frame = max(1, 500_000 // rows)
        for first in range(0, files, per_frame):
            frame = telemetry(rows * min(per_frame, files - first), seed=first)
            frame = frame if suffix == "parquet" else with_text_time(frame)
            for number, part in enumerate(frame.iter_slices(rows), first):
                (write or WRITERS[suffix])(part, target / f"run-{number:06}.{suffix}")

    return made(folder / f"{files}x{rows}", write_all)


def _dlt(url, suffix="csv", credentials=None):
    read = {
        "csv": "pyarrow.csv.read_csv(file)",
        "csv.gz": "pyarrow.csv.read_csv(pyarrow.CompressedInputStream(file, 'gzip'))",
        "jsonl": "pyarrow.json.read_json(file)",
        "json": "dlt.common.json.loadb(file.read())",
        "parquet": "pyarrow.parquet.read_table(file)",
    }
    setup = f"""
import pyarrow.csv, pyarrow.json, pyarrow.parquet
from dlt.sources.filesystem import filesystem
@dlt.transformer
def rows(items):
    for item in items:
        with item.open(compression='disable') as file:
            yield {read[suffix]}
"""
    login = f", credentials={credentials!r}" if credentials else ""
    return scripts.dlt(f"filesystem({url!r}, file_glob='*.{suffix}'{login}) | rows()", setup)


def _on_disk(files, suffix="csv", with_nodestream=True):
    pattern = f"{files}/*.{suffix}"
    kind = suffix.removesuffix(".gz")
    scans = {
        "csv": f"pl.scan_csv({pattern!r}, try_parse_dates=True)",
        "jsonl": f"pl.scan_ndjson({pattern!r})",
        "parquet": f"pl.scan_parquet({pattern!r})",
    }
    peers = {"DuckDB": scripts.duckdb(f"read_{kind.removesuffix('l')}({pattern!r})"), "dlt": _dlt(str(files), suffix)}
    if kind in scans:
        peers["Polars"] = scripts.polars(scans[kind])
    if with_nodestream:  # on the others it would take minutes
        peers["Nodestream"] = scripts.nodestream(f"FileExtractor.local([{pattern!r}])", _NODESTREAM_FILES)
    return Case("file-set", {"globs": pattern}, peers)


@workload("small-files")
def small_files(folder, scale):
    yield _on_disk(_files(folder, 10_000 * scale, 200))


@workload("large-files")
def large_files(folder, scale):
    yield _on_disk(_files(folder, 20, 600_000 * scale), with_nodestream=False)


@workload("medium-files")
def medium_files(folder, scale):
    yield _on_disk(_files(folder, 600 * scale, 15_000), with_nodestream=False)


@workload("small-gzip-files")
def small_gzip_files(folder, scale):
    yield _on_disk(_files(folder, 10_000 * scale, 200, "csv.gz"), "csv.gz")


@workload("small-jsonl-files")
def small_jsonl_files(folder, scale):
    yield _on_disk(_files(folder, 24_000 * scale, 200, "jsonl"), "jsonl")


@workload("one-record-json-files")
def one_record_json_files(folder, scale):
    case = _on_disk(_files(folder, 80_000 * scale, 1, "json"), "json")
    del case.peers["DuckDB"]  # it takes four minutes
    yield case


@workload("small-parquet-files")
def small_parquet_files(folder, scale):
    yield _on_disk(_files(folder, 36_000 * scale, 200, "parquet"), "parquet", with_nodestream=False)


@workload("differing-files")
def differing_files(folder, scale):
    files = _files(folder, 2000 * scale, 200, write=_some_columns)
    pattern = f"{files}/*.csv"
    frames = f"[pl.scan_csv(path, try_parse_dates=True) for path in sorted(__import__('glob').glob({pattern!r}))]"
    peers = {
        "DuckDB": scripts.duckdb(f"read_csv({pattern!r}, union_by_name=true)"),
        "Polars": scripts.polars(f"pl.concat({frames}, how='diagonal')"),
        "dlt": _dlt(str(files)),
    }
    yield Case("file-set", {"globs": pattern}, peers)


@workload("zip-of-small-files")
def zip_of_small_files(folder, scale):
    def write(path):
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            for file in sorted(_files(folder, 10_000 * scale, 200).iterdir()):
                archive.write(file, file.name)

    path = made(folder / "runs.zip", write)
    setup = f"import zipfile\narchive = zipfile.ZipFile({str(path)!r})\n"
    peers = {
        "Polars": setup
        + scripts.polars("pl.scan_csv(list(map(archive.read, archive.namelist())), try_parse_dates=True)"),
        "pandas": setup + scripts.pandas("pd.concat(pd.read_csv(archive.open(name)) for name in archive.namelist())"),
    }
    yield Case("file-set", {"source": path}, peers)


def _watched(folder, files, rows):
    """A backlog that has settled, each file of which is moved once it is read."""
    originals, inbox, done = _files(folder, files, rows), folder / "inbox", folder / "done"
    count = len(list(originals.iterdir()))

    def refill():
        for used in (inbox, done):
            shutil.rmtree(used, ignore_errors=True)
        shutil.copytree(originals, inbox, copy_function=os.link)
        for path in inbox.iterdir():  # so that no contender pays for the disk where another does not
            path.read_bytes()

    watcher = (
        f"x.FileWatcherExtractor({str(inbox)!r}, process_existing=True, move_after_process={str(done)!r}, "
        f"batch_size=50_000, max_records={count * max(round(rows), 1)})"
    )
    # PyCharter does not wait for a file to settle, so neither side is timed on that.
    settings = {"watch_dir": inbox, "move_after_process": done, "max_batches": count}
    settings |= {"settle_seconds": 0.001, "poll_interval": 0.01}
    return Case("file-watcher", settings, {"PyCharter": scripts.pycharter(watcher)}, before_each=refill)


@workload("watched-small-files")
def watched_small_files(folder, scale):
    yield _watched(folder, 10_000 * scale, 200)


@workload("watched-large-files")
def watched_large_files(folder, scale):
    yield _watched(folder, 20, 200_000 * scale)


def _uploaded(server, files):
    bucket = server.new_bucket()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda path: server.put(bucket, path.name, path.read_bytes()), files.iterdir()))
    return bucket


def _polars_on(url, options):
    return scripts.polars(f"pl.scan_csv({url!r}, try_parse_dates=True, storage_options={options!r})")


def _on_minio(files, is_small):
    with minio() as s3:
        bucket = _uploaded(s3, files)
        keys = {"aws_access_key_id": s3.access_key, "aws_secret_access_key": s3.secret}
        options = keys | {"aws_region": "us-east-1", "aws_endpoint_url": s3.endpoint, "aws_allow_http": "true"}
        url = s3.url(bucket, "*.csv")
        peers = {
            "Polars": _polars_on(url, options),
            "dlt": _dlt(s3.url(bucket), credentials=keys | {"endpoint_url": s3.endpoint, "region_name": "us-east-1"}),
        }
        if is_small:  # neither takes an endpoint, except through boto3's variable
            endpoint = f"import os\nos.environ['AWS_ENDPOINT_URL'] = {s3.endpoint!r}\n"
            peers["PyCharter"] = scripts.pycharter(
                f"x.CloudStorageExtractor('s3', {bucket!r}, 'run-*', {keys!r}, batch_size=50_000)", endpoint
            )
            peers["Nodestream"] = scripts.nodestream(
                f"FileExtractor.s3(bucket={bucket!r}, prefix='run-', region_name='us-east-1', **{keys!r})",
                endpoint + _NODESTREAM_FILES,
            )
        yield Case("cloud-storage", {"url": url, "credentials": s3.credentials}, peers)


@workload("small-objects")
def small_objects(folder, scale):
    yield from _on_minio(_files(folder, 5000 * scale, 200), is_small=True)


@workload("large-objects")
def large_objects(folder, scale):
    yield from _on_minio(_files(folder, 20, 600_000 * scale), is_small=False)


@workload("azure-objects")
def azure_objects(folder, scale):
    with azurite() as azure:
        url = azure.url(_uploaded(azure, _files(folder, 1500 * scale, 2000)), "*.csv")
        options = {"account_name": azure.account, "account_key": azure.secret}
        options |= {"azure_storage_endpoint": azure.endpoint, "allow_http": "true"}
        yield Case(
            "cloud-storage", {"url": url, "credentials": azure.credentials}, {"Polars": _polars_on(url, options)}
        )


@workload("gcs-objects")
def gcs_objects(folder, scale):
    """The emulator does not speak the API that Polars uses."""
    with gcs() as server:
        bucket = _uploaded(server, _files(folder, 1000 * scale, 2000))
        setup = f"""
import io
from google.auth.credentials import AnonymousCredentials
from google.cloud import storage
client = storage.Client('test', AnonymousCredentials(), client_options={{'api_endpoint': {server.endpoint!r}}})
blobs = (client.bucket({bucket!r}).blob(blob.name) for blob in client.list_blobs({bucket!r}))
"""
        frame = "pd.concat(pd.read_csv(io.BytesIO(blob.download_as_bytes(checksum=None))) for blob in blobs)"
        settings = {"url": server.url(bucket, "*.csv"), "credentials": server.credentials}
        yield Case("cloud-storage", settings, {"pandas": setup + scripts.pandas(frame)})
