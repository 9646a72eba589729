"""SQLite files, through ADBC, with each value kept whatever type the others of its column have.

The driver fixes a column's type from the first rows, and then rounds or refuses what does not fit. So the query hands
it only values of the column's usual type, and spells out all others in one further column.
"""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import Any

import adbc_driver_manager
import adbc_driver_sqlite
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from extractors.clients.databases import values
from extractors.clients.ssh import Endpoint
from extractors.errors import (
    AccessDenied,
    AmbiguousInput,
    ExtractionError,
    InvalidConfig,
    MalformedInput,
    NoData,
    OutputFailed,
    RequestRejected,
    SourceNotFound,
    SourceUnavailable,
    listed,
)
from extractors.scratch import scratch_root
from extractors.sources.database.adbc import Adbc
from extractors.sources.database.engine import CONNECT_SECONDS, Engine, Field, Kind, output_names
from extractors.sources.database.statement import QUOTED_NAME, STRING, Dialect, Statement
from extractors.table import arrays
from extractors.table.batch import Batch, Chunk, Column, Syntax, Written
from extractors.table.text import as_text

# Numbers sort below all text, and text below all blobs. Comparing is much faster than calling typeof().
_FITS = {
    "integer": "typeof({0}) = 'integer'",
    "real": "+{0} BETWEEN -9e15 AND 9e15",
    "text": "+{0} >= '' AND +{0} < x''",
    "blob": "+{0} >= x''",
}
_EXAMPLES = {"integer": "0", "real": "0.5", "text": "''", "blob": "x'00'"}
_SPELLED_OUT = (
    "CASE WHEN NOT ({fits}) THEN substr(typeof({0}), 1, 1) || iif(+{0} < '', quote({0}), hex({0})) ELSE '' END"
)
_SAMPLED_ROWS = 1000
_MOST_BATCH_ROWS = 32_768

_BY_WORDS: dict[str, type[ExtractionError]] = {
    "no such table": SourceNotFound,
    "not a database|malformed database|image is malformed": MalformedInput,
    "is locked|is busy|disk I/O": SourceUnavailable,
    "unable to open": AccessDenied,
    "disk is full": OutputFailed,
}


class Sqlite(Engine):
    title = "SQLite"
    dialect = Dialect(
        quoted=rf"{STRING}|{QUOTED_NAME}|`(?:[^`]|``)*+`|\[[^\]]*\]",
        quotes="``",  # a name in double quotes that matches nothing would be taken for a string
        own_placeholders=r"\?\d*|[:@$]\w+",
        as_bytes="+{} COLLATE BINARY",
    )

    def connect(self, tunnel: Endpoint | None, cleanup: ExitStack) -> None:
        self._adbc = Adbc(adbc_driver_sqlite.connect(self._uri(self.address.database)), cleanup)
        self._adbc.execute(f"PRAGMA busy_timeout = {CONNECT_SECONDS * 1000}")
        self._adbc.execute("PRAGMA trusted_schema = OFF")
        self._adbc.execute(f"PRAGMA temp_store_directory = {self.dialect.quote(scratch_root())}")  # for large sorts
        for name, path in self.settings.attach.items():
            self._adbc.execute("ATTACH ? AS ?", [arrays.strings([self._uri(path)]), arrays.strings([name])])
        self._adbc.execute("PRAGMA query_only = ON")
        self._adbc.execute("BEGIN")
        self._encoding: str = self._adbc.fetch("SELECT encoding FROM pragma_encoding")[0][0]

    def default_table(self) -> str:
        found = self._adbc.fetch(
            "SELECT name FROM pragma_table_list WHERE schema = 'main' AND type IN ('table', 'virtual') "
            "AND substr(name, 1, 7) <> 'sqlite_' ORDER BY name"
        )
        if not found:
            raise NoData(f"{self.address} holds no tables.")
        if len(found) > 1:
            raise AmbiguousInput(
                f"{self.address} has the tables {listed(name for (name,) in found)}. Set TABLE or QUERY."
            )
        return '"' + str(found[0][0]).replace('"', '""') + '"'

    def describe(self, statement: Statement) -> list[Field]:
        with self._adbc.reader(f"SELECT * FROM ({statement.text()}) LIMIT 0", _bound(statement)) as reader:
            aliases = reader.schema.names
        names = [base if (base := re.sub(r":\d+$", "", alias)) in aliases else alias for alias in aliases]
        return [Field(name, Kind.ANY, alias=alias) for name, alias in zip(names, aliases, strict=True)]

    def rows(self, statement: Statement, fields: Sequence[Field]) -> Iterator[Chunk]:
        columns = [f"c{index}" for index in range(len(fields))]
        query = statement.text()
        # An offset keeps SQLite from working out an expression afresh for each mention of its column.
        inner = f"SELECT * FROM ({query}) LIMIT -1 OFFSET 0" if "(" in query else query
        named = f"WITH `extractors rows`({', '.join(columns)}) AS ({inner})"
        types, row_bytes = self._sample(named, columns, statement)
        fits = [_FITS[kind].format(column) for kind, column in zip(types, columns, strict=True)]
        usual = [f"CASE WHEN {test} THEN {column} END" for test, column in zip(fits, columns, strict=True)]
        misfits = [
            f"typeof({column}) NOT IN ('integer', 'null')" if kind == "integer" else f"NOT ({test})"
            for kind, test, column in zip(types, fits, columns, strict=True)
        ]
        spelled = [_SPELLED_OUT.format(column, fits=test) for test, column in zip(fits, columns, strict=True)]
        others = f"CASE WHEN {_joined(misfits, 'OR')} THEN {_joined(spelled, '|| char(44) ||')} END"
        # The first row shows the driver the types, in case the real ones start with nulls.
        sql = (
            f"{named} SELECT {', '.join(_EXAMPLES[kind] for kind in types)}, '' "
            f"UNION ALL SELECT {', '.join(usual)}, {others} FROM `extractors rows`"
        )
        size = {"adbc.sqlite.query.batch_rows": str(min(values.CHUNK_BYTES // row_bytes + 2, _MOST_BATCH_ROWS))}
        with self._adbc.reader(sql, _bound(statement), size) as reader:
            for index, batch in enumerate(reader):
                yield partial(_decode, batch.slice(0 if index else 1), output_names(fields), self._encoding)

    def cancel(self) -> None:
        """The driver has no way to."""

    def classify(self, error: Exception) -> tuple[type[ExtractionError], str] | None:
        if not isinstance(error, adbc_driver_manager.Error | OSError | pa.ArrowException):
            return None
        reason = re.sub(r"^.*\[SQLite\] (Failed to \w+( query)?: )?", "", re.split(r"\n[Qq]uery", str(error))[0])
        return next((kind for words, kind in _BY_WORDS.items() if re.search(words, reason)), RequestRejected), reason

    def _sample(self, named: str, columns: Sequence[str], statement: Statement) -> tuple[list[str], int]:
        """Each column's usual type, and the size of a long row. A wrong guess costs only time."""
        initials = "coalesce(group_concat(substr(typeof({0}), 1, 1), ''), '')"
        lengths = _joined([f"coalesce(octet_length({column}), 0)" for column in columns], "+")
        sample = f"SELECT * FROM `extractors rows` LIMIT {_SAMPLED_ROWS}"
        sql = f"{named} SELECT coalesce(max({lengths}), 0), {', '.join(map(initials.format, columns))} FROM ({sample})"
        [(row_bytes, *seen)] = self._adbc.fetch(sql, _bound(statement))
        return list(map(_usual_type, seen)), row_bytes + 4 * len(columns)

    def _uri(self, name: str | Path) -> str:
        path = self.run.local_path(name).resolve()
        if not path.is_file():
            raise SourceNotFound(f"There is no SQLite file at {name}.")
        # Reading a database in WAL mode makes files beside it, unless SQLite is told that nothing can change it.
        journals = (Path(f"{path}-{suffix}").exists() for suffix in ("wal", "journal"))
        frozen = not any(journals) and (self.run.hosted or bool(os.statvfs(path).f_flag & os.ST_RDONLY))
        return f"{path.as_uri()}?mode=ro{'&immutable=1' if frozen else ''}"


ENGINE = Sqlite


def _usual_type(initials: str) -> str:
    numbers = initials.count("i") + initials.count("r")
    counts = {
        "real" if "r" in initials else "integer": numbers,
        "text": initials.count("t"),
        "blob": initials.count("b"),
    }
    return max(counts, key=counts.__getitem__)


def _joined(terms: Sequence[str], operator: str) -> str:
    """As a balanced tree, because SQLite limits the depth of an expression."""
    if len(terms) == 1:
        return terms[0]
    half = len(terms) // 2
    return f"({_joined(terms[:half], operator)} {operator} {_joined(terms[half:], operator)})"


def _bound(statement: Statement) -> list[pa.Array]:
    def single(value: Any) -> pa.Array:
        if isinstance(value, int) and not -(2**63) <= value < 2**63:
            raise InvalidConfig(f"{value} in PARAMS is past SQLite's integers. Quote it to compare it as text.")
        if isinstance(value, int | float | Decimal):
            return arrays.from_numpy(np.array([value], np.int64 if isinstance(value, int) else np.float64))
        return arrays.strings([None if value is None else str(value)])

    return list(map(single, statement.values))


def _decode(batch: pa.RecordBatch, names: Sequence[str], encoding: str) -> Batch:
    *usual, others = batch.columns
    odd_rows = arrays.validity(others)
    cells = pc.split_pattern(others.drop_null(), ",").flatten()
    columns: dict[str, Column] = {}
    for index, (name, array) in enumerate(zip(names, usual, strict=True)):
        is_text = pa.types.is_string(array.type)
        array = values.utf8(array, name) if is_text else array
        spelled = cells.take(arrays.from_numpy(np.arange(index, len(cells), len(names))))
        is_odd = np.diff(arrays.text_bytes(spelled)[0]) > 0
        if is_odd.any():
            odd = odd_rows.copy()
            odd[odd_rows] = is_odd
            columns[name] = _mixed(array, odd, arrays.keep(spelled, is_odd).to_pylist(), name, encoding)
        elif array.null_count < len(array):
            columns[name] = Written(array, quoted=True) if is_text else array
        else:
            columns[name] = pa.nulls(len(array))
    return Batch(columns, batch.num_rows)


def _mixed(usual: pa.Array, odd: arrays.Mask, spelled: list[str], name: str, encoding: str) -> Written:
    """Each of `spelled` is its type's initial, then the digits of a number or the hex of anything else."""
    text = as_text(usual)
    quoted = arrays.validity(usual) & (pa.types.is_string(usual.type) or pa.types.is_binary(usual.type))
    initials = np.array([cell[0] for cell in spelled])
    for initial in np.unique(initials):
        bodies = [cell[1:] for cell in spelled if cell[0] == initial]
        if initial == "r":
            part = as_text(arrays.from_numpy(np.array(list(map(float, bodies)))))
        elif initial == "t":
            try:
                part = arrays.strings([bytes.fromhex(body).decode(encoding) for body in bodies])
            except UnicodeDecodeError:
                raise values.not_text(name) from None
        else:
            part = arrays.strings([body.lower() for body in bodies])
        rows = odd.copy()
        rows[odd] = initials == initial
        text = pc.coalesce(values.spread(part, rows), text)
        quoted[rows] = initial in "tb"
    return Written(text, Syntax.PLAIN, quoted)
