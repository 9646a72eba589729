"""Scratch space, which is gone when the run ends."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from extractors.errors import OutputFailed


def scratch_root() -> str:
    # The platform's root is read-only, and there only $HOME is writable.
    for folder in (os.environ.get("TMPDIR") or os.environ.get("TEMP") or "/tmp", os.environ.get("HOME")):
        if folder and os.access(folder, os.W_OK | os.X_OK):
            return folder
    raise OutputFailed("This run needs scratch space. Make /tmp or $HOME writable, or set TMPDIR.")


def scratch_file() -> IO[bytes]:
    """A file with no name, so that not even a killed run leaves it behind."""
    with writing("scratch space"):
        return tempfile.TemporaryFile(dir=scratch_root())


def discard(file: IO[bytes]) -> None:
    """Closes a scratch file. Its last bytes may not fit on a full disk, but nobody will read them."""
    with suppress(OSError):
        file.close()


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """For libraries that need a path."""
    with writing("scratch space"):
        folder = tempfile.TemporaryDirectory(prefix="extractors-", dir=scratch_root())
    with folder:
        yield Path(folder.name)


@contextmanager
def writing(target: object) -> Iterator[None]:
    """Turns a failed write, such as on a full disk, into `OUTPUT_FAILED`."""
    try:
        yield
    except OSError as error:
        raise OutputFailed(f"Cannot write to {target}: {error.strerror or error}.") from error
