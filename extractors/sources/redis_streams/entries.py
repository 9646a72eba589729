"""A stream's entries as messages."""

import re
from typing import Any

import msgspec

from extractors.runtime.streaming.consumer import Message, header_values, readable

_NUMBER = re.compile(rb"-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?(?:[eE][+-]?[0-9]+)?")


def to_messages(entries: list[Any], payload_field: bytes, with_receipts: bool) -> list[Message]:
    """Each entry is its id and a list of names and values in turn."""
    messages = []
    for entry_id, fields in entries:
        metadata = {"_entry_id": entry_id.decode()}
        if len(fields) == 2 and fields[0] == payload_field:
            payload = fields[1]
        else:
            names, values = fields[0::2], fields[1::2]
            if payload_field in names:
                payload = values.pop(index := names.index(payload_field))
                del names[index]
                metadata["_fields"] = header_values(list(zip(map(readable, names), values, strict=True)))
            else:
                payload = _as_object(names, values)
        added = int(entry_id.partition(b"-")[0]) * 1_000_000
        # Ids are the server's time, unless the producer numbers them itself.
        messages.append(
            Message(payload, entry_id if with_receipts else None, added if added > 10**17 else None, metadata)
        )
    return messages


def _as_object(names: list[bytes], values: list[bytes]) -> bytes:
    """Redis has no types, so a value that is written as a number is one."""
    members = (
        b"%b:%b" % (_quoted(name), value if _NUMBER.fullmatch(value) else _quoted(value))
        for name, value in zip(names, values, strict=True)
    )
    return b"{%b}" % b",".join(members)


def _quoted(value: bytes) -> bytes:
    return msgspec.json.encode(readable(value))
