"""Local files, URLs and objects together, or one uploaded file or archive."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path

from nominal.experimental.extractor import ManifestExtractorContext, input, manifest_extractor, parameter

from extractors.clients.file_sets import local, remote
from extractors.clients.file_sets.files import File, FileList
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
    buckets: list[Bucket] = []

    def archive(delivered: Sequence[File]) -> None:
        for bucket in buckets:
            bucket.archive(delivered)

    def found(cleanup: ExitStack) -> Iterator[File]:
        for place in settings.places:
            if isinstance(place, LocalPlace):
                for text in place.globs:
                    yield from _some(local.find(text, disk, own, run), f"No file matches {shown(text, 300)}.")
            elif isinstance(place, RemotePlace):
                yield from remote.fetch(place.urls, place, settings, cleanup.enter_context(scratch_folder()), run)
            else:
                options = settings.model_copy(update={"file_format": place.object_format or settings.file_format})
                buckets.append(Bucket(place.address, place, options, place.archive_dir, run))
                objects = buckets[-1].find(own, place.is_prefix)
                is_polled = place.archive_dir or settings.state_url
                yield from objects if is_polled else _some(objects, f"No object matches {place.address}.")

    with ExitStack() as cleanup:
        is_one_search = len(settings.places) == len(settings.local_globs) == 1
        files = found(cleanup) if is_one_search else _each_once(found(cleanup))
        share = FileList(files if run.shard.count == 1 else (file for file in files if _is_ours(file, disk, run)))
        if settings.state_url or settings.archives:
            yield from poll(share, settings, run, archive)
        else:
            yield from SetReader(settings, run).tables(share)


def _some(files: Iterable[File], complaint: str) -> Iterator[File]:
    rest = iter(files)
    if (first := next(rest, None)) is None:
        raise SourceNotFound(complaint)
    return itertools.chain([first], rest)


def _each_once(files: Iterable[File]) -> Iterator[File]:
    keys = set[str]()
    for file in files:
        if file.key not in keys:
            keys.add(file.key)
            yield file


def _is_ours(file: File, disk: local.Disk, run: Run) -> bool:
    """A folder may be mounted elsewhere on each machine. Other shares' URLs were never fetched."""
    if file.describes_others or not (file.origin is disk or isinstance(file.origin, Bucket)):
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
