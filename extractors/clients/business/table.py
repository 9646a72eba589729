"""Typed records, and the Arrow table that a list of them makes."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import date, datetime
from decimal import Decimal
from typing import Annotated, Any, get_args

import pyarrow as pa
from pydantic import AwareDatetime, BaseModel, ConfigDict, Field, ValidationError
from pydantic.alias_generators import to_camel

from extractors.errors import MalformedInput

Money = Annotated[Decimal, Field(max_digits=38, decimal_places=6)]
"""In whole units of its currency."""
Int64 = Annotated[int, Field(ge=-(2**63), lt=2**63)]

_ARROW_TYPES = {
    str: pa.string(),
    bool: pa.bool_(),
    int: pa.int64(),
    float: pa.float64(),
    Decimal: pa.decimal128(38, 6),
    date: pa.date32(),
    datetime: pa.timestamp("us", "UTC"),
    AwareDatetime: pa.timestamp("us", "UTC"),
}


class Payload(BaseModel):
    """Part of a provider's answer, as sent. Fields that no model names are dropped."""

    model_config = ConfigDict(frozen=True, defer_build=True, hide_input_in_errors=True)


class GoogleMessage(Payload):
    """Protobuf's JSON: names are in camel case, 64-bit numbers are strings, and a zero may be left out."""

    model_config = ConfigDict(alias_generator=to_camel, coerce_numbers_to_str=True)


class Row(BaseModel):
    """One row of output. Its fields are the columns, under their serialization aliases if they have those."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True, hide_input_in_errors=True)

    timestamp: AwareDatetime


def to_table(records: Sequence[Row], model: type[Row]) -> pa.Table:
    """The schema comes from `model`, so a table with no records has its columns too."""
    columns = {
        field.serialization_alias or name: pa.array(
            [getattr(record, name) for record in records], _arrow_type(field.annotation)
        )
        for name, field in model.model_fields.items()
    }
    return pa.table(columns)


def zeroed(model: type[Row], **known: Any) -> Row:
    """A row whose numbers are 0, and whose other fields are null unless `known`."""
    zeros = {pa.int64(): 0, pa.float64(): 0.0, _ARROW_TYPES[Decimal]: Decimal(0)}
    fields: dict[str, Any] = {
        name: zeros.get(_arrow_type(field.annotation)) for name, field in model.model_fields.items()
    }
    return model.model_construct(**fields | known)


def _arrow_type(annotation: Any) -> pa.DataType:
    arguments = get_args(annotation)  # of `X | None` or `Annotated[X, ...]`
    return _arrow_type(arguments[0]) if arguments else _ARROW_TYPES[annotation]


@contextmanager
def expecting(provider: str) -> Iterator[None]:
    """A model's complaint names the field and never the value, which may identify a payer."""
    try:
        yield
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        place = ".".join(map(str, first["loc"])) or "the whole answer"
        raise MalformedInput(f"{provider} did not answer as its API specifies, at {place}: {first['msg']}.") from None
