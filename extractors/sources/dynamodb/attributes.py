"""DynamoDB's tagged values, such as `{"N": "1.5"}`: from a job's values, and to columns."""

import base64
from collections.abc import Iterator, Mapping, Sequence
from decimal import Decimal
from typing import Any

import msgspec

from extractors.errors import shown
from extractors.model import Numeral
from extractors.table import arrays, numbers
from extractors.table.batch import Batch, Column, Syntax, Written
from extractors.table.flatten import from_records
from extractors.table.names import check_column_count, unique_names

Tagged = Mapping[str, Any]

_TAGS = {"S", "N", "B", "SS", "NS", "BS", "M", "L", "BOOL", "NULL"}


def tagged(value: Any) -> Tagged:
    """A job's value, plain or already tagged with bytes in base64, as boto3 takes it."""
    if isinstance(value, Mapping) and set(value) == {None}:  # YAML reads the key NULL as null
        return {"NULL": True}
    if isinstance(value, Mapping) and len(value) == 1 and set(value) <= _TAGS:
        [(tag, content)] = value.items()
        return {tag: _content(tag, content)}
    if type(value) is str and numbers.is_finite(value):
        # A comparison with the wrong type is no error to DynamoDB: it matches nothing.
        raise ValueError(f"{shown(value)} may be a number or text. Write {{N: {value}}} or {{S: '{value}'}}")
    if value is None:
        return {"NULL": True}
    kinds = (bool, "BOOL"), (Numeral, "N"), (str, "S"), (Mapping, "M"), (list, "L")
    return tagged({next((tag for kind, tag in kinds if isinstance(value, kind)), "N"): value})


def _content(tag: str, content: Any) -> Any:
    match tag, content:
        case ("BOOL" | "NULL", bool()) | ("S", str()) | ("B", bytes()):
            return content
        case "S", int() | float() if not isinstance(content, bool):
            return str(content)
        case "N", _ if numbers.is_finite(str(content)):
            return str(content)
        case "B", str():
            return base64.b64decode(content, validate=True)
        case "SS" | "NS" | "BS", list():
            return [_content(tag[0], item) for item in content]
        case "L", list():
            return [tagged(item) for item in content]
        case "M", Mapping():
            return {str(name): tagged(item) for name, item in content.items()}
    raise ValueError(f"{shown(content)} is not a value of DynamoDB's type {tag}")


def parse_items(data: bytes) -> Batch:
    """A page's JSON list of items."""
    items = msgspec.json.decode(data)
    leaves = list(_leaves("", items))
    names = unique_names(name for name, _ in leaves)
    return Batch({name: column for name, (_, column) in zip(names, leaves, strict=True)}, len(items))


def _leaves(prefix: str, items: Sequence[Mapping[str, Tagged]]) -> Iterator[tuple[str, Column]]:
    names: set[str] = set().union(*items)
    check_column_count(len(names))
    for name in sorted(names):  # DynamoDB gives attributes in no fixed order
        cells = [item.get(name, {}) for item in items]
        tags = set().union(*cells) - {"NULL"}
        if tags == {"N"}:
            yield prefix + name, Written(arrays.strings([cell.get("N") for cell in cells]), Syntax.DECIMAL)
        elif tags == {"S"}:
            yield prefix + name, Written(arrays.strings([cell.get("S") for cell in cells]), Syntax.JSON, quoted=True)
        elif tags == {"M"}:
            yield from _leaves(f"{prefix}{name}.", [cell.get("M", {}) for cell in cells])
        else:
            yield from from_records([{prefix + name: _plain(cell)} for cell in cells]).columns.items()


def _plain(cell: Tagged) -> Any:
    content: Any
    tag, content = next(iter((cell or {"NULL": True}).items()))
    match tag:
        case "NULL":
            return None
        case "N":
            return Decimal(content)
        case "B":
            return base64.b64decode(content)
        case "SS" | "NS" | "BS":
            return sorted(_plain({tag[0]: item}) for item in content)
        case "L":
            return [_plain(item) for item in content]
        case "M":
            return {name: _plain(content[name]) for name in sorted(content)}
    return content
