"""A stream's entries as messages."""

import re
from itertools import chain
from typing import Any

import msgspec
import numpy as np

from extractors.runtime.streaming.messages import (
    Messages,
    Values,
    broker_times,
    header_values,
    packed,
    readable,
)

_EARLIEST_MILLISECONDS = 10**11  # ids are the server's time, unless the producer numbers them itself
_NUMBER = re.compile(rb"-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?(?:[eE][+-]?[0-9]+)?")


def to_messages(ids: list[bytes], fields: list[list[bytes]], payload_field: bytes) -> Messages:
    """Each entry's fields are its names and values in turn."""
    metadata: dict[str, Values] = {"_entry_id": packed(ids)}
    flat = list(chain.from_iterable(fields))
    if len(flat) == 2 * len(ids) and flat[0::2].count(payload_field) == len(ids):
        payloads = flat[1::2]
    else:
        split = [_payload_and_others(entry[0::2], entry[1::2], payload_field) for entry in fields]
        payloads, metadata["_fields"] = [payload for payload, _ in split], [others for _, others in split]
    numbers = np.fromstring(b"-".join(ids), np.uint64, sep="-").view(np.int64)
    return Messages(payloads, ids, broker_times(numbers[0::2], _EARLIEST_MILLISECONDS), metadata)


def _payload_and_others(names: list[bytes], values: list[bytes], payload_field: bytes) -> tuple[bytes, Any]:
    if payload_field not in names:
        return _as_object(names, values), None
    payload = values.pop(index := names.index(payload_field))
    del names[index]
    return payload, header_values(list(zip(map(readable, names), values, strict=True))) or None


def _as_object(names: list[bytes], values: list[bytes]) -> bytes:
    """Redis has no types, so a value that is written as a number is one."""
    members = (
        b"%b:%b" % (_quoted(name), value if _NUMBER.fullmatch(value) else _quoted(value))
        for name, value in zip(names, values, strict=True)
    )
    return b"{%b}" % b",".join(members)


def _quoted(value: bytes) -> bytes:
    return msgspec.json.encode(readable(value))
