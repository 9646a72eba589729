"""The exact path: any valid JSON objects to columns, by array arithmetic on their punctuation."""

import json
from collections.abc import Iterator

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from extractors import limits
from extractors.errors import LimitExceeded
from extractors.formats.blocks import QUOTE, SPACE
from extractors.formats.json import structure
from extractors.formats.json.structure import BACKSLASH, CLOSE_LIST, COLON, COMMA, OPEN_LIST, OPEN_OBJECT
from extractors.table import arrays, numbers
from extractors.table.arrays import Bytes, Ints, Mask
from extractors.table.batch import Column, Syntax, Written
from extractors.table.names import check_column_count

_MOST_CELLS = 1 << 27
_STRING_OR_SPACE = r'("(?:[^"\\]|\\.)*")|\s+'


def object_columns(data: bytes, name: str) -> tuple[dict[str, Column], Ints, Ints]:
    """The columns of valid objects that follow one another, and the span of each object."""
    values = np.frombuffer(data, np.uint8)
    positions, marks = _punctuation(data, values)
    steps = structure.depth_steps(marks)
    depth = np.cumsum(steps, dtype=np.int32)
    if len(depth) and depth.max() > limits.NESTING_DEPTH:
        raise too_deep(name)
    record_starts = np.flatnonzero((depth == 1) & (steps == 1))
    spans = positions[record_starts], positions[(depth == 0) & (steps == -1)] + 1
    is_member, list_ends = marks == COLON, None
    if (opens_list := marks == OPEN_LIST).any():  # a list is one value, whatever is in it
        list_depth = np.cumsum(opens_list.view(np.int8) - (marks == CLOSE_LIST).view(np.int8), dtype=np.int32)
        is_member &= list_depth == 0
        list_ends = positions[(marks == CLOSE_LIST) & (list_depth == 0)] + 1
    colons = np.flatnonzero(is_member)
    if not len(colons):
        return {}, *spans
    names, paths = _paths(arrays.slices(data, positions[colons - 1] + 1, positions[colons]), depth[colons])
    rows = np.repeat(np.arange(len(record_starts)), np.diff(np.searchsorted(colons, record_starts), append=len(colons)))
    following = marks[colons + 1]
    if not (is_leaf := following != OPEN_OBJECT).all():
        colons, paths, rows, following = colons[is_leaf], paths[is_leaf], rows[is_leaf], following[is_leaf]
    starts, ends = positions[colons] + 1, positions[colons + 1]
    if list_ends is not None:
        ends[following == OPEN_LIST] = list_ends
    if len(names) * len(record_starts) > _MOST_CELLS:
        raise LimitExceeded(f"The records of {name} have {len(names):,} different keys, and few of them in common.")
    return dict(_columns(data, names, paths, rows, len(record_starts), *_trimmed(values, starts, ends))), *spans


def too_deep(name: str) -> LimitExceeded:
    return LimitExceeded(f"{name} is nested more than {limits.NESTING_DEPTH} levels deep.")


def compact_lists(text: pa.Array, is_list: Mask) -> pa.Array:
    """A list's text does not depend on how the file was indented."""
    lists = arrays.keep(text, is_list)
    data = arrays.text_bytes(lists)[1]
    if not len(data) or data.min() > SPACE:
        return text
    if (data == QUOTE).any():
        lists = pc.replace_substring_regex(lists, _STRING_OR_SPACE, r"\1")
    else:
        offsets, solid = arrays.text_bytes(lists)[0], data > SPACE
        lengths = np.add.reduceat(solid, offsets[:-1], dtype=np.int32)
        lists = arrays.from_offsets(np.cumsum(np.append(0, lengths), dtype=np.int32), data[solid])
    return pc.replace_with_mask(text, arrays.from_numpy(is_list), lists)


def _punctuation(data: bytes, values: Bytes) -> tuple[Ints, Bytes]:
    positions = np.flatnonzero(
        structure.string_quotes(data, values) | structure.is_bracket(values) | (values == COMMA) | (values == COLON)
    )
    marks = values[positions]
    is_quote = marks == QUOTE
    outside = np.flatnonzero(~(is_quote | np.bitwise_xor.accumulate(is_quote)))
    return positions[outside], marks[outside]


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


def _trimmed(values: Bytes, starts: Ints, ends: Ints) -> tuple[Ints, Ints]:
    for edges, look, step in ((starts, 0, 1), (ends, -1, -1)):
        moving = np.flatnonzero(values[edges + look] <= SPACE)
        for _ in range(32):
            edges[moving] += step
            moving = moving[values[edges[moving] + look] <= SPACE]
        if len(moving):  # deep indentation: jump rather than step
            solid = np.flatnonzero(values > SPACE)
            edges[moving] = solid[np.searchsorted(solid, edges[moving]) + look] - look
    return starts, ends


def _columns(
    data: bytes, names: list[str], paths: Ints, rows: Ints, count: int, starts: Ints, ends: Ints
) -> Iterator[tuple[str, Column]]:
    first = np.frombuffer(data, np.uint8)[starts]
    quoted = first == QUOTE
    offsets = np.empty(2 * len(starts), np.int32)
    offsets[0::2], offsets[1::2] = starts + quoted, ends - quoted
    if not len(offsets):
        return
    all_values, has_escapes = arrays.from_offsets(offsets, data), BACKSLASH in data
    order = np.argsort(paths.astype(np.min_scalar_type(len(names))), kind="stable")
    groups = [group for group in np.split(order, np.cumsum(np.bincount(paths))[:-1]) if len(group)]
    taken = set(names)
    for group in sorted(groups, key=lambda members: int(members[0])):
        name = base = names[paths[group[0]]]
        while len(group):
            repeats = np.diff(rows[group], prepend=-1) == 0
            members, group = group[~repeats], group[repeats]
            members = members[first[members] != ord("n")]
            kinds, text = first[members], all_values.take(arrays.from_numpy(2 * members))
            is_string, is_list = kinds == QUOTE, kinds == OPEN_LIST
            text = _unescaped(text, is_string) if has_escapes and is_string.any() else text
            text = compact_lists(text, is_list) if is_list.any() else text
            present, strings = np.zeros(count, np.bool_), np.zeros(count, np.bool_)
            present[rows[members]], strings[rows[members[is_string]]] = True, True
            column = Written(arrays.scatter(text, present), Syntax.JSON, strings if is_string.any() else False)
            if len(members) and (kinds <= ord("9")).all() and not is_string.any():  # quicker now than with the gaps
                found = numbers.plain_numbers(text)
                column.numbers = found._replace(values=found.values and arrays.scatter(found.values, present))
            yield name, column
            if len(group):  # a key that one record has twice
                taken.add(name := next(f"{base}_{n}" for n in range(2, len(taken) + 3) if f"{base}_{n}" not in taken))
                check_column_count(len(taken))


def _unescaped(text: pa.Array, is_string: Mask) -> pa.Array:
    escaped = is_string & arrays.to_mask(pc.match_substring(text, "\\"))
    if not escaped.any():
        return text
    as_list = '["' + '","'.join(arrays.keep(text, escaped).to_pylist()) + '"]'
    return pc.replace_with_mask(text, arrays.from_numpy(escaped), arrays.strings(msgspec.json.decode(as_list)))
