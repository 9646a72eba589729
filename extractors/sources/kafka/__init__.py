"""Kafka topics, read in a consumer group whose offsets move once the rows are safe."""

from nominal.experimental.extractor import ManifestExtractorContext, manifest_extractor, parameter

from extractors.runtime.declarations import TIMESTAMPS, Invocation, common
from extractors.runtime.streaming import stream_source
from extractors.sources.kafka.consumer import KafkaConsumer
from extractors.sources.kafka.settings import KafkaSettings

SOURCE = stream_source(
    "kafka",
    "Kafka",
    "Kafka topics, read in a consumer group whose offsets move once the rows are safe.",
    KafkaSettings,
    KafkaConsumer,
    tags=["_topic"],
    splittable=True,
)


@manifest_extractor(**TIMESTAMPS)
@parameter("bootstrap_servers", default=None, description="Brokers as host:port, comma-separated. Required.")
@parameter("topics", default=None, description="The topics to read, comma-separated. Required.")
@parameter("consumer_group", default=None, description="The group that keeps the offsets. Default: extractors.")
@parameter(
    "auto_offset_reset",
    default=None,
    description="Where a group with no offsets starts: earliest or latest. Default: earliest.",
)
@parameter(
    "security_protocol",
    default=None,
    description="PLAINTEXT, SSL, SASL_PLAINTEXT or SASL_SSL. Default: SASL_SSL with a user name, SSL with a "
    "certificate, else PLAINTEXT.",
)
@parameter("sasl_mechanism", default=None, description="PLAIN, SCRAM-SHA-256 or SCRAM-SHA-512. Default: PLAIN.")
@parameter("sasl_username", default=None, description="The SASL user name or API key. Default: none.")
@parameter("sasl_password", default=None, description="The password that goes with SASL_USERNAME.")
@common(SOURCE)
def convert(
    ctx: ManifestExtractorContext,
    *,
    bootstrap_servers: str | None,
    topics: str | None,
    consumer_group: str | None,
    auto_offset_reset: str | None,
    security_protocol: str | None,
    sasl_mechanism: str | None,
    sasl_username: str | None,
    sasl_password: str | None,
    job: Invocation,
) -> None:
    job.publish(
        ctx,
        bootstrap_servers=bootstrap_servers,
        topics=topics,
        consumer_group=consumer_group,
        auto_offset_reset=auto_offset_reset,
        security_protocol=security_protocol,
        sasl_mechanism=sasl_mechanism,
        sasl_username=sasl_username,
        sasl_password=sasl_password,
    )
