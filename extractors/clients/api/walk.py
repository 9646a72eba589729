"""Fetching an API's pages, in order and several at once where that is possible."""

from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from extractors.clients.api.document import END_BYTES, LONG_BYTES, Node
from extractors.clients.api.page import Page
from extractors.clients.api.page_reader import PageReader
from extractors.clients.api.paginators import PageNumber, Paginator
from extractors.clients.api.signs import as_flag
from extractors.clients.api.tally import Outlook, Tally
from extractors.clients.http import Client, TryAgain
from extractors.clients.http.messages import Response, as_text
from extractors.errors import (
    AmbiguousInput,
    ExtractionError,
    LimitExceeded,
    MalformedInput,
    RequestRejected,
    SourceNotFound,
)
from extractors.limits import MIB

MOST_EMPTY_PAGES = 1000
_BYTES_IN_FLIGHT = 32 * MIB


class Walk:
    def __init__(
        self, client: Client, paginator: Paginator, reader: PageReader, concurrency: int, may_stop_early: bool
    ) -> None:
        self._client, self._paginator, self._reader = client, paginator, reader
        self._concurrency = concurrency
        self._pool = ThreadPoolExecutor(self._concurrency)
        self._asked: deque[tuple[Any, Future[Response]]] = deque()
        self._width = 1
        paging = paginator.settings
        self._asks_early = concurrency > 1 and not (
            may_stop_early or paging.most("max_pages") or paging.stop_conditions
        )
        self._early: tuple[Any, Callable[[], Response]] | None = None
        self.tally = Tally(paginator)
        self.has_more = False
        """Whether a page would be asked for after the one last yielded."""

    def pages(self, position: Any, first: Page | None = None) -> Generator[Page]:
        """`first` is a page that was fetched with no paging set."""
        try:
            yield from self._pages(position, first or self._fetch(position), is_configured=first is None)
        finally:
            self._early = None
            self._pool.shutdown(wait=False, cancel_futures=True)

    def _pages(self, position: Any, page: Page, is_configured: bool) -> Iterator[Page]:
        paginator, tally = self._paginator, self.tally
        if paginator.settings.type == "none":
            yield page
            return
        if isinstance(paginator, PageNumber) and paginator.start_is_assumed:
            self._require_no_page_zero(page)
        positions, fingerprints, empty_pages = {_key(position)}, set(), 0
        while True:
            tally.add(page)
            fingerprints.add(page.fingerprint if page.count else None)
            following = None if tally.outlook is Outlook.END else paginator.after(position, page)
            if not page.count and tally.outlook is not Outlook.MORE:
                is_stuck = paginator.is_numbered or _key(following) in positions
                following = None if is_stuck else following
            if following is None:
                tally.require_all(page, is_configured)
            if following is not None and _key(following) in positions:
                raise self._repeat(page, "leads to a page that has been read already")
            if (empty_pages := 0 if page.count else empty_pages + 1) > MOST_EMPTY_PAGES:
                raise LimitExceeded(f"{page.where} gave more than {MOST_EMPTY_PAGES:,} empty pages in a row.")
            self.has_more = following is not None
            yield page
            if following is None:
                return
            positions.add(_key(position := following))
            if not (next_page := self._next(position, page, fingerprints)):
                tally.require_all(page, is_configured)
                return
            page = next_page

    def _next(self, position: Any, last: Page, fingerprints: set[int | None]) -> Page | None:
        """None where the server's way of saying that there is no such page was to be expected."""
        outlook = self.tally.outlook if self._paginator.is_numbered else Outlook.UNKNOWN
        try:
            page = self._fetch(position, last)
        except SourceNotFound as error:
            if outlook in (Outlook.SHORT, Outlook.LIKELY_END) or self._paginator.settings.not_found_is_end:
                return None
            raise SourceNotFound(
                f"{error} That was page {self.tally.pages + 1}. If this is how the server ends its pages, set "
                "pagination.not_found_is_end."
            ) from None
        except RequestRejected:
            if outlook is Outlook.LIKELY_END:
                return None
            raise
        if not (page.count and page.fingerprint in fingerprints):
            return page
        if outlook is Outlook.LIKELY_END:
            return None
        raise self._repeat(page, "gave the same rows for two pages")

    def _fetch(self, position: Any, last: Page | None = None) -> Page:
        if last is None:
            return self._reader.read(self._client.fetch(self._paginator.request(position)))
        return self._reader.read((self._numbered if self._paginator.is_numbered else self._linked)(position, last))

    def _numbered(self, position: int, last: Page) -> Response:
        if self._asked and self._asked[0][0] != position:  # the last page was not as foretold
            for _, future in self._asked:
                future.cancel()
            self._asked.clear()
            self._width = 0
        self._width = min(self._width + 1, self._concurrency)
        while len(self._asked) < self._pages_wanted(last):
            wanted = self._paginator.after(self._asked[-1][0], last) if self._asked else position
            self._asked.append((wanted, self._pool.submit(self._client.fetch, self._paginator.request(wanted))))
        return self._asked.popleft()[1].result()

    def _linked(self, position: Any, last: Page) -> Response:
        """The next page is asked for before this one is checked, so that the server need not wait for that."""
        early, self._early = self._early, None
        response = (
            early[1]() if early and early[0] == position else self._client.fetch(self._paginator.request(position))
        )
        if self._asks_early:
            # The whole page will show what is wrong, if anything is. It may just be in another encoding.
            with suppress(ExtractionError, ValueError, RecursionError):
                if guess := self._likely_after(position, response, last):
                    self._early = guess, self._client.ask(self._paginator.request(guess))
        return response

    def _likely_after(self, position: Any, response: Response, last: Page) -> Any:
        """The two ends of a long page are enough to show its cursor."""
        content, has_more_path = response.content, self._paginator.settings.has_more_path
        document = None
        if last.document:
            is_long = len(content) > LONG_BYTES
            document = Node.of_ends(content[:END_BYTES], content[-END_BYTES:]) if is_long else Node.of(content)
        ends = Page(response, document, last.path)
        if self.tally.outlook is Outlook.MORE:
            more = ends.find(has_more_path) if has_more_path else ends.signs.get("more")
            if more and as_flag(more.value) is False:
                return None
        return self._paginator.after(position, ends)

    def _pages_wanted(self, last: Page) -> int:
        """One more after each page that came as foretold, so a short listing gets few needless requests."""
        tally, most = self.tally, self._paginator.settings.most("max_pages")
        if self._client.pacer.pushed_back or tally.outlook is Outlook.LIKELY_END or not last.count:
            return 1
        bounds = (tally.pages_left(last), most and most - tally.pages, _BYTES_IN_FLIGHT // len(last.response.content))
        return max(min(bound for bound in (self._width, *bounds) if bound is not None), 1)

    def _require_no_page_zero(self, first: Page) -> None:
        """Starting at 1 would silently lose the first page of a server that counts from 0."""
        request = self._paginator.request(0)

        def attempt() -> Page | None:
            try:
                return self._reader.read(self._client.attempt(request))
            except (ExtractionError, TryAgain) as fault:  # servers that count from 1 fail on 0 in every way
                if isinstance(fault, TryAgain) and fault.throttled:
                    raise
                return None

        zero = self._client.retrying(request, attempt)
        if zero and zero.count and zero.fingerprint != first.fingerprint:
            raise AmbiguousInput(
                f"{first.where} has different rows on pages 0 and 1. Set pagination.start to its first page."
            )

    def _repeat(self, page: Page, what: str) -> MalformedInput:
        param = self._paginator.param
        advice = f"Check that {param!r} is the name that it expects (pagination.param)" if param else "Check PAGINATION"
        return MalformedInput(f"After {self.tally.rows:,} rows, {page.where} {what}, so paging would repeat. {advice}.")


def _key(position: Any) -> int:
    return hash(as_text(position) if isinstance(position, dict | list) else str(position))
