"""SQLite files, through ADBC."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from decimal import Decimal
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from typing import Any

import adbc_driver_sqlite
import numpy as np
import pyarrow as pa

from extractors.clients.databases import values
from extractors.clients.ssh import Endpoint
from extractors.errors import (
    AccessDenied,
    AmbiguousInput,
    ExtractionError,
    InvalidConfig,
    MalformedInput,
    NoData,
    OutputFailed,
    RequestRejected,
    SourceNotFound,
    SourceUnavailable,
    listed,
)
from extractors.parallel import ordered_map, worker_count
from extractors.scratch import scratch_root
from extractors.sources.database import sqlite_rows
from extractors.sources.database.adbc import ERRORS, Adbc
from extractors.sources.database.engine import CONNECT_SECONDS, Engine, Field, Kind, output_names
from extractors.sources.database.statement import QUOTED_NAME, STRING, Dialect, Statement
from extractors.table import arrays
from extractors.table.batch import Chunk

_SAMPLED_ROWS = 1000
_MOST_BATCH_ROWS = 32_768
_ISO_TIME = "[0-9][0-9][0-9][0-9]-[0-9][0-9]-[0-9][0-9]*"

_BY_WORDS: dict[str, type[ExtractionError]] = {
    "no such table": SourceNotFound,
    "not a database|malformed database|image is malformed": MalformedInput,
    "is locked|is busy|disk I/O": SourceUnavailable,
    "unable to open": AccessDenied,
    "disk is full": OutputFailed,
}


class Sqlite(Engine):
    title = "SQLite"
    dialect = Dialect(
        quoted=rf"{STRING}|{QUOTED_NAME}|`(?:[^`]|``)*+`|\[[^\]]*\]",
        quotes="``",  # a name in double quotes that matches nothing would be taken for a string
        own_placeholders=r"\?\d*|[:@$]\w+",
        as_bytes="+{} COLLATE BINARY",
    )

    def connect(self, tunnel: Endpoint | None, cleanup: ExitStack) -> None:
        self._adbc = self._open(cleanup)
        self._encoding: str = self._adbc.fetch("SELECT encoding FROM pragma_encoding")[0][0]
        self._adbc.fetch("SELECT count(*) FROM sqlite_schema")  # the snapshot starts with the first read

    def default_table(self) -> str:
        found = self._adbc.fetch(
            "SELECT name FROM pragma_table_list WHERE schema = 'main' AND type IN ('table', 'virtual') "
            "AND substr(name, 1, 7) <> 'sqlite_' ORDER BY name"
        )
        if not found:
            raise NoData(f"{self.address} holds no tables.")
        if len(found) > 1:
            raise AmbiguousInput(
                f"{self.address} has the tables {listed(name for (name,) in found)}. Set TABLE or QUERY."
            )
        return '"' + str(found[0][0]).replace('"', '""') + '"'

    def describe(self, statement: Statement) -> list[Field]:
        with self._adbc.reader(f"SELECT * FROM ({statement.text()}) LIMIT 0", _bound(statement)) as reader:
            aliases = reader.schema.names
        taken = {alias.lower() for alias in aliases}
        names = [base if (base := re.sub(r":\d+$", "", alias)).lower() in taken else alias for alias in aliases]
        return [Field(name, Kind.ANY, alias=alias) for name, alias in zip(names, aliases, strict=True)]

    def rows(self, statement: Statement, fields: Sequence[Field]) -> Iterator[Chunk]:
        query, bound = statement.text(), _bound(statement)
        decode = partial(sqlite_rows.decode, names=output_names(fields), encoding=self._encoding)

        def sampled(query: str, rows: int) -> sqlite_rows.Sample:
            return sqlite_rows.Sample.of(*self._adbc.fetch(sqlite_rows.sampling(query, len(fields), rows), bound)[0])

        def exactly(query: str, sample: sqlite_rows.Sample) -> Iterator[Chunk]:
            with self._adbc.reader(sqlite_rows.selecting(query, sample.types), bound, _in_batches(sample)) as reader:
                for index, batch in enumerate(reader):
                    yield partial(decode, batch.slice(0 if index else 1))

        def hopefully(part: str) -> tuple[str, pa.RecordBatch | None]:
            adbc, hope = idle.get(), latest
            try:
                hopeful = sqlite_rows.selecting_hopefully(part, hope.types, first.longest_hoped)
                with suppress(*ERRORS), adbc.reader(hopeful, options=_in_batches(first)) as reader:
                    [batch, *more] = reader
                    if not more and sqlite_rows.is_as_hoped(batch, hope.types):
                        return part, batch.slice(1)
                return part, None
            finally:
                idle.put(adbc)

        first = latest = sampled(query, _SAMPLED_ROWS)
        if not (table := statement.scanned_table) or not self.can_reread(table):
            yield from exactly(query, first)
            return
        parts = (f"{query} WHERE _rowid_ BETWEEN {a} AND {b}" for a, b in self._stretches(table, _batch_rows(first)))
        idle: SimpleQueue[Adbc] = SimpleQueue()
        with ExitStack() as cleanup:
            # This connection's lock keeps writers out, so that others see the same rows. Not so in WAL mode.
            if self._adbc.fetch("SELECT journal_mode FROM pragma_journal_mode") == [("wal",)]:
                idle.put(self._adbc)
                results: Iterator[tuple[str, pa.RecordBatch | None]] = map(hopefully, parts)
            else:
                for _ in range(worker_count()):
                    idle.put(self._open(cleanup))
                results = cleanup.enter_context(closing(ordered_map(hopefully, parts)))
            for part, batch in results:
                if batch is None:
                    latest = sampled(part, _MOST_BATCH_ROWS)
                    yield from exactly(part, latest)
                else:
                    yield partial(decode, batch)

    def can_reread(self, table: str) -> bool:
        """True of a table of the main file that has row ids."""
        found = self._adbc.fetch(
            "SELECT 1 FROM pragma_table_list(?) t WHERE t.schema = 'main' AND t.type = 'table' AND NOT t.wr "
            "AND NOT EXISTS (SELECT 1 FROM pragma_table_xinfo(t.name) c WHERE lower(c.name) = '_rowid_')",
            [arrays.strings([table.strip('`"')])],
        )
        return bool(found) and "." not in table

    def sorts_as_the_cursor(self, statement: Statement, column: str, kind: Kind) -> bool:
        """True of numbers, and of ISO 8601 times that are all spelled alike and have the same offset."""
        spelling = (
            f"CASE WHEN typeof({column}) IN ('integer', 'real') THEN 'number' "
            f"WHEN typeof({column}) = 'text' AND {column} GLOB '{_ISO_TIME}' "
            f"THEN length({column}) || substr({column}, 11, 1) || ltrim(substr({column}, 12), ':.0123456789') "
            "ELSE 'other' END"
        )
        found = self._adbc.fetch(
            f"SELECT DISTINCT {spelling} FROM ({statement.text()}) q WHERE {column} IS NOT NULL LIMIT 2",
            _bound(statement),
        )
        return len(found) < 2 and ("other",) not in found

    def cancel(self) -> None:
        """The driver has no way to."""

    def classify(self, error: Exception) -> tuple[type[ExtractionError], str] | None:
        if not isinstance(error, ERRORS):
            return None
        reason = re.sub(r"^.*\[SQLite\] (Failed to \w+( query)?: )?", "", re.split(r"\n[Qq]uery", str(error))[0])
        return next((kind for words, kind in _BY_WORDS.items() if re.search(words, reason)), RequestRejected), reason

    def _open(self, cleanup: ExitStack) -> Adbc:
        adbc = Adbc(adbc_driver_sqlite.connect(self._uri(self.address.database)), cleanup)
        adbc.execute(f"PRAGMA busy_timeout = {CONNECT_SECONDS * 1000}")
        adbc.execute("PRAGMA trusted_schema = OFF")
        adbc.execute(f"PRAGMA temp_store_directory = {self.dialect.quote(scratch_root())}")  # for large sorts
        for name, path in self.settings.attach.items():
            adbc.execute("ATTACH ? AS ?", [arrays.strings([self._uri(path)]), arrays.strings([name])])
        adbc.execute("PRAGMA query_only = ON")
        adbc.execute("BEGIN")
        return adbc

    def _stretches(self, table: str, rows: int) -> Iterator[tuple[int, int]]:
        """The first and last row ids of each run of so many rows."""
        first, following = -(2**63), f"SELECT _rowid_ FROM {table} WHERE _rowid_ >= ? ORDER BY 1 LIMIT 1 OFFSET {rows}"
        while found := self._adbc.fetch(following, [arrays.from_numpy(np.array([first]))]):
            yield first, found[0][0] - 1
            first = found[0][0]
        yield first, 2**63 - 1

    def _uri(self, name: str | Path) -> str:
        path = self.run.local_path(name).resolve()
        if not path.is_file():
            raise SourceNotFound(f"There is no SQLite file at {name}.")
        # Reading a database in WAL mode makes files beside it, unless SQLite is told that nothing can change it.
        journals = (Path(f"{path}-{suffix}").exists() for suffix in ("wal", "journal"))
        frozen = not any(journals) and (self.run.hosted or bool(os.statvfs(path).f_flag & os.ST_RDONLY))
        return f"{path.as_uri()}?mode=ro{'&immutable=1' if frozen else ''}"


ENGINE = Sqlite


def _batch_rows(sample: sqlite_rows.Sample) -> int:
    return min(values.CHUNK_BYTES // sample.row_bytes + 2, _MOST_BATCH_ROWS)


def _in_batches(sample: sqlite_rows.Sample) -> dict[str, str]:
    return {"adbc.sqlite.query.batch_rows": str(_batch_rows(sample) + 1)}  # one more for the row of examples


def _bound(statement: Statement) -> list[pa.Array]:
    def single(value: Any) -> pa.Array:
        if isinstance(value, int) and not -(2**63) <= value < 2**63:
            raise InvalidConfig(f"{value} in PARAMS is past SQLite's integers. Quote it to compare it as text.")
        if isinstance(value, int | float | Decimal):
            return arrays.from_numpy(np.array([value], np.int64 if isinstance(value, int) else np.float64))
        if isinstance(value, bytes):
            return arrays.from_offsets(np.array([0, len(value)], np.int32), value).view(pa.binary())
        return arrays.strings([None if value is None else str(value)])

    return list(map(single, statement.values))
