"""A named run of bytes that is read once, from its start."""

import io
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import IO

from extractors.errors import AccessDenied, SourceNotFound, SourceUnavailable
from extractors.formats.options import COMPRESSED_SUFFIXES
from extractors.limits import MIB
from extractors.scratch import scratch_file, writing

CHUNK_BYTES = 2 * MIB
"""How much a worker parses at a time."""

_LINE_SEARCH_BYTES = 1 << 16


class Stream:
    def __init__(self, name: str, read: Callable[[int], bytes], file: IO[bytes] | None = None) -> None:
        """`read` gives up to that many bytes, and none only at the end. `file` is what it reads from, if any."""
        self.name, self._read, self._file = name, read, file
        self._ahead = b""
        self._ended = False
        self.position = 0

    @classmethod
    def of_bytes(cls, name: str, data: bytes) -> "Stream":
        file = io.BytesIO(data)
        return cls(name, file.read, file)

    @classmethod
    def of_blocks(cls, name: str, blocks: Iterable[bytes]) -> "Stream":
        """For a download: blocks of any size."""
        remaining = filter(None, blocks)
        return cls(name, lambda _: next(remaining, b""))

    @cached_property
    def suffix(self) -> str:
        """In lower case, with no dot, and under any suffixes of compression."""
        words = self.name.rpartition("/")[2].lower().lstrip(".").split(".")[1:]
        return next((word for word in reversed(words) if word not in COMPRESSED_SUFFIXES), "")

    def peek(self, size: int) -> bytes:
        """The next `size` bytes, or all that are left, without consuming them."""
        parts, missing = [self._ahead] if self._ahead else [], size - len(self._ahead)
        while missing > 0 and not self._ended:
            parts.append(self._read(missing))
            missing -= len(parts[-1])
            self._ended = not parts[-1]
        self._ahead = parts[0] if len(parts) == 1 else b"".join(parts)
        return self._ahead[:size]

    def read(self, size: int = -1) -> bytes:
        if size < 0:
            return b"".join(iter(lambda: self.read(CHUNK_BYTES), b""))
        data = self.peek(size)
        self._ahead = self._ahead[len(data) :]
        self.position += len(data)
        return data

    def read_about(self, size: int) -> bytes:
        """As `read`, but stops a little short at the end of a line where that spares copying the bytes."""
        if self._file is not None and len(self._ahead) < size - _LINE_SEARCH_BYTES:
            with _reading(self.name):
                resume = self._file.tell()
                self._file.seek(resume + size - _LINE_SEARCH_BYTES - len(self._ahead))
                if line_end := self._file.read(_LINE_SEARCH_BYTES).rfind(b"\n") + 1:
                    size -= _LINE_SEARCH_BYTES - line_end
                self._file.seek(resume)
        return self.read(size)

    @property
    def is_spent(self) -> bool:
        """Whether a read has met the end, and nothing is left."""
        return self._ended and not self._ahead

    def unread(self, data: bytes) -> None:
        self._ahead = data + self._ahead
        self.position -= len(data)

    @contextmanager
    def seekable(self) -> Iterator[IO[bytes]]:
        """All of the bytes as a file, for formats that keep their index at the end. Call it before reading any."""
        if self._file is not None:
            self._file.seek(0)
            yield self._file
            return
        with scratch_file() as file:
            with writing("scratch space"):
                shutil.copyfileobj(self, file, CHUNK_BYTES)
                file.seek(0)
            yield file


def table_name(file_name: str) -> str:
    """`logs/run.csv.gz` as `run`."""
    path = PurePosixPath(file_name.replace("\\", "/"))
    return PurePosixPath(path.stem).stem if path.suffix[1:].lower() in COMPRESSED_SUFFIXES else path.stem


@contextmanager
def open_path(path: Path, on_progress: Callable[[float, float], None] | None = None) -> Iterator[Stream]:
    with _reading(path):
        file = path.open("rb")
        size = path.stat().st_size

    def read(count: int) -> bytes:
        with _reading(path):
            data = file.read(count)
        if on_progress and size:
            on_progress(file.tell(), size)
        return data

    with file:
        yield Stream(path.name, read, file if file.seekable() else None)


@contextmanager
def _reading(path: Path | str) -> Iterator[None]:
    try:
        yield
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError):
        raise SourceNotFound(f"{path} is not a file.") from None
    except PermissionError:
        raise AccessDenied(f"This user may not read {path}.") from None
    except OSError as error:
        raise SourceUnavailable(f"Cannot read {path}: {error.strerror}.") from error
