"""The values of JSON objects, each known by its span, sorted into columns."""

from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from extractors.formats.blocks import QUOTE, SPACE
from extractors.formats.json.structure import BACKSLASH, OPEN_LIST, escapes
from extractors.formats.number_columns import number_columns
from extractors.formats.short_numbers import LONGEST, ShortNumbers, Values
from extractors.table import arrays, numbers
from extractors.table.arrays import Ints, Mask
from extractors.table.batch import Column, Syntax, Written
from extractors.table.names import check_column_count, unique_names

_STRING_OR_SPACE = r'("(?:[^"\\]|\\.)*")|\s+'
_STRINGS = msgspec.json.Decoder(str)
_ESCAPED = np.zeros(256, np.uint8)
_ESCAPED[list(b'"\\/bfnrt')] = list(b'"\\/\b\f\n\r\t')
_NULL, _MINUS, _NINE = b"n-9"


class Members:
    def __init__(self, data: bytes, starts: Ints, ends: Ints, rows: NDArray[Any], count: int) -> None:
        """`rows` gives each value's record, of which there are `count`."""
        self._rows, self._count, self._has_escapes = rows, count, BACKSLASH in data
        self._kinds = np.frombuffer(data, np.uint8).take(starts)
        quoted, edges = self._kinds == QUOTE, np.zeros(2 * len(starts) + 1, np.int32)
        edges[0:-1:2], edges[1::2], edges[-1] = starts + quoted, ends - quoted, len(data)
        self._text, self._starts, self._ends = arrays.from_offsets(edges, data), starts, ends
        self._short = ShortNumbers(data)

    def columns(self, names: Sequence[str], paths: Ints) -> dict[str, Column]:
        """`paths` gives each value's place in `names`."""
        members = dict(self._by_name(names, paths))
        numeric = {name: group for name, group in members.items() if len(group) and self._is_number(group[0])}
        found = self._short_numbers(numeric)
        alike: dict[int, list[str]] = {}
        for name, group in numeric.items():
            if name not in found and 2 * len(group) < self._count:
                has_point = "." in self._text[2 * group[0]].as_py()
                alike.setdefault(numbers.FRACTION if has_point else numbers.WHOLE, []).append(name)
        for seen, sparse in alike.items():
            # Where all the values together show only what each column's first does, that is each column's evidence.
            together = self._written([members[name] for name in sparse])
            if together[0].numbers and together[0].numbers.seen == seen:
                found.update(zip(sparse, together, strict=True))
        return {name: found.get(name) or self._written([group])[0] for name, group in members.items()}

    def _is_number(self, member: int) -> bool:
        return bool(_MINUS <= self._kinds[member] <= _NINE)

    def _short_numbers(self, numeric: dict[str, Ints]) -> dict[str, Written]:
        names, groups = list(numeric), list(numeric.values())

        def read(columns: Ints) -> Values:
            members, places = self._end_to_end([groups[column] for column in columns.tolist()])
            starts = self._starts.take(members)
            return self._short.read(starts, self._ends.take(members) - starts).spread(
                places, (len(columns), self._count)
            )

        def cut(column: int) -> pa.Array:
            return self._written([groups[column]])[0].text

        tried = np.flatnonzero([self._ends[group[0]] - self._starts[group[0]] <= LONGEST for group in groups])
        found = number_columns(read, cut, tried, self._count, Syntax.JSON, ".")
        return {names[column]: written for column, written in found.items()}

    def _end_to_end(self, groups: Sequence[Ints]) -> tuple[Ints, Ints]:
        """The members of these columns, and their places if one column follows another."""
        members, firsts = np.concatenate(groups), self._count * np.arange(len(groups))
        return members, self._rows.take(members) + np.repeat(firsts, list(map(len, groups)))

    def _by_name(self, names: Sequence[str], paths: Ints) -> Iterator[tuple[str, Ints]]:
        """Each column's values other than null, in the order in which the columns first appear."""
        groups = [group for group in arrays.groups(paths) if len(group)]
        order = np.concatenate(groups) if groups else paths
        has_repeats = not np.diff((paths * self._count + self._rows).take(order)).all()
        has_nulls, taken = (self._kinds == _NULL).any(), set(names)
        for group in sorted(groups, key=lambda members: int(members[0])):
            name = names[paths[group[0]]]
            layers = self._layers(group) if has_repeats else [group]
            spare_names = []
            if len(layers) > 1:
                taken.update(spare_names := unique_names([name] * (len(layers) - 1), taken))
                check_column_count(len(taken))
            for layer_name, members in zip([name, *spare_names], layers, strict=True):
                yield layer_name, members[self._kinds[members] != _NULL] if has_nulls else members

    def _layers(self, group: Ints) -> list[Ints]:
        """Of a key that a record may have more than once: each record's first value, each one's second, and so on."""
        rows = self._rows[group]
        ranks = np.arange(len(rows)) - np.searchsorted(rows, rows)
        check_column_count(int(ranks.max()))
        return [group[layer] for layer in arrays.groups(ranks)]

    def _written(self, groups: Sequence[Ints]) -> list[Written]:
        """Columns that are read end to end, as one."""
        (members, places), count = self._end_to_end(groups), self._count
        kinds, text = self._kinds.take(members), arrays.take(self._text, 2 * members)
        is_string, is_list = kinds == QUOTE, kinds == OPEN_LIST
        if self._has_escapes and is_string.any() and (arrays.text_bytes(text)[1] == BACKSLASH).any():
            text = pc.replace_with_mask(text, arrays.from_numpy(is_string), unescaped(arrays.keep(text, is_string)))
        text = compact_lists(text, is_list) if is_list.any() else text
        present, strings, found = np.zeros(count * len(groups), np.bool_), None, None
        present[places] = True
        if is_string.any():
            strings = np.zeros(len(present), np.bool_)
            strings[places] = is_string
        elif len(members) and kinds.max() <= _NINE:  # quicker now than with the gaps
            found = numbers.plain_numbers(text)
        text, values = arrays.scatter(text, present, places), found and found.values
        values = values and arrays.scatter(values, present, places)
        return [
            Written(
                text.slice(start, count),
                Syntax.JSON,
                False if strings is None else strings[start : start + count],
                found and found._replace(values=values and values.slice(start, count)),
            )
            for start in range(0, len(present), count)
        ]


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


def unescaped(text: pa.Array) -> pa.Array:
    """From what stands between the quotes of strings. Raises `ValueError` unless each is that of one whole string."""
    offsets, data = arrays.text_bytes(text)
    slashes = escapes(data)
    before = np.searchsorted(slashes, offsets)
    meant = _ESCAPED.take(data.take(slashes + 1, mode="clip"))
    is_cut = len(slashes) and (slashes.take(before - 1, mode="clip") + 1 == offsets).any()
    if meant.all() and not is_cut and np.count_nonzero(meant == QUOTE) == np.count_nonzero(data == QUOTE):
        plain = np.delete(data, slashes)
        plain[slashes - np.arange(len(slashes))] = meant
        return arrays.from_offsets((offsets - before).astype(np.int32), plain)
    lines = pc.binary_join_element_wise(arrays.text_scalar('"'), text, *map(arrays.text_scalar, ['"\n', ""]))
    strings = _STRINGS.decode_lines(arrays.text_bytes(lines)[1].data)
    if len(strings) != len(text):
        raise ValueError("a quote is not escaped")
    return arrays.strings(strings)
