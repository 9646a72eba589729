"""Headers of several rows, as pandas and merged cells leave them: `Pump A` over `P` and `T` names `Pump A.P`."""

import re
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

from extractors.formats.rows import NUMBER, TIME, Row, is_fault
from extractors.table.time_names import is_time_name
from extractors.table.units import is_unit

_STATISTIC = re.compile("(?i)mean|max|std|median|sum")  # beside these, `min` and `count` are no units


class Levels(NamedTuple):
    rows: range
    names: list[str]


def find_levels(rows: Sequence[Row], time: int, width: int) -> Levels | None:
    """`rows` are those above the data, `time` is the column of its time, and `width` is how far its values reach."""
    for index in reversed(range(1, len(rows))):
        row = rows[index]
        if not row.filled or row.is_comment or len(row.cells) < width or width <= time + 1:
            continue
        if row.extent == time + 1 and not row.values:
            found = _above_index_names(rows, index, time, width)
        else:
            found = _under_groups(rows, index, time, width)
        if found and len(named := list(filter(None, found.names))) == len(set(named)):
            return found
    return None


def _above_index_names(rows: Sequence[Row], index: int, time: int, width: int) -> Levels | None:
    """pandas gives the names of the index a row of their own, and writes those of the levels, if any, above them."""
    names, top = rows[index].cells[: time + 1], index
    while top and _is_level(rows[top - 1], time + 1, width, is_lowest=top == index):
        top -= 1
        if top and rows[top - 1].extent != rows[top].extent and rows[top - 1].cells[time : time + 1] != [""]:
            break  # a title
    corner = [row.cells[time] for row in rows[top:index]]
    if not corner or any(map(is_time_name, corner)) or (any(corner) and not _names_only_a_time(names[-1])):
        return None
    return Levels(range(top, index + 1), [*names, *_joined([row.cells[time + 1 :] for row in rows[top:index]])])


def _under_groups(rows: Sequence[Row], index: int, time: int, width: int) -> Levels | None:
    """The time is named in the upper row or not at all, and the lower row tells apart what the upper one does not."""
    upper, lower = rows[index - 1], rows[index]
    if upper.is_comment or upper.values or lower.values or len(upper.cells) < width or lower.cells[time]:
        return None
    if any(
        is_time_name(name) for row in rows[: index - 1] if row.extent >= width for name in row.cells[time : time + 1]
    ):
        return None  # units, and how each value was taken
    pairs = list(zip(upper.cells, lower.cells, strict=False))
    groups = [up for up, low in pairs if low]
    words = set(filter(None, lower.cells))
    are_units = 2 * sum(map(is_unit, words)) > len(words) and not any(map(_STATISTIC.fullmatch, words))
    are_merged = any(left and low and not up for left, (up, low) in zip(lower.cells, pairs[1:], strict=False))
    if upper.cells[time]:
        is_header = _names_only_a_time(upper.cells[time]) and (
            are_merged or (len(set(groups)) < len(groups) and not are_units)
        )
    else:
        are_groups = groups[:1] != [""] and upper.filled > 1  # one alone may be a title
        is_header = are_groups and not are_units and _is_level(lower, time + 1, width, is_lowest=True)
    if not is_header or not groups or any(map(is_fault, words)):
        return None
    joined = _joined([upper.cells, lower.cells])
    return Levels(
        range(index - 1, index + 1), [name if low else up for name, (up, low) in zip(joined, pairs, strict=True)]
    )


def _is_level(row: Row, start: int, width: int, is_lowest: bool) -> bool:
    cells = row.cells[start:width]
    if row.is_comment or len(cells) < width - start or row.kind(start - 1) in (NUMBER, TIME):
        return False
    return all(cells) if is_lowest else bool(cells[0])


def _names_only_a_time(name: str) -> bool:
    return is_time_name(name) and not is_unit(name)


def _joined(levels: Sequence[Sequence[str]]) -> list[str]:
    """An empty cell of an upper level is merged with the one before it."""
    spread: list[Iterator[str]] = [accumulate(level, lambda before, label: label or before) for level in levels[:-1]]
    return [".".join(filter(None, labels)) for labels in zip(*spread, levels[-1], strict=False)]
