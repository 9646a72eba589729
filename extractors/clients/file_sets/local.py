"""Files on this machine: finding and opening them."""

import errno
import io
import os
import stat
from collections.abc import Generator, Iterator, Sequence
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


@dataclass(eq=False)
class Disk:
    options: FormatOptions
    copies: dict[str, Path] | None = None
    """Where the bytes of each key lie, if the keys are not themselves the paths to read."""

    def streams(self, files: Sequence[File]) -> Generator[Stream]:
        for file in files:
            path = file.key if self.copies is None else self.copies[file.key]
            if file.size < CHUNK_BYTES and (data := _whole(path, file.size)) is not None:
                yield Stream.of_bytes(file.name, data)
                continue
            with open_path(Path(path)) as stream:
                stream.name = file.name
                yield stream


def _whole(path: str | Path, size: int) -> bytes | None:
    """In a third of the time that a stream takes. None unless it can be read, and still has that size."""
    with suppress(OSError), io.FileIO(path) as file:
        if len(data := file.read(size + 1)) == size:
            return data
    return None


def version_of(status: os.stat_result) -> str:
    """The time of the last change of status shows a file that was rewritten and given back its old date."""
    return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"


def present_version(key: str) -> str | None:
    with suppress(OSError):
        return version_of(Path(key).stat())
    return None


def find(text: str, disk: Disk, own: OwnFiles, run: Run) -> list[File]:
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

    def files(self) -> list[File]:
        found: dict[str, File] = {}
        for real, file in self._walk("", self._root, tuple(pattern.start for pattern in self._patterns), set()):
            found.setdefault(real, file)
        return sorted(found.values(), key=lambda file: file.name)

    def _walk(
        self, below: str, real: str, progress: tuple[Progress, ...], visited: set[object]
    ) -> Iterator[tuple[str, File]]:
        """Unlike `glob`, this fails on a folder that it may not read, and follows no link in a circle."""
        if (real, progress) in visited or real.rstrip("/") in self._left_out:
            return
        visited.add((real, progress))
        tests = list(zip(self._patterns, progress, strict=True))
        for is_link, entry, is_folder in _entries(real):
            target = Path(os.path.realpath(real + entry)).as_posix() if is_link else real + entry
            name = below + entry
            if is_folder:
                if any(inside := tuple(pattern.enter(at, entry) for pattern, at in tests)):
                    yield from self._walk(f"{name}/", f"{target}/", inside, visited)
            elif any(pattern.accepts(at, entry) for pattern, at in tests) and (status := _file_status(target)):
                key = self._root + name
                if not self._own.holds(target, self._root):
                    yield (
                        key if key == target else target,
                        File(key, name, status.st_size, version_of(status), self._disk),
                    )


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


def _is_folder(entry: os.DirEntry[str]) -> bool:
    with suppress(OSError):  # a link that leads to itself
        return entry.is_dir()
    return False


def _entries(folder: str) -> list[tuple[bool, str, bool]]:
    """Whether each is a link, its name, and whether it is a folder. A `DirEntry` takes several times the memory."""
    try:
        with os.scandir(folder) as entries:
            return sorted((entry.is_symlink(), entry.name, _is_folder(entry)) for entry in entries)
    except OSError as error:
        if error.errno in _ABSENT:
            return []
        raise _unreadable(f"Cannot list {folder}", error) from error
