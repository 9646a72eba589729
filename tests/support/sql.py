"""A fresh table on each SQL engine, and running `database` on it."""

import itertools
import os
import sqlite3
import uuid
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import pytest

from extractors.sources.database import convert
from extractors.sources.database.address import parse_url
from extractors.testing import run
from tests.support import debian

EXTERNAL = {name: f"EXTRACTORS_TEST_{name.upper()}_URL" for name in ("sqlserver", "oracle")}
SQL_SERVER_LIBRARIES = ["libltdl7", "libkrb5-3", "libgssapi-krb5-2"]
SERVERS = ["postgres", "mysql", "mariadb"]
INSTALLED = [*SERVERS, "sqlite"]
ENGINES = [*INSTALLED, *(pytest.param(name, marks=pytest.mark.needs_external_server) for name in EXTERNAL)]

_TIME_TYPES = {"mysql": "datetime(6)", "sqlite": "text", "sqlserver": "datetime2"}
_runs = itertools.count()


@dataclass(frozen=True)
class SqliteFile:
    path: Path

    @property
    def url(self):
        return f"sqlite:///{self.path}"

    def execute(self, *statements):
        with closing(sqlite3.connect(self.path, isolation_level=None)) as connection:
            return [connection.execute(statement).fetchall() for statement in statements][-1]


@dataclass(frozen=True)
class ExternalServer:
    url: str

    def execute(self, *statements):
        address = parse_url(self.url)
        if address.engine == "oracle":
            import oracledb

            dsn = f"{address.host}:{address.port}/{address.database}"
            connection = oracledb.connect(user=address.user, password=address.password, dsn=dsn)
            statements = ("alter session set nls_timestamp_format = 'YYYY-MM-DD HH24:MI:SS.FF'", *statements)
        else:
            import mssql_python

            from extractors.sources.database.sqlserver import connection_string

            options = address.options | {"applicationintent": "ReadWrite"}
            connection = mssql_python.connect(connection_string(address, options, None))
        with closing(connection):
            cursor = connection.cursor()
            for statement in statements:
                cursor.execute(statement)
            rows = [tuple(row) for row in cursor.fetchall()] if cursor.description else None
            connection.commit()
            return rows


@dataclass(frozen=True)
class Database:
    engine: str
    """MariaDB counts as `mysql`."""
    server: object
    folder: Path
    table: str

    @classmethod
    def on(cls, engine, request):
        folder, table = request.getfixturevalue("tmp_path"), f"t_{uuid.uuid4().hex[:12]}"
        if engine not in EXTERNAL:
            server = SqliteFile(folder / "plant.db") if engine == "sqlite" else request.getfixturevalue(engine)
            return cls("mysql" if engine == "mariadb" else engine, server, folder, table)
        if EXTERNAL[engine] not in os.environ:
            pytest.skip(f"{EXTERNAL[engine]} is not set")
        debian.install(*SQL_SERVER_LIBRARIES)
        server = ExternalServer(os.environ[EXTERNAL[engine]])
        request.addfinalizer(lambda: server.execute(f"drop table if exists {table}"))
        return cls(engine, server, folder, table)

    def sql(self, text):
        """`THE_TABLE` and `TIME_TYPE` filled in. A [[name]] is quoted, or Oracle would put it in upper case."""
        text = text.replace("THE_TABLE", self.table).replace("TIME_TYPE", _TIME_TYPES.get(self.engine, "timestamp"))
        mark = "`" if self.engine == "mysql" else '"'
        return text.replace("[[", mark).replace("]]", mark)

    def execute(self, *statements):
        return self.server.execute(*map(self.sql, statements))

    def insert(self, *rows):
        """Each row is the text between the brackets of VALUES."""
        self.execute("insert into THE_TABLE values " + ", ".join(f"({row})" for row in rows))

    def readings(self, *rows):
        self.execute("create table THE_TABLE ([[id]] int, [[time]] TIME_TYPE, [[psi]] real, [[valve]] varchar(200))")
        if rows:
            self.insert(*rows)

    def extract(self, query=None, **settings):
        what = {"query": self.sql(query)} if query else {"table": self.table}
        return run(convert, self.folder / f"out-{next(_runs)}", **{"url": self.server.url, **what, **settings})

    def values(self, column_type, *literals, **settings):
        """What a column of that type and those values comes out as."""
        self.execute("drop table if exists THE_TABLE", f"create table THE_TABLE ([[n]] int, [[v]] {column_type})")
        self.server.execute(
            f"insert into {self.table} values " + ", ".join(f"({n}, {v})" for n, v in enumerate(literals))
        )
        return self.extract("select [[v]] from THE_TABLE order by [[n]]", timestamp_column="@now", **settings).table[
            "v"
        ]
