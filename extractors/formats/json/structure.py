"""Where the strings and brackets of JSON text are."""

import re

import msgspec
import numpy as np
from numpy.typing import NDArray

from extractors.formats.blocks import QUOTE
from extractors.table.arrays import Bytes, Ints, Mask

BACKSLASH, OPEN_OBJECT, CLOSE_OBJECT, OPEN_LIST, CLOSE_LIST, COMMA, COLON = b"\\{}[],:"
_CASE_BIT = 32  # all that tells a square bracket from a brace


class _AnyObject(msgspec.Struct, gc=False):
    """Decoding to it checks an object's syntax and keeps nothing."""


_VALUE = msgspec.json.Decoder(msgspec.Raw)
_OBJECT = msgspec.json.Decoder(_AnyObject)
_OBJECTS = msgspec.json.Decoder(list[_AnyObject])


def syntax_error(data: bytes) -> str | None:
    """What is wrong with one value."""
    try:
        _VALUE.decode(_standard(data))
    except msgspec.DecodeError as error:
        return re.sub(r"^JSON is malformed: | \(byte \d+\)", "", str(error)).lower()
    return None


def count_objects(data: bytes, in_list: bool) -> int | None:
    """None unless `data` is valid objects, between commas if `in_list` and else between spaces."""
    try:
        return len(_OBJECTS.decode(b"[%b]" % _standard(data)) if in_list else _OBJECT.decode_lines(_standard(data)))
    except msgspec.DecodeError:
        return None


def _standard(data: bytes) -> bytes:
    """Python and many loggers write `NaN` and `Infinity`, which the standard lacks."""
    for word in (b"NaN", b"Infinity"):
        if word[0] in data:  # the spaces keep `1NaN` from becoming a number
            data = data.replace(b"-" + word, b" 0 ").replace(word, b" 0 ")
    return data


def string_quotes(data: bytes, values: Bytes) -> Mask:
    """The quotes that start or end a string."""
    quotes: Mask = values == QUOTE
    if BACKSLASH in data:
        escaped = escapes(values) + 1
        quotes[escaped[escaped < len(values)]] = False
    return quotes


def escapes(values: Bytes) -> Ints:
    """The backslashes that start an escape."""
    slashes = np.flatnonzero(values == BACKSLASH)
    if (is_apart := np.diff(slashes, prepend=-2) > 1).all():
        return slashes
    index = np.arange(len(slashes))
    return slashes.compress((index - np.maximum.accumulate(np.where(is_apart, index, 0))) % 2 == 0)


def is_bracket(values: Bytes) -> Mask:
    folded = values | _CASE_BIT
    return np.asarray((folded == OPEN_OBJECT) | (folded == CLOSE_OBJECT))


def depth_steps(marks: Bytes) -> NDArray[np.int8]:
    folded = marks | _CASE_BIT
    return np.asarray((folded == OPEN_OBJECT).view(np.int8) - (folded == CLOSE_OBJECT).view(np.int8))


def brackets(data: bytes, commas: bool = False) -> tuple[Ints, Ints]:
    """The positions of brackets outside strings, and the depth after each. `data` starts outside a string."""
    values = np.frombuffer(data, np.uint8)
    positions = np.flatnonzero(is_bracket(values) | (values == COMMA) if commas else is_bracket(values))
    if len(positions):
        quotes_before = np.bitwise_xor.reduceat(string_quotes(data, values).view(np.uint8), np.append(0, positions))[
            :-1
        ]
        quotes_before[0] &= positions[0] > 0
        positions = positions[np.bitwise_xor.accumulate(quotes_before) == 0]
    return positions, np.cumsum(depth_steps(values[positions]), dtype=np.int64)
