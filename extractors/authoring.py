"""Everything that an extractor of your own needs, under names that stay put."""

from extractors.clients.http import Auth, Client, HttpSettings, Request, TransportSettings
from extractors.formats.files import read_file
from extractors.formats.options import FormatOptions
from extractors.formats.stream import Stream
from extractors.runtime.declarations import TIMESTAMPS, Invocation, common
from extractors.runtime.redaction import add_secret
from extractors.runtime.run import Run
from extractors.runtime.settings import CursorSettings, ManifestSettings, Settings, StateSettings
from extractors.runtime.source import Checkpoint, Source
from extractors.runtime.streaming import Consumer, Message, StreamSettings, stream_source
from extractors.table.batch import Batch, Table
from extractors.table.flatten import from_text

__all__ = [
    "TIMESTAMPS",
    "Auth",
    "Batch",
    "Checkpoint",
    "Client",
    "Consumer",
    "CursorSettings",
    "FormatOptions",
    "HttpSettings",
    "Invocation",
    "ManifestSettings",
    "Message",
    "Request",
    "Run",
    "Settings",
    "Source",
    "StateSettings",
    "Stream",
    "StreamSettings",
    "Table",
    "TransportSettings",
    "add_secret",
    "common",
    "from_text",
    "read_file",
    "stream_source",
]
