"""One file to timestamped CSV."""

from pathlib import Path

from nominal.core.container_image import FileOutputFormat
from nominal.experimental.extractor import SingleFileExtractorContext, input, single_file_extractor

from extractors.clients.local_file import SOURCE_DESCRIPTION, FileSettings, read
from extractors.formats.options import FILE_SUFFIXES
from extractors.runtime.declarations import TIMESTAMPS, Invocation, common
from extractors.runtime.source import Source

SOURCE = Source(
    id="file-to-csv",
    title="File to CSV",
    description="One CSV, JSON, Parquet, Excel, XML, YAML or text file, or an archive of them, to CSV.",
    settings=FileSettings,
    read=read,
)


@single_file_extractor(output_format=FileOutputFormat.CSV, **TIMESTAMPS)
@input("source", file_suffixes=FILE_SUFFIXES, default=None, description=SOURCE_DESCRIPTION)
@common(SOURCE)
def convert(ctx: SingleFileExtractorContext, *, source: Path | None, job: Invocation) -> None:
    ctx.set_output(job.write(ctx.output_dir, "csv", source=source))
