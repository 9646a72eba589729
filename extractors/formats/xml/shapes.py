"""A record's shape: its text with the values cut out, and the column that each of those values belongs to."""

import functools
import re
from typing import NamedTuple
from xml.parsers.expat import ExpatError

from extractors.errors import LimitExceeded
from extractors.formats.xml.choice import Choice
from extractors.formats.xml.parser import Fields, Parser

_TAG = re.compile(rb"""<(/?)[^\s<>/!?]+((?:\s+[^\s<>=]+\s*=\s*(?:"[^<"]*"|'[^<']*'))*+)\s*(/?)>([^<]*)""")
_ATTRIBUTE_VALUE = re.compile(rb""""[^"]*"|'[^']*'""")


class Shape(NamedTuple):
    literals: tuple[bytes, ...]
    separator: bytes
    """The space after the record."""
    quotes: bytes
    holes: dict[str, int | None]
    """Which value each column takes. An empty element has none."""
    always: set[str]
    """The columns that exist even where they are empty."""

    @property
    def tag(self) -> bytes:
        return re.split(rb"[\s/>]", self.literals[0], maxsplit=1)[0][1:]


def shape_of(data: bytes) -> Shape | None:
    """Of the record that `data` starts with, if that is valid and has only tags, attributes and plain text."""
    edges, quotes, depth, at = [0], set(), 0, 0
    while tag := _TAG.match(data, at):
        for value in _ATTRIBUTE_VALUE.finditer(data, *tag.span(2)):
            edges += [value.start() + 1, value.end() - 1]
            quotes.add(value[0][0])
        depth += -1 if tag[1] else 0 if tag[3] else 1
        at = tag.end()
        if not tag[1] and not tag[3] and data.startswith(b"</", at):
            edges += tag.span(4)
        elif tag[4].strip(b" \t\r\n"):
            return None  # text beside elements
        if not depth:
            edges.append(tag.start(4))
            literals = tuple(data[start:end] for start, end in zip(edges[0::2], edges[1::2], strict=True))
            holes, always = _holes_by_name(literals)
            return Shape(literals, tag[4], bytes(quotes), holes, always) if holes and len(literals) > 1 else None
    return None


@functools.lru_cache(maxsize=256)
def _holes_by_name(literals: tuple[bytes, ...]) -> tuple[dict[str, int | None], set[str]]:
    """The exact path names the columns, from a record in which each value is its own number."""
    numbered = b"".join(b"%b%d" % (literal, hole) for hole, literal in enumerate(literals[:-1])) + literals[-1]
    holes = {name: None if hole is None else int(hole) for name, hole in _fields(numbered).items()}
    return holes, set(_fields(b"".join(literals)))


def _fields(record: bytes) -> Fields:
    parser = Parser("", Choice())
    try:
        parser.feed(record, final=True)
    except (ExpatError, LimitExceeded):  # the exact path will meet it again, and knows where
        return {}
    return parser.records[0].fields if parser.records else {}
