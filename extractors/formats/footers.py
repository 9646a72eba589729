"""Lines that sum up, rule off or sign off a table. They are known by their words, so damage is never taken for one."""

import re
from collections.abc import Sequence
from itertools import pairwise

from extractors.formats.rows import EPOCH_DIGITS, NUMBER, TEXT, TIME, Row, is_fault

COUNTED_AS = "total and footer lines skipped"

_TOTALS = (
    r"(?:grand |sub-? ?)?totals?|sums?|summe|gesamt(?:summe)?|totale|totaal|total général"
    r"|end[ _]of[ _][a-z_ ]+|[0-9][0-9,.]* (?:rows?|records?|samples?)(?:\(s\))?(?: [a-z].*)?"
)
_STATISTICS = (
    r"averages?|avg|mean|median|min(?:imum)?|max(?:imum)?|std|st(?:d|andard)?[ .]*dev(?:iation)?|mittelwert"
    "|count|rows|records|samples|number of"
)
_SIGN_OFFS = (
    "end|ende|eof|summary|statistics|sources?|quelle|notes?|copyright|©|confidential"
    "|(?:(?:report|export|file|data|log|logging|query|test|measurement|acquisition|recording) )?"
    "(?:generated|exported|printed|created|downloaded|completed?|completion|finished|stopped|ended)"
)
_FIGURES = re.compile(rf"(?i)\W*(?:{_TOTALS}|{_STATISTICS})(?:\W.*)?")
_PLAIN = re.compile(rf"(?i)\W*(?:{_TOTALS})\W*")
# Python and Arrow both read this one.
LABEL = rf"(?i:[^\w©]*(?:{_TOTALS}|{_STATISTICS}|{_SIGN_OFFS})(?:\W.*)?)|[-=_*+|: ]*[-=_*]{{3}}[-=_*+|: ]*"
_LABEL = re.compile(LABEL)
_RULE = re.compile(r"[-=_+|: ]*[-=_]{3}[-=_+|: ]*|```")


def is_rule(line: str) -> bool:
    return _RULE.fullmatch(line) is not None


def is_label(cell: str) -> bool:
    return _LABEL.fullmatch(cell) is not None


def is_footer(row: Row, anchor: int | None, is_timed: bool, fits: bool = True) -> bool:
    """`anchor` is a column with a value in every record, which `is_timed` says is its time. A row that `fits` has
    the table's width."""
    line = " ".join(row.cells).strip()
    if not fits and (is_rule(line) or (row.values < 2 and " " in line and _PLAIN.fullmatch(line))):
        return True
    if anchor is None or row.kind(anchor) >= NUMBER or not line or (fits and not is_timed):
        return False
    (place, label), *others = ((index, cell) for index, cell in enumerate(row.cells) if cell)
    if is_rule(line) or _PLAIN.fullmatch(line):  # aligned columns split `(2 rows)`
        return is_timed or place == anchor
    if not others:
        return (place == anchor or ": " in label) and is_label(label)
    if (label.endswith(":") or not fits) and place == anchor and len(others) == 1:
        return is_label(label)
    # Words or a time beside the label make it a record, such as a job that is `completed`.
    has_words = any(row.kind(index) == TEXT and not is_fault(cell) for index, cell in others)
    if has_words or _has_time(row) or place > anchor:
        return False
    # In another column than the time's, `Max` is as likely the name in a record that has lost its time.
    return bool(_FIGURES.fullmatch(label) if place == anchor else is_timed and _PLAIN.fullmatch(label))


def first_cell(row: Row) -> tuple[int, str]:
    """The place and text of the first that is filled."""
    return next((index, cell) for index, cell in enumerate(row.cells) if cell)


def categories(rows: Sequence[Row], anchor: int | None) -> frozenset[tuple[int, str]]:
    """The labels that records among these rows hold as values, ahead of their time, and where."""
    dated = (row for row in rows if row.kind(anchor) >= NUMBER) if anchor else ()
    return frozenset(filter(lambda found: is_label(found[1]), set(map(first_cell, dated))))


def without_footer(rows: Sequence[Row]) -> Sequence[Row]:
    """For telling a table's layout, on which the end of a short file would otherwise weigh."""
    end = len(rows)
    while end and (
        not rows[end - 1].filled or (is_label(" ".join(rows[end - 1].cells)) and not _is_dated(rows, end - 1))
    ):
        end -= 1
    has_header = any(
        upper.filled > 1 and not upper.values and not is_rule(upper.cells[0]) and lower.values
        for upper, lower in pairwise(rows[end:])
    )
    return rows[:end] if end and rows[end - 1].values and not has_header else rows


def _is_dated(rows: Sequence[Row], index: int) -> bool:
    """Whether a row has a time and the width of the one before it, as a record that starts with `max` would."""
    return _has_time(rows[index]) and index > 0 and len(rows[index - 1].cells) == len(rows[index].cells)


def _has_time(row: Row) -> bool:
    return TIME in row.kinds or any(len(cell) >= EPOCH_DIGITS and cell[:EPOCH_DIGITS].isdigit() for cell in row.cells)
