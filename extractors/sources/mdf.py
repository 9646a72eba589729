"""An ASAM MDF 3 or 4 measurement, as one table for each channel group or CAN message."""

from functools import partial
from pathlib import Path

from nominal.experimental.extractor import ManifestExtractorContext, input, manifest_extractor

from extractors.clients.recordings import DBC_DESCRIPTION, SUFFIXES, BusSettings, read_source
from extractors.formats.options import COMPRESSED_SUFFIXES
from extractors.runtime.declarations import TIMESTAMPS, Invocation, common
from extractors.runtime.source import Source

SOURCE = Source(
    id="mdf",
    title="MDF",
    description="An ASAM MDF 3 or 4 measurement, as one table for each channel group or CAN message.",
    settings=BusSettings,
    read=partial(read_source, "mdf"),
)


@manifest_extractor(**TIMESTAMPS)
@input(
    "source",
    file_suffixes=[*SUFFIXES["mdf"], *COMPRESSED_SUFFIXES],
    default=None,
    description="The MDF 3 or 4 file, which may be compressed.",
)
@input("dbc", file_suffixes=["dbc"], default=None, description=DBC_DESCRIPTION)
@common(SOURCE)
def convert(ctx: ManifestExtractorContext, *, source: Path | None, dbc: Path | None, job: Invocation) -> None:
    job.publish(ctx, source=source, dbc=dbc)
