"""Typed records, and the Arrow table that a list of them makes."""

import functools
import sys
from collections.abc import Mapping, Sequence
from datetime import date, datetime
from decimal import Decimal
from typing import Annotated, Any, ClassVar, get_args

import msgspec
import pyarrow as pa
import pyarrow.json

from extractors.errors import MalformedInput

Int64 = Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)]
Finite = Annotated[float, msgspec.Meta(ge=-sys.float_info.max, le=sys.float_info.max)]
Instant = Annotated[datetime, msgspec.Meta(tz=True)]

_SPELLED_AS_TEXT = {Decimal: pa.decimal128(38, 6), date: pa.date32(), datetime: pa.timestamp("us", "UTC")}
_PLAIN = {str: pa.string(), bool: pa.bool_(), int: pa.int64(), float: pa.float64()}
_ENCODER = msgspec.json.Encoder()


class Payload(msgspec.Struct, frozen=True, gc=False):
    """Part of a provider's answer, as sent. Fields that no model names are skipped."""


class GoogleMessage(Payload, frozen=True, rename="camel"):
    """Protobuf's JSON: names are in camel case, 64-bit numbers are strings, and a zero may be left out."""


class Row(msgspec.Struct, frozen=True, gc=False):
    """One row of output. Its fields are the columns, and a `Decimal` is money in whole units of its currency."""

    column_names: ClassVar[Mapping[str, str]] = {}
    """For the columns whose names a field cannot have."""

    timestamp: datetime


def to_table(records: Sequence[Row], model: type[Row]) -> pa.Table:
    """The schema comes from `model`, so a table with no records has its columns too."""
    kinds = _kinds(model)
    names, types = [model.column_names.get(name, name) for name in kinds], _PLAIN | _SPELLED_AS_TEXT
    if not records:
        return pa.table([pa.nulls(0, types[kind]) for kind in kinds.values()], names)
    lines = _ENCODER.encode_lines(records)  # several times quicker than handing Arrow each value
    spelled = pa.schema({name: _PLAIN.get(kind, pa.string()) for name, kind in kinds.items()})
    try:
        table = pyarrow.json.read_json(
            pa.BufferReader(lines),
            pyarrow.json.ReadOptions(use_threads=False, block_size=len(lines)),
            pyarrow.json.ParseOptions(explicit_schema=spelled),
        )
        return pa.table([table[name].cast(types[kind]) for name, kind in kinds.items()], names)
    except pa.ArrowInvalid as error:
        raise MalformedInput(f"The provider gave a number that its column cannot hold exactly: {error}.") from None


def zeroed(model: type[Row], **known: Any) -> Row:
    """A row whose numbers are 0, and whose other fields are null unless `known`."""
    fields: dict[str, Any] = {
        name: kind(0) if kind in (int, float, Decimal) else None for name, kind in _kinds(model).items()
    }
    return model(**fields | known)


@functools.lru_cache(maxsize=16)
def _kinds(model: type[Row]) -> dict[str, type]:
    """`X` for `X | None` too."""
    return {field.name: (*get_args(field.type), field.type)[0] for field in msgspec.structs.fields(model)}
