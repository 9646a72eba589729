"""SQL Server, through the Arrow fetches of Microsoft's driver."""

import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from datetime import date, datetime
from decimal import Decimal
from functools import partial
from typing import Any

import mssql_python

from extractors.clients.databases.values import CHUNK_BYTES
from extractors.clients.ssh import Endpoint
from extractors.errors import (
    AccessDenied,
    ExtractionError,
    InvalidConfig,
    RequestRejected,
    SourceNotFound,
    SourceUnavailable,
)
from extractors.sources.database.address import Address
from extractors.sources.database.engine import CONNECT_SECONDS, Engine, Field, Kind, without_zone
from extractors.sources.database.printed import MOST_BATCH_ROWS, decode
from extractors.sources.database.statement import (
    BRACKETED_NAME,
    NESTING_COMMENT,
    QUOTED_NAME,
    STRING,
    Dialect,
    Statement,
)
from extractors.table.batch import Chunk

_KINDS = {
    **dict.fromkeys(("tinyint", "smallint", "int", "bigint"), Kind.INTEGER),
    **dict.fromkeys(("decimal", "numeric", "money", "smallmoney"), Kind.DECIMAL),
    **dict.fromkeys(("real", "float"), Kind.FLOAT),
    **dict.fromkeys(("date", "datetime", "datetime2", "smalldatetime"), Kind.LOCAL_TIME),
    "datetimeoffset": Kind.ZONED_TIME,
}
# The driver keeps six of a time's seven digits, and reads narrow text in the client's code page.
# Only implicit conversions can be asked for, which xml, json and the spatial types do not have.
_SENT_AS = {
    **dict.fromkeys(("datetime2", "datetimeoffset", "time"), "nvarchar(40)"),
    **dict.fromkeys(("text", "vector"), "nvarchar(max)"),
    **dict.fromkeys(("money", "smallmoney"), "decimal(19,4)"),
    "timestamp": "binary(8)",  # a row version
}
# The driver sends ASCII text as varchar, which the system's procedures refuse. Row counts would pass for results.
_GIVEN = "SET NOCOUNT ON; DECLARE @text nvarchar(max) = ?, @declared nvarchar(max) = ?;"
# All are reserved, so none can be a bare name.
_STATEMENT_WORDS = (
    "insert|update|delete|into|truncate|writetext|updatetext|create|alter|drop|trigger|grant|revoke|deny|exec|execute|"
    "begin|commit|rollback|save|set|setuser|use|declare|backup|restore|dbcc|kill|shutdown|reconfigure|checkpoint"
)
_FIRST_BATCH_ROWS = 16
_OPTIONS = (
    *("encrypt", "trustservercertificate", "hostnameincertificate", "servercertificate", "multisubnetfailover"),
    *("authentication", "trusted_connection", "applicationintent", "ipaddresspreference", "driver"),
)
_BY_WORDS: dict[str, type[ExtractionError]] = {
    "cannot open database|invalid object name": SourceNotFound,
    "login failed|permission was denied|certificate": AccessDenied,
    "timeout|communication link|tcp provider|deadlock|not currently available|unable to establish": SourceUnavailable,
    "connection string": InvalidConfig,
}


class SqlServer(Engine):
    title = "SQL Server"
    dialect = Dialect(
        quoted=f"{STRING}|{QUOTED_NAME}|{BRACKETED_NAME}",
        comment=NESTING_COMMENT,
        quotes="[]",
        first_words=("select", "with"),
        statement_words=_STATEMENT_WORDS,
        hashed="CAST(SUBSTRING(HASHBYTES('SHA2_256', CONVERT(nvarchar(4000), {column}, 126)), 1, 3) AS int) % {count}",
    )

    def connect(self, tunnel: Endpoint | None, cleanup: ExitStack) -> None:
        self.address.require_options_among(_OPTIONS)
        options = dict(self.address.options)
        has_own_login = options.get("authentication", "sqlpassword").lower() == "sqlpassword" and self.address.user
        if self.run.hosted and ("trusted_connection" in options or not has_own_login):
            raise AccessDenied("A hosted run logs in to SQL Server only with the user and password given to it.")
        if "servercertificate" in options:
            options["servercertificate"] = str(self.run.local_path(options["servercertificate"]))
        # Nothing is ever committed, which is as near to read-only as this engine comes.
        connection = mssql_python.connect(
            connection_string(self.address, options, tunnel),
            autocommit=True,
            attrs_before={mssql_python.SQL_ATTR_LOGIN_TIMEOUT: CONNECT_SECONDS},
        )
        cleanup.callback(_quietly, connection.close)
        self._cursor = connection.cursor()
        self._cursor.execute(
            "IF EXISTS (SELECT 1 FROM sys.databases WHERE database_id = DB_ID() AND snapshot_isolation_state = 1) "
            "SET TRANSACTION ISOLATION LEVEL SNAPSHOT"
        )
        connection.autocommit = False
        cleanup.callback(_quietly, connection.rollback)

    def nested(self, statement: Statement) -> Statement | None:
        return None if re.search(r"^with\b|\b(order by|option|for (xml|json))\b", statement.outline) else statement

    def describe(self, statement: Statement) -> list[Field]:
        self._cursor.execute(f"{_GIVEN} EXEC sp_describe_first_result_set @text, @declared", _parameterized(statement))
        return list(map(field_of, self._cursor.fetchall()))

    def rows(self, statement: Statement, fields: Sequence[Field]) -> Iterator[Chunk]:
        self._cursor.execute(*call(statement, fields))
        printed = [_base(field.type) in ("datetime2", "datetimeoffset", "time") for field in fields]
        rows = _FIRST_BATCH_ROWS
        while (batch := self._cursor.arrow_batch(rows)).num_rows:
            yield partial(decode, batch, fields, printed, self.settings.keep_types)
            rows = min(rows * 2, MOST_BATCH_ROWS) if batch.nbytes < CHUNK_BYTES else max(rows // 2, 1)
        if self._cursor.nextset():  # which also raises an error that came after the last row
            raise RequestRejected("QUERY holds more than one statement. Give one SELECT.")

    def cancel(self) -> None:
        self._cursor.cancel()

    def classify(self, error: Exception) -> tuple[type[ExtractionError], str] | None:
        if type(error) is RuntimeError:  # from the driver's compiled part, which fetches long values piece by piece
            return RequestRejected if "nsupported" in str(error) else SourceUnavailable, str(error)
        if not type(error).__module__.startswith("mssql_python"):
            return None
        reason = re.sub(r"\[(Microsoft|ODBC[^\]]*|SQL Server)\]", "", getattr(error, "ddbc_error", "") or str(error))
        otherwise = SourceUnavailable if (getattr(error, "sqlstate", "") or "").startswith("08") else RequestRejected
        return next((kind for words, kind in _BY_WORDS.items() if re.search(words, reason, re.I)), otherwise), reason


ENGINE = SqlServer


def connection_string(address: Address, options: dict[str, str], tunnel: Endpoint | None) -> str:
    named_instance = "\\" in address.host and not address.hosts[0][1]
    host, port = tunnel or (address.host, address.port)
    keys = {
        "server": host if named_instance and not tunnel else f"tcp:{host},{port}",
        "database": address.database,
        "uid": address.user,
        "pwd": address.password,
        "applicationintent": "ReadOnly",
        "hostnameincertificate": address.host if tunnel else "",
        **{name: value for name, value in options.items() if name != "driver"},  # the package brings its own
    }
    return ";".join(f"{name}={{{value.replace('}', '}}')}}}" for name, value in keys.items() if value)


def field_of(row: Any) -> Field:
    name = row.system_type_name or SqlServer.dialect.quote(row.user_type_name)  # a CLR type has only the latter
    return Field(row.name or "", _KINDS.get(_base(name), Kind.OTHER), name)


def call(statement: Statement, fields: Sequence[Field]) -> tuple[str, list[Any]]:
    """WITH RESULT SETS converts the columns of any query, even one that cannot be nested, and keeps its order."""
    columns = ", ".join(f"c{index} {_sent_as(field.type)}" for index, field in enumerate(fields))
    # The driver would ask the server for the type of a null, which it cannot tell inside EXEC.
    places = "".join(", NULL" if value is None else ", ?" for value in statement.values)
    values = (Decimal(v) if _is_past_bigint(v) else without_zone(v) for v in statement.values if v is not None)
    sql = f"{_GIVEN} EXEC sp_executesql @text, @declared{places} WITH RESULT SETS (({columns}))"
    return sql, [*_parameterized(statement), *values]


def _is_past_bigint(value: Any) -> bool:
    return isinstance(value, int) and abs(value) >= 2**63


def _parameterized(statement: Statement) -> tuple[str, str]:
    declarations = (f"@p{number} {_declared(value)}" for number, value in enumerate(statement.values, 1))
    return statement.shared_text("@p{}".format), ", ".join(declarations)


def _declared(value: Any) -> str:
    if isinstance(value, int) and not _is_past_bigint(value):
        return "bigint"
    if isinstance(value, int | Decimal):
        return f"decimal(38, {max(-int(Decimal(value).as_tuple().exponent), 0)})"
    types = {float: "float", datetime: "datetime2", date: "date", bytes: "varbinary(max)"}
    return types.get(type(value), "nvarchar(4000)" if len(str(value)) <= 2000 else "nvarchar(max)")


def _base(type_name: str) -> str:
    return type_name.partition("(")[0].lower()


def _sent_as(type_name: str) -> str:
    if narrow := re.fullmatch(r"(?:var)?char\((\w+)\)", type_name):
        return f"nvarchar({narrow[1] if narrow[1].isdecimal() and int(narrow[1]) <= 4000 else 'max'})"
    return _SENT_AS.get(_base(type_name), type_name)


def _quietly(step: Any) -> None:
    with suppress(mssql_python.Error):  # the server rolls back what a lost connection leaves
        step()
