"""Oracle, through the Arrow fetches of its thin driver, which needs no client libraries."""

import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from datetime import datetime
from functools import partial
from typing import Any

import oracledb
import pyarrow as pa

from extractors.clients.databases.values import CHUNK_BYTES
from extractors.clients.ssh import Endpoint
from extractors.errors import AccessDenied, ExtractionError, RequestRejected, SourceNotFound, SourceUnavailable
from extractors.sources.database.engine import CONNECT_SECONDS, Engine, Field, Kind, without_zone
from extractors.sources.database.printed import MOST_BATCH_ROWS, decode
from extractors.sources.database.statement import QUOTED_NAME, STRING, Dialect, Statement
from extractors.table.batch import Chunk

_ISO = 'YYYY-MM-DD"T"HH24:MI:SS'
_KINDS = {
    "INTEGER": Kind.INTEGER,
    "NUMBER": Kind.DECIMAL,
    **dict.fromkeys(("BINARY_FLOAT", "BINARY_DOUBLE"), Kind.FLOAT),
    **dict.fromkeys(("DATE", "TIMESTAMP"), Kind.LOCAL_TIME),
    **dict.fromkeys(("TIMESTAMP_TZ", "TIMESTAMP_LTZ"), Kind.ZONED_TIME),
}
# The driver would make floats of numbers, cut nanoseconds, drop offsets and fail on years before Christ.
_PRINTED_TIMES = {
    "DATE": f"TO_CHAR({{0}}, 'S{_ISO}')",
    "TIMESTAMP": f"TO_CHAR({{0}}, 'S{_ISO}.FF9')",
    **dict.fromkeys(("TIMESTAMP_TZ", "TIMESTAMP_LTZ"), f"TO_CHAR(SYS_EXTRACT_UTC({{0}}), 'S{_ISO}.FF9\"Z\"')"),
}
_SELECTED_AS = {
    **_PRINTED_TIMES,
    "NUMBER": "TO_CHAR({0}, 'TM9')",
    "NULL": "CAST({0} AS VARCHAR2(1))",  # text of no length has crashed the driver
    **dict.fromkeys(("INTERVAL_DS", "INTERVAL_YM"), "TO_CHAR({0})"),
    **dict.fromkeys(("ROWID", "UROWID"), "CAST({0} AS VARCHAR2(4000))"),
    "JSON": "JSON_SERIALIZE({0} RETURNING CLOB)",
    "XMLTYPE": "XMLSERIALIZE(CONTENT {0} AS CLOB)",
}
_UNBOUNDED = ("BLOB", "CLOB", "NCLOB", "JSON", "LONG", "LONG_NVARCHAR", "LONG_RAW", "VECTOR", "XMLTYPE")
_UNBOUNDED_BATCH_ROWS = 64
_USUAL_BYTES = 32
_OPTIONS = ("service_name", "sid", "protocol", "ssl_server_cert_dn", "wallet_location", "wallet_password")
_NO_SERVICE = ("DPY-6001", "ORA-12514")
_BY_CODE: dict[str, type[ExtractionError]] = {
    **dict.fromkeys((*_NO_SERVICE, "DPY-6003", "ORA-00942", "ORA-12505"), SourceNotFound),
    **dict.fromkeys(("DPY-4001", "ORA-01017", "ORA-01031", "ORA-01045", "ORA-28000", "ORA-28001"), AccessDenied),
    **dict.fromkeys(("DPY-1001", "DPY-4011", "DPY-4024", "DPY-6000", "DPY-6005"), SourceUnavailable),
    **dict.fromkeys(("ORA-00028", "ORA-01033", "ORA-01089", "ORA-01555", "ORA-03113"), SourceUnavailable),
    **dict.fromkeys(("ORA-00018", "ORA-00020", "ORA-01034", "ORA-01466", "ORA-03114", "ORA-03135"), SourceUnavailable),
}


class Oracle(Engine):
    title = "Oracle"
    dialect = Dialect(
        quoted=rf"[nN]?[qQ]'(?:\[.*?\]|\(.*?\)|\{{.*?\}}|<.*?>|(?P<mark>\S).*?(?P=mark))'|{STRING}|{QUOTED_NAME}",
        own_placeholders=r"(?<![\w'\"]):\w+",
        first_words=("select", "with"),
        folds_to_upper=True,
        hashed="ORA_HASH({column}, {count} - 1)",
    )

    def connect(self, tunnel: Endpoint | None, cleanup: ExitStack) -> None:
        address = self.address
        address.require_options_among(_OPTIONS)
        options: dict[str, Any] = dict(address.options)
        if "sid" not in options:
            options.setdefault("service_name", address.database)
        if "wallet_location" in options:
            options["wallet_location"] = str(self.run.local_path(options["wallet_location"]))
        host, port = tunnel or (address.host, address.port)
        login = {"user": address.user, "password": address.password, "host": host, "port": port}
        connect = partial(oracledb.connect, tcp_connect_timeout=CONNECT_SECONDS, expire_time=1)
        try:
            self._connection = connect(**login, **options)
        except oracledb.Error as error:
            if not any(code in str(error) for code in _NO_SERVICE) or {"sid", "service_name"} & address.options.keys():
                raise
            options["sid"] = options.pop("service_name")  # as SQLAlchemy reads the URL's path
            self._connection = connect(**login, **options)
        cleanup.callback(self._close)
        with self._connection.cursor() as cursor:
            cursor.execute(session(f"{self.settings.query} {self.settings.params}"))
            cursor.execute("SET TRANSACTION READ ONLY")

    def describe(self, statement: Statement) -> list[Field]:
        with self._connection.cursor() as cursor:
            cursor.parse(_text(statement))
            self._batch_rows = batch_rows(cursor.description or ())
            return [field_of(column) for column in cursor.description or ()]

    def rows(self, statement: Statement, fields: Sequence[Field]) -> Iterator[Chunk]:
        printed = [field.type in _PRINTED_TIMES for field in fields]
        frames = self._connection.fetch_df_batches(selecting(statement, fields), bound(statement), self._batch_rows)
        for frame in frames:
            for batch in pa.table(frame).to_batches():
                yield partial(decode, batch, fields, printed, self.settings.keep_types)

    def cancel(self) -> None:
        self._connection.cancel()

    def classify(self, error: Exception) -> tuple[type[ExtractionError], str] | None:
        if not isinstance(error, oracledb.Error | OSError):
            return None
        reason = str(error).partition("\nHelp:")[0]
        otherwise = SourceUnavailable if isinstance(error, OSError) else RequestRejected
        return next((kind for code, kind in _BY_CODE.items() if code in reason), otherwise), reason

    def _close(self) -> None:
        with suppress(oracledb.Error):
            self._connection.close()


ENGINE = Oracle


def session(given: str) -> str:
    """Text that is compared with a time must fit the session's format, so that follows the text that the job gives."""
    time = _ISO if re.search(r"\d-\d\dT\d", given) else _ISO.replace('"T"', " ")
    return (
        "ALTER SESSION SET TIME_ZONE = '+00:00' NLS_CALENDAR = 'GREGORIAN' NLS_NUMERIC_CHARACTERS = '.,' "
        f"NLS_DATE_FORMAT = '{time}' NLS_TIMESTAMP_FORMAT = '{time}.FF' NLS_TIMESTAMP_TZ_FORMAT = '{time}.FFTZH:TZM'"
    )


def batch_rows(columns: Sequence[Any]) -> int:
    """From the declared sizes, which are several times the usual ones."""
    if any(field_of(column).type in _UNBOUNDED for column in columns):
        return _UNBOUNDED_BATCH_ROWS
    row_bytes = sum(column.internal_size or _USUAL_BYTES for column in columns)
    return min(8 * CHUNK_BYTES // max(row_bytes, 1) + 1, MOST_BATCH_ROWS)


def bound(statement: Statement) -> dict[str, Any] | None:
    values = (f"{without_zone(v):%Y-%m-%dT%H:%M:%S.%f}" if _has_fraction(v) else v for v in statement.values)
    return dict(zip(map("p{}".format, statement.first_places), map(without_zone, values), strict=True)) or None


def _text(statement: Statement) -> str:
    values = statement.values
    return statement.shared_text(
        lambda n: f"TO_TIMESTAMP(:p{n}, '{_ISO}.FF')" if _has_fraction(values[n - 1]) else f":p{n}"
    )


def _has_fraction(value: Any) -> bool:
    """The driver binds a time as a DATE, which has whole seconds."""
    return isinstance(value, datetime) and value.microsecond > 0


def field_of(column: Any) -> Field:
    name = column.type_code.name.removeprefix("DB_TYPE_")
    if name == "NUMBER" and column.scale == 0 and 0 < (column.precision or 0) <= 18:
        name = "INTEGER"
    elif name in ("CHAR", "VARCHAR") and not column.internal_size:
        name = "NULL"
    return Field(column.name, _KINDS.get(name, Kind.OTHER), name)


def selecting(statement: Statement, fields: Sequence[Field]) -> str:
    query, names = _text(statement), [field.name for field in fields]
    # A name that is repeated or holds a quote cannot be referred to. WITH numbers them, but does not nest in itself.
    is_numbered = len(set(names)) < len(names) or any('"' in name for name in names)
    names = [f"c{index}" if is_numbered else Oracle.dialect.quote(name) for index, name in enumerate(names)]
    columns = ", ".join(
        _SELECTED_AS.get(field.type, "{0}").format(f"q.{name}") + f" c{index}"
        for index, (name, field) in enumerate(zip(names, fields, strict=True))
    )
    if is_numbered:
        return f"WITH q({', '.join(names)}) AS ({query}) SELECT {columns} FROM q"
    return f"SELECT {columns} FROM ({query}) q"
