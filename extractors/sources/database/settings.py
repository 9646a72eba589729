"""The settings of a SQL job."""

import json
from pathlib import Path
from typing import ClassVar, Self

from pydantic import Field, SecretStr, model_validator

from extractors.clients.databases.bounds import ServerSettings
from extractors.runtime.settings import ParamsSettings
from extractors.sources.database.address import parse_url

_OPTIONS_THAT_CHOOSE_DATA = ("service", "service_name", "sid", "unix_socket")


class DatabaseSettings(ServerSettings, ParamsSettings):
    spellings: ClassVar[dict[str, str]] = {
        "database.url": "url",
        "connection_string": "url",
        "url": "url",
        "dsn": "url",
        "database.ssh_tunnel": "ssh_tunnel",
        "database.type": "engine",
        "query_params": "params",
        "sql": "query",
        "table_name": "table",
        "path": "source",
    }
    identity: ClassVar[tuple[str, ...]] = ("server", "query", "table", "params", "shard_column")

    url: str | None = Field(None, repr=False)
    password: SecretStr | None = None
    source: Path | None = None
    query: str | None = None
    table: str | None = None
    engine: str | None = None
    """Checked against the URL, which decides."""
    attach: dict[str, Path] = Field(default_factory=dict)
    """Further SQLite files, by the schema name that the query knows them under."""

    @model_validator(mode="after")
    def _names_one_thing(self) -> Self:
        if (self.url is None) == (self.source is None):
            raise ValueError("Give either URL or, for a SQLite file, SOURCE")
        if self.query and self.table:
            raise ValueError("Give QUERY or TABLE, not both")
        return self

    @property
    def server(self) -> str:
        """Which database is read, however one logs in to it. An upload's folder may differ from run to run."""
        if self.source:
            return self.source.name
        address = parse_url(str(self.url))
        chosen = [address.options.get(name) for name in _OPTIONS_THAT_CHOOSE_DATA]
        return json.dumps([address.engine, address.hosts, address.database, chosen])
