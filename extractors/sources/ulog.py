"""A PX4 flight log, as one table for each topic and a journal of its messages."""

from functools import partial
from pathlib import Path

from nominal.experimental.extractor import ManifestExtractorContext, input, manifest_extractor

from extractors.clients.recordings import SUFFIXES, RecordingSettings, read_source
from extractors.formats.options import COMPRESSED_SUFFIXES
from extractors.runtime.declarations import TIMESTAMPS, Invocation, common
from extractors.runtime.source import Source

SOURCE = Source(
    id="ulog",
    title="ULog",
    description="A PX4 flight log, as one table for each topic and a journal of its messages.",
    settings=RecordingSettings,
    read=partial(read_source, "ulog"),
)


@manifest_extractor(**TIMESTAMPS)
@input(
    "source",
    file_suffixes=[*SUFFIXES["ulog"], *COMPRESSED_SUFFIXES],
    default=None,
    description="The ULog file, which may be compressed.",
)
@common(SOURCE)
def convert(ctx: ManifestExtractorContext, *, source: Path | None, job: Invocation) -> None:
    job.publish(ctx, source=source)
