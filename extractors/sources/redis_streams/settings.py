"""The settings of `redis-streams`."""

from typing import Annotated, ClassVar

from pydantic import Field

from extractors.clients.brokers import TlsSettings
from extractors.runtime.settings import Count, Seconds
from extractors.runtime.streaming import StreamSettings


class RedisSettings(StreamSettings, TlsSettings):
    spellings: ClassVar[dict[str, str]] = {"url": "redis_url", "count": "batch_size"}

    redis_url: str
    stream: str
    consumer_group: str = "extractors"
    consumer_name: str = "extractors"
    starting_id: Annotated[str, Field(pattern=r"^(\$|[0-9]{1,19}(-[0-9]{1,19})?)$")] = "0"
    block_ms: Count = 1000
    """The longest that one read waits at the server."""
    payload_field: str = "payload"
    """An entry that has this field is a message in DATA_FORMAT. In any other, the fields are the columns."""
    claim_idle_seconds: Seconds = 60
    """Another consumer is taken for dead when its pending entries have been left alone for this long."""
