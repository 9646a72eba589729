"""A job's tables, with nothing delivered or acknowledged."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from extractors.runtime.job import Job
from extractors.table.batch import Table
from extractors.table.pipeline import Outcome
from extractors.table.sinks import Target

T = TypeVar("T", bound=Target)


@dataclass
class WrittenTable(Generic[T]):
    """The parts of a stream count as one table."""

    name: str
    outcome: Outcome
    parts: list[T] = field(default_factory=list)


def written_tables(job: Job[Any], new_target: Callable[[], T]) -> list[WrittenTable[T]]:
    """The tables that have rows or, if none has, the first. `job` is a dry one; its logs are left out."""
    tables: dict[str, WrittenTable[T]] = {}
    empty: list[WrittenTable[T]] = []
    table = None
    with job.reading() as items:
        for table in (item for item in items if isinstance(item, Table) and item.kind != "log"):
            outcome = job.write(table, target := new_target())
            outcome.rejects.close()
            if outcome.rows:
                tables.setdefault(table.name, WrittenTable(table.name, outcome)).parts.append(target)
            elif not empty:
                empty.append(WrittenTable(table.name, outcome, [target]))
            if outcome.was_cut:
                break
    job.require_a_result(table)
    job.report_rejects()
    return list(tables.values()) or empty
