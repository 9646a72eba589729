"""The settings of `sse`."""

from typing import Annotated, ClassVar

from pydantic import Field

from extractors.clients.http.settings import HttpSettings, Retry
from extractors.model import Names
from extractors.runtime.settings import Document, Seconds, StateSettings
from extractors.runtime.streaming import StreamSettings


class SseSettings(StreamSettings, StateSettings, HttpSettings):
    spellings: ClassVar[dict[str, str]] = {"ssl_cafile": "ca_cert"}
    identity = ("url", "event_filter")

    url: str
    event_filter: Names = ()
    last_event_id: str | None = None
    """Where to start, unless the state says."""
    silence_seconds: Seconds = 300
    """A connection that brings not even a comment for this long is taken for dead."""
    retry: Annotated[Retry, Document] = Field(default_factory=lambda: Retry(max_attempts=1))
    """Within each of `max_reconnects`."""
