"""The fast path for records that vary in their fields or their kind, or that come in small groups.

It names columns as the parser does, and leaves to the parser any run in which two things would get one name.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from extractors import limits
from extractors.formats.xml.choice import Choice, Path, local_name
from extractors.formats.xml.parser import MOST_CARRIED, NOT_DATA
from extractors.formats.xml.tags import Level, Tags
from extractors.formats.xml.values import Columns, Values, columns_of
from extractors.table import arrays
from extractors.table.arrays import Ints, Mask

_MOST_CELLS = 1 << 24


class _Place(NamedTuple):
    """Elements that have the same names, and the same places among namesakes, from their record down."""

    prefix: str
    in_record: bool
    path: Path = ()
    """Only for those outside the records."""


class _NeedsParser(Exception):
    pass


@dataclass
class Varied:
    data: bytes
    tags: Tags
    is_record: Mask
    """For each tag, whether it would start a record at the records' depth."""
    depth: int
    """1 where the records are in groups, and else 0."""
    choice: Choice
    parent: Path

    @classmethod
    def find(cls, data: bytes, choice: Choice, parent: Path, group: str | None) -> "Varied | None":
        """`data` starts with a record or, if its tag is given, with a group of them."""
        tags, above = Tags(data), parent if group is None else (*parent, local_name(group))
        is_record = tags.of_each([choice.matches((*above, local_name(tag.name))) for tag in tags.spellings], np.bool_)
        outer, *inner = tags.levels(2 if group else 1)
        fits = is_record[outer.tags]
        if group:
            fits = np.zeros(len(outer.tags), np.bool_)
            fits[inner[0].parents[is_record[inner[0].tags]] if inner else []] = True
            fits &= tags.of_each([tag.name == group for tag in tags.spellings], np.bool_)[outer.tags]
        if not fits.all():
            tags.stop_before(outer.tags[fits.argmin()])
        return cls(data, tags, is_record.view(np.bool_), int(bool(group)), choice, parent) if tags.count else None

    @property
    def size(self) -> int:
        return int(self.tags.ends[self.tags.count - 1])

    def record_spans(self) -> tuple[Ints, Ints]:
        starts = self.tags.levels(2)[self.depth].tags
        return self.tags.starts[starts][self.is_record[starts]], self.tags.element_ends(self.depth)[
            self.is_record[starts]
        ]

    def columns(self) -> Columns | None:
        levels = self.tags.levels()
        records = self.is_record[levels[self.depth].tags]
        try:
            own, around = _Naming(self, levels).values()
        except _NeedsParser:
            return None
        count = int(records.sum())
        if len(own) * count > _MOST_CELLS or len(own) > limits.COLUMNS or len(around) >= MOST_CARRIED:
            return None
        columns = columns_of(self.data, own, count)
        carried = columns_of(self.data, around, len(levels[0].tags), may_be_empty=True)
        if columns is None or carried is None:
            return None
        carried = {name: arrays.take(text, levels[1].parents[records]) for name, text in carried.items()}
        names = arrays.strings([local_name(tag.name) for tag in self.tags.spellings])
        return Columns(columns, carried, arrays.take(names, self.tags.kinds[levels[self.depth].tags[records]]))


class _Naming:
    """Goes down level by level, giving each element its place, and the number of its record or else of its group."""

    def __init__(self, run: Varied, levels: list[Level]) -> None:
        self._run, self._tags = run, run.tags
        numbers: dict[str, int] = {}
        self._name_of = run.tags.of_each(
            [numbers.setdefault(_column(t.name), len(numbers)) for t in run.tags.spellings]
        )
        self._names = list(numbers)
        self._has_attributes = run.tags.of_each([bool(tag.attributes) for tag in run.tags.spellings], np.bool_)
        self._places = [_Place("", True)]
        self._place_of, self._row_of = np.zeros(run.tags.count, np.int64), np.zeros(run.tags.count, np.int64)
        self._taken: set[tuple[str, bool]] = set()
        self._found: list[tuple[int, bool, Values]] = []
        for depth, level in enumerate(levels):
            if depth == run.depth:
                self._start_records(level, levels[0])
            elif depth:
                self._name_children(level.tags, levels[depth - 1].tags[level.parents])
            else:
                group = local_name(run.tags.spellings[0].name)
                self._places.append(_Place(f"{group}.", False, (*run.parent, group)))
                self._place_of[level.tags], self._row_of[level.tags] = 1, np.arange(len(level.tags))
        self._name_attributes()

    def values(self) -> tuple[list[Values], list[Values]]:
        """Those in the records, and those around them."""
        ordered = sorted(self._found, key=lambda found: found[0])
        return [values for _, own, values in ordered if own], [values for _, own, values in ordered if not own]

    def _start_records(self, level: Level, groups: Level) -> None:
        is_record = self._run.is_record[level.tags]
        records = level.tags[is_record]
        self._row_of[records] = np.arange(len(records))
        leaves = records[self._tags.is_leaf[records]]
        for name, members in _grouped(self._name_of[leaves]):
            self._add_text(self._names[name], leaves[members], in_record=True, always=False)
        if not is_record.all():
            if (is_record[:-1] & ~is_record[1:] & (level.parents[:-1] == level.parents[1:])).any():
                raise _NeedsParser  # a value between records holds only for those after it
            self._name_children(level.tags[~is_record], groups.tags[level.parents[~is_record]])

    def _name_children(self, tags: Ints, parents: Ints) -> None:
        self._row_of[tags] = self._row_of[parents]
        names = self._name_of[tags]
        repeats = _earlier_namesakes(names, parents)
        per_name = int(repeats.max(initial=0)) + 1
        for key, members in _grouped((self._place_of[parents] * len(self._names) + names) * per_name + repeats):
            (parent, name), repeat = divmod(key // per_name, len(self._names)), key % per_name
            above, local = self._places[parent], self._names[name]
            path = () if above.in_record else (*above.path, local)
            if path and (repeat or self._run.choice.could_name(path)):
                raise _NeedsParser
            column, own = above.prefix + local + (f"_{repeat + 1}" if repeat else ""), tags[members]
            self._place_of[own] = len(self._places)
            self._places.append(_Place(f"{column}.", above.in_record, path))
            self._claim(column, above.in_record)
            is_empty = self._tags.is_leaf[own] | self._tags.is_empty(own)
            always = above.in_record and bool((is_empty & ~self._has_attributes[own]).any())
            self._add_text(column, own[is_empty], above.in_record, always)

    def _name_attributes(self) -> None:
        tags = self._tags
        owners = tags.value_tags[: np.searchsorted(tags.value_tags, tags.count)]
        numbers: dict[str, int] = {}
        listed = [numbers.setdefault(name, len(numbers)) for tag in tags.spellings for name in tag.attributes]
        counts = [len(tag.attributes) for tag in tags.spellings]
        places = (np.cumsum(counts) - counts)[tags.kinds[owners]] + _places_in_runs(np.diff(owners, prepend=-1) != 0)
        names = list(numbers)
        for key, members in _grouped(self._place_of[owners] * len(names) + np.array(listed, np.int64)[places]):
            place, name = self._places[key // len(names)], names[key % len(names)]
            column = None if NOT_DATA.match(name) else self._claim(place.prefix + _column(name), place.in_record)
            starts, ends = tags.value_starts[members], tags.value_ends[members]
            values = Values(column, starts, ends, True, True, self._row_of[owners[members]])
            self._found.append((int(starts[0]), place.in_record, values))

    def _add_text(self, name: str, elements: Ints, in_record: bool, always: bool) -> None:
        if len(elements):
            starts, is_leaf = self._tags.ends[elements], self._tags.is_leaf[elements]
            ends = np.where(is_leaf, self._tags.starts.take(elements + 1, mode="clip"), starts)
            self._found.append(
                (int(starts[0]), in_record, Values(name, starts, ends, False, always, self._row_of[elements]))
            )

    def _claim(self, name: str, in_record: bool) -> str:
        if (name, in_record) in self._taken or len(self._taken) > limits.COLUMNS:
            raise _NeedsParser
        self._taken.add((name, in_record))
        return name


def _column(tag: str) -> str:
    return local_name(tag) or tag


def _earlier_namesakes(names: Ints, parents: Ints) -> Ints:
    order = np.argsort(names.astype(np.uint16), kind="stable")
    is_first = np.append(True, (np.diff(names[order]) != 0) | (np.diff(parents[order]) != 0))
    repeats = np.zeros(len(names), np.int64)
    if not is_first.all():
        repeats[order] = _places_in_runs(is_first)
    return repeats


def _places_in_runs(is_first: Mask) -> Ints:
    numbers = np.arange(len(is_first))
    return numbers - np.maximum.accumulate(np.where(is_first, numbers, 0))


def _grouped(keys: Ints) -> list[tuple[int, Ints]]:
    if len(found := arrays.by_key(keys)) > limits.COLUMNS:
        raise _NeedsParser
    return found
