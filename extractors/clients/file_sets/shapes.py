"""Which files may share a table: those with the same columns and units, each of which, alone, is read the same way."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import pyarrow.compute as pc

from extractors.errors import AmbiguousInput
from extractors.table import arrays
from extractors.table.batch import CELL_SYNTAXES, Batch, ReadInPlace, Syntax, Table, Written
from extractors.table.evidence import Seen, read_column
from extractors.table.numbers import FRACTION, MARKED
from extractors.table.options import TableOptions
from extractors.table.time_choice import TimeReading, choose_time
from extractors.table.timestamps import Clock
from extractors.table.types import TypeRules, decide_types, require_plain_marks

_COMMA_NUMBER = r"\s*[+-]?[0-9.' \x{a0}\x{202f}]*,[0-9.,]*(?:[eE][+-]?[0-9]+)?\s*"
_DOTTED_NUMBER = r"\s*[+-]?[0-9,' ]*\.[0-9.,]*(?:[eE][+-]?[0-9]+)?\s*"
_EITHER_MARK = r"\s*[+-]?[0-9]{1,3}[.,][0-9]{3}\s*"
_DOUBLY_COMMAED = r"[^,]*,[0-9]{3},[0-9,]*"
_DOUBLY_DOTTED = r"^[+-]?[0-9]{1,3}(?:\.[0-9]{3}){2}"


class Family(NamedTuple):
    """What shows without reading any value."""

    columns: frozenset[str] = frozenset()
    units: frozenset[tuple[str, str]] = frozenset()
    sheet: str | None = None
    tags: tuple[str, ...] = ()


class Reading(NamedTuple):
    """What a table's values decide for all of its rows."""

    time: TimeReading = TimeReading("snapshot")
    date_order: str | None = None
    decimal_mark: str = "."


class Shape(NamedTuple):
    family: Family
    reading: Reading
    only_for: int | None = None
    """The number of the one file that has this table, because its rows' meaning depends on the rows before them."""


class Verdict(NamedTuple):
    reading: Reading
    is_shareable: bool
    holds_for_each_row: bool
    """Any part of these rows would be read the same way alone, so they need not have come from one file."""


def judge(name: str, head: Sequence[Batch], options: TableOptions, is_whole: bool) -> Verdict:
    """`head` is the start of a file, and only its last batch has rows. Raises what reading it alone would raise."""
    batch = head[-1]
    time = choose_time(Table(name, ()), head, options, None)
    clock = Clock(time, options, 0)
    stamps = clock.read(batch, Counter())
    try:
        clock.require_one_order(stamps.order_evidence)
        mark, mark_is_plain = _decimal_mark(batch, time, options)
    except AmbiguousInput as error:
        if is_whole:
            raise AmbiguousInput(f"{name}: {error}") from None
        return Verdict(Reading(time), False, False)  # its own later rows must decide
    failures = {order: count for order, count in stamps.order_evidence.items() if "/" not in order}
    order = stamps.order if failures else None
    if not is_whole and order and list(failures.values()).count(failures[order]) > 1:
        return Verdict(Reading(time), False, False)  # so far its dates are like 05/05
    if not is_whole and not options.decimal_mark and _shows_no_mark(batch, time):
        mark = "?"
    runs_on = time.kind in ("rate", "clock") or time.yearless or stamps.repeats is not None
    if time.kind == "number" and isinstance(counted := batch.columns.get(time.columns[0]), Written):
        if time.decimal_mark == "," or _shows(counted, ","):
            mark_is_plain &= not arrays.matches(counted.text, _EITHER_MARK).any()
        else:  # a format with no marks to choose from reads these the same way
            time = replace(time, decimal_mark=None)
    unit_is_guessed = str(time.format).startswith("relative") and not options.timestamp_format
    each_date_decides = all(count == batch.rows for other, count in failures.items() if other != order)
    if time.columns and not (runs_on or stamps.order_evidence) and stamps.valid.all():
        batch.stamps = time, stamps
    is_plain = bool(stamps.valid.all()) and each_date_decides and mark_is_plain and not unit_is_guessed
    return Verdict(Reading(time, order, mark), not runs_on, is_plain and not runs_on)


def _decimal_mark(batch: Batch, time: TimeReading, options: TableOptions) -> tuple[str, bool]:
    """The mark, and whether each row shows it."""
    cells = _cells(batch, time)
    if options.decimal_mark or not any(_may_use_commas(column) for column in cells.values()):
        return options.decimal_mark or ".", True
    if all(
        column.syntax is Syntax.SEMICOLON_SEPARATED and not _shows(column, ".") for column in cells.values()
    ) and not any(
        _has(column, ",", _DOUBLY_COMMAED) for column in cells.values() if not isinstance(column, ReadInPlace)
    ):
        return ",", True
    rules = TypeRules(None, False, False, {})
    evidence = {name: read_column(column, Seen()).seen for name, column in cells.items()}
    try:
        require_plain_marks(evidence, rules)
    except AmbiguousInput:
        if options.column_types or options.select_columns:  # these may take the doubtful column out of the question
            return "?", False
        raise
    commas = {name for name, kind in decide_types(evidence, rules).items() if kind.mark == ","}
    dotted = sorted(name for name in cells.keys() - commas if _shows(cells[name], "."))
    return "." if not commas else f", but not in {dotted}" if dotted else ",", False


def _cells(batch: Batch, time: TimeReading) -> dict[str, Written]:
    return {
        name: column
        for name, column in batch.columns.items()
        if isinstance(column, Written) and column.syntax in CELL_SYNTAXES and name not in time.columns
    }


def _shows_no_mark(batch: Batch, time: TimeReading) -> bool:
    """Where the delimiter leaves room for decimal commas, which later rows may yet bring."""
    cells = [cell for cell in _cells(batch, time).values() if cell.syntax is not Syntax.COMMA_SEPARATED]
    return bool(cells) and not any(_shows(cell, ".") or _shows(cell, ",") for cell in cells)


def _may_use_commas(column: Written) -> bool:
    if (has_commas := _shows(column, ",")) or isinstance(column, ReadInPlace):  # whose numbers have one mark at most
        return has_commas
    text = column.text
    offsets, data = arrays.text_bytes(text)
    is_dot = data == ord(".")
    near = (is_dot[4:] & is_dot[:-4]).nonzero()[0] + 4  # as in 1.234.567, whose dots group digits
    if not len(near):
        return False
    rows = offsets.searchsorted(near, "right")
    suspects = text.take(arrays.from_numpy(rows[offsets[rows - 1] < near - 4] - 1))
    return bool(arrays.to_mask(pc.match_substring_regex(suspects, _DOUBLY_DOTTED)).any())


def _shows(column: Written, mark: str) -> bool:
    """Whether any value is a number with that mark in it."""
    if isinstance(column, ReadInPlace) and column.syntax in CELL_SYNTAXES:
        seen = column.kind.point if mark == "." else column.kind.comma
        return bool(seen & FRACTION and seen & MARKED)
    return _has(column, mark, _DOTTED_NUMBER if mark == "." else _COMMA_NUMBER)


def _has(column: Written, letter: str, pattern: str) -> bool:
    text = column.text
    return bool((arrays.text_bytes(text)[1] == ord(letter)).any() and arrays.matches(text, pattern).any())
