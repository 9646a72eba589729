"""Local files, URLs and objects together, or one uploaded file or archive."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path

from nominal.experimental.extractor import ManifestExtractorContext, input, manifest_extractor, parameter

from extractors.clients.file_sets import local, remote
from extractors.clients.file_sets.files import File
from extractors.clients.file_sets.objects import Bucket
from extractors.clients.file_sets.patterns import OwnFiles
from extractors.clients.file_sets.polling import poll
from extractors.clients.file_sets.reader import SetReader
from extractors.clients.recordings import DBC_DESCRIPTION, SUFFIXES
from extractors.errors import SourceNotFound, shown
from extractors.formats.options import FILE_SUFFIXES
from extractors.runtime.declarations import TIMESTAMPS, Invocation, common
from extractors.runtime.run import Run
from extractors.runtime.source import Checkpoint, Source
from extractors.scratch import scratch_folder
from extractors.sources.file_set.settings import FileSetSettings, LocalPlace, RemotePlace
from extractors.table.batch import Table


def read(settings: FileSetSettings, run: Run) -> Iterator[Table | Checkpoint]:
    own, disk = OwnFiles(settings, run), local.Disk(settings)
    files: dict[str, File] = {}  # a file that two globs match is read once
    buckets: list[Bucket] = []

    def add(found: Sequence[File]) -> None:
        for file in found:
            files.setdefault(file.key, file)

    def archive(delivered: Sequence[File]) -> None:
        for bucket in buckets:
            bucket.archive(delivered)

    with ExitStack() as cleanup:
        for place in settings.places:
            if isinstance(place, LocalPlace):
                for text in place.globs:
                    if not (found := local.find(text, disk, own, run)):
                        raise SourceNotFound(f"No file matches {shown(text, 300)}.")
                    add(found)
            elif isinstance(place, RemotePlace):
                add(remote.fetch(place.urls, place, settings, cleanup.enter_context(scratch_folder()), run))
            else:
                options = settings.model_copy(update={"file_format": place.object_format or settings.file_format})
                buckets.append(Bucket(place.address, place, options, place.archive_dir, run))
                if not (found := buckets[-1].find(own, place.is_prefix)) and not (
                    place.archive_dir or settings.state_url
                ):
                    raise SourceNotFound(f"No object matches {place.address}.")
                add(found)
        share = [file for file in files.values() if _is_ours(file, disk, run)]
        if settings.state_url or settings.archives:
            yield from poll(share, settings, run, archive)
        else:
            yield from SetReader(settings, run).tables(share)


def _is_ours(file: File, disk: local.Disk, run: Run) -> bool:
    """A folder may be mounted elsewhere on each machine. Other shares' URLs were never fetched."""
    if run.shard.count == 1 or file.describes_others or not (file.origin is disk or isinstance(file.origin, Bucket)):
        return True
    return run.shard.owns(file.name if file.origin is disk else file.key)


SOURCE = Source(
    id="file-set",
    title="File set",
    description="Local globs, URLs and object-store prefixes, or one file or archive, as one table per shape.",
    settings=FileSetSettings,
    read=read,
    consumes=lambda settings: settings.archives,
    splittable=True,
)


@manifest_extractor(**TIMESTAMPS)
@input(
    "source",
    file_suffixes=list(dict.fromkeys([*FILE_SUFFIXES, *(suffix for kind in SUFFIXES.values() for suffix in kind)])),
    default=None,
    description="One data file, workbook or instrument recording, or a zip or tar of any of them.",
)
@input("dbc", file_suffixes=["dbc"], default=None, description=DBC_DESCRIPTION)
@parameter(
    "globs",
    default=None,
    description='A local file, folder or glob such as runs/**/*.csv, or a JSON list of them: ["a/*.csv", "b/*.json"].',
)
@common(SOURCE)
def convert(
    ctx: ManifestExtractorContext, *, source: Path | None, dbc: Path | None, globs: str | None, job: Invocation
) -> None:
    job.publish(ctx, source=source, dbc=dbc, globs=globs)
