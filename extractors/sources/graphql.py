"""Rows from a GraphQL query, page after page."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from decimal import Decimal
from typing import Annotated, Any, ClassVar, Literal, Self

import httpx
import msgspec
from nominal.experimental.extractor import ManifestExtractorContext, manifest_extractor, parameter
from pydantic import Field, model_validator

from extractors.clients.api.endpoint import BODY, HEADER, Endpoint
from extractors.clients.api.reading import Dialect, read_tables
from extractors.clients.api.settings import TOKEN_DESCRIPTION, ApiSettings, Pagination
from extractors.clients.http import Request, Response, TryAgain, shown_url
from extractors.clients.http.faults import retry_after
from extractors.clients.http.messages import exact_json
from extractors.errors import AccessDenied, InvalidConfig, MalformedInput, RequestRejected, shown, suggestion
from extractors.formats.options import FormatOptions
from extractors.model import Numeral
from extractors.runtime.declarations import TIMESTAMPS, Invocation, common
from extractors.runtime.redaction import scrub
from extractors.runtime.run import Run
from extractors.runtime.settings import Document
from extractors.runtime.source import Source
from extractors.table.batch import Table

_TEXT_OR_COMMENT = re.compile(r'"""(?:\\"""|.)*?"""|"(?:[^"\\\n]|\\.)*"|#[^\n]*', re.DOTALL)
_VARIABLE = re.compile(r"\$(\w+)\s*:\s*([\w\[]+)")
_NOT_A_QUERY = re.compile(r"\b(mutation|subscription)\b\s*(\w*)")
_THROTTLED = {"RATE_LIMITED", "RATELIMITED", "THROTTLED", "TOO_MANY_REQUESTS"}
_DENIED = {"UNAUTHENTICATED", "UNAUTHORIZED", "FORBIDDEN", "ACCESS_DENIED", "INSUFFICIENT_SCOPES"}
_MOST_ERRORS_SHOWN = 3


class GraphqlSettings(ApiSettings):
    identity: ClassVar[tuple[str, ...]] = (
        "keyless_addresses",
        "query",
        "variables",
        "keyless_params",
        "operation_name",
        "data_path",
    )
    spellings: ClassVar[dict[str, str]] = {"records_path": "data_path", "response_path": "data_path"}

    query: str
    variables: Annotated[dict[str, Any], Document] = Field(default_factory=dict)
    operation_name: str | None = None
    data_path: str | None = None
    unwrap_edges: bool = True
    error_policy: Literal["raise"] = "raise"

    @property
    def code(self) -> str:
        """The query without its strings and comments."""
        return _TEXT_OR_COMMENT.sub(" ", self.query)

    @model_validator(mode="after")
    def _only_reads(self) -> Self:
        outermost, depth = [], 0
        for part in re.split(r"([{}()])", self.code):
            outermost += [] if depth else [part]
            depth += (part in ("{", "(")) - (part in ("}", ")"))
        for part in outermost:
            found = _NOT_A_QUERY.match(part.strip())
            if found and self.operation_name in (None, found[2]):  # a retry or a check would repeat it
                raise ValueError(f"QUERY is a {found[1]}, and only queries are sent")
        return self


@dataclass(frozen=True)
class _Operation(Endpoint):
    """Its slots are the query's variables."""

    types: Mapping[str, str] = field(default_factory=dict)

    def name(self, default: str) -> str:
        return default

    def request(self, values: Mapping[str, Any], link: httpx.URL | None = None) -> Request:
        request = super().request(values, link)
        variables = {name: _typed(value, self.types.get(name)) for name, value in request.json["variables"].items()}
        return replace(request, json={**request.json, "variables": variables})

    def _place(self, slot: str) -> str:
        if slot.startswith(HEADER) or slot in self.placeholders:
            return slot
        if (name := slot.partition(".")[0]) not in self.types:  # a server would ignore it
            raise InvalidConfig(
                f"QUERY declares no variable ${name}, which PAGINATION, START_PARAM or END_PARAM needs."
                f"{suggestion(name, self.types)}"
            )
        return f"{BODY}variables.{slot}"


def _typed(value: Any, declared: str | None) -> Any:
    """A setting or a cursor may be text where the query wants a number, or the other way round."""
    if declared in ("Int", "Float", "Boolean") and isinstance(value, str):
        with suppress(ValueError):
            return exact_json(value)
    is_number = type(value) in (int, float, Decimal, Numeral)
    return str(value) if is_number and declared in ("String", "ID") else value


class _Answer(msgspec.Struct):
    data: msgspec.Raw = msgspec.Raw()
    errors: Any = None


def _refuse_errors(response: Response) -> None:
    """Rows beside `errors` are partial, so none are taken."""
    where = shown_url(response.url)
    if response.status >= 300 and response.status not in (400, 422):
        return
    try:
        answer = response.json(_Answer)
    except MalformedInput:
        if response.status < 300:
            raise
        return
    if not answer.errors:
        if response.status < 300 and bytes(memoryview(answer.data)[:1]) != b"{":
            raise MalformedInput(
                f"{where} answered with neither data nor errors. Check that URL is a GraphQL endpoint."
            )
        return
    given = answer.errors if isinstance(answer.errors, list) else [answer.errors]
    errors = [error if isinstance(error, dict) else {"message": error} for error in given]
    said = "; ".join(map(_described, errors[:_MOST_ERRORS_SHOWN]))
    said += f"; and {len(errors) - _MOST_ERRORS_SHOWN} more" if len(errors) > _MOST_ERRORS_SHOWN else ""
    codes = set(map(_code, errors))
    if codes <= _THROTTLED:
        raise TryAgain(f"it answered {said}", retry_after(response.headers), throttled=True)
    if codes & _DENIED:
        raise AccessDenied(f"{where} answered {said}. Check TOKEN, or the auth settings.")
    raise RequestRejected(f"{where} answered the query with errors: {said}.")


def _code(error: Mapping[str, Any]) -> str:
    extensions = error.get("extensions")
    return str((extensions.get("code") if isinstance(extensions, dict) else None) or error.get("type")).upper()


def _described(error: Mapping[str, Any]) -> str:
    path = error.get("path")
    place = f" at {shown('.'.join(map(str, path)))}" if isinstance(path, list) else ""
    return shown(scrub(str(error.get("message", error))), 300) + place


def _pagination(settings: GraphqlSettings) -> Pagination | None:
    """With the query's own variables as the defaults."""
    paging = settings.pagination
    if paging is None or paging.type not in ("relay", "cursor"):
        return paging

    def variable(argument: str) -> str:
        found = set(re.findall(rf"(?<![$\w]){argument}\s*:\s*\$(\w+)", settings.code))
        return found.pop() if len(found) == 1 else argument

    changes = {
        "type": "cursor" if paging.path or paging.header else "relay",
        "param": paging.param or variable("after"),
        "limit_param": paging.limit_param or (variable("first") if paging.limit else None),
    }
    return paging.model_copy(update=changes)


def read(settings: GraphqlSettings, run: Run) -> Iterator[Table]:
    types = dict(_VARIABLE.findall(settings.code))
    operation = {"operationName": settings.operation_name} if settings.operation_name else {}
    variables = settings.variables | {name: value for name, value in settings.params.items() if name in types}
    body = {"query": settings.query, "variables": variables, **operation}
    endpoints = []
    for url in settings.addresses:
        params = {name: value for name, value in settings.params.items() if name not in types or f"{{{name}}}" in url}
        endpoints.append(_Operation(url, params, "POST", body, headers={"Accept": "application/json"}, types=types))
    path = None if settings.data_path == "data" else settings.data_path
    options = FormatOptions(file_format="json", records_path=path)
    dialect = Dialect("graphql", options, "DATA_PATH", _pagination(settings), _refuse_errors, settings.unwrap_edges)
    return read_tables(endpoints, dialect, settings, run)


SOURCE = Source(
    id="graphql",
    title="GraphQL API",
    description="Rows from a GraphQL query, with Relay and other paging, retries and incremental state.",
    settings=GraphqlSettings,
    read=read,
    empty_is_normal=True,
    splittable=True,
)


@manifest_extractor(**TIMESTAMPS)
@parameter("url", default=None, description="The GraphQL endpoint's address.")
@parameter("query", default=None, description="The query to send. Mutations and subscriptions are refused.")
@parameter("variables", default=None, description="The query's variables, as a JSON or YAML mapping. Default: none.")
@parameter(
    "data_path",
    default=None,
    description="The dotted path of the records or their connection, such as stand.runs. Default: the only list.",
)
@parameter("token", default=None, description=TOKEN_DESCRIPTION)
@common(SOURCE)
def convert(
    ctx: ManifestExtractorContext,
    *,
    url: str | None,
    query: str | None,
    variables: str | None,
    data_path: str | None,
    token: str | None,
    job: Invocation,
) -> None:
    job.publish(ctx, url=url, query=query, variables=variables, data_path=data_path, token=token)
