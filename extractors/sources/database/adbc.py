"""ADBC connections, through the low-level API, because its DB-API layer imports pandas."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from typing import Any

import adbc_driver_manager as manager
import pyarrow as pa

ERRORS = (manager.Error, OSError, pa.ArrowException)
"""A failure in mid-result comes through Arrow, as one of its own."""


class Adbc:
    def __init__(self, database: manager.AdbcDatabase, cleanup: ExitStack) -> None:
        cleanup.callback(database.close)
        self.connection = cleanup.enter_context(closing(manager.AdbcConnection(database)))

    def execute(self, sql: str, values: Sequence[pa.Array] = ()) -> None:
        with self._statement(sql, values) as statement:
            statement.execute_update()

    @contextmanager
    def reader(
        self, sql: str, values: Sequence[pa.Array] = (), options: Mapping[str, str] | None = None
    ) -> Iterator[pa.RecordBatchReader]:
        with self._statement(sql, values) as statement:
            statement.set_options(**options or {})
            with pa.RecordBatchReader.from_stream(statement.execute_query()[0]) as reader:
                yield reader

    def fetch(self, sql: str, values: Sequence[pa.Array] = ()) -> list[tuple[Any, ...]]:
        with self.reader(sql, values) as reader:
            return list(zip(*(column.to_pylist() for column in reader.read_all().columns), strict=True))

    @contextmanager
    def _statement(self, sql: str, values: Sequence[pa.Array]) -> Iterator[manager.AdbcStatement]:
        """Each of `values` is an array of one."""
        with closing(manager.AdbcStatement(self.connection)) as statement:
            statement.set_sql_query(sql)
            if values:
                statement.bind(pa.RecordBatch.from_arrays(list(values), [str(n) for n in range(len(values))]))
            yield statement
