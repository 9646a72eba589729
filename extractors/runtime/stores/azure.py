"""Azure Blob Storage, by its REST API."""

import base64
import hmac
import os
import re
import threading
import time
import uuid
from collections.abc import Iterator, Mapping
from contextlib import suppress
from email.utils import formatdate
from typing import IO, Any
from urllib.parse import quote, unquote, urlencode, urlsplit
from xml.etree import ElementTree

from urllib3 import BaseHTTPResponse

from extractors.errors import AccessDenied, InvalidConfig, SourceNotFound, SourceUnavailable
from extractors.limits import MIB
from extractors.runtime.redaction import add_secret
from extractors.runtime.run import Run
from extractors.runtime.stores.address import Address
from extractors.runtime.stores.credentials import StoreCredentials, revealed
from extractors.runtime.stores.store import Object, Store
from extractors.runtime.stores.transport import Transport

_VERSION = "2023-11-03"
_PAGE_OBJECTS = 5000
_BLOCK_BYTES = 16 * MIB
_TOKEN_MARGIN_SECONDS = 300
_GIVE = "Give connection_string; or account_name with account_key, sas_token or access_token; or anonymous: true"
_SIGNED_HEADERS = (
    *("Content-Encoding", "Content-Language", "Content-Length", "Content-MD5", "Content-Type", "Date"),
    *("If-Modified-Since", "If-Match", "If-None-Match", "If-Unmodified-Since", "Range"),
)


class AzureStore(Store):
    def __init__(self, address: Address, credentials: StoreCredentials, run: Run) -> None:
        super().__init__(address)
        fields = _account_fields(address, credentials, run)
        self._account, self._container = fields.get("accountname", ""), address.bucket
        endpoint = credentials.endpoint_url or fields.get("blobendpoint")
        if not endpoint and not re.fullmatch(r"[a-z0-9]+", self._account):
            raise InvalidConfig(f"Nothing names the Azure storage account of {address}. {_GIVE}.")
        scheme, suffix = (
            fields.get("defaultendpointsprotocol", "https"),
            fields.get("endpointsuffix", "core.windows.net"),
        )
        endpoint = endpoint or f"{scheme}://{self._account}.blob.{suffix}"
        self._transport = Transport(endpoint, credentials.max_attempts, run.hosted)
        self._sas = fields.get("sharedaccesssignature", "").lstrip("?")
        for secret in (self._sas, fields.get("accountkey"), *re.findall(r"\bsig=([^&]+)", self._sas)):
            add_secret(secret)
        try:
            self._key = base64.b64decode(fields.get("accountkey", ""), validate=True)
        except ValueError:
            raise InvalidConfig("The Azure account key is not base64 text.") from None
        self._token, self._expires, self._lock = revealed(credentials.access_token), float("inf"), threading.Lock()
        if not (self._key or self._sas or self._token or credentials.anonymous):
            if run.hosted:
                raise AccessDenied(f"A hosted run uses only the Azure credentials that it is given. {_GIVE}.")
            if not endpoint.startswith("https://"):
                raise AccessDenied(f"This machine's Azure identity is sent only over https. {_GIVE}.")
            self._expires = 0

    def list(self, prefix: str, delimiter: str = "") -> Iterator[Object]:
        query = {"restype": "container", "comp": "list", "maxresults": str(_PAGE_OBJECTS)}
        query |= {name: value for name, value in (("prefix", prefix), ("delimiter", delimiter)) if value}
        while True:
            page = ElementTree.fromstring(self._send("GET", None, query).data)
            for blob in page.iterfind("Blobs/Blob"):
                if blob.findtext("Properties/ResourceType") != "directory":
                    name = blob.findtext("Name", "")
                    name = name if blob.find("Name[@Encoded='true']") is None else unquote(name)
                    size = int(blob.findtext("Properties/Content-Length", "0"))
                    yield Object(name, size, blob.findtext("Properties/Etag", "").strip('"'))
            if not (marker := page.findtext("NextMarker")):
                return
            query["marker"] = marker

    def stat(self, key: str) -> Object | None:
        with suppress(SourceNotFound):
            headers = self._send("HEAD", key).headers
            if headers.get("x-ms-meta-hdi_isfolder") != "true":
                return Object(key, int(headers["Content-Length"]), headers["ETag"].strip('"'))
        return None

    def write(self, key: str, file: IO[bytes], size: int) -> None:
        if size <= _BLOCK_BYTES:
            self._send("PUT", key, headers={"x-ms-blob-type": "BlockBlob"}, body=file.read())
            return
        blocks = []
        while block := file.read(_BLOCK_BYTES):
            blocks.append(base64.b64encode(uuid.uuid4().bytes).decode())
            self._send("PUT", key, {"comp": "block", "blockid": blocks[-1]}, body=block)
        listing = f"<BlockList>{''.join(f'<Latest>{name}</Latest>' for name in blocks)}</BlockList>"
        self._send("PUT", key, {"comp": "blocklist"}, body=listing.encode())

    def _read(self, item: Object, byte_range: str, size: int) -> bytes:
        headers = {"x-ms-range": byte_range, "If-Match": f'"{item.version}"'}
        return self._transport.read(*self._signed("GET", item.key, {}, headers), self.url_of(item.key), size)

    def _copy(self, item: Object, key: str) -> None:
        source = self._transport.endpoint + self._path(item.key) + (self._sas and f"?{self._sas}")
        headers = {"x-ms-copy-source": source, "x-ms-source-if-match": f'"{item.version}"', "If-None-Match": "*"}
        status = self._send("PUT", key, headers=headers).headers.get("x-ms-copy-status")
        while status == "pending":
            time.sleep(0.5)
            status = self._send("HEAD", key).headers.get("x-ms-copy-status")
        if status != "success":
            raise SourceUnavailable(f"The copy of {self.url_of(item.key)} to {self.url_of(key)} ended as {status}.")

    def _delete(self, item: Object) -> None:
        self._send("DELETE", item.key, headers={"If-Match": f'"{item.version}"'})

    def _path(self, key: str | None) -> str:
        if key is not None and not {".", ".."}.isdisjoint(key.split("/")):  # a URL would lose these
            raise InvalidConfig(f"{self.url_of(key)} has dots for a folder's name, which Azure cannot address.")
        return f"/{self._container}" + ("" if key is None else f"/{quote(key, safe='/~')}")

    def _send(
        self,
        method: str,
        key: str | None,
        query: Mapping[str, str] = {},
        headers: Mapping[str, str] = {},
        body: bytes = b"",
    ) -> BaseHTTPResponse:
        if body:
            headers = {**headers, "Content-Length": str(len(body))}
        about = self.url_of(query.get("prefix", "") if key is None else key)
        return self._transport.send(method, *self._signed(method, key, query, headers), about, body or None)

    def _signed(
        self, method: str, key: str | None, query: Mapping[str, str], headers: Mapping[str, str]
    ) -> tuple[str, dict[str, str]]:
        path = self._path(key)
        sent = {**headers, "x-ms-version": _VERSION, "x-ms-date": formatdate(usegmt=True)}
        if self._key:
            sent["Authorization"] = f"SharedKey {self._account}:{self._signature(method, path, query, sent)}"
        elif token := self._fresh_token():
            sent["Authorization"] = f"Bearer {token}"
        arguments = "&".join(filter(None, [urlencode(query, quote_via=quote), self._sas]))
        return path + (arguments and f"?{arguments}"), sent

    def _signature(self, method: str, path: str, query: Mapping[str, str], headers: Mapping[str, str]) -> str:
        lines = [
            method,
            *(headers.get(name, "") for name in _SIGNED_HEADERS),
            *(f"{name}:{headers[name]}" for name in sorted(headers) if name.startswith("x-ms-")),
            f"/{self._account}{urlsplit(self._transport.endpoint).path}{path}",
            *(f"{name}:{query[name]}" for name in sorted(query)),
        ]
        return base64.b64encode(hmac.digest(self._key, "\n".join(lines).encode(), "sha256")).decode()

    def _fresh_token(self) -> str:
        with self._lock:
            if time.time() > self._expires - _TOKEN_MARGIN_SECONDS:
                self._token, self._expires = _default_token()
                add_secret(self._token)
            return self._token


def _account_fields(address: Address, credentials: StoreCredentials, run: Run) -> dict[str, str]:
    """The fields of a connection string, in lower case, under those that are given one by one."""
    given = {
        "accountname": credentials.account_name or address.account,
        "accountkey": revealed(credentials.account_key),
        "sharedaccesssignature": revealed(credentials.sas_token) or address.sas_token,
    }
    text = revealed(credentials.connection_string)
    if not (text or run.hosted or any(given.values()) or credentials.endpoint_url or credentials.access_token):
        text = os.environ.get("AZURE_STORAGE_CONNECTION_STRING", "")
        given["accountname"] = None if text else os.environ.get("AZURE_STORAGE_ACCOUNT")
        given["accountkey"] = None if text else os.environ.get("AZURE_STORAGE_KEY")
    pairs = (field.partition("=") for field in text.split(";"))
    fields = {name.strip().lower(): value.strip() for name, _, value in pairs}
    return fields | {name: value for name, value in given.items() if value}


def _default_token() -> Any:
    from azure.core.exceptions import AzureError
    from azure.identity import DefaultAzureCredential

    try:
        return DefaultAzureCredential().get_token("https://storage.azure.com/.default")
    except AzureError as error:
        raise AccessDenied(f"Found no Azure credentials on this machine. {_GIVE}.") from error
