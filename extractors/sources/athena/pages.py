"""A result through Athena's API, a page at a time."""

from collections.abc import Iterator, Sequence
from itertools import zip_longest
from typing import Any

import msgspec

from extractors.errors import MalformedInput, SourceUnavailable
from extractors.runtime.aws import aws_errors
from extractors.sources.athena.columns import ColumnInfo, typed_batch
from extractors.table import arrays
from extractors.table.batch import Batch


class _Cell(msgspec.Struct, gc=False):
    VarCharValue: str | None = None


class _Row(msgspec.Struct, gc=False):
    Data: tuple[_Cell, ...] = ()


class Page(msgspec.Struct):
    Rows: tuple[_Row, ...] = ()
    ResultSetMetadata: dict[str, Any] = msgspec.field(default_factory=dict)

    @property
    def columns(self) -> list[ColumnInfo]:
        return list(self.ResultSetMetadata.get("ColumnInfo", []))


class _Answer(msgspec.Struct):
    ResultSet: Page
    NextToken: str | None = None


def pages(athena: Any, query_id: str, size: int) -> Iterator[Page]:
    """`athena` leaves these answers unparsed."""
    request, what = {"QueryExecutionId": query_id, "MaxResults": size}, f"the result of the query {query_id}"
    while True:
        with aws_errors(what):
            body = athena.get_query_results(**request)["Unparsed"]
        try:
            answer = msgspec.json.decode(body, type=_Answer)
        except msgspec.DecodeError as error:
            raise SourceUnavailable(f"The answer for {what} is not a page of rows: {error}.") from None
        yield answer.ResultSet
        if not answer.NextToken:
            return
        request["NextToken"] = answer.NextToken


def paged_batches(found: Iterator[Page], may_have_header: bool) -> Iterator[Batch]:
    for number, page in enumerate(found):
        rows = [row.Data for row in page.Rows]
        if number == 0:
            columns = page.columns
            if may_have_header and rows[:1] == [tuple(_Cell(info["Name"]) for info in columns)]:
                del rows[0]
        yield _batch(rows, columns)


def _batch(rows: Sequence[Sequence[_Cell]], columns: Sequence[ColumnInfo]) -> Batch:
    if any(len(row) > len(columns) for row in rows):
        raise MalformedInput(f"Athena sent a row with more values than its {len(columns)} columns.")
    by_column = zip_longest([_Cell()] * len(columns), *rows, fillvalue=_Cell())  # DESCRIBE fills only the first
    return typed_batch([arrays.strings([cell.VarCharValue for cell in cells[1:]]) for cells in by_column], columns)
