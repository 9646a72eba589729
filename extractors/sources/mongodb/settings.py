"""The settings of a MongoDB job."""

from typing import Annotated, Any, ClassVar

from pydantic import BeforeValidator, Field, SecretStr

from extractors.clients.databases.bounds import ServerSettings
from extractors.runtime.settings import Document

_DIRECTIONS = {"1": 1, "asc": 1, "ascending": 1, "-1": -1, "desc": -1, "descending": -1}


def _projection(value: Any) -> Any:
    is_names = isinstance(value, list) and all(isinstance(name, str) for name in value)
    return dict.fromkeys(value, 1) if is_names else value


def _sort_keys(item: Any) -> list[Any]:
    """`name`, `-name`, `name desc`, [name, direction] or a mapping, as pairs."""
    if isinstance(item, str):
        name, _, way = item.strip().rpartition(" ")
        if name and way.lower() in _DIRECTIONS:
            return [(name.strip(), way)]
        return [(item.strip().removeprefix("-"), -1 if item.strip().startswith("-") else 1)]
    if isinstance(item, dict):
        return list(item.items())
    if isinstance(item, list | tuple) and len(item) == 2 and isinstance(item[0], str):
        return [item]
    raise ValueError("each item is a name, or a name and a direction")


def _sort(value: Any) -> Any:
    if isinstance(value, str | list):
        items = value.split(",") if isinstance(value, str) else value
        value = dict(pair for item in items for pair in _sort_keys(item))
    if not isinstance(value, dict):
        return value
    if not all(isinstance(way, dict) or str(way).lower() in _DIRECTIONS for way in value.values()):
        raise ValueError("a direction is 1 or -1")
    return {name: way if isinstance(way, dict) else _DIRECTIONS[str(way).lower()] for name, way in value.items()}


class MongoSettings(ServerSettings):
    spellings: ClassVar[dict[str, str]] = {
        "mongodb.url": "url",
        "connection_string": "url",
        "uri": "url",
        "mongodb.database": "database",
        "mongodb.collection": "collection",
        "mongodb.ssh_tunnel": "ssh_tunnel",
        "filter": "query",
        "limit": "max_records",
    }
    identity: ClassVar[tuple[str, ...]] = ("server", "database", "collection", "query", "pipeline", "shard_column")

    url: str = Field(repr=False)
    password: SecretStr | None = None
    database: str | None = None
    collection: str
    query: Annotated[dict[str, Any], Document] = Field(default_factory=dict)
    projection: Annotated[dict[str, Any], BeforeValidator(_projection)] = Field(default_factory=dict)
    sort: Annotated[dict[str, Any], BeforeValidator(_sort)] = Field(default_factory=dict)
    pipeline: Annotated[list[dict[str, Any]], Document] = Field(default_factory=list)

    @property
    def server(self) -> str:
        """Without the options, which may hold a password."""
        return self.url.partition("?")[0]
