"""Tags from a file's name and path."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from urllib.parse import unquote

import numpy as np

from extractors.clients.file_sets.files import SetSettings
from extractors.errors import InvalidConfig, shown
from extractors.table import arrays
from extractors.table.batch import Batch, Chunk, Column
from extractors.table.flatten import to_batch

_FOLDER = re.compile(r"(?<![^/])([^/=]+)=([^/]*)/")
_FIELD = re.compile(r"\{(\w+)\}|(\*)")
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"

Tags = Mapping[str, str | None]


class Tagger:
    def __init__(self, settings: SetSettings) -> None:
        self._file_tag = settings.file_tag
        self._templates = {entry: _compiled(entry) for entry in settings.path_tags if "{" in entry}
        self._keys = [entry for entry in settings.path_tags if "{" not in entry]

    def tags(self, path: str, name: str) -> Tags:
        """A file that lacks a tag is an error, or its rows would pass for another stand's."""
        found: dict[str, str | None] = {}
        if not (self._keys or self._templates or self._file_tag):
            return found
        folders = {key: unquote(value) for key, value in _FOLDER.findall(path)} if self._keys else {}
        for key in self._keys:
            if key != "*" and key not in folders:
                raise InvalidConfig(f"PATH_TAGS names {shown(key)}, but {path} lies in no folder such as {key}=A.")
            found |= folders if key == "*" else {key: folders[key]}
        for template, pattern in self._templates.items():
            if not (match := pattern.search(path)):
                raise InvalidConfig(f"{path} does not end as the template {shown(template)} in PATH_TAGS says.")
            found |= match.groupdict()
        if self._file_tag:
            found[self._file_tag] = name
        return {key: None if value == _HIVE_NULL else value and _encodable(value) for key, value in found.items()}


def tag_columns(tags: Sequence[Tags], rows: Sequence[int]) -> dict[str, Column]:
    """For files that lie end to end in a batch, each with that many rows. They have the same tags' names."""
    if not tags[0]:
        return {}
    file_of_row = arrays.from_numpy(np.repeat(np.arange(len(rows), dtype=np.int32), rows))
    return {name: arrays.strings([of_file[name] for of_file in tags]).take(file_of_row) for name in tags[0]}


def tagged(chunk: Chunk, name: str, tags: Tags) -> Batch:
    batch = to_batch(chunk)
    extras = batch.extras | tag_columns([tags], [batch.rows])
    return replace(batch, extras=extras, locate=batch.locate or Somewhere(name))


@dataclass(frozen=True)
class Somewhere:
    """A batch's `locate`, where the format has no lines."""

    name: str

    def __call__(self, row: int) -> tuple[str, None]:
        return f"a record of {self.name}", None


def _compiled(template: str) -> re.Pattern[str]:
    pieces = _FIELD.split(template)
    pattern = re.escape(pieces[0])
    for name, text in zip(pieces[1::3], pieces[3::3], strict=True):
        pattern += (f"(?P<{name}>[^/]+?)" if name else "[^/]*") + re.escape(text)
    try:
        return re.compile(rf"(?<![^/]){pattern}\Z")
    except re.error:
        raise InvalidConfig(f"In PATH_TAGS, each {{name}} of {shown(template)} must be a word of its own.") from None


def _encodable(text: str) -> str:
    """A name on disk may be any bytes."""
    return text.encode(errors="surrogateescape").decode(errors="backslashreplace")
