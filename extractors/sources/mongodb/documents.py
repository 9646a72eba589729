"""BSON documents to flat columns, by stepping through the fields of all the documents of a block at once."""

import struct
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from extractors import limits
from extractors.clients.databases.values import CHUNK_BYTES, Wire
from extractors.errors import LimitExceeded, MalformedInput
from extractors.sources.mongodb import fields
from extractors.sources.mongodb.fields import DOCUMENT, REGEX, Elements
from extractors.table import arrays
from extractors.table.arrays import Ints
from extractors.table.batch import Batch
from extractors.table.names import check_column_count, unique_names

_FIXED_SIZES = {1: 8, 6: 0, 7: 12, 8: 1, 9: 8, 10: 0, REGEX: 0, 16: 4, 17: 8, 18: 8, 19: 16, 127: 0, 255: 0}
_BEYOND_THEIR_LENGTH = {2: 4, DOCUMENT: 0, 4: 0, 5: 5, 12: 16, 13: 4, 14: 4, 15: 0}
_SIZES = np.array([(_FIXED_SIZES | _BEYOND_THEIR_LENGTH).get(code, -1) for code in range(256)])
_HAS_LENGTH = np.isin(np.arange(256), list(_BEYOND_THEIR_LENGTH))


def blocks(reply: bytes) -> Iterator[tuple[bytes, Ints]]:
    """Runs of whole documents, each with the positions at which they start."""
    unpack, position = struct.Struct("<I").unpack_from, 0
    while position < len(reply):
        first, last, starts = position, min(position + CHUNK_BYTES, len(reply)), []
        while position < last:
            starts.append(position)
            position += unpack(reply, position)[0] or len(reply)
        yield reply[first:position], np.array(starts) - first


def decode(data: bytes, starts: Ints, keep_types: bool) -> Batch:
    walker = _Walker(Wire(data))
    leaves = list(walker.leaves("", np.arange(len(starts)), starts, 1))
    names = unique_names(name for name, _ in leaves)
    columns = {
        name: fields.column(walker.wire, elements, len(starts), name, keep_types)
        for name, (_, elements) in zip(names, leaves, strict=True)
    }
    return Batch(columns, len(starts))


class _Step(NamedTuple):
    key: bytes
    elements: Elements


class _Walker:
    def __init__(self, wire: Wire) -> None:
        self.wire = wire

    def leaves(self, prefix: str, rows: Ints, starts: Ints, depth: int) -> Iterator[tuple[str, Elements]]:
        """The fields of the documents at `starts`, those of embedded documents as `a.b`."""
        if depth > limits.NESTING_DEPTH:
            raise LimitExceeded(f"A document is nested more than {limits.NESTING_DEPTH} levels deep.")
        by_key: dict[bytes, list[Elements]] = {}
        for key, elements in self._steps(rows, starts + 4):
            by_key.setdefault(key, []).append(elements)
            check_column_count(len(by_key))
        for key, parts in by_key.items():
            name, elements = prefix + key.decode(errors="backslashreplace"), _merged(parts)
            embedded = elements.types == DOCUMENT
            if embedded.any():
                yield from self.leaves(f"{name}.", elements.rows[embedded], elements.starts[embedded], depth + 1)
                elements = elements.only(~embedded & (elements.types != fields.NULL))
            if len(elements.rows):
                yield name, elements

    def _steps(self, rows: Ints, positions: Ints) -> Iterator[_Step]:
        """The first field of every document, then the second, and so on."""
        wire = self.wire
        while True:
            types = wire.bytes[positions]
            if not types.all():  # some documents have ended
                rows, positions, types = (column[types != 0] for column in (rows, positions, types))
                if not len(rows):
                    return
            keys = positions + 1
            key = wire.data[keys[0] : wire.data.index(0, keys[0]) + 1]
            alike = self._all_hold(key, keys)
            starts = keys + len(key) if alike else self._past_zero(keys)
            positions = starts + self._sizes(types, starts)
            elements = Elements(rows, types, starts, positions)
            if alike:
                yield _Step(key[:-1], elements)
                continue
            names = pc.dictionary_encode(wire.binary(keys, starts - 1))
            groups = arrays.groups(arrays.to_numpy(names.indices, np.int32))
            for name, group in zip(names.dictionary.to_pylist(), groups, strict=True):
                yield _Step(name, elements.only(group))

    def _all_hold(self, key: bytes, positions: Ints) -> bool:
        for offset in range(0, len(key), 8):
            piece = key[offset : offset + 8]
            found = self.wire.read(positions + offset, "<u8") & np.uint64((1 << 8 * len(piece)) - 1)
            if (found != np.uint64(int.from_bytes(piece, "little"))).any():
                return False
        return True

    def _sizes(self, types: arrays.Bytes, starts: Ints) -> Ints:
        sizes, has_length = _SIZES[types], _HAS_LENGTH[types]
        if sizes.min() < 0:
            raise MalformedInput(f"A document holds a value of the unknown BSON type {types[sizes.argmin()]}.")
        if has_length.any():
            sizes += self.wire.read(starts, "<u4") * has_length
        if (patterns := types == REGEX).any():
            sizes[patterns] = self._past_zero(self._past_zero(starts[patterns])) - starts[patterns]
        return sizes

    def _past_zero(self, positions: Ints) -> Ints:
        return self._zeros[np.searchsorted(self._zeros, positions)] + 1

    @cached_property
    def _zeros(self) -> Ints:
        return np.flatnonzero(self.wire.bytes == 0)


def _merged(parts: list[Elements]) -> Elements:
    """In the order of their rows. Of a key that a document repeats, the last value counts, as in every driver."""
    if len(parts) == 1:
        return parts[0]
    joined = Elements(*map(np.concatenate, zip(*parts, strict=True)))
    ordered = joined.only(np.argsort(joined.starts))
    return ordered.only(np.append(np.diff(ordered.rows) > 0, True))
