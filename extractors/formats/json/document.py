"""Walking a JSON document of any size to its records, which come out as blocks of text."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from extractors import limits
from extractors.errors import AmbiguousInput, InvalidConfig, MalformedInput, listed, shown, suggestion
from extractors.formats.blocks import Block, count_line_breaks, record_too_large
from extractors.formats.json.fields import too_deep
from extractors.formats.json.structure import COMMA, brackets, syntax_error
from extractors.formats.stream import Stream
from extractors.table.arrays import Ints
from extractors.table.batch import Reject
from extractors.table.datetimes import form_of
from extractors.table.names import check_column_count
from extractors.table.time_names import is_time_name, may_name_epoch

_SPACE = re.compile(rb"[ \t\r\n]*")
_SCALAR = re.compile(rb'"(?:[^"\\]++|\\.)*+"|[^\s,:"\[\]{}]+', re.DOTALL)
_FIRST_WINDOW = 1 << 12
_SMALL_DOCUMENT = 1 << 20


def split_path(path: str) -> list[str]:
    """`a.b`, `$.a.b[*]` and `a[0].b` as steps. `.` is the document itself."""
    return [step for step in re.sub(r"\[(\d*)\*?\]", r".\1", path.removeprefix("$")).split(".") if step]


class CutShort(Exception):
    """The document ends among its records. Those before the cut are whole, and have been yielded."""

    def __init__(self, rest: Reject) -> None:
        self.rest = rest


class Walker:
    """Yields blocks of records between commas. With no path, it takes the only list of objects there is."""

    def __init__(self, stream: Stream, path: str | None, size: int) -> None:
        self._stream, self._path, self._size = stream, path, size
        self._data, self._at = b"", 0
        self._line, self._line_at = 1, 0
        self._kept_from: int | None = None
        self._keys: list[str] = []
        self.lists: list[str] = []
        """The paths at which records were found."""
        self._has_empty_list = False
        self.left_out = 0
        """Values of the document that lie outside the records."""

    def blocks(self) -> Iterator[Block]:
        steps, documents = split_path(self._path or ""), 0
        while first := self._next_byte():
            self._keys, self.lists = [], []
            if steps:
                yield from self._search(steps, "", 0)
                if not self.lists:
                    near = suggestion(".".join(steps), self._keys)
                    known = f"; it has {listed(self._keys)}" if self._keys else ""
                    raise InvalidConfig(
                        f"{self._stream.name} has nothing at RECORDS_PATH {shown(self._path)}{known}.{near}"
                    )
            elif first == b"[":
                yield from self._items()
            elif first == b"{" and self._path is None and not documents and not self._is_one_record():
                yield from self._only_list()
            elif first == b"{":
                yield self._value()
            else:
                raise self._malformed("expected an object or a list")
            documents += 1

    def _is_one_record(self) -> bool:
        """Whether a small object is a record itself: it has no list of objects, or a time that its lists lack."""
        self._have(_SMALL_DOCUMENT)
        positions, depths = brackets(text := self._data[self._at : self._at + _SMALL_DOCUMENT])
        try:
            end = positions[depths == 0][0] + 1
            document = json.loads(text[:end])
            if text[end:].lstrip()[:1] == b"{":  # one of many, which must all be read alike
                return True
            return _has_time(document) and not any(map(_has_time, _lists_of_objects(document)))
        except (IndexError, ValueError, RecursionError):
            return False

    def _only_list(self) -> Iterator[Block]:
        self._kept_from, line, left_out = self._at, self._current_line(), self.left_out
        yield from self._search(None, "", 0)
        if self._kept_from is not None:
            self.left_out = left_out
            if not self._has_empty_list:  # else it is an envelope around no records
                yield Block(self._stream.name, self._data[self._kept_from : self._at], line)
        self._kept_from = None

    def _search(self, steps: list[str] | None, path: str, depth: int) -> Iterator[Block]:
        if depth > limits.NESTING_DEPTH:
            raise too_deep(self._stream.name)
        first = self._next_byte()
        if steps == [] or (steps is None and first == b"[" and self._byte_after_bracket() == b"{"):
            if self.lists and steps is None:
                raise AmbiguousInput(
                    f"{self._stream.name} has several lists of records, among them {listed([*self.lists, path])}. Set "
                    "RECORDS_PATH to one of them, or to '.' to read the whole document as one record."
                )
            self.lists.append(path)
            self._kept_from = None
            if first == b"[":
                yield from self._items()
            elif (value := self._value()).data != b"null":
                yield value
        elif first == b"{" or (first == b"[" and steps and steps[0].isdigit()):
            for key in self._members(is_object=first == b"{"):
                self._keys.append(inner := f"{path}.{key}" if path else key)
                check_column_count(len(self._keys) if steps is None else 0)
                own = key.split(".")
                if steps is None or steps[: len(own)] == own:
                    yield from self._search(None if steps is None else steps[len(own) :], inner, depth + 1)
                else:
                    self._skip()
        else:
            self._has_empty_list |= first == b"[" and self._byte_after_bracket() == b"]"
            self._skip()

    def _members(self, is_object: bool) -> Iterator[str]:
        """Yields each key, or index, with the position at its value, which the caller consumes."""
        closing, index = b"}" if is_object else b"]", 0
        self._at += 1
        while self._next_byte() != closing:
            if index:
                self._expect(b",")
            if is_object:
                if self._next_byte() != b'"':
                    raise self._malformed("expected a key")
                key = json.loads(self._checked(self._value()).data.decode(errors="replace"))
                self._expect(b":")
            yield key if is_object else str(index)
            index += 1
        self._at += 1

    def _skip(self) -> None:
        self.left_out += 1
        if self._next_byte() == b"[" and self._kept_from is None:
            for _ in self._items():
                pass
        else:
            self._checked(self._value())

    def _items(self) -> Iterator[Block]:
        """The items of the list that starts here."""
        self._at += 1
        wanted = _FIRST_WINDOW
        while True:
            ended = not self._have(wanted)
            window = self._data[self._at : self._at + wanted]
            plain = window.lstrip()[:1] not in (b"{", b"[")
            positions, depths = brackets(window, commas=plain)
            if len(depths) and depths.max() > limits.NESTING_DEPTH:
                raise too_deep(self._stream.name)
            if (closed := np.flatnonzero(depths < 0)).size:
                if (block := self._take(int(positions[closed[0]]))).data.strip():
                    yield block
                self._expect(b"]")
                return
            if wanted >= self._size and (end := _last_item_end(window, positions[depths == 0], plain, ended)):
                yield self._take(end)
                if self._next_byte():
                    self._expect(b",")
                wanted = self._size
            elif ended and wanted >= self._size:
                self._next_byte()
                rest = self._take(len(self._data) - self._at)
                raise CutShort(rest.reject("the file ends inside a list", 0, len(rest.data), 0))
            elif wanted > limits.RECORD_BYTES:
                raise record_too_large(self._position())
            else:
                wanted = (
                    min(wanted * 8, self._size) if wanted < self._size else min(wanted * 2, limits.RECORD_BYTES + 1)
                )

    def _value(self) -> Block:
        first, wanted = self._next_byte(), _FIRST_WINDOW
        while True:
            more = self._have(wanted)
            if first in (b"{", b"["):
                positions, depths = brackets(self._data[self._at : self._at + wanted])
                if (depths == 0).any():
                    return self._take(int(positions[depths == 0][0]) + 1)
                if depths.max() > limits.NESTING_DEPTH:
                    raise too_deep(self._stream.name)
            elif (scalar := _SCALAR.match(self._data, self._at)) and (scalar.end() < len(self._data) or not more):
                return self._take(scalar.end() - self._at)
            if not more or first not in b'{["' and not _SCALAR.match(first):  # noqa: RUF021
                raise self._malformed("a value is missing or cut short")
            if wanted > limits.RECORD_BYTES:
                raise record_too_large(self._position())
            wanted = min(wanted * 4, limits.RECORD_BYTES + 1)

    def _checked(self, value: Block) -> Block:
        try:
            problem = syntax_error(value.data)
        except RecursionError:
            raise too_deep(self._stream.name) from None
        if problem:
            raise self._malformed(problem)
        return value

    def _take(self, size: int) -> Block:
        block = Block(self._stream.name, self._data[self._at : self._at + size], self._current_line())
        self._at += size
        return block

    def _expect(self, mark: bytes) -> None:
        if self._next_byte() != mark:
            raise self._malformed(f"expected {mark.decode()!r}" if self._next_byte() else "the file ends too soon")
        self._at += 1

    def _next_byte(self) -> bytes:
        while (space := _SPACE.match(self._data, self._at)) and space.end() == len(self._data):
            self._at = space.end()
            if not self._have(1):
                return b""
        self._at = space.end() if space else self._at
        return self._data[self._at : self._at + 1]

    def _byte_after_bracket(self) -> bytes:
        self._have(_FIRST_WINDOW)
        return self._data[self._at + 1 : self._at + _FIRST_WINDOW].lstrip()[:1]

    def _have(self, size: int) -> bool:
        """Reads on until `size` bytes lie ahead. False if the document ends sooner."""
        missing = size - (len(self._data) - self._at)
        if missing > 0 and self._stream.peek(1):
            self._current_line()
            start = self._at if self._kept_from is None else self._kept_from
            if self._at - start > limits.RECORD_BYTES:
                raise record_too_large(self._position())
            self._data = self._data[start:] + self._stream.read(max(missing, self._size // 2))
            self._line_at = self._at = self._at - start
            self._kept_from = self._kept_from and 0
        return len(self._data) - self._at >= size

    def _current_line(self) -> int:
        passed = self._data[self._line_at : self._at]
        self._line += count_line_breaks(passed) if b"\n" in passed else 0
        self._line_at = self._at
        return self._line

    def _position(self) -> str:
        return f"{self._stream.name} line {self._current_line()}"

    def _malformed(self, problem: str) -> MalformedInput:
        return MalformedInput(f"{self._position()} is not valid JSON: {problem}.")


def gathered(blocks: Iterator[Block], size: int) -> Iterator[Block]:
    """Joins the small blocks of a file of many documents, keeping each on its own line."""
    parts: list[bytes] = []
    first: Block | None = None
    line = total = 0
    cut = None
    try:
        for block in blocks:
            if first is None:
                first, line, total = block, block.first_line, 0
            parts.append(b"\n" * (block.first_line - line) + block.data)
            total += len(block.data)
            if total >= size // 4:
                yield replace(first, data=b",".join(parts))
                parts, first = [], None
            else:
                line = block.first_line + block.data.count(b"\n")
    except CutShort as error:
        cut = error
    if first:
        yield replace(first, data=b",".join(parts))
    if cut:
        raise cut


def _last_item_end(window: bytes, top_level: Ints, plain: bool, ended: bool) -> int:
    """The end of the last item that a comma follows or, in a cut file, of the last whole one."""
    for position in top_level[::-1][:3].tolist():
        if plain and window[position] == COMMA:
            return int(position)
        if not plain and (window[position + 1 :].lstrip()[:1] == b"," or ended):
            return int(position) + 1
    return 0


def _lists_of_objects(document: dict[str, object]) -> Iterator[dict[str, object]]:
    """The first object of each list."""
    for value in document.values():
        if isinstance(value, dict):
            yield from _lists_of_objects(value)
        elif isinstance(value, list) and value and isinstance(value[0], dict):
            yield value[0]


def _has_time(record: dict[str, object]) -> bool:
    return any(
        _has_time(value) if isinstance(value, dict) else is_time_name(key) or _is_time(key, value)
        for key, value in record.items()
    )


def _is_time(key: str, value: object) -> bool:
    if isinstance(value, str):
        return bool(
            (form := form_of(value.encode(errors="replace").decode())) and form.has_year and not value.isdigit()
        )
    return isinstance(value, int | float) and may_name_epoch(key)
