"""A RabbitMQ queue, whose messages are acknowledged once their rows are safe."""

from nominal.experimental.extractor import ManifestExtractorContext, manifest_extractor, parameter

from extractors.runtime.declarations import TIMESTAMPS, Invocation, common
from extractors.runtime.streaming import stream_source
from extractors.sources.rabbitmq.consumer import RabbitConsumer
from extractors.sources.rabbitmq.settings import RabbitSettings

SOURCE = stream_source(
    "rabbitmq",
    "RabbitMQ",
    "A RabbitMQ queue, whose messages are acknowledged once their rows are safe.",
    RabbitSettings,
    RabbitConsumer,
)


@manifest_extractor(**TIMESTAMPS)
@parameter("url", default=None, description="The broker, as amqp://user:password@host/vhost or amqps://... Required.")
@parameter("queue", default=None, description="The name of a queue that exists. Required.")
@common(SOURCE)
def convert(ctx: ManifestExtractorContext, *, url: str | None, queue: str | None, job: Invocation) -> None:
    job.publish(ctx, url=url, queue=queue)
