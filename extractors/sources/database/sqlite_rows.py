"""Getting each SQLite value out exactly, whatever type the others of its column have.

The driver fixes a column's type from the first rows, and then rounds or refuses what does not fit. So the query hands
it only values of the column's usual type, and spells out all others in one further column.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from extractors.clients.databases import values
from extractors.table import arrays
from extractors.table.batch import Batch, Column, Syntax, Written
from extractors.table.text import as_text

PLAIN_DIGITS = 10**10  # an integer from here on, once taken for a float, would be spelled with an exponent
# Numbers sort below all text, and text below all blobs. Comparing is much faster than calling typeof().
_FITS = {
    "integer": "typeof({0}) = 'integer'",
    "real": f"(+{{0}} BETWEEN {1 - PLAIN_DIGITS} AND {PLAIN_DIGITS - 1} OR typeof({{0}}) = 'real')",
    "text": "+{0} COLLATE BINARY BETWEEN '' AND CAST(x'ffff' AS text)",
    "blob": "+{0} >= x''",
}
_EXAMPLES = {"integer": "0", "real": "0.5", "text": "''", "blob": "x'00'"}
_SPELLED_OUT = (
    "CASE WHEN {misfit} THEN substr(typeof({0}), 1, 1) || CASE WHEN +{0} >= '' THEN hex({0}) "
    "WHEN +{0} = 0 AND pow({0}, -1) < 0 THEN '-0' ELSE quote({0}) END ELSE '' END"  # quote() drops the sign of zero
)
_ROWS = "`extractors rows`"


class Sample(NamedTuple):
    row_bytes: int
    types: list[str]

    @classmethod
    def of(cls, longest_row: int, *initials: str) -> "Sample":
        """From the row that `sampling` gives."""
        return cls(longest_row + 4 * len(initials), list(map(_usual_type, initials)))


def sampling(query: str, width: int, rows: int) -> str:
    """Gives the size of a long row, and for each column the initials of its first values' types."""
    columns = _columns(width)
    initials = (f"coalesce(group_concat(substr(typeof({column}), 1, 1), ''), '')" for column in columns)
    lengths = _joined([f"coalesce(octet_length({column}), 0)" for column in columns], "+")
    return (
        f"{_named(query, width)} SELECT coalesce(max({lengths}), 0), {', '.join(initials)} "
        f"FROM (SELECT * FROM {_ROWS} LIMIT {rows})"
    )


def selecting(query: str, types: Sequence[str]) -> str:
    usual, misfits, spelled = [], [], []
    for kind, column in zip(types, _columns(len(types)), strict=True):
        fits = _FITS[kind].format(column)
        usual.append(f"CASE WHEN {fits} THEN {column} END")
        misfits.append(f"NOT ({fits}) AND {column} IS NOT NULL")
        spelled.append(_SPELLED_OUT.format(column, misfit=misfits[-1]))
    others = f"CASE WHEN {_joined(misfits, 'OR')} THEN {_joined(spelled, '|| char(44) ||')} END"
    # The first row is no data: it shows the driver the types, in case the real ones start with nulls.
    examples, columns = ", ".join(_EXAMPLES[kind] for kind in types), ", ".join([*usual, others])
    return f"{_named(query, len(types))} SELECT {examples}, '' UNION ALL SELECT {columns} FROM {_ROWS}"


def _usual_type(initials: str) -> str:
    """A wrong guess costs only time."""
    numbers = initials.count("i") + initials.count("r")
    counts = {
        "text": initials.count("t"),
        "real" if "r" in initials else "integer": numbers,
        "blob": initials.count("b"),
    }
    return max(counts, key=counts.__getitem__)


def decode(batch: pa.RecordBatch, names: Sequence[str], encoding: str) -> Batch:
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
        text = pc.coalesce(arrays.scatter(part, rows), text)
        quoted[rows] = initial in "tb"
    return Written(text, Syntax.PLAIN, quoted)


def _columns(width: int) -> list[str]:
    return [f"c{index}" for index in range(width)]


def _named(query: str, width: int) -> str:
    # An offset keeps SQLite from working out an expression afresh for each mention of its column.
    inner = f"SELECT * FROM ({query}) LIMIT -1 OFFSET 0" if "(" in query else query
    return f"WITH {_ROWS}({', '.join(_columns(width))}) AS ({inner})"


def _joined(terms: Sequence[str], operator: str) -> str:
    """As a balanced tree, because SQLite limits the depth of an expression."""
    if len(terms) == 1:
        return terms[0]
    half = len(terms) // 2
    return f"({_joined(terms[:half], operator)} {operator} {_joined(terms[half:], operator)})"
