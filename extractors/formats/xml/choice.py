"""Which elements are the records."""

import re
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from extractors import limits
from extractors.errors import AmbiguousInput, MalformedInput, listed, shown
from extractors.formats.nested import is_timely
from extractors.formats.stream import Stream

Path = tuple[str, ...]

_SAMPLE_SIZES = (1 << 16, 1 << 21)
_PROLOG = re.compile(rb"<\?xml\s[^<>]*>|<!DOCTYPE[^\[>]*+(?:\[(?:[^\]]|\](?!\s*>))*+\]\s*)?>")
_SECTIONS = re.compile(rb"(?s)<!(?:\[CDATA\[.*?(?:\]\]>|\Z)|--.*?(?:-->|\Z))")
_DAMAGE = ("ERR_TAG_NAME_MISMATCH", "ERR_GT_REQUIRED")
_NOT_RECORDS = re.compile(rb"(?i)<html[\s>]|urn:schemas-microsoft-com:office:spreadsheet")


@dataclass(frozen=True)
class Choice:
    paths: tuple[Path, ...] = ()
    """For each kind of record, the end of its path of local names. With none, the root is the record."""
    guessed: bool = False
    """The paths are whole, and were told from the start of the file."""
    timed: bool = False

    @classmethod
    def named(cls, records_path: str) -> "Choice":
        kinds = re.sub(r"\{[^}]*\}|[^\s/.,]*:", "", records_path).split(",")
        return cls(tuple(filter(None, (tuple(re.findall(r"[^/.$\s]+", kind)) for kind in kinds))))

    @property
    def tags(self) -> set[str]:
        return {path[-1] for path in self.paths}

    def matches(self, path: Path) -> bool:
        if self.guessed or not self.paths:
            return path in self.paths or not self.paths
        # A tag may hold a dot itself.
        return any(f".{'.'.join(path)}".endswith(f".{'.'.join(steps)}") for steps in self.paths)

    def could_name(self, path: Path) -> bool:
        """Whether such an element is a record, or a rival to them."""
        return path[-1] in self.tags or self.matches(path)


@dataclass
class _Kind:
    """What the elements at one path have shown."""

    repeats: bool = False
    most_fields: int = 0
    times: set[str] = field(default_factory=set)
    """The names of its own attributes and children that hold one."""


def several_kinds(name: str, paths: list[Path]) -> AmbiguousInput:
    tags = ",".join(dict.fromkeys(path[-1] for path in paths))
    return AmbiguousInput(
        f"{name} has several elements that could be its records: {listed('/'.join(path) for path in paths)}. Set "
        f"RECORDS_PATH to one of those tags, to {shown(tags)} to read them all as one table, or to '.' to read the "
        "whole document as one record."
    )


def guess(stream: Stream) -> Choice:
    """The only repeated element with fields or, of several, those with a time, if they all name it alike."""
    if _NOT_RECORDS.search(stream.peek(1024)):
        raise MalformedInput(
            f"{stream.name} is a web page or an Excel 2003 XML sheet. Save it as .xlsx or .csv, or set RECORDS_PATH to "
            "read it as XML."
        )
    start, longer = map(stream.peek, _SAMPLE_SIZES)
    found, timed = _records(kinds := _survey(start))
    if len(longer) > len(start) and (not timed or _has_other_tags(longer, kinds)):
        more, more_timed = _records(more_kinds := _survey(longer))
        if not timed or (set(found) < set(more) and _share_a_time(more, more_kinds)):
            found, timed, kinds = more, more_timed, more_kinds
    if len(found) > 1 and not _share_a_time(found, kinds):
        raise several_kinds(stream.name, found)
    is_timed = timed or any(kind.times for path, kind in kinds.items() if found and path == found[0])
    return Choice(tuple(found), guessed=bool(found), timed=is_timed)


def _records(kinds: dict[Path, _Kind]) -> tuple[list[Path], bool]:
    """The likely records, and whether they repeat and have a time."""
    repeated = [path for path, kind in kinds.items() if kind.repeats and kind.most_fields and (path[1:] or kind.times)]
    timed = {_owner(path, repeated) for path, kind in kinds.items() if kind.times}
    if not (found := [path for path in repeated if path in timed]):
        return repeated or _lone_records(kinds), False
    return found, True


def _share_a_time(paths: list[Path], kinds: dict[Path, _Kind]) -> bool:
    """Whether these make one table: they lie side by side, and name their time alike."""
    return len({path[:-1] for path in paths}) == 1 and bool(set.intersection(*(kinds[path].times for path in paths)))


def _has_other_tags(sample: bytes, kinds: dict[Path, _Kind]) -> bool:
    known = b"|".join(re.escape(tag.encode()) for tag in {path[-1] for path in kinds})
    markup = _SECTIONS.sub(b"", sample[: sample.rfind(b"<")])
    return re.search(rb"<(?![/!?]|(?:[\w.-]+:)?(?:%b)[\s/>])" % known, markup) is not None


def local_name(name: str) -> str:
    return name.rpartition("}")[2].rpartition(":")[2]


def _survey(sample: bytes) -> dict[Path, _Kind]:
    """The sample is cut and may be damaged, so it is read leniently. Nothing read here reaches the table."""
    from lxml import etree

    parser = etree.XMLParser(
        recover=True, resolve_entities=False, remove_comments=True, remove_pis=True, no_network=True, encoding="utf-8"
    )
    kinds: dict[Path, _Kind] = {}
    timely: dict[str, bool] = {}
    first_paths: dict[str, Path] = {}

    def has_time(name: str, value: str | None) -> bool:
        if name not in timely:
            timely[name] = is_timely(local_name(name), value)
        return timely[name]

    def visit(element: Any, path: Path) -> None:
        own, seen = kinds.setdefault(path, _Kind()), Counter[Path]()
        own.times.update(local_name(name) for name, value in element.items() if has_time(name, value))
        fields = len(element.attrib) + len(element) + bool(element.attrib and (element.text or "").strip())
        own.most_fields = max(own.most_fields, fields)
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
            if not len(child) and has_time(child.tag, child.text):
                own.times.add(name)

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
    timed = [path for path, kind in kinds.items() if kind.times]
    inner = [path for path in timed if len(path) > 1] or timed
    found = [path for path in inner if not any(path[:end] in inner for end in range(len(path)))]
    children: list[Path] = [path for path in kinds if len(path) == 2]
    only_child = children if len(children) == 1 and kinds[children[0]].most_fields else []
    return found or [path for path, kind in kinds.items() if kind.repeats] or only_child
