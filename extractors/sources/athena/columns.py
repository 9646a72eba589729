"""Athena's text, as the types that its result metadata declares."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any
from zoneinfo import ZoneInfo

import pyarrow as pa
import pyarrow.compute as pc

from extractors.clients.databases.values import first_that_fits
from extractors.errors import AmbiguousInput, MalformedInput, shown
from extractors.table import arrays
from extractors.table.batch import Batch, Column, Syntax, Written
from extractors.table.names import unique_names

ColumnInfo = Mapping[str, Any]

_CASTS = {
    **dict.fromkeys(["tinyint", "smallint", "integer", "int", "bigint"], pa.int64()),
    **dict.fromkeys(["real", "float", "double"], pa.float64()),
    "boolean": pa.bool_(),
}
_MOST_DECIMAL_DIGITS = 38


def parsed_as(info: ColumnInfo) -> pa.DataType:
    """What `typed_batch` takes in place of text, from a parser that can give it."""
    return _CASTS.get(info["Type"].lower(), pa.string())


def typed_batch(texts: Sequence[pa.Array], columns: Sequence[ColumnInfo]) -> Batch:
    typed = {}
    for name, text, info in zip(unique_names(info["Name"] for info in columns), texts, columns, strict=True):
        try:
            typed[name] = _typed(text, info)
        except (ValueError, KeyError) as error:
            raise MalformedInput(f"Athena's column {shown(name)} is not all {info['Type']}: {error}") from None
    return Batch(typed, len(texts[0]) if texts else 0)


def _typed(text: pa.Array, info: ColumnInfo) -> Column:
    kind = info["Type"].lower()
    if kind in _CASTS:
        return text.cast(_CASTS[kind])
    if kind == "decimal":
        if 0 < info.get("Precision", 0) <= _MOST_DECIMAL_DIGITS:
            return text.cast(pa.decimal128(info["Precision"], info.get("Scale", 0)))
        return Written(text, Syntax.DECIMAL)
    if kind == "date":
        return first_that_fits(text, [pa.date32()])
    if kind == "timestamp":
        return _times(text, None)
    if kind == "timestamp with time zone":
        return _times(_with_offsets(text, info["Name"]), "UTC")
    return pc.replace_substring(text, " ", "") if kind == "varbinary" else text


def _times(text: pa.Array, zone: str | None) -> pa.Array:
    times = first_that_fits(text, [pa.timestamp("us", zone), pa.timestamp("ns", zone)])
    return pc.replace_substring(text, " ", "T", max_replacements=1) if times is text else times


def _with_offsets(text: pa.Array, name: str) -> pa.Array:
    """`2024-05-14 10:00:00.000 Europe/Berlin` as `2024-05-14 10:00:00.000+02:00`."""
    text = pc.replace_substring_regex(pc.replace_substring(text, " UTC", "Z"), " ([+-][0-9:]+)$", r"\1")
    if not arrays.matches(text, ".* .* .*").any():
        return text
    distinct = pc.dictionary_encode(text)
    return arrays.strings([_with_offset(value, name) for value in distinct.dictionary.to_pylist()]).take(
        distinct.indices
    )


def _with_offset(value: str, name: str) -> str:
    if value.count(" ") < 2:
        return value
    wall, _, zone = value.rpartition(" ")
    local = datetime.fromisoformat(wall[:19]).replace(tzinfo=ZoneInfo(zone))
    if local.utcoffset() != local.replace(fold=1).utcoffset():
        raise AmbiguousInput(
            f"{shown(value)} in {shown(name)} falls in a daylight-saving change, and Athena does not print which side "
            "is meant. Select the column AT TIME ZONE 'UTC' in QUERY."
        )
    return wall + local.isoformat()[19:]
