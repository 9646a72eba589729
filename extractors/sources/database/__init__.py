"""A query or a table of PostgreSQL, MySQL, MariaDB, SQLite, SQL Server or Oracle."""

from pathlib import Path

from nominal.experimental.extractor import ManifestExtractorContext, input, manifest_extractor, parameter

from extractors.clients import ssh
from extractors.runtime.declarations import TIMESTAMPS, Invocation, common
from extractors.runtime.source import Source
from extractors.sources.database.reading import check, read
from extractors.sources.database.settings import DatabaseSettings

SOURCE = Source(
    id="database",
    title="SQL database",
    description="A query or a table of PostgreSQL, MySQL, MariaDB, SQLite, SQL Server or Oracle.",
    settings=DatabaseSettings,
    read=read,
    check=check,
    empty_is_normal=True,
    splittable=True,
)

_URL = (
    "The connection URL: postgresql://user:password@host/db, mysql://..., mariadb://..., mssql://..., oracle://... or "
    "sqlite:///path. Required unless SOURCE is given."
)
_QUERY = "One SELECT statement, in which %(name)s stands for a value of PARAMS. Default: all of TABLE."
_TABLE = "A table or view to read whole, as name or schema.name. Default: the only table of a SQLite file."


@manifest_extractor(**TIMESTAMPS)
@input("source", file_suffixes=["sqlite", "sqlite3", "db", "db3"], default=None, description="A SQLite file to read.")
@input("ssh_key", file_suffixes=ssh.KEY_SUFFIXES, default=None, description=ssh.KEY_DESCRIPTION)
@parameter("url", default=None, description=_URL)
@parameter("password", default=None, description="The user's password, as it is. Default: the one in URL.")
@parameter("query", default=None, description=_QUERY)
@parameter("table", default=None, description=_TABLE)
@common(SOURCE)
def convert(
    ctx: ManifestExtractorContext,
    *,
    source: Path | None,
    ssh_key: Path | None,
    url: str | None,
    password: str | None,
    query: str | None,
    table: str | None,
    job: Invocation,
) -> None:
    job.publish(ctx, source=source, ssh_key=ssh_key, url=url, password=password, query=query, table=table)
