"""The first values of a table's columns, and what they show about time."""

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from decimal import Decimal

import pyarrow as pa

from extractors.table import arrays, epochs
from extractors.table.batch import Batch, Column, ReadInPlace, Written
from extractors.table.datetimes import Form, form_of_shape, parse_times
from extractors.table.numbers import MISSING_WORDS
from extractors.table.shapes import LONGEST_TIME, shape_of
from extractors.table.text import as_text
from extractors.table.time_names import is_time_name
from extractors.table.units import split_unit

_SAMPLED_VALUES = 50
_VERSION = re.compile(r"[0-9]\.[0-9]+\.[0-9]{2}|[0-9]+\.[0-9]\.[0-9]{2}")
_HUGE_EXPONENT = re.compile(r"[eE][+-]?[0-9]{4}")


class Samples:
    def __init__(self, head: Sequence[Batch], time_format: str | None) -> None:
        self.head = head
        self.pattern = None if time_format in epochs.NUMERIC_FORMATS else time_format
        self._units: Mapping[str, str] = {name: unit for batch in head for name, unit in batch.units.items()}
        self.own = list(dict.fromkeys(name for batch in head for name in batch.columns))
        self.names = [*self.own, *dict.fromkeys(name for batch in head for name in batch.extras)]

    def following(self, name: str) -> list[str]:
        """The next column, if there is one."""
        return self.own[self.own.index(name) + 1 :][:1] if name in self.own else []

    def columns(self, name: str) -> list[Column]:
        found = (batch.columns.get(name, batch.extras.get(name)) for batch in self.head)
        return [column for column in found if column is not None]

    def is_native(self, name: str, test: Callable[[pa.DataType], bool]) -> bool:
        return any(not isinstance(column, Written) and test(column.type) for column in self.columns(name))

    def values(self, name: str, most: int = _SAMPLED_VALUES) -> list[str]:
        values: list[str] = []
        for column in self.columns(name):
            array = column.text if isinstance(column, Written) else column
            first = (array.drop_null() if array.null_count else array)[: most - len(values)]
            values += [value.strip() for value in as_text(first).to_pylist() if value not in MISSING_WORDS]
            if len(values) >= most:
                break
        return values

    def numbers(self, name: str) -> list[Decimal]:
        values = (value for value in self.values(name) if not _HUGE_EXPONENT.search(value))
        return [epochs.to_decimal(value) for value in values if epochs.is_number(value)]

    def unit(self, name: str) -> str:
        return self._units.get(name) or split_unit(name)[1] or ""

    def form(self, name: str, by_name: bool = False) -> Form | None:
        """What most of a column's values say, if they are dates or times."""
        named = by_name or is_time_name(name)
        if self.is_native(name, pa.types.is_timestamp) and self.values(name, 1):
            return Form(has_year=True, has_day=True, has_clock=True)
        if not named and any(map(_is_plainly_numeric, self.columns(name)[:1])):
            return None
        if not named and all(epochs.is_number(value) for value in self.values(name, 2)):
            return None  # 20240514 is a date only under a name that says so
        values = self.values(name)
        if not named and all(map(_VERSION.fullmatch, values)):
            return None
        pattern = None if self.is_native(name, pa.types.is_temporal) else self.pattern
        forms = Counter[Form | None]()
        for shape, count in Counter(shape_of(value[:LONGEST_TIME]) for value in values).items():
            forms[form_of_shape(shape, pattern) or form_of_shape(shape, None)] += count
        del forms[None]
        if forms.total() <= (0 if named else len(values) / 2):
            return None
        if epochs.is_number(values[0]) and parse_times(arrays.strings(values), pattern, year=2000).valid.mean() < 0.9:
            return None
        return forms.most_common(1)[0][0]

    def epoch_unit(self, name: str) -> str | None:
        span, scales = epochs.PLAUSIBLE, epochs.UNITS.items()
        units = Counter(
            unit for value in self.numbers(name) for unit, scale in scales if span.start <= value * scale < span.stop
        )
        return units.most_common(1)[0][0] if units else None


def _is_plainly_numeric(column: Column) -> bool:
    return isinstance(column, ReadInPlace) or (not isinstance(column, Written) and pa.types.is_floating(column.type))
