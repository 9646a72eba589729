"""Having the server leave out the rows that a run does not want: those before its cursor, and other shards'."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from extractors.clients.databases.bounds import Bounds, Range, take_share_of_window, wants_cursor_order
from extractors.errors import InvalidConfig, listed, shown, suggestion
from extractors.runtime.run import Shard
from extractors.sources.database.engine import Engine, Field, Kind, output_names
from extractors.sources.database.statement import Bound, Dialect, Statement
from extractors.table import arrays
from extractors.table.batch import Batch, Chunk
from extractors.table.flatten import to_batch
from extractors.table.text import as_text

_ODD_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_RISING = (Kind.INTEGER, Kind.DECIMAL, Kind.FLOAT, Kind.LOCAL_TIME, Kind.ZONED_TIME)


@dataclass(frozen=True)
class Narrowed:
    statement: Statement
    ordered_by_cursor: bool = False
    share_by: str | None = None
    """The column by which the shard's rows are still to be picked, where the server cannot do it."""


def narrow(statement: Statement, fields: Sequence[Field], engine: Engine) -> Narrowed:
    settings, run, dialect = engine.settings, engine.run, engine.dialect
    named = dict(zip(output_names(fields), fields, strict=True))
    for setting, name in (("CURSOR_COLUMN", settings.cursor_column), ("shard_column", settings.shard_column)):
        if name and name not in named:
            raise InvalidConfig(
                f"{setting} names {shown(name)}, but the columns are {listed(named)}.{suggestion(name, named)}"
            )
    share_by = None
    if run.shard.count > 1 and not take_share_of_window(settings, run):
        share_by = settings.shard_column or next(iter(named))
    if run.cursor and run.cursor.remembering and re.search(r"\b(limit|top|fetch (first|next))\b", statement.outline):
        run.note("QUERY limits its rows before the cursor picks the new ones. To read in pages, use MAX_RECORDS.")
    aliases = Counter((field.alias or field.name).casefold() for field in fields)
    inner = engine.nested(statement)
    if not inner or "" in aliases or len(aliases) < len(fields):
        if run.cursor or share_by:
            run.note("QUERY cannot be nested or repeats a column name, so all its rows are fetched and then sifted.")
        return Narrowed(statement, share_by=share_by)

    def column(name: str) -> str:
        return "q." + dialect.quote(named[name].alias or named[name].name)

    conditions: list[Statement] = []
    if (bounds := Bounds.of(settings, run)) and bounds.column in named:
        conditions += _within(column(bounds.column), named[bounds.column].kind, bounds, dialect)
    moves_cursor = run.cursor and run.cursor.remembering and run.acknowledges and not settings.lookback
    if moves_cursor and (name := settings.cursor_column) and named[name].kind in _RISING:
        conditions += filter(None, [engine.settled(_filtered(inner, conditions), column(name))])
    if share_by and dialect.hashed:
        share = dialect.hashed.format(column=column(share_by), count=run.shard.count)
        conditions.append(Statement.of(f"COALESCE({share}, 0) = {run.shard.index}"))
        share_by = None
    sort_by = settings.cursor_column if wants_cursor_order(settings, run) else None
    if not conditions and not sort_by:
        return Narrowed(statement, share_by=share_by)
    unsorted = _filtered(inner, conditions)
    nested = Statement.of(unsorted, f" ORDER BY {column(sort_by)}" if sort_by else "")
    is_ordered = sort_by and engine.sorts_as_the_cursor(unsorted, column(sort_by), named[sort_by].kind)
    return Narrowed(nested, bool(is_ordered), share_by)


def own_share(chunk: Chunk, column: str, shard: Shard) -> Batch:
    """Shards' state files depend on this hash, so it must never change."""
    batch = to_batch(chunk)
    text = as_text(batch.columns[column]).fill_null(arrays.text_scalar(""))
    offsets, data = arrays.text_bytes(text)
    places = np.arange(len(data)) - np.repeat(offsets[:-1], np.diff(offsets))
    mixed = (places.astype(np.uint64) << np.uint64(8) | data) * _ODD_MULTIPLIER
    mixed = (mixed ^ mixed >> np.uint64(29)) * _ODD_MULTIPLIER
    sums = np.concatenate([np.zeros(1, np.uint64), np.cumsum(mixed)])
    return batch.filter((np.diff(sums[offsets]) >> np.uint64(32)) % np.uint64(shard.count) == shard.index)


def _filtered(statement: Statement, conditions: Sequence[Statement]) -> Statement:
    where = [part for index, test in enumerate(conditions) for part in (" AND (" if index else " WHERE (", test, ")")]
    return Statement.of("SELECT * FROM (", statement, ") q", *where)


def _within(column: str, kind: Kind, bounds: Bounds, dialect: Dialect) -> list[Statement]:
    """A row whose value the server cannot judge, such as a null, is let through for the core to report."""
    tests: list[tuple[str, Range[Any], str]] = []
    if kind in (Kind.ZONED_TIME, Kind.LOCAL_TIME):
        tests.append((column, bounds.times(zoned=kind is Kind.ZONED_TIME), ""))
    elif kind in (Kind.INTEGER, Kind.DECIMAL, Kind.FLOAT):
        numbers = {Kind.INTEGER: bounds.integers, Kind.DECIMAL: bounds.decimals, Kind.FLOAT: bounds.floats}
        tests.append((column, numbers[kind](), ""))  # type: ignore[arg-type]
    elif kind in (Kind.TEXT, Kind.ANY) and dialect.as_bytes:
        text = dialect.as_bytes.format(column)
        tests.append((text, bounds.days(), f" OR {text} NOT LIKE '____-__-__%'"))
        tests.append((text, bounds.texts(), f" OR typeof({column}) <> 'text'" if kind is Kind.ANY else ""))
        if kind is Kind.ANY:
            tests.append((f"+{column}", bounds.floats(), f" OR typeof({column}) NOT IN ('integer', 'real')"))
    return [
        Statement.of(f"{compared} {operator} ", Bound(value), f" OR {column} IS NULL{unless}")
        for compared, limits, unless in tests
        for operator, value in zip((">=", "<"), limits, strict=True)
        if value is not None
    ]
