"""A Redis stream, read in a consumer group that acknowledges once the rows are safe."""

from nominal.experimental.extractor import ManifestExtractorContext, manifest_extractor, parameter

from extractors.runtime.declarations import TIMESTAMPS, Invocation, common
from extractors.runtime.streaming import stream_source
from extractors.sources.redis_streams.consumer import RedisConsumer
from extractors.sources.redis_streams.settings import RedisSettings

SOURCE = stream_source(
    "redis-streams",
    "Redis Streams",
    "A Redis stream, read in a consumer group that acknowledges once the rows are safe.",
    RedisSettings,
    RedisConsumer,
)


@manifest_extractor(**TIMESTAMPS)
@parameter(
    "redis_url", default=None, description="The server, as redis://user:password@host:6379/0 or rediss://... Required."
)
@parameter("stream", default=None, description="The key of the stream. Required.")
@parameter("consumer_group", default=None, description="The group, which is created if need be. Default: extractors.")
@parameter(
    "consumer_name",
    default=None,
    description="This reader's name in the group; give each its own. Default: extractors.",
)
@parameter(
    "starting_id",
    default=None,
    description="The entry id after which a new group starts, or $ for the end. Default: 0, the beginning.",
)
@common(SOURCE)
def convert(
    ctx: ManifestExtractorContext,
    *,
    redis_url: str | None,
    stream: str | None,
    consumer_group: str | None,
    consumer_name: str | None,
    starting_id: str | None,
    job: Invocation,
) -> None:
    job.publish(
        ctx,
        redis_url=redis_url,
        stream=stream,
        consumer_group=consumer_group,
        consumer_name=consumer_name,
        starting_id=starting_id,
    )
