"""The exact path: expat's events to flat records, each with the values of the elements around it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NoReturn
from xml.parsers import expat

from extractors import limits
from extractors.errors import LimitExceeded, MalformedInput, shown
from extractors.formats.json.fields import too_deep
from extractors.formats.nested import free_name, is_timely
from extractors.formats.xml.choice import Choice, Path, local_name, several_kinds
from extractors.table.names import check_column_count

Fields = dict[str, str | None]

SPACE = " \t\r\n"
# More than this around the records is no description of them. It is counted as left out.
MOST_CARRIED = 100
_MOST_TEXT_PIECES = 3
NOT_DATA = re.compile(r"xmlns(?::|$)|[^:]+:(?:nil|schemaLocation|noNamespaceSchemaLocation)$|xml:space$")
# Unless a document stands alone, expat drops entities that it does not know, in case an outer DTD declares them.
_DECLARATION = b'<?xml version="1.0" standalone="yes"?>'


@dataclass
class Record:
    fields: Fields
    around: tuple[Fields, Fields]
    """The values of the root, and those of the other elements that enclose it."""
    tag: str
    start: int
    end: int = 0


@dataclass
class Enclosing:
    """An open element outside the records."""

    tag: str
    path: Path
    fields: Fields
    text: list[str] = field(default_factory=list)
    children: set[str] = field(default_factory=set)
    """Those that have ended and looked like records."""
    holds_records: bool = False
    carried: set[str] = field(default_factory=set)
    """Those of its fields that rows have carried."""
    sent_up: dict[str, list[str]] = field(default_factory=dict)
    """The fields that each of its children gave it."""


class Parser:
    """Offsets count from the first byte fed since `restart`."""

    def __init__(self, name: str, choice: Choice, enclosing: Sequence[Enclosing] = ()) -> None:
        self._name, self._choice = name, choice
        self.records: list[Record] = []
        self.enclosing = list(enclosing)
        self.tags: dict[str, None] = {}
        """Some of the tags seen outside records, for a message."""
        self.record_tag: str | None = None
        self.left_out = 0
        self._entity_sizes: dict[str, int] = {}
        self._names: dict[str, str] = {}
        self._record_fields: Fields = {}
        self.restart(b"")

    def restart(self, doctype: bytes) -> None:
        """A new expat, inside the same enclosing elements, because one that has met an error reads no further."""
        self._expat = parser = expat.ParserCreate("utf-8")
        self.record: Record | None = None
        self._in_cdata, self._fed = False, 0
        self._around: tuple[Fields, Fields] | None = None
        parser.buffer_text = True
        parser.ExternalEntityRefHandler = self._refuse_external
        opening = _DECLARATION + doctype + "".join(f"<{element.tag}>" for element in self.enclosing).encode()
        parser.Parse(opening, False)
        self._origin = len(opening)
        parser.EntityDeclHandler = self._declare_entity
        parser.StartCdataSectionHandler = lambda: setattr(self, "_in_cdata", True)
        parser.EndCdataSectionHandler = lambda: setattr(self, "_in_cdata", False)
        self._handle_outside()

    def feed(self, data: bytes, final: bool = False) -> None:
        self._fed += len(data)
        self._expat.Parse(data, final)

    @property
    def offset(self) -> int:
        """Of the event being handled, of an error, or else of the first byte that expat has not finished with."""
        return max(self._expat.CurrentByteIndex - self._origin, 0)

    @property
    def is_idle(self) -> bool:
        """Whether a tag fed now would be read as one, outside any record."""
        return self.record is None and not self._in_cdata and self.offset == self._fed

    @property
    def path(self) -> Path:
        return self.enclosing[-1].path if self.enclosing else ()

    def around_record(self) -> tuple[Fields, Fields]:
        if self._around is None:
            self._around = {}, {}
            for depth, element in enumerate(self.enclosing):
                element.holds_records, element.carried = True, set(element.fields)
                for name, value in element.fields.items():
                    _put(self._around[depth > 0], f"{element.path[-1]}.{name}", value)
        return self._around

    def _handle_outside(self) -> None:
        parser = self._expat
        parser.StartElementHandler, parser.EndElementHandler = self._start_outside, self._end_outside
        parser.CharacterDataHandler = self._text_outside

    def _start_outside(self, tag: str, attributes: dict[str, str]) -> None:
        path = (*self.path, local_name(tag))
        if self._choice.matches(path):
            self._start_record(tag, attributes)
            return
        if len(path) > limits.NESTING_DEPTH:
            raise too_deep(self._name)
        if len(self.tags) < limits.COLUMNS:
            self.tags[path[-1]] = None
        self.enclosing.append(element := Enclosing(tag, path, {}))
        self._put_attributes(element.fields, "", attributes)
        self._around = None

    def _text_outside(self, text: str) -> None:
        pieces = self.enclosing[-1].text
        if len(pieces) < _MOST_TEXT_PIECES and (pieces or text.strip(SPACE)):
            pieces.append(text)

    def _end_outside(self, _: str) -> None:
        element = self.enclosing.pop()
        name, text = element.path[-1], "".join(element.text).strip(SPACE)
        parent, self._around = self.enclosing[-1] if self.enclosing else None, None
        if parent is None or element.holds_records or len(element.text) == _MOST_TEXT_PIECES:
            self.left_out += len(element.fields.keys() - element.carried) + bool(text)
            return
        if self._choice.guessed and element.fields:
            self._check_for_rival(element, parent)
        values = {f"{name}.{key}": value for key, value in element.fields.items()} | ({name: text} if text else {})
        # A child that comes again, such as a mode or a time, holds for the records after it.
        for key in parent.sent_up.pop(name, ()):
            del parent.fields[key]
            self.left_out += key not in parent.carried
            parent.carried.discard(key)
        if len(parent.fields) >= MOST_CARRIED or not values.keys().isdisjoint(parent.fields):
            self.left_out += len(values)
        elif values:
            parent.fields.update(values)
            parent.sent_up[name] = list(values)

    def _check_for_rival(self, element: Enclosing, parent: Enclosing) -> None:
        times = {name for name, value in element.fields.items() if "." not in name and is_timely(name, value)}
        if not self._choice.timed or times:
            # Among the records, and timed as they are, even one element is a record of another kind.
            is_among = parent.holds_records and any(parent.path == path[:-1] for path in self._choice.paths)
            is_alike = is_among and len(element.fields) > 1 and not times.isdisjoint(self._record_fields)
            if is_alike or element.path[-1] in parent.children or element.path[-1] in self._choice.tags:
                raise several_kinds(self._name, [*self._choice.paths, element.path])
            if len(parent.children) < limits.COLUMNS:
                parent.children.add(element.path[-1])

    def _start_record(self, tag: str, attributes: dict[str, str]) -> None:
        """The handlers are closures over local variables, because they run for every element of the file."""
        fields: Fields = {}
        self._record_fields = fields
        self.record = record = Record(fields, self.around_record(), tag, self.offset)
        self.record_tag, names, parser = tag, self._names, self._expat
        self._put_attributes(fields, "", attributes)
        taken, repeats = set(fields), dict[str, int]()
        text: list[str] = []
        # Of each open element: its column, where its text starts, and whether it holds nothing else.
        opened: list[list[Any]] = [["", 0, not attributes]]
        deepest = limits.NESTING_DEPTH - len(self.enclosing)

        def start(tag: str, attributes: dict[str, str]) -> None:
            parent = opened[-1]
            parent[2] = False
            name = names.get(tag) or self._column_name(tag)
            if parent[0]:
                name = f"{parent[0]}.{name}"
                if len(opened) >= deepest:
                    raise too_deep(self._name)
            if name in taken:
                name = free_name(name, taken, repeats)
            taken.add(name)
            if attributes:
                self._put_attributes(fields, f"{name}.", attributes)
            opened.append([name, len(text), not attributes])

        def end(_: str) -> None:
            name, first, is_leaf = opened.pop()
            value = "".join(text[first:]).strip(SPACE)
            del text[first:]
            if name:
                if name in fields:
                    _put(fields, name, value or None)
                elif value or is_leaf:
                    fields[name] = value or None
                return
            if value:
                _put(fields, local_name(tag), value)
            record.end, self.record = self.offset, None
            if fields:
                self.records.append(record)
            self._handle_outside()

        parser.StartElementHandler, parser.EndElementHandler, parser.CharacterDataHandler = start, end, text.append

    def _put_attributes(self, fields: Fields, prefix: str, attributes: dict[str, str]) -> None:
        for key, value in attributes.items():
            if name := self._names.get(key) or ("" if NOT_DATA.match(key) else self._column_name(key)):
                _put(fields, prefix + name, value.strip(SPACE) or None)

    def _column_name(self, tag: str) -> str:
        check_column_count(len(self._names) // 4)
        return self._names.setdefault(tag, local_name(tag) or tag)

    def _declare_entity(self, name: str, _: bool, value: str | None, *__: str | None) -> None:
        inner = sum(self._entity_sizes.get(other, 0) for other in re.findall(r"&([^;&]+);", value or ""))
        self._entity_sizes[name] = len(value or "") + inner
        if self._entity_sizes[name] > limits.XML_ENTITY_BYTES:
            raise entity_bomb(self._name)

    def _refuse_external(self, _: str | None, __: str | None, target: str | None, ___: str | None) -> NoReturn:
        raise MalformedInput(f"{self._name} uses the external entity {shown(target)}. Those are never read.")


def entity_bomb(name: str) -> LimitExceeded:
    return LimitExceeded(
        f"The entities of {name} expand to more than {limits.XML_ENTITY_BYTES // limits.MIB} MiB each, or to many "
        "times the size of the file."
    )


def _put(fields: Fields, name: str, value: str | None) -> None:
    fields[free_name(name, fields, {}) if name in fields else name] = value
