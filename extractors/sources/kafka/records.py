"""The client's records as messages."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from operator import itemgetter, ne
from typing import Any

import numpy as np
from confluent_kafka import Message as Record

from extractors.runtime.streaming.messages import Messages, Values, broker_times, header_values, repeated
from extractors.table import arrays

Partition = tuple[str, int]


def to_messages(records: list[Any], topics: Sequence[str]) -> Messages:
    """With no receipts yet. `topics` are those that the records may come from."""
    count, payloads = len(records), list(map(Record.value, records))
    metadata: dict[str, Values] = {
        "_topic": repeated(topics[0].encode(), count) if len(topics) == 1 else list(map(Record.topic, records)),
        "_partition": arrays.from_numpy(np.fromiter(map(Record.partition, records), np.int64, count)),
        "_offset": arrays.from_numpy(np.fromiter(map(Record.offset, records), np.int64, count)),
    }
    if (keys := list(map(Record.key, records))).count(None) < count:
        metadata["_key"] = keys
    if any(headers := list[Any](map(Record.headers, records))):
        metadata["_headers"] = [header_values(pairs) if pairs else None for pairs in headers]
    if not all(payloads) and None in payloads:
        metadata["_tombstone"] = [payload is None or None for payload in payloads]
    milliseconds = np.fromiter(map(itemgetter(1), map(Record.timestamp, records)), np.int64, count)
    return Messages(payloads, [None] * count, broker_times(milliseconds), metadata)


def offset_runs(records: list[Any], messages: Messages) -> Iterator[tuple[Partition, range]]:
    """Of neighbours that follow each other in one partition."""
    partitions, offsets = (arrays.to_numpy(messages.metadata[name]) for name in ("_partition", "_offset"))
    breaks = (partitions[1:] != partitions[:-1]) | (offsets[1:] != offsets[:-1] + 1)
    if isinstance(topics := messages.metadata["_topic"], list):
        breaks |= np.fromiter(map(ne, topics[1:], topics), np.bool_)
    for start, end in pairwise([0, *(np.flatnonzero(breaks) + 1).tolist(), len(records)]):
        first = records[start]
        yield (first.topic(), first.partition()), range(first.offset(), first.offset() + end - start)
