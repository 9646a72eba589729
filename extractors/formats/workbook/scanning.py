"""The fast path for .xlsx: array arithmetic on the tags that spreadsheet programs write.

A block with any other tag or spelling is left to the exact path.
"""

import re
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from extractors.formats.markup import with_entities_read
from extractors.formats.workbook.cells import BOOLEAN, ERROR, NUMBER, TEXT, UNSAVED, Cells, shared_strings
from extractors.table import arrays
from extractors.table.arrays import Bytes, Ints

SHARED = UNSAVED + 1
"""The kind of a cell whose text is its index among the shared strings."""

_KINDS = {"s": SHARED, "str": TEXT, "inlineStr": TEXT, "d": TEXT, "b": BOOLEAN, "e": ERROR}
_ESCAPE = re.compile(r"(?:_x[0-9A-Fa-f]{4}_)+")
_ATTRIBUTES = re.compile(r'"((?: [a-z]+="\w*")*) ?/?>\s*')
_KEEP_SPACE = b'<t xml:space="preserve">'
_PADDING = bytes(32)

_OTHER, _ROW, _CELL, _FORMULA, _VALUE, _TEXT, _SPACED_TEXT, _NO_VALUE, _ITEM, _PLAIN = range(10)
_TAGS = {
    _ROW: [b"<ro"],
    _CELL: [b"<c "],
    _FORMULA: [b"<f>", b"<f ", b"<f/"],
    _VALUE: [b"<v>"],
    _TEXT: [b"<t>"],
    _SPACED_TEXT: [b"<t "],
    _NO_VALUE: [b"<v/", b"<v "],
    _ITEM: [b"<si"],
    _PLAIN: [b"</r", b"</c", b"</f", b"</v", b"</t", b"</i", b"</s", b"<is"],
}
_TAG_OF_PAIR = np.zeros(1 << 16, np.uint8)
for _tag, _spellings in _TAGS.items():
    _TAG_OF_PAIR[[int.from_bytes(spelling[1:], "little") for spelling in _spellings]] = _tag


@dataclass(frozen=True)
class Lookups:
    """What cells refer to by number."""

    strings: pa.Array
    styles: bytes
    """The kind that each style gives a number."""
    zero_is_unsaved: bool = False

    def kind(self, cell_type: str | None, style: str | None) -> int:
        index = int(style or 0)
        return _KINDS.get(cell_type or "n") or (self.styles[index] if 0 <= index < len(self.styles) else NUMBER)

    def resolved(self, cells: Cells) -> Cells:
        """With shared strings in place of their indexes, and no blank cells."""
        kinds, text = cells.kinds, cells.text
        if (shared := kinds == SHARED).any():
            indexes = arrays.keep(text, shared).cast(pa.int32())
            places = np.arange(len(cells), dtype=np.int32)
            places[shared] = np.arange(len(cells), len(cells) + len(indexes))
            text = pa.concat_arrays([text, shared_strings(self.strings, indexes)]).take(arrays.from_numpy(places))
            kinds = np.where(shared, TEXT, kinds).astype(np.uint8)
        offsets, data = arrays.text_bytes(text)
        blank = offsets[1:] == offsets[:-1]
        if len(data) and (data.take(offsets[:-1], mode="clip") - np.uint8(33) > 94).any():
            blank |= arrays.to_mask(pc.utf8_is_space(text))
        return Cells(cells.rows, cells.columns, kinds, text).filter(~blank | (kinds == UNSAVED))


def unescaped(text: str) -> str:
    """Workbooks spell control characters as `_x000D_`."""
    return _ESCAPE.sub(_escaped_characters, text) if "_x" in text else text


def scan_rows(block: bytes, lookups: Lookups) -> Cells | None:
    tags = _Tags(block)
    rows, cells = np.flatnonzero(tags.kinds == _ROW), np.flatnonzero(tags.kinds == _CELL)
    if not tags.are_known or not len(rows) or not len(cells) or rows[0] or cells[-1] + 1 == len(tags.kinds):
        return None
    row_starts, starts = tags.starts[rows], tags.starts[cells]
    if not tags.stands_at(b'<row r="', row_starts) or not tags.stands_at(b'<c r="', starts):
        return None
    numbers, digits = _row_numbers(tags.bytes, row_starts + 8)
    columns, ends = _column_numbers(tags.bytes, starts + 6)
    per_row = np.diff(np.searchsorted(cells, rows), append=len(cells))
    digit_bits = (np.uint64(1) << (digits * 8).astype(np.uint64)) - np.uint64(1)
    other_row = (tags.words[ends] ^ np.repeat(tags.words[row_starts + 8], per_row)) & np.repeat(digit_bits, per_row)
    ends += np.repeat(digits, per_row)
    following = tags.starts[cells + 1]
    if not digits.all() or other_row.any() or not columns.all() or (ends > following).any():
        return None
    kinds = _kinds(arrays.slices(tags.data, ends, following), lookups)
    values, text = tags.texts()
    if kinds is None or text is None:
        return None
    # Most often each cell has one value, which directly follows it.
    direct = len(values) == len(cells) and bool((values[:-1] < cells[1:]).all() and (values > cells).all())
    owners = np.arange(len(cells)) if direct else np.searchsorted(cells, values) - 1
    if len(owners) and (owners[0] < 0 or not np.diff(owners).all()):
        return None
    if (kinds[owners[tags.kinds[values] != _VALUE]] != TEXT).any():
        return None
    if not direct:
        places, filled = np.zeros(len(cells), np.int64), np.zeros(len(cells), np.bool_)
        places[owners], filled[owners] = np.arange(len(owners)), True
        text = text.take(arrays.from_numpy(places, filled))
    if len(formulas := np.flatnonzero(tags.kinds == _FORMULA)):
        text = _mark_unsaved(tags, cells, formulas, kinds, text, lookups)
    found = Cells(np.repeat(numbers, per_row), columns, kinds, text)
    offsets, data = arrays.text_bytes(text)
    filled = offsets[1:] > offsets[:-1]
    if len(data) and data.min() <= ord(" "):
        padded = (data.take(offsets[:-1], mode="clip") <= ord(" ")) | (data.take(offsets[1:] - 1, mode="clip") <= 32)
        if (padded & filled & (kinds != TEXT)).any():
            return None
    return found.filter(filled | (kinds == UNSAVED))


def scan_strings(block: bytes) -> pa.Array | None:
    tags = _Tags(block)
    values, text = tags.texts()
    items = np.flatnonzero(tags.kinds == _ITEM)
    return text if tags.are_known and np.array_equal(items + 1, values) else None


class _Tags:
    def __init__(self, block: bytes) -> None:
        self.data = block + _PADDING
        self.bytes = np.frombuffer(self.data, np.uint8)
        self.words = np.ndarray((len(self.data) - 7,), "<u8", self.data, strides=(1,))
        self.starts = np.flatnonzero(self.bytes == ord("<"))
        pairs = np.ndarray((len(self.data) - 2,), "<u2", self.data, offset=1, strides=(1,))
        self.kinds = _TAG_OF_PAIR.take(pairs[self.starts])
        self.are_known = bool(self.kinds.all()) and self.stands_at(b"<v />", self._spaced_no_values())

    def stands_at(self, literal: bytes, starts: Ints) -> bool:
        for offset in range(0, len(literal), 8):
            part = literal[offset : offset + 8]
            if ((self.words[starts + offset] & (1 << 8 * len(part)) - 1) != int.from_bytes(part, "little")).any():
                return False
        return True

    def texts(self) -> tuple[Ints, pa.Array | None]:
        """The tags that hold a value, and those values unless one needs the exact path."""
        values = np.flatnonzero(self.kinds[:-1] - np.uint8(_VALUE) <= _SPACED_TEXT - _VALUE)
        starts, spaced = self.starts[values], self.kinds[values] == _SPACED_TEXT
        if not self.stands_at(_KEEP_SPACE, starts[spaced]):
            return values, None
        starts += np.where(spaced, len(_KEEP_SPACE), 3)
        text = with_entities_read(arrays.slices(self.data, starts, self.starts[values + 1]))
        if text is not None and (arrays.text_bytes(text)[1] == ord("_")).any():
            escaped = pc.match_substring(text, "_x")
            plain = arrays.strings([unescaped(value) for value in text.filter(escaped).to_pylist()])
            text = pc.replace_with_mask(text, escaped, plain) if len(plain) else text
        return values, text

    def _spaced_no_values(self) -> Ints:
        starts = self.starts[self.kinds == _NO_VALUE]
        return np.compress(self.bytes[starts + 2] == ord(" "), starts)


def _row_numbers(data: Bytes, starts: Ints) -> tuple[Ints, Ints]:
    """Each number, and its count of digits, which is 0 where it is not plain."""
    numbers, digits = np.zeros(len(starts), np.int64), np.zeros(len(starts), np.int64)
    for _ in range(7):
        digit = data[starts + digits] - np.uint8(ord("0"))
        numbers = np.where(digit <= 9, numbers * 10 + digit, numbers)
        digits += digit <= 9
    return numbers, digits * (data[starts + digits] == ord('"'))


def _column_numbers(data: Bytes, starts: Ints) -> tuple[Ints, Ints]:
    """Each number, or 0 where there are no letters, and where its letters end."""
    numbers, ends = np.zeros(len(starts), np.int64), starts
    for _ in range(3):
        letter = data[ends] - np.uint8(ord("A"))
        if not (is_letter := letter < 26).any():
            break
        numbers, ends = np.where(is_letter, numbers * 26 + letter + 1, numbers), ends + is_letter
    return numbers, ends


def _kinds(attributes: pa.Array, lookups: Lookups) -> NDArray[np.uint8] | None:
    """From the rest of each cell's tag, after its address. Few of those differ."""
    distinct, kinds = pc.dictionary_encode(attributes.view(pa.binary())), []
    for rest in distinct.dictionary.to_pylist():
        if not (match := _ATTRIBUTES.fullmatch(rest.decode("latin-1"))):
            return None
        found = dict(re.findall(r'(\w+)="(\w*)"', match[1]))
        kinds.append(lookups.kind(found.get("t"), found.get("s")))
    return np.array(kinds, np.uint8).take(arrays.to_numpy(distinct.indices, np.int32))


def _mark_unsaved(tags: _Tags, cells: Ints, formulas: Ints, kinds: Bytes, text: pa.Array, lookups: Lookups) -> pa.Array:
    """Changes `kinds`, and gives `text` with nothing in those cells."""
    is_formula, has_value = np.zeros(len(cells), np.bool_), arrays.validity(text).copy()
    is_formula[np.searchsorted(cells, formulas) - 1] = True
    has_value[np.searchsorted(cells, np.flatnonzero(tags.kinds == _NO_VALUE)) - 1] = True
    lacking = ~has_value | (np.diff(arrays.text_bytes(text)[0]) == 0) & (kinds != TEXT)
    if lookups.zero_is_unsaved:
        lacking |= arrays.to_mask(pc.equal(text, arrays.text_scalar("0")))
    kinds[unsaved := is_formula & lacking] = UNSAVED
    return pc.if_else(arrays.from_numpy(unsaved), arrays.text_scalar(""), text) if unsaved.any() else text


def _escaped_characters(match: re.Match[str]) -> str:
    return bytes.fromhex(re.sub("_x?", "", match[0])).decode("utf-16-be", errors="replace")
