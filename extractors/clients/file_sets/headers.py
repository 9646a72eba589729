"""Knowing a small text file by its start, so that files which start alike are examined once and parsed together."""

import codecs
import re
from collections.abc import Callable, Hashable
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache, partial

import msgspec

from extractors.errors import ExtractionError
from extractors.formats.blocks import Block
from extractors.formats.delimited import reader as delimited
from extractors.formats.delimited.dialect import alike_digits
from extractors.formats.files import delimited_layout, read_unpacked
from extractors.formats.json import records
from extractors.formats.options import SUFFIX_FORMATS, TEXT_SUFFIXES, FormatOptions
from extractors.formats.stream import Stream
from extractors.table.batch import Batch
from extractors.table.flatten import to_batch

_MOST_HEADERS = 100
_BYTES_PER_CELL = 10
_MOST_TRIES = 16  # for files whose first lines are alike
_ITEMS = msgspec.json.Decoder(list[msgspec.Raw])
_ITEM = msgspec.json.Decoder(msgspec.Raw)
_INNER_RECORDS = re.compile(rb"\[\s*[\]{]")
_JSON_KEY = re.compile(rb'"([^"]*)"\s*:\s*(\{?)')


@dataclass(frozen=True, eq=False)
class Header:
    above: re.Pattern[bytes]
    """Matches all that comes before the first record."""
    parse: Callable[[Block], Batch]
    names: frozenset[str]
    description: str
    units: frozenset[tuple[str, str]] = frozenset()
    data_line: int = 1
    skipped_lines: int = 0
    is_list: bool = False
    """The records are the items of a JSON list, or each file is one, and they are not lines."""
    weight: float = 1
    """Above 1 for short cells, since an empty one takes as much memory as a full one."""


class Headers:
    def __init__(self) -> None:
        self._known: dict[Hashable, list[Header | None]] = {}
        self._last_table: tuple[Header, str, FormatOptions] | None = None

    def of(self, name: str, data: bytes, options: FormatOptions) -> Header | None:
        suffix = _suffix(name.rpartition("/")[2].lstrip(".").partition(".")[2])
        if (last := self._last_table) and last[1] == suffix and last[2] is options and last[0].above.match(data):
            return last[0]
        header = self._looked_up(name, suffix, data, options)
        self._last_table = (header, suffix, options) if header and header.above.pattern else None
        return header

    def _looked_up(self, name: str, suffix: str, data: bytes, options: FormatOptions) -> Header | None:
        stated = options.file_format or SUFFIX_FORMATS.get(suffix)
        items = json_records(data) if stated == "json" else []
        line = bytes(items[0]) if items else data[: data.find(b"\n") + 1]
        is_json = line.startswith(b"{")
        start = tuple(_JSON_KEY.findall(line)) if is_json else alike_digits(line)
        key = start, data[:1] if items else None, suffix, id(options)
        known = self._known.get(key, [])
        for header in known:
            if header and header.above.match(data):
                return header
        if not line or len(known) >= _MOST_TRIES or len(self._known) >= _MOST_HEADERS:
            return None
        stream = Stream.of_bytes(name, data)
        header = _examined(stream, data, options.model_copy(update={"file_format": stated}), line if items else None)
        self._known[key] = [*known, header]
        return header if header and header.above.match(data) else None


@lru_cache
def _suffix(endings: str) -> str:
    return Stream.of_bytes(f"file.{endings}", b"").suffix


def json_records(data: bytes) -> list[msgspec.Raw]:
    """Empty unless `data` is one JSON list, or one object that cannot be an envelope around a list of records."""
    try:
        if data.startswith(b"["):
            return _ITEMS.decode(data)
        if data.startswith(b"{") and not _INNER_RECORDS.search(data):
            return [_ITEM.decode(data)]
    except (ValueError, RecursionError):
        pass
    return []


def _examined(stream: Stream, data: bytes, options: FormatOptions, first_item: bytes | None) -> Header | None:
    stated = options.file_format
    if options.encoding in (None, "utf-8") and b"\0" not in data:
        with suppress(ExtractionError):
            if first_item:
                is_plain = first_item.startswith(b"{") and not options.records_path
                header = _of_json(Block(stream.name, first_item), is_list=True) if is_plain else None
                return header if header and header.names <= _names_alone(stream.name, data, options) else None
            if stated == "jsonl" and data.startswith(b"{") and not options.records_path:
                return _of_json(Block(stream.name, data[: data.find(b"\n") + 1]), is_list=False)
            if stated == "csv" or (not stated and stream.suffix in TEXT_SUFFIXES):
                return _of_table(stream.name, data, options)
    return None


def _names_alone(name: str, data: bytes, options: FormatOptions) -> set[str]:
    return {
        column for chunk in read_unpacked(Stream.of_bytes(name, data), options) for column in to_batch(chunk).columns
    }


def _of_json(first_record: Block, is_list: bool) -> Header | None:
    parse = partial(records.parse, in_list=is_list)
    if (first := parse(first_record)).rows != 1:
        return None
    return Header(
        re.compile(b""), parse, frozenset(first.columns), "JSON" if is_list else "JSON Lines", is_list=is_list
    )


def _of_table(name: str, data: bytes, options: FormatOptions) -> Header | None:
    """A preamble may differ in its digits, as a date or a serial number does. The names and units may not."""
    text = data.removeprefix(codecs.BOM_UTF8)
    layout = None if text.lstrip()[:1] in b"{[<" else delimited_layout(Stream.of_bytes(name, text), options)
    if not (layout and layout.is_table and layout.heading.written) or layout.heading.zone:
        return None
    heading, lines = layout.heading, text[: layout.data_offset].splitlines(keepends=True)
    start = len(lines) - len(heading.written)
    if start < 0 or not all(cell.encode() in lines[start] for cell in heading.written[0]):
        return None
    preamble = rb"[0-9]++".join(map(re.escape, re.split(rb"[0-9]+", b"".join(lines[:start]))))
    above = re.compile(b"(?:%b)?%b%b(?!\\Z)" % (codecs.BOM_UTF8, preamble, re.escape(b"".join(lines[start:]))))
    parse = partial(delimited.parse, layout=layout)
    names, units = frozenset(heading.names), frozenset(heading.units.items())
    weight = max(_BYTES_PER_CELL * text.count(ord(layout.dialect.delimiter)) / len(text), 1)
    return Header(above, parse, names, str(layout), units, layout.data_line, layout.skipped_lines, weight=weight)
