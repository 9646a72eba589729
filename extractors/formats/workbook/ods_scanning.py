"""The fast path for .ods: rows whose cells hold numbers, dates and single lines of text."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from extractors import limits
from extractors.formats.markup import with_entities_read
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
    if len(levels) != len(_NAMES) or tags.was_stopped or tags.ends[tags.count - 1] != len(block):
        return None
    rows, cells, paragraphs = levels
    if not all(_are_named(tags, *pair) for pair in zip(levels, _NAMES, strict=True)) or 0 in np.diff(
        paragraphs.parents
    ):
        return None
    attributes = _Attributes(block, tags, cells)
    types, repeats = attributes.text("office:value-type"), attributes.text("table:number-columns-repeated")
    untyped = attributes.has("table:formula") & ~arrays.validity(types)
    if (
        not {*pc.unique(types).to_pylist(), *pc.unique(attributes.text("calcext:value-type")).to_pylist()}
        <= {*_TYPES, None}
        or (untyped | attributes.has("office:string-value")).any()
        or not arrays.matches(repeats.drop_null(), "[1-9][0-9]{0,4}").all()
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
    times = np.where(arrays.validity(repeats), arrays.to_numpy(repeats.cast(pa.int64())), 1)
    before = np.cumsum(times) - times
    columns = before - before[np.searchsorted(cells.parents, cells.parents)] + 1
    filled = np.flatnonzero((starts < ends) & ~arrays.to_mask(pc.utf8_is_space(text)))
    if times[filled].sum() > _MOST_REPEATS * len(filled) or (columns + times)[filled].max(initial=0) > limits.COLUMNS:
        return None
    each = np.repeat(filled, times[filled])
    later = np.arange(len(each)) - np.repeat(np.cumsum(times[filled]) - times[filled], times[filled])
    return Scanned(
        Cells(cells.parents[each], columns[each] + later, kinds[each], arrays.take(text, each)), len(rows.tags)
    )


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

    def text(self, name: str) -> pa.Array:
        members = self.has(name)
        return arrays.scatter(arrays.slices(self._data, *self.spans(name, members)), members)
