"""The exact path: any valid JSON objects to columns, by array arithmetic on their punctuation."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from extractors import limits
from extractors.errors import LimitExceeded
from extractors.formats.blocks import QUOTE
from extractors.formats.json import structure
from extractors.formats.json.members import Members
from extractors.formats.json.structure import CLOSE_LIST, COLON, COMMA, OPEN_LIST, OPEN_OBJECT
from extractors.formats.spans import trim
from extractors.table import arrays
from extractors.table.arrays import Bytes, Ints
from extractors.table.batch import Column
from extractors.table.names import check_column_count

_MOST_CELLS = 1 << 27


def object_columns(data: bytes, name: str) -> dict[str, Column]:
    """The columns of valid objects that follow one another."""
    values = np.frombuffer(data, np.uint8)
    positions, marks = _punctuation(data, values)
    steps = structure.depth_steps(marks)
    depth = np.cumsum(steps, dtype=np.int32)
    if len(depth) and depth.max() > limits.NESTING_DEPTH:
        raise too_deep(name)
    starts_record = (depth == 1) & (steps == 1)
    is_member, list_ends = marks == COLON, None
    if (opens_list := marks == OPEN_LIST).any():  # a list is one value, whatever is in it
        list_depth = np.cumsum(opens_list.view(np.int8) - (marks == CLOSE_LIST).view(np.int8), dtype=np.int32)
        is_member &= list_depth == 0
        list_ends = positions[(marks == CLOSE_LIST) & (list_depth == 0)] + 1
    colons = np.flatnonzero(is_member)
    if not len(colons):
        return {}
    names, paths = _paths(arrays.slices(data, positions[colons - 1] + 1, positions[colons]), depth[colons])
    rows = np.cumsum(starts_record, dtype=np.int32).take(colons) - 1
    count = int(np.count_nonzero(starts_record))
    following = marks[colons + 1]
    if not (is_leaf := following != OPEN_OBJECT).all():
        colons, paths, rows, following = colons[is_leaf], paths[is_leaf], rows[is_leaf], following[is_leaf]
    starts, ends = positions[colons] + 1, positions[colons + 1]
    if list_ends is not None:
        ends[following == OPEN_LIST] = list_ends
    if len(names) * count > _MOST_CELLS:
        raise LimitExceeded(f"The records of {name} have {len(names):,} different keys, and few of them in common.")
    trim(values, starts, ends, bytes(byte for byte in b" \t\r\n" if byte in data))
    return Members(data, starts, ends, rows, count).columns(names, paths)


def too_deep(name: str) -> LimitExceeded:
    return LimitExceeded(f"{name} is nested more than {limits.NESTING_DEPTH} levels deep.")


def _punctuation(data: bytes, values: Bytes) -> tuple[Ints, Bytes]:
    positions = np.flatnonzero(
        structure.string_quotes(data, values) | structure.is_bracket(values) | (values == COMMA) | (values == COLON)
    )
    marks = values.take(positions)
    is_quote = marks == QUOTE
    outside = np.flatnonzero(~(is_quote | np.bitwise_xor.accumulate(is_quote)))
    return positions.take(outside), marks.take(outside)


def _paths(keys: pa.Array, depths: NDArray[np.int32]) -> tuple[list[str], Ints]:
    """The dotted names, and which of them each member has."""
    encoded = pc.dictionary_encode(keys)
    check_column_count(len(encoded.dictionary) // 4)  # one key may be indented in several ways
    key_names = [json.loads(key).strip().encode(errors="replace").decode() for key in encoded.dictionary.to_pylist()]
    key_ids = arrays.to_numpy(encoded.indices, np.int32).astype(np.int64)
    names, paths = list(key_names), key_ids.copy()
    parents = np.flatnonzero(depths == 1)
    for level in range(2, int(depths.max()) + 1):
        members = np.flatnonzero(depths == level)
        pairs = paths[parents[np.searchsorted(parents, members) - 1]] * len(key_names) + key_ids[members]
        distinct = pc.dictionary_encode(arrays.from_numpy(pairs))
        check_column_count(len(distinct.dictionary) // 4)
        paths[members] = arrays.to_numpy(distinct.indices, np.int32) + len(names)
        names += [
            f"{names[pair // len(key_names)]}.{key_names[pair % len(key_names)]}"
            for pair in distinct.dictionary.to_pylist()
        ]
        parents = members
    ids: dict[str, int] = {}
    merged = np.array([ids.setdefault(name or "column_1", len(ids)) for name in names])
    return list(ids), merged[paths]
