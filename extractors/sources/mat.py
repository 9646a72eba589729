"""A MAT file of version 4 to 7.3, as one table for each time vector and the variables of its length."""

from functools import partial
from pathlib import Path

from nominal.experimental.extractor import ManifestExtractorContext, input, manifest_extractor

from extractors.clients.recordings import SUFFIXES, RecordingSettings, read_source
from extractors.formats.options import COMPRESSED_SUFFIXES
from extractors.runtime.declarations import TIMESTAMPS, Invocation, common
from extractors.runtime.source import Source

SOURCE = Source(
    id="mat",
    title="MATLAB",
    description="A MAT file of version 4 to 7.3, as one table for each time vector and the variables of its length.",
    settings=RecordingSettings,
    read=partial(read_source, "mat"),
)


@manifest_extractor(**TIMESTAMPS)
@input(
    "source",
    file_suffixes=[*SUFFIXES["mat"], *COMPRESSED_SUFFIXES],
    default=None,
    description="The MAT file, which may be compressed.",
)
@common(SOURCE)
def convert(ctx: ManifestExtractorContext, *, source: Path | None, job: Invocation) -> None:
    job.publish(ctx, source=source)
