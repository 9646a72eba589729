"""An API's endpoints as tables."""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any

from extractors.clients.api.endpoint import Endpoint
from extractors.clients.api.page import Page
from extractors.clients.api.page_reader import PageReader, has_envelope
from extractors.clients.api.paginators import PAGINATORS
from extractors.clients.api.rows import Census, page_chunks, with_placeholders
from extractors.clients.api.settings import ApiSettings, Pagination
from extractors.clients.api.signs import links
from extractors.clients.api.tally import Tally
from extractors.clients.api.walk import Walk
from extractors.clients.api.window import take_share, window_values
from extractors.clients.http import Auth, Client, Download, Response, configured_auth, download
from extractors.clients.http.ahead import fetched_ahead
from extractors.errors import LimitExceeded, MalformedInput
from extractors.formats.files import read_file
from extractors.formats.options import FormatOptions
from extractors.formats.stream import Stream
from extractors.limits import MIB
from extractors.runtime.run import Run
from extractors.table.batch import Chunk, Table

WHOLE_ANSWER_BYTES = 8 * MIB
"""With no paging set, a larger answer is streamed."""
_CHUNKS_AHEAD = 4
_END_BYTES = 1 << 16


@dataclass(frozen=True)
class Dialect:
    """What sets one kind of API apart."""

    name: str
    options: FormatOptions
    path_setting: str
    pagination: Pagination | None
    inspect: Callable[[Response], None] | None = None
    unwraps_edges: bool = False

    @property
    def is_graphql(self) -> bool:
        return self.name == "graphql"


def read_tables(endpoints: Sequence[Endpoint], dialect: Dialect, settings: ApiSettings, run: Run) -> Iterator[Table]:
    """One table for each endpoint."""
    if len(endpoints) > 1:
        endpoints = endpoints[run.shard.index :: run.shard.count]
    elif run.shard.count > 1 and not take_share(settings, run):
        return
    auth = configured_auth(settings, run)
    for endpoint in endpoints:
        reading = _Reading(endpoint, dialect, settings, run, auth)
        ahead = 1 if reading.may_stop_early else _CHUNKS_AHEAD
        with closing(fetched_ahead([reading.chunks()], reading.client, ahead)) as chunks:
            yield Table(endpoint.name(dialect.name), chunks, live=True, ordered_by_cursor=settings.sorted_by_cursor)


class _Reading:
    def __init__(self, endpoint: Endpoint, dialect: Dialect, settings: ApiSettings, run: Run, auth: Auth) -> None:
        self._endpoint, self._dialect, self._settings, self._run = endpoint, dialect, settings, run
        paging = dialect.pagination or Pagination(type="link_header")
        fixed = window_values(settings, run)
        if paging.limit or paging.limit_param:
            slot = paging.limit_param or "limit"
            fixed[slot] = paging.limit or endpoint.given(slot) or settings.batch_size
        self._paginator = PAGINATORS[paging.type](paging, endpoint, fixed)
        self._slots = [self._paginator.param, *fixed]
        self._reader = PageReader(
            dialect.options, dialect.path_setting, settings.allow_missing_records, dialect.is_graphql
        )
        self.may_stop_early = bool(settings.max_records) or not (run.output_dir or run.acknowledges)
        first = self._paginator.request(self._paginator.first)
        self.client = Client(settings, run, first.url, auth, dialect.inspect)

    def chunks(self) -> Generator[Chunk]:
        paging, first = self._dialect.pagination, self._paginator.first
        if paging and (paging.type != "none" or self._dialect.is_graphql):
            chunks = self._walk(first)
        elif self._dialect.is_graphql:
            chunks = self._walk(first, self._reader.read(self.client.fetch(self._paginator.request(first))))
        else:
            chunks = self._plain()
        yield from with_placeholders(chunks, self._endpoint, self._slots, self._run)

    def _plain(self) -> Iterator[Chunk]:
        """With no paging set the answer may be a file of any size, or a page after all."""
        position, seen = None, set[object]()
        while position not in seen:
            seen.add(position)
            request = self._paginator.request(position)
            with download(self.client, request, self._run.progress.update, WHOLE_ANSWER_BYTES) as got:
                if got.is_whole:
                    yield from self._walk(
                        position, self._reader.read(got.head, is_paged="next" in links(got.head.headers))
                    )
                    return
                page = yield from self._streamed(got)
            if (position := self._paginator.after(position, page)) is None:
                if len(seen) == 1 and not self._dialect.pagination:
                    tally = Tally(self._paginator)
                    tally.add(page)
                    tally.require_all(page, is_configured=False)
                return
            self._paginator.starts_at_the_top = False
        raise MalformedInput(f"{page.where} leads to a page that has been read already, so paging would repeat.")

    def _streamed(self, got: Download) -> Generator[Chunk, None, Page]:
        """Returns what lay around the records, and their number if the answer may hold a total to compare."""
        tail, census = b"", Census()
        counts = has_envelope(got.head) or "total" in Page(got.head).signs

        def read(size: int) -> bytes:
            nonlocal tail
            data = got.stream.read(size)
            tail = (tail + data[-_END_BYTES:])[-_END_BYTES:]
            return data

        for chunk in read_file(Stream(got.stream.name, read), got.options(self._dialect.options)):
            yield census.including(chunk) if counts else chunk
        return self._reader.of_ends(got.head, tail, census.total())

    def _walk(self, position: Any, first: Page | None = None) -> Iterator[Chunk]:
        walk = Walk(self.client, self._paginator, self._reader, self._settings.concurrency, self.may_stop_early)
        return page_chunks(
            self._limited(walk, walk.pages(position, first)), self._dialect.unwraps_edges, self.may_stop_early
        )

    def _limited(self, walk: Walk, pages: Generator[Page]) -> Iterator[Page]:
        settings, run = self._settings, self._run
        # One row past MAX_RECORDS lets the core say that it cut the table. Rows that it drops would not count.
        wanted = None if run.cursor or settings.on_bad_record == "reject" else settings.max_records
        with closing(pages):
            for page in pages:
                yield page
                if wanted and walk.tally.rows > wanted:
                    return
                if walk.has_more and walk.tally.pages == self._paginator.settings.most("max_pages"):
                    if run.cursor and run.cursor.remembering and not settings.sorted_by_cursor:
                        raise LimitExceeded(
                            f"{page.where} has more pages than max_pages, and the state would move past their rows. "
                            "Use MAX_RECORDS instead, or set sorted_by_cursor if the rows come in the cursor's order."
                        )
                    run.stopped_by = "max_pages"
                    return
