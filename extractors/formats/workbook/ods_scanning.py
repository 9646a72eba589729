"""The fast path for .ods: rows whose cells hold numbers, dates and single lines of text."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from extractors import limits
from extractors.formats.markup import with_entities_read
from extractors.formats.workbook.binary import places_within
from extractors.formats.workbook.cells import BOOLEAN, NUMBER, TEXT, Cells
from extractors.formats.xml.tags import Level, Tags
from extractors.table import arrays
from extractors.table.arrays import Ints, Mask

_NAMES = (["table:table-row"], ["table:table-cell", "table:covered-table-cell"], ["text:p"])
_TYPES = {
    **dict.fromkeys(["float", "percentage", "currency"], (NUMBER, "office:value")),
    "boolean": (BOOLEAN, "office:boolean-value"),
    "date": (TEXT, "office:date-value"),
    "string": (TEXT, None),
}
_MOST_REPEATS = 4  # for each cell that is spelled out; more must count against the limit


class Scanned(NamedTuple):
    cells: Cells
    """Their rows count from 0."""
    rows: int


def scan_rows(block: bytes) -> Scanned | None:
    """None where anything in the rows needs the exact path."""
    tags = Tags(block)
    levels = tags.levels()
    if any(name.startswith("xmlns") for tag in tags.spellings for name in tag.attributes):
        return None
    if len(levels) != len(_NAMES) or tags.was_stopped or tags.ends[tags.count - 1] != len(block):
        return None
    rows, cells, paragraphs = levels
    if not all(_are_named(tags, *pair) for pair in zip(levels, _NAMES, strict=True)) or 0 in np.diff(
        paragraphs.parents
    ):
        return None
    attributes = _Attributes(block, tags, cells)
    types, times = attributes.text("office:value-type"), attributes.count("table:number-columns-repeated")
    heights = _Attributes(block, tags, rows).count("table:number-rows-repeated")
    untyped = attributes.has("table:formula") & ~arrays.validity(types)
    if (
        not {*pc.unique(types).to_pylist(), *pc.unique(attributes.text("calcext:value-type")).to_pylist()}
        <= {*_TYPES, None}
        or (untyped | attributes.has("office:string-value")).any()
        or times is None
        or heights is None
    ):
        return None
    kinds = np.full(len(types), TEXT, np.uint8)
    starts, ends = tags.starts[cells.tags], tags.starts[cells.tags]
    with_text = tags.is_leaf[paragraphs.tags]
    starts[paragraphs.parents[with_text]] = tags.ends[paragraphs.tags[with_text]]
    ends[paragraphs.parents[with_text]] = tags.starts[paragraphs.tags[with_text] + 1]
    for name in pc.unique(types.drop_null()).to_pylist():
        kind, attribute = _TYPES[name]
        if attribute:
            members = arrays.to_mask(pc.equal(types, arrays.text_scalar(name)))
            if (members & ~attributes.has(attribute)).any():
                return None
            kinds[members] = kind
            starts[members], ends[members] = attributes.spans(attribute, members)
    if (text := with_entities_read(arrays.slices(block, starts, ends))) is None:
        return None
    before = np.cumsum(times) - times
    columns = before - before[np.searchsorted(cells.parents, cells.parents)] + 1
    filled = np.flatnonzero((starts < ends) & ~arrays.to_mask(pc.utf8_is_space(text)))
    if times[filled].sum() > _MOST_REPEATS * len(filled) or (columns + times)[filled].max(initial=0) > limits.COLUMNS:
        return None
    each = np.repeat(filled, times[filled])
    if heights[owners := cells.parents[each]].max(initial=1) > 1:
        return None
    tops, columns = np.cumsum(heights) - heights, columns[each] + places_within(times[filled])
    return Scanned(Cells(tops[owners], columns, kinds[each], arrays.take(text, each)), int(heights.sum()))


def _are_named(tags: Tags, level: Level, names: list[str]) -> bool:
    return bool(tags.of_each([tag.name in names for tag in tags.spellings], np.bool_)[level.tags].all())


class _Attributes:
    """Those of a level's elements."""

    def __init__(self, data: bytes, tags: Tags, level: Level) -> None:
        self._data, self._tags, self._spellings = data, tags, tags.kinds[level.tags]
        self._firsts = np.searchsorted(tags.value_tags, level.tags)

    def has(self, name: str) -> Mask:
        return np.array([name in tag.attributes for tag in self._tags.spellings]).take(self._spellings)

    def spans(self, name: str, members: Mask) -> tuple[Ints, Ints]:
        places = np.array([(*tag.attributes, name).index(name) for tag in self._tags.spellings])
        numbers = self._firsts[members] + places[self._spellings[members]]
        return self._tags.value_starts[numbers], self._tags.value_ends[numbers]

    def count(self, name: str) -> Ints | None:
        """1 where there is none. None unless each is a plain number."""
        members, counts = self.has(name), np.ones(len(self._spellings), np.int64)
        text = arrays.slices(self._data, *self.spans(name, members))
        if not arrays.matches(text, "[1-9][0-9]{0,6}").all():
            return None
        counts[members] = arrays.to_numpy(text.cast(pa.int64()))
        return counts

    def text(self, name: str) -> pa.Array:
        members = self.has(name)
        return arrays.scatter(arrays.slices(self._data, *self.spans(name, members)), members)
