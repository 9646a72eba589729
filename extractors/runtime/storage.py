"""Where state and copies are kept: a local path, or an object store."""

import os
import shutil
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from extractors.errors import SourceUnavailable
from extractors.scratch import writing


class Location(Protocol):
    """A file's place. A write is whole or not at all, and durable once it returns. Its `str` holds no secret."""

    def read(self) -> bytes | None:
        """None where nothing is stored yet."""

    def write(self, data: bytes) -> None: ...

    def copy_in(self, file: Path, name: str) -> None:
        """Treats this location as a folder, and stores `file` in it."""


@dataclass(frozen=True)
class LocalLocation:
    path: Path

    def __str__(self) -> str:
        return str(self.path)

    def read(self) -> bytes | None:
        try:
            return self.path.read_bytes()
        except FileNotFoundError:
            return None
        except OSError as error:
            raise SourceUnavailable(f"Cannot read {self.path}: {error.strerror}.") from error

    def write(self, data: bytes) -> None:
        _replace_whole(self.path, lambda partial: partial.write_bytes(data))

    def copy_in(self, file: Path, name: str) -> None:
        _replace_whole(self.path / name, lambda partial: shutil.copyfile(file, partial))


def sync(path: Path) -> None:
    """Makes a file's contents, or a folder's entries, survive a power cut."""
    if os.name == "nt" and path.is_dir():
        return  # Windows cannot open a folder
    descriptor = os.open(path, os.O_RDWR if os.name == "nt" else os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _replace_whole(path: Path, fill: Callable[[Path], object]) -> None:
    partial = path.with_name(f".{uuid.uuid4().hex}.writing")
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            fill(partial)
            sync(partial)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
        sync(path.parent)
