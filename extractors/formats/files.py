"""Any file to chunks: unpacking it, telling its format, and handing it to that format's reader."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

from extractors.errors import MalformedInput
from extractors.formats import parquet, text
from extractors.formats.containers import is_zip, members
from extractors.formats.decoding import as_utf8
from extractors.formats.delimited import reader as delimited
from extractors.formats.delimited.dialect import find_layout
from extractors.formats.json import reader as json
from extractors.formats.options import SUFFIX_FORMATS, FormatOptions
from extractors.formats.stream import Stream, open_path
from extractors.table.batch import Batch, Chunk

_OLD_WORKBOOK_MAGIC = b"\xd0\xcf\x11\xe0"
_NOT_DATA = re.compile(
    r"(?i)(?:^|/)(?:readme|licen[cs]e|notice|changelog|notes|(?:md5|sha\d*)sums?)(?:\.txt)?$"
    r"|\.(?:md|rst|pdf|docx?|pptx?|html?|png|jpe?g|gif|bmp|tiff?|svg|mp4|mov|avi|exe|dll|py|sh|ini|cfg|md5|sha\d*)$"
)
_JSON_START = re.compile(rb'\s*(?:\{\s*["}]|\[\s*(?:[\[{"\]]|-?[0-9.]+\s*,))')
_XML_START = re.compile(rb"\s*<[?!A-Za-z_]")


def read_path(
    path: Path, options: FormatOptions, on_progress: Callable[[float, float], None] | None = None
) -> Iterator[Chunk]:
    with open_path(path, on_progress) as stream:
        yield from read_file(stream, options)


def read_file(stream: Stream, options: FormatOptions) -> Iterator[Chunk]:
    """One table from a file, which may be compressed, or from all the data files of an archive."""
    for member in members(stream):
        if member.name != stream.name and is_not_data(member.name):
            yield Batch({}, 0, counts=Counter({f"skipped as not data ({member.name.rpartition('/')[2]})": 1}))
        else:
            yield from read_unpacked(member, options)


def is_not_data(name: str) -> bool:
    """Whether a file that lies among data files is, by its name, a document, a picture or a program."""
    return _NOT_DATA.search(name) is not None


def binary_format(stream: Stream) -> str | None:
    """Content outranks the name, because exports are often saved under the wrong one."""
    if stream.peek(5) in (b"PAR1\x15", b"PAR1\x19", b"PAR1\x00", b"PAR1\x28"):
        return "parquet"
    return "excel" if is_zip(stream) or stream.peek(4) == _OLD_WORKBOOK_MAGIC else None


def read_unpacked(stream: Stream, options: FormatOptions) -> Iterator[Chunk]:
    stated = options.file_format or SUFFIX_FORMATS.get(stream.suffix)
    if not stream.peek(1):
        return iter(())
    if (kind := binary_format(stream)) == "parquet" or (not kind and stated == "parquet"):
        return parquet.read(stream)
    if kind == "excel" or stated in ("xml", "yaml"):
        raise MalformedInput(f"{stream.name} is in a format that this release does not read.")
    stream = as_utf8(stream, options.encoding)
    if stated in ("json", "jsonl") or (stated is None and _JSON_START.match(stream.peek(4096))):
        return json.read(stream, options.records_path, is_lines=stated == "jsonl")
    if stated == "text":
        return text.read(stream)
    layout = find_layout(stream, options.model_copy(update={"file_format": stated}))
    is_table = stated == "csv" or layout.is_table or options.delimiter or options.header_row is not None
    return delimited.read(stream, layout) if is_table else text.read(stream)
