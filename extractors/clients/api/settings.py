"""The settings that `http`, `graphql` and `remote-file` share."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, SecretStr, field_validator, model_validator

from extractors.clients.http.settings import AuthSettings, Delay, HttpSettings
from extractors.model import Model, Pairs, Shared
from extractors.runtime.jobfile import parse_document
from extractors.runtime.redaction import add_secret
from extractors.runtime.settings import Count, CursorSettings, Document, ParamsSettings
from extractors.runtime.spellings import respell

TOKEN_DESCRIPTION = "Sent as a bearer token; or the key or password, if AUTH has the type api_key or basic."
EPOCH_UNITS = {"epoch_seconds": 10**9, "epoch_milliseconds": 10**6, "epoch_microseconds": 10**3, "epoch_nanoseconds": 1}

_KEY = re.compile(
    r"(?i:(?:api|access|auth|private|client|app)[_-]?(?:key|token|secret)|secret|password|sig(?:nature)?)"
)
_KEY_IN_QUERY = re.compile(rf"([?&]{_KEY.pattern}=)([^&#{{]+)")
_TYPES = {"page_number": "page", "link": "link_header", "token": "cursor", "last_record": "last_id"}
_PAGINATION_SPELLINGS = {
    "strategy": "type",
    **dict.fromkeys(["param_name", "cursor_param", "offset_param", "page_param"], "param"),
    **dict.fromkeys(["cursor_variable", "offset_variable", "page_variable"], "param"),
    **dict.fromkeys(["cursor_path", "next_cursor_path", "next_url_path", "id_path", "response_path"], "path"),
    "cursor_header": "header",
    "page_size": "limit",
    "page_size_variable": "limit_param",
    "start_page": "start",
}
_PYCHARTER_DEFAULTS: dict[str, dict[str, Any]] = {
    "page": {"start": 0},
    "offset": {},
    "cursor": {},
    "next_url": {"response_path": "next_url"},
}


class StopCondition(Model):
    type: Literal["empty_response", "fewer_records", "max_pages", "max_records", "custom"]
    value: Any = None
    response_path: str | None = None

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if self.type == "custom" and not self.response_path:
            raise ValueError("a custom condition needs response_path")
        if self.type.startswith("max_") and not (type(self.value) is int and self.value > 0):
            raise ValueError(f"{self.type} needs a whole number above 0 as its value")
        return self


class Pagination(Model):
    type: Literal["offset", "page", "cursor", "last_id", "next_url", "link_header", "relay", "none"]
    param: str | None = None
    path: str | None = None
    header: str | None = None
    start: int | str | None = Field(default=None, union_mode="smart")
    increment: Count = 1
    limit_param: str | None = None
    limit: Count | None = None
    has_more_path: str | None = None
    total_path: str | None = None
    total_pages_path: str | None = None
    page_info_path: str | None = None
    has_next_page_field: str = "hasNextPage"
    end_cursor_field: str = "endCursor"
    not_found_is_end: bool = False
    max_pages: Count | None = None
    page_delay: Delay = 0
    stop_conditions: tuple[StopCondition, ...] = ()

    @model_validator(mode="before")
    @classmethod
    def _our_spelling(cls, given: Any) -> Any:
        given = {"type": given} if isinstance(given, str) else given
        if not isinstance(given, Mapping):
            return given
        values = dict(given)
        if values.pop("enabled", True) is False:
            return {"type": "none"}
        # PyCharter keeps a strategy's keys in a section of its name, and may hold the sections of the others too.
        is_pycharter = "type" not in values and ("strategy" in values or "enabled" in given)
        kind = str(values.get("type") or values.get("strategy") or "page").lower().replace("-", "_")
        sections = {name: values.pop(name) for name in _PYCHARTER_DEFAULTS if isinstance(values.get(name), Mapping)}
        values = respell({**sections.get(kind, {}), **values}, _PAGINATION_SPELLINGS)
        values.pop("increment_by", None)  # an offset always advances by the rows received
        if is_pycharter:
            values = respell(_PYCHARTER_DEFAULTS.get(kind, {}), _PAGINATION_SPELLINGS) | values
        return values | ({"type": _TYPES.get(kind, kind)} if is_pycharter or "type" in values else {})

    def most(self, what: Literal["max_pages", "max_records"]) -> int | None:
        limits = [condition.value for condition in self.stop_conditions if condition.type == what]
        return min(filter(None, [*limits, getattr(self, what, None)]), default=None)


class ServerSettings(ParamsSettings, HttpSettings):
    """Where the requests go, and as whom."""

    spellings: ClassVar[dict[str, str]] = {"urls": "url", "api_endpoint": "url", "endpoint": "url"}

    url: tuple[str, ...] = ()
    base_url: str | None = None
    headers: Annotated[Pairs, Shared("Request headers, as a JSON or YAML mapping. They are treated as secrets.")] = (
        Field(default_factory=dict, repr=False)
    )
    auth: Annotated[
        AuthSettings | None,
        Document,
        Shared("A JSON or YAML mapping whose type is bearer, basic, api_key, oauth2_cc or oauth2_refresh."),
    ] = None
    ca_cert: Annotated[
        Path | SecretStr | None, Shared("A private certificate authority to trust too: a PEM file's path, or its text.")
    ] = None
    client_cert: Annotated[Path | SecretStr | None, Shared("A client certificate: a PEM file's path, or its text.")] = (
        None
    )
    client_key: Annotated[
        Path | SecretStr | None, Shared("The client certificate's key, likewise. Default: found in CLIENT_CERT.")
    ] = None

    @field_validator("pagination", "auth", mode="before", check_fields=False)
    @classmethod
    def _empty_is_unset(cls, value: Any) -> Any:
        return value or None

    @field_validator("url", mode="before")
    @classmethod
    def _one_or_several(cls, value: Any) -> Any:
        if not isinstance(value, str):
            return value
        return parse_document(value, "URL") if value.lstrip().startswith("[") else [value]

    @model_validator(mode="after")
    def _has_an_address(self) -> Self:
        if not self.addresses:
            raise ValueError("URL is required")
        return self

    @model_validator(mode="after")
    def _keys_are_secrets(self) -> Self:
        in_urls = [found[2] for url in self.addresses for found in _KEY_IN_QUERY.finditer(url)]
        for key in (*in_urls, *(value for name, value in self.params.items() if _KEY.fullmatch(name))):
            add_secret(str(key))
        return self

    @property
    def keyless_addresses(self) -> list[str]:
        return [_KEY_IN_QUERY.sub(r"\1", url) for url in self.addresses]

    @property
    def keyless_params(self) -> dict[str, Any]:
        """A new key does not make it another job."""
        return {name: value for name, value in self.params.items() if not _KEY.fullmatch(name)}

    @property
    def addresses(self) -> list[str]:
        """With their placeholders still in them."""
        base = (self.base_url or "").rstrip("/")
        joined = (
            f"{base}/{url.lstrip('/')}" if base and not url.lower().startswith(("http://", "https://")) else url
            for url in map(str.strip, self.url)
        )
        return list(dict.fromkeys(joined)) or ([self.base_url] if self.base_url else [])


class ApiSettings(ServerSettings, CursorSettings):
    spellings: ClassVar[dict[str, str]] = {"cursor_param": "start_param", "since_param": "start_param"}

    pagination: Annotated[
        Pagination | None,
        Document,
        Shared(
            "offset, page, cursor, last_id, next_url, link_header, relay or none; or a JSON or YAML mapping with that "
            "type. Default: follow a Link header, and fail on any other sign of a next page."
        ),
    ] = None
    start_param: Annotated[
        str | None, Shared("The request's parameter that takes START or the saved cursor. Default: neither is sent.")
    ] = None
    end_param: Annotated[str | None, Shared("The request's parameter that takes END. Default: it is not sent.")] = None
    window_format: str | None = None
    start_is_exclusive: bool = False
    sorted_by_cursor: bool = False
    concurrency: Annotated[int, Field(ge=1, le=64)] = 8
    allow_missing_records: bool = False

    @field_validator("window_format")
    @classmethod
    def _known_format(cls, name: str | None) -> str | None:
        if name and name not in (*EPOCH_UNITS, "iso_8601") and "%" not in name:
            raise ValueError("expected iso_8601, epoch_seconds to epoch_nanoseconds, or a strftime pattern")
        return name

    @model_validator(mode="after")
    def _one_cursor_for_one_url(self) -> Self:
        if self.state_url and len(self.addresses) > 1:
            raise ValueError("STATE_URL keeps one cursor, so give each URL a job and a STATE_URL of its own")
        return self

    @model_validator(mode="after")
    def _limits_among_the_paging(self) -> Self:
        if paging := self.pagination:  # the model is frozen, but it is not yet anyone's
            self.__dict__["max_records"] = self.max_records or paging.most("max_records")
            self.__dict__["rate_limit_delay"] = max(self.rate_limit_delay, paging.page_delay)
        return self
