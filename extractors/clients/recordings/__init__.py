"""Instrument recordings as tables. Each format's library is imported only when a file of that format is read."""

import importlib
import importlib.util
import re
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import ClassVar

from extractors.clients.recordings.recording import Recording, RecordingOptions
from extractors.errors import InvalidConfig, MalformedInput, NoData
from extractors.formats.containers import members
from extractors.formats.stream import Stream, open_path, table_name
from extractors.runtime.run import Run
from extractors.runtime.settings import ManifestSettings, Settings
from extractors.table.batch import Table

__all__ = [
    "DBC_DESCRIPTION",
    "SUFFIXES",
    "BusSettings",
    "RecordingOptions",
    "RecordingSettings",
    "is_companion",
    "is_installed",
    "kind_of",
    "read_recording",
    "read_source",
]

SUFFIXES = {
    "tdms": ("tdms",),
    "mdf": ("mf4", "mdf", "mf3", "dat"),
    "can": ("blf", "asc", "trc", "log", "candump"),
    "ulog": ("ulg", "ulog"),
    "hdf5": ("h5", "hdf5", "hdf", "he5"),
    "mat": ("mat",),
}
DBC_DESCRIPTION = "A DBC file that describes the CAN messages, to decode their signals. Default: raw frames."

_LIBRARIES = {
    "tdms": ["nptdms"],
    "mdf": ["asammdf", "cantools"],
    "can": ["cantools"],
    "ulog": ["pyulog"],
    "hdf5": ["h5py"],
    "mat": ["h5py"],
}
_SHARED_SUFFIXES = {
    "dat": re.compile(rb"MDF {5}|UnFinMF "),
    "asc": re.compile(rb"(?is)(?:.*\n)?base +(?:hex|dec)\b"),
    "trc": re.compile(rb"(?s)(?:\xef\xbb\xbf)?;(?:\$FILEVERSION|#{5})"),
    "log": re.compile(rb"\s*\([\d.]+\) +\S+ +[0-9A-Fa-f]{3,8}(?:#| +\[)"),
}
"""Other programs use these suffixes too, so the file's start decides."""


class RecordingSettings(ManifestSettings):
    spellings: ClassVar[dict[str, str]] = {"path": "source", "file_path": "source"}

    source: Path


class BusSettings(RecordingSettings, RecordingOptions):
    """For recordings that may hold CAN frames."""


def kind_of(stream: Stream) -> str | None:
    """The id of the source that reads this file, if it is a recording. Nothing is consumed."""
    start = _SHARED_SUFFIXES.get(stream.suffix)
    if start and not start.match(stream.peek(1024)):
        return None
    return next((kind for kind, suffixes in SUFFIXES.items() if stream.suffix in suffixes), None)


def is_companion(name: str) -> bool:
    """Whether a file lies beside recordings without holding samples."""
    return name.lower().endswith((".tdms_index", ".dbc"))


def is_installed(kind: str) -> bool:
    return all(importlib.util.find_spec(library) for library in _LIBRARIES[kind])


def read_recording(
    kind: str,
    stream: Stream,
    settings: Settings,
    run: Run,
    prefix: str | None = None,
    databases: Sequence[Stream] = (),
) -> Iterator[Table]:
    """Tables named `prefix.group`. `databases` are DBC files found with the recording, for when `DBC` is unset."""
    if not is_installed(kind):
        raise InvalidConfig(f"Reading {stream.name} needs the extra {kind!r}. Install this package again with it.")
    if not stream.peek(1):
        raise MalformedInput(f"{stream.name} is empty.")
    reader = importlib.import_module(f"{__name__}.{kind}")
    recording = Recording(stream, settings, run, table_name(stream.name) if prefix is None else prefix, databases)
    with closing(recording), recording.decoding():
        yield from reader.read(recording)
        yield from recording.rejected()


def read_source(kind: str, settings: RecordingSettings, run: Run) -> Iterator[Table]:
    """The tables of `SOURCE`, which may be compressed."""
    with open_path(run.local_path(settings.source), run.progress.update) as stream:
        if not stream.peek(1):
            raise NoData(f"{stream.name} is empty.")
        for member in members(stream):
            if member.name != stream.name:
                raise InvalidConfig(f"{stream.name} is an archive. The file-set source reads the recordings in one.")
            yield from read_recording(kind, member, settings, run, prefix="")
