"""A job's values as DynamoDB's tagged ones, such as `{"N": "1.5"}`."""

import base64
from collections.abc import Mapping
from typing import Any

from extractors.errors import shown
from extractors.model import Numeral
from extractors.table import numbers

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
