"""Giving a file a name that is free, without ever replacing another."""

# pathlib would double the time that moving a small file takes.
# ruff: noqa: PTH103, PTH105, PTH108, PTH120

import ctypes
import os
import sys
from contextlib import suppress

from extractors.clients.file_sets.files import free_names

_AT_FDCWD, _RENAME_NOREPLACE = -100, 1
_renameat2 = getattr(ctypes.CDLL(None), "renameat2", None) if sys.platform == "linux" else None


def rename(path: str, wanted: str) -> str:
    """To `wanted`, or the first free name after it."""
    # Where the system can check the name itself, that takes a third of the time. Any failure is left to the other way.
    if _renameat2 and not _renameat2(_AT_FDCWD, os.fsencode(path), _AT_FDCWD, os.fsencode(wanted), _RENAME_NOREPLACE):
        return wanted
    target = claim(wanted)
    try:
        os.replace(path, target)
    except OSError:
        os.unlink(target)
        raise
    return target


def claim(wanted: str) -> str:
    """Makes an empty file of that name, or of the first free one after it."""
    names = free_names(wanted)
    os.makedirs(os.path.dirname(wanted), exist_ok=True)
    while True:
        with suppress(FileExistsError):
            os.close(os.open(name := next(names), os.O_CREAT | os.O_EXCL | os.O_WRONLY))
            return name
