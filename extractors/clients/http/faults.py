"""What a failed request means: another try, or which error."""

import email.utils
import re
import time
from datetime import UTC

import httpx

from extractors.clients.http.messages import Response, shown_url
from extractors.clients.http.settings import Retry
from extractors.errors import (
    AccessDenied,
    ExtractionError,
    InvalidConfig,
    RequestRejected,
    SourceNotFound,
    SourceUnavailable,
    shown,
)
from extractors.runtime.redaction import MASK, scrub

_EXCERPT_CHARACTERS = 300
_LEAST_SIGNATURE_CHARACTERS = 12
_SECONDS = re.compile(r"[0-9]+(?:\.[0-9]+)?")
_QUOTA_HEADERS = ("ratelimit-", "x-ratelimit-", "x-rate-limit-")
_CERTIFICATE_REFUSED = re.compile(r"ALERT_(?:\w*CERTIFICATE\w*|UNKNOWN_CA|ACCESS_DENIED|HANDSHAKE_FAILURE)")


class TryAgain(Exception):
    """Raised by a client's `inspect` hook when an answer means "not now". It ends as `SOURCE_UNAVAILABLE`."""

    def __init__(self, reason: str, wait: float | None = None, throttled: bool = False) -> None:
        """`wait` is the seconds that the server asked for. It and `throttled` hold back all requests."""
        super().__init__(reason)
        self.wait, self.throttled = wait, throttled or wait is not None


def answer(response: Response) -> str:
    """Such as `404 Not Found: 'no such pump'`."""
    # Scrubbed before it is shortened, or the start of a secret could survive the cut.
    text = scrub(response.content.decode(errors="replace"))
    as_sent = (pair.partition("=")[2] for pair in response.url.query.decode().split("&"))
    for value in (*as_sent, *response.url.params.values()):
        text = text.replace(value, MASK) if len(value) >= _LEAST_SIGNATURE_CHARACTERS else text
    if "html" in response.headers.get("content-type", ""):
        text = "".join(re.findall(r"(?i)<title>([^<]*)", text)[:1])
    excerpt = f": {shown(' '.join(text.split()), _EXCERPT_CHARACTERS)}" if text.strip() else ""
    return f"{response.status} {httpx.codes.get_reason_phrase(response.status)}".strip() + excerpt


def status_error(response: Response, advice_on_access: str) -> ExtractionError:
    message = f"{shown_url(response.url)} answered {answer(response)}."
    if response.status in (401, 403, 407):
        return AccessDenied(f"{message} {advice_on_access}")
    if response.status in (404, 410):
        return SourceNotFound(message)
    if Retry().covers(response.status):
        return SourceUnavailable(message)
    return RequestRejected(message)


def transport_fault(error: httpx.TransportError, url: httpx.URL) -> Exception:
    if untrusted := re.search(r"certificate verify failed: (.*?)\.? \(_ssl", str(error)):
        return AccessDenied(
            f"The certificate of {shown_url(url)} is not trusted: {untrusted[1]}. If a private "
            "authority signed it, set ca_cert."
        )
    if refusal := _CERTIFICATE_REFUSED.search(str(error)):
        return AccessDenied(
            f"{shown_url(url)} refused the connection ({refusal[0]}). Check client_cert and client_key."
        )
    if "WRONG_VERSION_NUMBER" in str(error) or "RECORD_LAYER_FAILURE" in str(error):
        return InvalidConfig(f"{shown_url(url)} does not speak TLS. Check the URL's scheme and port.")
    if isinstance(error, httpx.LocalProtocolError):  # its text would quote the header
        return InvalidConfig(f"The request to {shown_url(url)} is not valid HTTP. Check the headers.")
    if isinstance(error, httpx.TimeoutException):
        return TryAgain(f"it took longer than timeout.{type(error).__name__.removesuffix('Timeout').lower()}")
    return TryAgain(scrub(str(error)).rstrip(".") or type(error).__name__)


def retry_after(headers: httpx.Headers) -> float | None:
    """In seconds, also where only a used-up quota shows it. A date counts from the server's own clock."""
    text = headers.get("retry-after", "").strip()
    if _SECONDS.fullmatch(text):
        return float(text)
    until = http_date(text)
    for prefix in _QUOTA_HEADERS if until is None else ():
        if headers.get(f"{prefix}remaining") == "0" and _SECONDS.fullmatch(reset := headers.get(f"{prefix}reset", "")):
            if (until := float(reset)) < 1e9:  # seconds from now, and not from the epoch
                return until
            until = until / 1000 if until >= 1e12 else until
    return None if until is None else max(until - (http_date(headers.get("date", "")) or time.time()), 0)


def http_date(text: str) -> float | None:
    try:
        moment = email.utils.parsedate_to_datetime(text)
    except (ValueError, OverflowError):
        return None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
