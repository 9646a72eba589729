"""What an answer says, under the usual names, about the pages after it."""

import functools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import httpx

from extractors.clients.api.document import LINK_LISTS, Node, Steps
from extractors.clients.api.endpoint import HEADER

_NAMES = {
    "next": re.compile(
        r"(odata)?next(page|records)?(url|uri|link|href|cursor(mark)?|token|marker|key|offset|number)?"
        r"|continuation(token)?|resumptiontoken|lastevaluatedkey"
        r"|(paging|pagination|cursors?)(next)?after|(links?|paging|pagination)next(href|url|link)"
    ),
    "more": re.compile(r"has(more|next)(pages?|results|items|records|data)?|more(results|available)?"),
    "total": re.compile(
        r"total(count|results|items|records|rows|entries|elements|size|hits|value)?|(odata)?count|wptotal"
        r"|numfound|nbhits|numbermatched"
    ),
    "pages": re.compile(r"(wp)?totalpages|(num|nb)pages|lastpage"),
    "last": re.compile(r"last|islast(page)?"),
    "cut": re.compile(r"(is)?truncated|exceededtransferlimit"),
    "token": re.compile(r"offset|after|cursor|continue"),
}
ABOUT_PAGING = re.compile(
    r"(response)?meta(data)?|pag(e|es|ing|ination|einfo)|links?|cursors?|(result)?info|next(page)?|total"
)
_CONTENT_RANGE = re.compile(r"(?!bytes)(?:\w+ )?\d+-\d+/(\d{1,18})")
_LINK = re.compile(r'<([^>]*)>((?:"(?:[^"\\]|\\.)*"|[^,"])*)')
_LINK_PARAMETER = re.compile(r';\s*([\w*-]+)\s*=\s*(?:"((?:[^"\\]|\\.)*)"|([^;\s]*))')


@dataclass(frozen=True)
class Sign:
    path: str
    """As a setting would name it."""
    value: Any
    is_negated: bool = False
    """The answer holds the opposite of `value`."""


def find_signs(document: Node | None, records: Steps, headers: httpx.Headers, count: int) -> dict[str, Sign]:
    """By kind: `next`, `more`, `total` and `pages`. Of several, the nearest to the records."""
    found: dict[str, Sign] = {}
    for path, names, value in [*_in_body(document, records), *_in_headers(headers)]:
        kind = kind_of(*names)
        if kind == "more":
            value = as_flag(value)
        elif kind in ("total", "pages"):
            value = as_count(value)
        elif kind == "last":
            value = not value if isinstance(value, bool) else None
        elif kind == "cut":
            value = value is True or None
        elif kind == "token":  # a number or a date there only repeats the request
            value = value if isinstance(value, str) and value[:1].isalpha() else None
        if kind == "total" and names[0] == "count" and value is not None and value <= count:
            continue  # it counts this page's rows
        if kind == "next" or (kind and value is not None):
            found.setdefault(kind, Sign(path, value, is_negated=kind == "last"))
    for vaguer, kind in (("last", "more"), ("cut", "more"), ("token", "next")):
        if sign := found.pop(vaguer, None):
            found.setdefault(kind, sign)
    return found


@functools.lru_cache(maxsize=1024)
def kind_of(*names: str) -> str | None:
    return next((kind for kind, pattern in _NAMES.items() if any(map(pattern.fullmatch, names))), None)


def links(headers: httpx.Headers) -> dict[str, str]:
    """The Link header's addresses by relation. httpx's own reading breaks on a `;` in a URL."""
    found: dict[str, str] = {}
    for address, parameters in _LINK.findall(headers.get("link", "")):
        for name, quoted, bare in _LINK_PARAMETER.findall(parameters):
            for relation in (quoted or bare).lower().split() if name.lower() == "rel" else ():
                found.setdefault(relation.strip("'"), address.strip())
    return found


def as_flag(value: Any) -> bool | None:
    return {"true": True, "1": True, "false": False, "0": False}.get(str(value).lower())


def as_count(value: Any) -> int | None:
    return int(value) if re.fullmatch(r"[0-9]{1,18}", str(value)) else None


def _in_body(document: Node | None, records: Steps) -> Iterator[tuple[str, list[str], Any]]:
    for depth in reversed(range(len(records))):
        if document and (parent := document.at(records[:depth])):
            yield from _leaves(parent, records[:depth], records[depth])


def _leaves(node: Node, path: Steps, skipped: str | None = None) -> Iterator[tuple[str, list[str], Any]]:
    """Each value's path, its name alone and with its parents', and the value."""
    for key, member in node.members.items():
        inner = (*path, key)
        if key == skipped:
            continue
        if member.is_list:
            if key in LINK_LISTS and (link := member.at("next")):
                yield from _leaves(link, (*inner, "next"))
        elif not member.is_object:
            yield ".".join(inner), [folded("".join(inner[-count:])) for count in (1, 2, 3)], member.scalar
        elif ABOUT_PAGING.fullmatch(folded(key)) and len(inner) < 24:
            yield from _leaves(member, inner)
        elif kind_of(folded(key)) == "next" and not member.is_empty:
            yield ".".join(inner), [folded(key)], member.value


def _in_headers(headers: httpx.Headers) -> Iterator[tuple[str, list[str], Any]]:
    for name, value in headers.items():
        if name == "content-range" and (span := _CONTENT_RANGE.fullmatch(value)):
            yield HEADER + name, ["total"], span[1]
        else:
            yield HEADER + name, [folded(name.removeprefix("x-").removeprefix("pagination-"))], value


@functools.lru_cache(maxsize=1024)
def folded(name: str) -> str:
    return re.sub(r"[^a-z]", "", name.lower())
