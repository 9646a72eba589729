"""What lies in the files of a set: data files, also inside archives, and what is not data."""

import codecs
import itertools
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field

from extractors.clients.file_sets.files import File, SetSettings
from extractors.clients.file_sets.tags import Tagger, Tags
from extractors.clients.recordings import is_companion, kind_of
from extractors.formats.containers import is_litter, may_be_packed, members
from extractors.formats.files import binary_format, is_not_data
from extractors.formats.options import FILE_SUFFIXES, SUFFIX_FORMATS, FormatOptions
from extractors.formats.stream import Stream

_BINARY_SAMPLE_BYTES = 512
_WIDE_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)


@dataclass(slots=True)
class Member:
    """An unpacked file. A stream is readable until the next member is asked for."""

    file: File
    name: str
    content: bytes | Stream
    tags: Tags
    recording: str | None = None


def as_stream(name: str, content: bytes | Stream) -> Stream:
    return Stream.of_bytes(name, content) if isinstance(content, bytes) else content


@dataclass
class LeftOut:
    names: dict[str, None] = field(default_factory=dict)
    keys: set[str] = field(default_factory=set)
    """Whole files, which must be neither moved nor remembered as delivered."""
    databases: dict[str, bytes] = field(default_factory=dict)
    """DBC files, which describe the CAN logs beside them."""


def is_data_by_name(file: File) -> bool:
    """What this rules out is not even downloaded."""
    return file.is_named or not (is_not_data(file.name) or is_litter(file.name))


def unpacked(files: Iterable[File], settings: SetSettings, left_out: LeftOut) -> Generator[Member]:
    tagger = Tagger(settings)
    for origin, same in itertools.groupby(_wanted(files, left_out), key=lambda file: file.origin):
        with closing(origin.contents(same)) as contents:
            for file, content in contents:
                is_plain = file.name.rpartition(".")[2] in SUFFIX_FORMATS
                if is_plain and isinstance(content, bytes) and not may_be_packed(content):
                    yield Member(file, file.name, content, tagger.tags(file.key, file.name))
                else:
                    yield from _members(file, as_stream(file.name, content), tagger, left_out)


def _wanted(files: Iterable[File], left_out: LeftOut) -> Iterator[File]:
    for file in files:
        if is_data_by_name(file):
            yield file
        else:
            left_out.names[file.name] = None
            left_out.keys.add(file.key)


def _members(file: File, stream: Stream, tagger: Tagger, left_out: LeftOut) -> Iterator[Member]:
    for member in members(stream):
        inside = member.name[len(stream.name) :]
        recording = None if file.origin.options.file_format else kind_of(member)
        is_named = file.is_named and not inside and not file.describes_others
        if is_named or recording or _is_data(member, file.origin.options):
            yield Member(file, member.name, member, tagger.tags(file.key + inside, member.name), recording)
            continue
        if member.suffix == "dbc":
            left_out.databases[member.name] = member.read()
        left_out.names[member.name] = None
        if not inside:
            left_out.keys.add(file.key)


def _is_data(member: Stream, options: FormatOptions) -> bool:
    """Under a data file's suffix, or a stated format, anything is data: it is then an error if it cannot be read."""
    if is_not_data(member.name) or is_companion(member.name):
        return False
    if options.file_format or options.encoding or member.suffix in FILE_SUFFIXES or binary_format(member):
        return True
    start = member.peek(_BINARY_SAMPLE_BYTES)
    return b"\0" not in start or start.startswith(_WIDE_MARKS)
