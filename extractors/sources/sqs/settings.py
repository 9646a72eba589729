"""The settings of `sqs`."""

from typing import Annotated, ClassVar

from pydantic import Field

from extractors.model import Names
from extractors.runtime.aws import AwsOptions
from extractors.runtime.streaming import StreamSettings


class SqsSettings(StreamSettings, AwsOptions):
    spellings: ClassVar[dict[str, str]] = {
        "delete_after_read": "acknowledge",
        "max_batch_size": "max_messages_per_poll",
    }
    identity = ("queue_url",)

    queue_url: str
    wait_time_seconds: Annotated[int, Field(ge=0, le=20)] = 5
    """A run waits for its last poll to end, so this is also how long stopping can take."""
    visibility_timeout: Annotated[int, Field(ge=1, le=43_200)] = 300
    max_messages_per_poll: Annotated[int, Field(ge=1, le=10)] = 10
    receivers: Annotated[int, Field(ge=1, le=32)] = 8
    message_attribute_names: Names = ("All",)
    message_system_attribute_names: Names = ("All",)
    ignore_delivery_limit: bool = False
    """Read without deleting, though each read brings a message nearer to the dead-letter queue."""
