"""A scan of a DynamoDB table."""

from nominal.experimental.extractor import ManifestExtractorContext, manifest_extractor, parameter

from extractors.runtime.declarations import TIMESTAMPS, Invocation, common
from extractors.runtime.source import Source
from extractors.sources.dynamodb.scan import DynamoDbSettings, check, read

SOURCE = Source(
    id="dynamodb",
    title="DynamoDB",
    description="The items of an Amazon DynamoDB table, by a scan that may be filtered and parallel.",
    settings=DynamoDbSettings,
    read=read,
    check=check,
    empty_is_normal=True,
    splittable=True,
)


@manifest_extractor(**TIMESTAMPS)
@parameter("table_name", default=None, description="The table's name or ARN. Required.")
@parameter("filter_expression", default=None, description="A filter such as 'psi > :low'. Default: all items.")
@parameter("projection_expression", default=None, description="The attributes to read, such as 'a, b'. Default: all.")
@parameter("expression_attribute_names", default=None, description="What each #name stands for, as a JSON mapping.")
@parameter(
    "expression_attribute_values",
    default=None,
    description='What each :value stands for, as a JSON mapping of plain values or of those such as {"N": "1.5"}.',
)
@parameter("segments", default=None, description="How many parts of the table to scan in parallel. Default: 1.")
@common(SOURCE)
def convert(
    ctx: ManifestExtractorContext,
    *,
    table_name: str | None,
    filter_expression: str | None,
    projection_expression: str | None,
    expression_attribute_names: str | None,
    expression_attribute_values: str | None,
    segments: str | None,
    job: Invocation,
) -> None:
    job.publish(
        ctx,
        table_name=table_name,
        filter_expression=filter_expression,
        projection_expression=projection_expression,
        expression_attribute_names=expression_attribute_names,
        expression_attribute_values=expression_attribute_values,
        segments=segments,
    )
