"""One answer of an API: its records, still as bytes, and what it says about the rest."""

import functools
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from isal.isal_zlib import crc32

from extractors.clients.api.document import Node, Steps
from extractors.clients.api.endpoint import HEADER
from extractors.clients.api.signs import Sign, find_signs
from extractors.clients.http.messages import Response, shown_url
from extractors.errors import (
    InvalidConfig,
    listed,
    shown,
    suggestion,
)
from extractors.table.batch import Batch, Chunk
from extractors.table.text import as_text

_HASHED_BYTES = 1 << 10


@dataclass
class Page:
    response: Response
    document: Node | None = None
    path: Steps = ()
    """Where in the document the records are."""
    count: int = 0
    records: bytes = b""
    """JSON records between separators."""
    separator: bytes = b","
    chunks: Callable[[], Iterable[Chunk]] | None = None
    """The rows of a page in any other format."""
    last: Node | Batch | None = None

    @property
    def where(self) -> str:
        return shown_url(self.response.url)

    @functools.cached_property
    def fingerprint(self) -> int:
        content = self.records or self.response.content
        return hash((crc32(content), content[:_HASHED_BYTES], content[-_HASHED_BYTES:]))  # far quicker than all of it

    @functools.cached_property
    def signs(self) -> dict[str, Sign]:
        return find_signs(self.document, self.path, self.response.headers, self.count)

    def find(self, path: str) -> Sign | None:
        """The value at a path of the body, or of `header.Name`."""
        if path.startswith(HEADER):
            text = self.response.headers.get(path.removeprefix(HEADER))
            return None if text is None else Sign(path, text)
        if self.document is None and self.count:
            raise InvalidConfig(
                f"{self.where} does not answer in JSON or XML, so {shown(path)} cannot be read from its body."
            )
        node = self.document and self.document.at(path)
        if node and (node.is_object or node.is_list):
            return Sign(path, None if node.is_empty else node.value)
        return Sign(path, node.scalar) if node else None

    def missing(self, setting: str, path: str) -> InvalidConfig:
        known = list(self.document.paths()) if self.document else []
        has = f"; it has {listed(known)}" if known else ""
        return InvalidConfig(f"{self.where} has nothing at {setting} {shown(path)}{has}.{suggestion(path, known)}")

    def of_last_record(self, path: str) -> Any:
        if isinstance(self.last, Batch):
            return as_text(self.last.columns[path])[-1].as_py() if path in self.last.columns else None
        node = self.last and self.last.at(path)
        return node and node.value
