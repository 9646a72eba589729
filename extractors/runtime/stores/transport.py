"""Requests to one store's endpoint."""

import re
import threading
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import IO
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import urllib3
from urllib3.exceptions import HTTPError

from extractors.errors import AccessDenied, ExtractionError, RequestRejected, SourceNotFound, SourceUnavailable
from extractors.runtime.network import check_host
from extractors.runtime.stores.small_reads import CONNECT_SECONDS, READ_SECONDS, SmallReads
from extractors.runtime.stores.store import CONNECTIONS, Changed

_TRANSIENT = (408, 429, 500, 502, 503, 504)
_ERRORS: dict[int, type[ExtractionError]] = {
    **dict.fromkeys([401, 403], AccessDenied),
    **dict.fromkeys([412, 416], Changed),
    **dict.fromkeys(_TRANSIENT, SourceUnavailable),
    404: SourceNotFound,
}
_NEW_CONNECTIONS_AT_ONCE = 4
_REASON = re.compile(rb'<Message>([^<\n]*)|"message": *"([^"]*)')


class Transport:
    def __init__(self, endpoint: str, attempts: int, hosted: bool) -> None:
        self.endpoint, parts = endpoint.rstrip("/"), urlsplit(endpoint)
        self._host, self._hosted = parts.hostname or "", hosted
        self._retries = urllib3.Retry(
            attempts - 1,
            allowed_methods=None,
            status_forcelist=_TRANSIENT,
            backoff_factor=0.2,
            backoff_max=10,
            raise_on_status=False,
        )
        options = {
            "maxsize": CONNECTIONS,
            "timeout": urllib3.Timeout(connect=CONNECT_SECONDS, read=READ_SECONDS),
            "blocksize": 1 << 20,
        }
        proxy = None if proxy_bypass(self._host) else getproxies().get(parts.scheme)
        self._open: Callable[..., urllib3.BaseHTTPResponse]
        if proxy:
            headers = urllib3.make_headers(proxy_basic_auth=urllib3.util.parse_url(proxy).auth)
            manager: urllib3.PoolManager = urllib3.ProxyManager(proxy, proxy_headers=headers, **options)  # type: ignore[arg-type]
            self._open, self._base = manager.urlopen, self.endpoint
        else:  # a manager would look the pool up for each request
            self._open, self._base = (
                urllib3.connection_from_url(self.endpoint, **options).urlopen,
                parts.path.rstrip("/"),
            )
        self._small_reads = None if proxy else SmallReads(self.endpoint, hosted)
        self._turn: AbstractContextManager[object] = nullcontext()
        self._few_at_once = threading.Semaphore(_NEW_CONNECTIONS_AT_ONCE)

    def read(self, path: str, headers: Mapping[str, str], about: str, size: int) -> bytes:
        """`headers` ask for a range of that size."""
        data = self._small_reads.read(path, headers, size) if self._small_reads else None
        return self.send("GET", path, headers, about).data if data is None else data

    def send(
        self, method: str, path: str, headers: Mapping[str, str], about: str, body: bytes | IO[bytes] | None = None
    ) -> urllib3.BaseHTTPResponse:
        """`path` is already quoted. Redirects are not followed, so credentials reach no other host."""
        check_host(self._host, self._hosted)
        try:
            with self._turn:
                response = self._open(
                    method,
                    self._base + path,
                    body=body,
                    headers=headers,
                    retries=self._retries,
                    redirect=False,
                    decode_content=False,
                )
        except HTTPError as error:
            raise SourceUnavailable(f"Cannot reach {about}: {getattr(error, 'reason', error)}.") from None
        if response.version == 10:
            # Such a server keeps no connection open and queues few new ones. Each that it drops stalls for a second.
            self._turn, self._small_reads = self._few_at_once, None
        if response.status < 300:
            return response
        code = response.headers.get("x-ms-error-code", "")
        kind = Changed if code == "BlobAlreadyExists" else _ERRORS.get(response.status, RequestRejected)
        found = _REASON.search(response.data[:4096])
        reason = (found[1] or found[2] or b"").decode(errors="replace") if found else code or response.reason
        advice = " Check the credentials, and what they are allowed to do." if kind is AccessDenied else ""
        raise kind(f"The store answered {response.status} for {about}: {str(reason).rstrip('.')}.{advice}")
