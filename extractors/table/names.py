"""Column names: making them unique, matching globs, and `SELECT_COLUMNS`."""

import functools
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeVar

from extractors import limits
from extractors.errors import LimitExceeded

T = TypeVar("T")


def unique_names(names: Iterable[str], taken: Iterable[str] = ()) -> list[str]:
    """Trimmed names. An empty one becomes `column_N`; a repeat gets the first of `_2`, `_3` that no column has."""
    wanted = [name.strip() or f"column_{number}" for number, name in enumerate(names, 1)]
    check_column_count(len(wanted))
    used, reserved, result = set(taken), set(wanted), []
    last_number: dict[str, int] = {}
    for name in wanted:
        candidate = name
        while candidate in used or (candidate != name and candidate in reserved):
            last_number[name] = last_number.get(name, 1) + 1
            candidate = f"{name}_{last_number[name]}"
        used.add(candidate)
        result.append(candidate)
    return result


def check_column_count(count: int) -> None:
    if count > limits.COLUMNS:
        raise LimitExceeded(
            f"The table has more than {limits.COLUMNS:,} columns. If the records lie deeper in the document, "
            "set RECORDS_PATH."
        )


def glob_matches(pattern: str, name: str) -> bool:
    """Only `*` and `?` are wildcards, because brackets are common in names such as `Thrust [kN]`."""
    return pattern == name or _compiled(pattern).fullmatch(name) is not None


def look_up(by_pattern: Mapping[str, T], name: str) -> T | None:
    """The value for this exact name, else for the first glob that matches it."""
    if name in by_pattern:
        return by_pattern[name]
    return next((value for pattern, value in by_pattern.items() if glob_matches(pattern, name)), None)


@functools.cache
def _compiled(pattern: str) -> re.Pattern[str]:
    return re.compile(".*".join(re.escape(part).replace(r"\?", ".") for part in re.split(r"\*+", pattern)), re.DOTALL)


class Selection:
    """Which columns `SELECT_COLUMNS` keeps, and under which names."""

    def __init__(self, entries: Sequence[str]) -> None:
        self.dropped = [entry[1:] for entry in entries if entry.startswith("-")]
        others = [entry.partition("=") for entry in entries if not entry.startswith("-")]
        self.kept = [name for name, equals, _ in others if not equals]
        self.renamed = {old.strip(): new.strip() for old, equals, new in others if equals}
        self._verdicts: dict[str, bool] = {}

    def keeps(self, name: str) -> bool:
        if name not in self._verdicts:
            wanted = not self.kept or any(glob_matches(pattern, name) for pattern in self.kept)
            dropped = any(glob_matches(pattern, name) for pattern in self.dropped)
            self._verdicts[name] = name in self.renamed or (wanted and not dropped)
        return self._verdicts[name]

    def patterns(self) -> list[str]:
        return [*self.kept, *self.renamed, *self.dropped]
