"""SQL text with its values kept apart, and reading a user's query into that form."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from extractors.errors import InvalidConfig, RequestRejected, shown, suggestion
from extractors.model import Numeral

STRING = r"'(?:[^']|'')*+'"
QUOTED_NAME = r'"(?:[^"]|"")*+"'
BRACKETED_NAME = r"\[(?:[^\]]|\]\])*+\]"
COMMENT = r"--[^\n]*|/\*.*?\*/"
NESTING_COMMENT = r"--[^\r\n]*|/\*(?:(?!/\*|\*/).|/\*.*?\*/)*+\*/"

_NAME_PART = rf'{QUOTED_NAME}|[^."]+'
_MOST_DIGITS = 30
_NAME = r'(?:(?!(?:null|current_\w+)\b)[^\W\d]\w*|"[^"]+"|`[^`]+`)'
_PLAIN_SCAN = re.compile(
    rf"\s*select\s+(?!distinct\b)(?:\*|{_NAME}(?:\s*,\s*{_NAME})*)\s+from\s+((?:{_NAME}\.)?{_NAME})\s*", re.I
)
_LATER_CLAUSES = {"group", "having", "window", "order", "limit", "union", "intersect", "except"}
_PLACEHOLDER = r"%\((?P<name>[^()\s]+)\)s"
_DB_API_TEXT = r"(?:[^%]|%%)*+"


@dataclass(frozen=True)
class Dialect:
    quoted: str
    """A regular expression for strings and quoted names."""
    comment: str = COMMENT
    quotes: str = '""'
    own_placeholders: str = r"\?"
    """The engine's own kinds, which would be left without a value."""
    first_words: tuple[str, ...] = ("select", "with", "values", "table")
    statement_words: str | None = None
    """A regular expression for words that start another statement, where that needs no semicolon."""
    typed_literals: tuple[str, ...] = ()
    """Types, as in `INTERVAL '1 day'`, whose name a string may follow but a bound value may not."""
    folds_to_upper: bool = False
    binds_lists: bool = False
    as_bytes: str | None = None
    """Makes the text column `{}` compare byte by byte."""
    hashed: str | None = None
    """The share, from 0 to `{count}` - 1, of the column `{column}`."""

    def quote(self, name: str) -> str:
        opening, closing = self.quotes[0], self.quotes[1]
        return opening + name.replace(closing, closing * 2) + closing


@dataclass(frozen=True)
class Bound:
    value: Any


@dataclass(frozen=True)
class Statement:
    parts: tuple[str | Bound, ...]
    outline: str = ""
    """The words outside all brackets, quotes and comments, in lower case."""

    @classmethod
    def of(cls, *parts: "str | Bound | Statement") -> "Statement":
        return cls(tuple(item for part in parts for item in (part.parts if isinstance(part, Statement) else [part])))

    @property
    def values(self) -> list[Any]:
        return [part.value for part in self.parts if isinstance(part, Bound)]

    @property
    def first_places(self) -> list[int]:
        """For each value, the number of the first that stands for the same parameter.

        A server takes two expressions for the same, as GROUP BY needs, only if they hold the same placeholder.
        """
        bound, first = (part for part in self.parts if isinstance(part, Bound)), dict[int, int]()
        return [first.setdefault(id(part), number) for number, part in enumerate(bound, 1)]

    @property
    def scanned_table(self) -> str | None:
        """The table or view, as written, if all that this does is select columns of it."""
        scan = _PLAIN_SCAN.fullmatch(self.text())
        return scan[1] if scan else None

    @property
    def filtered_table(self) -> tuple[str, str] | None:
        """The table as written, and the WHERE clause, if that is all that this adds to selecting columns of it."""
        scan = _PLAIN_SCAN.match(text := self.text())
        if not scan or not re.match(r"where\b", clause := text[scan.end() :], re.I):
            return None
        return (scan[1], clause) if self.outline and _LATER_CLAUSES.isdisjoint(self.outline.split()) else None

    def shared_text(self, placeholder: Callable[[int], str]) -> str:
        places = self.first_places
        return self.text(lambda number: placeholder(places[number - 1]))

    def text(self, placeholder: Callable[[int], str] = lambda _: "?") -> str:
        """`placeholder` is given each value's number, counted from 1."""
        numbers = iter(range(1, len(self.parts) + 1))
        return "".join(part if isinstance(part, str) else placeholder(next(numbers)) for part in self.parts)


def table_parts(table: str) -> list[str]:
    if not re.fullmatch(rf"(?:{_NAME_PART})(?:\.(?:{_NAME_PART}))*", table) or "\0" in table:
        raise InvalidConfig('TABLE is name or schema.name, with a part that holds a dot or a quote in "double quotes".')
    return re.findall(_NAME_PART, table)


def whole_table(table: str, dialect: Dialect) -> Statement:
    def name(part: str) -> str:
        if part.startswith('"'):
            return part[1:-1].replace('""', '"')
        return part.upper() if dialect.folds_to_upper and part.islower() else part

    return Statement.of("SELECT * FROM " + ".".join(dialect.quote(name(part)) for part in table_parts(table)))


def parse_query(query: str, params: Mapping[str, Any], dialect: Dialect) -> tuple[Statement, set[str]]:
    """The statement, and the names of the parameters that it uses."""
    if "\0" in query:
        raise InvalidConfig("QUERY holds a NUL character.")
    query = query.removeprefix("\ufeff")
    parts: list[str | Bound] = []
    bound: dict[tuple[str, str], list[str | Bound]] = {}
    quoted: list[str] = []
    outline: list[str] = []
    depth, first, previous, ended = 0, "", "", False
    doubles_percents = _doubles_percents(query, params)
    for token in _tokens(query, dialect):
        kind, text = token.lastgroup, token[0]
        if kind == "idle" or text == ";":
            parts += [] if ended else [" " if text == ";" else text]
            ended = ended or (text == ";" and bool(first))
            continue
        if ended:
            raise RequestRejected("QUERY holds more than one statement. Give one SELECT.")
        name = token["name"] or token["colon_name"]
        if kind == "name" or name in params:
            if name not in params:
                raise InvalidConfig(f"QUERY uses {shown(text)}, which PARAMS does not give.{suggestion(name, params)}")
            is_in_brackets = previous == "in(" and query[token.end() :].lstrip().startswith(")")
            place = previous if previous == "in" or is_in_brackets else ""
            value = bound.setdefault((name, place), _bound(params[name], dialect, place))
            if previous in dialect.typed_literals:
                while str(parts.pop()).lower() != previous:
                    pass
                value = ["CAST(", *value, f" AS {previous})"]
            parts += value
        else:
            _refuse_misplaced(token, dialect)
            quoted += [text] if kind == "quoted" else []
            parts.append(text.replace("%%", "%") if doubles_percents or (kind == "percent" and params) else text)
        depth += (text == "(") - (text == ")")
        if depth < 0:
            break
        first = first or ("" if text == "(" else text.lower())
        previous = (previous if text == "(" else "") + text.lower()
        outline += [text.lower()] if kind == "word" and not depth else []
    if first not in dialect.first_words:
        raise RequestRejected(f"QUERY must be a SELECT, since this source only reads. It starts with {shown(first)}.")
    if depth:
        raise RequestRejected("The round brackets of QUERY do not pair up.")
    used = {name for name, _ in bound}
    _refuse_quoted_placeholders(quoted, params, used)
    return Statement((*parts, "\n"), " ".join(outline)), used


def _doubles_percents(query: str, params: Mapping[str, Any]) -> bool:
    """Whether it is written for a Python driver, which wants every other % doubled, even in quotes."""
    placeholder = rf"%\((?:{'|'.join(map(re.escape, params))})\)s"
    return bool(params and re.fullmatch(f"(?:{_DB_API_TEXT}{placeholder})++{_DB_API_TEXT}", query))


def _tokens(query: str, dialect: Dialect) -> Iterator[re.Match[str]]:
    kinds = [
        rf"(?P<idle>\s+|{dialect.comment})",
        f"(?P<quoted>{dialect.quoted})",
        _PLACEHOLDER,
        r"(?<![:\w]):(?P<colon_name>[^\W\d]\w*)",
        r"(?P<percent>%%)",
        f"(?P<own>{dialect.own_placeholders})",
        r"(?P<word>\w[\w$]*)",
        r"(?P<unclosed>['\"]|/\*)",
        ".",
    ]
    return re.finditer("|".join(kinds), query, re.DOTALL)


def _refuse_misplaced(token: re.Match[str], dialect: Dialect) -> None:
    kind, text = token.lastgroup, token[0]
    if kind == "unclosed":
        raise RequestRejected(f"In QUERY, the {text} at character {token.start() + 1} is never closed.")
    if kind in ("own", "colon_name") and re.fullmatch(dialect.own_placeholders, text):
        raise InvalidConfig(f"QUERY has the placeholder {shown(text)}. Write %(name)s, and give its value in PARAMS.")
    # A number needs no space before the next word.
    if kind == "word" and dialect.statement_words and re.fullmatch(rf"(?i)(\d\w*)?({dialect.statement_words})", text):
        raise RequestRejected(f"QUERY must be one SELECT, since this source only reads. It holds {shown(text)}.")


def _refuse_quoted_placeholders(quoted: list[str], params: Mapping[str, Any], used: set[str]) -> None:
    for text in quoted:
        for inside in re.finditer(_PLACEHOLDER, text):
            is_alone = text[1:-1].strip("%") == inside[0].strip("%")
            if inside["name"] in params and (is_alone or inside["name"] not in used):
                raise InvalidConfig(
                    f"In QUERY, {inside[0]} is inside quotes, where it is only text. Take them away, and give the "
                    "whole value in PARAMS."
                )


def _bound(value: Any, dialect: Dialect, place: str) -> list[str | Bound]:
    """A list after `in` or `in(` is one value, or one row, for each item. Other lists are arrays or JSON text."""
    if isinstance(value, list | tuple) and place:
        if not value:
            raise InvalidConfig("A list in PARAMS that follows IN must not be empty.")
        items = [part for item in value for part in (", ", *_bound(item, dialect, "in"))][1:]
        return ["(", *items, ")"] if place == "in" else items
    if isinstance(value, Mapping) or (isinstance(value, list | tuple) and not dialect.binds_lists):
        return [Bound(json.dumps(value, default=str))]
    if isinstance(value, Numeral):
        return [Bound(Decimal(value) if abs(Decimal(value).adjusted()) < _MOST_DIGITS else float(value))]
    return [Bound(value)]
