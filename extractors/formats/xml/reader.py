"""XML to chunks, in flat memory. One parser follows the document, and runs of uniform records are taken past it."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from xml.parsers.expat import ErrorString, ExpatError, errors

import numpy as np

from extractors import limits
from extractors.errors import InvalidConfig, MalformedInput, listed, shown, suggestion
from extractors.formats import stream as streams
from extractors.formats.blocks import Block, Locator, count_line_breaks, known_spans, record_too_large
from extractors.formats.decoding import require_utf8
from extractors.formats.nested import LEFT_OUT, by_column, is_timely
from extractors.formats.stream import Stream
from extractors.formats.xml.choice import Choice, Path, guess, local_name
from extractors.formats.xml.parser import Enclosing, Fields, Parser, Record, entity_bomb
from extractors.formats.xml.runs import Run, find_run
from extractors.table import arrays
from extractors.table.batch import Batch, Chunk, Column, Reject, Written
from extractors.table.names import unique_names

_DECLARATION = re.compile(rb"(?:\xef\xbb\xbf)?\s*<\?xml\s[^<>]*\?>")
_DOCTYPE = re.compile(
    rb"""(?:\s|<!--.*?-->|<\?.*?\?>)*+(<!DOCTYPE(?:[^"'\[>]|"[^"]*"|'[^']*')*+"""
    rb"""(?:\[(?:<!--.*?-->|"[^"]*"|'[^']*'|[^\]])*+\]\s*)?>)""",
    re.DOTALL,
)
_NEXT_DOCUMENT = (errors.XML_ERROR_JUNK_AFTER_DOC_ELEMENT, errors.XML_ERROR_MISPLACED_XML_PI)
_FIRST_PIECE_BYTES = 1 << 10
_PIECES_PER_CHUNK = 4  # records as Python objects take far more memory than their text
_LEAST_RUNS_PER_CHUNK = 32
_KIND = "element"


def read(stream: Stream, records_path: str | None) -> Iterator[Chunk]:
    choice = guess(stream) if records_path is None else Choice.named(records_path)
    document = _Document(stream, choice)
    yield from document.chunks()
    parser = document.parser
    if parser.record_tag is None and records_path and len(parser.tags) > 1:
        raise InvalidConfig(
            f"{stream.name} has no element that matches RECORDS_PATH {shown(records_path)}; it has "
            f"{listed(parser.tags)}.{suggestion(records_path, parser.tags)}"
        )
    yield Batch({}, 0, counts=+Counter({LEFT_OUT: parser.left_out + len(document.root_left_out)}))


@dataclass(frozen=True)
class _Setting:
    """Where in the document a run stands."""

    choice: Choice
    open_elements: tuple[tuple[str, Path, Fields], ...]
    around: Fields
    has_own_time: bool

    def enclosing(self) -> list[Enclosing]:
        return [Enclosing(tag, path, dict(fields)) for tag, path, fields in self.open_elements]


class _Document:
    def __init__(self, stream: Stream, choice: Choice, first_line: int = 1, setting: _Setting | None = None) -> None:
        self._stream, self._choice = stream, choice
        self.parser = Parser(stream.name, choice, setting.enclosing() if setting else ())
        self._held = Block(stream.name, b"", first_line)
        """What has been fed and may be needed again: the record that is open, and any unfinished tag."""
        self._held_at = 0
        self._doctype = b""
        self._has_own_time = setting.has_own_time if setting else None
        self._group: re.Pattern[bytes] | None = None
        """Finds the start of the next group, while records come in groups too small to be runs."""
        self.root_left_out: set[str] = set()
        tags = b"|".join(re.escape(tag.encode()) for tag in sorted(choice.tags)) or rb"[^\s<>/!?]+"
        self._record_start = re.compile(rb"<((?:[^\s<>/:!?]+:)?(?:%b))[\s/>]" % tags)

    def chunks(self) -> Iterator[Chunk]:
        self._skip_declaration()
        if doctype := _DOCTYPE.match(self._stream.peek(streams.CHUNK_BYTES + limits.XML_ENTITY_BYTES)):
            self._doctype = doctype[1]
        size, ended = _FIRST_PIECE_BYTES, False
        while not ended:
            # A DTD may add attributes to a record, or change their spacing.
            run = None if b"[" in self._doctype or self._has_own_time is None else self._run()
            if run:
                size = _FIRST_PIECE_BYTES
                yield self._skip(run)
                continue
            size = min(size, max(streams.CHUNK_BYTES // _PIECES_PER_CHUNK, 1))
            batch, ended = self.parse(size)
            size *= 8
            if batch.rows or batch.rejects:
                yield batch

    def _run(self) -> Run | None:
        parser, ahead = self.parser, self._stream.peek(256)
        start = (self._group and self._group.match(ahead)) or self._record_start.match(ahead)
        if not start or not parser.is_idle:
            return None
        tag, least_bytes = start[1].decode(errors="replace"), streams.CHUNK_BYTES // _LEAST_RUNS_PER_CHUNK
        is_record = self._choice.matches((*parser.path, local_name(tag)))
        if not is_record and (start.re is not self._group or not parser.enclosing):
            return None
        window = self._stream.peek(streams.CHUNK_BYTES)
        if is_record and len(parser.enclosing) > 1:
            parent = parser.enclosing[-1].tag.encode()
            end = window.find(b"</%b>" % parent)
            self._group = re.compile(rb"<(%b)[\s>]" % re.escape(parent)) if 0 <= end < least_bytes else None
            window = window if end < 0 else window[:end]
        if len(window) < least_bytes:
            return None
        return find_run(window, self._choice, parser.path, None if is_record else tag, least_bytes)

    def _skip(self, run: Run) -> Chunk:
        block, around = replace(self._held, data=run.data), self._around(self.parser.around_record())
        self._pass(self._stream.read(len(run.data)))
        elements = tuple((element.tag, element.path, dict(element.fields)) for element in self.parser.enclosing)
        return partial(_run_batch, run, block, _Setting(self._choice, elements, around, bool(self._has_own_time)))

    def parse(self, size: int) -> tuple[Batch, bool]:
        """Feeds about this many bytes, and says whether the file has ended."""
        parser, rejects, records, blocks = self.parser, [], [], []
        ended, stop = False, self._stream.position + size
        while not ended and self._stream.position < stop:
            data = self._piece(stop - self._stream.position)
            held = self._held = replace(self._held, data=self._held.data + data)
            require_utf8(held.data[-len(data) :] if data else b"", held.name, held.first_line)
            error, ended, origin = None, not data, self._held_at
            try:
                parser.feed(data, final=ended)
            except ExpatError as found:
                error = found
            records += parser.records
            blocks += [(held, origin)] * len(parser.records)
            parser.records = []
            if error is None:
                self._release((parser.record.start if parser.record else parser.offset) - origin)
            else:
                reject, ended = self._recover(error, ended)
                rejects += [replace(reject, row=len(records))] if reject else []
            if len(self._held.data) > limits.RECORD_BYTES:
                raise record_too_large(self._held.position(0))
        return self._batch(records, blocks, rejects), ended

    def _piece(self, size: int) -> bytes:
        """At least `size` bytes, up to the start of a group or a record if one is near, and else of any tag."""
        reach = size + _FIRST_PIECE_BYTES * 64
        while True:
            window = self._stream.peek(reach)
            start = (self._group and self._group.search(window, size)) or self._record_start.search(window, size)
            end = start.start() if start else window.rfind(b"<", size)
            if end > 0 or len(window) < reach:
                return self._stream.read(end if end > 0 else len(window))
            if reach > limits.RECORD_BYTES:
                raise record_too_large(self._held.position(len(self._held.data)))
            reach = min(reach * 4, limits.RECORD_BYTES + 1)

    def _recover(self, error: ExpatError, ended: bool) -> tuple[Reject | None, bool]:
        """Sets the damaged record aside and starts again after it. Damage outside the records ends the run."""
        parser, held, problem = self.parser, self._held, ErrorString(error.code) or "an error"
        at = min(parser.offset - self._held_at, len(held.data))
        if "amplification" in problem:
            raise entity_bomb(held.name)
        start = parser.record.start - self._held_at if parser.record else held.data.rfind(b"<", 0, at + 1)
        if ended:
            if not parser.record and not parser.enclosing and not held.data.strip():
                return None, True  # comments at most
            inside = parser.record_tag if parser.record else parser.enclosing[-1].tag if parser.enclosing else "a tag"
            is_markup = parser.record or parser.enclosing or start >= 0
            if is_markup and not (parser.record and self._record_start.search(held.data, start + 1)):
                return held.reject(f"the file ends inside {shown(inside)}", max(start, 0), len(held.data), 0), True
        if problem in _NEXT_DOCUMENT and not parser.enclosing and not parser.record and start == at and parser.offset:
            self._start_again(at)
            self._skip_declaration()
            return None, False
        if not parser.record and (start < 0 or not self._record_start.match(held.data, start)):
            raise MalformedInput(f"{held.position(at)} is not valid XML: {problem}.")
        end = self._end_of_damage(start)
        reason = f"it is not valid XML ({problem} on {held.position(at).removeprefix(held.name).strip()})"
        reject = self._held.reject(reason, start, end, 0)
        self._start_again(end)
        return replace(reject, raw=reject.raw.rstrip()), False

    def _end_of_damage(self, start: int) -> int:
        """The record's end tag, the next record, or the end of their parent."""
        parent = re.escape(self.parser.enclosing[-1].tag.encode()) if self.parser.enclosing else b"<"
        own = self._choice.paths and self._record_start.match(self._held.data, start)
        own_end = rb"</%b\s*>" % re.escape(own[1]) if own else rb"(?!)"
        boundary = rb"%b|</%b\s*>|(?P<end>%b)" % (self._record_start.pattern, parent, own_end)
        ended = False
        while True:
            # A record inside a comment is none. Until the file has ended, a section may yet be closed.
            cut = rb"(?!)" if ended else rb"\Z"
            sections = rb"(?s)(?P<section><!--.*?(?:-->|%b)|<!\[CDATA\[.*?(?:\]\]>|%b))|" % (cut, cut)
            marks = re.compile(sections + boundary).finditer(self._held.data, start + 1)
            if found := next((mark for mark in marks if not mark["section"]), None):
                return found.end() if found["end"] else found.start()
            if ended:
                return len(self._held.data)
            if len(self._held.data) - start > limits.RECORD_BYTES:
                raise record_too_large(self._held.position(start))
            more = self._stream.read(len(self._held.data) - start + _FIRST_PIECE_BYTES)
            self._held, ended = replace(self._held, data=self._held.data + more), not more

    def _start_again(self, offset: int) -> None:
        self._release(offset)
        self._stream.unread(self._held.data)
        self._held, self._held_at = replace(self._held, data=b""), 0
        self.parser.restart(self._doctype if self.parser.enclosing else b"")

    def _skip_declaration(self) -> None:
        if declaration := _DECLARATION.match(self._stream.peek(1024)):
            self._pass(self._stream.read(declaration.end()))

    def _release(self, count: int) -> None:
        self._pass(self._held.data[:count])
        self._held, self._held_at = replace(self._held, data=self._held.data[count:]), self._held_at + count

    def _pass(self, data: bytes) -> None:
        self._held = replace(self._held, first_line=self._held.first_line + count_line_breaks(data))

    def _around(self, around: tuple[Fields, Fields]) -> Fields:
        """The root's values are the same in every row, and are carried only where they may hold the time."""
        root, inner = around
        if not self._has_own_time and any(is_timely(*item) for item in root.items()):
            return root | inner
        self.root_left_out.update(root)
        return inner

    def _batch(self, records: list[Record], blocks: list[tuple[Block, int]], rejects: list[Reject]) -> Batch:
        if records and self._has_own_time is None:
            self._has_own_time = any(is_timely(*item) for item in records[0].fields.items())
        distinct = {id(record.around): record.around for record in records}
        carried = {key: self._around(around) for key, around in distinct.items()}
        batch = Batch(self._columns([record.fields for record in records]), len(records), rejects=rejects)
        around = self._columns([carried[id(record.around)] for record in records])
        if len(self._choice.tags) > 1:
            around = {_KIND: Written(arrays.strings([local_name(record.tag) for record in records])), **around}
        spans = [(block, r.start - origin, r.end - origin) for r, (block, origin) in zip(records, blocks, strict=True)]
        batch.locate = partial(_locate, spans)
        return _with_around(batch, around, bool(self._has_own_time))

    def _columns(self, records: list[Fields]) -> dict[str, Column]:
        return {name: Written(arrays.strings(values)) for name, values in by_column(records, self._stream.name).items()}


def _run_batch(run: Run, block: Block, setting: _Setting) -> Batch:
    found = run.records.columns()
    if found is None or not found.of_groups.keys().isdisjoint(setting.around):
        document = _Document(Stream.of_bytes(block.name, run.data), setting.choice, block.first_line, setting)
        batch = document.parse(len(run.data))[0]
        batch.counts = +Counter({LEFT_OUT: document.parser.left_out})
        return batch
    columns: dict[str, Column] = {name: Written(text) for name, text in found.own.items()}
    batch = Batch(columns, len(found.tags), locate=Locator(block, partial(known_spans, *run.record_spans())))
    every_row = np.zeros(batch.rows, np.int32)
    around = {_KIND: found.tags} if len(setting.choice.tags) > 1 else {}
    around |= {name: arrays.take(arrays.strings([value]), every_row) for name, value in setting.around.items()}
    carried: dict[str, Column] = {name: Written(text) for name, text in (around | found.of_groups).items()}
    return _with_around(batch, carried, setting.has_own_time)


def _with_around(batch: Batch, around: dict[str, Column], has_own_time: bool) -> Batch:
    """Where records have a time of their own, a date on an enclosing element is no rival to it."""
    named = dict(zip(unique_names(around, batch.columns), around.values(), strict=True))
    (batch.extras if has_own_time else batch.columns).update(named)
    return batch


def _locate(spans: list[tuple[Block, int, int]], row: int) -> tuple[str, str]:
    block, start, end = spans[row]
    is_one_tag = block.data.endswith(b"/>", start, end) and block.data.count(b"<", start, end) == 1
    if not is_one_tag:
        end = block.data.find(b">", end) + 1
    return block.position(start), block.data[start:end].decode()
