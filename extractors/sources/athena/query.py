"""Running a query to its end, or cancelling it."""

import math
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Annotated, Any, ClassVar

from pydantic import Field

from extractors.errors import (
    AccessDenied,
    ExtractionError,
    InvalidConfig,
    RequestRejected,
    SourceNotFound,
    SourceUnavailable,
    shown,
    suggestion,
)
from extractors.model import Numeral
from extractors.runtime.aws import AwsOptions, aws_errors
from extractors.runtime.run import Run, log
from extractors.runtime.settings import ManifestSettings, ParamsSettings, Seconds

_QUOTED_OR_PLACEHOLDER = re.compile(r"""'[^']*'|"[^"]*"|`[^`]*`|--[^\n]*|/\*.*?\*/|%%|%\((\w+)\)s""", re.DOTALL)
_FIRST_PAUSE_SECONDS = 0.1


class AthenaSettings(ManifestSettings, ParamsSettings, AwsOptions):
    spellings: ClassVar[dict[str, str]] = {"work_group": "workgroup"}

    query: str
    workgroup: str = "primary"
    database: str | None = None
    catalog: str | None = None
    output_location: Annotated[str, Field(pattern="^s3://")] | None = None
    poll_interval_seconds: Seconds = 1
    page_size: Annotated[int, Field(ge=1, le=1000)] = 500


def execute(client: Any, settings: AthenaSettings, run: Run) -> dict[str, Any] | None:
    """The execution once it has succeeded, or None if the run was asked to stop first."""
    request = start_request(settings)
    with aws_errors(f"the query in the workgroup {shown(settings.workgroup)}"):
        query_id = client.start_query_execution(**request)["QueryExecutionId"]
    is_running, pause = True, _FIRST_PAUSE_SECONDS
    try:
        while True:
            with aws_errors(f"the query {query_id}"):
                execution: dict[str, Any] = client.get_query_execution(QueryExecutionId=query_id)["QueryExecution"]
            if not (is_running := execution["Status"]["State"] in ("QUEUED", "RUNNING")):
                break
            if run.stop.wait(pause := min(pause * 2, settings.poll_interval_seconds)):
                run.stopped_by = "a request to stop"
                return None
    finally:
        if is_running:
            _cancel(client, query_id)
    if execution["Status"]["State"] != "SUCCEEDED":
        raise _failure(query_id, execution["Status"])
    return execution


def start_request(settings: AthenaSettings) -> dict[str, Any]:
    query, values = _bound(settings.query, settings.params)
    context = {"Database": settings.database, "Catalog": settings.catalog}
    request = {
        "QueryString": query,
        "WorkGroup": settings.workgroup,
        "ExecutionParameters": values,
        "QueryExecutionContext": {name: value for name, value in context.items() if value},
        "ResultConfiguration": settings.output_location and {"OutputLocation": settings.output_location},
    }
    return {name: value for name, value in request.items() if value}


def _bound(query: str, params: Mapping[str, Any]) -> tuple[str, list[str]]:
    """The query with `?` for each `%(name)s`, and the literal that Athena binds to each."""
    values: list[str] = []

    def marker(found: re.Match[str]) -> str:
        if (name := found[1]) is None:
            if any(found[0].strip("'%") == f"({key})s" for key in params):
                raise InvalidConfig(f"QUERY has {shown(found[0])} in quotes, where nothing is bound. Take them away.")
            return "%" if found[0] == "%%" and params else found[0]
        if name not in params:
            raise InvalidConfig(f"QUERY uses {shown(name)}, which PARAMS does not give.{suggestion(name, params)}")
        items = params[name] if isinstance(params[name], list) and params[name] else [params[name]]
        values.extend(_literal(name, item) for item in items)
        markers = ", ".join("?" * len(items))
        return f"({markers})" if query[: found.start()].lower().split()[-1:] == ["in"] else markers

    return _QUOTED_OR_PLACEHOLDER.sub(marker, query), values


def _literal(name: str, value: Any) -> str:
    if isinstance(value, Numeral):
        return str(value)
    if isinstance(value, str):
        return "'" + value.replace("'", "''") + "'"
    if value is None:
        return "NULL"
    if isinstance(value, int) or (isinstance(value, float) and math.isfinite(value)):
        return str(value).lower()
    raise InvalidConfig(
        f"{shown(name)} in PARAMS is not text, a number, a boolean, null, or a list of one or more of those."
    )


def _cancel(client: Any, query_id: str) -> None:
    with suppress(ExtractionError), aws_errors(f"the query {query_id}"):
        client.stop_query_execution(QueryExecutionId=query_id)
        log.warning("Cancelled the Athena query %s.", query_id)
        return
    log.warning("Could not cancel the Athena query %s, which may still be running.", query_id)


def _failure(query_id: str, status: Mapping[str, Any]) -> ExtractionError:
    details = status.get("AthenaError", {})
    reason = status.get("StateChangeReason") or details.get("ErrorMessage") or "no reason was given"
    kind: type[ExtractionError] = RequestRejected
    if details.get("Retryable"):
        kind = SourceUnavailable
    elif re.match("(TABLE|SCHEMA|CATALOG)_NOT_FOUND", reason):
        kind = SourceNotFound
    elif re.search("PERMISSION_DENIED|Access [Dd]enied|Insufficient (Lake Formation )?permission", reason):
        kind = AccessDenied
    outcome = "was cancelled" if status["State"] == "CANCELLED" else "failed"
    return kind(f"The Athena query {query_id} {outcome}: {reason[:2000]}")
