"""Finding the table in a grid of cells: its header, its units row, and the rows above them that are not data.

Delimited text and workbooks share these rules.
"""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

from extractors.errors import AmbiguousInput, InvalidConfig, shown
from extractors.formats.footers import categories, without_footer
from extractors.formats.heading import Heading
from extractors.formats.levels import find_levels
from extractors.formats.rows import EMPTY, NUMBER, TEXT, TIME, Row, is_fault, kind_of, plain_header, typical_rows
from extractors.formats.series import HEADER_ADVICE, doubtful_first_row, names_a_series
from extractors.table import numbers
from extractors.table.names import unique_names
from extractors.table.time_names import is_time_name, is_time_unit, names_a_zone
from extractors.table.units import bare_unit, is_unit

_REMARKS = re.compile(r"(?i)\b(?:comment|note|remark|event|marker|attached|detached|connected|stopped|end of file)s?\b")
_ZONE_LINE = re.compile(r"(?i)time[ _]?zone|zeitzone|utc[ _]offset")
_OFFSET = re.compile(r"\s[+-](?:0?[1-9]|1[0-4])(?:[:.]?[0-9]{1,2})?$")
_ROWS_THAT_SHOW_THE_BODY = 20
_MOST_ROWS_BELOW_HEADER = 3


class _Body(NamedTuple):
    """What the rows of data have in common."""

    width: int
    extent: int
    value_columns: list[int]
    anchor: int | None
    timed: bool


def find_heading(rows: Sequence[Row], name: str, header: int | None = None, headless: bool = False) -> Heading:
    """`rows` are the first of the grid. `header` and `headless` are what `HEADER_ROW` says, if it is set."""
    if header is not None and (header >= len(rows) or not rows[header].filled):
        raise InvalidConfig(f"HEADER_ROW points at an empty row of {name}, or past its end.")
    if header is None or header < len(without_footer(rows)):
        rows = without_footer(rows)
    body = _find_body(rows[0 if header is None else header + 1 :] or rows)
    if not body.extent and header is None:
        return Heading(["column_1"], {}, None, len(rows), 0, (), None, 1)
    if headless:
        heading = _no_heading(0, body)
    else:
        given = None if header is None else _heading_at(rows, header, body)
        heading = _heading_of_levels(rows, header, body) or given or _found_heading(rows, name, body)
    top = heading.first_data if heading.header is None else heading.header
    data = (row.cells for row in rows[heading.first_data :] if not row.is_comment and len(row.cells) == body.width)
    above = (" ".join(row.cells).strip() for row in rows[:top])
    anchor_name = heading.names[heading.anchor] if heading.anchor is not None else ""
    return replace(
        heading,
        filled=frozenset(index for index, cells in enumerate(zip(*data, strict=True)) if any(cells)),
        zone=next(
            (line for line in filter(_ZONE_LINE.search, above) if names_a_zone(line) or _OFFSET.search(line)), None
        ),
        is_timed=body.timed or is_time_name(anchor_name),
        categories=categories(rows[heading.first_data :], heading.anchor),
    )


def _found_heading(rows: Sequence[Row], name: str, body: _Body) -> Heading:
    header = _find_header(rows, body)
    first = _first_of_headless(rows, body) if header is None else header
    if header is None and names_a_series(rows[first:], name):
        header, body = first, _find_body(rows[first + 1 :])
    _refuse_doubtful_start(rows, first, name)
    return _no_heading(first, body) if header is None else _heading_at(rows, header, body)


def _no_heading(first_data: int, body: _Body) -> Heading:
    return Heading(unique_names([""] * body.width), {}, None, first_data, body.extent, (), body.anchor, body.width)


def _heading_of_levels(rows: Sequence[Row], header: int | None, body: _Body) -> Heading | None:
    """Where the header has several rows of names. Only over numbers can a row of words be told from a record."""
    if body.anchor is None or body.value_columns[-1] == body.anchor:
        return None
    start = header or 0
    dated = (index for index in range(start, len(rows)) if rows[index].kind(body.anchor) >= NUMBER)
    end = next((index for index in dated if _is_data(rows[index], body)), start)
    levels = find_levels(rows[start:end], body.anchor, body.extent)
    if not levels or (header is not None and levels.rows.start):
        return None
    top, below = start + levels.rows.start, start + levels.rows.stop
    if _recurs(rows[below - 1], rows[end : end + _ROWS_THAT_SHOW_THE_BODY], body.anchor):
        return None  # a record that has lost its time
    heading = _heading_at([*rows[: below - 1], Row(levels.names), *rows[below:]], below - 1, body)
    if any(row.filled and not row.is_comment for row in rows[heading.first_data : end]):
        return None
    return replace(heading, header=top, written=(*(tuple(row.cells) for row in rows[top:below]), *heading.written[1:]))


def _recurs(row: Row, below: Sequence[Row], anchor: int) -> bool:
    """Whether a word of the row comes again in its column of the records."""
    pairs = (zip(row.cells, other.cells, strict=False) for other in below if other.kind(anchor) >= NUMBER)
    return any(own == cell and kind_of(own) == TEXT for cells in pairs for own, cell in cells)


def _find_body(rows: Sequence[Row]) -> _Body:
    last = typical_rows(rows)[-_ROWS_THAT_SHOW_THE_BODY:]
    if not last:
        return _Body(1, 0, [], None, False)
    kinds = [Counter(column) for column in zip(*(row.kinds for row in last), strict=True)]
    value_columns = [index for index, count in enumerate(kinds) if count[NUMBER] + count[TIME] > count[TEXT]]
    time_columns = [index for index in value_columns if kinds[index][TIME] > kinds[index][NUMBER]]
    anchor = next(iter(time_columns or value_columns), None)
    return _Body(len(kinds), max(row.extent for row in last), value_columns, anchor, bool(time_columns))


def _heading_at(rows: Sequence[Row], header: int, body: _Body) -> Heading:
    written, first = [rows[header]], header + 1
    for index in range(first, len(rows)):
        if rows[index].filled and not rows[index].is_comment:
            if len(written) > _MOST_ROWS_BELOW_HEADER or not _belongs_to_header(rows[index], body, len(written)):
                break
            written.append(rows[index])
            first = index + 1
    if _lacks_index_name(written[0], body):
        written[0] = Row(["", *written[0].cells])
    cells = written[0].cells
    named = _least_cells(written[0], rows[first:])
    names = unique_names(cells)
    units_row = next((row.cells for row in written[1:] if any(map(is_unit, row.cells))), ())
    units = {name: unit for name, unit in zip(names, map(bare_unit, units_row), strict=False) if unit}
    anchor = body.anchor if body.anchor is not None and body.anchor < named else None
    lines, width = tuple(tuple(row.cells) for row in written), named if named < written[0].extent else body.width
    return Heading(names, units, header, first, named, lines, anchor, width, labels=tuple(cells))


def _least_cells(header: Row, below: Sequence[Row]) -> int:
    """Loggers leave out the last cells where they have nothing to remark. Such rows are the rule, not damage."""
    records = [row for row in below if row.values and not row.is_comment]
    usual, count = next(iter(Counter(len(row.cells) for row in records).most_common(1)), (0, 0))
    usual = min((len(row.cells) for row in records), default=0) if 2 * count <= len(records) else usual
    short = [row for row in records if len(row.cells) == usual]
    if not 1 < usual < header.extent or 2 * len(short) < len(records):
        return header.extent
    longer = [row for row in records if len(row.cells) > usual]
    are_named_so = all(map(_REMARKS.search, header.cells[usual : header.extent]))
    are_words = all(kind <= TEXT for row in longer for kind in row.kinds[usual:])
    is_shown = len(short) > 1 and any(row.extent > usual and row.kinds[:usual] == short[0].kinds for row in longer)
    return usual if (are_named_so and len(short) > len(longer)) or (are_words and is_shown) else header.extent


def _lacks_index_name(header: Row, body: _Body) -> bool:
    """R writes row names with no cell for them in the header, which the place of the time gives away."""
    one_short = len(header.cells) + 1 == body.width == body.extent
    return bool(one_short and body.timed and body.anchor and is_time_name(header.cells[body.anchor - 1]))


def _first_data(rows: Sequence[Row], body: _Body) -> int:
    first = next((index for index, row in enumerate(rows) if _is_data(row, body)), len(rows))
    usual = next((i for i in range(first, len(rows)) if len(rows[i].cells) == body.width and rows[i].values), first)
    after_other_table = (
        usual > first and len(rows[usual - 1].cells) == body.width and _names_the_time(rows[usual - 1], body)
    )
    return usual if after_other_table else first


def _first_of_headless(rows: Sequence[Row], body: _Body) -> int:
    first = _first_data(rows, body) % len(rows)
    while first and rows[first - 1].values and len(rows[first - 1].cells) == body.width and rows[first - 1].filled > 2:
        first -= 1  # a first row that is damaged is still data
    return first


def _refuse_doubtful_start(rows: Sequence[Row], first: int, name: str) -> None:
    for row in rows[:first]:
        if row.is_record and row.kind(0) >= NUMBER and row.filled > 1 and (row.values > 1 or row.kind(0) == TIME):
            raise AmbiguousInput(
                f"{name} has a row that looks like data, {shown(' '.join(row.cells))}, above the table or unlike "
                f"its other rows. {HEADER_ADVICE}"
            )
    cells = rows[first].cells
    if len(cells) > 2 and _counts_up(cells) and any("." in row.cells[0] for row in rows[first:] if row.cells):
        raise doubtful_first_row(rows[first], name)


def _counts_up(cells: Sequence[str]) -> bool:
    """As the names that pandas gives to columns that have none."""
    return all(cell == str(index) for index, cell in enumerate(cells))


def _is_data(row: Row, body: _Body) -> bool:
    if body.anchor is None or row.is_comment or row.filled < min(body.extent, 2) or len(row.cells) < body.extent:
        return False
    if row.kind(body.anchor) == EMPTY and not row.cells[0]:
        return row.kinds[1:2] != [TEXT] and row.values > 1 and all(row.kind(c) != TEXT for c in body.value_columns)
    return row.kind(body.anchor) >= (TIME if body.timed else NUMBER) and not row.cells[0].endswith((":", "="))


def _find_header(rows: Sequence[Row], body: _Body) -> int | None:
    if (plain := plain_header(rows)) is not None:
        return plain
    if body.anchor is None:  # all text: only what is plainly narrower than the table is above it
        wide = (i for i, row in enumerate(rows) if _spans(row, body) and len(row.cells) >= body.extent)
        return next((index for index in wide if not rows[index].is_comment), None)
    if len(rows[0].cells) == body.width > 2 and not rows[0].cells[0] and _counts_up(rows[0].cells[1:]):
        return 0
    first_data = _first_data(rows, body)
    wide_rows = [index for index, row in enumerate(rows[:first_data]) if _spans(row, body)]
    named = [index for index in wide_rows if not _has_values(rows[index], body) and not rows[index].is_comment]
    numbered = [index for index in wide_rows if not rows[index].is_comment and rows[index].kind(body.anchor) == TEXT]
    commented = [index for index in wide_rows if rows[index].is_comment and not rows[index].values]
    for candidates in (named, numbered, commented):
        timely = [index for index in candidates if _names_the_time(rows[index], body)]
        full = [index for index in timely if rows[index].extent >= body.extent]
        if full or (timely and not any(rows[index].extent >= body.extent for index in named if index > timely[-1])):
            last = (full or timely)[-1]
            return last - 1 if last - 1 in timely and rows[last].is_units else last
    if named:
        header = named[-1]
        while header - 1 in named:
            header -= 1
        for index in range(header + 1, named[-1] + 1):
            header = index if _starts_table(rows[index], rows[header], body, index) else header
        is_units = rows[header].is_units and is_unit(rows[header].cells[0])
        return header - 1 if is_units and header - 1 in numbered and _rises(rows[header - 1]) else header
    above = next((index for index in reversed(range(first_data)) if rows[index].filled), None)
    if above is None:
        return None
    if above in commented and len(rows[above].cells) == body.width:
        has_units = above - 1 in commented and (rows[above].is_units or rows[above].units > rows[above - 1].units + 1)
        return above - 1 if has_units else above
    return above if _may_be_names(rows[above], body) else None


def _may_be_names(row: Row, body: _Body) -> bool:
    """Whether the row just above the data is its header, though it has numbers in it or is of another width."""
    if row.is_comment or body.anchor is None:
        return False
    if len(row.cells) != body.width:  # if it names the columns, every row below is damaged, and that must be said
        is_names = row.filled > 1 and not row.values and not row.cells[0].endswith((":", "="))
        return is_names and (row.filled > 2 or is_time_name(row.cells[0]))
    label = row.cells[body.anchor]
    is_label = (
        _spans(row, body) and row.kind(body.anchor) == TEXT and not is_fault(label) and not any(map(str.isdigit, label))
    )
    return is_label and (body.timed or (body.anchor == 0 and row.values > 1 and _rises(row)))


def _starts_table(row: Row, above: Row, body: _Body, rows_above: int) -> bool:
    """Whether the lower of two rows of words is the header, rather than units or a row of data that has no values."""
    if row.is_units or not (body.timed or (rows_above > 1 and body.extent > 1)):
        return False
    if body.timed and (above.values or above.extent < row.extent or len(above.cells) != len(row.cells)):
        return True
    words = [cell for cell, kind in zip(row.cells, row.kinds, strict=True) if kind == TEXT]
    only_values_below = len(body.value_columns) == body.extent
    return only_values_below and len(set(words)) == body.extent and not any(map(is_fault, words))


def _rises(row: Row) -> bool:
    """Whether a row's numbers rise, as those of channels or wavelengths do."""
    cells = (cell.replace(",", ".") for cell in row.cells)
    return all(low < high for low, high in pairwise(float(cell) for cell in cells if numbers.is_finite(cell)))


def _spans(row: Row, body: _Body) -> bool:
    """Whether a row is wide enough to name the table's columns."""
    least = 1 if row.extent == body.extent <= 2 else max(2, body.extent // 2)  # an index column may have no name
    return row.filled >= least and row.extent * 3 >= body.extent * 2


def _has_values(row: Row, body: _Body) -> bool:
    return TIME in row.kinds or any(row.kind(column) == NUMBER for column in body.value_columns)


def _names_the_time(row: Row, body: _Body) -> bool:
    cell = row.cells[body.anchor] if body.anchor is not None and body.anchor < len(row.cells) else ""
    if cell in ("UTC", "TS") and row.is_units:
        return False
    return is_time_name(cell) and not cell.endswith((":", "=")) and TIME not in row.kinds


def _belongs_to_header(row: Row, body: _Body, header_rows: int) -> bool:
    """Whether a row below the header gives units, or more about the columns, or rules them off."""
    if body.anchor is None or row.kind(body.anchor) >= NUMBER:
        return False
    if all(set(cell) <= set("-=_:") for cell in row.cells):
        return body.timed or all(len(cell) > 1 for cell in row.cells)
    if row.is_types and row.kind(body.anchor) == TEXT:
        return True
    unit_cells = [row.cells[column] for column in body.value_columns if column < len(row.cells) and row.cells[column]]
    if any(kind >= NUMBER and cell != "1" for cell, kind in zip(row.cells, row.kinds, strict=True)):
        return False
    if header_rows > 1:
        return body.timed and row.kind(body.anchor) == EMPTY and not row.values
    known = [
        cell for cell in unit_cells if is_unit(cell) and cell not in numbers.MISSING_WORDS and cell.lower() != "none"
    ]
    if not known or body.timed or is_time_unit(row.cells[0]):
        return bool(known)
    # In `ann,A` the letter is a grade: a units row has nothing to say about a column of text.
    words = [cell for column, cell in enumerate(row.cells) if column not in body.value_columns and bare_unit(cell)]
    return 2 * len(known) >= len(unit_cells) and (all(map(is_unit, words)) or sum(map(len, known)) > len(known))
