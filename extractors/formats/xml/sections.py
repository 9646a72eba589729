"""XML with its comments taken out and its CDATA escaped, so that the fast paths meet only tags and text."""

from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from extractors.formats.markup import are_characters, spliced
from extractors.table import arrays
from extractors.table.arrays import Bytes, Ints

_CDATA, _COMMENT = b"<![CDATA[", b"<!--"
_END_BYTES = 3
_ESCAPES = {"&": "&amp;", "<": "&lt;", ">": "&gt;"}
_WHOLE_MARKUP = r"""(?:[^<&]|&#?\w+;|<(?:[^"'<>]|"[^"<]*"|'[^'<]*')*>)*"""
_NOTHING = np.zeros(0, np.int64)


class Plain(NamedTuple):
    data: bytes
    """It stops short of the first section that is cut or not valid."""
    section_ends: Ints = _NOTHING
    growth: Ints = np.zeros(1, np.int64)

    def original(self, offsets: Ints) -> Ints:
        """Where these bytes, which belong to no section, were."""
        return offsets - self.growth[np.searchsorted(self.section_ends, offsets, side="right")]


def without_sections(window: bytes) -> Plain:
    """`window` starts outside any tag."""
    if b"!" not in window:
        return Plain(window)
    values = np.frombuffer(window, np.uint8)
    starts, ends, is_cdata = _sections(values)
    if not len(starts):
        return Plain(window)
    before = arrays.slices(window, np.minimum(np.append(0, ends[:-1]), starts), starts)
    is_whole = (ends <= len(window)) & (values.take(ends - 1, mode="clip") == ord(">"))
    # A CR before a section, or at its end, is no half of a CR LF after it.
    has_return = (values[starts - 1] == ord("\r")) | (values.take(ends - _END_BYTES - 1, mode="clip") == ord("\r"))
    count = int(np.append(is_whole & ~has_return & arrays.matches(before, _WHOLE_MARKUP), False).argmin())
    values = values[: starts[count]] if count < len(starts) else values
    starts, ends, is_cdata = starts[:count], ends[:count], is_cdata[:count]
    contents, content_ends = starts + np.where(is_cdata, len(_CDATA), len(_COMMENT)), ends - _END_BYTES
    if not is_cdata.all() and not are_characters(arrays.slices(window, contents[~is_cdata], content_ends[~is_cdata])):
        return Plain(window)
    text = arrays.slices(window, contents, np.where(is_cdata, content_ends, contents))
    for character, escape in _ESCAPES.items():
        if (arrays.text_bytes(text)[1] == ord(character)).any():
            text = pc.replace_substring(text, character, escape)
    plain, growth = spliced(values, starts, ends, text)
    return Plain(plain.tobytes(), ends + growth[1:], growth)


def _sections(values: Bytes) -> tuple[Ints, Ints, arrays.Mask]:
    """Where each starts and should end, and whether it is CDATA."""
    cdata, comments = (_places(values, opening, rare=1) for opening in (_CDATA, _COMMENT))
    starts = np.concatenate([cdata, comments])
    ends = np.concatenate([_next(values, b"]]>", cdata + len(_CDATA)), _next(values, b"--", comments + len(_COMMENT))])
    order = np.argsort(starts, kind="stable")
    starts, ends, is_cdata = starts[order], ends[order] + _END_BYTES, order < len(cdata)
    if (starts[1:] < ends[:-1]).any():  # some only stand in the text of others
        real, following = [0], np.searchsorted(starts, ends).tolist()
        while following[real[-1]] < len(starts):
            real.append(following[real[-1]])
        return starts[real], ends[real], is_cdata[real]
    return starts, ends, is_cdata


def _next(values: Bytes, literal: bytes, offsets: Ints) -> Ints:
    places = np.append(_places(values, literal) if len(offsets) else _NOTHING, len(values))
    return places[np.searchsorted(places, offsets)]


def _places(values: Bytes, literal: bytes, rare: int = 0) -> Ints:
    """`rare` is the place of the byte to look for first."""
    found = np.flatnonzero(values[rare : max(len(values) - len(literal) + rare + 1, 0)] == literal[rare])
    for offset, byte in enumerate(literal):
        found = found[values[found + offset] == byte]
    return found
