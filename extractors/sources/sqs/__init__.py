"""An Amazon SQS queue, whose messages are deleted once their rows are safe."""

from nominal.experimental.extractor import ManifestExtractorContext, manifest_extractor, parameter

from extractors.runtime.declarations import TIMESTAMPS, Invocation, common
from extractors.runtime.streaming import stream_source
from extractors.sources.sqs.consumer import SqsConsumer
from extractors.sources.sqs.settings import SqsSettings

SOURCE = stream_source(
    "sqs",
    "Amazon SQS",
    "An Amazon SQS queue, whose messages are deleted once their rows are safe.",
    SqsSettings,
    SqsConsumer,
)


@manifest_extractor(**TIMESTAMPS)
@parameter("queue_url", default=None, description="The URL of a standard or FIFO queue. Required.")
@common(SOURCE)
def convert(ctx: ManifestExtractorContext, *, queue_url: str | None, job: Invocation) -> None:
    job.publish(ctx, queue_url=queue_url)
