"""How to reach an object store, and as whom."""

import json
from typing import Annotated, Any, ClassVar

from pydantic import SecretStr, field_validator, model_validator

from extractors.model import Shared
from extractors.runtime.aws import AwsOptions
from extractors.runtime.spellings import respell

_OWN_KEYS = ("service_account", "access_token", "connection_string", "account_name", "account_key", "sas_token")


class StoreCredentials(AwsOptions):
    """A source's own settings, or the value of `STORE_CREDENTIALS`. Each store takes the keys that are for it."""

    spellings: ClassVar[dict[str, str]] = {
        "storage.credentials": "credentials",
        "endpoint": "endpoint_url",
        **{f"credentials.{key}": key for key in (*_OWN_KEYS, "anonymous")},
    }

    service_account: Annotated[
        SecretStr | None,
        Shared("GCS: a service account's key, as JSON or the path of its file. Default: Google's own search."),
    ] = None
    access_token: Annotated[SecretStr | None, Shared("GCS or Azure: an OAuth 2 access token. Default: none.")] = None
    connection_string: Annotated[
        SecretStr | None, Shared("Azure: a storage account's connection string. Default: Azure's own search.")
    ] = None
    account_name: str | None = None
    account_key: SecretStr | None = None
    sas_token: SecretStr | None = None
    anonymous: bool = False
    """Sends no credentials, for a public bucket."""

    def reaches(self, provider: str) -> bool:
        """Whether these are meant for that kind of store. A source that knows its own narrows this."""
        return True

    @model_validator(mode="before")
    @classmethod
    def _respelled(cls, values: Any) -> Any:
        """Loading settings respells only their top level, and these may lie deeper."""
        if not isinstance(values, dict):
            return values
        for model in (StoreCredentials, AwsOptions):
            values = respell(values, model.spellings)
        rest = values.get("credentials")
        if isinstance(rest, str) or (isinstance(rest, dict) and "private_key" in rest):
            values.setdefault("service_account", values.pop("credentials"))
        elif isinstance(rest, dict):  # so that an unknown key is reported by its own name
            values = {**values.pop("credentials"), **values}
        return values

    @field_validator("service_account", mode="before")
    @classmethod
    def _as_json(cls, value: Any) -> Any:
        return json.dumps(value) if isinstance(value, dict) else value


def revealed(secret: SecretStr | None) -> str:
    return secret.get_secret_value() if secret else ""
