"""A JSON answer, decoded only as far as it is looked into, so that its records stay the bytes that were sent."""

import functools
import itertools
import json
import re
import secrets
from collections.abc import Iterator
from contextlib import suppress
from decimal import Decimal
from typing import Any

import msgspec

from extractors.clients.http.messages import as_text, exact_json
from extractors.formats.json.document import split_path

Steps = tuple[str, ...]

LINK_LISTS = ("links", "_links", "link")
END_BYTES = 1 << 12
LONG_BYTES = 16 * END_BYTES
"""A longer document is first looked at from its ends."""
_GAP = b'"%b"' % secrets.token_hex().encode()
_MEMBERS = msgspec.json.Decoder(dict[str, msgspec.Raw])
_ITEMS = msgspec.json.Decoder(list[msgspec.Raw])
_EMPTY_LIST = re.compile(rb"\[\s*\]")
_LIST_OF_OBJECTS = re.compile(rb"\[\s*\{")
_FILLED_OBJECT = re.compile(rb'\{\s*"')
_DEEPEST_RECORDS = 20
_MOST_CUTS = 8


class Node:
    def __init__(self, raw: bytes | msgspec.Raw) -> None:
        self.raw = memoryview(raw)
        first = bytes(self.raw[:1])
        self.is_object, self.is_list, self.is_null = first == b"{", first == b"[", first == b"n"

    @classmethod
    def of(cls, content: bytes, bulk: Steps = ()) -> "Node | None":
        """None unless `content` is one object or list in standard JSON. `bulk` is where a long list is likely."""
        node = cls(content.strip())
        with suppress(ValueError, RecursionError):
            if bulk and len(content) > LONG_BYTES and (spliced := cls._around(content, bulk)):
                return spliced
        with suppress(ValueError, RecursionError):
            if node.is_object or node.is_list:
                len(node.members if node.is_object else node.items)
                return node
        return None

    @classmethod
    def _around(cls, content: bytes, path: Steps) -> "Node | None":
        """The list and the rest are checked apart. Together, each step down to the list would scan it again."""
        for start, end in _cuts(content[:END_BYTES], content[-END_BYTES:]):
            end += len(content) - END_BYTES
            document = cls.of(content[: start - 1] + _GAP + content[end + 1 :])
            if document and (found := document.at(path)) and found.raw == _GAP:
                found.raw, found.is_list = memoryview(content)[start - 1 : end + 1], True
                found.items = _ITEMS.decode(found.raw)
                return document if document.at(path) is found else None
        return None

    @classmethod
    def of_lenient(cls, content: bytes) -> "Node | None":
        """A copy of a document that holds `NaN` or `Infinity`. It is good for paging, but not for rows."""
        try:
            return cls.of(as_text(json.loads(content, parse_float=Decimal)).encode())
        except (ValueError, RecursionError):
            return None

    @classmethod
    def of_ends(cls, head: bytes, tail: bytes) -> "Node | None":
        """What lies around the long list of a document, from the document's first and last bytes."""
        return next(filter(None, (cls.of(head[:start] + tail[end:]) for start, end in _cuts(head, tail))), None)

    @functools.cached_property
    def members(self) -> dict[str, "Node"]:
        return {key: Node(raw) for key, raw in _MEMBERS.decode(self.raw).items()} if self.is_object else {}

    @functools.cached_property
    def items(self) -> list[msgspec.Raw]:
        return _ITEMS.decode(self.raw) if self.is_list else []

    @property
    def value(self) -> Any:
        try:
            return exact_json(self.raw)
        except (ValueError, RecursionError):  # such as half of a surrogate pair
            return bytes(self.raw).decode(errors="replace")

    @property
    def scalar(self) -> Any:
        """None for an object or a list."""
        return None if self.is_object or self.is_list else self.value

    @property
    def is_empty(self) -> bool:
        if self.is_list:
            return _EMPTY_LIST.match(self.raw) is not None
        return not (_FILLED_OBJECT.match(self.raw) or self.scalar)

    def at(self, path: str | Steps) -> "Node | None":
        """A key may itself hold dots, as `@odata.nextLink` does. In a list of links, `next` is the one so related."""
        steps = steps_of(path)
        if not steps:
            return self
        if self.is_list and re.fullmatch(r"-?[0-9]{1,9}", steps[0]):
            with suppress(IndexError):
                return Node(self.items[int(steps[0])]).at(steps[1:])
        for link in map(Node, self.items if steps[0] == "next" else ()):
            if any(link.members[key].scalar == "next" for key in ("rel", "relation") if key in link.members):
                return link.at(steps[1:])
        for count in range(1, len(steps) + 1):
            if (member := self.members.get(".".join(steps[:count]))) and (found := member.at(steps[count:])):
                return found
        return None

    def lists(self, path: Steps = ()) -> Iterator[tuple[Steps, "Node"]]:
        """Each list outside any other that is empty or starts with an object."""
        if _LIST_OF_OBJECTS.match(self.raw) or _EMPTY_LIST.match(self.raw):
            yield path, self
        elif len(path) < _DEEPEST_RECORDS:
            for key, member in self.members.items():
                yield from member.lists((*path, key))

    def paths(self, depth: int = 4) -> Iterator[str]:
        """For messages."""
        for key, member in self.members.items() if depth else ():
            yield key
            yield from (f"{key}.{inner}" for inner in member.paths(depth - 1))


def _cuts(head: bytes, tail: bytes) -> list[tuple[int, int]]:
    """Where in `head` the items of a list may start, and where in `tail` they may end. The shortest list is first."""
    starts = [found.end() for found in re.finditer(rb"\[", head)][:_MOST_CUTS]
    ends = [found.start() for found in re.finditer(rb"\]", tail)][-_MOST_CUTS:]
    return sorted(itertools.product(starts, ends), key=lambda cut: cut[1] - cut[0])


@functools.lru_cache(maxsize=256)
def steps_of(path: str | Steps) -> Steps:
    return tuple(split_path(path)) if isinstance(path, str) else path
