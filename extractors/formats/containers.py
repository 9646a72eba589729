"""The files inside compressed files and archives. Nothing is ever unpacked to a path."""

import lzma
import re
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import cast

import pyarrow as pa
from isal import igzip, isal_zlib

from extractors import limits
from extractors.errors import LimitExceeded, MalformedInput
from extractors.formats.options import SUFFIX_FORMATS
from extractors.formats.stream import Stream

_COMPRESSIONS = {
    "gzip": re.compile(rb"\x1f\x8b"),
    "bz2": re.compile(rb"BZh[1-9](?:1AY&SY|\x17rE8P\x90)"),
    "xz": re.compile(rb"\xfd7zXZ\0"),
    "zstd": re.compile(rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18"),
}
_ZIP_MAGIC = (b"PK\3\4", b"PK\5\6")
_PACKED = re.compile(b"|".join([*(magic.pattern for magic in _COMPRESSIONS.values()), *_ZIP_MAGIC]))
_WORKBOOK_PARTS = (
    b"[Content_Types].xml",
    b"xl/workbook.",
    b"xl/worksheets/",
    b"_rels/.rels",
    b"mimetypeapplication/vnd.oasis",
)
_LITTER = {
    "__macosx",
    ".ds_store",
    "thumbs.db",
    "desktop.ini",
    ".directory",
    ".trashes",
    ".spotlight-v100",
    ".fseventsd",
}
_DAMAGE: tuple[type[Exception], ...] = (
    OSError,
    EOFError,
    ValueError,
    NotImplementedError,
    RuntimeError,
    zlib.error,
    cast(type[Exception], isal_zlib.error),
    lzma.LZMAError,
    zipfile.BadZipFile,
    tarfile.TarError,
)
_XZ_INPUT_BYTES = 1 << 16
_XZ_MEMORY_BYTES = 256 * limits.MIB


def members(stream: Stream) -> Iterator[Stream]:
    """The stream itself, decompressed; or each file of an archive, as `archive.zip/folder/file.csv`.

    Each is readable until the next is asked for.
    """
    return _members(stream, _Expansion(stream), 0)


def may_be_packed(head: bytes) -> bool:
    """If not, and its name does not end in `.tar`, a file that starts so is its own only member."""
    return _PACKED.match(head) is not None or head.startswith(b"ustar", 257)


def is_litter(name: str) -> bool:
    """Whether a path is something that an operating system or an office program left beside the data."""
    parts = name.replace("\\", "/").lower().split("/")
    return any(part in _LITTER or part.startswith(("._", "~$", ".~lock.")) or _is_checksum(part) for part in parts)


def _is_checksum(name: str) -> bool:
    """Spark and Hadoop leave one beside each file."""
    return name.startswith(".") and name.endswith(".crc")


def is_zip(stream: Stream) -> bool:
    return stream.peek(4) in _ZIP_MAGIC


class _Expansion:
    """Guards against a small file that unpacks without end."""

    def __init__(self, outermost: Stream) -> None:
        self._outermost, self._produced, self._members = outermost, 0, 0
        self.archive_size = 0

    def count_member(self) -> None:
        self._members += 1
        if self._members > limits.ARCHIVE_MEMBERS:
            raise LimitExceeded(f"{self._outermost.name} holds more than {limits.ARCHIVE_MEMBERS:,} files.")

    def check(self, more: int) -> None:
        consumed = max(self._outermost.position, self.archive_size)
        if self._produced + more > max(limits.EXPANSION_ALLOWANCE_BYTES, limits.EXPANSION_RATIO * consumed):
            raise LimitExceeded(
                f"{self._outermost.name} unpacks to more than {limits.EXPANSION_RATIO} times its size. If that is "
                "right, unpack it first."
            )

    def watched(self, name: str, kind: str, read: Callable[[int], bytes], expands: bool = True) -> Stream:
        def read_checked(size: int) -> bytes:
            with _damage_as_error(name, kind):
                data = read(size)
            self._produced += len(data) * expands
            self.check(0)
            return data

        return Stream(name, read_checked)


def _members(stream: Stream, expansion: _Expansion, depth: int) -> Iterator[Stream]:
    if depth > limits.ARCHIVE_DEPTH:
        raise LimitExceeded(f"{stream.name} is packed more than {limits.ARCHIVE_DEPTH} layers deep.")
    head = stream.peek(512)
    inner: Iterator[Stream]
    if kind := next((kind for kind, magic in _COMPRESSIONS.items() if magic.match(head)), None):
        inner = iter([expansion.watched(stream.name, kind, _decompressor(kind, stream))])
    elif is_zip(stream) and not _is_workbook(stream):
        inner = _zip_members(stream, expansion, outermost=depth == 0)
    elif head[257:263] in (b"ustar\0", b"ustar ") or stream.suffix == "tar" and b"\0" in head:  # noqa: RUF021
        inner = _tar_members(stream, expansion)
    else:
        yield stream
        return
    for member in inner:
        yield from _members(member, expansion, depth + 1)


def _is_workbook(stream: Stream) -> bool:
    if stream.suffix == "zip":
        return False
    first_name = stream.peek(128)[30:]
    return SUFFIX_FORMATS.get(stream.suffix) == "excel" or first_name.startswith((*_WORKBOOK_PARTS, b"docProps/"))


def _decompressor(kind: str, stream: Stream) -> Callable[[int], bytes]:
    # The standard library's bz2 and xz readers take a damaged later member for padding, and drop it.
    if kind == "gzip":
        return igzip.IGzipFile(fileobj=_Readable(stream), mode="rb").read  # type: ignore[no-untyped-call]
    if kind == "xz":
        return Stream.of_blocks(stream.name, _xz_blocks(stream)).read
    read: Callable[[int], bytes] = pa.CompressedInputStream(pa.PythonFile(_Readable(stream), "r"), kind).read
    return read


class _Readable:
    """As much of a file object as the decompressors ask for."""

    closed = False

    def __init__(self, stream: Stream) -> None:
        self.read = stream.read

    def readinto(self, buffer: memoryview) -> int:
        data = self.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def close(self) -> None:
        pass


def _xz_blocks(stream: Stream) -> Iterator[bytes]:
    while stream.peek(1):
        decompressor = lzma.LZMADecompressor(lzma.FORMAT_XZ, memlimit=_XZ_MEMORY_BYTES)
        while not decompressor.eof:
            if decompressor.needs_input and not stream.peek(1):
                raise EOFError("it ends before its end marker")
            yield decompressor.decompress(stream.read(_XZ_INPUT_BYTES) if decompressor.needs_input else b"", limits.MIB)
        stream.unread(decompressor.unused_data)
        while stream.peek(1) == b"\0":
            stream.unread(stream.read(_XZ_INPUT_BYTES).lstrip(b"\0"))


def _zip_members(stream: Stream, expansion: _Expansion, outermost: bool) -> Iterator[Stream]:
    with stream.seekable() as file:
        if outermost:
            expansion.archive_size = file.seek(0, 2)
        with _damage_as_error(stream.name, "zip"):
            archive = zipfile.ZipFile(file)
        entries = [entry for entry in archive.infolist() if not entry.is_dir() and not is_litter(entry.filename)]
        expansion.check(sum(entry.file_size for entry in entries))
        for _ in entries:
            expansion.count_member()
        for entry in entries:
            name = f"{stream.name}/{entry.filename}"
            if entry.flag_bits & 1:
                raise MalformedInput(f"{name} is encrypted. Unpack it with its password first.")
            with _damage_as_error(name, "zip"):
                member = archive.open(entry)
            with member:
                yield expansion.watched(name, "zip", member.read)


def _tar_members(stream: Stream, expansion: _Expansion) -> Iterator[Stream]:
    with _damage_as_error(stream.name, "tar"):
        archive = tarfile.open(fileobj=_Readable(stream), mode="r|", bufsize=1 << 16, tarinfo=_StrictHeader)  # type: ignore[call-overload]  # noqa: SIM115
    while True:
        with _damage_as_error(stream.name, "tar"):
            entry = archive.next()
        if entry is None:
            break
        expansion.count_member()
        name = f"{stream.name}/{entry.name.removeprefix('./')}"
        if entry.isfile() and not is_litter(entry.name):
            yield expansion.watched(name, "tar", archive.extractfile(entry).read, expands=entry.issparse())
    while stream.read(limits.MIB):  # a compressed archive's checksum comes last
        pass


class _StrictHeader(tarfile.TarInfo):
    """`tarfile` takes a cut or damaged header for the end of the archive."""

    @classmethod
    def fromtarfile(cls, archive: tarfile.TarFile) -> "_StrictHeader":
        try:
            return super().fromtarfile(archive)
        except tarfile.HeaderError as error:
            if type(error).__name__ == "EOFHeaderError":
                raise
            raise EOFError("a header or the end marker is missing or damaged") from None


@contextmanager
def _damage_as_error(name: str, kind: str) -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        raise MalformedInput(f"{name} is a damaged or cut {kind} file: {str(error).rstrip('.')}.") from error
