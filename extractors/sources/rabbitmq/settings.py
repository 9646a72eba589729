"""The settings of `rabbitmq`."""

from typing import Annotated

from pydantic import Field

from extractors.clients.brokers import TlsSettings
from extractors.runtime.streaming import StreamSettings


class RabbitSettings(StreamSettings, TlsSettings):
    url: str
    queue: Annotated[str, Field(max_length=255)]
    exchange: str | None = None
    """If set, the queue is bound to it by `routing_key`."""
    routing_key: str = ""
    prefetch_count: Annotated[int, Field(ge=0, le=65_535)] = 20_000
    """How far the broker may send ahead of the reader. 0 stands for the most."""
    ignore_delivery_limit: bool = False
    """Give messages back as they are, though a quorum queue counts that and drops or dead-letters them in the end."""
    allow_auto_delete: bool = False
    """Read an auto-delete queue, though the broker deletes it, and what it still holds, when the run ends."""
