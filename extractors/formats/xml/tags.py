"""The elements of a stretch of XML as arrays, as far as it is valid and has only tags, attributes and plain text."""

import functools
import re
from itertools import takewhile
from typing import NamedTuple
from xml.parsers import expat

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from extractors.formats.spans import is_any
from extractors.table import arrays
from extractors.table.arrays import Bytes, Ints, Mask

_OPEN, _CLOSE = b"<>"
_SPACE = b" \t\r\n"
_TAG = re.compile(rb"""<(/?)([^\s<>/!?]+)((?:\s+[^\s<>=]+\s*=\s*(?:""|''))*)[ \t\r\n]*(/?)>""")
_ATTRIBUTE = re.compile(rb"([^\s=]+)\s*=\s*..")
_FIRST_QUOTE = re.compile(rb"""=\s*(["'])[^<>]*>""")
_MOST_SPELLINGS = 1 << 14
_DEEPEST = 32


class Tag(NamedTuple):
    """A tag's spelling, without the values of its attributes."""

    name: str
    attributes: tuple[str, ...]
    step: int
    """1 for a start tag, -1 for an end tag, and 0 for an empty element."""


class Level(NamedTuple):
    """The elements at one depth."""

    tags: Ints
    """The number of each one's start tag."""
    parents: Ints
    """Each one's place in the level above."""


class Tags:
    """Up to `count`, they make whole elements with nothing but space between them."""

    def __init__(self, data: bytes) -> None:
        values = np.frombuffer(data, np.uint8)
        self.starts, self.ends = _tag_spans(values)
        first_quote = _FIRST_QUOTE.search(data, 0, 1 << 16) if b"=" in data else None
        quote = first_quote[1][0] if first_quote else ord('"')
        distinct = pc.dictionary_encode(self._spellings(values, quote).view(pa.binary()))
        parsed = [_parsed(spelling, quote) for spelling in distinct.dictionary[:_MOST_SPELLINGS].to_pylist()]
        self.spellings = [tag for tag in takewhile(bool, parsed) if tag]
        self.kinds: Ints = arrays.to_numpy(distinct.indices, np.int32)
        self.count = _first(self.kinds >= len(self.spellings))  # they are numbered as they first appear
        self.kinds = self.kinds[: self.count]
        self._steps = self.of_each([tag.step for tag in self.spellings], np.int8)
        self._depths = np.cumsum(self._steps, dtype=np.int32) - (self._steps > 0)
        self.is_leaf = np.append((self._steps[:-1] > 0) & (self._steps[1:] < 0), False)
        """A start tag with only text before its end tag."""
        self.was_stopped = False
        """By something other than the end of the data."""
        self.stop_before(min(_first((self._depths < 0) | (self._depths > _DEEPEST)), self._first_stray_text(values)))
        if (mismatch := self._first_mismatch()) < self.count:
            self.stop_before(mismatch)

    def of_each(self, by_spelling: list[int], dtype: type = np.int32) -> Ints:
        return np.array(by_spelling, dtype).take(self.kinds)

    def is_empty(self, tags: Ints) -> Mask:
        """Whether each is an element of one tag."""
        return np.logical_not(self._steps[tags])

    def stop_before(self, tag: int) -> None:
        """Keeps the outermost elements that have ended by then."""
        self.was_stopped |= tag < len(self.starts)
        ends = np.flatnonzero((self._depths[:tag] == 0) & (self._steps[:tag] <= 0))
        self.count = int(ends[-1]) + 1 if len(ends) else 0

    def levels(self, most: int = _DEEPEST + 1) -> list[Level]:
        starts = np.flatnonzero(self._steps[: self.count] >= 0)
        depths = self._depths[starts]
        levels = [Level(starts[depths == 0], starts[:0])]
        for depth in range(1, min(int(depths.max(initial=0)) + 1, most)):
            here = depths == depth
            levels.append(Level(starts[here], np.cumsum(depths == depth - 1)[here] - 1))
        return levels

    def element_ends(self, depth: int) -> Ints:
        """The offset after each element of a level."""
        return self.ends.take(np.flatnonzero((self._depths[: self.count] == depth) & (self._steps[: self.count] <= 0)))

    def _spellings(self, values: Bytes, quote: int) -> pa.Array:
        """Also notes the attributes' values. A quote that is misjudged here spoils its tag's spelling."""
        quotes = np.flatnonzero(values[: self.ends[-1] if len(self.ends) else 0] == quote)
        owners = np.searchsorted(self.starts, quotes) - 1
        inside = quotes < self.ends[owners]
        quotes, owners = quotes[inside], owners[inside]
        pairs = _first(owners[0:-1:2] != owners[1::2])
        self.value_starts, self.value_ends = quotes[0 : 2 * pairs : 2] + 1, quotes[1 : 2 * pairs : 2]
        self.value_tags = owners[0 : 2 * pairs : 2]
        if 2 * pairs < len(quotes):
            self.starts, self.ends = self.starts[: owners[2 * pairs]], self.ends[: owners[2 * pairs]]
        if not (pairs := int(np.searchsorted(self.value_tags, len(self.starts)))):
            return arrays.slices(values, self.starts, self.ends)
        cuts = ((self.starts, self.value_ends[:pairs]), (self.ends, self.value_starts[:pairs]))
        offsets, rest = arrays.text_bytes(
            arrays.slices(values, *(np.sort(np.append(*cut), kind="stable") for cut in cuts))
        )
        pieces = np.cumsum(np.bincount(self.value_tags[:pairs], minlength=len(self.starts)) + 1)
        return arrays.from_offsets(offsets[np.append(0, pieces)], rest)

    def _first_stray_text(self, values: Bytes) -> int:
        """The first tag after text that stands beside elements."""
        last = max(self.count - 1, 0)
        gaps = np.flatnonzero((self.ends[:last] < self.starts[1 : self.count]) & ~self.is_leaf[:last])
        offsets, text = arrays.text_bytes(arrays.slices(values, self.ends[gaps], self.starts[gaps + 1]))
        if (stray := _first(~is_any(text, _SPACE))) == len(text):
            return self.count
        return int(gaps[np.searchsorted(offsets, stray, side="right") - 1]) + 1

    def _first_mismatch(self) -> int:
        numbers: dict[str, int] = {}
        names = self.of_each([numbers.setdefault(tag.name, len(numbers)) for tag in self.spellings])
        paired = np.flatnonzero(self._steps[: self.count])
        paired = paired[np.argsort(self._depths[paired].astype(np.uint8), kind="stable")]
        ends = paired[1::2]
        return int(ends[names[paired[0::2]] != names[ends]].min(initial=self.count))


def _tag_spans(values: Bytes) -> tuple[Ints, Ints]:
    starts, ends = np.flatnonzero(values == _OPEN), np.flatnonzero(values == _CLOSE) + 1
    starts = starts[: np.searchsorted(starts, ends[-1]) if len(ends) else 0]
    if len(ends) != len(starts) or (ends <= starts).any() or (ends[:-1] > starts[1:]).any():
        ends = ends[np.searchsorted(ends, starts, side="right")]
        count = _first(np.append(ends[:-1] > starts[1:], False))
        return starts[:count], ends[:count]
    return starts, ends


def _first(mask: Mask) -> int:
    """The length, if none is true."""
    return int(mask.argmax()) if mask.any() else len(mask)


@functools.lru_cache(maxsize=_MOST_SPELLINGS)
def _parsed(spelling: bytes, quote: int) -> Tag | None:
    found = _TAG.fullmatch(spelling) if len(spelling) < _MOST_SPELLINGS else None
    if not found or (found[1] and (found[3] or found[4])) or set(spelling) & set(b"\"'") - {quote}:
        return None
    try:
        whole = b"<%b/>" % found[2] if found[1] else spelling if found[4] else b"%b</%b>" % (spelling, found[2])
        expat.ParserCreate("utf-8").Parse(whole, True)
    except expat.ExpatError:
        return None
    attributes = tuple(name.decode() for name in _ATTRIBUTE.findall(found[3]))
    return Tag(found[2].decode(), attributes, -1 if found[1] else 0 if found[4] else 1)
