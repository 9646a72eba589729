"""Rows from a web API, page after page."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, ClassVar, Literal, Self

from nominal.experimental.extractor import ManifestExtractorContext, manifest_extractor, parameter
from pydantic import field_validator, model_validator

from extractors.clients.api.endpoint import Endpoint
from extractors.clients.api.reading import Dialect, read_tables
from extractors.clients.api.settings import TOKEN_DESCRIPTION, ApiSettings, Pagination
from extractors.clients.http.messages import exact_json
from extractors.formats.options import FormatOptions
from extractors.runtime.declarations import TIMESTAMPS, Invocation, common
from extractors.runtime.run import Run
from extractors.runtime.source import Source
from extractors.table.batch import Table


class RestSettings(ApiSettings, FormatOptions):
    identity: ClassVar[tuple[str, ...]] = ("keyless_addresses", "keyless_params", "body", "records_path")
    spellings: ClassVar[dict[str, str]] = {
        "response_path": "records_path",
        "yield_from": "records_path",
        "response_format": "file_format",
    }

    method: Literal["GET", "POST", "PUT", "PATCH"] | None = None
    body: Any = None
    offset_query_param: str | None = None

    @field_validator("method", mode="before")
    @classmethod
    def _in_capitals(cls, name: Any) -> Any:
        return name.upper() if isinstance(name, str) else name

    @field_validator("body")
    @classmethod
    def _json_or_text(cls, body: Any) -> Any:
        if not isinstance(body, str):
            return body
        with suppress(ValueError, RecursionError):
            return exact_json(body) if body.lstrip().startswith(("{", "[")) else body.encode()
        return body.encode()

    @model_validator(mode="after")
    def _one_way_of_paging(self) -> Self:
        if self.offset_query_param and self.pagination:
            raise ValueError("Give PAGINATION or offset_query_param, not both")
        return self


def read(settings: RestSettings, run: Run) -> Iterator[Table]:
    paging = settings.pagination
    if settings.offset_query_param:
        paging = Pagination(type="offset", param=settings.offset_query_param)
    content_type = next((value for name, value in settings.headers.items() if name.lower() == "content-type"), "")
    is_form = "x-www-form-urlencoded" in content_type and isinstance(settings.body, Mapping)
    method = settings.method or ("GET" if settings.body is None else "POST")
    endpoints = [Endpoint(url, settings.params, method, settings.body, is_form) for url in settings.addresses]
    return read_tables(endpoints, Dialect("http", settings, "RECORDS_PATH", paging), settings, run)


SOURCE = Source(
    id="http",
    title="HTTP API",
    description="Rows from a web API in JSON or any file format, with paging, retries and incremental state.",
    settings=RestSettings,
    read=read,
    empty_is_normal=True,
    splittable=True,
)


@manifest_extractor(**TIMESTAMPS)
@parameter("url", default=None, description="The address, or a JSON list of them. PARAMS fills each {placeholder}.")
@parameter("token", default=None, description=TOKEN_DESCRIPTION)
@parameter("method", default=None, description="GET, POST, PUT or PATCH. Default: GET, or POST with a BODY.")
@parameter("body", default=None, description="The request's body, as JSON or any other text. Default: none.")
@common(SOURCE)
def convert(
    ctx: ManifestExtractorContext,
    *,
    url: str | None,
    token: str | None,
    method: str | None,
    body: str | None,
    job: Invocation,
) -> None:
    job.publish(ctx, url=url, token=token, method=method, body=body)
