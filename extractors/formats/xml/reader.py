"""XML to chunks, in flat memory. One parser follows the document, and runs of uniform records are taken past it."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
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
from extractors.formats.xml.choice import Choice, guess, local_name
from extractors.formats.xml.parser import Fields, Parser, Record, entity_bomb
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


class _Document:
    def __init__(self, stream: Stream, choice: Choice, first_line: int = 1) -> None:
        self._stream, self._choice = stream, choice
        self.parser = Parser(stream.name, choice)
        self._held = Block(stream.name, b"", first_line)
        """What has been fed and may be needed again: the record that is open, and any unfinished tag."""
        self._held_at = 0
        self._doctype = b""
        self._has_own_time: bool | None = None
        self.root_left_out: set[str] = set()
        last_step = re.escape(choice.steps[-1].encode()) if choice.steps else rb"[^\s<>/!?]+"
        self._record_start = re.compile(rb"<((?:[^\s<>/:!?]+:)?%b)[\s/>]" % last_step)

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
        start = self._record_start.match(self._stream.peek(256))
        if not start or not self.parser.is_before_record(start[1].decode(errors="replace")):
            return None
        parent = self.parser.enclosing[-1].tag.encode() if self.parser.enclosing else b""
        return find_run(self._stream.peek(streams.CHUNK_BYTES), parent, streams.CHUNK_BYTES // _LEAST_RUNS_PER_CHUNK)

    def _skip(self, run: Run) -> Chunk:
        block = replace(self._held, data=run.data)
        self._pass(self._stream.read(len(run.data)))
        return partial(_run_batch, run, block, self._around(self.parser.around_record()), bool(self._has_own_time))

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
        """At least `size` bytes, up to the start of a record if one is near, and else of any tag."""
        reach = size + _FIRST_PIECE_BYTES * 64
        while True:
            window = self._stream.peek(reach)
            start = self._record_start.search(window, size)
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
        """The next record, or the end of their parent."""
        parent = re.escape(self.parser.enclosing[-1].tag.encode()) if self.parser.enclosing else b"<"
        boundary = re.compile(self._record_start.pattern + rb"|</%b\s*>" % parent)
        while not (found := boundary.search(self._held.data, start + 1)):
            if len(self._held.data) - start > limits.RECORD_BYTES:
                raise record_too_large(self._held.position(start))
            if not (more := self._stream.read(len(self._held.data) - start + _FIRST_PIECE_BYTES)):
                return len(self._held.data)
            self._held = replace(self._held, data=self._held.data + more)
        return found.start()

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
        self._held = replace(self._held, first_line=self._held.first_line + (b"\n" in data and count_line_breaks(data)))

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
        spans = [(block, r.start - origin, r.end - origin) for r, (block, origin) in zip(records, blocks, strict=True)]
        batch.locate = partial(_locate, spans)
        return _with_around(batch, around, bool(self._has_own_time))

    def _columns(self, records: list[Fields]) -> dict[str, Column]:
        return {name: Written(arrays.strings(values)) for name, values in by_column(records, self._stream.name).items()}


def _run_batch(run: Run, block: Block, around: Fields, has_own_time: bool) -> Batch:
    starts, ends = run.records
    if (columns := run.columns()) is not None:
        batch = Batch(columns, len(starts), locate=Locator(block, partial(known_spans, starts, ends)))
    else:
        tag = local_name(run.tag.decode())
        stream = Stream.of_bytes(block.name, b"<_>%b</_>" % run.data)
        batch = _Document(stream, Choice(("_", tag), guessed=True), block.first_line).parse(len(run.data) + 8)[0]
    every_row = arrays.from_numpy(np.zeros(batch.rows, np.int32))
    repeated = {name: Written(arrays.strings([value]).take(every_row)) for name, value in around.items()}
    return _with_around(batch, dict(repeated), has_own_time)


def _with_around(batch: Batch, around: dict[str, Column], has_own_time: bool) -> Batch:
    """Where records have a time of their own, a date on an enclosing element is no rival to it."""
    named = dict(zip(unique_names(around, batch.columns), around.values(), strict=True))
    (batch.extras if has_own_time else batch.columns).update(named)
    return batch


def _locate(spans: list[tuple[Block, int, int]], row: int) -> tuple[str, str]:
    block, start, end = spans[row]
    if block.data.startswith(b"</", end) and block.data[end - 2 : end] != b"/>":
        end = block.data.find(b">", end) + 1
    return block.position(start), block.data[start:end].decode()
