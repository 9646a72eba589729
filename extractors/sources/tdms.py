"""A National Instruments TDMS file, as one table for each group and clock."""

from functools import partial
from pathlib import Path

from nominal.experimental.extractor import ManifestExtractorContext, input, manifest_extractor

from extractors.clients.recordings import SUFFIXES, RecordingSettings, read_source
from extractors.formats.options import COMPRESSED_SUFFIXES
from extractors.runtime.declarations import TIMESTAMPS, Invocation, common
from extractors.runtime.source import Source

SOURCE = Source(
    id="tdms",
    title="TDMS",
    description="A National Instruments TDMS file, as one table for each group and clock.",
    settings=RecordingSettings,
    read=partial(read_source, "tdms"),
)


@manifest_extractor(**TIMESTAMPS)
@input(
    "source",
    file_suffixes=[*SUFFIXES["tdms"], *COMPRESSED_SUFFIXES],
    default=None,
    description="The TDMS file, which may be compressed.",
)
@common(SOURCE)
def convert(ctx: ManifestExtractorContext, *, source: Path | None, job: Invocation) -> None:
    job.publish(ctx, source=source)
