"""MySQL and MariaDB."""

import re
import socket
import ssl
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from typing import Any

import pymysql

from extractors.clients.ssh import Endpoint
from extractors.errors import (
    AccessDenied,
    ExtractionError,
    InvalidConfig,
    LimitExceeded,
    RequestRejected,
    SourceNotFound,
    SourceUnavailable,
)
from extractors.sources.database import mysql_rows
from extractors.sources.database.address import is_true
from extractors.sources.database.engine import CONNECT_SECONDS, Engine, Field
from extractors.sources.database.mysql_protocol import Prepared
from extractors.sources.database.statement import QUOTED_NAME, STRING, Dialect, Statement
from extractors.table.batch import Chunk

_BACKTICKS = r"`(?:[^`]|``)*+`"
_TLS_MODES = ("disabled", "preferred", "required", "verify_ca", "verify_identity")
_OPTIONS = (
    *("ssl_mode", "ssl_ca", "ssl_cert", "ssl_key", "ssl_key_password", "ssl_disabled"),
    *("ssl_verify_cert", "ssl_verify_identity", "unix_socket", "connect_timeout", "charset"),
)
_ALL_ROWS = 2**64 - 1
_SESSION = (
    # The server drops a reader that pauses for a minute, and may be set to cut every result short.
    f"SET time_zone = '+00:00', net_write_timeout = 3600, sql_select_limit = {_ALL_ROWS}",
    "SET group_concat_max_len = GREATEST(@@group_concat_max_len, @@max_allowed_packet)",  # it cuts at 1 KiB, silently
    "SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY",
    "START TRANSACTION WITH CONSISTENT SNAPSHOT",
)
_VALUE_WAS_CUT = (1260, 1301)
_BY_NUMBER: dict[int, type[ExtractionError]] = {
    **dict.fromkeys((1044, 1045, 1130, 1142, 1143, 1227, 1370, 1698, 1820, 1862, 2026, 3118, 3159), AccessDenied),
    **dict.fromkeys((1049, 1146), SourceNotFound),
    **dict.fromkeys((1040, 1053, 1203, 1205, 1213, 1226, 1317, 1412, 1927, 1969, 3024, 4031), SourceUnavailable),
    **dict.fromkeys((0, *range(1152, 1162), 2002, 2003, 2006, 2013, 2055), SourceUnavailable),
}


class MySql(Engine):
    title = "MySQL"
    restarts = False  # to cancel is to hang up
    dialect = Dialect(
        quoted=rf"""'(?:[^'\\]|\\.|'')*+'|"(?:[^"\\]|\\.|"")*+"|{_BACKTICKS}""",
        comment=r"(?:--(?=\s|$)|#)[^\n]*|/\*.*?\*/",
        quotes="``",
        as_bytes="CAST(CONVERT({} USING utf8mb4) AS BINARY)",
        hashed="CONV(LEFT(SHA2({column}, 256), 7), 16, 10) % {count}",
    )

    def connect(self, tunnel: Endpoint | None, cleanup: ExitStack) -> None:
        self._tunnel = tunnel
        self._connection, self._socket = self._log_in(cleanup)
        with self._connection.cursor() as cursor:
            for command in (*_SESSION, "SELECT @@sql_mode, CONNECTION_ID(), VERSION() LIKE '%MariaDB%'"):
                cursor.execute(command)
            [(mode, self._id, self._is_mariadb)] = cursor.fetchall()
        if "NO_BACKSLASH_ESCAPES" in mode:
            self.dialect = replace(self.dialect, quoted=f"{STRING}|{QUOTED_NAME}|{_BACKTICKS}")

    def describe(self, statement: Statement) -> list[Field]:
        return [column.field for column in Prepared(self._connection, statement).columns]

    def rows(self, statement: Statement, fields: Sequence[Field]) -> Iterator[Chunk]:
        prepared = Prepared(self._connection, statement)
        for data, starts in prepared.execute():
            yield partial(mysql_rows.decode, data, starts, prepared.columns, self.settings.keep_types)
        cursor = self._connection.cursor()
        cursor.execute("SHOW WARNINGS")
        for _, number, reason in cursor.fetchall():
            if number in _VALUE_WAS_CUT:
                raise LimitExceeded(
                    f"MySQL at {self.address} cut a value short: {reason}. Raise its max_allowed_packet."
                )

    def nested(self, statement: Statement) -> Statement:
        """MariaDB drops the ORDER BY of a subquery that has no limit."""
        is_sorted = re.search(r"\border by\b(?!.*\b(limit|offset|fetch|for|lock)\b)", statement.outline)
        return Statement.of(statement, f"LIMIT {_ALL_ROWS}") if is_sorted and self._is_mariadb else statement

    def can_reread(self, statement: Statement) -> bool:
        if not (table := statement.scanned_table):
            return False
        with self._connection.cursor() as cursor, suppress(pymysql.OperationalError):  # a login may be refused this
            cursor.execute(f"SHOW CREATE TABLE {table}")
            return "\n) ENGINE=InnoDB " in cursor.fetchall()[0][1]
        return False

    def cancel(self) -> None:
        self._socket.shutdown(socket.SHUT_RDWR)
        with ExitStack() as cleanup:  # the server would notice the hang-up only once it had a row to send
            self._log_in(cleanup)[0].cursor().execute("KILL QUERY %s", [self._id])

    def classify(self, error: Exception) -> tuple[type[ExtractionError], str] | None:
        if "CERTIFICATE_VERIFY_FAILED" in str(error):
            return AccessDenied, f"its certificate is not trusted ({error.args[-1]}). Check ssl_ca in URL"
        if isinstance(error, OSError):
            return SourceUnavailable, str(error)
        if not isinstance(error, pymysql.Error):
            return None
        number = error.args[0] if isinstance(error.args[0], int) else 0
        return _BY_NUMBER.get(number, RequestRejected), str(error.args[-1])

    def _log_in(self, cleanup: ExitStack) -> tuple["pymysql.Connection[Any]", socket.socket]:
        names = {name: name.replace("-", "_").replace("sslmode", "ssl_mode") for name in self.address.options}
        address = replace(self.address, options={new: self.address.options[old] for old, new in names.items()})
        address.require_options_among(_OPTIONS)
        options = address.options
        if not (seconds := options.get("connect_timeout", str(CONNECT_SECONDS))).isdecimal() or not int(seconds):
            raise InvalidConfig("connect_timeout in URL is a whole number of seconds.")
        mode = _tls_mode(options)
        connection = pymysql.Connection(
            host=address.host,
            user=address.user,
            password=address.password.encode(),
            database=address.database or None,
            charset="utf8mb4",
            ssl=None if mode in ("disabled", "preferred") else self._tls(mode, options),
            ssl_disabled=mode == "disabled",
            read_timeout=int(seconds),
            defer_connect=True,
        )
        if "unix_socket" in options:
            link = cleanup.enter_context(socket.socket(socket.AF_UNIX))
            link.connect(str(self.run.local_path(options["unix_socket"])))
        else:
            endpoint = self._tunnel or (address.host, address.port)
            link = cleanup.enter_context(socket.create_connection(endpoint, int(seconds)))
            link.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection.connect(link.dup())  # TLS takes over the socket that it is given
        cleanup.callback(_close, connection)
        return connection, link

    def _tls(self, mode: str, options: dict[str, str]) -> ssl.SSLContext:
        files = {
            name: self.run.local_path(options[name]) for name in ("ssl_ca", "ssl_cert", "ssl_key") if name in options
        }
        try:
            context = ssl.create_default_context(cafile=files.get("ssl_ca"))
            if "ssl_cert" in files:
                context.load_cert_chain(files["ssl_cert"], files.get("ssl_key"), options.get("ssl_key_password", ""))
        except OSError as error:
            raise InvalidConfig(f"Cannot load the TLS files that URL names: {error}.") from None
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # the certificates that MySQL makes for itself would fail
        context.check_hostname = mode == "verify_identity"
        context.verify_mode = ssl.CERT_NONE if mode == "required" else ssl.CERT_REQUIRED
        return context


ENGINE = MySql


def _close(connection: "pymysql.Connection[Any]") -> None:
    with suppress(pymysql.Error):
        connection.close()


def _tls_mode(options: dict[str, str]) -> str:
    implied = {
        "disabled": is_true(options.get("ssl_disabled")),
        "verify_identity": is_true(options.get("ssl_verify_identity")),
        "verify_ca": is_true(options.get("ssl_verify_cert")) or "ssl_ca" in options,
        "required": "ssl_cert" in options,
    }
    mode = options.get("ssl_mode", "").lower() or next((name for name, holds in implied.items() if holds), "preferred")
    if mode not in _TLS_MODES:
        raise InvalidConfig(f"ssl_mode in URL is one of {', '.join(_TLS_MODES)}.")
    return mode
