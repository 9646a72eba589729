"""One local file as one table."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import ClassVar

from extractors.formats.files import read_path
from extractors.formats.options import FormatOptions
from extractors.formats.stream import table_name
from extractors.runtime.run import Run
from extractors.runtime.settings import Settings
from extractors.table.batch import Table

SOURCE_DESCRIPTION = (
    "The file to read: CSV, JSON, JSON Lines, Parquet, Excel, XML, YAML or text, which may be compressed; or a zip or "
    "tar whose members make one table."
)


class FileSettings(Settings, FormatOptions):
    spellings: ClassVar[dict[str, str]] = {"path": "source", "file_path": "source"}

    source: Path


def read(settings: FileSettings, run: Run) -> Iterator[Table]:
    path = run.local_path(settings.source)
    chunks = partial(read_path, path, settings, run.progress.update)
    # Beside its input, `run.xlsx` becomes `run.xlsx.csv`, because a `run.csv` there is likely someone's raw data.
    name = path.name if run.output_dir == path.resolve().parent else table_name(path.name)
    yield Table(name, chunks if path.is_file() else chunks(), restartable=True)
