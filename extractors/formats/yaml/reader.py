"""YAML to chunks. The records are found by the same rules as in JSON."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from extractors import limits
from extractors.errors import AmbiguousInput, InvalidConfig, LimitExceeded, listed, shown, suggestion
from extractors.formats.decoding import require_utf8
from extractors.formats.json.document import split_path
from extractors.formats.nested import LEFT_OUT, by_column, free_name, is_timely
from extractors.formats.stream import Stream
from extractors.formats.yaml.nodes import Entries, Quoted, documents
from extractors.table import arrays, numbers
from extractors.table.batch import Batch, Chunk, Reject, Syntax, Written

_BARE_IN_JSON = re.compile(r"-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?(?:[eE][+-]?[0-9]+)?|true|false")
_BOOLEANS = {spell(word): word for word in ("true", "false") for spell in (str.lower, str.title, str.upper)}
_NOT_FINITE = {
    f"{sign}.{word}": f"{sign}{word.lower()}"
    for word in ("inf", "Inf", "INF", "nan", "NaN", "NAN")
    for sign in ("", "+", "-")
}


def read(stream: Stream, records_path: str | None) -> Iterator[Chunk]:
    name, data = stream.name, stream.read(limits.YAML_BYTES + 1)
    if len(data) > limits.YAML_BYTES:
        raise LimitExceeded(
            f"{name} is larger than {limits.YAML_BYTES // limits.MIB} MiB, the limit for YAML. Split it, or write it "
            "as JSON Lines."
        )
    require_utf8(data, name, 1)
    found = [document for document in documents(data, name) if document is not None]
    records: list[Any] = []
    left_out = 0
    for document in found:
        chosen = _records(document, records_path, name, alone=len(found) == 1)
        records += chosen if isinstance(chosen, list) else [] if chosen is None else [chosen]
        left_out += _count_outside(document, chosen)
    batch = _batch(records, name)
    batch.counts = +Counter({LEFT_OUT: left_out})
    yield batch


def _records(document: Any, path: str | None, name: str, alone: bool) -> Any:
    if path is not None:
        return _at(document, split_path(path), name, path)
    if not isinstance(document, dict):
        return document
    every_list = dict(_lists(document, ""))
    lists = {key: items for key, items in every_list.items() if items and isinstance(items[0], dict)}
    if not any(_is_timed(items[0]) for items in lists.values()) and (_is_timed(document) or not alone):
        return document
    lists = lists or {key: items for key, items in every_list.items() if items and isinstance(items[0], list)}
    if len(lists) > 1:
        raise AmbiguousInput(
            f"{name} has several lists of records: {listed(lists)}. Set RECORDS_PATH to one of them, or to '.' to "
            "read the whole document as one record."
        )
    # With only an empty list, it is an envelope around no records.
    return next(iter(lists.values()), next((items for items in every_list.values() if not items), document))


def _at(node: Any, steps: list[str], name: str, path: str) -> Any:
    if not steps:
        return node
    members = node if isinstance(node, dict) else {}
    if isinstance(node, list) and steps[0].isdecimal() and int(steps[0]) < len(node):
        return _at(node[int(steps[0])], steps[1:], name, path)
    for count in range(1, len(steps) + 1):  # a key may hold a dot itself
        if (key := ".".join(steps[:count])) in members:
            return _at(members[key], steps[count:], name, path)
    known = f"; it has {listed(members)}" if members else ""
    raise InvalidConfig(f"{name} has nothing at RECORDS_PATH {shown(path)}{known}.{suggestion(steps[0], members)}")


def _lists(mapping: dict[str, Any], prefix: str) -> Iterator[tuple[str, list[Any]]]:
    for key, value in mapping.items():
        if isinstance(value, dict):
            yield from _lists(value, f"{prefix}{key}.")
        elif isinstance(value, list):
            yield prefix + key, value


def _is_timed(record: dict[str, Any]) -> bool:
    return any(is_timely(*item) for item in record.items())


def _count_outside(node: Any, records: Any) -> int:
    if node is records:
        return 0
    return sum(_count_outside(value, records) for value in node.values()) if isinstance(node, dict) else 1


def _batch(records: list[Any], name: str) -> Batch:
    rows: list[dict[str, Any]] = []
    rejects, positions = [], []
    for number, record in enumerate(records, 1):
        position = f"line {record.line}" if isinstance(record, Entries) else f"record {number}"
        if not isinstance(record, dict) and isinstance(records[0], dict):
            reason = "it is not a mapping, as the other records are"
            rejects.append(Reject(reason, f"{name} {position}", _json(record), len(rows)))
            continue
        if isinstance(record, list):
            record = {f"column_{index}": item for index, item in enumerate(record, 1)}
        rows.append(_flattened(record if isinstance(record, dict) else {"value": record}, "", {}))
        positions.append(position)
    columns = {column: _column(values) for column, values in by_column(rows, name).items()}
    return Batch(dict(columns), len(rows), rejects=rejects, locate=partial(_locate, name, positions, rows))


def _flattened(record: dict[str, Any], prefix: str, row: dict[str, Any]) -> dict[str, Any]:
    for key, value in record.items():
        name = prefix + key.strip() or "column_1"
        if isinstance(value, dict):
            _flattened(value, f"{name}.", row)
        else:
            row[free_name(name, row, {}) if name in row else name] = _json(value) if isinstance(value, list) else value
    return row


def _column(values: list[Any]) -> Written:
    """`True` and `.inf` are respelled only in a column that they do not share with text."""
    quoted = np.array([type(value) is Quoted for value in values], np.bool_)
    words = set(values) - {None}
    if words <= _BOOLEANS.keys() and not quoted.any():
        values = [_BOOLEANS.get(value) for value in values]
    elif not words.isdisjoint(_NOT_FINITE) and not quoted.any():
        respelled = [_NOT_FINITE.get(value, value) for value in values]
        values = values if numbers.read_numbers(arrays.strings(respelled)).seen & numbers.TEXT else respelled
    return Written(arrays.strings(values), Syntax.JSON, quoted if quoted.any() else False)


def _json(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ",".join(f"{_json(Quoted(key))}:{_json(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(_json, value)) + "]"
    value = _BOOLEANS.get(value, value) if type(value) is str else value
    return value if type(value) is str and _BARE_IN_JSON.fullmatch(value) else json.dumps(value, ensure_ascii=False)


def _locate(name: str, positions: list[str], rows: list[dict[str, Any]], row: int) -> tuple[str, str]:
    return f"{name} {positions[row]}", _json(rows[row])
