"""Google Cloud Storage, by its JSON API."""

import json
import os
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import IO, Any
from urllib.parse import quote, urlencode, urlsplit

from extractors.errors import AccessDenied, InvalidConfig, SourceNotFound, SourceUnavailable
from extractors.formats.stream import open_path
from extractors.runtime.redaction import add_secret
from extractors.runtime.run import Run
from extractors.runtime.stores.address import Address
from extractors.runtime.stores.credentials import StoreCredentials, revealed
from extractors.runtime.stores.store import Object, Store
from extractors.runtime.stores.transport import Transport

_SCOPES = ["https://www.googleapis.com/auth/devstorage.read_write"]
_GIVE = "Give service_account or access_token, or anonymous: true for a public bucket"


class GcsStore(Store):
    def __init__(self, address: Address, credentials: StoreCredentials, run: Run) -> None:
        super().__init__(address)
        emulator = None if run.hosted else os.environ.get("STORAGE_EMULATOR_HOST")
        endpoint = credentials.endpoint_url or emulator or "https://storage.googleapis.com"
        endpoint = endpoint if "://" in endpoint else f"http://{endpoint}"
        self._transport = Transport(endpoint, credentials.max_attempts, run.hosted)
        self._objects = f"/b/{address.bucket}/o"
        self._token, self._lock = revealed(credentials.access_token), threading.Lock()
        # Like Google's own clients, this sends the machine's identity to no emulator.
        is_open = credentials.anonymous or (urlsplit(endpoint).scheme == "http" and not credentials.service_account)
        self._identity = None if self._token or is_open else _identity(revealed(credentials.service_account), run)

    def list(self, prefix: str, delimiter: str = "") -> Iterator[Object]:
        query = {"prefix": prefix, "fields": "nextPageToken,items(name,size,generation)"}
        query |= {"delimiter": delimiter} if delimiter else {}
        while True:
            page = json.loads(self._send("GET", f"/storage/v1{self._objects}", prefix, query))
            yield from map(_object, page.get("items", ()))
            if not page.get("nextPageToken"):
                return
            query["pageToken"] = page["nextPageToken"]

    def stat(self, key: str) -> Object | None:
        with suppress(SourceNotFound):
            return _object(json.loads(self._send("GET", f"/storage/v1{self._path(key)}", key, {})))
        return None

    def write(self, key: str, file: IO[bytes], size: int) -> None:
        headers = {"Content-Type": "application/octet-stream", "Content-Length": str(size)}
        self._send(
            "POST", f"/upload/storage/v1{self._objects}", key, {"uploadType": "media", "name": key}, headers, file
        )

    def _read(self, item: Object, byte_range: str, size: int) -> bytes:
        # Unless gzip is accepted, an object stored with that encoding is sent unpacked and whole.
        headers = {"Range": byte_range, "Accept-Encoding": "gzip"}
        query = {"alt": "media", "ifGenerationMatch": item.version}
        target = f"/download/storage/v1{self._path(item.key)}?{urlencode(query, quote_via=quote)}"
        return self._transport.read(target, self._authorized(headers), self.url_of(item.key), size)

    def _copy(self, item: Object, key: str) -> None:
        path = f"/storage/v1{self._path(item.key)}/rewriteTo{self._path(key)}"
        query = {"ifSourceGenerationMatch": item.version, "ifGenerationMatch": "0"}
        while not (progress := json.loads(self._send("POST", path, key, query, body=b"")))["done"]:
            query["rewriteToken"] = progress["rewriteToken"]

    def _delete(self, item: Object) -> None:
        self._send("DELETE", f"/storage/v1{self._path(item.key)}", item.key, {"ifGenerationMatch": item.version})

    def _path(self, key: str) -> str:
        return f"{self._objects}/{quote(key, safe='')}"

    def _send(
        self,
        method: str,
        path: str,
        key: str,
        query: Mapping[str, str],
        headers: Mapping[str, str] = {},
        body: bytes | IO[bytes] | None = None,
    ) -> bytes:
        target = f"{path}?{urlencode(query, quote_via=quote)}"
        return self._transport.send(method, target, self._authorized(headers), self.url_of(key), body).data

    def _authorized(self, headers: Mapping[str, str]) -> Mapping[str, str]:
        return {**headers, "Authorization": f"Bearer {token}"} if (token := self._fresh_token()) else headers

    def _fresh_token(self) -> str:
        with self._lock:
            if self._identity is not None and not (self._token and self._identity.valid):
                from google.auth.transport.requests import Request

                with _auth_errors():
                    self._identity.refresh(Request())
                token = self._identity.token
                add_secret(token := token.decode() if isinstance(token, bytes) else token)
                self._token = token
            return self._token


def _object(item: Mapping[str, Any]) -> Object:
    return Object(item["name"], int(item["size"]), str(item["generation"]))


def _identity(key: str, run: Run) -> Any:
    import google.auth
    from google.oauth2.service_account import Credentials

    if not key:
        if run.hosted:
            raise AccessDenied(f"A hosted run uses only the GCS credentials that it is given. {_GIVE}.")
        with _auth_errors():
            return google.auth.default(_SCOPES)[0]
    if not key.lstrip().startswith("{"):
        with open_path(run.local_path(key)) as stream:
            key = stream.read().decode(errors="replace")
    try:
        account = json.loads(key)
        add_secret(account["private_key"])
        # The key signs its own tokens, so no address that the key file names is ever called.
        chosen = {name: account.get(name) for name in ("private_key", "private_key_id", "client_email")}
        return Credentials.from_service_account_info(  # type: ignore[no-untyped-call]
            chosen | {"token_uri": "https://oauth2.googleapis.com/token"}, scopes=_SCOPES, always_use_jwt_access=True
        )
    except (ValueError, KeyError, TypeError):
        raise InvalidConfig("SERVICE_ACCOUNT is not the JSON key of a service account.") from None


@contextmanager
def _auth_errors() -> Iterator[None]:
    from google.auth.exceptions import GoogleAuthError, TransportError

    try:
        yield
    except TransportError as error:
        raise SourceUnavailable(f"Cannot reach Google to sign in: {error}") from error
    except GoogleAuthError as error:
        raise AccessDenied(f"Cannot sign in to GCS: {str(error).rstrip('.')}. {_GIVE}.") from error
