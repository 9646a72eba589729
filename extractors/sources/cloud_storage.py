"""Objects in S3, Google Cloud Storage or Azure Blob Storage."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import ClassVar

from nominal.experimental.extractor import ManifestExtractorContext, input, manifest_extractor, parameter

from extractors.clients.file_sets.bucket_settings import BucketSettings
from extractors.clients.file_sets.files import File, SetSettings
from extractors.clients.file_sets.objects import Bucket
from extractors.clients.file_sets.patterns import OwnFiles
from extractors.clients.file_sets.polling import poll
from extractors.clients.file_sets.reader import SetReader
from extractors.clients.recordings import DBC_DESCRIPTION
from extractors.errors import SourceNotFound
from extractors.runtime.declarations import TIMESTAMPS, Invocation, common
from extractors.runtime.run import Run
from extractors.runtime.settings import StateSettings
from extractors.runtime.source import Checkpoint, Source
from extractors.table.batch import Table


class CloudStorageSettings(SetSettings, StateSettings, BucketSettings):
    identity: ClassVar[tuple[str, ...]] = ("place",)
    spellings: ClassVar[dict[str, str]] = {"object_format": "file_format"}

    @property
    def place(self) -> str:
        return str(self.address)

    @property
    def polls(self) -> bool:
        return bool(self.state_url or self.archive_dir)


def _find(settings: CloudStorageSettings, run: Run) -> tuple[Bucket, Sequence[File]]:
    bucket = Bucket(settings.address, settings, settings, settings.archive_dir, run)
    found = bucket.find(OwnFiles(settings, run), settings.is_prefix)
    if not found and not settings.polls:
        raise SourceNotFound(f"No object matches {settings.address}.")
    return bucket, [file for file in found if file.describes_others or run.shard.owns(file.key)]


def read(settings: CloudStorageSettings, run: Run) -> Iterator[Table | Checkpoint]:
    bucket, files = _find(settings, run)
    yield from poll(files, settings, run, bucket.archive) if settings.polls else SetReader(settings, run).tables(files)


def check(settings: CloudStorageSettings, run: Run) -> str:
    files = _find(settings, run)[1]
    return f"{settings.address} matches {len(files):,} objects of {sum(file.size for file in files):,} bytes."


SOURCE = Source(
    id="cloud-storage",
    title="Cloud storage",
    description="An object, prefix or glob in S3, Google Cloud Storage or Azure Blob Storage, as one table per shape.",
    settings=CloudStorageSettings,
    read=read,
    check=check,
    consumes=lambda settings: bool(settings.archive_dir),
    splittable=True,
)


@manifest_extractor(**TIMESTAMPS)
@parameter(
    "url",
    default=None,
    description="An object, folder or glob: s3://bucket/runs/*.csv, gs://bucket/runs/ or az://container/run.csv.",
)
@parameter("provider", default=None, description="s3, gcs or azure. With BUCKET, this stands for URL.")
@parameter("bucket", default=None, description="The bucket or container, unless URL is set.")
@parameter("object_path", default=None, description="An object, folder or glob in BUCKET. Default: all of it.")
@parameter(
    "archive_dir",
    default=None,
    description="A folder of the bucket that each object moves to once its rows are delivered. Default: none moves.",
)
@input("dbc", file_suffixes=["dbc"], default=None, description=DBC_DESCRIPTION)
@common(SOURCE)
def convert(
    ctx: ManifestExtractorContext,
    *,
    url: str | None,
    provider: str | None,
    bucket: str | None,
    object_path: str | None,
    archive_dir: str | None,
    dbc: Path | None,
    job: Invocation,
) -> None:
    job.publish(ctx, url=url, provider=provider, bucket=bucket, path=object_path, archive_dir=archive_dir, dbc=dbc)
