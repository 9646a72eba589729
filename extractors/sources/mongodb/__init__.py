"""A MongoDB collection, by a filter or an aggregation pipeline."""

from pathlib import Path

from nominal.experimental.extractor import ManifestExtractorContext, input, manifest_extractor, parameter

from extractors.clients import ssh
from extractors.runtime.declarations import TIMESTAMPS, Invocation, common
from extractors.runtime.source import Source
from extractors.sources.mongodb.reading import check, read
from extractors.sources.mongodb.settings import MongoSettings

SOURCE = Source(
    id="mongodb",
    title="MongoDB",
    description="The documents of a MongoDB collection, by a filter or an aggregation pipeline.",
    settings=MongoSettings,
    read=read,
    check=check,
    empty_is_normal=True,
    splittable=True,
)


@manifest_extractor(**TIMESTAMPS)
@input("ssh_key", file_suffixes=ssh.KEY_SUFFIXES, default=None, description=ssh.KEY_DESCRIPTION)
@parameter("url", default=None, description="The connection string, mongodb://... or mongodb+srv://... Required.")
@parameter("password", default=None, description="The user's password, as it is. Default: the one in URL.")
@parameter("database", default=None, description="The database's name. Default: the one in URL.")
@parameter("collection", default=None, description="The collection or view to read. Required.")
@parameter("query", default=None, description="A filter, in Extended JSON or YAML. Default: every document.")
@parameter(
    "pipeline", default=None, description="A list of aggregation stages, in Extended JSON or YAML. Default: none."
)
@common(SOURCE)
def convert(
    ctx: ManifestExtractorContext,
    *,
    ssh_key: Path | None,
    url: str | None,
    password: str | None,
    database: str | None,
    collection: str | None,
    query: str | None,
    pipeline: str | None,
    job: Invocation,
) -> None:
    names = {"database": database, "collection": collection}
    job.publish(ctx, ssh_key=ssh_key, url=url, password=password, query=query, pipeline=pipeline, **names)
