"""A dry run into scratch space."""

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import polars as pl

from extractors.preview import statistics
from extractors.runtime.job import Job
from extractors.runtime.settings import StopSettings
from extractors.runtime.stopping import handling_signals
from extractors.scratch import scratch_folder
from extractors.table.batch import Table
from extractors.table.pipeline import Outcome

STREAM_RECORDS = 1000
STREAM_SECONDS = 10.0


@dataclass
class Previewed:
    """One table. The parts of a stream count as one."""

    name: str
    outcome: Outcome
    paths: list[Path] = field(default_factory=list)

    def rows(self) -> pl.LazyFrame:
        return pl.concat([pl.scan_parquet(path, glob=False) for path in self.paths], how="diagonal_relaxed")

    @functools.cached_property
    def timing(self) -> statistics.Timing:
        return statistics.timing(self.rows())


@contextmanager
def previewed(job: Job[Any]) -> Iterator[list[Previewed]]:
    """`job` is a dry one. Its checkpoints are passed over, so nothing is acknowledged."""
    if endless := isinstance(job.settings, StopSettings):
        bounds = {"max_records": STREAM_RECORDS, "max_seconds": STREAM_SECONDS}
        job.settings = job.settings.model_copy(update={k: getattr(job.settings, k) or v for k, v in bounds.items()})
    tables: dict[str, Previewed] = {}
    with scratch_folder() as folder:
        with handling_signals(job.run, endless), job.run.progress.shown(job.source.id), job.reading() as items:
            table = None
            for number, table in enumerate(item for item in items if isinstance(item, Table) and item.kind != "log"):
                # Rows that share a timestamp are something to report here, not to stop at or hide.
                as_read = replace(table, overrides={**table.overrides, "on_equal_time": "keep"})
                outcome = job.write(as_read, path := folder / f"{number}.parquet")
                outcome.rejects.close()
                if outcome.rows:
                    tables.setdefault(table.name, Previewed(table.name, outcome)).paths.append(path)
                if outcome.was_cut:
                    break
        job.require_a_result(table)
        yield list(tables.values())
