"""A ULog topic's format as a flat NumPy record."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from extractors import limits
from extractors.errors import LimitExceeded, shown
from extractors.table.names import check_column_count, unique_names

INSTANCE_FIELD = "\0instance"
_TYPES = {f"{sign}int{bits}_t": f"<{sign or 'i'}{bits // 8}" for sign in ("", "u") for bits in (8, 16, 32, 64)}
_TYPES |= {"float": "<f4", "double": "<f8", "bool": "?", "char": "S1"}


@dataclass(frozen=True, eq=False)
class Topic:
    name: str
    dtype: np.dtype[np.void]
    """A record as it is shelved: the instance, and then the message up to its last field that is not padding."""
    longest: int
    """Of a message's fields, with the padding that may end them."""

    @property
    def columns(self) -> list[str]:
        return [name for name in (self.dtype.names or ())[1:] if name != "timestamp"]

    @property
    def has_time(self) -> bool:
        return "timestamp" in (self.dtype.names or ()) and self.dtype["timestamp"] == np.uint64


def topic_of(name: str, formats: Mapping[str, Any]) -> Topic:
    fields, offset = [(INSTANCE_FIELD, "u1", 0)], 1
    for count, (field, kind) in enumerate(_fields("", name, formats, 0)):
        check_column_count(count)
        if not field.rpartition(".")[2].startswith("_padding"):
            fields.append((field, kind, offset))
        offset += np.dtype(kind).itemsize
    names, kinds, offsets = zip(*fields, strict=True)
    return Topic(name, np.dtype({"names": unique_names(names), "formats": kinds, "offsets": offsets}), offset - 1)


def _fields(prefix: str, name: str, formats: Mapping[str, Any], depth: int) -> Iterator[tuple[str, str]]:
    if depth > limits.NESTING_DEPTH or not formats[name]:
        raise LimitExceeded(f"The ULog type {shown(name)} is empty, or nested more than {limits.NESTING_DEPTH} deep.")
    for kind, count, field in formats[name]:
        if kind == "char" or (field.startswith("_padding") and kind in _TYPES):
            yield prefix + field, f"S{max(count, 1) * np.dtype(_TYPES[kind]).itemsize}"
            continue
        for element in [f"{prefix}{field}[{index}]" for index in range(count)] or [prefix + field]:
            yield from [(element, _TYPES[kind])] if kind in _TYPES else _fields(f"{element}.", kind, formats, depth + 1)
