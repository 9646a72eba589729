"""What the readers of XML and YAML share: records as flat mappings, and telling records from their envelope."""

import re
from collections.abc import Container, Mapping, Sequence
from typing import TypeVar

from extractors.errors import LimitExceeded
from extractors.table.names import check_column_count
from extractors.table.time_names import is_time_name

T = TypeVar("T")

LEFT_OUT = "values outside the records left out"

_DATED = re.compile(r"\s*\d{4}-\d\d-\d\d")
_MOST_CELLS = 1 << 25


def is_timely(name: str, value: object) -> bool:
    return is_time_name(name) or (isinstance(value, str) and _DATED.match(value) is not None)


def free_name(name: str, taken: Container[str], last_numbers: dict[str, int]) -> str:
    """`name_2`, `name_3` and so on for a name that one record has again."""
    while True:
        number = last_numbers[name] = last_numbers.get(name, 1) + 1
        check_column_count(number)
        if f"{name}_{number}" not in taken:
            return f"{name}_{number}"


def by_column(records: Sequence[Mapping[str, T]], source: str) -> dict[str, list[T | None]]:
    names: dict[str, T] = {}
    for record in records:
        names.update(record)
    check_column_count(len(names))
    if len(names) * len(records) > _MOST_CELLS:
        raise LimitExceeded(f"The records of {source} have {len(names):,} different names, and few of them in common.")
    return {name: [record.get(name) for record in records] for name in names}
