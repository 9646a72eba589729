"""The zip around a workbook, and the small XML parts in it."""

import posixpath
import struct
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any, cast
from urllib.parse import unquote

from isal import isal_zlib
from lxml import etree

from extractors import limits
from extractors.errors import LimitExceeded, MalformedInput
from extractors.formats.stream import Stream

SAFE_XML = {"resolve_entities": False, "no_network": True, "remove_comments": True, "remove_pis": True}

_PACKED_BYTES = 1 << 18
_LOCAL_HEADER = struct.Struct("<26xHH")
_DAMAGE: tuple[type[Exception], ...] = (
    zipfile.BadZipFile,
    cast(type[Exception], isal_zlib.error),
    etree.LxmlError,
    struct.error,
    ValueError,
    LookupError,
    ArithmeticError,
    NotImplementedError,
)


@contextmanager
def damage_as_error(name: str) -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        raise MalformedInput(f"{name} is a damaged or cut workbook: {str(error).rstrip('.')}.") from error


def encrypted(name: str) -> MalformedInput:
    return MalformedInput(f"{name} is encrypted. Open it with its password and save a copy without one.")


def parse_xml(data: bytes) -> Any:
    root = etree.fromstring(data, etree.XMLParser(**SAFE_XML))
    refuse_doctype(root)
    return root


def refuse_doctype(element: Any) -> None:
    if element.getroottree().docinfo.doctype:
        raise ValueError("a part has a DOCTYPE")


class Package:
    def __init__(self, file: IO[bytes], name: str) -> None:
        self.name, self._file = name, file
        size = file.seek(0, 2)
        entries = zipfile.ZipFile(file).infolist()
        self._entries = {entry.filename.replace("\\", "/").lstrip("/").lower(): entry for entry in entries}
        if any(entry.flag_bits & 1 for entry in entries):
            raise encrypted(name)
        allowed = min(limits.WORKBOOK_BYTES, max(limits.EXPANSION_ALLOWANCE_BYTES, limits.EXPANSION_RATIO * size))
        if sum(entry.file_size for entry in entries) > allowed:
            raise LimitExceeded(
                f"{name} unpacks to more than {allowed // limits.MIB:,} MiB, the limit for a workbook of its size. "
                "Export its data as CSV."
            )

    def __contains__(self, part: str) -> bool:
        return part.lower() in self._entries

    def open(self, part: str, most_bytes: int = limits.WORKBOOK_BYTES) -> Stream:
        if part not in self:
            raise ValueError(f"it lacks the part {part!r}")
        entry = self._entries[part.lower()]
        if entry.file_size > most_bytes:
            raise LimitExceeded(f"In {self.name}, {part!r} is larger than {most_bytes // limits.MIB:,} MiB.")
        return Stream.of_blocks(self.name, self._unpacked(entry))

    def xml(self, part: str) -> Any:
        return parse_xml(self.open(part, limits.WORKBOOK_INDEX_BYTES).read())

    def links(self, part: str, kind: str) -> dict[str, str]:
        """The parts of this kind that a part refers to, by the id of the reference."""
        folder, file_name = posixpath.split(part)
        listing = posixpath.join(folder, "_rels", f"{file_name}.rels")
        return {
            link.get("Id"): posixpath.normpath(posixpath.join(folder, unquote(target).replace("\\", "/"))).lstrip("/")
            for link in (self.xml(listing) if listing in self else ())
            if link.get("Type", "").endswith(f"/{kind}") and (target := link.get("Target"))
        }

    def link(self, part: str, kind: str) -> str | None:
        return next((target for target in self.links(part, kind).values() if target in self), None)

    def _unpacked(self, entry: zipfile.ZipInfo) -> Iterator[bytes]:
        """`zipfile` cannot be given a faster inflater, and inflating is a large share of reading a sheet."""
        if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) or entry.header_offset < 0:
            raise ValueError(f"{entry.filename!r} is packed in an unknown way")
        self._file.seek(entry.header_offset)
        at = entry.header_offset + _LOCAL_HEADER.size + sum(_LOCAL_HEADER.unpack(self._file.read(_LOCAL_HEADER.size)))
        inflater, end = isal_zlib.decompressobj(-15), at + entry.compress_size
        size = checksum = 0
        while size <= entry.file_size and not inflater.eof:
            if not (data := inflater.unconsumed_tail):
                self._file.seek(at)
                data = self._file.read(min(_PACKED_BYTES, end - at))
                at += len(data)
            block = inflater.decompress(data, limits.MIB) if entry.compress_type else data
            if not data and not block:
                break
            size, checksum = size + len(block), isal_zlib.crc32(block, checksum)
            yield block
        if (size, checksum) != (entry.file_size, entry.CRC):
            raise ValueError(f"{entry.filename!r} fails its checksum")
