"""5,000 small CSV files and 20 large ones, on disk and on MinIO."""

from concurrent.futures import ThreadPoolExecutor

from tests.benchmarks import scripts
from tests.benchmarks.data import made, telemetry, with_text_time
from tests.benchmarks.harness import Case, workload
from tests.support.stores import minio

SMALL = {"files": 5000, "rows": 200}
LARGE = {"files": 20, "rows": 400_000}


def _files(folder, files, rows):
    def write(target):
        target.mkdir(exist_ok=True)
        per_frame = max(1, 500_000 // rows)
        for first in range(0, files, per_frame):
            frame = with_text_time(telemetry(rows * min(per_frame, files - first), seed=first))
            for number, part in enumerate(frame.iter_slices(rows), first):
                part.write_csv(target / f"run-{number:06}.csv")

    return made(folder / "files", write)


def _sizes(kind, scale):
    """There are more of the small files, and the large ones grow."""
    scaled = "files" if kind is SMALL else "rows"
    return kind | {scaled: max(round(kind[scaled] * scale), 2)}


def _dlt(url, credentials=None):
    setup = """
import pyarrow.csv
from dlt.sources.filesystem import filesystem
@dlt.transformer
def rows(items):
    for item in items:
        with item.open() as file:
            yield pyarrow.csv.read_csv(file)
"""
    login = f", credentials={credentials!r}" if credentials else ""
    return scripts.dlt(f"filesystem({url!r}, file_glob='*.csv'{login}) | rows()", setup)


def _on_disk(folder, sizes):
    files = _files(folder, **sizes)
    pattern = f"{files}/*.csv"
    peers = {
        "DuckDB": scripts.duckdb(f"read_csv({pattern!r})"),
        "Polars": scripts.polars(f"pl.scan_csv({pattern!r}, try_parse_dates=True)"),
        "dlt": _dlt(str(files)),
    }
    yield Case("file-set", {"globs": pattern}, peers)


def _on_minio(folder, sizes):
    with minio() as s3:
        bucket = s3.new_bucket()
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda path: s3.put(bucket, path.name, path.read_bytes()), _files(folder, **sizes).iterdir()))
        keys = {"aws_access_key_id": s3.access_key, "aws_secret_access_key": s3.secret}
        options = keys | {"aws_region": "us-east-1", "aws_endpoint_url": s3.endpoint, "aws_allow_http": "true"}
        url = s3.url(bucket, "*.csv")
        peers = {
            "Polars": scripts.polars(f"pl.scan_csv({url!r}, try_parse_dates=True, storage_options={options!r})"),
            "dlt": _dlt(s3.url(bucket), keys | {"endpoint_url": s3.endpoint, "region_name": "us-east-1"}),
        }
        yield Case("cloud-storage", {"url": url, "credentials": s3.credentials}, peers)


@workload("small-files")
def small_files(folder, scale):
    yield from _on_disk(folder, _sizes(SMALL, scale))


@workload("large-files")
def large_files(folder, scale):
    yield from _on_disk(folder, _sizes(LARGE, scale))


@workload("small-objects")
def small_objects(folder, scale):
    yield from _on_minio(folder, _sizes(SMALL, scale))


@workload("large-objects")
def large_objects(folder, scale):
    yield from _on_minio(folder, _sizes(LARGE, scale))
