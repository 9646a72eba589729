"""What a source hands to the core: tables, made of batches of rows that are not yet typed or timed."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import Any, Literal, TypeAlias

import numpy as np
import pyarrow as pa

from extractors.table.arrays import Ints, Mask, keep
from extractors.table.numbers import Numbers


class Syntax(Enum):
    """How numbers may be spelled in text as written."""

    PLAIN = auto()  # with a decimal point and no grouping
    JSON = auto()  # plain; also `true` and `false` are booleans and `[...]` is a list
    DECIMAL = auto()  # plain; exact, so that a fraction becomes float64 only if it survives the round trip
    CELL = auto()  # with either decimal mark, and digits may be grouped
    COMMA_SEPARATED = auto()  # a cell, in a file whose delimiter speaks against a decimal comma
    SEMICOLON_SEPARATED = auto()  # a cell, in a file whose delimiter speaks for one


CELL_SYNTAXES = (Syntax.CELL, Syntax.COMMA_SEPARATED, Syntax.SEMICOLON_SEPARATED)


@dataclass(slots=True)
class Written:
    """A column of text as written, null where empty. The core types it from all the values of the table."""

    text: pa.Array
    syntax: Syntax = Syntax.PLAIN
    quoted: Mask | bool = False
    """Which values the format itself marks as text, as JSON does with `"12"`."""
    numbers: Numbers | None = None
    """The values as plain numbers, where the reader has had to read them already."""

    def filter(self, mask: Mask) -> "Written":
        quoted = self.quoted if isinstance(self.quoted, bool) else self.quoted[mask]
        return Written(keep(self.text, mask), self.syntax, quoted)


@dataclass(frozen=True, eq=False)
class InPlaceKind:
    """What some columns of one block have in common."""

    syntax: Syntax
    point: int
    comma: int
    """Their evidence, read with either decimal mark."""
    cut: Callable[[int], pa.Array]


class ReadInPlace(Written):
    """Numbers that were read where they stood. Their text, which is seldom needed, is cut out only then."""

    quoted, numbers, _text = False, None, None

    def __init__(self, kind: InPlaceKind, index: int, point: pa.Array | None, comma: pa.Array | None) -> None:
        self.kind, self._index, self.point, self.comma, self.syntax = kind, index, point, comma, kind.syntax

    @property
    def text(self) -> pa.Array:
        if self._text is None:
            self._text = self.kind.cut(self._index)
        return self._text

    def __reduce__(self) -> tuple[Any, ...]:
        return Written, (self.text, self.syntax)


Column: TypeAlias = "Written | pa.Array"


@dataclass(frozen=True)
class Reject:
    """A record that cannot become a row."""

    reason: str
    position: str
    raw: str
    row: int = 0
    """How many of its batch's rows come before it."""


@dataclass
class Batch:
    """Some rows of a table. Batches of one table may differ in their columns and types."""

    columns: dict[str, Column]
    rows: int
    units: Mapping[str, str] = field(default_factory=dict)
    rejects: list[Reject] = field(default_factory=list)
    counts: Counter[str] = field(default_factory=Counter)
    """For the summary, such as `{"comment lines skipped": 2}`."""
    locate: Callable[[int], tuple[str, str | None]] | None = None
    """A row's position in the source, such as `run.csv line 7`, and its raw text if known. It must pickle."""
    extras: dict[str, Column] = field(default_factory=dict)
    """Columns about the rows, such as a topic or a file name. They are never guessed to be the time."""
    layout: str | None = None
    """For previews: how the reader took the file, such as `delimiter ';', header on line 5`."""
    live: bool = False
    """As `Table.live`, for formats such as plain text that never hold a time column."""
    fallback_time: pa.Array | None = None
    """Int64 nanoseconds for rows with no time column, such as a broker's time of each message."""
    empty_records: Ints = field(default_factory=lambda: np.empty(0, np.int64))
    """For each record of empty cells that was left out, how many rows come before it."""
    zone: str | None = None
    """What the source says of its time zone outside the rows, such as in a preamble."""
    stamps: tuple[Any, Any] | None = None
    """A `TimeReading` and the `Stamps` that it gives, where the source has had to read the times already."""

    def filter(self, mask: Mask) -> "Batch":
        def kept(columns: dict[str, Column]) -> dict[str, Column]:
            return {
                name: column.filter(mask) if isinstance(column, Written) else keep(column, mask)
                for name, column in columns.items()
            }

        before = np.concatenate([[0], np.cumsum(mask)])
        return replace(
            self,
            columns=kept(self.columns),
            extras=kept(self.extras),
            rows=int(before[-1]),
            stamps=None,
            rejects=[replace(reject, row=int(before[reject.row])) for reject in self.rejects],
            empty_records=before[self.empty_records],
            locate=self.locate and _Through(self.locate, np.flatnonzero(mask)),
            fallback_time=None if self.fallback_time is None else keep(self.fallback_time, mask),
        )


@dataclass(frozen=True)
class _Through:
    locate: Callable[[int], tuple[str, str | None]]
    original_rows: Any

    def __call__(self, row: int) -> tuple[str, str | None]:
        return self.locate(int(self.original_rows[row]))


Rows: TypeAlias = "Batch | pa.RecordBatch | pa.Table | Sequence[Mapping[str, Any]]"
Chunk: TypeAlias = "Rows | Callable[[], Rows]"
"""Rows, or a `functools.partial` that parses some bytes to rows, which the core calls on a worker thread."""


@dataclass(frozen=True)
class Table:
    """The rows of one output file."""

    name: str
    chunks: Iterable[Chunk] | Callable[[], Iterable[Chunk]]
    """A late value can change a column's type, and then the table is read again. Give a function where reading
    again is cheap and gives the same rows; an iterable is read once, and kept in scratch space meanwhile."""
    kind: Literal["samples", "events", "log"] = "samples"
    """Events may share a timestamp by nature, so `ON_EQUAL_TIME` defaults to `spread` for them on the platform.
    A log has a `MESSAGE` column, and becomes a JSON Lines file that the platform shows as a journal."""
    live: bool = False
    """With no time column the rows are a snapshot, stamped with the time of the run, rather than ambiguous."""
    stream: bool = False
    """One part of a stream: typed by the stream rules, and never cut by `MAX_RECORDS`, which its source applies."""
    time_column: str | None = None
    """The source's own choice of time column, which `TIMESTAMP_COLUMN` overrides."""
    tags: Sequence[str] = ()
    """Columns that are the source's dimensions, such as a campaign or a bus."""
    units: Mapping[str, str] = field(default_factory=dict)
    ordered_by_cursor: bool = False
    """Rows come in rising order of `CURSOR_COLUMN`, so a run that `MAX_RECORDS` cuts may still move the cursor."""
    overrides: Mapping[str, Any] = field(default_factory=dict)
    """Settings that do not hold for this table as given, such as a `time_origin` that the source has applied."""
    rows_done: int = 0
    """Rows at the start that an earlier run delivered. They are timed and typed with the rest, but not written."""
    restartable: bool = False
    """`chunks` is a function whose iterator may be closed before its end, and that may then be called again."""
