"""Values cut straight out of XML text, which the fast paths for XML and for workbooks share."""

import pyarrow as pa
import pyarrow.compute as pc

from extractors.table import arrays

_ENTITIES = {"&lt;": "<", "&gt;": ">", "&quot;": '"', "&apos;": "'", "&amp;": "&"}
_NEEDS_A_PARSER = r"[\x00-\x1f\x{fffe}\x{ffff}]|\]\]>"


def with_entities_read(text: pa.Array) -> pa.Array | None:
    """None where a value holds anything that only a parser can read or refuse."""
    data = arrays.text_bytes(text)[1]
    if not len(data):
        return text
    lowest, highest = data.min(), data.max()
    if highest > 127:
        try:
            text.validate(full=True)
        except pa.ArrowInvalid:
            return None
    suspect = lowest < ord(" ") or highest >= 0xEF or (highest >= ord("]") and (data == ord("]")).any())
    if suspect and arrays.to_mask(pc.match_substring_regex(text, _NEEDS_A_PARSER)).any():
        return None
    if lowest > ord("&") or not (data == ord("&")).any():
        return text
    marked = pc.match_substring(text, "&")
    values = text.filter(marked)
    if not arrays.matches(values, f"(?:[^&]|{'|'.join(_ENTITIES)})*").all():
        return None
    for entity, character in _ENTITIES.items():
        values = pc.replace_substring(values, entity, character)
    return pc.replace_with_mask(text, marked, values)
