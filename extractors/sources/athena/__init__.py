"""The result of an Athena query."""

from nominal.experimental.extractor import ManifestExtractorContext, manifest_extractor, parameter

from extractors.runtime.declarations import TIMESTAMPS, Invocation, common
from extractors.runtime.source import Source
from extractors.sources.athena.query import AthenaSettings
from extractors.sources.athena.results import check, read

SOURCE = Source(
    id="athena",
    title="Athena",
    description="The result of an Amazon Athena query, streamed from S3 and typed by its metadata.",
    settings=AthenaSettings,
    read=read,
    check=check,
    empty_is_normal=True,
)


@manifest_extractor(**TIMESTAMPS)
@parameter("query", default=None, description="The SQL to run. Each %(name)s is bound from PARAMS. Required.")
@parameter("database", default=None, description="The database of tables named without one. Default: Athena's own.")
@parameter("workgroup", default=None, description="The workgroup to run the query in. Default: primary.")
@parameter(
    "output_location", default=None, description="An s3:// folder for Athena's result. Default: the workgroup's."
)
@common(SOURCE)
def convert(
    ctx: ManifestExtractorContext,
    *,
    query: str | None,
    database: str | None,
    workgroup: str | None,
    output_location: str | None,
    job: Invocation,
) -> None:
    job.publish(ctx, query=query, database=database, workgroup=workgroup, output_location=output_location)
