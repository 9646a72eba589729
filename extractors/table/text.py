"""Any Arrow column as exact text: ISO 8601 for times, hex for bytes, JSON for lists."""

import json
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from extractors.table import arrays
from extractors.table.arrays import text_scalar
from extractors.table.batch import Column, Written

DIGITS_OF_UNIT = {"s": 0, "ms": 3, "us": 6, "ns": 9}


def is_list(kind: pa.DataType) -> bool:
    return bool(pa.types.is_nested(kind) and not pa.types.is_struct(kind) and not pa.types.is_union(kind))


def as_text(column: Column) -> pa.Array:
    if isinstance(column, Written):
        return column.text
    array = plain_array(column)
    kind = array.type
    if pa.types.is_nested(kind):
        return arrays.nullify(_json(array), ~arrays.validity(array))
    if pa.types.is_binary(kind):
        offsets, data = arrays.text_bytes(array)
        return arrays.from_offsets(offsets * 2, data.tobytes().hex().encode(), arrays.validity(array))
    if pa.types.is_timestamp(kind):
        text = _without_idle_zeros(_calendar_text(array.view(pa.timestamp(kind.unit)), kind.unit))
        text = pc.replace_substring(text, " ", "T")
        return _joined(text, "Z") if kind.tz else text
    if pa.types.is_date32(kind):
        return _calendar_text(array, "D")
    if pa.types.is_time(kind):
        return _without_idle_zeros(array.cast(pa.string()))
    if pa.types.is_duration(kind):
        ticks = array.view(pa.int64()).to_pylist()
        return arrays.strings([_duration(0, 0, tick, kind.unit) if tick is not None else None for tick in ticks])
    if pa.types.is_interval(kind):
        return arrays.strings([value and _duration(value[0], value[1], value[2], "ns") for value in array.to_pylist()])
    text = array.cast(pa.string())
    if pa.types.is_decimal(kind) and (arrays.text_bytes(text)[1] == ord("E")).any():
        return arrays.strings([None if value is None else f"{value:f}" for value in array.to_pylist()])
    return text


def plain_array(array: pa.Array) -> pa.Array:
    """The same values without dictionaries, views, 64-bit offsets or extension types."""
    kind = array.type
    if isinstance(kind, pa.BaseExtensionType):
        if kind.extension_name == "arrow.uuid":
            return pc.replace_substring_regex(as_text(array.storage), "(.{8})(.{4})(.{4})(.{4})", r"\1-\2-\3-\4-")
        return plain_array(array.storage)
    if pa.types.is_dictionary(kind):
        return plain_array(array.dictionary).take(array.indices)
    if pa.types.is_run_end_encoded(kind):
        return plain_array(pc.run_end_decode(array))
    if pa.types.is_large_string(kind) or pa.types.is_string_view(kind):
        return array.cast(pa.string())
    if pa.types.is_large_binary(kind) or pa.types.is_binary_view(kind) or pa.types.is_fixed_size_binary(kind):
        return array.cast(pa.binary())
    return array.cast(pa.float32()) if pa.types.is_float16(kind) else array


def _calendar_text(array: pa.Array, unit: str) -> pa.Array:
    text = array.cast(pa.string())
    if not (arrays.text_bytes(text)[1] == ord("<")).any():  # Arrow's note that a year has more than five digits
        return text
    ticks = arrays.to_numpy(array, f"i{array.type.byte_width}").astype(f"datetime64[{unit}]")
    return arrays.nullify(arrays.strings(np.datetime_as_string(ticks).tolist()), ~arrays.validity(array))


def _without_idle_zeros(text: pa.Array) -> pa.Array:
    # The same instant is then the same text, whichever unit its source counted in.
    if not (arrays.text_bytes(text)[1] == ord(".")).any():
        return text
    return pc.ascii_rtrim(pc.ascii_rtrim(text, "0"), ".")


def _duration(months: int, days: int, ticks: int, unit: str) -> str:
    seconds = Decimal(ticks).scaleb(-DIGITS_OF_UNIT[unit]).normalize()
    date = (f"{months}M" if months else "") + (f"{days}D" if days else "")
    return f"P{date}" + (f"T{seconds:f}S" if ticks or not date else "")


def _joined(*parts: pa.Array | str) -> pa.Array:
    scalars = [text_scalar(part) if isinstance(part, str) else part for part in (*parts, "")]
    return pc.binary_join_element_wise(*scalars)


def _json(array: pa.Array) -> pa.Array:
    """JSON text with no nulls of its own."""
    array = plain_array(array)
    kind = array.type
    if pa.types.is_struct(kind):
        parts: list[pa.Array | str] = []
        for field, child in zip(kind, array.flatten(), strict=True):
            parts += [("," if parts else "{") + json.dumps(field.name, ensure_ascii=False) + ":", _json(child)]
        text = _joined(*parts, "}") if parts else pa.repeat(text_scalar("{}"), len(array))
    elif pa.types.is_map(kind):
        entries = _joined(_quoted(as_text(array.keys)), ":", _json(array.items))
        text = _joined("{", pc.binary_join(pa.ListArray.from_arrays(array.offsets, entries), text_scalar(",")), "}")
    elif is_list(kind):
        lengths = arrays.to_numpy(pc.list_value_length(array).cast(pa.int64())) * arrays.validity(array)
        offsets = arrays.from_numpy(np.concatenate([[0], np.cumsum(lengths)]).astype(np.int32))
        items = pa.ListArray.from_arrays(offsets, _json(pc.list_flatten(array)))
        text = _joined("[", pc.binary_join(items, text_scalar(",")), "]")
    elif pa.types.is_union(kind):
        text = arrays.strings([json.dumps(value, default=str, ensure_ascii=False) for value in array.to_pylist()])
    elif pa.types.is_floating(kind):
        text = pc.replace_substring(pc.replace_substring(as_text(array), "nan", "NaN"), "inf", "Infinity")
    elif pa.types.is_integer(kind) or pa.types.is_boolean(kind) or pa.types.is_decimal(kind):
        text = as_text(array)
    else:
        text = _quoted(as_text(array))
    return pc.if_else(array.is_valid(), text, text_scalar("null")) if array.null_count else text


def _quoted(text: pa.Array) -> pa.Array:
    if (arrays.text_bytes(text)[1] < 32).any():
        return arrays.strings([json.dumps(value, ensure_ascii=False) for value in text.to_pylist()])
    return _joined('"', pc.replace_substring(pc.replace_substring(text, "\\", "\\\\"), '"', '\\"'), '"')
