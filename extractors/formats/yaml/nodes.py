"""YAML events to plain containers, within the limits. No tag ever constructs anything."""

import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import yaml

from extractors import limits
from extractors.errors import LimitExceeded, MalformedInput, shown
from extractors.formats.json.fields import too_deep
from extractors.formats.nested import free_name

_NULLS = frozenset(["", "~", "null", "Null", "NULL"])
_UNQUOTING_TAGS = {f"tag:yaml.org,2002:{name}" for name in ("int", "float", "bool", "null")}
_BYTES_PER_NODE = 8
_Loader = getattr(yaml, "CBaseLoader", yaml.BaseLoader)


class Quoted(str):
    """A scalar that the file marks as text."""

    __slots__ = ()


class Entries(dict[str, Any]):
    """A mapping that knows where it starts."""

    __slots__ = ("line",)
    line: int


class _Node(NamedTuple):
    value: Any
    size: int
    """About how many bytes it would take with its aliases written out."""
    depth: int


@dataclass(slots=True)
class _Open:
    anchor: str | None
    line: int
    is_mapping: bool
    size_before: int
    items: list[Any] = field(default_factory=list)
    depth: int = 1


def documents(data: bytes, name: str) -> Iterator[Any]:
    try:
        yield from _documents(_Loader(data), name)
    except yaml.MarkedYAMLError as error:
        if "nesting depth" in str(error.problem):  # libyaml's own limit, met while it looks ahead
            raise too_deep(name) from None
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise MalformedInput(f"{name} line {line} is not valid YAML: {error.problem}.") from None
    except yaml.reader.ReaderError as error:
        line = data.count(b"\n", 0, error.position) + 1
        raise MalformedInput(f"{name} line {line} is not valid YAML: {error.reason}.") from None


def _documents(loader: Any, name: str) -> Iterator[Any]:
    anchors: dict[str, _Node] = {}
    opened = [_Open(None, 0, False, 0)]
    size = aliased = 0
    for event in iter(loader.get_event, None):
        kind, parent = type(event), opened[-1]
        if kind is yaml.ScalarEvent:
            value = event.value
            if event.tag not in _UNQUOTING_TAGS and (event.style or event.tag):
                value = Quoted(value)
            elif parent.is_mapping and not len(parent.items) % 2:
                value = sys.intern(value)
            elif value in _NULLS:
                value = None
            size += (own := len(event.value) + _BYTES_PER_NODE)
            parent.items.append(value)
            if event.anchor:
                anchors[event.anchor] = _Node(value, own, 0)
        elif kind is yaml.MappingStartEvent or kind is yaml.SequenceStartEvent:
            if len(opened) > limits.NESTING_DEPTH:
                raise too_deep(name)
            anchors.pop(event.anchor, None)
            opened.append(_Open(event.anchor, event.start_mark.line + 1, kind is yaml.MappingStartEvent, size))
            size += _BYTES_PER_NODE
        elif kind is yaml.MappingEndEvent or kind is yaml.SequenceEndEvent:
            opened.pop()
            opened[-1].items.append(value := _mapping(parent, name) if parent.is_mapping else parent.items)
            opened[-1].depth = max(opened[-1].depth, parent.depth + 1)
            if parent.anchor:
                anchors[parent.anchor] = _Node(value, size - parent.size_before, parent.depth)
        elif kind is yaml.AliasEvent:
            if (node := anchors.get(event.anchor)) is None:
                raise MalformedInput(
                    f"{name} line {event.start_mark.line + 1} has the alias {shown(event.anchor)}, which refers to "
                    "nothing or to itself."
                )
            size, aliased = size + node.size, aliased + node.size
            if aliased > limits.YAML_ALIAS_BYTES:
                raise LimitExceeded(
                    f"The aliases of {name} expand to more than {limits.YAML_ALIAS_BYTES // limits.MIB} MiB."
                )
            if len(opened) + node.depth > limits.NESTING_DEPTH + 1:
                raise too_deep(name)
            parent.items.append(node.value)
            parent.depth = max(parent.depth, node.depth + 1)
        elif kind is yaml.DocumentEndEvent:
            anchors.clear()
            yield parent.items.pop()


def _mapping(node: _Open, name: str) -> Entries:
    """Its own keys outrank merged ones, and a key that it has twice keeps both values."""
    entries, merged, repeats = Entries(), [], dict[str, int]()
    entries.line, keys = node.line, node.items[0::2]
    for key, value in zip(keys, node.items[1::2], strict=True):
        if not isinstance(key, str):
            raise MalformedInput(f"The mapping at {name} line {node.line} has a key that is not a single value.")
        if key == "<<" and not isinstance(key, Quoted):
            merged += value if isinstance(value, list) else [value]
        else:
            entries[free_name(key, entries, repeats) if key in entries else key] = value
    for other in merged:
        if not isinstance(other, dict):
            raise MalformedInput(f"The mapping at {name} line {node.line} merges something that is not a mapping.")
        entries.update({key: value for key, value in other.items() if key not in entries})
    return entries
