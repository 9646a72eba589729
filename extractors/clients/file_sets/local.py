"""Files on this machine: finding and opening them."""

import errno
import itertools
import os
import stat
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from glob import has_magic
from pathlib import Path

from extractors.clients.file_sets.files import File
from extractors.clients.file_sets.patterns import EVERYTHING, OwnFiles, Pattern, Progress, split_glob
from extractors.errors import AccessDenied, ExtractionError, SourceUnavailable
from extractors.formats.options import FormatOptions
from extractors.formats.stream import CHUNK_BYTES, Stream, open_path
from extractors.runtime.run import Run

_ABSENT = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENAMETOOLONG)
_READING = os.O_RDONLY | getattr(os, "O_BINARY", 0)


@dataclass(eq=False)
class Disk:
    options: FormatOptions
    copies: dict[str, Path] | None = None
    """Where the bytes of each key lie, if the keys are not themselves the paths to read."""

    def contents(self, files: Iterable[File]) -> Generator[tuple[File, bytes | Stream]]:
        for file in files:
            path = file.key if self.copies is None else self.copies[file.key]
            if file.size < CHUNK_BYTES and (data := _whole(path, file.size)) is not None:
                yield file, data
                continue
            with open_path(Path(path)) as stream:
                stream.name = file.name
                yield file, stream


def _whole(path: str | Path, size: int) -> bytes | None:
    """With the fewest system calls. None unless it can be read, and still has that size."""
    try:
        descriptor = os.open(path, _READING)
        try:
            data = os.read(descriptor, size + 1)
        finally:
            os.close(descriptor)
    except OSError:
        return None
    return data if len(data) == size else None


def version_of(status: os.stat_result) -> str:
    """The time of the last change of status shows a file that was rewritten and given back its old date."""
    return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"


def present_version(key: str) -> str | None:
    with suppress(OSError):
        return version_of(os.stat(key))  # noqa: PTH116
    return None


def find(text: str, disk: Disk, own: OwnFiles, run: Run) -> Iterable[File]:
    """The file of that name, else all files in that folder, else those that match it as a glob."""
    given = Path(os.path.expanduser(text))  # noqa: PTH111  # pathlib's fails on an unknown user
    if not has_magic(text) or (not run.hosted and os.path.exists(given)):  # noqa: PTH110  # and this on a long name
        path = run.local_path(given)
        if status := _file_status(str(path)):
            key = (path.parent.resolve() / path.name).as_posix()
            return [File(key, path.name, status.st_size, version_of(status), disk, is_named=True)]
        folder, rest = str(path), EVERYTHING
    else:
        folder, rest = split_glob(given.as_posix())
    return Search(run.local_path(folder or "."), [Pattern(rest)], disk, own).files()


class Search:
    def __init__(
        self, folder: Path, patterns: Sequence[Pattern], disk: Disk, own: OwnFiles, left_out: Sequence[Path] = ()
    ) -> None:
        self._root = f"{folder.resolve().as_posix().rstrip('/')}/"
        self._patterns, self._disk, self._own = patterns, disk, own
        self._left_out = {path.resolve().as_posix() for path in left_out}
        for pattern in patterns:
            own.require_apart(self._root, pattern)

    def files(self) -> Iterator[File]:
        """In the order of their names. A file that links also lead to comes once."""
        root, linked = self._root, dict[str, str]()
        names = list(self._walk("", root, tuple(pattern.start for pattern in self._patterns), set(), linked))
        if linked:
            names = list({linked.get(name) or root + name: name for name in reversed(names)}.values())
        names.sort()
        for name in names:
            key = root + name
            real = linked.get(name, key)
            if (status := _file_status(real)) and not self._own.holds(real, root):
                yield File(key, name, status.st_size, version_of(status), self._disk)

    def file(self, name: str, version: str) -> File:
        """As `files` gave it."""
        return File(self._root + name, name, int(version.partition(":")[0]), version, self._disk)

    def _walk(
        self, below: str, real: str, progress: tuple[Progress, ...], visited: set[object], linked: dict[str, str]
    ) -> Iterator[str]:
        """Unlike `glob`, this fails on a folder that it may not read, and follows no link in a circle.

        `linked` gets the real path of each name that is reached through a link.
        """
        if (real, progress) in visited or real.rstrip("/") in self._left_out:
            return
        visited.add((real, progress))
        tests = list(zip(self._patterns, progress, strict=True))
        accepts, is_direct = Pattern.any_accepts(tests), real == self._root + below
        plain, links, folders = _entries(real)
        for entry in itertools.chain(plain, links):
            is_link = entry in links
            target = Path(os.path.realpath(real + entry)).as_posix() if is_link else real + entry
            if entry in folders:
                if any(inside := tuple(pattern.enter(at, entry) for pattern, at in tests)):
                    yield from self._walk(f"{below}{entry}/", f"{target}/", inside, visited, linked)
            elif accepts(entry):
                if is_link or not is_direct:
                    linked[below + entry] = target
                yield below + entry


def _file_status(path: str) -> os.stat_result | None:
    """None if it has gone since it was listed, or is no plain file."""
    try:
        status = os.stat(path)  # noqa: PTH116
    except OSError as error:
        if error.errno in _ABSENT:
            return None
        raise _unreadable(f"Cannot read {path}", error) from error
    return status if stat.S_ISREG(status.st_mode) else None


def _unreadable(what: str, error: OSError) -> ExtractionError:
    return (AccessDenied if isinstance(error, PermissionError) else SourceUnavailable)(f"{what}: {error.strerror}.")


def _entries(folder: str) -> tuple[list[str], dict[str, None], set[str]]:
    """The names that are not links and those that are, each in order, and which of them all are folders."""
    plain, links, folders = list[str](), list[str](), set[str]()
    try:
        with os.scandir(folder) as entries:
            for entry in entries:
                is_link = entry.is_symlink()
                (links if is_link else plain).append(entry.name)
                if os.path.isdir(entry.path) if is_link else entry.is_dir():  # noqa: PTH112
                    folders.add(entry.name)
    except OSError as error:
        if error.errno not in _ABSENT:
            raise _unreadable(f"Cannot list {folder}", error) from error
    return sorted(plain), dict.fromkeys(sorted(links)), folders
