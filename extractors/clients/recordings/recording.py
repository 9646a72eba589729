"""What every reader shares: the start time, the selection, damage, and the way from planned tables to the core's."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
import pyarrow as pa
from pydantic import BeforeValidator, Field

from extractors import limits
from extractors.errors import (
    AmbiguousInput,
    ExtractionError,
    InvalidConfig,
    LimitExceeded,
    MalformedInput,
    listed,
    shown,
    suggestion,
)
from extractors.formats import stream as streams
from extractors.formats.stream import Stream, table_name
from extractors.model import Model
from extractors.runtime.run import Run
from extractors.runtime.settings import Settings
from extractors.table import arrays
from extractors.table.arrays import Ints, Mask
from extractors.table.batch import Batch, Reject, Table
from extractors.table.datetimes import SECOND, format_instant
from extractors.table.epochs import PLAUSIBLE
from extractors.table.names import Selection
from extractors.table.options import ChannelOptions
from extractors.table.spool import Spool
from extractors.table.zones import instant_of

TIME = "recording time"
"""The column in which a reader hands over times that it has worked out."""
INSTANT = pa.timestamp("ns", "UTC")

Work = Callable[[], Batch]


class RecordingOptions(Model):
    dbc: Annotated[tuple[Path, ...], BeforeValidator(lambda v: [v] if isinstance(v, str | Path) else v)] = ()
    dbc_by_bus: dict[str, Path] = Field(default_factory=dict)
    """A DBC for each named bus, which takes the place of `dbc` there."""


@dataclass(frozen=True)
class Plan:
    """A table, before any of it is decoded."""

    name: str
    columns: Mapping[str, str]
    """Every column that it could have, with its unit."""
    chunks: Callable[[], Iterable[Work]] | None
    """Gives only the columns that the recording `wants`. None for a table that has no rows in this file."""
    tags: Sequence[str] = ()
    kind: Literal["samples", "events", "log"] = "samples"
    time_column: str = TIME
    overrides: Mapping[str, Any] = field(default_factory=dict)


class Recording:
    def __init__(self, stream: Stream, settings: Settings, run: Run, prefix: str, databases: Sequence[Stream]) -> None:
        """An empty prefix means that the run reads nothing else."""
        self.stream, self.name, self.settings, self.run = stream, stream.name, settings, run
        self.databases, self._prefix = databases, prefix
        self.selection = Selection(settings.select_columns)
        tags = settings.tag_columns.values() if isinstance(settings, ChannelOptions) else ()
        self._needed = {*tags, settings.timestamp_column}
        given = settings.time_origin
        self.given_origin = instant_of(given, settings.timezone, "TIME_ORIGIN") if given else None
        self.time_column_found = False
        self._rejects: Spool | None = None
        self._left_out: dict[str, list[str]] = {}

    def wants(self, column: str) -> bool:
        """Whether a column has to be decoded."""
        if self.selection.keeps(column) or column in self._needed:
            return True
        self.run.unread_columns.add(column)
        return False

    def origin(self, stated: int | None, local: bool = False) -> int:
        """The instant that elapsed time counts from. `stated` is the file's own, as a wall-clock time if `local`."""
        if self.given_origin is not None:
            return self.given_origin
        if not is_dated(stated):
            raise AmbiguousInput(
                f"{self.name} does not say when it was recorded. Set TIME_ORIGIN to the instant that its elapsed time "
                "counts from, such as 2024-05-14T08:00:00Z."
            )
        assert stated is not None
        if not local:
            return stated
        start = f"The start of {self.name}, which TIME_ORIGIN can replace,"
        return instant_of(format_instant(stated, local=True), self.settings.timezone, start)

    def origin_of_times(self, first: int, stated: int | None = None, local: bool = False) -> int:
        """For times that may count from 1970 instead. `TIME_ORIGIN` then dates the first of them."""
        return self.origin(first) - first if is_dated(first) else self.origin(stated, local)

    def leave_out(self, what: str, reason: str) -> None:
        self._left_out.setdefault(reason, []).append(what)

    def reject(self, rejects: list[Reject]) -> None:
        """Fails at once, unless bad records are to be set aside."""
        if not rejects:
            return
        if self.settings.on_bad_record != "reject":
            first = rejects[0]
            raise MalformedInput(f"{first.position}: {first.reason}. To keep what is whole, set ON_BAD_RECORD=reject.")
        self._rejects = self._rejects or Spool()
        self._rejects.append(Batch({}, 0, rejects=rejects))

    def damaged(self, offset: int, reason: str = "the file is cut short", raw: bytes = b"") -> None:
        self.reject([Reject(reason, f"{self.name} byte {offset:,}", raw.hex())])

    def require_modest_growth(self, packed: int, unpacked: int) -> None:
        if unpacked > max(limits.EXPANSION_ALLOWANCE_BYTES, limits.EXPANSION_RATIO * packed):
            raise LimitExceeded(f"{self.name} unpacks to more than {limits.EXPANSION_RATIO} times its size.")

    def rejected(self) -> Iterator[Table]:
        if self._rejects:
            yield Table(self._table_name(""), self._rejects, time_column=TIME, overrides=_OWN_TIME)

    def close(self) -> None:
        if self._rejects:
            self._rejects.close()

    @contextmanager
    def decoding(self) -> Iterator[None]:
        """The libraries meet damage with every kind of exception, the built-in ones included."""
        try:
            yield
        except (ExtractionError, ImportError):
            raise
        except Exception as error:
            detail = shown(f"{type(error).__name__}: {error}", 300)
            raise MalformedInput(f"{self.name} is damaged, cut short or in another format: {detail}.") from error

    def require_time_column(self, known: Sequence[str]) -> None:
        """Among other files, `TIMESTAMP_COLUMN` may be meant for those."""
        wanted = self.settings.timestamp_column
        if wanted and not self.time_column_found and wanted not in known:
            problem = f"TIMESTAMP_COLUMN names {shown(wanted)}, which is not in {shown(self.name, 200)}."
            if not self._prefix:
                raise InvalidConfig(problem + suggestion(wanted, known))
            self.run.note(f"{problem} Its own clock is used.")

    def tables(self, plans: Sequence[Plan], tag: str = "group") -> Iterator[Table]:
        """Tables that share a column's name are told apart by `tag`, or the platform would merge their channels."""
        for reason, names in self._left_out.items():
            self.run.note(f"Left out of {shown(self.name, 200)}: {listed(names, 200)}, because {reason}.")
            self.run.counts["items left out"] += len(names)
        self._left_out.clear()
        uses = Counter(column for plan in plans for column in plan.columns)
        self.require_time_column(list(uses))
        for plan in plans:
            for column in plan.columns:
                self.wants(column)
            if plan.chunks and (plan.kind == "log" or any(map(self.selection.keeps, plan.columns))):
                shares = any(uses[column] > 1 for column in plan.columns)
                yield self._table(plan, {tag: plan.name or table_name(self.name)} if shares else {})

    def _table(self, plan: Plan, constants: Mapping[str, str]) -> Table:
        def chunks() -> Iterator[Work]:
            assert plan.chunks
            with self.decoding():
                for work in plan.chunks():
                    yield partial(self._finished, work, constants)

        if self.settings.timestamp_column in plan.columns:
            timing: Mapping[str, Any] = {"sample_rate": None}
        else:
            timing = _OWN_TIME if plan.time_column == TIME else {"timestamp_column": None, "sample_rate": None}
        return Table(
            self._table_name(plan.name),
            chunks,
            plan.kind,
            time_column=plan.time_column,
            tags=[*plan.tags, *constants],
            units={column: unit for column, unit in plan.columns.items() if unit},
            overrides={**timing, **plan.overrides},
        )

    def _finished(self, work: Work, constants: Mapping[str, str]) -> Batch:
        with self.decoding():
            batch = work()
        tags = {name: pa.repeat(arrays.text_scalar(value), batch.rows) for name, value in constants.items()}
        return replace(batch, extras={**batch.extras, **tags}) if tags else batch

    def _table_name(self, name: str) -> str:
        return ".".join(filter(None, [self._prefix, name])) or table_name(self.name)


_OWN_TIME = dict.fromkeys(["timestamp_column", "timestamp_format", "time_origin", "sample_rate"])


def is_dated(instant: int | None) -> bool:
    """A clock that was never set shows 1904, 1970 or 1980."""
    return instant is not None and PLAUSIBLE.start <= instant < PLAUSIBLE.stop


def wall_clock(year: int, month: int, day: int, hour: int, minute: int, second: int, fraction: int = 0) -> int | None:
    """Nanoseconds since 1970 on the same clock, as `fraction` is nanoseconds. None for a date that does not exist."""
    try:
        return int(datetime(year, month, day, hour, minute, second, tzinfo=UTC).timestamp()) * SECOND + fraction
    except (ValueError, OverflowError):
        return None


def instants(elapsed: Ints, origin: int = 0, valid: Mask | None = None) -> pa.Array:
    """Null where the sum is past what int64 holds, which makes the row a bad record."""
    if origin > 0 and elapsed.max(initial=0) >= 2**63 - origin:
        valid = (elapsed < 2**63 - origin) & (True if valid is None else valid)
    complete = valid is None or bool(np.all(valid))
    return arrays.from_numpy(elapsed + origin if origin else elapsed, None if complete else valid).view(INSTANT)


def rows_per_batch(columns: int) -> int:
    """Narrow batches fit the processor's cache; wide ones need enough rows to pay for each column's overhead."""
    row_bytes = 8 * (columns + 1)
    return max(2 * streams.CHUNK_BYTES // row_bytes, min(4096, 3 * streams.CHUNK_BYTES // row_bytes), 1)
