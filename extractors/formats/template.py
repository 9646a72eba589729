"""The fast path for records that a program wrote: the same literal text around different values, over and over.

Every literal of every record is checked, so that a block either matches wholly or is left to the exact path.
"""

from collections.abc import Sequence

import numpy as np

from extractors.table.arrays import Ints

_WORD = 8


def find_values(
    data: bytes, literals: Sequence[bytes], separator: bytes, anchors: bytes
) -> list[tuple[Ints, Ints]] | None:
    """The starts and ends of each value, where `data` is records of `literals[0] value literals[1] ... literals[-1]`
    joined by `separator`. No value may hold an anchor byte, and each literal but the last must."""
    values = np.frombuffer(data, np.uint8)
    is_anchor = values == anchors[0]
    for anchor in anchors[1:]:
        is_anchor |= values == anchor
    found = np.flatnonzero(is_anchor)
    offsets = [[index for index, byte in enumerate(literal) if byte in anchors] for literal in literals]
    per_record = sum(map(len, offsets))
    if not all(offsets[:-1]) or len(data) < _WORD or not len(found) or len(found) % per_record:
        return None
    if (
        not data.startswith(literals[0])
        or not data.endswith(literals[-1])
        or any(byte in anchors for byte in separator)
    ):
        return None
    by_record = found.reshape(-1, per_record)
    words = np.ndarray((len(data) - _WORD + 1,), "<u8", data, strides=(1,))
    literal_starts, column = [], 0
    for literal_offsets in offsets[:-1]:
        literal_starts.append(by_record[:, column] - literal_offsets[0])
        column += len(literal_offsets)
    joint = literals[-1] + separator
    literal_starts.append(np.append(literal_starts[0][1:] - len(joint), len(data) - len(literals[-1])))
    checks = [*zip(literals[1:-1], literal_starts[1:-1], strict=True), (joint + literals[0], literal_starts[-1][:-1])]
    if literal_starts[0][0] or not all(_stands_at(data, words, literal, starts) for literal, starts in checks):
        return None
    spans = [
        (starts + len(literal), ends)
        for literal, starts, ends in zip(literals, literal_starts, literal_starts[1:], strict=False)
    ]
    return spans if all((starts <= ends).all() for starts, ends in spans) else None


def _stands_at(data: bytes, words: Ints, literal: bytes, starts: Ints) -> bool:
    if not len(starts):
        return True
    if starts[0] < 0:
        return False
    while len(starts) and starts[-1] + len(literal) + _WORD > len(data):  # too near the end to read whole words
        if not data.startswith(literal, starts[-1]):
            return False
        starts = starts[:-1]
    for offset in range(0, len(literal), _WORD):
        part = literal[offset : offset + _WORD]
        read = words[starts + offset] if offset else words[starts]
        if len(part) < _WORD:
            read &= (1 << 8 * len(part)) - 1
        if not (read == int.from_bytes(part, "little")).all():
            return False
    return True
