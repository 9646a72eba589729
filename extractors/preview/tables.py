"""The tables of a preview."""

import functools
import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import polars as pl

from extractors.preview import statistics
from extractors.runtime.dry_run import WrittenTable, written_tables
from extractors.runtime.job import Job
from extractors.runtime.settings import StopSettings
from extractors.runtime.stopping import handling_signals
from extractors.scratch import scratch_folder

STREAM_RECORDS = 1000
STREAM_SECONDS = 10.0


class Previewed(WrittenTable[Path]):
    def rows(self) -> pl.LazyFrame:
        return pl.concat([pl.scan_parquet(path, glob=False) for path in self.parts], how="diagonal_relaxed")

    @functools.cached_property
    def timing(self) -> statistics.Timing:
        return statistics.timing(self.rows())


@contextmanager
def previewed(job: Job[Any]) -> Iterator[list[Previewed]]:
    """`job` is a dry one."""
    changes: dict[str, Any] = {"on_equal_time": "keep"}  # something to report here, not to stop at or hide
    if isinstance(job.settings, StopSettings):
        changes["max_records"] = job.settings.max_records or STREAM_RECORDS
        changes["max_seconds"] = job.settings.max_seconds or STREAM_SECONDS
    job.settings = job.settings.model_copy(update=changes)
    with scratch_folder() as folder:
        paths = (folder / f"{number}.parquet" for number in itertools.count())
        with handling_signals(job.run, isinstance(job.settings, StopSettings)), job.run.progress.shown(job.source.id):
            tables = written_tables(job, paths.__next__)
        yield [Previewed(table.name, table.outcome, table.parts) for table in tables if table.outcome.rows]
