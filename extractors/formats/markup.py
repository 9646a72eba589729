"""Values cut straight out of XML text, which the fast paths for XML and for workbooks share."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from extractors.table import arrays
from extractors.table.arrays import Bytes, Ints

_ENTITIES = {b"&lt;": "<", b"&gt;": ">", b"&quot;": '"', b"&apos;": "'", b"&amp;": "&"}
_NUMBERED = re.compile(rb"&#(?:([0-9]{1,7})|x([0-9A-Fa-f]{1,6}));")
_NOT_CHARACTERS = "[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]"


def with_entities_read(text: pa.Array, in_attribute: bool = False) -> pa.Array | None:
    """As a parser would give them. None where a value holds anything that only a parser can read or refuse."""
    data = arrays.text_bytes(text)[1]
    if not len(data):
        return text
    if not are_characters(text) or ((data == ord("]")).any() and pc.any(pc.match_substring(text, "]]>")).as_py()):
        return None
    if (lowest := data.min()) < ord(" "):
        if (data == ord("\r")).any():
            text = pc.replace_substring(pc.replace_substring(text, "\r\n", "\n"), "\r", "\n")
        if in_attribute:
            text = arrays.with_bytes(text, np.maximum(arrays.text_bytes(text)[1], ord(" ")))
    return text if lowest > ord("&") else _without_references(text)


def are_characters(text: pa.Array) -> bool:
    """Whether the values are UTF-8, and hold only what XML may."""
    data = arrays.text_bytes(text)[1]
    lowest, highest = data.min(initial=255), data.max(initial=0)
    if highest > 127:
        try:
            text.validate(full=True)
        except pa.ArrowInvalid:
            return False
    has_controls = lowest < ord(" ") and (data[data < ord(" ")] != ord("\n")).any()
    return not ((has_controls or highest >= 0xEF) and pc.any(pc.match_substring_regex(text, _NOT_CHARACTERS)).as_py())


def spliced(data: bytes | Bytes, starts: Ints, ends: Ints, pieces: pa.Array) -> tuple[Bytes, Ints]:
    """`data` with each of these spans replaced by a piece, and how much it has grown after 0, 1, 2... of them."""
    kept = arrays.slices(data, np.append(0, ends), np.append(starts, len(data)))
    joined = pc.binary_join_element_wise(kept, pa.concat_arrays([pieces, arrays.strings([""])]), arrays.text_scalar(""))
    return arrays.text_bytes(joined)[1], np.append(
        0, np.cumsum(np.diff(arrays.text_bytes(pieces)[0]) - (ends - starts))
    )


def _without_references(text: pa.Array) -> pa.Array | None:
    offsets, data = arrays.text_bytes(text)
    if not len(starts := np.flatnonzero(data == ord("&"))):
        return text
    semicolons = np.append(np.flatnonzero(data == ord(";")), len(data))
    ends = semicolons[np.searchsorted(semicolons, starts)] + 1
    if (ends > offsets[np.searchsorted(offsets, starts, side="right")]).any() or (ends[:-1] > starts[1:]).any():
        return None
    distinct = pc.dictionary_encode(arrays.slices(data, starts, ends).view(pa.binary()))
    characters = [_character(reference) for reference in distinct.dictionary.to_pylist()]
    if None in characters:
        return None
    plain, growth = spliced(data, starts, ends, arrays.strings(characters).take(distinct.indices))
    moved = offsets + growth[np.searchsorted(ends, offsets, side="right")]
    return arrays.from_offsets(moved.astype(np.int32), plain, arrays.validity(text) if text.null_count else None)


def _character(reference: bytes) -> str | None:
    if not (numbered := _NUMBERED.fullmatch(reference)):
        return _ENTITIES.get(reference)
    code = int(numbered[1]) if numbered[1] else int(numbered[2], 16)
    return None if code > 0x10FFFF or 0xD800 <= code <= 0xDFFF or re.match(_NOT_CHARACTERS, chr(code)) else chr(code)
