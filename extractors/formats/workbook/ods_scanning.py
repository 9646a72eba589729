"""The fast path for .ods: rows whose cells hold numbers, dates, times of day and single lines of text.

With their values cut out, the cells of a sheet have only a few spellings, and each of those is parsed once.
"""

import functools
import re
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from extractors import limits
from extractors.formats.markup import with_entities_read
from extractors.formats.workbook.binary import at_every_byte, places_within
from extractors.formats.workbook.cells import BOOLEAN, NUMBER, TEXT, TIME, Cells
from extractors.formats.workbook.ods_content import NAMESPACES
from extractors.table import arrays
from extractors.table.arrays import Ints

_TYPES: dict[str | None, tuple[int, str | None]] = {
    "float": (NUMBER, "office:value"),
    "percentage": (NUMBER, "office:value"),
    "currency": (NUMBER, "office:value"),
    "boolean": (BOOLEAN, "office:boolean-value"),
    "date": (TEXT, "office:date-value"),
    "time": (TIME, "office:time-value"),
    "string": (TEXT, None),
    None: (TEXT, None),
}
_CUT_OUT = ("value", "rmula")
"""How the names end of the attributes whose values are no part of a spelling."""
_PARAGRAPH = b"<text:p>"
_ATTRIBUTE = re.compile(r'([a-z][\w-]*:[a-z][\w-]*)="([^<>&"\0-\x1f]*)"', re.ASCII)
_ATTRIBUTES = rf"(?: {re.sub('[()]', '', _ATTRIBUTE.pattern)})*"
_SPELLING = re.compile(
    rf"(?:<table:table-row(?P<row>{_ATTRIBUTES})>"
    rf"|<(?P<tag>table:(?:covered-)?table-cell)(?P<cell>{_ATTRIBUTES})"
    r"(?: ?/>|>\s*(?:(?P<text><text:p></text:p>)|<text:p/>)?\s*</(?P=tag)>)\s*(?P<end></table:table-row>)?)\s*",
    re.ASCII,
)
_COUNT = re.compile("[1-9][0-9]{0,6}")
_TIME_OF_DAY = r"^PT(?P<hours>[01]?\d|2[0-3])H(?P<minutes>[0-5]?\d)M(?P<seconds>[0-5]?\d(?:\.\d{1,9})?)S$"
_MOST_SPELLINGS = 1 << 12
_MOST_REPEATS = 4  # for each cell that is spelled out; more must count against the limit


class Scanned(NamedTuple):
    cells: Cells
    """Their rows count from 0."""
    rows: int


class _Item(NamedTuple):
    """A row's start tag, or a cell with any end tag of its row."""

    height: int = 0
    width: int = 0
    ends_row: bool = False
    kind: int = TEXT
    value: int = -1
    """Which of its cuts holds that."""
    cuts: int = 0


def scan_rows(block: bytes) -> Scanned | None:
    """None where anything in the rows needs the exact path."""
    spellings, cut_starts, cut_ends = _cut(block := block.lstrip(b" \t\r\n"))
    distinct = pc.dictionary_encode(spellings.view(pa.binary()))
    if not 0 < len(distinct.dictionary) <= _MOST_SPELLINGS:
        return None
    if None in (items := [_parsed(spelling) for spelling in distinct.dictionary.to_pylist()]):
        return None
    codes = arrays.to_numpy(distinct.indices, np.int32).astype(np.int64)
    heights, widths, ends_row, kinds, values, cuts = (field.take(codes) for field in np.array(items, np.int64).T)
    firsts = np.flatnonzero(heights > 0)
    if not np.array_equal(np.append(firsts, len(codes)), np.append(0, np.flatnonzero(ends_row > 0) + 1)):
        return None
    cuts_so_far, widths_so_far = np.cumsum(cuts), np.cumsum(widths)
    if cuts_so_far[-1] != len(cut_starts):
        return None
    own = np.flatnonzero(values >= 0)
    places = (cuts_so_far - cuts + values).take(own)
    if (text := with_entities_read(arrays.slices(block, cut_starts.take(places), cut_ends.take(places)))) is None:
        return None
    owners = np.repeat(np.arange(len(firsts)), np.diff(firsts, append=len(codes))).take(own)
    heights, times = heights[firsts], widths.take(own)
    columns = widths_so_far.take(own) - widths_so_far[firsts].take(owners) - times + 1
    cells = Cells((np.cumsum(heights) - heights).take(owners), columns, kinds.take(own).astype(np.uint8), text)
    filled = (np.diff(arrays.text_bytes(text)[0]) > 0) & ~arrays.to_mask(pc.utf8_is_space(text))
    cells, times = cells.filter(filled), times[filled]
    if (
        times.sum() > _MOST_REPEATS * len(times)
        or (cells.columns + times).max(initial=0) > limits.COLUMNS
        or (heights.take(owners[filled]) > 1).any()
    ):
        return None
    if times.sum() > len(times):
        cells = cells.take(np.repeat(np.arange(len(times)), times))
        cells.columns[:] += places_within(times)
    found = _with_days(cells) if (cells.kinds == TIME).any() else cells
    return None if found is None else Scanned(found, int(heights.sum()))


def _cut(block: bytes) -> tuple[pa.Array, Ints, Ints]:
    """Each item's spelling, and the spans that were cut out. A misjudged span spoils its item's spelling."""
    data = np.frombuffer(bytes(8) + block + b"<" * 8, np.uint8)
    words = at_every_byte(data, "<u8")
    marks = np.flatnonzero((data[8:-7] == ord("<")) | (data[8:-7] == ord('"')))
    ahead = words[8:][marks]
    is_quote, is_text = ahead.astype(np.uint8) == ord('"'), ahead == _word(_PARAGRAPH)
    if (is_text[:-1] & is_quote[1:]).any():  # quotes within text
        kept = ~is_quote | ~is_text[np.maximum.accumulate(np.where(is_quote, 0, np.arange(len(marks))))]
        marks, ahead, is_quote, is_text = marks[kept], ahead[kept], is_quote[kept], is_text[kept]
    quotes = np.flatnonzero(is_quote)[::2]
    behind = words[marks.take(quotes)] >> 16
    is_cut = is_text.copy()
    is_cut[quotes] = np.logical_or.reduce([behind == _word(f"{ending}=".encode()) for ending in _CUT_OUT])
    is_item = (ahead == _word(b"<table:t")) | (ahead == _word(b"<table:c"))
    if marks[0] or not is_item[0]:
        return arrays.strings([]), marks, marks
    events = np.flatnonzero(is_cut | is_item)
    cuts, places = np.flatnonzero(is_cut.take(events)), marks.take(events)
    resumes, at = places.copy(), events.take(cuts)
    places[cuts] += np.where(is_text.take(at), len(_PARAGRAPH), 1)
    resumes[cuts] = marks.take(at + 1)
    offsets, rest = arrays.text_bytes(arrays.slices(block, resumes, np.append(places[1:], len(block))))
    spellings = arrays.from_offsets(offsets.take(np.flatnonzero(np.append(is_item.take(events), True))), rest)
    return spellings, places.take(cuts), resumes.take(cuts)


def _word(text: bytes) -> int:
    return int.from_bytes(text, "little")


@functools.lru_cache(_MOST_SPELLINGS)
def _parsed(spelling: bytes) -> _Item | None:
    if not (found := _SPELLING.fullmatch(spelling.decode("latin-1"))):
        return None
    pairs = _ATTRIBUTE.findall(found["row"] or found["cell"] or "")
    attributes, cut = dict(pairs), [name for name, _ in pairs if name.endswith(_CUT_OUT)]
    count = attributes.get(f"table:number-{'columns' if found['tag'] else 'rows'}-repeated", "1")
    if (
        len(attributes) < len(pairs)
        or not _COUNT.fullmatch(count)
        or any(name.partition(":")[0] not in NAMESPACES for name in attributes)
    ):
        return None
    if not found["tag"]:
        return _Item(height=int(count), cuts=len(cut))
    value_type = attributes.get("office:value-type")
    if (
        not {value_type, attributes.get("calcext:value-type")} <= _TYPES.keys()
        or "office:string-value" in attributes
        or ("table:formula" in attributes and value_type is None)
    ):
        return None
    kind, source = _TYPES[value_type]
    cuts = [*cut, *[None] * bool(found["text"])]
    if source and source not in cuts:
        return None
    return _Item(0, int(count), bool(found["end"]), kind, cuts.index(source) if source in cuts else -1, len(cuts))


def _with_days(cells: Cells) -> Cells | None:
    """Times of day as parts of one, summed as on the exact path."""
    parts = pc.extract_regex(arrays.keep(cells.text, is_time := cells.kinds == TIME), _TIME_OF_DAY)
    if parts.null_count:
        return None
    hours, minutes, seconds = (arrays.to_numpy(part.cast(pa.float64()), np.float64) for part in parts.flatten())
    days = arrays.from_numpy(hours / 24 + minutes / 1440 + seconds / 86400).cast(pa.string())
    return replace(cells, text=pc.replace_with_mask(cells.text, arrays.from_numpy(is_time), days))
