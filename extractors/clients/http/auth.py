"""Ways to prove who is asking. A client applies one only to the origins that it was made for."""

import base64
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

import httpx
from pydantic import SecretStr

from extractors.clients.http.faults import answer
from extractors.clients.http.messages import Request, Response, parse_url, shown_url, with_params
from extractors.clients.http.settings import HttpSettings
from extractors.errors import AccessDenied, InvalidConfig, MalformedInput
from extractors.runtime.redaction import add_secret
from extractors.runtime.run import Run

if TYPE_CHECKING:
    from extractors.clients.http.refresh_token import RefreshToken

Secret = str | SecretStr
Exchange = Callable[[Request], Response]
"""Sends a request to a token endpoint, with retries, and returns its answer even if that is a refusal."""

_RENEWAL_MARGIN_SECONDS = 60.0


class Auth:
    """No credentials. Subclasses override what they need."""

    def headers(self, exchange: Exchange) -> dict[str, str]:
        return {}

    def signed(self, url: httpx.URL) -> httpx.URL:
        return url

    def unsigned(self, url: httpx.URL) -> httpx.URL:
        """A link to another origin, without any credential that the server copied into it."""
        return url

    def expire(self, refused: httpx.Headers) -> bool:
        """The server answered 401 to a request with these headers. True if a fresh credential is worth a try."""
        return False


class Bearer(Auth):
    def __init__(self, token: Secret) -> None:
        self._token = _revealed(token).strip()

    def headers(self, exchange: Exchange) -> dict[str, str]:
        return {"Authorization": f"Bearer {self._token}"}


class Basic(Auth):
    def __init__(self, username: str, password: Secret) -> None:
        if not (secret := _revealed(password)):
            add_secret(username)  # then it is an API key
        self.header = {
            "Authorization": "Basic " + _revealed(base64.b64encode(f"{username}:{secret}".encode()).decode())
        }

    def headers(self, exchange: Exchange) -> dict[str, str]:
        return self.header


class ApiKey(Auth):
    def __init__(self, key: Secret, header: str | None = None, query: str | None = None) -> None:
        self._key, self._header, self._query = _revealed(key).strip(), header or "X-API-Key", query

    def headers(self, exchange: Exchange) -> dict[str, str]:
        return {} if self._query else {self._header: self._key}

    def signed(self, url: httpx.URL) -> httpx.URL:
        return with_params(url, {self._query: self._key}) if self._query else url

    def unsigned(self, url: httpx.URL) -> httpx.URL:
        return with_params(url, {name: None for name, value in url.params.multi_items() if value == self._key})


class OAuth2(Auth):
    """A bearer token from a token endpoint, renewed shortly before it expires and whenever it is refused."""

    def __init__(
        self,
        token_url: str,
        grant: Callable[[], Mapping[str, Any]],
        headers: Mapping[str, str] | None = None,
        rotating: "RefreshToken | None" = None,
    ) -> None:
        """`grant` gives the form to post, afresh each time, so it may sign an assertion."""
        self._url, self._grant, self._headers = parse_url(token_url, "token_url"), grant, headers or {}
        self._lock = threading.Lock()
        self._rotating = rotating
        self._header, self._good_until = "", 0.0

    @classmethod
    def of_client(
        cls,
        token_url: str,
        client_id: str | None,
        client_secret: Secret | None,
        *,
        rotating: "RefreshToken | None" = None,
        basic: bool = False,
        **fields: str | None,
    ) -> "OAuth2":
        """The client-credentials grant, unless `fields`, which are such as `scope`, name another."""
        secret = _revealed(client_secret) if client_secret else None
        form = {"grant_type": "client_credentials", **fields}
        headers = Basic(quote(client_id or "", ""), quote(secret or "", "")).header if basic else None
        form |= {} if basic else {"client_id": client_id, "client_secret": secret}
        return cls(token_url, lambda: form, headers, rotating)

    def headers(self, exchange: Exchange) -> dict[str, str]:
        with self._lock:
            if time.monotonic() >= self._good_until:
                self._renew(exchange)
            return {"Authorization": self._header}

    def expire(self, refused: httpx.Headers) -> bool:
        with self._lock:
            if refused.get("authorization") == self._header:  # else another thread has renewed it already
                self._good_until = 0.0
        return True

    def _renew(self, exchange: Exchange) -> None:
        asked, form = time.monotonic(), dict(self._grant())
        if self._rotating:
            form |= {"grant_type": "refresh_token", "refresh_token": self._rotating.latest()}
        response = exchange(
            Request(self._url, "POST", headers={"Accept": "application/json", **self._headers}, form=form)
        )
        grant = {}
        with suppress(MalformedInput):
            grant = response.json(dict)
        for name in ("access_token", "refresh_token", "id_token"):
            add_secret(str(grant.get(name) or ""))
        if response.status >= 300 or not isinstance(grant.get("access_token"), str):
            said = answer(response) if response.status >= 300 or "error" in grant else "no access_token"
            raise AccessDenied(
                f"The token endpoint {shown_url(self._url)} answered {said}. Check the client's id, secret and scope, "
                "and any refresh token."
            )
        if self._rotating and grant.get("refresh_token") not in (None, "", form["refresh_token"]):
            self._rotating.replace(str(grant["refresh_token"]))
        lifetime = float("inf")
        with suppress(KeyError, TypeError, ValueError):
            lifetime = float(grant["expires_in"])
        self._header = f"Bearer {grant['access_token']}"
        self._good_until = asked + lifetime - min(_RENEWAL_MARGIN_SECONDS, lifetime / 10)


def configured_auth(settings: HttpSettings, run: Run) -> Auth:
    """The clients of one run share it, and so its tokens."""
    auth = settings.auth
    if auth is None:
        return Bearer(settings.token) if settings.token else Auth()
    if auth.type in ("bearer", "api_key"):
        if not (token := settings.token or auth.token):
            raise InvalidConfig(f"The auth type {auth.type} needs TOKEN, or auth.token.")
        return Bearer(token) if auth.type == "bearer" else ApiKey(token, auth.header_name, auth.query_param_name)
    if auth.type == "basic":
        return Basic(auth.username or "", settings.token or auth.password)
    if settings.token:
        raise InvalidConfig(f"Give TOKEN or the auth type {auth.type}, not both.")
    rotating = None
    if auth.type == "oauth2_refresh" and auth.refresh_token:
        from extractors.clients.http.refresh_token import RefreshToken  # cryptography is slow to import

        rotating = RefreshToken(_revealed(auth.refresh_token), settings, run)
    return OAuth2.of_client(
        auth.token_url or "",
        auth.client_id,
        auth.client_secret,
        rotating=rotating,
        basic=auth.client_auth == "basic",
        scope=auth.scope,
        audience=auth.audience,
    )


def _revealed(secret: Secret) -> str:
    text = secret if isinstance(secret, str) else secret.get_secret_value()
    add_secret(text)
    return text
