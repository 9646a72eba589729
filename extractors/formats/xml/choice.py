"""Which elements are the records."""

import re
from collections import Counter
from dataclasses import dataclass
from typing import Any

from extractors import limits
from extractors.errors import AmbiguousInput, MalformedInput, listed
from extractors.formats.nested import is_timely
from extractors.formats.stream import Stream

Path = tuple[str, ...]

_SAMPLE_SIZES = (1 << 16, 1 << 21)
_PROLOG = re.compile(rb"<\?xml\s[^<>]*>|<!DOCTYPE[^\[>]*+(?:\[(?:[^\]]|\](?!\s*>))*+\]\s*)?>")
_DAMAGE = ("ERR_TAG_NAME_MISMATCH", "ERR_GT_REQUIRED")
_NOT_RECORDS = re.compile(rb"(?i)<html[\s>]|urn:schemas-microsoft-com:office:spreadsheet")


@dataclass(frozen=True)
class Choice:
    steps: Path
    """The end of the records' path of local names. With none, the root is the record."""
    guessed: bool = False
    """`steps` is the whole path, told from the start of the file."""
    timed: bool = False

    @classmethod
    def named(cls, records_path: str) -> "Choice":
        path = re.sub(r"\{[^}]*\}|[^\s/.]*:", "", records_path)
        return cls(tuple(step for step in re.split(r"[/.$]", path) if step))

    def matches(self, path: Path) -> bool:
        if self.guessed or not self.steps:
            return path == self.steps or not self.steps
        return f".{'.'.join(path)}".endswith(f".{'.'.join(self.steps)}")  # a tag may hold a dot itself


@dataclass
class _Kind:
    """What the elements at one path have shown."""

    repeats: bool = False
    has_fields: bool = False
    has_time: bool = False


def several_kinds(name: str, paths: list[Path]) -> AmbiguousInput:
    return AmbiguousInput(
        f"{name} has several elements that could be its records: {listed('/'.join(path) for path in paths)}. Set "
        "RECORDS_PATH to one of those tags, or to '.' to read the whole document as one record."
    )


def guess(stream: Stream) -> Choice:
    """The only repeated element with fields or, of several, the only one with a time."""
    if _NOT_RECORDS.search(stream.peek(1024)):
        raise MalformedInput(
            f"{stream.name} is a web page or an Excel 2003 XML sheet. Save it as .xlsx or .csv, or set RECORDS_PATH to "
            "read it as XML."
        )
    for size in _SAMPLE_SIZES:
        kinds = _survey(sample := stream.peek(size))
        repeated = [
            path for path, kind in kinds.items() if kind.repeats and kind.has_fields and (path[1:] or kind.has_time)
        ]
        timed = {_owner(path, repeated) for path, kind in kinds.items() if kind.has_time}
        if timed.intersection(repeated) or len(sample) < size:
            break
    found = [path for path in repeated if path in timed] or repeated or _lone_records(kinds)
    if len(found) > 1:
        raise several_kinds(stream.name, found)
    return Choice(found[0], guessed=True, timed=found[0] in timed) if found else Choice(())


def local_name(name: str) -> str:
    return name.rpartition("}")[2].rpartition(":")[2]


def _survey(sample: bytes) -> dict[Path, _Kind]:
    """The sample is cut and may be damaged, so it is read leniently. Nothing read here reaches the table."""
    from lxml import etree

    parser = etree.XMLParser(recover=True, resolve_entities=False, no_network=True, encoding="utf-8")
    kinds: dict[Path, _Kind] = {}
    timely: dict[str, bool] = {}
    first_paths: dict[str, Path] = {}

    def has_time(name: str, value: str | None) -> bool:
        if name not in timely:
            timely[name] = is_timely(local_name(name), value)
        return timely[name]

    def visit(element: Any, path: Path) -> None:
        own, seen = kinds.setdefault(path, _Kind()), Counter[Path]()
        own.has_time |= any(has_time(*attribute) for attribute in element.items())
        own.has_fields |= bool(element.attrib)
        for child in element.iterchildren("*") if len(path) < limits.NESTING_DEPTH else ():
            name = local_name(child.tag)
            # A record that was never closed seems to hold those after it.
            inner = path[: path.index(name, 1) + 1] if name in path[1:] and len(child) else (*path, name)
            if is_damaged:  # elements after the damage seem to be at other depths
                first = first_paths.setdefault(name, inner)
                inner = first if len(child) or child.attrib else inner
            seen[inner] += 1
            visit(child, inner)
            kinds[inner].repeats |= seen[inner] > 1
            own.has_fields = True
            own.has_time |= not len(child) and has_time(child.tag, child.text)

    root = etree.fromstring(b"<_>" + _PROLOG.sub(b"", sample[: sample.rfind(b">") + 1]), parser)
    is_damaged = any(error.type_name in _DAMAGE for error in parser.error_log)
    if root is not None:
        visit(root, ())
    return {path: kind for path, kind in kinds.items() if path}


def _owner(path: Path, repeated: list[Path]) -> Path:
    """The nearest repeated element that is, or holds, this one."""
    return next((path[:end] for end in range(len(path), 0, -1) if path[:end] in repeated), path)


def _lone_records(kinds: dict[Path, _Kind]) -> list[Path]:
    """Where no element with fields repeats: the one with a time, a list of plain values, or the root's only child."""
    timed = [path for path, kind in kinds.items() if kind.has_time]
    inner = [path for path in timed if len(path) > 1] or timed
    found = [path for path in inner if not any(path[:end] in inner for end in range(len(path)))]
    children: list[Path] = [path for path in kinds if len(path) == 2]
    only_child = children if len(children) == 1 and kinds[children[0]].has_fields else []
    return found or [path for path, kind in kinds.items() if kind.repeats] or only_child
