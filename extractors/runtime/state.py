"""What a job remembers between runs."""

import hashlib
import json
import re
from typing import Any

from pydantic import Field, ValidationError

from extractors.errors import InvalidConfig, MalformedInput, OutputFailed
from extractors.model import Model
from extractors.runtime.storage import Location
from extractors.table.cursor import Mark

FORMAT_VERSION = 1
_URL_CREDENTIALS = re.compile(r"(?<=://)[^/\s\"]*@")


class _Saved(Model):
    version: int
    source: str
    job: str
    cursor: Mark | None = None
    types: dict[str, dict[str, str]] = Field(default_factory=dict)
    values: dict[str, Any] = Field(default_factory=dict)
    checksum: str


class State:
    """With no location it starts empty and is never saved, so a source need not ask whether there is one."""

    def __init__(self, location: Location | None = None, source_id: str = "", identity: Any = None) -> None:
        self._location, self._source_id = location, source_id
        # Credentials change without making it another job, and a hash of them would be something to guess against.
        self._job = _digest(_URL_CREDENTIALS.sub("", json.dumps(identity, sort_keys=True, default=str)))
        self.values: dict[str, Any] = {}
        """The source's own JSON values, such as the last event id. Saved at each checkpoint and at the end."""
        self.types: dict[str, dict[str, str]] = {}
        self.cursor: Mark | None = None
        self._stored = location.read() if location else None
        if self._stored is not None:
            self._restore(self._stored)

    @property
    def is_kept(self) -> bool:
        return self._location is not None

    def save(self, serialized: bytes | None = None) -> None:
        """Stores the state as it is now, or as it was when `serialized` was taken."""
        if self._location and (data := serialized or self.serialized()) and data != self._stored:
            if self._location.read() not in (self._stored, data):
                raise OutputFailed(
                    f"The state at {self._location} was changed meanwhile, most likely by another run of this job, "
                    "which reads the same rows. Run one at a time, or give each a SHARD."
                )
            self._location.write(data)
            self._stored = data

    def serialized(self) -> bytes | None:
        if self._location is None:
            return None
        document = {
            "version": FORMAT_VERSION,
            "source": self._source_id,
            "job": self._job,
            "cursor": self.cursor and self.cursor.model_dump(),
            "types": self.types,
            "values": self.values,
        }
        checksum = _checksum(json.loads(json.dumps(document)))  # of what will be read back, in which keys are text
        # A line for each entry. `indent` would take several times the time and memory.
        return json.dumps({**document, "checksum": checksum}, separators=(",\n", ": ")).encode()

    def _restore(self, data: bytes) -> None:
        where = f"The state at {self._location}"
        try:
            document = json.loads(data)
            if isinstance(document, dict) and document.get("version", 0) > FORMAT_VERSION:
                raise InvalidConfig(
                    f"{where} has format {document['version']}, from a later release. Upgrade extractors."
                )
            saved = _Saved.model_validate(document)
            if saved.checksum != _checksum({key: value for key, value in document.items() if key != "checksum"}):
                raise ValueError("wrong checksum")
        except (ValueError, TypeError, ValidationError, RecursionError):
            raise MalformedInput(
                f"{where} is damaged. Restore it, or delete it or change STATE_URL to read everything again."
            ) from None
        if (saved.source, saved.job) != (self._source_id, self._job):
            raise InvalidConfig(f"{where} belongs to another job. Give this job a STATE_URL of its own.")
        self.cursor, self.types, self.values = saved.cursor, saved.types, saved.values


def _checksum(document: Any) -> str:
    return _digest(json.dumps(document, sort_keys=True))


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:32]
