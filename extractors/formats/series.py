"""Headers whose names are numbers or dates, as in `Country,2020,2021`, above rows that start with text."""

from collections.abc import Sequence
from itertools import pairwise

from extractors.errors import AmbiguousInput, shown
from extractors.formats.rows import NUMBER, TIME, Row

HEADER_ADVICE = "Set HEADER_ROW to the row of the column names, or to 0 if there is none."

_YEARS = range(1900, 2101)
_MOST_YEARS_APART = 10
_ROWS_COMPARED = 50


def names_a_series(rows: Sequence[Row], name: str) -> bool:
    """Whether the first row's values are a series that the rows below it are not. Raises where that is in doubt."""
    first, below = rows[0], [row for row in rows[1 : _ROWS_COMPARED + 1] if row.values and not row.is_comment]
    places = [index for index, kind in enumerate(first.kinds) if kind >= NUMBER]
    if not below or not places or first.kind(0) >= NUMBER:
        return False
    if all(first.kinds[place] == TIME for place in places):
        return all({row.kind(place) for row in below} & {NUMBER, TIME} == {NUMBER} for place in places)
    series = _whole_numbers(first, places)
    if len(series) < len(places):
        return False
    steps, others = _steps(series), [_whole_numbers(row, places) for row in below]
    if all(number in _YEARS for number in series) and all(0 < abs(step) <= _MOST_YEARS_APART for step in steps):
        years_below = sum(1000 < number < 3000 for numbers in others for number in numbers)
        is_unlike, is_plain = 2 * years_below < len(below) * len(places), len(series) > 1
    else:
        is_even = len(series) > 2 and len(steps) == 1 and steps != {0}
        is_unlike = is_even and not any(len(numbers) == len(series) and len(_steps(numbers)) == 1 for numbers in others)
        is_plain = False  # wavelengths, or a first record of round numbers
    if is_unlike and not is_plain:
        raise doubtful_first_row(first, name)
    return is_unlike


def doubtful_first_row(row: Row, name: str) -> AmbiguousInput:
    return AmbiguousInput(
        f"The first row of {name}, {shown(' '.join(row.cells))}, may be names or data. {HEADER_ADVICE}"
    )


def _whole_numbers(row: Row, places: Sequence[int]) -> list[int]:
    cells = (row.cells[place] for place in places if place < len(row.cells))
    return [int(cell) for cell in cells if cell.isdecimal() and len(cell) < 10]


def _steps(numbers: Sequence[int]) -> set[int]:
    return {later - earlier for earlier, later in pairwise(numbers)}
