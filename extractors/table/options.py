"""The settings that shape a table."""

from decimal import Decimal
from typing import Annotated, Any, Literal
from zoneinfo import ZoneInfo

from pydantic import BeforeValidator, Field, field_validator

from extractors.model import Model, Names, Pairs, Shared
from extractors.table.datetimes import compile_pattern, parse_instant
from extractors.table.epochs import NUMERIC_FORMATS

PINNED_TYPES = {
    **dict.fromkeys(["int64", "int", "integer"], "int64"),
    **dict.fromkeys(["float64", "float", "double"], "float64"),
    **dict.fromkeys(["text", "string", "str"], "text"),
    "uint64": "uint64",
}


def _renames(value: Any) -> Any:
    return [f"{old}={new}" for old, new in value.items()] if isinstance(value, dict) else value


class TableOptions(Model):
    timestamp_column: Annotated[
        str | None,
        Shared(
            "The time column. 'Date,Time' joins two; '@now' stamps every row with the time of the run. "
            "Default: the only column that holds times, else the one named timestamp or time."
        ),
    ] = None
    timestamp_format: Annotated[
        str | None,
        Shared(
            "iso_8601, epoch_seconds to epoch_nanoseconds, relative_seconds to relative_nanoseconds, excel_1900, "
            "excel_1904, or a strftime pattern such as %d/%m/%Y %H:%M:%S. Default: the one reading that fits."
        ),
    ] = None
    timezone: Annotated[
        str | None, Shared("IANA zone of times that have no offset, such as Europe/Berlin. Default: UTC.")
    ] = None
    time_origin: Annotated[
        str | None, Shared("The instant that elapsed time counts from, in ISO 8601, such as 2024-05-14T08:00:00Z.")
    ] = None
    sample_rate: Annotated[
        Annotated[Decimal, Field(gt=0, le=10**9)] | None,
        Shared("The rate in Hz of rows that carry no time. Needs TIME_ORIGIN."),
    ] = None
    on_equal_time: Annotated[
        Literal["keep", "fail", "spread"] | None,
        Shared(
            "What to do with differing rows that share a timestamp and tags: keep, fail, or spread them by "
            "nanoseconds. Default: keep; on the platform fail, or spread for events and snapshots."
        ),
    ] = None
    select_columns: Annotated[
        Names,
        BeforeValidator(_renames),
        Shared("Comma-separated columns: 'name' or 'temp*' keeps, '-name' drops, 'old=new' renames. Default: all."),
    ] = ()
    column_types: Annotated[
        Pairs,
        Shared("Types by name or glob, such as 'serial=text,p*=float64': int64, uint64, float64 or text."),
    ] = Field(default_factory=dict)
    decimal_mark: Annotated[
        Literal[".", ","] | None,
        Shared("The decimal mark of numbers in cells, '.' or ','. Default: the one that the values allow."),
    ] = None
    keep_types: Annotated[
        bool, Shared("true keeps booleans, decimals, dates and lists as native Parquet types. Default: false.")
    ] = False
    max_records: Annotated[
        Annotated[int, Field(gt=0)] | None, Shared("Stop after this many records. Default: no limit.")
    ] = None
    on_bad_record: Annotated[
        Literal["fail", "reject"] | None,
        Shared("fail stops at a bad record; reject sets it aside and goes on. Default: fail; reject for streams."),
    ] = None

    @field_validator("timestamp_format")
    @classmethod
    def _known_format(cls, name: str | None) -> str | None:
        if name is not None and name != "iso_8601" and name not in NUMERIC_FORMATS:
            if "%" not in name:
                raise ValueError(f"expected iso_8601, {', '.join(NUMERIC_FORMATS)} or a strftime pattern")
            compile_pattern(name)
        return name

    @field_validator("timezone")
    @classmethod
    def _known_zone(cls, name: str | None) -> str | None:
        try:
            return name and ZoneInfo(name).key
        except (KeyError, OSError, ValueError):
            raise ValueError("expected an IANA zone, such as Europe/Berlin") from None

    @field_validator("time_origin")
    @classmethod
    def _instant(cls, text: str | None) -> str | None:
        if text is not None and parse_instant(text) is None:
            raise ValueError("expected an ISO 8601 time, such as 2024-05-14T08:00:00Z")
        return text

    @field_validator("column_types")
    @classmethod
    def _known_types(cls, types: dict[str, str]) -> dict[str, str]:
        if unknown := {kind for kind in types.values() if kind.lower() not in PINNED_TYPES}:
            raise ValueError(f"{min(unknown)!r} is not int64, uint64, float64 or text")
        return {name: PINNED_TYPES[kind.lower()] for name, kind in types.items()}


def _tag_mapping(value: Any) -> Any:
    if isinstance(value, str) and not value.lstrip().startswith("{"):
        value = value.split(",")
    if isinstance(value, list | tuple):
        pairs = [str(item).partition("=") for item in value]
        return {tag.strip(): (column or tag).strip() for tag, _, column in pairs}
    return value


class ChannelOptions(Model):
    """What only a manifest can say about a table."""

    output_format: Annotated[Literal["parquet", "csv"], Shared("parquet or csv. Default: parquet.")] = "parquet"
    tag_columns: Annotated[
        Pairs,
        BeforeValidator(_tag_mapping),
        Shared("Columns whose values tag each row, comma-separated; 'tag=column' gives the tag another name."),
    ] = Field(default_factory=dict)
    units: Annotated[Pairs, Shared("Units by column name or glob, such as 'thrust=kN,temp*=K'.")] = Field(
        default_factory=dict
    )
    channel_prefix: Annotated[str, Shared("Text to put before each channel's name, such as 'engine.'.")] = ""
