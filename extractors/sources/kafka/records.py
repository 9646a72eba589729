"""The client's records as messages."""

from operator import itemgetter
from typing import Any

import numpy as np
from confluent_kafka import Message as Record

from extractors.runtime.streaming.messages import Messages, broker_times, header_values


def to_messages(records: list[Any]) -> Messages:
    """With no receipts yet."""
    count, payloads = len(records), list(map(Record.value, records))
    metadata: dict[str, list[Any]] = {
        "_topic": list(map(Record.topic, records)),
        "_partition": list(map(Record.partition, records)),
        "_offset": list(map(Record.offset, records)),
    }
    if (keys := list(map(Record.key, records))).count(None) < count:
        metadata["_key"] = keys
    if any(headers := list[Any](map(Record.headers, records))):
        metadata["_headers"] = [header_values(pairs) if pairs else None for pairs in headers]
    if not all(payloads) and None in payloads:
        metadata["_tombstone"] = [payload is None or None for payload in payloads]
    milliseconds = np.fromiter(map(itemgetter(1), map(Record.timestamp, records)), np.int64, count)
    return Messages(payloads, [None] * count, broker_times(milliseconds), metadata)
