"""The settings, refusals and page tokens of a provider's API."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import chain, islice
from typing import Annotated, Any, NoReturn, TypeVar

import msgspec
from pydantic import AfterValidator, Field

from extractors.clients.http import Response, TransportSettings, TryAgain, parse_url, shown_url
from extractors.clients.http.faults import answer, retry_after, status_error
from extractors.errors import InvalidConfig, MalformedInput
from extractors.model import Shared
from extractors.parallel import ordered_map
from extractors.runtime.run import Run
from extractors.runtime.settings import Settings

T = TypeVar("T")
R = TypeVar("R")


def _base_url(text: str) -> str:
    try:
        return str(parse_url(text)).rstrip("/")
    except InvalidConfig:
        raise ValueError("expected an address that starts with http:// or https://") from None


BaseUrl = Annotated[str, AfterValidator(_base_url)]


class ApiSettings(Settings, TransportSettings):
    base_url: Annotated[
        BaseUrl | None, Shared("The address of a test server or gateway that stands in for the API. Default: none.")
    ] = None
    concurrency: Annotated[int, Field(ge=1, le=8)] = 4

    @property
    def at_once(self) -> int:
        """A run that may want only a few rows spends no quota on more."""
        return 1 if self.max_records else self.concurrency

    def at_once_in(self, run: Run) -> int:
        """For a source whose first rows would otherwise wait for many requests, which a check has no use for."""
        return self.at_once if run.output_dir or run.acknowledges else 1


def concurrently(fetch: Callable[[T], R], items: Iterable[T], at_once: int) -> Iterator[R]:
    return map(fetch, items) if at_once == 1 else ordered_map(fetch, items, at_once)


def side_by_side(listings: Iterable[Iterator[T]], at_once: int, most_held: int) -> Iterator[T]:
    """The items of each listing in turn. One that is longer than `most_held` is finished in its turn, and not held."""
    return chain.from_iterable(concurrently(lambda rest: chain(list(islice(rest, most_held)), rest), listings, at_once))


def decoded(response: Response, kind: type[T]) -> T:
    """A complaint names the field and never the value, which may identify a payer."""
    try:
        return msgspec.json.decode(response.content, type=kind, strict=False)
    except (ValueError, RecursionError) as error:
        raise MalformedInput(f"{shown_url(response.url)} did not answer as its API specifies: {error}.") from None


def error_body(response: Response) -> dict[str, Any]:
    """Nothing where it is not a JSON object, as from a proxy."""
    try:
        return dict(response.json(dict))
    except MalformedInput:
        return {}


def refuse(response: Response, said: str, settings: ApiSettings, advice: str, wait: float | None = None) -> NoReturn:
    """Fails or retries as the status asks, quoting `said` in place of the answer's body."""
    brief = replace(response, content=said.encode())
    if settings.retry.covers(response.status):
        wait = retry_after(response.headers) if wait is None else wait
        raise TryAgain(f"it answered {answer(brief)}", wait, throttled=response.status == 429)
    raise status_error(brief, advice)


def quota_wait(response: Response, settings: ApiSettings) -> float:
    """For a quota that is counted by the minute, which the usual few seconds of retries would not outlast."""
    stated = retry_after(response.headers)
    return min(settings.retry.max_delay, settings.retry.max_retry_after) if stated is None else stated


class PageTokens:
    """Keeps a server that hands out the same page again from holding a run for ever."""

    def __init__(self, provider: str) -> None:
        self._provider = provider
        self._used: set[str] = set()

    def follow(self, token: str | None) -> str:
        if not token or token in self._used:
            raise MalformedInput(f"{self._provider} says that there are more pages, but does not lead on to them.")
        self._used.add(token)
        return token
