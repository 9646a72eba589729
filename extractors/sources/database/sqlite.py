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
_PLAIN_SCAN = re.compile(r"\s*select\s+(?!distinct\b)(?:\*|\w+(?:\s*,\s*\w+)*)\s+from\s+(\w+|`[^`]+`)\s*", re.I)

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
        names = [base if (base := re.sub(r":\d+$", "", alias)) in aliases else alias for alias in aliases]
        return [Field(name, Kind.ANY, alias=alias) for name, alias in zip(names, aliases, strict=True)]

    def rows(self, statement: Statement, fields: Sequence[Field]) -> Iterator[Chunk]:
        query, bound = statement.text(), _bound(statement)
        [(row_bytes, *seen)] = self._adbc.fetch(sqlite_rows.sampling(query, len(fields), _SAMPLED_ROWS), bound)
        types = list(map(sqlite_rows.usual_type, seen))
        batch_rows = min(values.CHUNK_BYTES // (row_bytes + 4 * len(fields)) + 2, _MOST_BATCH_ROWS)
        options = {"adbc.sqlite.query.batch_rows": str(batch_rows + 1)}
        decode = partial(sqlite_rows.decode, names=output_names(fields), encoding=self._encoding)

        def exactly(adbc: Adbc, query: str) -> Iterator[Chunk]:
            with adbc.reader(sqlite_rows.selecting(query, types), bound, options) as reader:
                for index, batch in enumerate(reader):
                    yield partial(decode, batch.slice(0 if index else 1))

        def stretch(ends: tuple[int, int]) -> list[Chunk]:
            adbc, part = idle.get(), f"{query} WHERE _rowid_ BETWEEN {ends[0]} AND {ends[1]}"
            try:
                hopeful = sqlite_rows.selecting_hopefully(part, types)
                with suppress(*ERRORS), adbc.reader(hopeful, options=options) as reader:
                    [batch, *more] = reader
                    if not more and sqlite_rows.is_as_hoped(batch, types):
                        return [partial(decode, batch.slice(1))]
                return list(exactly(adbc, part))
            finally:
                idle.put(adbc)

        if not (table := self._splittable_table(query)):
            yield from exactly(self._adbc, query)
            return
        with ExitStack() as cleanup:
            idle: SimpleQueue[Adbc] = SimpleQueue()
            for _ in range(worker_count()):
                idle.put(self._open(cleanup))
            for found in cleanup.enter_context(closing(ordered_map(stretch, self._stretches(table, batch_rows)))):
                yield from found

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

    def _splittable_table(self, query: str) -> str | None:
        """The table that a plain scan reads, if several connections would see it alike.

        This connection's lock keeps writers out, unless the file is in WAL mode.
        """
        if not (scan := _PLAIN_SCAN.fullmatch(query)):
            return None
        found = self._adbc.fetch(
            "SELECT 1 FROM pragma_table_list(?) t, pragma_journal_mode j WHERE t.schema = 'main' AND t.type = 'table' "
            "AND NOT t.wr AND j.journal_mode <> 'wal' "
            "AND NOT EXISTS (SELECT 1 FROM pragma_table_xinfo(t.name) c WHERE lower(c.name) = '_rowid_')",
            [arrays.strings([scan[1].strip("`")])],
        )
        return scan[1] if found else None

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
