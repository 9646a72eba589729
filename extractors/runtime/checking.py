"""Trying a job's settings and connection, with no effect on its source."""

from typing import Any

from extractors.errors import listed
from extractors.parallel import close_iterator
from extractors.runtime.job import Job
from extractors.table.batch import Table
from extractors.table.flatten import to_batch


def check_job(job: Job[Any]) -> str:
    """What was found. The job is a dry one."""
    if job.source.check:
        return job.source.check(job.settings, job.run)
    with job.reading() as items:
        for table in (item for item in items if isinstance(item, Table)):
            chunks = iter(table.chunks() if callable(table.chunks) else table.chunks)
            try:
                for batch in map(to_batch, chunks):
                    if batch.rows:
                        return f"{table.name} has rows, with the columns {listed(batch.columns)}."
            finally:
                close_iterator(chunks)
    return "the source answers, and has no rows to read."
