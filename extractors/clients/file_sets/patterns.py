"""Globs over paths and keys, and the files that a run must not take for its input."""

import fnmatch
import os
import re
from collections.abc import Callable, Iterable
from glob import has_magic
from pathlib import Path

from extractors.errors import InvalidConfig
from extractors.runtime.destinations import local_path_of
from extractors.runtime.outputs import MANIFEST
from extractors.runtime.run import Run
from extractors.runtime.settings import ManifestSettings
from extractors.runtime.stores.address import Address, is_store_url
from extractors.runtime.stores.location import as_folder

EVERYTHING = "**/*"
Progress = frozenset[int]
"""How many of a pattern's parts the folders so far may have used up."""


class Pattern:
    """As in a shell, a wildcard stays within one name and skips hidden ones, and `**` is any number of folders."""

    def __init__(self, text: str) -> None:
        parts = self._parts = text.split("/")
        if parts[-1] == "**":
            parts.append("*")
        hides = ("" if part.startswith(".") else r"(?!\.)" for part in parts)
        self._tests = [
            re.compile(hide + fnmatch.translate(part)).match for hide, part in zip(hides, parts, strict=True)
        ]
        self.start = self._with_skips({0})
        self.is_flat = len(parts) == 1
        """Nothing in a folder can match."""
        self._ending = re.split(r"[*?\]]", parts[-1])[-1]

    def enter(self, progress: Progress, folder: str) -> Progress:
        """Empty if nothing in that folder can match."""
        last = len(self._parts) - 1
        return self._with_skips(
            {at + (self._parts[at] != "**") for at in progress if at < last and self._tests[at](folder)}
        )

    @staticmethod
    def any_accepts(patterns: Iterable[tuple["Pattern", Progress]]) -> Callable[[str], object]:
        """The test of a file's name, in a folder where each pattern has got that far."""
        tests = [pattern._tests[-1] for pattern, progress in patterns if len(pattern._parts) - 1 in progress]
        return tests[0] if len(tests) == 1 else lambda name: any(test(name) for test in tests)

    def matches(self, path: str) -> bool:
        *folders, name = path.split("/")
        progress = self.start
        for folder in folders:
            progress = self.enter(progress, folder)
        return len(self._parts) - 1 in progress and self._tests[-1](name) is not None

    def may_end_in(self, ending: str) -> bool:
        """Whether a file directly in the searched folder may match, if its name ends so."""
        fits = ending.endswith(self._ending) or self._ending.endswith(ending)
        return fits and len(self._parts) - 1 in self.start

    def _with_skips(self, progress: set[int]) -> Progress:
        for at, part in enumerate(self._parts):
            if part == "**" and at in progress:
                progress.add(at + 1)
        return frozenset(progress)


def split_glob(text: str) -> tuple[str, str]:
    """The folders before the first wildcard, with their last slash, and the rest."""
    fixed = re.split(r"[*?\[]", text)[0] if has_magic(text) else text
    end = fixed.rfind("/") + 1
    return text[:end], text[end:]


class OwnFiles:
    """Outputs, copies and state, by absolute path or URL. A folder ends with a slash."""

    def __init__(self, settings: ManifestSettings, run: Run) -> None:
        self._run, self._suffix = run, f".{settings.output_format}"
        places = {"the output directory": run.output_dir, "COPY_TO": settings.copy_to}
        self._folders = {as_folder(_absolute(str(place))) or "/": what for what, place in places.items() if place}
        self._inputs = {path.as_posix() for path in run.inputs}
        state = getattr(settings, "state_url", None)
        stem = state and re.escape(_absolute(state).removesuffix(".json"))
        self._state = stem and re.compile(rf"{stem}(-shard\d+of\d+)?(\.json)?")

    def require_apart(self, folder: str, pattern: Pattern) -> None:
        """Among the inputs, nothing would tell an earlier run's output from data."""
        if folder in self._folders and pattern.may_end_in(self._suffix):
            raise InvalidConfig(
                f"{folder} is both searched for input and {self._folders[folder]}, so a run could read another's "
                "output. Choose another place for the output, such as a folder inside it."
            )

    def holds(self, key: str, searched: str) -> bool:
        folder, _, name = key.rpartition("/")
        if what := self._folders.get(f"{folder}/"):
            if f"{folder}/" != searched:
                self._run.note(f"The files in {folder} are not read, because it is {what}.")
                return True
            if name == MANIFEST or (name.startswith("rejects") and name.endswith(".jsonl")):
                return True
        return key in self._inputs or bool(self._state and self._state.fullmatch(key))


def _absolute(place: str) -> str:
    if is_store_url(place):
        return str(Address.parse(place))
    return Path(os.path.realpath(os.path.expanduser(local_path_of(place)))).as_posix()  # noqa: PTH111
