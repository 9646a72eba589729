"""Scanning a table, in parallel segments."""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import islice
from typing import Annotated, Any, ClassVar, Self

import msgspec
from pydantic import AfterValidator, Field, model_validator

from extractors.errors import InvalidConfig, SourceUnavailable, shown
from extractors.model import Model, Pairs
from extractors.runtime.aws import Aws, AwsOptions, aws_errors, leave_unparsed
from extractors.runtime.run import Run
from extractors.runtime.settings import Count, Document, ManifestSettings
from extractors.sources.dynamodb.attributes import tagged
from extractors.sources.dynamodb.items import parse_items
from extractors.table.batch import Chunk, Table

_MOST_SEGMENTS = 1_000_000  # DynamoDB's limit
_SEGMENTS_AT_ONCE = 16  # each holds a page of up to 1 MB

Value = Annotated[Any, AfterValidator(tagged)]


class Condition(Model):
    ComparisonOperator: str
    AttributeValueList: tuple[Value, ...] = ()


class DynamoDbSettings(ManifestSettings, AwsOptions):
    spellings: ClassVar[dict[str, str]] = {"table": "table_name", "total_segments": "segments"}

    table_name: str
    index_name: str | None = None
    limit: Count | None = None
    """Items examined in each request. `MAX_RECORDS` limits the run."""
    segments: Count = 1
    consistent_read: bool = False
    scan_filter: dict[str, Condition] = Field(default_factory=dict)
    filter_expression: str | None = None
    projection_expression: str | None = None
    expression_attribute_names: Pairs = Field(default_factory=dict)
    expression_attribute_values: Annotated[dict[str, Value], Document] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _one_style(self) -> Self:
        if self.scan_filter and self.filter_expression:
            raise ValueError("DynamoDB takes scan_filter or FILTER_EXPRESSION, not both")
        return self


class _Page(msgspec.Struct):
    Items: msgspec.Raw
    LastEvaluatedKey: dict[str, Any] | None = None


def read(settings: DynamoDbSettings, run: Run) -> Iterator[Table]:
    total = settings.segments * run.shard.count
    if total > _MOST_SEGMENTS:
        raise InvalidConfig(f"SEGMENTS times the number of shards may be at most {_MOST_SEGMENTS:,}.")
    first = settings.segments * run.shard.index
    request = _request(settings)
    scans = (
        request | ({"Segment": segment, "TotalSegments": total} if total > 1 else {})
        for segment in range(first, first + settings.segments)
    )
    client = Aws(settings, run).client("dynamodb")
    leave_unparsed(client, "Scan")
    name = settings.table_name.rpartition("/")[2]  # of an ARN
    yield Table(name, _pages(client, scans, f"the table {shown(settings.table_name)}"), live=True)


def check(settings: DynamoDbSettings, run: Run) -> str:
    """Examines one item, whereas finding the first that passes a filter could scan the whole table."""
    what = f"the table {shown(settings.table_name)}"
    with aws_errors(what):
        Aws(settings, run).client("dynamodb").scan(**_request(settings) | {"Limit": 1})
    return f"{what} can be scanned with these settings."


def _request(settings: DynamoDbSettings) -> dict[str, Any]:
    conditions = {name: condition.model_dump(exclude_defaults=True) for name, condition in settings.scan_filter.items()}
    request = {
        "TableName": settings.table_name,
        "IndexName": settings.index_name,
        "Limit": settings.limit,
        "ConsistentRead": settings.consistent_read,
        "ScanFilter": conditions,
        "FilterExpression": settings.filter_expression,
        "ProjectionExpression": settings.projection_expression,
        "ExpressionAttributeNames": settings.expression_attribute_names,
        "ExpressionAttributeValues": settings.expression_attribute_values,
    }
    return {name: value for name, value in request.items() if value}


def _pages(client: Any, scans: Iterator[dict[str, Any]], what: str) -> Iterator[Chunk]:
    """One page of each segment in turn, so that the order of the rows does not depend on timing."""

    def fetch(request: dict[str, Any]) -> tuple[dict[str, Any], _Page]:
        with aws_errors(what):
            body = client.scan(**request)["Unparsed"]
        try:
            return request, msgspec.json.decode(body, type=_Page)
        except msgspec.DecodeError as error:
            raise SourceUnavailable(f"The answer for {what} is not a page of a scan: {error}.") from None

    pool = ThreadPoolExecutor(_SEGMENTS_AT_ONCE)
    try:
        pending = deque(pool.submit(fetch, scan) for scan in islice(scans, _SEGMENTS_AT_ONCE))
        while pending:
            request, page = pending.popleft().result()
            if page.LastEvaluatedKey:  # even after a page that the filter has emptied
                key = {name: tagged(value) for name, value in page.LastEvaluatedKey.items()}
                pending.append(pool.submit(fetch, request | {"ExclusiveStartKey": key}))
            elif scan := next(scans, None):
                pending.append(pool.submit(fetch, scan))
            yield partial(parse_items, bytes(page.Items))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
