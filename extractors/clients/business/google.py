"""Google's credentials and errors."""

import base64
import json
import re
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

from pydantic import SecretStr, field_validator, model_validator

from extractors.clients.business.api import ApiSettings, BaseUrl, error_body, quota_wait, refuse
from extractors.clients.http import Auth, Bearer, Client, OAuth2, Response
from extractors.errors import InvalidConfig
from extractors.model import Shared
from extractors.runtime.jobfile import parse_document, read_job_file
from extractors.runtime.redaction import add_secret
from extractors.runtime.run import Run

SERVICE_ACCOUNT_DESCRIPTION = "A service account's JSON key file. Give this, TOKEN or REFRESH_TOKEN."
COMPACT = {"prettyPrint": False}
"""Without it, answers are indented to twice their size."""

_TOKEN_URL = "https://oauth2.googleapis.com/token"
_ASSERTION_SECONDS = 3600  # the most that Google accepts
_ADVICE = "Check the credentials, their scope, and that their account has been given access."


class GoogleSettings(ApiSettings):
    spellings: ClassVar[dict[str, str]] = {"access_token": "token", "json_key_file_path": "service_account"}

    token: Annotated[
        SecretStr | None, Shared("An OAuth access token. Give this, REFRESH_TOKEN or SERVICE_ACCOUNT.")
    ] = None
    refresh_token: Annotated[
        SecretStr | None, Shared("An OAuth refresh token, with CLIENT_ID and CLIENT_SECRET. Default: none.")
    ] = None
    client_id: Annotated[str | None, Shared("The OAuth client that REFRESH_TOKEN was issued to.")] = None
    client_secret: Annotated[SecretStr | None, Shared("That OAuth client's secret.")] = None
    service_account: Path | SecretStr | None = None
    """The key's path, its JSON text, or its mapping."""
    subject: str | None = None
    """The user that a service account with domain-wide delegation acts as."""
    token_url: BaseUrl | None = None

    @field_validator("service_account", mode="before")
    @classmethod
    def _path_or_key(cls, value: Any) -> Any:
        if isinstance(value, Mapping):
            return SecretStr(json.dumps(value))
        return (SecretStr if "{" in value else Path)(value) if isinstance(value, str) else value

    @model_validator(mode="after")
    def _one_credential(self) -> Self:
        if sum(map(bool, (self.token, self.refresh_token, self.service_account))) != 1:
            raise ValueError("Give exactly one of TOKEN, REFRESH_TOKEN and SERVICE_ACCOUNT")
        if self.refresh_token and not (self.client_id and self.client_secret):
            raise ValueError("REFRESH_TOKEN needs CLIENT_ID and CLIENT_SECRET")
        return self


def google_client(settings: GoogleSettings, run: Run, url: str, scope: str) -> Client:
    """`scope` is the end of its name, such as `analytics.readonly`."""

    def inspect(response: Response) -> None:
        if response.status >= 400 and isinstance(error := error_body(response).get("error"), dict):
            # Google Ads gives a general message, and the cause among the details.
            causes = [cause for detail in error.get("details", []) for cause in detail.get("errors", [])]
            said = [
                f"{' '.join(map(str, cause.get('errorCode', {}).values()))}: {cause.get('message')}" for cause in causes
            ]
            delay = re.search(r'"retryDelay": "([0-9]+(?:\.[0-9]+)?)s"', json.dumps(error, default=str))
            wait = float(delay[1]) if delay else quota_wait(response, settings) if response.status == 429 else None
            general = f"{error.get('status')}: {error.get('message')}"
            refuse(response, " ".join(said) or general, settings, _ADVICE, wait)

    auth = _auth(settings, run, f"https://www.googleapis.com/auth/{scope}")
    return Client(settings, run, url, auth, inspect, _ADVICE)


def _auth(settings: GoogleSettings, run: Run, scope: str) -> Auth:
    if settings.token:
        return Bearer(settings.token)
    if isinstance(settings.service_account, Path):
        return _service_account(read_job_file(run.local_path(settings.service_account)), settings, scope)
    if settings.service_account:
        key = parse_document(settings.service_account.get_secret_value(), "SERVICE_ACCOUNT", is_json=True)
        return _service_account(key, settings, scope)
    token = settings.refresh_token.get_secret_value() if settings.refresh_token else None  # Google never replaces it
    url, client = settings.token_url or _TOKEN_URL, (settings.client_id, settings.client_secret)
    return OAuth2.of_client(url, *client, grant_type="refresh_token", refresh_token=token)


def _service_account(key: Any, settings: GoogleSettings, scope: str) -> Auth:
    from cryptography.hazmat.primitives import hashes, serialization  # slow to import
    from cryptography.hazmat.primitives.asymmetric import padding, rsa

    try:
        add_secret(key["private_key"])
        signer = serialization.load_pem_private_key(key["private_key"].encode(), password=None)
        issuer = key["client_email"]
        if not isinstance(signer, rsa.RSAPrivateKey):
            raise TypeError
    except (AttributeError, KeyError, TypeError, ValueError):
        raise InvalidConfig("SERVICE_ACCOUNT is not a JSON key with a client_email and an RSA private_key.") from None

    def grant() -> dict[str, str]:
        now = int(time.time())
        header = {"alg": "RS256", "typ": "JWT", "kid": key.get("private_key_id")}
        claims = {"iss": issuer, "sub": settings.subject, "scope": scope, "aud": _TOKEN_URL}
        parts = header, claims | {"iat": now, "exp": now + _ASSERTION_SECONDS}
        signed = b".".join(_encoded(json.dumps({k: v for k, v in part.items() if v}).encode()) for part in parts)
        assertion = (signed + b"." + _encoded(signer.sign(signed, padding.PKCS1v15(), hashes.SHA256()))).decode()
        add_secret(assertion)
        return {"grant_type": "urn:ietf:params:oauth:grant-type:jwt-bearer", "assertion": assertion}

    return OAuth2(settings.token_url or str(key.get("token_uri") or _TOKEN_URL), grant)


def _encoded(data: bytes) -> bytes:
    return base64.urlsafe_b64encode(data).rstrip(b"=")
