"""The entry points of the Python API."""

import os
import threading
from collections.abc import Mapping
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import pyarrow as pa
import pyarrow.compute as pc

from extractors.api.kept import InMemory
from extractors.api.reader import Reader
from extractors.catalog.discovery import all_ids, load
from extractors.errors import AmbiguousInput, InvalidConfig, listed
from extractors.runtime.dry_run import written_tables
from extractors.runtime.environment import Environment
from extractors.runtime.job import Job, guarded
from extractors.runtime.jobfile import read_job_file
from extractors.runtime.spellings import unwrap
from extractors.table import arrays
from extractors.table.layout import TIMESTAMP
from extractors.table.text import as_text

if TYPE_CHECKING:
    import pandas as pd

JobLike: TypeAlias = Mapping[str, Any] | list[Mapping[str, Any]] | str | os.PathLike[str]


def list_types() -> list[str]:
    """The id of every source: built in, installed, or registered in code."""
    return all_ids()


def read_tables(source_id: str, /, **settings: Any) -> dict[str, pa.Table]:
    """Every table of a source by name, in memory. Nothing is acknowledged, and no state is saved."""

    def work() -> dict[str, pa.Table]:
        job = _job(None, source_id, settings, dry=True)
        return {table.name: _joined([part.table() for part in table.parts]) for table in written_tables(job, InMemory)}

    return guarded(work)


def read(source_id: str, /, **settings: Any) -> pa.Table:
    """A source's one table, in memory. Nothing is acknowledged, and no state is saved."""
    tables = read_tables(source_id, **settings)
    if len(tables) > 1:
        raise AmbiguousInput(f"This gives several tables: {listed(tables)}. Use read_tables, or SELECT_COLUMNS.")
    return next(iter(tables.values()), pa.schema([(TIMESTAMP, pa.int64())]).empty_table())


def read_frame(source_id: str, /, **settings: Any) -> "pd.DataFrame":
    """`read` as a DataFrame indexed by UTC time. Unlike in `to_pandas()`, integers with gaps stay exact integers."""
    import pandas as pd

    exact = {pa.int64(): pd.Int64Dtype(), pa.uint64(): pd.UInt64Dtype()}
    table = read(source_id, **settings)
    timed = table.set_column(0, TIMESTAMP, table[0].cast(pa.timestamp("ns", "UTC")))
    return timed.to_pandas(types_mapper=exact.get).set_index(TIMESTAMP)


def create(job: JobLike, /, shutdown_event: threading.Event | None = None, **settings: Any) -> Reader:
    """A reader for a source's id, or a job mapping or file that `settings` override. It connects when first read."""
    if isinstance(job, str) and not Path(job).is_file() and not Path(job).suffix:
        return guarded(lambda: Reader(_job(None, str(job), settings, dry=False), shutdown_event))
    return guarded(lambda: Reader(_job(job, None, settings, dry=False), shutdown_event))


def resolve(job: JobLike) -> tuple[str, dict[str, Any]]:
    """The id that a job mapping or file names, and its settings."""
    named, settings = unwrap(read_job_file(Path(job)) if isinstance(job, str | os.PathLike) else job)
    if named is None:
        raise InvalidConfig("The job names no source. Add `type` to it, with one of the ids of list_types().")
    return named, settings


def _joined(parts: list[pa.Table]) -> pa.Table:
    """Parts are typed one by one. Where they differ, a column is float64 if that changes no value, and else text."""
    for name in dict.fromkeys(name for part in parts for name in part.column_names):
        columns = {n: part[name] for n, part in enumerate(parts) if name in part.column_names}
        if len({column.type for column in columns.values()}) > 1:
            filled = [column for column in columns.values() if column.null_count < len(column)]
            kinds = {column.type for column in filled}
            kind = kinds.pop() if len(kinds) == 1 else pa.float64() if all(map(_fits_float, filled)) else pa.string()
            for n, column in columns.items():
                values = pa.nulls(len(column)) if column.null_count == len(column) else arrays.single(column)
                values = as_text(values) if kind == pa.string() else values.cast(kind)
                field = parts[n].schema.field(name).with_type(kind)
                parts[n] = parts[n].set_column(parts[n].column_names.index(name), field, values)
    return pa.concat_tables(parts, promote_options="default")


def _fits_float(column: pa.ChunkedArray) -> bool:
    if pa.types.is_integer(column.type):
        return all(abs(edge) <= 2**53 for edge in pc.min_max(column).as_py().values())
    return bool(pa.types.is_floating(column.type))


def _plain(value: Any) -> Any:
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _job(job: JobLike | None, source_id: str | None, given: Mapping[str, Any], dry: bool) -> Job[Any]:
    named, settings = (source_id or "", {}) if job is None else resolve(job)
    settings = {name: _plain(value) for name, value in settings.items()}
    plain = {name: _plain(value) for name, value in given.items()}
    config = plain.pop("config", None) if job is None else None
    made = Job(load(named).source, Path(config) if config else settings, plain, Environment(os.environ), dry)
    if made.settings.upload or getattr(made.settings, "copy_to", None):
        raise InvalidConfig("A reader writes no files, so UPLOAD and COPY_TO do not apply. Use convert.run().")
    return made
