"""An HDF5 file, as one table for each time vector and the datasets of its length."""

from functools import partial
from pathlib import Path

from nominal.experimental.extractor import ManifestExtractorContext, input, manifest_extractor

from extractors.clients.recordings import SUFFIXES, RecordingSettings, read_source
from extractors.formats.options import COMPRESSED_SUFFIXES
from extractors.runtime.declarations import TIMESTAMPS, Invocation, common
from extractors.runtime.source import Source

SOURCE = Source(
    id="hdf5",
    title="HDF5",
    description="An HDF5 file, as one table for each time vector and the datasets of its length.",
    settings=RecordingSettings,
    read=partial(read_source, "hdf5"),
)


@manifest_extractor(**TIMESTAMPS)
@input(
    "source",
    file_suffixes=[*SUFFIXES["hdf5"], *COMPRESSED_SUFFIXES],
    default=None,
    description="The HDF5 file, which may be compressed.",
)
@common(SOURCE)
def convert(ctx: ManifestExtractorContext, *, source: Path | None, job: Invocation) -> None:
    job.publish(ctx, source=source)
