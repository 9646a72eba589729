"""Requests and responses, as plain values."""

import functools
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any
from urllib.parse import quote, unquote_plus, urlencode

import httpx
import msgspec

from extractors.errors import AccessDenied, InvalidConfig, MalformedInput
from extractors.model import Numeral


def _encodable(value: Any) -> Any:
    return msgspec.Raw(value.encode()) if isinstance(value, Numeral) else str(value)


_ENCODER = msgspec.json.Encoder(decimal_format="number", enc_hook=_encodable)
exact_json = msgspec.json.Decoder(float_hook=Decimal).decode
_url = functools.lru_cache(maxsize=16)(httpx.URL)  # parsing one takes as long as sending it

Origin = tuple[str, str, int | None]


@dataclass(frozen=True)
class Request:
    url: str | httpx.URL
    method: str = "GET"
    params: Mapping[str, Any] = field(default_factory=dict)
    """Laid over the URL's own query. A list repeats its name, and None is left out."""
    headers: Mapping[str, str] = field(default_factory=dict)
    json: Any = None
    form: Mapping[str, Any] | None = None
    content: bytes | None = None

    def target(self) -> httpx.URL:
        return with_params(parse_url(self.url), self.params)

    def body(self) -> tuple[bytes | None, dict[str, str]]:
        """The content, and the header that says what it is."""
        if self.json is not None:
            return _ENCODER.encode(self.json), {"Content-Type": "application/json"}
        if self.form is not None:
            return _query(self.form).encode(), {"Content-Type": "application/x-www-form-urlencoded"}
        return self.content, {}


@dataclass(frozen=True)
class Response:
    url: httpx.URL
    """After any redirects."""
    status: int
    headers: httpx.Headers
    content: bytes

    def json(self, kind: Any = None) -> Any:
        """As that msgspec type, or else as plain values in which a fraction is a `Decimal`."""
        try:
            return exact_json(self.content) if kind is None else msgspec.json.decode(self.content, type=kind)
        except (ValueError, RecursionError) as error:
            raise MalformedInput(f"{shown_url(self.url)} did not answer with the JSON expected: {error}.") from None


def parse_url(text: str | httpx.URL, setting: str = "URL") -> httpx.URL:
    try:
        url = text if isinstance(text, httpx.URL) else _url(text.strip())
        if url.scheme in ("http", "https") and url.host and 0 < (url.port or 80) < 1 << 16:
            return url
    except (httpx.InvalidURL, ValueError):
        pass
    raise InvalidConfig(f"{setting} is not a valid address that starts with http:// or https://.")


def linked_url(base: httpx.URL, link: str) -> httpx.URL:
    """Where a redirect or a next link in the answer from `base` leads."""
    try:
        target = parse_url(base.join(link))
    except (httpx.InvalidURL, ValueError, InvalidConfig):
        raise MalformedInput(f"{shown_url(base)} points on to something that is not an HTTP address.") from None
    if (base.scheme, target.scheme) == ("https", "http"):
        raise AccessDenied(f"{shown_url(base)} points on to {shown_url(target)}, which has no TLS.")
    return target


def next_url(base: httpx.URL, link: str) -> httpx.URL:
    """A server behind a proxy that ends TLS often gives its own address as http."""
    with suppress(httpx.InvalidURL, ValueError):
        if (target := base.join(link)).netloc == base.netloc and (base.scheme, target.scheme) == ("https", "http"):
            return target.copy_with(scheme="https")
    return linked_url(base, link)


def shown_url(url: str | httpx.URL) -> str:
    """With no password and no query, where signed URLs keep their secrets."""
    return re.sub(r"(?<=://)[^/]*@", "", re.split(r"[?#]", str(url))[0])


def origin(url: httpx.URL) -> Origin:
    return url.scheme, url.host, url.port


def with_params(url: httpx.URL, params: Mapping[str, Any]) -> httpx.URL:
    """The rest of the query stays byte for byte, because it may be signed."""
    if not params:
        return url
    kept = [pair for pair in url.query.decode().split("&") if unquote_plus(pair.partition("=")[0]) not in params]
    return url.copy_with(query="&".join(filter(None, [*kept, _query(params)])).encode() or None)


def as_text(value: Any) -> str:
    """A setting's value as a URL or a header spells it."""
    return value if isinstance(value, str) else _ENCODER.encode(value).decode()


def _query(params: Mapping[str, Any]) -> str:
    lists = {name: value if isinstance(value, list | tuple) else [value] for name, value in params.items()}
    pairs = [(name, as_text(item)) for name, items in lists.items() for item in items if item is not None]
    return urlencode(pairs, quote_via=quote)
