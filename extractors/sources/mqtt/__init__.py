"""MQTT topics, read in a lasting session that acknowledges once the rows are safe."""

from nominal.experimental.extractor import ManifestExtractorContext, manifest_extractor, parameter

from extractors.runtime.declarations import TIMESTAMPS, Invocation, common
from extractors.runtime.streaming import stream_source
from extractors.sources.mqtt.consumer import MqttConsumer
from extractors.sources.mqtt.settings import MqttSettings

SOURCE = stream_source(
    "mqtt",
    "MQTT",
    "MQTT topics, read in a lasting session that acknowledges once the rows are safe.",
    MqttSettings,
    MqttConsumer,
    tags=["_topic"],
)


@manifest_extractor(**TIMESTAMPS)
@parameter("url", default=None, description="The broker, as mqtt://host:1883, or mqtts://host:8883 for TLS. Required.")
@parameter("topics", default=None, description="Topic filters, comma-separated, which may hold + and #. Required.")
@parameter(
    "client_id",
    default=None,
    description="The name under which the broker keeps messages between runs. Default: one made from TOPICS.",
)
@parameter("mqtt_username", default=None, description="The user name. Default: that of URL, if any.")
@parameter("mqtt_password", default=None, description="The password. Default: that of URL, if any.")
@common(SOURCE)
def convert(
    ctx: ManifestExtractorContext,
    *,
    url: str | None,
    topics: str | None,
    client_id: str | None,
    mqtt_username: str | None,
    mqtt_password: str | None,
    job: Invocation,
) -> None:
    job.publish(
        ctx, url=url, topics=topics, client_id=client_id, mqtt_username=mqtt_username, mqtt_password=mqtt_password
    )
