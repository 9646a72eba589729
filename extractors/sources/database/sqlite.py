"""SQLite files: the rows of one table from its pages, and any other query through ADBC."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from decimal import Decimal
from functools import partial
from pathlib import Path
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
from extractors.scratch import scratch_root
from extractors.sources.database import sqlite_records, sqlite_rows
from extractors.sources.database.adbc import ERRORS, Adbc
from extractors.sources.database.engine import CONNECT_SECONDS, Engine, Field, Kind, output_names
from extractors.sources.database.sqlite_pages import Pages
from extractors.sources.database.sqlite_records import Stored
from extractors.sources.database.statement import QUOTED_NAME, STRING, Dialect, Statement
from extractors.table import arrays
from extractors.table.arrays import Ints
from extractors.table.batch import Batch, Chunk

_SAMPLED_ROWS = 1000
_MOST_BATCH_ROWS = 32_768
_IDS_AT_ONCE = 1 << 17
_BATCH_ROWS = "adbc.sqlite.query.batch_rows"
_ROW_ID = "_rowid_"
_BY_ROW_ID = re.compile(r"SCAN (?!.* USING ).*|SEARCH \S+ USING INTEGER PRIMARY KEY \(rowid[<>].*")
_WAL_MODE = b"\2\2"
_REAL_TYPE = re.compile("(?!.*(INT|CHAR|CLOB|TEXT|BLOB)).*(REAL|FLOA|DOUB).*", re.DOTALL)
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
        uri = self._uri(self.address.database)
        # Closing any handle on a file drops the process's locks on it, so this one outlives the connection.
        self._file = cleanup.enter_context(self.run.local_path(self.address.database).resolve().open("rb", 0))
        self._adbc = self._open(uri, cleanup)
        self._encoding: str = self._adbc.fetch("SELECT encoding FROM pragma_encoding")[0][0]
        self._adbc.fetch("SELECT count(*) FROM sqlite_schema")  # the snapshot starts with the first read
        log = Path(f"{self._file.name}-wal")  # if it is empty now, the snapshot keeps all writes out of the file
        is_same_file = os.path.samestat(os.fstat(self._file.fileno()), Path(self._file.name).stat())
        self._held_version = self._version() if is_same_file and not (log.exists() and log.stat().st_size) else None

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
        """No lock holds back a program that copies over the file, and a file that is taken as immutable has none."""
        for chunk in self._chunks(statement, fields):
            if self._held_version and self._held_version != self._version():
                raise SourceUnavailable(f"{self.address} changed while it was being read.")
            yield chunk

    def _version(self) -> tuple[int, int]:
        status = os.fstat(self._file.fileno())
        return status.st_size, status.st_mtime_ns

    def _chunks(self, statement: Statement, fields: Sequence[Field]) -> Iterator[Chunk]:
        query, bound, names = statement.text(), _bound(statement), output_names(fields)
        table, clause = statement.filtered_table or (statement.scanned_table, "")
        root = self._root_page(table) if table and self._held_version and self._encoding == "UTF-8" else None
        choosing = f"SELECT {_ROW_ID} FROM {table} NOT INDEXED {clause}"
        steps = [self._first_step(text, bound) for text in (query, choosing)] if root and clause else []
        is_in_order = all(map(_BY_ROW_ID.fullmatch, steps))  # an index would give the rows in its own
        scans_all = all(step.startswith("SCAN") for step in steps)
        if table and root and is_in_order and (stored := self._stored(table, root, fields, scans_all)):
            yield Batch(dict.fromkeys(names, pa.nulls(0)), 0)
            for wanted in self._row_ids(choosing, bound) if clause else [None]:
                for ids, records in Pages(self._file).records(root, wanted):
                    yield partial(sqlite_records.decode, ids, records, stored)
            return
        sampling = sqlite_rows.sampling(query, len(fields), _SAMPLED_ROWS)
        sample = sqlite_rows.Sample.of(*self._adbc.fetch(sampling, bound)[0])
        rows = min(values.CHUNK_BYTES // sample.row_bytes + 2, _MOST_BATCH_ROWS) + 1  # one for the row of examples
        options = {_BATCH_ROWS: str(rows)}
        with self._adbc.reader(sqlite_rows.selecting(query, sample.types), bound, options) as reader:
            for index, batch in enumerate(reader):
                yield partial(sqlite_rows.decode, batch.slice(0 if index else 1), names, self._encoding)

    def _first_step(self, query: str, bound: Sequence[pa.Array]) -> str:
        return str(self._adbc.fetch(f"EXPLAIN QUERY PLAN {query}", bound)[0][-1])

    def _row_ids(self, query: str, bound: Sequence[pa.Array]) -> Iterator[Ints]:
        with self._adbc.reader(query, bound, {_BATCH_ROWS: str(_IDS_AT_ONCE)}) as reader:
            yield from (arrays.to_numpy(batch.column(0)) for batch in reader if batch.num_rows)

    def can_reread(self, statement: Statement) -> bool:
        table, clause = statement.filtered_table or (statement.scanned_table, "")
        may_vary = re.search(r"\(|current_|\bin\b", clause, re.I)  # as random() does, or a view after IN
        return bool(table and not may_vary and self._root_page(table))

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
        if isinstance(error, PermissionError):
            return AccessDenied, str(error)
        if not isinstance(error, ERRORS):
            return None
        reason = re.sub(r"^.*\[SQLite\] (Failed to \w+( query)?: )?", "", re.split(r"\n[Qq]uery", str(error))[0])
        if "write a readonly database" in reason and Path(f"{self._file.name}-journal").exists():
            return SourceUnavailable, "a writer died in mid-transaction. Open the file once with sqlite3 to undo that"
        return next((kind for words, kind in _BY_WORDS.items() if re.search(words, reason)), RequestRejected), reason

    def _open(self, uri: str, cleanup: ExitStack) -> Adbc:
        adbc = Adbc(adbc_driver_sqlite.connect(uri), cleanup)
        adbc.execute(f"PRAGMA busy_timeout = {CONNECT_SECONDS * 1000}")
        adbc.execute("PRAGMA trusted_schema = OFF")
        adbc.execute(f"PRAGMA temp_store_directory = {self.dialect.quote(scratch_root())}")  # for large sorts
        for name, path in self.settings.attach.items():
            adbc.execute("ATTACH ? AS ?", [arrays.strings([self._uri(path)]), arrays.strings([name])])
        adbc.execute("PRAGMA query_only = ON")
        adbc.execute("BEGIN")
        return adbc

    def _root_page(self, table: str) -> int | None:
        """Of a table of the main file that has row ids."""
        found = self._adbc.fetch(
            "SELECT s.rootpage FROM pragma_table_list(?) t JOIN sqlite_schema s ON s.name = t.name "
            "WHERE t.schema = 'main' AND t.type = 'table' AND s.type = 'table' AND NOT t.wr",
            _named(table),
        )
        return found[0][0] if found and "." not in table else None

    def _stored(self, table: str, root: int, fields: Sequence[Field], scans_all: bool) -> dict[str, Stored] | None:
        """Where each field is in the table's records. None unless the file's pages alone hold its values."""
        columns = self._adbc.fetch(
            "SELECT name, upper(type), pk, coalesce(dflt_value, 'NULL'), hidden FROM pragma_table_xinfo(?)",
            _named(table),
        )
        if any(is_generated or name.lower() == _ROW_ID for name, *_, is_generated in columns):
            return None
        is_indexed = self._adbc.fetch("SELECT 1 FROM pragma_index_list(?) WHERE origin = 'pk'", _named(table))
        stored = {
            name: Stored(place, is_key and not is_indexed, bool(_REAL_TYPE.fullmatch(kind)), default.upper() != "NULL")
            for place, (name, kind, is_key, default, _) in enumerate(columns)
        }
        if not all(field.name == field.alias and field.name in stored for field in fields):
            return None
        wanted = {name: stored[field.name] for name, field in zip(output_names(fields), fields, strict=True)}
        # A row that is older than a column does not store its default. Such rows are short, which one pass can find.
        last_default = max((column.place for column in wanted.values() if column.has_default), default=0)
        if last_default and not scans_all:  # that pass would cost far more than the query
            return None
        blocks = Pages(self._file).records(root) if last_default else ()
        return wanted if all(sqlite_records.all_reach(records, last_default) for _, records in blocks) else None

    def _uri(self, name: str | Path) -> str:
        path = self.run.local_path(name).resolve()
        if not path.is_file():
            raise SourceNotFound(f"There is no SQLite file at {name}.")
        # Reading a database in WAL mode makes files beside it, unless SQLite is told that nothing can change it.
        journals = (Path(f"{path}-{suffix}").exists() for suffix in ("wal", "journal"))
        frozen = not any(journals) and (self.run.hosted or _has_no_room_for_its_log(path))
        return f"{path.as_uri()}?mode=ro{'&immutable=1' if frozen else ''}"


ENGINE = Sqlite


def _has_no_room_for_its_log(path: Path) -> bool:
    """A file in another mode can be locked even on a read-only mount, through which others' writes still show."""
    if not os.statvfs(path).f_flag & os.ST_RDONLY:
        return False
    with path.open("rb") as file:
        return file.read(20)[18:] == _WAL_MODE


def _named(table: str) -> list[pa.Array]:
    return [arrays.strings([table[1:-1] if table[0] in '`"' else table])]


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
