"""An answer of any size as a stream, which survives broken connections."""

import email.message
import functools
import itertools
import re
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import PurePosixPath
from typing import NamedTuple

import httpx
from isal.isal_zlib import crc32

from extractors.clients.http.bodies import decoded, raw_blocks, require_json_end, take
from extractors.clients.http.client import Client
from extractors.clients.http.faults import TryAgain, http_date
from extractors.clients.http.messages import Request, Response, shown_url
from extractors.errors import MalformedInput, RequestRejected, SourceUnavailable
from extractors.formats.options import FILE_SUFFIXES, SUFFIX_FORMATS, FormatOptions
from extractors.formats.stream import Stream
from extractors.limits import MIB
from extractors.runtime.redaction import scrub

_WEB_PAGE = re.compile(rb"(?i)\s*<(?:!doctype html|html[\s>])")
_MEDIA_FORMATS = {
    "x-ndjson": "jsonl",
    "x-jsonlines": "jsonl",
    "jsonlines": "jsonl",
    "tab-separated-values": "tsv",
    "x-yaml": "yaml",
    **{name: name for name in SUFFIX_FORMATS},
}


class _Stated(NamedTuple):
    name: str | None
    subtype: str
    charset: str | None


@dataclass(frozen=True)
class Download:
    head: Response
    """The answer, with the start of its content."""
    is_whole: bool
    """`head` holds all of the content."""
    stream: Stream
    """All of the content, under the name that the server or the URL gives it."""

    def options(self, given: FormatOptions) -> FormatOptions:
        return stated_options(self.head, given)


@contextmanager
def download(
    client: Client,
    request: Request | str,
    on_progress: Callable[[float, float], None] | None = None,
    head_bytes: int = MIB,
) -> Iterator[Download]:
    """A break within the first `head_bytes` can start afresh, so a small answer may differ between attempts."""
    wanted = request if isinstance(request, Request) else Request(request)
    with closing(_Body(client, wanted, on_progress)) as body:
        head, rest = client.retrying(wanted, lambda: body.begin(head_bytes))
        stream = Stream.of_blocks(file_name(head), itertools.chain([head.content], rest))
        yield Download(head, len(head.content) <= head_bytes, stream)


def file_name(response: Response) -> str:
    """With the suffix of the media type, if it has none that tells a format."""
    return scrub(_file_name(_stated(response), response.url.path, response.url.host))  # it is shown in rejects


@functools.lru_cache(maxsize=16)
def _file_name(stated: _Stated, path: str, host: str) -> str:
    name = PurePosixPath((stated.name or path).replace("\\", "/")).name or host
    suffix = _MEDIA_FORMATS.get(stated.subtype.rpartition("+")[2])
    return f"{name}.{suffix}" if suffix and PurePosixPath(name).suffix[1:].lower() not in FILE_SUFFIXES else name


def stated_options(response: Response, given: FormatOptions) -> FormatOptions:
    """With the charset that the server states, unless `ENCODING` is set."""
    if not given.file_format and _WEB_PAGE.match(response.content):
        raise MalformedInput(
            f"{shown_url(response.url)} answered with a web page, perhaps to sign in, and not with data. Check URL and "
            "the credentials."
        )
    charset = _stated(response).charset
    # Servers put these two on any text by default, and the readers tell them apart anyway.
    if given.encoding or charset in (None, "utf-8", "iso-8859-1"):
        return given
    try:
        return given.model_copy(update={"encoding": FormatOptions(encoding=charset).encoding})
    except ValueError:
        return given


def _stated(response: Response) -> _Stated:
    return _parsed_headers(response.headers.get("content-type", ""), response.headers.get("content-disposition", ""))


@functools.lru_cache(maxsize=16)
def _parsed_headers(content_type: str, disposition: str) -> _Stated:
    message = email.message.Message()
    message["content-type"], message["content-disposition"] = content_type, disposition
    return _Stated(message.get_filename(), message.get_content_subtype(), message.get_content_charset())


class _Body:
    def __init__(self, client: Client, request: Request, on_progress: Callable[[float, float], None] | None) -> None:
        self._client, self._request, self._on_progress = client, request, on_progress
        self._response: httpx.Response | None = None
        self._is_committed = False

    def begin(self, head_bytes: int) -> tuple[Response, Iterator[bytes]]:
        self.close()
        first = self._response = self._client.start(self._request)
        blocks = decoded(self._resuming(first), first)
        head = Response(first.url, first.status_code, first.headers, take(blocks, head_bytes))
        if len(head.content) <= head_bytes:
            require_json_end(head.content, first)
        self._is_committed = True
        return head, self._to_the_end(blocks)

    def close(self) -> None:
        if self._response:
            self._response.close()

    def _to_the_end(self, blocks: Iterator[bytes]) -> Iterator[bytes]:
        try:
            yield from blocks
        except TryAgain as fault:
            raise SourceUnavailable(f"Cannot read {shown_url(self._request.url)}: {fault}.") from None

    def _resuming(self, first: httpx.Response) -> Iterator[bytes]:
        """The bytes as sent, each of them once."""
        length = first.headers.get("content-length", "")
        validator = _validator(first) if self._request.method == "GET" else None
        checksum = position = failures = 0
        blocks: Iterator[bytes] | None = raw_blocks(first)
        while True:
            try:
                for block in blocks or self._reopen(first, position, validator, checksum):
                    checksum, position, failures = crc32(block, checksum), position + len(block), 0
                    if self._on_progress and length.isdecimal():
                        self._on_progress(position, int(length))
                    yield block
                return
            except TryAgain as fault:
                if isinstance(fault, _Changed) or not (self._is_committed or (validator and position)):
                    raise
                blocks, failures = None, failures + 1
                self._client.pacer.back_off(fault, failures, shown_url(first.url))

    def _reopen(self, first: httpx.Response, position: int, validator: str | None, checksum: int) -> Iterator[bytes]:
        self.close()
        ranged = {"Range": f"bytes={position}-", "If-Range": validator} if validator else {}
        try:
            response = self._client.start(replace(self._request, headers={**self._request.headers, **ranged}))
        except RequestRejected:  # such as a 416
            response = self._client.start(self._request)
        if response.status_code == 206 and not _continues(first, response, position, validator):
            response.close()
            response = self._client.start(self._request)
        self._response, blocks = response, raw_blocks(response)
        if response.status_code != 206:  # all of it again, which will do if it starts with the same bytes
            again, skipped, rest = 0, 0, b""
            while skipped < position and (block := next(blocks, b"")):
                again = crc32(block[: position - skipped], again)
                rest, skipped = block[position - skipped :], skipped + len(block)
            if again != checksum:
                if not self._is_committed:
                    raise _Changed("it changed while it was being read")
                raise SourceUnavailable(f"{shown_url(first.url)} changed while it was being read. Run the job again.")
            blocks = itertools.chain(filter(None, [rest]), blocks)
        yield from blocks


class _Changed(TryAgain):
    """Nothing has been handed on yet, so the download can start afresh."""


def _validator(response: httpx.Response) -> str | None:
    """What proves that a later answer has the same bytes. A date does only if it was already past (RFC 9110)."""
    headers = response.headers
    if tag := headers.get("etag"):
        return None if tag.startswith("W/") else str(tag)
    modified, now = http_date(headers.get("last-modified", "")), http_date(headers.get("date", ""))
    return headers["last-modified"] if modified and now and now - modified >= 1 else None


def _continues(first: httpx.Response, part: httpx.Response, position: int, validator: str | None) -> bool:
    """Checked here, because some servers honour Range and ignore If-Range."""
    span = re.fullmatch(r"bytes (\d{1,20})-(\d{1,20})/(\d{1,20})", part.headers.get("content-range", ""))
    return (
        span is not None
        and (int(span[1]), int(span[2]) + 1) == (position, int(span[3]))
        and first.headers.get("content-length", span[3]) == span[3]
        and validator is not None
        and validator == part.headers.get("etag", part.headers.get("last-modified"))
        and first.headers.get("content-encoding") == part.headers.get("content-encoding")
    )
