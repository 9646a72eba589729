"""PostgreSQL, streamed by ADBC with binary COPY."""

import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from datetime import date, datetime
from decimal import Decimal
from functools import partial
from typing import Any

import adbc_driver_manager
import adbc_driver_postgresql
import numpy as np
import pyarrow as pa

from extractors.clients.databases import values
from extractors.clients.ssh import Endpoint
from extractors.errors import (
    AccessDenied,
    ExtractionError,
    InvalidConfig,
    RequestRejected,
    SourceNotFound,
    SourceUnavailable,
    shown,
)
from extractors.sources.database.adbc import ERRORS, Adbc
from extractors.sources.database.engine import CONNECT_SECONDS, Engine, Field, Kind, output_names
from extractors.sources.database.statement import NESTING_COMMENT, QUOTED_NAME, STRING, Dialect, Statement
from extractors.table import arrays
from extractors.table.batch import Batch, Chunk, Column, Syntax, Written

_KINDS = {
    **dict.fromkeys(("int2", "int4", "int8"), Kind.INTEGER),
    **dict.fromkeys(("float4", "float8"), Kind.FLOAT),
    **dict.fromkeys(("text", "varchar", "uuid"), Kind.TEXT),
    **dict.fromkeys(("timestamp", "date"), Kind.LOCAL_TIME),
    "timestamptz": Kind.ZONED_TIME,
    "numeric": Kind.DECIMAL,
}
# The driver flattens nested arrays, and overflows on infinite dates and long intervals, so it sees none of those.
_SELECTED_AS = {
    **dict.fromkeys(("int2", "int4", "int8", "float4", "float8", "bool", "text", "varchar", "bpchar", "bytea"), "{0}"),
    **{name: f"pg_catalog.{name}_send({{0}})" for name in ("timestamp", "timestamptz", "date")},
    **dict.fromkeys(("numeric", "uuid", "json", "jsonb", "interval"), "{0}::text"),
    **dict.fromkeys(("list", "exact list", "record"), "pg_catalog.to_json({0})::text"),
    "money": "{0}::numeric::text",
    "money list": "pg_catalog.to_json({0}::numeric[])::text",
    "oid": "{0}::int8",
}
_AS_PRINTED = "CASE WHEN {0} IS NOT NULL THEN pg_catalog.concat({0}) END"
_DAYS_BEFORE_2000 = 10_957
# These may hold numbers that a list of floats would round, and so may any type that is not built in.
_EXACT_LISTS = ("_numeric", "_json", "_jsonb", "_record", "")
_UNMATCHED_EXPRESSION = ("42803", "42P10")  # in GROUP BY, or in the ORDER BY of a SELECT DISTINCT

_FILE_OPTIONS = ("sslrootcert", "sslcert", "sslkey", "sslcrl")
_HOSTED_OPTIONS = (
    *_FILE_OPTIONS,
    *("sslmode", "sslpassword", "sslsni", "sslnegotiation", "ssl_min_protocol_version", "channel_binding"),
    *("application_name", "connect_timeout", "options", "target_session_attrs", "load_balance_hosts"),
    *("keepalives", "keepalives_idle", "keepalives_interval", "keepalives_count", "tcp_user_timeout"),
)
_NO_FILE = f"{os.devnull}/none"
_NOTHING_AMBIENT = {
    **dict.fromkeys(("passfile", *_FILE_OPTIONS), _NO_FILE),
    "gssencmode": "disable",
    "require_auth": "!gss,!sspi",
}

_BY_STATE: dict[str, type[ExtractionError]] = {
    "42501": AccessDenied,
    "28": AccessDenied,
    **dict.fromkeys(("42P01", "3F000", "3D000"), SourceNotFound),
    **dict.fromkeys(("08", "40", "53", "55P03", "57", "58"), SourceUnavailable),
}
_BY_WORDS: dict[str, type[ExtractionError]] = {
    "authentication|password|pg_hba|permission denied|role .* does not exist|not permitted|certificate": AccessDenied,
    "database .* does not exist": SourceNotFound,
    "invalid (connection option|.* value)": InvalidConfig,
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
        with _without_libpq_variables(self.run.hosted):
            self._adbc = Adbc(adbc_driver_postgresql.connect(self._connection_string(tunnel)), cleanup)
        self._adbc.execute("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
        session = {
            "TimeZone": self.settings.timezone or "UTC",
            "DateStyle": "ISO",
            "IntervalStyle": "iso_8601",
            "extra_float_digits": "3",
            "standard_conforming_strings": "on",
        }
        self._set(session)

    def describe(self, statement: Statement) -> list[Field]:
        query = self._with_values(statement)
        names = self._adbc.schema(f"SELECT * FROM ({query}) q").names
        if not names:
            return []
        # COALESCE with an untyped null gives a domain's base type.
        types = ", ".join(f"pg_typeof(COALESCE(c{index}, NULL))" for index in range(len(names)))
        found = self._adbc.fetch(
            "SELECT CASE WHEN t.typnamespace = 'pg_catalog'::regnamespace THEN t.typname::text ELSE '' END, "
            f"t.typcategory::text FROM (SELECT 1) one LEFT JOIN (SELECT * FROM ({query}) q LIMIT 0) "
            f"{_numbered(len(names))} ON true, unnest(ARRAY[{types}]) WITH ORDINALITY u(type, place) "
            "JOIN pg_catalog.pg_type t ON t.oid = u.type ORDER BY u.place"
        )
        kinds = [_type_name(*row) for row in found]
        return [Field(name, _KINDS.get(kind, Kind.OTHER), kind) for name, kind in zip(names, kinds, strict=True)]

    def rows(self, statement: Statement, fields: Sequence[Field]) -> Iterator[Chunk]:
        selected = (_SELECTED_AS.get(field.type, _AS_PRINTED).format(f"c{n}") for n, field in enumerate(fields))
        sql = f"SELECT {', '.join(selected)} FROM ({self._with_values(statement)}) {_numbered(len(fields))}"
        options = {"adbc.postgresql.batch_size_hint_bytes": str(values.CHUNK_BYTES)}
        with self._adbc.reader(sql, options=options) as reader:
            for batch in reader:
                yield partial(_decode, batch, fields, self.settings.keep_types)

    def cancel(self) -> None:
        self._adbc.connection.cancel()

    def classify(self, error: Exception) -> tuple[type[ExtractionError], str] | None:
        if not isinstance(error, ERRORS):
            return None
        reason = re.split(r"\nLINE \d|\nQuery was:|\. SQLSTATE:", str(error))[0]
        reason = re.sub(r"^(?s:.*?)(ERROR|FATAL): +|^.*\[libpq\] *", "", reason)
        state = getattr(error, "sqlstate", None) or ""
        if state:
            return _BY_STATE.get(state) or _BY_STATE.get(state[:2], RequestRejected), reason
        if "ERROR: " in str(error):  # in mid-result, Arrow's stream interface carries only the text
            passing = re.search("canceling statement|conflict with recovery|out of memory|No space", reason)
            return SourceUnavailable if passing else RequestRejected, reason
        return next((kind for words, kind in _BY_WORDS.items() if re.search(words, reason)), SourceUnavailable), reason

    def _connection_string(self, tunnel: Endpoint | None) -> str:
        address, run = self.address, self.run
        given = dict(address.options)
        for name, value in given.items():
            if run.hosted and name not in _HOSTED_OPTIONS:
                raise AccessDenied(f"A hosted run does not take the option {shown(name)} in URL.")
            if not name.isidentifier():
                raise InvalidConfig(f"URL has the unknown option {shown(name)}.")
            if name in _FILE_OPTIONS and (name, value) != ("sslrootcert", "system"):
                given[name] = str(run.local_path(value))
        keys = {"connect_timeout": str(CONNECT_SECONDS), "application_name": "extractors", "keepalives_idle": "60"}
        keys |= (_NOTHING_AMBIENT if run.hosted else {}) | given
        keys |= {
            "host": ",".join(host for host, _ in address.hosts),
            "port": ",".join(str(port or "") for _, port in address.hosts),
            "user": address.user,
            "password": address.password,
            "dbname": address.database,
            "client_encoding": "UTF8",
        }
        if tunnel:  # the host's name stays, for its certificate
            keys |= {"hostaddr": tunnel.host, "port": str(tunnel.port)}
        escaped = {name: re.sub(r"['\\]", r"\\\g<0>", value) for name, value in keys.items() if value}
        return " ".join(f"{name}='{value}'" for name, value in escaped.items())

    def _with_values(self, statement: Statement) -> str:
        """COPY takes no parameters, and without COPY the driver holds the whole result in memory.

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
        self._adbc.execute("SAVEPOINT typing")
        numbers = list(range(1, len(types) + 1))
        while True:
            text = statement.text(lambda number: f"${numbers[number - 1]}")
            try:
                self._adbc.execute(f"PREPARE extractors({', '.join(types)}) AS {text}")
                break
            except adbc_driver_manager.Error as error:
                untyped = re.search(r"ERROR: .*\$(\d+)", str(error)) if error.sqlstate == "42P18" else None
                if untyped and types[int(untyped[1]) - 1] != "text":
                    types[int(untyped[1]) - 1] = "text"
                elif error.sqlstate in _UNMATCHED_EXPRESSION and numbers != statement.first_places:
                    numbers[:] = statement.first_places
                else:
                    raise
                self._adbc.execute("ROLLBACK TO typing")
        found = self._adbc.fetch(
            "SELECT format_type(type, -1) FROM pg_prepared_statements, unnest(parameter_types) WITH ORDINALITY "
            "u(type, place) WHERE name = 'extractors' ORDER BY place"
        )
        self._adbc.execute("DEALLOCATE extractors")
        return [found[number - 1][0] for number in numbers]

    def _set(self, settings: dict[str, str]) -> None:
        if any("\0" in value for value in settings.values()):
            raise InvalidConfig("A value in PARAMS holds a NUL character, which PostgreSQL's text cannot.")
        pairs = [arrays.strings([_spelled(list(items))]) for items in (settings, settings.values())]
        self._adbc.fetch("SELECT set_config(n, v, true) FROM unnest($1::text[], $2::text[]) u(n, v)", pairs)


ENGINE = PostgreSql


@contextmanager
def _without_libpq_variables(hosted: bool) -> Iterator[None]:
    """libpq cannot be told to ignore them."""
    hidden = {name: os.environ.pop(name) for name in list(os.environ) if hosted and name.startswith("PG")}
    try:
        yield
    finally:
        os.environ.update(hidden)


def _numbered(count: int) -> str:
    return f"q({', '.join(f'c{index}' for index in range(count))})"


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


def _decode(batch: pa.RecordBatch, fields: Sequence[Field], keep_types: bool) -> Batch:
    columns = (_column(array, field.type, keep_types) for array, field in zip(batch.columns, fields, strict=True))
    return Batch(dict(zip(output_names(fields), columns, strict=True)), batch.num_rows)


def _column(array: pa.Array, kind: str, keep_types: bool) -> Column:
    if kind in ("numeric", "money"):
        return values.decimals(array, keep_types)
    if kind == "list":
        return Written(array, Syntax.JSON)
    if kind not in ("timestamp", "timestamptz", "date"):
        return array
    valid = arrays.validity(array)
    sent = arrays.text_bytes(array)[1].view(">i4" if kind == "date" else ">i8")
    ticks = np.zeros(len(array), np.int64)
    ticks[valid] = sent
    ends = np.iinfo(sent.dtype)
    infinite = (ticks == ends.min) | (ticks == ends.max)
    days, clock = (ticks, None) if kind == "date" else np.divmod(ticks, values.DAY_MICROSECONDS)
    finite = values.moments(days + _DAYS_BEFORE_2000, clock, valid & ~infinite, zoned=kind == "timestamptz")
    return values.patched(finite, infinite, np.where(ticks[infinite] < 0, "-infinity", "infinity").tolist())
