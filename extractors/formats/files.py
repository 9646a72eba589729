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
from extractors.formats.delimited.dialect import Layout
from extractors.formats.delimited.layout import find_layout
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
# A log line such as `<info> started` is not XML.
_XML_START = re.compile(rb"\s*<(?:\?xml|!--|!DOCTYPE|[A-Za-z_][\w.:-]*(?:\s*>\s*<|\s+[\w.:-]+\s*=\s*[\"']))")
_XML_ENCODING = re.compile(rb"""\s*<\?xml\s[^<>]*encoding\s*=\s*["']([\w.:-]+)""")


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
    # These three are imported late, so that other formats do not wait for their libraries.
    if kind == "excel":
        from extractors.formats.workbook import reader as workbook

        return workbook.read(stream, options)
    stated = None if stated == "excel" else stated  # text that was saved under a workbook's name
    stream = as_utf8(stream, options.encoding or _declared_encoding(stream))
    if stated == "xml" or (stated is None and _XML_START.match(stream.peek(4096))):
        from extractors.formats.xml import reader as xml

        return xml.read(stream, options.records_path)
    if stated == "yaml":
        from extractors.formats.yaml import reader as yaml

        return yaml.read(stream, options.records_path)
    if stated in ("json", "jsonl") or (stated is None and _JSON_START.match(stream.peek(4096))):
        return json.read(stream, options.records_path, is_lines=stated == "jsonl")
    if stated == "text":
        return text.read(stream)
    layout = delimited_layout(stream, options.model_copy(update={"file_format": stated}))
    return delimited.read(stream, layout) if layout else text.read(stream)


def delimited_layout(stream: Stream, options: FormatOptions) -> Layout | None:
    """None where the text, which is UTF-8 by now, is just lines."""
    layout = find_layout(stream, options)
    is_table = options.file_format == "csv" or layout.is_table or options.delimiter or options.header_row is not None
    return layout if is_table else None


def _declared_encoding(stream: Stream) -> str | None:
    declared = _XML_ENCODING.match(stream.peek(256))
    if not declared or declared[1].lower().startswith((b"utf-16", b"utf-32")):  # which it is not, if it reads as ASCII
        return None
    try:
        return FormatOptions(encoding=declared[1].decode()).encoding
    except ValueError:
        raise MalformedInput(
            f"{stream.name} declares the unknown encoding {declared[1].decode()!r}. Set ENCODING to its real one."
        ) from None
