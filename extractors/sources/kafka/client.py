"""librdkafka's configuration and errors."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from confluent_kafka import KafkaError, KafkaException

from extractors.errors import (
    AccessDenied,
    ExtractionError,
    InvalidConfig,
    MalformedInput,
    SourceNotFound,
    SourceUnavailable,
)
from extractors.runtime.run import Run
from extractors.sources.kafka.settings import KafkaSettings

_PEM_KEYS = {"ca_cert": "ssl.ca", "client_cert": "ssl.certificate", "client_key": "ssl.key"}
_ERROR_WORDS: dict[type[ExtractionError], tuple[str, ...]] = {
    AccessDenied: ("AUTHENTICATION", "AUTHORIZATION", "SASL", "_SSL"),
    SourceNotFound: ("UNKNOWN_TOPIC",),
    InvalidConfig: ("_INVALID_ARG", "INVALID_SESSION", "INVALID_GROUP", "TOPIC_EXCEPTION", "INCONSISTENT_GROUP"),
    MalformedInput: ("_BAD_MSG", "_BAD_COMPRESSION", "_NOT_IMPLEMENTED"),
}


def configuration(settings: KafkaSettings, run: Run) -> dict[str, Any]:
    config: dict[str, Any] = {
        "bootstrap.servers": ",".join(settings.bootstrap_servers),
        "group.id": settings.consumer_group,
        "client.id": "extractors",
        "security.protocol": settings.protocol,
        "enable.auto.commit": False,
        "enable.auto.offset.store": False,
        "enable.partition.eof": True,
        "enable.metrics.push": False,
        "check.crcs": True,
        # The consumer applies `latest` itself. An offset that has expired must resume at the oldest that is left.
        "auto.offset.reset": "earliest",
        "session.timeout.ms": int(settings.session_timeout * 1000),
        "heartbeat.interval.ms": int(min(settings.session_timeout / 4, 3) * 1000),
        "max.poll.interval.ms": 1_800_000,  # a slow upload must not cost the partitions
        "queued.max.messages.kbytes": 16_384,
        "queued.min.messages": 30_000,
        "fetch.queue.backoff.ms": 10,  # the default second would be spent idle each time the queue has filled
    }
    if settings.sasl_password:
        config["sasl.mechanism"] = settings.sasl_mechanism
        config["sasl.username"] = settings.sasl_username
        config["sasl.password"] = settings.sasl_password.get_secret_value()
    for name, value in settings.tls_values().items():
        if name == "client_key_password":
            config["ssl.key.password"] = value
        elif "-----BEGIN" in value:
            config[f"{_PEM_KEYS[name]}.pem"] = value
        else:
            config[f"{_PEM_KEYS[name]}.location"] = str(run.local_path(value))
    return config


def our_error(error: KafkaError, what: str) -> ExtractionError:
    kind = next((kind for kind, words in _ERROR_WORDS.items() if any(w in error.name() for w in words)), None)
    advice = " Check SECURITY_PROTOCOL, the SASL settings and ca_cert." if kind is AccessDenied else ""
    return (kind or SourceUnavailable)(f"Cannot {what}: {error.str().rstrip('.')}.{advice}")


@contextmanager
def kafka_errors(what: str) -> Iterator[None]:
    try:
        yield
    except KafkaException as error:
        raise our_error(error.args[0], what) from error
