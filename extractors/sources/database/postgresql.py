"""PostgreSQL, streamed by binary COPY."""

import json
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from datetime import date, datetime
from decimal import Decimal
from functools import partial
from typing import Any

import psycopg

from extractors.clients.databases.fetching import CANCEL_SECONDS
from extractors.clients.databases.values import block_bytes
from extractors.clients.ssh import Endpoint
from extractors.errors import (
    AccessDenied,
    ExtractionError,
    InvalidConfig,
    RequestRejected,
    SourceNotFound,
    SourceUnavailable,
)
from extractors.sources.database.engine import Engine, Field, Kind
from extractors.sources.database.postgresql_copy import copied
from extractors.sources.database.postgresql_login import log_in
from extractors.sources.database.postgresql_rows import decode, selected
from extractors.sources.database.statement import NESTING_COMMENT, QUOTED_NAME, STRING, Bound, Dialect, Statement
from extractors.table.batch import Chunk

_KINDS = {
    **dict.fromkeys(("int2", "int4", "int8"), Kind.INTEGER),
    **dict.fromkeys(("float4", "float8"), Kind.FLOAT),
    **dict.fromkeys(("text", "varchar", "uuid"), Kind.TEXT),
    **dict.fromkeys(("timestamp", "date"), Kind.LOCAL_TIME),
    "timestamptz": Kind.ZONED_TIME,
    "numeric": Kind.DECIMAL,
}
# These may hold numbers that a list of floats would round, and so may any type that is not built in.
_EXACT_LISTS = ("_numeric", "_json", "_jsonb", "_record", "")
_SAME_ORDER_EACH_TIME = {"synchronize_seqscans": "off", "max_parallel_workers_per_gather": "0"}
_UNMATCHED_EXPRESSION = ("42803", "42P10")  # in GROUP BY, or in the ORDER BY of a SELECT DISTINCT

_SNAPSHOT = "SELECT pg_catalog.txid_current_snapshot()::text"
_WRITERS = (
    "SELECT DISTINCT virtualtransaction FROM pg_catalog.pg_locks WHERE mode = 'RowExclusiveLock' AND "
    "relation >= 16384 AND (database, relation) IN "  # below that are the server's own catalogs
    "(SELECT database, relation FROM pg_catalog.pg_locks WHERE pid = pg_catalog.pg_backend_pid())"
)
_STILL_OPEN = "SELECT pid FROM pg_catalog.pg_locks WHERE virtualtransaction = ANY($1::text[]) LIMIT 1"
_WRITERS_SECONDS, _POLL_SECONDS = 60, 0.05

_BY_STATE: dict[str, type[ExtractionError]] = {
    "42501": AccessDenied,
    "28": AccessDenied,
    **dict.fromkeys(("42P01", "3F000", "3D000"), SourceNotFound),
    **dict.fromkeys(("08", "40", "53", "55P03", "57", "58"), SourceUnavailable),
}
_BY_WORDS: dict[str, type[ExtractionError]] = {
    "authentication|password|pg_hba|permission denied|role .* does not exist|not permitted|certificate": AccessDenied,
    "database .* does not exist": SourceNotFound,
    "invalid (connection option|.* value)|bad value for": InvalidConfig,
}


class PostgreSql(Engine):
    title = "PostgreSQL"
    dialect = Dialect(
        quoted=rf"[eE]'(?:[^'\\]|\\.|'')*+'|{STRING}|{QUOTED_NAME}|\$(?P<tag>(?:[^\W\d]\w*)?)\$.*?\$(?P=tag)\$",
        comment=NESTING_COMMENT,
        own_placeholders=r"\$\d+",
        typed_literals=("interval", "date", "time", "timestamp", "timestamptz"),
        binds_lists=True,
        as_bytes='CAST({} AS text) COLLATE "C"',
        hashed="('x' || left(md5({column}::text), 7))::bit(28)::int % {count}",
    )

    def connect(self, tunnel: Endpoint | None, cleanup: ExitStack) -> None:
        self._connection = cleanup.enter_context(closing(log_in(self.address, tunnel, self.run)))
        self._has_read = False
        self._begin()

    def describe(self, statement: Statement) -> list[Field]:
        columns = self._execute(f"SELECT * FROM ({self._with_values(statement)}) q LIMIT 0").description or []
        found = self._execute(
            "SELECT oid, CASE WHEN typnamespace = 'pg_catalog'::regnamespace THEN typname::text ELSE '' END, "
            "typcategory::text FROM pg_catalog.pg_type WHERE oid = ANY($1::oid[])",
            [column.type_code for column in columns],
        )
        types = {oid: _type_name(name, category) for oid, name, category in found}
        return [Field(c.name, _KINDS.get(types[c.type_code], Kind.OTHER), types[c.type_code]) for c in columns]

    def rows(self, statement: Statement, fields: Sequence[Field]) -> Iterator[Chunk]:
        self._execute("ROLLBACK TO reading" if self._has_read else "SAVEPOINT reading")  # a cancel spoils the rest
        self._has_read = True
        if self.can_reread(statement):
            self._set(_SAME_ORDER_EACH_TIME)
        names = [f"c{index}" for index in range(len(fields))]
        columns = ", ".join(map(selected, names, fields))
        query = f"SELECT {columns} FROM ({self._with_values(statement)}) q({', '.join(names)})"
        for data, starts in copied(self._connection, query, block_bytes(len(fields))):
            yield partial(decode, data, starts, fields, self.settings.keep_types)

    def can_reread(self, statement: Statement) -> bool:
        stored = "SELECT FROM pg_catalog.pg_class WHERE oid = to_regclass($1) AND relkind IN ('r', 'm')"
        return bool(table := statement.scanned_table) and self._execute(stored, table).rowcount > 0

    def settled(self, statement: Statement, column: str) -> Statement | None:
        """A transaction draws its ids before it commits, so only those that are open now can still add lower ones."""
        shape = self._execute(f"SELECT {column} FROM ({self._with_values(statement)}) q LIMIT 0").pgresult
        if not (shape and shape.ftable(0)):  # one that is worked out, as now() is, may outrun any bound
            return None
        fields = self.describe(statement)
        if not self._writers() and not self._renew_snapshot(statement, fields):
            return None
        [(highest,)] = self._execute(f"SELECT max({column})::text FROM ({self._with_values(statement)}) q")
        self._renew_snapshot(statement, fields, after=self._writers())
        return Statement.of(f"{column} <= ", Bound(highest), f" OR {column} IS NULL")

    def cancel(self) -> None:
        self._connection.cancel_safe(timeout=CANCEL_SECONDS)

    def classify(self, error: Exception) -> tuple[type[ExtractionError], str] | None:
        if not isinstance(error, psycopg.Error):
            return None
        if state := error.sqlstate:
            reason = " ".join(filter(None, (error.diag.message_primary, error.diag.message_detail)))
            return _BY_STATE.get(state) or _BY_STATE.get(state[:2], RequestRejected), reason
        refusal = re.search(r"FATAL: +(.*)", str(error))  # of several hosts, one that answered says the most
        reason = refusal[1] if refusal else str(error).partition("\nMultiple connection attempts")[0]
        return next((kind for words, kind in _BY_WORDS.items() if re.search(words, reason)), SourceUnavailable), reason

    def _begin(self) -> None:
        self._execute("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
        session = {
            "TimeZone": self.settings.timezone or "UTC",
            "DateStyle": "ISO",
            "IntervalStyle": "iso_8601",
            "extra_float_digits": "3",
            "standard_conforming_strings": "on",
        }
        self._set(session)

    def _writers(self) -> list[str]:
        """The open transactions that have written to a table which this one has read."""
        return [transaction for (transaction,) in self._execute(_WRITERS)]

    def _renew_snapshot(self, statement: Statement, fields: Sequence[Field], after: Sequence[str] = ()) -> bool:
        """Once those transactions have ended. Returns whether any at all has since the last snapshot."""
        earlier = self._execute(_SNAPSHOT).fetchall()
        self._execute("ROLLBACK")
        deadline = time.monotonic() + _WRITERS_SECONDS
        while after and (still_open := self._execute(_STILL_OPEN, list(after)).fetchone()):
            if time.monotonic() > deadline:
                raise SourceUnavailable(
                    f"PostgreSQL at {self.address}: a transaction (process {still_open[0] or 'none, as it is prepared'}"
                    f") that writes to the table is still open after {_WRITERS_SECONDS} s, and the cursor could pass "
                    "its rows. Run again once it has ended, or set LOOKBACK to find them later instead."
                )
            time.sleep(_POLL_SECONDS)
        self._begin()
        if self.describe(statement) != fields:  # its locks were given up meanwhile
            raise SourceUnavailable(f"PostgreSQL at {self.address}: the columns changed as the run began.")
        return self._execute(_SNAPSHOT).fetchall() != earlier

    def _execute(self, sql: str, *values: Any) -> psycopg.Cursor[Any]:
        """To ask for binary results is to use the protocol in which the server takes only one statement."""
        return self._connection.execute(sql.encode(), values or None, binary=True)

    def _with_values(self, statement: Statement) -> str:
        """COPY takes no parameters, and without COPY each value would become a Python object.

        So each value is bound into a setting of the transaction, which the query reads back as its type.
        """
        given = statement.values
        if not given:
            return statement.text()
        types, places = self._parameter_types(statement), statement.first_places
        spelled = {place: _spelled(given[place - 1], types[place - 1]) for place in places}
        self._set({f"extractors.p{place}": text for place, text in spelled.items()})

        def placeholder(number: int) -> str:
            value = "NULL" if given[number - 1] is None else f"current_setting('extractors.p{places[number - 1]}')"
            return f"CAST({value} AS {types[number - 1]})"

        return statement.text(placeholder)

    def _parameter_types(self, statement: Statement) -> list[str]:
        """Text takes the type that its place asks for, as a quoted literal would."""
        types = list(map(_own_type, statement.values))
        if "unknown" not in types:
            return types
        self._execute("SAVEPOINT typing")
        numbers = list(range(1, len(types) + 1))
        while True:
            text = statement.text(lambda number: f"${numbers[number - 1]}")
            try:
                self._execute(f"PREPARE extractors({', '.join(types)}) AS {text}")
                break
            except psycopg.Error as error:
                untyped = re.search(r"\$(\d+)", str(error)) if error.sqlstate == "42P18" else None
                if untyped and types[int(untyped[1]) - 1] != "text":
                    types[int(untyped[1]) - 1] = "text"
                elif error.sqlstate in _UNMATCHED_EXPRESSION and numbers != statement.first_places:
                    numbers[:] = statement.first_places
                else:
                    raise
                self._execute("ROLLBACK TO typing")
        found = self._execute(
            "SELECT format_type(type, -1) FROM pg_prepared_statements, unnest(parameter_types) WITH ORDINALITY "
            "u(type, place) WHERE name = 'extractors' ORDER BY place"
        ).fetchall()
        self._execute("DEALLOCATE extractors")
        return [found[number - 1][0] for number in numbers]

    def _set(self, settings: dict[str, str]) -> None:
        if any("\0" in value for value in settings.values()):
            raise InvalidConfig("A value in PARAMS holds a NUL character, which PostgreSQL's text cannot.")
        setting = "SELECT set_config(n, v, true) FROM unnest($1::text[], $2::text[]) u(n, v)"
        self._execute(setting, list(settings), list(settings.values()))


ENGINE = PostgreSql


def _type_name(name: str, category: str) -> str:
    """`name` is empty for a type that is not built in."""
    if category == "A":
        return "money list" if name == "_money" else "exact list" if name in _EXACT_LISTS else "list"
    return "record" if category == "C" else name


def _own_type(value: Any) -> str:
    if isinstance(value, bool):
        return "boolean"
    if isinstance(value, int) and abs(value) < 2**63:
        return "integer" if abs(value) < 2**31 else "bigint"
    if isinstance(value, datetime):
        return "timestamptz" if value.tzinfo else "timestamp"
    return "numeric" if isinstance(value, int | float | Decimal) else "date" if isinstance(value, date) else "unknown"


def _spelled(value: Any, type_name: str = "") -> str:
    def item(inner: Any) -> str:
        if inner is None or isinstance(inner, list | tuple):
            return "NULL" if inner is None else _spelled(inner)
        return '"' + re.sub(r'["\\]', r"\\\g<0>", _spelled(inner)) + '"'

    if isinstance(value, Mapping) or (isinstance(value, list | tuple) and type_name in ("json", "jsonb")):
        return json.dumps(value, default=str)
    if isinstance(value, list | tuple):
        return "{" + ",".join(map(item, value)) + "}"
    return rf"\x{value.hex()}" if isinstance(value, bytes) else str(value)
