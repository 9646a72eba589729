"""Reaching a server: TLS and proxies."""

import socket
import ssl
import urllib.request
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, Protocol

import httpx
from pydantic import SecretStr

from extractors.clients.http.direct import DirectTransport
from extractors.clients.http.settings import TransportSettings
from extractors.errors import InvalidConfig
from extractors.runtime.run import Run
from extractors.scratch import scratch_folder

_LIMITS = httpx.Limits(max_connections=None, max_keepalive_connections=None)


def tls_context(settings: TransportSettings, run: Run, with_client_cert: bool = True) -> ssl.SSLContext:
    """Trusts the public authorities, or those of `SSL_CERT_FILE`, and `ca_cert` besides."""
    context = httpx.create_ssl_context()
    try:
        if isinstance(settings.ca_cert, SecretStr):
            context.load_verify_locations(cadata=settings.ca_cert.get_secret_value())
        elif settings.ca_cert:
            context.load_verify_locations(run.local_path(settings.ca_cert))
    except (OSError, ValueError, TypeError) as error:
        raise InvalidConfig(f"ca_cert is not a readable PEM certificate: {error}.") from None
    if settings.client_key and not settings.client_cert:
        raise InvalidConfig("client_key needs client_cert.")
    if settings.client_cert and with_client_cert:
        _load_client_cert(context, settings, run)
    return context


def _load_client_cert(context: ssl.SSLContext, settings: TransportSettings, run: Run) -> None:
    def pem(given: Path | SecretStr) -> bytes:
        return run.local_path(given).read_bytes() if isinstance(given, Path) else given.get_secret_value().encode()

    # With no password at all, OpenSSL would ask for one on the terminal.
    password = settings.client_key_password.get_secret_value() if settings.client_key_password else ""
    try:
        with scratch_folder() as folder:  # the ssl module loads keys only from files
            chain = folder / "client.pem"
            chain.write_bytes(b"\n".join(map(pem, filter(None, [settings.client_cert, settings.client_key]))))
            context.load_cert_chain(chain, password=password)
    except (OSError, ValueError) as error:
        raise InvalidConfig(
            f"Cannot load the client certificate: {error}. Check client_cert, client_key and client_key_password."
        ) from None


class Transport(Protocol):
    """The connections to one origin."""

    def send(self, request: httpx.Request) -> Callable[[], httpx.Response]:
        """The result waits for the answer's headers."""

    def close(self) -> None: ...


def transport(
    url: httpx.URL, tls: ssl.SSLContext | None, hosted: bool, on_socket: Callable[[socket.socket], None]
) -> Transport:
    # A proxy would resolve names out of our sight, and in a hosted run it would be the platform's.
    proxies = {} if hosted or urllib.request.proxy_bypass(url.netloc.decode()) else urllib.request.getproxies()
    if not (proxy := proxies.get(url.scheme) or proxies.get("all")):
        return DirectTransport(url, tls, hosted, on_socket)
    try:
        return _Proxied(proxy if "://" in proxy else f"http://{proxy}", tls, on_socket)
    except (ImportError, ValueError, httpx.InvalidURL):
        raise InvalidConfig("The proxy that the environment names is not an HTTP proxy.") from None


class _Proxied(httpx.HTTPTransport):
    def __init__(self, proxy: str, tls: ssl.SSLContext | None, on_socket: Callable[[socket.socket], None]) -> None:
        tls = tls or ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # loading the authorities is slow, and http needs none
        super().__init__(tls, limits=_LIMITS, proxy=proxy)
        self._on_socket = on_socket

    def send(self, request: httpx.Request) -> Callable[[], httpx.Response]:
        request.extensions["trace"] = self._trace
        return partial(self.handle_request, request)

    def _trace(self, event: str, details: dict[str, Any]) -> None:
        if event.endswith(("connect_tcp.complete", "start_tls.complete")):
            self._on_socket(details["return_value"].get_extra_info("socket"))
