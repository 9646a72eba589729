"""A file of a set, and the settings of the sources that read sets."""

import itertools
import marshal
from collections.abc import Generator, Iterable, Iterator
from typing import Annotated, NamedTuple, Protocol

from isal import isal_zlib

from extractors.clients.recordings import RecordingOptions
from extractors.formats.options import COMPRESSED_SUFFIXES, FormatOptions
from extractors.formats.stream import Stream
from extractors.model import Names, Shared
from extractors.runtime.settings import ManifestSettings

_BLOCK_FILES = 1000


class SetSettings(ManifestSettings, FormatOptions, RecordingOptions):
    file_tag: Annotated[
        str | None, Shared("The name of a tag, such as file, that holds the name of each row's file. Default: none.")
    ] = None
    path_tags: Annotated[
        Names,
        Shared(
            "Tags from each file's path, comma-separated: 'stand' for a folder such as stand=A, '*' for all such "
            "folders, or a template for the end of the path, such as '{stand}/{run}.csv'. Default: none."
        ),
    ] = ()


class Origin(Protocol):
    """A folder, a bucket or a server."""

    options: FormatOptions

    def contents(self, files: Iterable["File"]) -> Generator[tuple["File", bytes | Stream]]:
        """The bytes of each small file. A larger one is a stream, readable until the next is asked for."""


class File(NamedTuple):
    key: str
    """Its absolute path or URL."""
    name: str
    """Its path below the folder that was searched."""
    size: int
    version: str
    origin: Origin
    is_named: bool = False
    """The job names this very file, so it is data whatever it looks like."""

    @property
    def describes_others(self) -> bool:
        return describes_others(self.name)


class FileList:
    """Kept compressed, since a million files would take more memory than reading them does."""

    def __init__(self, files: Iterable[File]) -> None:
        self._blocks: list[tuple[Origin, bytes]] = []
        self._count = 0
        for origin, same in itertools.groupby(files, lambda file: file.origin):
            while block := [(*file[:4], file.is_named) for file in itertools.islice(same, _BLOCK_FILES)]:
                self._blocks.append((origin, isal_zlib.compress(marshal.dumps(block), 1)))
                self._count += len(block)

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[File]:
        for origin, block in self._blocks:
            for key, name, size, version, is_named in marshal.loads(isal_zlib.decompress(block)):
                yield File(key, name, size, version, origin, is_named)


def describes_others(name: str) -> bool:
    """As a DBC file does CAN logs, so every share and every round needs it."""
    return name.lower().endswith(".dbc")


def free_names(path: str) -> Iterator[str]:
    """`a/run.csv.gz`, `a/run_2.csv.gz` and so on."""
    folder, slash, name = path.rpartition("/")
    words = name.split(".")
    stem = max(len(words) - 1 - (words[-1].lower() in COMPRESSED_SUFFIXES), 1)
    yield path
    for number in itertools.count(2):
        yield folder + slash + ".".join([*words[: stem - 1], f"{words[stem - 1]}_{number}", *words[stem:]])
