"""A finished query's rows: from its result object in S3, or else page by page from the API."""

from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv as csv

from extractors.errors import AccessDenied, MalformedInput, SourceNotFound, SourceUnavailable, shown
from extractors.formats.blocks import LF, QUOTE, Block, line_blocks
from extractors.formats.stream import CHUNK_BYTES, Stream
from extractors.runtime.aws import Aws, aws_errors, leave_unparsed
from extractors.runtime.run import Run
from extractors.sources.athena.columns import ColumnInfo, parsed_as, typed_batch
from extractors.sources.athena.pages import paged_batches, pages
from extractors.sources.athena.query import AthenaSettings, execute, start_request
from extractors.table import arrays
from extractors.table.batch import Batch, Chunk, Table


def read(settings: AthenaSettings, run: Run) -> Iterator[Table]:
    aws = Aws(settings, run)
    if execution := execute(athena := aws.client("athena"), settings, run):
        leave_unparsed(athena, "GetQueryResults")
        yield Table("athena", partial(_chunks, aws, athena, execution, settings, run), live=True, restartable=True)


def check(settings: AthenaSettings, run: Run) -> str:
    start_request(settings)
    what = f"the workgroup {shown(settings.workgroup)}"
    with aws_errors(what):
        Aws(settings, run).client("athena").get_work_group(WorkGroup=settings.workgroup)
    return f"{what} answers. The query was not run, because Athena charges for it."


def _chunks(aws: Aws, athena: Any, execution: Mapping[str, Any], settings: AthenaSettings, run: Run) -> Iterator[Chunk]:
    query_id = execution["QueryExecutionId"]
    location = execution.get("ResultConfiguration", {}).get("OutputLocation", "")
    if location.endswith(f"{query_id}.csv"):  # not so for SHOW and DESCRIBE, or for results that Athena manages
        columns = next(pages(athena, query_id, 1)).columns
        with closing(_download(aws.client("s3"), location, settings.max_attempts)) as download:
            try:
                first = next(download, b"")
            except (AccessDenied, SourceNotFound) as error:
                run.note(f"Reading the result through Athena's API, which is slower than S3. {error}")
            else:
                yield typed_batch([arrays.strings([])] * len(columns), columns)
                for block in line_blocks(Stream.of_blocks(location, chain([first], download)), find_end=_record_end):
                    yield partial(_parse, block, columns)
                return
    yield from paged_batches(pages(athena, query_id, settings.page_size), execution.get("StatementType") == "DML")


def _download(s3: Any, location: str, attempts: int) -> Generator[bytes]:
    """Goes on from where a connection broke, because running the query again would be charged again."""
    bucket, _, key = location.removeprefix("s3://").partition("/")
    resume: dict[str, str] = {}
    received = failures = 0
    while True:
        with aws_errors(location):
            response = s3.get_object(Bucket=bucket, Key=key, **resume)
        try:
            with closing(response["Body"]) as body, aws_errors(location):
                while data := body.read(CHUNK_BYTES):
                    received, failures = received + len(data), 0
                    yield data
            return
        except SourceUnavailable:
            if (failures := failures + 1) >= attempts:
                raise
            resume = {"Range": f"bytes={received}-", "IfMatch": response["ETag"]}


def _record_end(data: bytes) -> int:
    """Athena quotes every value, so a record ends at a line break that has an even number of quotes before it."""
    end = data.rfind(LF)
    quotes = int(np.count_nonzero(np.frombuffer(data, np.uint8, max(end, 0)) == QUOTE))
    while quotes % 2:
        earlier = max(data.rfind(LF, 0, end), -1)
        quotes -= data.count(QUOTE, earlier + 1, end)
        end = earlier
    return end + 1


def _parse(block: Block, columns: Sequence[ColumnInfo]) -> Batch:
    names = [str(index) for index in range(len(columns))]
    try:
        # Only an unquoted empty field is null, and an empty line is a row of one null.
        table = csv.read_csv(
            pa.BufferReader(block.data),
            csv.ReadOptions(
                column_names=names,
                use_threads=False,
                block_size=len(block.data) + 1,
                skip_rows_after_names=int(block.first_line == 1),
            ),
            csv.ParseOptions(newlines_in_values=True, ignore_empty_lines=False),
            csv.ConvertOptions(
                column_types=dict(zip(names, map(parsed_as, columns), strict=True)),
                null_values=[""],
                strings_can_be_null=True,
                quoted_strings_can_be_null=False,
            ),
        )
    except pa.ArrowInvalid as error:
        raise MalformedInput(f"{block.name} is damaged at or after line {block.first_line}: {shown(error)}") from None
    return typed_batch(list(map(arrays.single, table.columns)), columns)
