"""Finding the records in an answer, and refusing an answer that only seems to have none."""

import re
from collections.abc import Iterable
from contextlib import suppress
from decimal import Decimal
from functools import partial

from extractors import limits
from extractors.clients.api.document import LINK_LISTS, Node, Steps, steps_of
from extractors.clients.api.envelope import (
    complaints,
    holds_records,
    is_notice,
    own_values,
    remarks,
    sign_of_a_part,
    speaks_of_trouble,
)
from extractors.clients.api.page import Page
from extractors.clients.api.signs import find_signs
from extractors.clients.http.download import file_name, stated_options
from extractors.clients.http.faults import answer
from extractors.clients.http.messages import Response, shown_url
from extractors.errors import (
    AmbiguousInput,
    InvalidConfig,
    MalformedInput,
    RequestRejected,
    SourceNotFound,
    SourceUnavailable,
    listed,
    shown,
)
from extractors.formats.decoding import as_utf8
from extractors.formats.files import read_file
from extractors.formats.options import SUFFIX_FORMATS, FormatOptions
from extractors.formats.stream import Stream
from extractors.formats.xml.choice import Choice, guess
from extractors.table.batch import Batch, Chunk
from extractors.table.flatten import to_batch
from extractors.table.spool import Shortcut
from extractors.table.text import as_text
from extractors.table.time_names import is_time_name

_NOT_RECORDS = ("errors", "warnings", "extensions", *LINK_LISTS)
_SEPARATOR = re.compile(rb"\s*,\s*")
_XML_START = re.compile(rb"(?:\xef\xbb\xbf)?\s*<[?!A-Za-z_]")
_JSON_LINES = re.compile(rb"\}\r?\n\{")
_SAMPLE_BYTES = 1 << 16
_MOST_KEPT_CELLS = 1 << 20


class PageReader:
    """Finds the records of each page. The first page shows where they are, if no setting does."""

    def __init__(self, options: FormatOptions, path_setting: str, allows_missing: bool, is_graphql: bool) -> None:
        self._options, self._setting, self._allows_missing = options, path_setting, allows_missing
        self._is_graphql = is_graphql
        self._path = None if options.records_path is None else steps_of(options.records_path)
        self._bulk: Steps = ()
        """Where the last page had its records."""
        self._first_keys: set[str] | None = None
        self._first_remarks: set[str] = set()
        self._first_type: str | None = None
        self._first_xml: tuple[Choice, str, Steps] | None = None
        """The records, the root's name, and the path between them."""

    def document(self, response: Response) -> tuple[Node | None, bool]:
        """The answer if it is one JSON document, and whether the records may be taken from it as they stand."""
        options, content = stated_options(response, self._options), response.content
        stated = options.file_format or SUFFIX_FORMATS.get(Stream.of_bytes(file_name(response), b"").suffix)
        if stated not in ("json", None):
            return None, False
        if len(content) < 16 and content.strip() == b"null":  # how some languages write a list with nothing in it
            return Node(b"[]"), True
        if not options.encoding and (node := Node.of(content, self._bulk)) and _is_utf8(content):
            return node, True
        if not (stated or content.lstrip(b" \t\r\n\0\xef\xbb\xbf\xff\xfe")[:1] in (b"{", b"[")):
            return None, False
        try:
            content = as_utf8(Stream.of_bytes(shown_url(response.url), content), options.encoding).read()
        except MalformedInput:  # it may be compressed, and if not the reader says what is wrong
            return None, False
        return (node, True) if (node := Node.of(content)) else (Node.of_lenient(content), False)

    def read(self, response: Response, is_paged: bool = True) -> Page:
        document, is_exact = self.document(response)
        page = Page(response, document)
        if document is None:
            if self._first_keys is not None and response.content.strip():
                raise MalformedInput(f"A later page from {page.where} is not valid JSON. It is {answer(response)}.")
            self._require_the_first_type(page)
            if _is_xml(response) and self._options.file_format in ("xml", None):
                return self._read_xml(page)
            return self._parsed(page, self._options.records_path)
        path = self._path if self._path is not None else self._only_list(page, document, is_paged)
        if path or page.path:
            _require_the_whole_result(page, document)
        if path is None:
            self._parsed(page, None)
            if (found := document.at(page.path)) and len(found.items) != page.count:
                page.path = ()  # the document is itself the record, so its fields say nothing of pages
            if not page.count:
                self._require_no_complaint(page, document)
            return page
        page.path, node = self._within(document, path)
        if node is None or node.is_empty:
            self._require_plain_emptiness(page, document, is_missing=node is None)
        elif not is_exact:
            self._parsed(page, ".".join(page.path) or ".")
        elif node.is_list:
            page.records, page.count = bytes(node.raw[1:-1]).strip(), len(node.items)
            self._bulk = page.path
            separator = _SEPARATOR.match(page.records, len(node.items[0]))
            page.separator, page.last = separator[0] if separator else b",", Node(node.items[-1])
        else:
            page.records, page.count, page.last = bytes(node.raw), 1, node
        if page.count and self._first_keys is None:
            self._path, self._first_keys, self._first_remarks = path, set(document.members), remarks(document)
        return page

    def of_ends(self, head: Response, tail: bytes, count: int) -> Page:
        """What lay around the records of an answer that was too large to hold."""
        page, named = Page(head, count=count), self._options.records_path
        if _is_xml(head):
            from extractors.clients.api.xml_envelope import xml_envelope

            with suppress(AmbiguousInput, MalformedInput):  # it has been read, so it only starts as XML does
                choice = guess(Stream.of_bytes(page.where, head.content)) if named is None else Choice.named(named)
                if choice.paths and (envelope := xml_envelope(head.content + tail, choice.tags)):
                    page.document, page.path = envelope.document, envelope.path or ()
        elif has_envelope(head) and (document := Node.of_ends(head.content[: len(tail)].lstrip(), tail)):
            page.document, page.path = document, steps_of(named or next((path for path, _ in document.lists()), ()))
            _require_the_whole_result(page, document)
        return page

    def _require_the_first_type(self, page: Page) -> None:
        """A gateway's line of text would pass for the header of an empty last page."""
        media_type = page.response.headers.get("content-type", "").partition(";")[0]
        self._first_type = self._first_type or media_type
        if media_type != self._first_type and page.response.content.strip():
            raise MalformedInput(
                f"A later page from {page.where} is not {shown(self._first_type)}. It is {answer(page.response)}."
            )

    def _read_xml(self, page: Page) -> Page:
        """A later page may have too few records to show which elements they are, so the first page's choice holds."""
        from extractors.clients.api.xml_envelope import xml_envelope  # lxml is slow to import

        content, named = page.response.content, self._options.records_path
        if self._first_xml:
            choice, root, page.path = self._first_xml
            named = ",".join("/".join(path) for path in choice.paths)
        else:
            choice, root = guess(Stream.of_bytes(page.where, content)) if named is None else Choice.named(named), None
        envelope = xml_envelope(content, choice.tags)
        if envelope and not choice.paths and _is_bare(envelope.document):
            self._require_no_complaint(page, envelope.document)
            return page
        if not (envelope and choice.paths):
            return self._parsed(page, named)
        page.document, page.path = envelope.document, envelope.path or page.path
        if envelope.path is None and (envelope.root == root or self._allows_missing):
            self._require_no_complaint(page, envelope.document)
            return page
        if envelope.path is None and root:
            raise self._no_records(page, may_be_a_record=False)
        self._first_xml = self._first_xml or (choice, envelope.root, page.path)
        return self._parsed(page, named)

    def _within(self, document: Node, path: Steps) -> tuple[Steps, Node | None]:
        """A GraphQL path may leave out `data`, and may stop at a connection."""
        if self._is_graphql and path[:1] != ("data",):
            path = ("data", *path)
        node = document.at(path)
        for key in ("edges", "nodes") if self._is_graphql and node else ():
            if node and key in node.members:
                return (*path, key), node.members[key]
        return path, node

    def _only_list(self, page: Page, document: Node, is_paged: bool) -> Steps | None:
        if document.is_list or (document.is_empty and not self._is_graphql):
            return ()
        every = dict(document.lists())
        lists = {path: node for path, node in every.items() if not set(path[:1] + path[-1:]) & set(_NOT_RECORDS)}
        filled = [path for path, node in lists.items() if not node.is_empty]
        is_timed = any(map(is_time_name, document.members))
        is_one_record = is_timed and not filled
        if not filled and (not is_timed or complaints(document, ()) > 1):  # a reading may hold one such word
            self._require_no_complaint(page, document, may_be_a_record=True)
        if not is_paged and (is_timed or not lists) and len(filled) < 2:
            for path in filled or lists or [(key,) for key in document.members if holds_records((key,))]:
                if self._is_envelope(page, document, path, is_listed=path in lists):
                    return path
        misleads = any(not node.is_empty for path, node in every.items() if path not in lists)
        if not is_paged and (is_one_record or not misleads):
            page.path = next(iter(filled or lists), ())
            return None  # it is read as a file would be
        if len(filled) > 1:
            raise AmbiguousInput(
                f"{page.where} answers with several lists of records: {listed('.'.join(path) for path in filled)}. "
                f"Set {self._setting} to one of them."
            )
        if filled or lists:
            return next(iter(filled or lists))
        if self._is_graphql:
            return _innermost(document.members["data"], ("data",))
        if is_paged and document.members:
            raise InvalidConfig(
                f"{page.where} answers with no list of records; it has {listed(document.paths())}. Set {self._setting}."
            )
        return ()

    def _is_envelope(self, page: Page, document: Node, path: Steps, is_listed: bool) -> bool:
        """For an answer that a file's reader would take for one record, though it may wrap those at `path`."""
        own, node = own_values(document, path), document.at(path)
        is_empty = node is None or node.is_null or (node.is_list and node.is_empty)
        if is_empty and not own:
            return True
        signs = find_signs(document, path, page.response.headers, 0)
        if not is_listed:  # its items are no objects, so only a next page shows that they are records
            is_filled = node is not None and (node.is_list or node.is_object)
            return is_filled and any(signs[kind].value for kind in signs.keys() & {"more", "next"})
        if signs.keys() & {"more", "pages"} or (not is_empty and "next" in signs):
            return True
        if not holds_records(path):
            return False
        has_numbers = any(type(member.scalar) in (int, Decimal) for member in own)
        if has_numbers and is_empty:
            raise AmbiguousInput(
                f"{page.where} answers with one record, or with no records at {shown('.'.join(path))}. Set "
                f"{self._setting} to that path, or to '.' for the whole answer."
            )
        return not has_numbers

    def _require_plain_emptiness(self, page: Page, document: Node, is_missing: bool) -> None:
        """A failure dressed as a 200 must not pass for the end of the rows."""
        self._require_no_complaint(page, document)
        for depth in range(len(page.path) + 1) if self._is_graphql and self._first_keys is None else ():
            if (node := document.at(page.path[:depth])) and node.is_null and not self._allows_missing:
                raise SourceNotFound(
                    f"{page.where} answered with null at {shown('.'.join(page.path[:depth]))}. Check the query's "
                    "arguments, or set allow_missing_records."
                )
        keys = set(document.members)
        only_left_out = document.is_empty or (self._first_keys is not None and keys < self._first_keys)
        says_more = remarks(document) - self._first_remarks
        if is_missing and (says_more or not only_left_out) and not self._allows_missing:
            error = page.missing(self._setting, ".".join(page.path))
            raise InvalidConfig(f"{error} If the server leaves out an empty list, set allow_missing_records.")

    def _require_no_complaint(self, page: Page, document: Node, may_be_a_record: bool = False) -> None:
        said = () if may_be_a_record else remarks(document) - self._first_remarks  # those stood beside records
        if complaints(document, page.path) or any(map(speaks_of_trouble, said)):
            raise self._no_records(page, may_be_a_record)

    def _no_records(self, page: Page, may_be_a_record: bool) -> RequestRejected:
        advice = f" If that is itself a record, set {self._setting} to '.'." if may_be_a_record else ""
        return RequestRejected(f"{page.where} gave no records, and answered {answer(page.response)}.{advice}")

    def _parsed(self, page: Page, records_path: str | None) -> Page:
        """Through the readers of files, at once, because the next request may depend on the number of rows."""
        response = page.response
        options = stated_options(response, self._options).model_copy(update={"records_path": records_path})

        def chunks() -> Iterable[Chunk]:
            return read_file(Stream.of_bytes(file_name(response), response.content), options)

        kept: list[Chunk] = []
        cells = 0
        for chunk in chunks():
            batch = to_batch(chunk)
            page.count += batch.rows + len(batch.rejects)
            page.last = batch if batch.rows else page.last
            if (cells := cells + batch.rows * len(batch.columns)) <= _MOST_KEPT_CELLS:
                kept.append(Shortcut(chunk, partial(to_batch, batch)) if callable(chunk) else batch)
        if page.count == 1 and records_path is None and _is_only_a_notice(page):
            raise self._no_records(page, may_be_a_record=True)
        page.chunks = chunks if cells > _MOST_KEPT_CELLS else lambda: kept
        return page


def has_envelope(head: Response) -> bool:
    """Whether the start of a large answer may be that of one document around its records."""
    start = head.content[:_SAMPLE_BYTES].lstrip()
    return _is_xml(head) or (start.startswith(b"{") and not _JSON_LINES.search(start))


def _require_the_whole_result(page: Page, document: Node) -> None:
    if sign := sign_of_a_part(document):
        raise SourceUnavailable(f"{page.where} gave only part of its result, as its {shown(sign)} shows.")


def _is_only_a_notice(page: Page) -> bool:
    """A table or list of one row is not, whatever its columns."""
    is_single = _is_xml(page.response)
    if page.document and not is_single:
        is_single = not ((found := page.document.at(page.path)) and found.items)
    columns = page.last.columns if is_single and isinstance(page.last, Batch) else {}
    fields = {name: as_text(column)[0].as_py() for name, column in columns.items()}
    return is_notice({name: text for name, text in fields.items() if text not in (None, "", "[]")})


def _innermost(node: Node, path: Steps) -> Steps:
    """Past the objects that hold nothing but one other, as in `data.stand`."""
    for key, member in node.members.items():
        if len(node.members) == 1 and (member.is_object or member.is_list or member.is_null):
            return _innermost(member, (*path, key)) if len(path) < limits.NESTING_DEPTH else path
    return path


def _is_bare(document: Node) -> bool:
    """Whether an XML document with no records is an envelope, and not itself the record."""
    holds_nothing = all(member.is_null for member in own_values(document, ()))
    return holds_nothing and any(holds_records((key,)) and member.is_null for key, member in document.members.items())


def _is_xml(response: Response) -> bool:
    return _XML_START.match(response.content) is not None


def _is_utf8(content: bytes) -> bool:
    try:
        return content.isascii() or bool(content.decode())
    except UnicodeDecodeError:
        return False
