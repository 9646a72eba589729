"""A file of a set, and the settings of the sources that read sets."""

import itertools
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated, Protocol

from extractors.clients.recordings import RecordingOptions
from extractors.formats.options import COMPRESSED_SUFFIXES, FormatOptions
from extractors.formats.stream import Stream
from extractors.model import Names, Shared
from extractors.runtime.settings import ManifestSettings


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

    def streams(self, files: Sequence["File"]) -> Generator[Stream]:
        """Each file under its `name`, readable until the next is asked for."""


@dataclass(frozen=True, slots=True)
class File:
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
