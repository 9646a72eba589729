"""A BLF, ASC, candump or TRC log, as one table for each message of a DBC, or as raw frames."""

from functools import partial
from pathlib import Path

from nominal.experimental.extractor import ManifestExtractorContext, input, manifest_extractor

from extractors.clients.recordings import DBC_DESCRIPTION, SUFFIXES, BusSettings, read_source
from extractors.formats.options import COMPRESSED_SUFFIXES
from extractors.runtime.declarations import TIMESTAMPS, Invocation, common
from extractors.runtime.source import Source

SOURCE = Source(
    id="can",
    title="CAN log",
    description="A BLF, ASC, candump or TRC log, as one table for each message of a DBC, or as raw frames.",
    settings=BusSettings,
    read=partial(read_source, "can"),
)


@manifest_extractor(**TIMESTAMPS)
@input(
    "source",
    file_suffixes=[*SUFFIXES["can"], *COMPRESSED_SUFFIXES],
    default=None,
    description="The BLF, ASC, candump or TRC log, which may be compressed.",
)
@input("dbc", file_suffixes=["dbc"], default=None, description=DBC_DESCRIPTION)
@common(SOURCE)
def convert(ctx: ManifestExtractorContext, *, source: Path | None, dbc: Path | None, job: Invocation) -> None:
    job.publish(ctx, source=source, dbc=dbc)
