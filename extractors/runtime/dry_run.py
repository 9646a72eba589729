"""A job's tables in scratch space, with nothing delivered or acknowledged."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from extractors.runtime.job import Job
from extractors.scratch import scratch_folder
from extractors.table.batch import Table
from extractors.table.pipeline import Outcome


@dataclass
class WrittenTable:
    """One table as Parquet files. The parts of a stream count as one table."""

    name: str
    outcome: Outcome
    paths: list[Path] = field(default_factory=list)


@contextmanager
def written_tables(job: Job[Any]) -> Iterator[list[WrittenTable]]:
    """The tables that have rows or, if none has, the first. `job` is a dry one; its logs are left out."""
    tables: dict[str, WrittenTable] = {}
    empty: list[WrittenTable] = []
    table = None
    with scratch_folder() as folder:
        with job.reading() as items:
            for number, table in enumerate(item for item in items if isinstance(item, Table) and item.kind != "log"):
                outcome = job.write(table, path := folder / f"{number}.parquet")
                outcome.rejects.close()
                if outcome.rows:
                    tables.setdefault(table.name, WrittenTable(table.name, outcome)).paths.append(path)
                elif not empty:
                    empty.append(WrittenTable(table.name, outcome, [path]))
                if outcome.was_cut:
                    break
        job.require_a_result(table)
        job.report_rejects()
        yield list(tables.values()) or empty
