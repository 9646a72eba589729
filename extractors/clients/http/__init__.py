"""The HTTP client of every source that speaks HTTP."""

from extractors.clients.http.auth import ApiKey, Auth, Basic, Bearer, OAuth2, configured_auth
from extractors.clients.http.client import Client
from extractors.clients.http.download import Download, download
from extractors.clients.http.faults import TryAgain
from extractors.clients.http.messages import Request, Response, parse_url, shown_url
from extractors.clients.http.settings import AuthSettings, HttpSettings, TransportSettings

__all__ = [
    "ApiKey",
    "Auth",
    "AuthSettings",
    "Basic",
    "Bearer",
    "Client",
    "Download",
    "HttpSettings",
    "OAuth2",
    "Request",
    "Response",
    "TransportSettings",
    "TryAgain",
    "configured_auth",
    "download",
    "parse_url",
    "shown_url",
]
