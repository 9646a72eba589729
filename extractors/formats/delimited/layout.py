"""Telling a file's delimiter and heading from its first lines."""

import re
from itertools import dropwhile, takewhile

import numpy as np

from extractors import limits
from extractors.errors import AmbiguousInput
from extractors.formats import footers
from extractors.formats.blocks import count_line_breaks, last_line_end, record_too_large
from extractors.formats.decoding import require_utf8
from extractors.formats.delimited.dialect import NO_DELIMITER, Dialect, Layout, alike_digits
from extractors.formats.delimited.quotes import find_quotes, record_spans
from extractors.formats.grid import find_heading
from extractors.formats.options import FormatOptions
from extractors.formats.rows import NUMBER, TEXT, TIME, Row, of_usual_width, plain_header, typical_rows
from extractors.formats.stream import Stream
from extractors.table.names import check_column_count
from extractors.table.numbers import MISSING_WORDS
from extractors.table.time_names import is_time_name, names_a_clock

_SEPARATOR_LINE = re.compile(rb'"?sep=(.)"?[,;\t]*\r?\n', re.IGNORECASE)
_HASHED_CELL = re.compile(rb"#\w+[,;\t|]|#[0-9]+ ")
_NAME = re.compile(r"[^\W\d][\w.]*(?: [\w.()\[\]]+)?")
_SAMPLE_BYTES = 1 << 18
_SAMPLE_RECORDS = 2000
_SAMPLE_CELLS = 20_000
_GLANCE_RECORDS = 12
_ALIGNED = (Dialect(" ", 1), Dialect(" ", 1, whole_times=True), Dialect(" ", 2))
_DELIMITED = tuple(map(Dialect, ",;\t|"))


def find_layout(stream: Stream, options: FormatOptions) -> Layout:
    data = _sample(stream, options.header_row or 0)
    require_utf8(data, stream.name, 1)
    declared = _SEPARATOR_LINE.match(data)
    delimiter = options.delimiter or (declared and declared[1].decode())
    dialects: tuple[Dialect, ...]
    if delimiter:
        dialects = _ALIGNED if delimiter == " " else (Dialect(delimiter),)
    else:
        dialects = (*(dialect for dialect in _DELIMITED if dialect.delimiter.encode() in data), Dialect(NO_DELIMITER))
    if options.header_row is None and not declared:
        # Most files start with their header, and a glance at both ends of the sample is enough to see it.
        glance = _best(data, dialects, _GLANCE_RECORDS)
        if glance.is_table and glance.has_header and not glance.rows[0].values and glance.is_even:
            layout = glance.layout(stream.name, options)
            if layout.heading.header == 0:
                return layout
    reading = _best(data, dialects, _SAMPLE_RECORDS + (options.header_row or 0))
    if not delimiter and reading.width == 1:
        aligned = _best(data, _ALIGNED, _SAMPLE_RECORDS + (options.header_row or 0))
        reading = aligned if aligned.is_table and aligned.values > reading.values else reading
    if declared:
        reading.rows[0] = Row([])
    return reading.layout(stream.name, options)


def _sample(stream: Stream, least_lines: int) -> bytes:
    size = _SAMPLE_BYTES
    while len(data := stream.peek(size)) == size:
        lines = count_line_breaks(data)
        if lines > least_lines + _GLANCE_RECORDS or (size > limits.RECORD_BYTES // 8 and lines > least_lines + 1):
            return data[: last_line_end(data)]
        if size > limits.RECORD_BYTES:
            if lines:
                return data[: last_line_end(data)]
            raise record_too_large(f"{stream.name} line 1")
        size = min(size * 4, limits.RECORD_BYTES + 1)
    return data.rstrip(b"\x1a")


def _best(data: bytes, dialects: tuple[Dialect, ...], most_records: int) -> "_Reading":
    return max((_Reading(data, dialect, most_records) for dialect in dialects), key=_Reading.score)


class _Reading:
    """The sample, as one dialect reads it."""

    def __init__(self, data: bytes, dialect: Dialect, most_records: int) -> None:
        self._data, self._dialect = data, dialect
        quotes = find_quotes(data, ord(dialect.delimiter))
        inside = quotes.inside(len(data)) if len(quotes.opens) else None
        self._starts, self._ends = record_spans(np.frombuffer(data, np.uint8), inside)
        self.rows: list[Row] = []
        cells = 0
        for index in range(min(most_records, len(self._starts))):
            self.rows.append(self._row(index))
            cells += len(self.rows[-1].cells)
            if cells > _SAMPLE_CELLS and len(self.rows) > most_records - _SAMPLE_RECORDS + 5 and self.rows[-1].values:
                break
        if any(row.is_comment for row in self.rows) and self._is_led_by_hashes():
            self.rows = [self._row(index, may_be_hashed=True) for index in range(len(self.rows))]
        last = [self._row(len(self._starts) - 1)] if most_records == _GLANCE_RECORDS and len(self._starts) else []
        self._judge(last)

    def _is_led_by_hashes(self) -> bool:
        """Whether every record starts as `#12` does, so that none would be left if those were comments."""
        valued = [index for index, row in enumerate(footers.without_footer(self.rows)) if row.values and row.filled > 1]
        records = list(dropwhile(lambda index: not _HASHED_CELL.match(self._data, self._starts[index]), valued))
        return bool(records) and all(self.rows[index].is_comment for index in records)

    def _judge(self, last: list[Row]) -> None:
        """Measures how well the rows make a table. `last` is the sample's last row, if the others stop short of it."""
        present = [row for row in [*footers.without_footer(self.rows), *last] if row.filled and not row.is_comment]
        typical = typical_rows(present)
        is_plain = plain_header(present) is not None
        typical = typical if is_plain or (typical and typical[0].is_record) else of_usual_width(present)
        self.width = len(typical[0].cells) if typical else 1
        start = present.index(typical[0]) if typical else 0
        while start and len(present[start - 1].cells) == self.width:
            start -= 1
        fitting = [row for row in present[start:] if len(row.cells) == self.width]
        self.agreement = len(fitting) / max(len(present) - start, 1)
        # The first rows are of one width, and reach as far as rows like the last.
        self.is_even = len(fitting) == len(present) and all(
            any(row.kind(0) == end.kind(0) and (TIME in row.kinds) == (TIME in end.kinds) for row in self.rows[1:])
            for end in last
        )
        self.values = sum(row.values for row in fitting) / max(len(fitting), 1)
        records = [row for row in fitting if row.is_record and row not in last]
        first_record = next((row for row in records if row.kind(0) != TEXT), records[0] if records else None)
        above = self.rows[: self.rows.index(first_record)] if first_record else fitting[:1]
        extent = max((row.extent for row in fitting), default=0)
        headers = [
            row
            for row in above
            if TEXT in row.kinds and extent <= len(row.cells) and row.extent <= self.width
            if first_record or not row.values
        ]
        self.has_header = is_plain or bool(headers)
        if self.width == 1 and headers and headers[-1].cells[0].count(",") > 1:
            self.values = 0  # under `time,a,b`, the row `08:00:00,1` is short and has no fraction
        # A table under a header that names its time is not taken for plain text just because it is damaged.
        names_time = is_plain or (
            first_record and any(not row.values and is_time_name(row.cells[0]) for row in headers)
        )
        agrees = self.agreement > 0.8 or bool(names_time and self.agreement >= 0.5)
        mostly_values = self.values >= 0.75 * extent
        self.is_table = self.width > 1 and agrees and self.values > 0 and (self.has_header or mostly_values)
        if not self.is_table and self.agreement == 1:
            self.is_table = self._is_small_table(present, fitting)

    def _is_small_table(self, present: list[Row], fitting: list[Row]) -> bool:
        """Lines that all split alike, though they hold too few values, or too few columns, to show it that way."""
        first, *others = fitting
        if self.width == 1:
            is_column = len(present) == len(fitting) > 1 and all(row.values for row in others)
            return is_column and (not first.values or first.kind(0) == TIME or "." in first.cells[0])
        above = takewhile(lambda row: row is not first, self.rows)
        names = [row for row in above if row.is_comment and len(row.cells) == self.width]
        if self.values > 0 and any(not row.values and any(map(names_a_clock, row.cells)) for row in names):
            self.has_header = True
            return True
        gap = self._dialect.delimiter.encode() + b" "
        if self._dialect.delimiter == " " or gap in self._data or len(present) > len(fitting) or not others:
            return False  # prose has spaces after its commas
        if all(TIME in row.kinds for row in fitting):
            return not any(
                " " in cell for row in fitting for cell, kind in zip(row.cells, row.kinds, strict=True) if kind == TEXT
            )
        return len(others) > 1 and len(set(first.cells)) == self.width and all(map(_NAME.fullmatch, first.cells))

    def score(self) -> tuple[float, ...]:
        splits = self.width > 1 or self.values > 0.5
        headed = min(self.width, 2) if self.values > 0 and self.has_header else 0
        return splits, headed, self.agreement > 0.8, self.values, self.agreement, self.width

    def layout(self, name: str, options: FormatOptions) -> Layout:
        header = None
        if options.header_row:
            lines = [count_line_breaks(self._data[:start]) + 1 for start in self._starts[: len(self.rows)].tolist()]
            header = lines.index(options.header_row) if options.header_row in lines else len(self.rows)
        try:
            heading = find_heading(self.rows, name, header, headless=options.header_row == 0)
        except AmbiguousInput:
            if self.is_table or options.file_format == "csv":
                raise
            heading = find_heading(self.rows, name, headless=True)  # prose, most likely
        offset = int(self._starts[heading.first_data]) if heading.first_data < len(self._starts) else len(self._data)
        above = self._data[:offset]
        data = (row for row in self.rows[heading.first_data :] if row.filled and not row.is_comment)
        led_by_value = [row.kind(0) >= NUMBER for row in data if row.cells[0] not in MISSING_WORDS]
        return Layout(
            self._dialect,
            heading,
            offset,
            count_line_breaks(above) + 1,
            frozenset(map(alike_digits, above.splitlines())),
            heading.first_data - (heading.header is not None) - bool(heading.units),
            hash_starts_data=heading.anchor != 0 and 2 * sum(led_by_value) <= len(led_by_value),
            is_table=self.is_table,
        )

    def _row(self, index: int, may_be_hashed: bool = False) -> Row:
        record = self._data[self._starts[index] : self._ends[index]]
        if self._dialect.delimiter == "|" and b"+" in record and footers.is_rule(record.decode()):
            return Row([])  # as database shells draw
        comment = 0 if may_be_hashed and _HASHED_CELL.match(record) else self._dialect.comment_mark(record)
        cells = self._dialect.split(record[comment:].decode())
        if index == 0 and self._dialect.delimiter != " ":
            check_column_count(len(cells))
        return Row(cells[: limits.COLUMNS + 1], is_comment=comment > 0)
