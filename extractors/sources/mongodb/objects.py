"""BSON values that have no fixed layout, such as arrays: through the driver's objects to text."""

import uuid
from decimal import Decimal
from operator import itemgetter
from typing import Any

import bson
import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from bson import json_util
from bson.codec_options import CodecOptions, DatetimeConversion, TypeDecoder, TypeRegistry

from extractors.clients.databases import values
from extractors.clients.databases.values import Wire
from extractors.table import arrays
from extractors.table.arrays import Bytes, Ints
from extractors.table.flatten import from_values
from extractors.table.text import as_text

_HEADER = np.dtype([("length", "<i4"), ("type", "u1"), ("key", "u1")])
# msgspec writes NaN and the infinities as null, and spells very large and very small floats in a way of its own.
_MISSPELLED = r"[\[,:]-?(?:null|[0-9.]+e|0\.0000)"


class _Hex(TypeDecoder):
    bson_type = bytes

    def transform_bson(self, value: bytes) -> str:
        return value.hex()


_CODEC: CodecOptions[Any] = CodecOptions(
    datetime_conversion=DatetimeConversion.DATETIME_MS, type_registry=TypeRegistry([_Hex()])
)


def decode_values(wire: Wire, types: Bytes, starts: Ints, ends: Ints) -> list[Any]:
    """The driver reads each as the one field of a document."""
    headers = np.zeros(len(starts), _HEADER)
    headers["length"], headers["type"] = ends - starts + _HEADER.itemsize + 1, types
    edges = np.arange(len(starts) + 1, dtype=np.int32) * _HEADER.itemsize
    parts = arrays.from_offsets(edges, headers.tobytes()), wire.binary(starts, ends).view(pa.string())
    documents = pc.binary_join_element_wise(*parts, arrays.text_scalar("\0"), arrays.text_scalar(""))
    return list(map(itemgetter(""), bson.decode_all(arrays.text_bytes(documents)[1].tobytes(), _CODEC)))


def arrays_as_json(decoded: list[list[Any]]) -> pa.Array:
    lines = msgspec.json.Encoder(enc_hook=_encodable).encode_lines(decoded)
    ends = np.flatnonzero(np.frombuffer(lines, np.uint8) == ord("\n"))
    text = arrays.slices(lines, np.append(0, ends[:-1] + 1), ends)
    doubtful = arrays.to_mask(pc.match_substring_regex(text, _MISSPELLED))
    if not doubtful.any():
        return text
    exact = as_text(from_values([_plain(decoded[row]) for row in np.flatnonzero(doubtful).tolist()]))
    return pc.coalesce(arrays.scatter(exact, doubtful), text)


def as_extended_json(value: Any) -> str:
    return value if type(value) is str else json_util.dumps(value, separators=(",", ":"), ensure_ascii=False)


def _encodable(value: Any) -> Any:
    return msgspec.Raw(str(value)) if isinstance(value, bson.Decimal128) else _plain_item(value)


def _plain(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_plain, value))
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    return value if value is None or type(value) in (str, int, float, bool, Decimal) else _plain(_plain_item(value))


def _plain_item(value: Any) -> Any:
    """One of the driver's objects inside an array, spelled as it would be in a column of its own."""
    if isinstance(value, bson.ObjectId | str):
        return str(value)
    if isinstance(value, int):
        return int(value)
    if isinstance(value, bson.DatetimeMS):
        return values.iso_text(*divmod(int(value) * 1000, values.DAY_MICROSECONDS), zoned=True)
    if isinstance(value, bson.Decimal128):
        return Decimal(str(value))
    if isinstance(value, bson.Binary):
        is_uuid = value.subtype == bson.UUID_SUBTYPE and len(value) == 16
        return str(uuid.UUID(bytes=bytes(value))) if is_uuid else value.hex()
    return dict(value.as_doc()) if isinstance(value, bson.DBRef) else json_util.default(value)
