"""The fast path: a run of records that all have the tags, attributes and spacing of the first."""

import functools
import re
from dataclasses import dataclass
from xml.parsers.expat import ExpatError

import pyarrow.compute as pc

from extractors.formats.markup import with_entities_read
from extractors.formats.template import find_values
from extractors.formats.xml.choice import Choice
from extractors.formats.xml.parser import Fields, Parser
from extractors.table import arrays
from extractors.table.arrays import Ints
from extractors.table.batch import Column, Written

_FIRST_RECORD_BYTES = 1 << 18
_TAG = re.compile(rb"""<(/?)[^\s<>/!?]+((?:\s+[^\s<>=]+\s*=\s*(?:"[^<"]*"|'[^<']*'))*+)\s*(/?)>([^<]*)""")
_ATTRIBUTE_VALUE = re.compile(rb""""[^"]*"|'[^']*'""")


@dataclass(frozen=True)
class Run:
    data: bytes
    literals: tuple[bytes, ...]
    separator: bytes
    spans: list[tuple[Ints, Ints]]

    def record_spans(self) -> tuple[Ints, Ints]:
        return self.spans[0][0] - len(self.literals[0]), self.spans[-1][1] + len(self.literals[-1])

    def columns(self) -> dict[str, Column] | None:
        """None where a value needs the exact path."""
        texts = [with_entities_read(arrays.slices(self.data, *span)) for span in self.spans]
        if any(text is None for text in texts):
            return None
        holes, always = _holes_by_name(self.literals)
        columns: dict[str, Column] = {}
        for name, hole in holes.items():
            text = arrays.strings([None] * len(self.spans[0][0])) if hole is None else texts[hole]
            if len(data := arrays.text_bytes(text)[1]) and data.min() == ord(" "):
                text = pc.ascii_trim(text, " ")
            offsets = arrays.text_bytes(text)[0]
            if offsets[-1] or name in always:
                columns[name] = Written(arrays.nullify(text, offsets[1:] == offsets[:-1]))
            if not always and (offsets[1:] == offsets[:-1]).any():
                return None  # a record with nothing in it is no row
        return columns


def find_run(window: bytes, parent_tag: bytes, least_bytes: int) -> Run | None:
    """`window` starts with a record. The run is all the whole records in it up to their parent's end, or nothing."""
    template = _template(window[:_FIRST_RECORD_BYTES])
    if template is None:
        return None
    literals, separator, anchors = template
    parent_end = window.find(b"</" + parent_tag) if parent_tag else -1
    joint = window.rfind(literals[-1] + separator + literals[0], 0, len(window) if parent_end < 0 else parent_end)
    if joint < least_bytes:
        return None
    data = window[: joint + len(literals[-1])]
    spans = find_values(data, literals, separator, anchors)
    return None if spans is None else Run(data, literals, separator, spans)


def _template(data: bytes) -> tuple[tuple[bytes, ...], bytes, bytes] | None:
    """The literals of the first record, the space after it, and the bytes that no value may hold."""
    edges, anchors, depth, at = [0], set(b"<"), 0, 0
    while tag := _TAG.match(data, at):
        for value in _ATTRIBUTE_VALUE.finditer(data, *tag.span(2)):
            edges += [value.start() + 1, value.end() - 1]
            anchors.add(value[0][0])
        depth += -1 if tag[1] else 0 if tag[3] else 1
        at = tag.end()
        if not tag[1] and not tag[3] and data.startswith(b"</", at):
            edges += tag.span(4)
        elif tag[4].strip(b" \t\r\n"):
            return None  # text beside elements
        if not depth:
            edges.append(tag.start(4))
            literals = tuple(data[start:end] for start, end in zip(edges[0::2], edges[1::2], strict=True))
            usable = len(literals) > 1 and _holes_by_name(literals)[0]
            return (literals, tag[4], bytes(anchors)) if usable else None
    return None


@functools.lru_cache(maxsize=16)
def _holes_by_name(literals: tuple[bytes, ...]) -> tuple[dict[str, int | None], set[str]]:
    """The exact path names the columns, from a record in which each value is its own number. A record with no values
    shows which of them exist even then."""
    numbered = b"".join(b"%b%d" % (literal, hole) for hole, literal in enumerate(literals[:-1])) + literals[-1]
    holes = {name: None if hole is None else int(hole) for name, hole in _fields(numbered).items()}
    return holes, set(_fields(b"".join(literals)))


def _fields(record: bytes) -> Fields:
    parser = Parser("A record", Choice(()))
    try:
        parser.feed(record, final=True)
    except ExpatError:
        return {}
    return parser.records[0].fields if parser.records else {}
