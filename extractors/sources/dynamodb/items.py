"""A page of DynamoDB's items as columns."""

from collections.abc import Iterator, Sequence
from decimal import Decimal
from itertools import repeat
from operator import attrgetter, is_
from typing import Any

import msgspec
import numpy as np

from extractors.errors import MalformedInput
from extractors.table import arrays
from extractors.table.batch import Batch, Column, Syntax, Written
from extractors.table.flatten import from_records
from extractors.table.names import check_column_count, unique_names


class _Value(msgspec.Struct, gc=False, forbid_unknown_fields=True):
    """One of these is set."""

    S: str | None = None
    N: str | None = None
    B: bytes | None = None
    BOOL: bool | None = None
    NULL: bool | None = None
    SS: list[str] | None = None
    NS: list[Decimal] | None = None
    BS: list[bytes] | None = None
    L: list["_Value"] | None = None
    M: dict[str, "_Value"] | None = None


_NULL = _Value(NULL=True)


def parse_items(data: bytes) -> Batch:
    try:
        items = msgspec.json.decode(data, type=list[dict[str, _Value]])
    except msgspec.DecodeError as error:
        raise MalformedInput(f"A page of the scan holds something other than items: {error}.") from None
    leaves = list(_leaves("", items))
    names = unique_names(name for name, _ in leaves)
    return Batch({name: column for name, (_, column) in zip(names, leaves, strict=True)}, len(items))


def _leaves(prefix: str, items: Sequence[dict[str, _Value]]) -> Iterator[tuple[str, Column]]:
    names: set[str] = set().union(*items)
    check_column_count(len(names))
    for name in sorted(names):  # DynamoDB gives attributes in no fixed order
        cells = list(map(dict.get, items, repeat(name), repeat(_NULL)))
        tag, contents = _of_one_type(cells)
        if tag == "N":
            yield prefix + name, Written(arrays.strings(contents), Syntax.DECIMAL)
        elif tag == "S":
            yield prefix + name, Written(arrays.strings(contents), Syntax.JSON, quoted=True)
        elif tag == "M":
            yield from _leaves(f"{prefix}{name}.", [content or {} for content in contents])
        elif tag == "BOOL":
            yield (
                prefix + name,
                arrays.from_numpy(np.array(contents, np.bool_), np.array([value is not None for value in contents])),
            )
        else:
            yield from from_records([{prefix + name: _plain(cell)} for cell in cells]).columns.items()


def _of_one_type(cells: list[_Value]) -> tuple[str | None, list[Any]]:
    """The type that all but the nulls have, if there is one, and their contents."""
    tag = _tag(next((cell for cell in cells if not cell.NULL), _NULL))
    contents = list(map(attrgetter(tag), cells))
    others = sum(map(is_, contents, repeat(None)))
    return None if others and others != list(map(attrgetter("NULL"), cells)).count(True) else tag, contents


def _tag(cell: _Value) -> str:
    return next((tag for tag in cell.__struct_fields__ if getattr(cell, tag) is not None), "NULL")


def _plain(cell: _Value) -> Any:
    if cell.S is not None:
        return cell.S
    if cell.N is not None:
        return Decimal(cell.N)
    if cell.M is not None:
        return {name: _plain(cell.M[name]) for name in sorted(cell.M)}
    if cell.L is not None:
        return list(map(_plain, cell.L))
    if members := cell.SS or cell.NS or cell.BS:  # a set is never empty
        return sorted(members)
    return cell.BOOL if cell.B is None else cell.B
