"""The output directory, in which files appear whole or not at all."""

import json
import os
import re
import uuid
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from extractors.errors import OutputFailed
from extractors.limits import MIB
from extractors.runtime.run import Run
from extractors.runtime.storage import sync
from extractors.scratch import writing
from extractors.table.datetimes import format_instant
from extractors.table.flatten import UNIT_KEY
from extractors.table.layout import TAGS_KEY, TIMESTAMP

MANIFEST = "manifest.json"
_LONGEST_STEM_BYTES = 150


@dataclass(frozen=True)
class Output:
    path: Path
    rows: int = 0
    tags: dict[str, str] = field(default_factory=dict)
    units: dict[str, str] = field(default_factory=dict)

    @property
    def is_log(self) -> bool:
        return self.path.suffix == ".jsonl"


class OutputFolder:
    def __init__(self, path: Path, run: Run, writes_parts: bool, has_manifest: bool) -> None:
        """Parts are files whose rows the source will not give again, so they get names that are never reused."""
        self.path, self._run, self._writes_parts = path, run, writes_parts
        self._partial_suffix = f".{uuid.uuid4().hex[:12]}{run.shard.suffix}.partial"
        self._stamp = re.sub(r"\D", "", format_instant(run.started // 1000 * 1000)[:-1]).ljust(20, "0")
        self._stamp = f"{self._stamp[:8]}T{self._stamp[8:]}Z-{uuid.uuid4().hex[:6]}"
        self._names: set[str] = set()
        self._staged: list[tuple[Path, Output]] = []
        self._reserved: list[Path] = []
        self.finished: list[Output] = []
        if not path.is_dir() or not os.access(path, os.W_OK | os.X_OK):
            raise OutputFailed(
                f"The output directory {path} is missing or not writable. In a container, mount one there that this "
                'user may write to, such as with -v "$PWD/out:/output".'
            )
        # Single-file runs may share a folder at the same time, but a folder has only one manifest run per shard.
        with writing(path):
            for left_by_a_crash in path.glob(f".*.{'?' * 12}{run.shard.suffix}.partial") if has_manifest else ():
                left_by_a_crash.unlink(missing_ok=True)
            for earlier in path.glob(f"*{run.shard.suffix}-empty.*") if writes_parts else ():
                if _is_empty_table(earlier) and not run.has_read(earlier):
                    earlier.unlink(missing_ok=True)

    def reserve(self) -> Path:
        """A hidden path to write to."""
        self._reserved.append(self.path / f".{len(self._names)}-{len(self._reserved)}{self._partial_suffix}")
        return self._reserved[-1]

    def stage(self, partial: Path, name: str, suffix: str, output: Output) -> None:
        """Gives a written file the name that `finish` will move it to."""
        stem = re.sub(r'[\x00-\x1f\x7f/\\:*?"<>|]+', "_", name).strip(". ") or "data"
        stem = stem.encode(errors="replace")[:_LONGEST_STEM_BYTES].decode(errors="ignore") + self._run.shard.suffix
        if self._writes_parts:
            stem += f"-{self._stamp}-{len(self._names):06}" if output.rows else "-empty"
        candidates = (f"{stem}{f'_{number}' if number > 1 else ''}.{suffix}" for number in range(1, 1 << 30))
        final = next(
            self.path / candidate
            for candidate in candidates
            if candidate.casefold() not in self._names and not self._run.has_read(self.path / candidate)
        )
        self._names.add(final.name.casefold())
        self._staged.append((partial, replace(output, path=final)))

    def finish(self) -> list[Output]:
        """Moves the staged files into place, durably if they are parts."""
        outputs = [output for _, output in self._staged]
        with writing(self.path):
            for partial, output in self._staged:
                if self._writes_parts:
                    sync(partial)
                    if output.path.suffix == ".csv" and output.rows and (output.tags or output.units):
                        _sidecar(output.path).write_text(json.dumps({"tags": output.tags, "units": output.units}))
                partial.replace(output.path)
                self.finished.append(output)
            if self._writes_parts:
                sync(self.path)
        self._staged.clear()
        self.discard()
        return outputs

    def discard(self) -> None:
        """Removes whatever is not finished."""
        for partial in self._reserved:
            partial.unlink(missing_ok=True)
        self._reserved.clear()

    def withdraw(self) -> None:
        """After a failure, removes this run's finished files too, unless they are parts."""
        self.discard()
        for output in self.finished if not self._writes_parts else ():
            output.path.unlink(missing_ok=True)

    def earlier_parts(self) -> list[Output]:
        """Parts that earlier runs delivered here. Their rows exist nowhere else, so each manifest lists them."""
        ours = {output.path for output in self.finished}
        name = re.compile(
            rf".*{re.escape(self._run.shard.suffix)}-(\d{{8}}T\d{{12}}Z-[0-9a-f]{{6}}-\d+)\.(parquet|csv|jsonl)"
        )
        found = {path: match[1] for path in self.path.iterdir() if (match := name.fullmatch(path.name))}
        with writing(self.path):
            return [_described(path) for path in sorted(found.keys() - ours, key=found.__getitem__)]


def remove_manifest(directory: Path, inputs: Iterable[object]) -> None:
    """Comes before all else, so that no failure can leave an earlier run's manifest looking like this one's."""
    manifest = directory / MANIFEST
    if any(isinstance(path, Path) and path.resolve() == manifest.resolve() for path in inputs):
        raise OutputFailed(f"{manifest} is an input of this run. Choose another output directory.")
    with writing(directory):
        manifest.unlink(missing_ok=True)


def _is_empty_table(path: Path) -> bool:
    """As a poll that found nothing leaves one. The name alone would not do: a user may have a `tank-empty.csv`."""
    with suppress(OSError, pa.ArrowException):
        if path.suffix == ".parquet":
            footer = pq.read_metadata(path)
            return not footer.num_rows and footer.schema.names[:1] == [TIMESTAMP]
        if path.suffix == ".csv":
            with path.open("rb") as file:
                return file.readline(MIB).startswith(TIMESTAMP.encode()) and not file.read(1)
    return False


def _sidecar(part: Path) -> Path:
    """CSV has no room for tags and units."""
    return part.with_name(f".{part.name}.json")


def _described(part: Path) -> Output:
    if part.suffix == ".parquet":
        schema = pq.read_schema(part)
        units = {
            field.name: field.metadata[UNIT_KEY].decode() for field in schema if UNIT_KEY in (field.metadata or {})
        }
        return Output(part, tags=json.loads((schema.metadata or {}).get(TAGS_KEY, "{}")), units=units)
    return Output(part, **json.loads(_sidecar(part).read_text())) if _sidecar(part).exists() else Output(part)
