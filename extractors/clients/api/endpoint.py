"""A job's request, and the places in it where a page's position or a window's bounds go."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import Any
from urllib.parse import quote, unquote

import httpx

from extractors.clients.http.messages import Request, as_text, parse_url, shown_url
from extractors.errors import InvalidConfig, shown, suggestion
from extractors.formats.stream import table_name
from extractors.runtime.redaction import scrub

BODY, HEADER = "body.", "header."
_PLACEHOLDER = re.compile(r"\{([A-Za-z_][\w-]*)\}")


@dataclass(frozen=True)
class Endpoint:
    url: str
    params: Mapping[str, Any]
    method: str = "GET"
    body: Any = None
    is_form: bool = False
    headers: Mapping[str, str] = field(default_factory=dict)

    @property
    def placeholders(self) -> list[str]:
        return _PLACEHOLDER.findall(self.url)

    def name(self, default: str) -> str:
        """The last fixed step of the path, unless a secret is in it."""
        steps = PurePosixPath(shown_url(self.url).partition("://")[2]).parts[1:]
        plain = (unquote(step) for step in reversed(steps) if "{" not in step and scrub(step) == step)
        return table_name(next(plain, default))

    def given(self, slot: str) -> Any:
        """What the job itself puts at that place."""
        slot = self._place(slot)
        if slot.startswith(BODY):
            value = self.body
            for step in slot.removeprefix(BODY).split("."):
                value = value.get(step) if isinstance(value, Mapping) else None
            return value
        return self.params.get(slot, httpx.QueryParams(self.url.partition("?")[2]).get(slot))

    def request(self, values: Mapping[str, Any], link: httpx.URL | None = None) -> Request:
        """`values` are by slot: a placeholder, `body.a.b`, `header.Name`, or else a query parameter.

        A `link` from the server takes the place of the URL and the query.
        """
        params, body, headers = dict(self.params), self.body, dict(self.headers)
        for name, value in values.items():
            slot, mark = self._place(name), f"{{{name}}}"
            users = [key for key, text in self.params.items() if isinstance(text, str) and mark in text]
            if users:
                if value is None:
                    raise InvalidConfig(f"PARAMS uses {mark}, which has no value in this run. Set START or END.")
                params |= {key: params[key].replace(mark, as_text(value)) for key in users}
            elif value is None:
                continue
            elif slot.startswith(BODY):
                body = with_value(body, slot.removeprefix(BODY).split("."), value)
            elif slot.startswith(HEADER):
                headers[slot.removeprefix(HEADER)] = as_text(value)
            else:
                params[slot] = value
        query = {name: value for name, value in params.items() if name not in self.placeholders}
        content: dict[str, Any] = {"form" if self.is_form else "json": body}
        if isinstance(body, bytes):
            content = {"content": body}
        return Request(link or self._filled(params), self.method, {} if link else query, headers, **content)

    def _place(self, slot: str) -> str:
        in_body = isinstance(self.body, Mapping) and slot in self.body and slot not in self.placeholders
        return BODY + slot if in_body else slot

    def _filled(self, params: Mapping[str, Any]) -> httpx.URL:
        def escaped(found: re.Match[str]) -> str:
            name, value = found[1], params.get(found[1])
            if value is None:
                raise InvalidConfig(f"The URL has {found[0]}, but PARAMS has no such name.{suggestion(name, params)}")
            if value in ("", ".", "..") or isinstance(value, list | dict):  # a step of dots would leave the path
                raise InvalidConfig(f"{shown(value)} in PARAMS cannot fill {found[0]} in the URL.")
            return quote(as_text(value), safe="")

        return parse_url(_PLACEHOLDER.sub(escaped, self.url))


def with_value(document: Any, steps: list[str], value: Any) -> Any:
    """A copy of a mapping, with `value` at a path in it."""
    if not steps:
        return value
    if not isinstance(document, Mapping | None):
        raise InvalidConfig(f"{shown(steps[0])} cannot go into the body, because that part of it is not a mapping.")
    return {**(document or {}), steps[0]: with_value((document or {}).get(steps[0]), steps[1:], value)}
