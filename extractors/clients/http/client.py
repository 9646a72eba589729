"""Sending requests: credentials, redirects and retries."""

import itertools
import re
import socket
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, nullcontext, suppress
from dataclasses import replace
from functools import partial
from typing import Self, TypeVar
from weakref import WeakSet

import httpx

from extractors import __version__, limits
from extractors.clients.http.auth import Auth, Basic, configured_auth
from extractors.clients.http.bodies import decoded, raw_blocks, require_json_end, take
from extractors.clients.http.connections import Transport, tls_context, transport
from extractors.clients.http.faults import TryAgain, answer, retry_after, status_error, transport_fault
from extractors.clients.http.messages import Origin, Request, Response, linked_url, origin, parse_url, shown_url
from extractors.clients.http.pacing import Pacer
from extractors.clients.http.settings import HttpSettings, TransportSettings
from extractors.errors import AccessDenied, ExtractionError, InvalidConfig, LimitExceeded, RequestRejected
from extractors.runtime.redaction import add_secret
from extractors.runtime.run import Run

T = TypeVar("T")
_Sent = Callable[[], httpx.Response]
_Timeouts = dict[str, float | None] | None

PAGE_BYTES = 64 * limits.MIB
_ERROR_BYTES = 1 << 16
_MOST_REDIRECTS = 20
_LEAST_SECRET_CHARACTERS = 6
_DEFAULT_HEADERS = {"Accept": "*/*", "Accept-Encoding": "gzip", "User-Agent": f"extractors/{__version__}"}
_HARMLESS_HEADER = re.compile(r"(?i)accept(-\w+)?|content-type|user-agent|cache-control|range|if-range")
_UNSENDABLE = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")


class Client:
    """Safe to share between threads. `close` also ends the waits and the reads of other threads."""

    def __init__(
        self,
        settings: TransportSettings,
        run: Run,
        urls: str | httpx.URL | Iterable[str | httpx.URL],
        auth: Auth | None = None,
        inspect: Callable[[Response], None] | None = None,
        advice: str = "Check TOKEN, or the auth settings.",
    ) -> None:
        """Credentials, headers and the client certificate go only to the origins of `urls`.

        `inspect` sees each whole answer and each refusal first. It may raise `TryAgain` or an `ExtractionError`.
        `advice` ends the message of a 401 or 403.
        """
        self._settings, self._run, self._inspect, self._advice = settings, run, inspect, advice
        self._auth = auth or (configured_auth(settings, run) if isinstance(settings, HttpSettings) else Auth())
        self._homes: dict[Origin, Auth] = {}
        for url in map(parse_url, [urls] if isinstance(urls, str | httpx.URL) else urls):
            if url.userinfo and type(self._auth) is Auth:
                self._homes[origin(url)] = Basic(url.username, url.password)
            own = self._homes.setdefault(origin(url), self._auth)
            if url.scheme == "http" and url.port is None:  # the usual redirect to TLS
                self._homes.setdefault(("https", url.host, None), own)
        for name, value in settings.headers.items():
            for part in () if _HARMLESS_HEADER.fullmatch(name) else (value, value.rpartition(" ")[2]):
                add_secret(part if len(part) >= _LEAST_SECRET_CHARACTERS else None)
        if settings.retry.max_retries is not None:
            run.note("retry.max_retries has no effect. Set retry.max_attempts, which counts the first attempt too.")
        self.pacer = Pacer(settings.retry, settings.rate_limit_delay)
        self._timeout = settings.timeout.model_dump()
        self._lock, self._single_file = threading.Lock(), threading.RLock()
        self._transports: dict[tuple[Origin, bool], Transport] = {}
        self._cookies: dict[Origin, httpx.Cookies] = defaultdict(httpx.Cookies)
        self._sockets: WeakSet[socket.socket] = WeakSet()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.pacer.close()
        with self._lock:
            for connection in self._sockets:
                with suppress(OSError):  # closing a socket would not wake the thread that reads it
                    socket.socket.shutdown(connection, socket.SHUT_RDWR)
            for connections in self._transports.values():
                connections.close()

    def fetch(self, request: Request) -> Response:
        """A successful answer, whole."""
        return self.retrying(request, lambda: self.attempt(request))

    def ask(self, request: Request) -> Callable[[], Response]:
        """As `fetch`, but in two steps: the server works on the request until the result is called."""
        first: list[_Sent | Exception]
        try:
            first = [self._send(request, self._homes, None)]
        except (TryAgain, ExtractionError) as fault:  # it counts only if the answer is still wanted
            first = [fault]

        def attempt() -> Response:
            if isinstance(sent := first.pop() if first else None, Exception):
                raise sent
            return self._whole(self.start(request, sent=sent))

        return lambda: self.retrying(request, attempt)

    def attempt(self, request: Request) -> Response:
        """As `fetch`, but a passing fault raises `TryAgain`."""
        return self._whole(self.start(request))

    @contextmanager
    def listen(self, request: Request, read_timeout: float | None) -> Iterator[tuple[httpx.Response, Iterator[bytes]]]:
        """A successful answer and its bytes as they arrive, for a body with no end. A break raises `TryAgain`."""
        timeout = {**self._timeout, "read": read_timeout}
        with closing(self.retrying(request, lambda: self.start(request, timeout))) as response:
            yield response, decoded(raw_blocks(response), response)

    def retrying(self, request: Request, attempt: Callable[[], T], in_turn: bool = True) -> T:
        for attempts in itertools.count(1):
            # Once the server has pushed back, a request waits until the one before it is through.
            with self._single_file if in_turn and self.pacer.pushed_back else nullcontext():
                try:
                    return attempt()
                except TryAgain as fault:
                    self.pacer.back_off(fault, attempts, shown_url(request.url))
        raise AssertionError

    def start(self, request: Request, timeout: _Timeouts = None, sent: _Sent | None = None) -> httpx.Response:
        """One attempt, as far as the headers of a successful answer, which the caller closes."""
        response = self._follow(request, self._homes, timeout, sent)
        auth = self._homes.get(origin(response.url))
        if response.status_code == 401 and auth and auth.expire(response.request.headers):
            response.close()
            response = self._follow(request, self._homes, timeout)
        if response.status_code == 202 and request.method == "GET":
            raise TryAgain(f"it answered {answer(self._refusal(response))}", retry_after(response.headers))
        if response.is_success:
            return response
        refusal = self._refusal(response)
        if self._inspect:
            self._inspect(refusal)
        self._ask_again_if_passing(refusal)
        withheld = "Credentials are sent only to the origin that the job names, and this is another."
        raise status_error(refusal, self._advice if auth else withheld)

    def _exchange(self, request: Request) -> Response:
        def attempt() -> Response:
            response = self._refusal(self._follow(request, {origin(request.target()): None}, None))
            self._ask_again_if_passing(response)
            return response

        return self.retrying(request, attempt, in_turn=False)  # the request that needs the token holds the turn

    def _ask_again_if_passing(self, response: Response) -> None:
        wait = retry_after(response.headers)
        # Some servers answer 403 to too many requests, and then say how long to wait.
        if self._settings.retry.covers(response.status) or (response.status == 403 and wait is not None):
            raise TryAgain(f"it answered {answer(response)}", wait, throttled=response.status in (429, 503))

    def _whole(self, response: httpx.Response) -> Response:
        with closing(response):
            content = take(decoded(raw_blocks(response), response), PAGE_BYTES)
        if len(content) > PAGE_BYTES:
            raise LimitExceeded(
                f"A page from {shown_url(response.url)} is larger than {PAGE_BYTES // limits.MIB} MiB. "
                "Ask for smaller pages."
            )
        require_json_end(content, response)
        whole = Response(response.url, response.status_code, response.headers, content)
        if self._inspect:
            self._inspect(whole)
        return whole

    def _refusal(self, response: httpx.Response) -> Response:
        with closing(response):
            content = take(decoded(raw_blocks(response), response), _ERROR_BYTES)
        return Response(response.url, response.status_code, response.headers, content)

    def _follow(
        self,
        request: Request,
        homes: Mapping[Origin, Auth | None],
        timeout: _Timeouts,
        sent: _Sent | None = None,
    ) -> httpx.Response:
        for _ in range(_MOST_REDIRECTS):
            response, sent = (sent or self._send(request, homes, timeout))(), None
            if not response.has_redirect_location:
                return response
            response.close()
            target = linked_url(response.url, response.headers["location"])
            # After a 301 or 302 a browser drops the body, but a query without its body would give other rows.
            if response.status_code == 303:
                request = Request(target, headers=request.headers)
            request = replace(request, url=target, params={})
        raise RequestRejected(f"{shown_url(request.url)} redirects more than {_MOST_REDIRECTS} times.")

    def _send(self, request: Request, homes: Mapping[Origin, Auth | None], timeout: _Timeouts) -> _Sent:
        """An origin whose auth is None is a token endpoint, which gets only what the request itself holds."""
        url, (content, headers) = request.target(), request.body()
        url = url.copy_with(userinfo=b"") if url.userinfo else url
        place = origin(url)
        auth, at_home = homes.get(place), place in homes
        self.pacer.await_turn()
        layers = [_DEFAULT_HEADERS, headers, self._settings.headers if auth or not at_home else {}, request.headers]
        if auth:
            url = auth.signed(url)
            layers.append(auth.headers(self._exchange))
        merged = {name.lower(): (name, value.strip()) for layer in layers for name, value in layer.items()}
        if not at_home:
            if content:
                raise AccessDenied(
                    f"The server points on to another origin, {shown_url(url)}, and the request's body is not sent "
                    "there. If you trust it, set the URL to it."
                )
            url = self._auth.unsigned(url)
            merged = {key: header for key, header in merged.items() if _HARMLESS_HEADER.fullmatch(key)}
        for name, value in merged.values():
            if _UNSENDABLE.search(value):
                raise InvalidConfig(f"The value for the header {name} holds a line break or a control character.")
        sent = httpx.Request(
            request.method,
            url,
            headers=[(name.encode(), value.encode(errors="surrogateescape")) for name, value in merged.values()],
            content=content,
            cookies=self._cookies.get(place),
            extensions={"timeout": timeout or self._timeout},
        )
        try:
            return partial(self._received, sent, self._transport(url, at_home).send(sent))
        except httpx.TransportError as error:
            raise transport_fault(error, url) from None

    def _received(self, sent: httpx.Request, receive: _Sent) -> httpx.Response:
        try:
            response = receive()
        except httpx.TransportError as error:
            raise transport_fault(error, sent.url) from None
        response.request = sent
        if "set-cookie" in response.headers:
            with self._lock:
                self._cookies[origin(sent.url)].extract_cookies(response)
        return response

    def _note_socket(self, connection: socket.socket) -> None:
        with self._lock:
            self._sockets.add(connection)
        self.pacer.sleep(0)  # the client may have been closed meanwhile

    def _transport(self, url: httpx.URL, at_home: bool) -> Transport:
        with self._lock:
            if (key := (origin(url), at_home)) not in self._transports:
                tls = tls_context(self._settings, self._run, at_home) if url.scheme == "https" else None
                self._transports[key] = transport(url, tls, self._run.hosted, self._note_socket)
            return self._transports[key]
