"""The messages of a WebSocket feed."""

from nominal.experimental.extractor import ManifestExtractorContext, manifest_extractor, parameter

from extractors.runtime.declarations import TIMESTAMPS, Invocation, common
from extractors.runtime.streaming import stream_source
from extractors.sources.websocket.consumer import WebSocketConsumer
from extractors.sources.websocket.settings import WebSocketSettings

SOURCE = stream_source(
    "websocket", "WebSocket", "The messages of a WebSocket feed.", WebSocketSettings, WebSocketConsumer, consumes=False
)


@manifest_extractor(**TIMESTAMPS)
@parameter("url", default=None, description="The ws or wss address of the feed. Required.")
@parameter("token", default=None, description="A bearer token. Default: none.")
@parameter(
    "subscribe_messages",
    default=None,
    description="What to send on each connection: a JSON list of objects or texts, or one of them. Default: nothing.",
)
@common(SOURCE)
def convert(
    ctx: ManifestExtractorContext,
    *,
    url: str | None,
    token: str | None,
    subscribe_messages: str | None,
    job: Invocation,
) -> None:
    job.publish(ctx, url=url, token=token, subscribe_messages=subscribe_messages)
