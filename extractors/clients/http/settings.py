"""The settings of sources that speak HTTP."""

import re
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import AliasChoices, BeforeValidator, Field, SecretStr, field_validator, model_validator

from extractors.errors import shown
from extractors.model import Model, Pairs
from extractors.runtime.settings import Count, Document

Delay = Annotated[float, Field(ge=0, le=86_400)]
_Patience = Annotated[float, Field(gt=0, le=10**6)]

HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)


class Retry(Model):
    max_attempts: Count = 5
    initial_delay: Delay = 0.5
    backoff_factor: Annotated[float, Field(ge=0, le=1000)] = 2
    max_delay: Delay = 60
    max_retry_after: Delay = 600
    """A server that asks for a longer wait fails the run."""
    retry_on_status: tuple[Annotated[int, Field(ge=400, le=599)], ...] | None = None
    """By default 408, 425, 429, and each 5xx but 501 and 505."""
    max_retries: int | None = None
    """PyCharter's job files may hold it, and it has no effect there either."""

    def covers(self, status: int) -> bool:
        if self.retry_on_status is not None:
            return status in self.retry_on_status
        return status in (408, 425, 429) or (status >= 500 and status not in (501, 505))


class Timeout(Model):
    connect: _Patience = 10
    read: _Patience = 60
    write: _Patience = 60
    pool: _Patience = 60

    @model_validator(mode="before")
    @classmethod
    def _one_for_all(cls, value: Any) -> Any:
        return dict.fromkeys(cls.model_fields, value) if isinstance(value, int | float | str) else value


def _either(*names: str) -> Any:
    return Field(default=None, validation_alias=AliasChoices(*names))


_NEEDED = {
    "bearer": (),
    "basic": ("username",),
    "api_key": (),
    "oauth2_cc": ("token_url", "client_id", "client_secret"),
    "oauth2_refresh": ("token_url", "refresh_token"),
}
_AUTH_SPELLINGS = {
    "apikey": "api_key",
    "client_credentials": "oauth2_cc",
    "oauth2_client_credentials": "oauth2_cc",
    "refresh_token": "oauth2_refresh",
    "oauth2_refresh_token": "oauth2_refresh",
}


class AuthSettings(Model):
    type: Literal["bearer", "basic", "api_key", "oauth2_cc", "oauth2_refresh"]
    token: SecretStr | None = _either("token", "key", "api_key", "value")
    """The bearer token or API key. `TOKEN` overrides it."""
    username: str | None = None
    password: SecretStr = SecretStr("")
    header_name: str | None = _either("header_name", "header")
    query_param_name: str | None = _either("query_param_name", "query_param")
    token_url: str | None = None
    client_id: str | None = None
    client_secret: SecretStr | None = None
    refresh_token: SecretStr | None = None
    token_store: str | None = None
    """A folder or object-store URL for the refresh tokens that the server gives in place of that one."""
    scope: Annotated[str | None, BeforeValidator(lambda value: " ".join(value) if type(value) is list else value)] = (
        None
    )
    audience: str | None = None
    client_auth: Literal["body", "basic"] = "body"
    """How the client's id and secret reach the token endpoint."""

    @field_validator("type", mode="before")
    @classmethod
    def _our_spelling(cls, name: Any) -> Any:
        return _AUTH_SPELLINGS.get(str(name).lower(), str(name).lower())

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if missing := [name for name in _NEEDED[self.type] if not getattr(self, name)]:
            raise ValueError(f"the type {self.type} needs {' and '.join(missing)}")
        if self.header_name and self.query_param_name:
            raise ValueError("give header_name or query_param_name, not both")
        if self.header_name and not HEADER_NAME.fullmatch(self.header_name):
            raise ValueError("header_name is not a valid header name")
        return self


class TransportSettings(Model):
    """How requests are sent. For sources that have credentials of their own kind."""

    spellings: ClassVar[dict[str, str]] = {"ca_bundle": "ca_cert", "ca_file": "ca_cert"}

    headers: Pairs = Field(default_factory=dict, repr=False)
    retry: Annotated[Retry, Document] = Field(default_factory=Retry)
    timeout: Annotated[Timeout, Document] = Field(default_factory=Timeout)
    rate_limit_delay: Delay = 0
    """The least time between the starts of two requests."""
    ca_cert: Path | SecretStr | None = None
    """This and the next two are each a path, or PEM text."""
    client_cert: Path | SecretStr | None = None
    client_key: Path | SecretStr | None = None
    client_key_password: SecretStr | None = None

    @field_validator("ca_cert", "client_cert", "client_key", mode="before")
    @classmethod
    def _path_or_pem(cls, value: Any) -> Any:
        if not isinstance(value, str):
            return value
        return SecretStr(value) if "-----BEGIN" in value else Path(value)

    @field_validator("headers")
    @classmethod
    def _valid_names(cls, headers: dict[str, str]) -> dict[str, str]:
        for name in headers:
            if not HEADER_NAME.fullmatch(name):
                raise ValueError(f"{shown(name.partition(':')[0])} is not a valid header name")
        return headers


class HttpSettings(TransportSettings):
    """For sources that reach any server that the user names."""

    token: SecretStr | None = None
    auth: Annotated[AuthSettings | None, Document, BeforeValidator(lambda value: value or None)] = None
