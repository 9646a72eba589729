"""A stream of server-sent events, resumed from the last event id."""

from nominal.experimental.extractor import ManifestExtractorContext, manifest_extractor, parameter

from extractors.runtime.declarations import TIMESTAMPS, Invocation, common
from extractors.runtime.streaming import stream_source
from extractors.sources.sse.consumer import SseConsumer
from extractors.sources.sse.settings import SseSettings

SOURCE = stream_source(
    "sse",
    "Server-sent events",
    "A stream of server-sent events, resumed from the last event id.",
    SseSettings,
    SseConsumer,
    consumes=False,
)


@manifest_extractor(**TIMESTAMPS)
@parameter("url", default=None, description="The http or https address of the event stream. Required.")
@parameter("token", default=None, description="A bearer token. Default: none.")
@parameter("event_filter", default=None, description="The event types to keep, comma-separated. Default: all.")
@common(SOURCE)
def convert(
    ctx: ManifestExtractorContext, *, url: str | None, token: str | None, event_filter: str | None, job: Invocation
) -> None:
    job.publish(ctx, url=url, token=token, event_filter=event_filter)
