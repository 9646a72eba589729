"""The settings of `kafka`."""

from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, SecretStr, model_validator

from extractors.clients.brokers import TlsSettings
from extractors.model import Names
from extractors.runtime.settings import Seconds
from extractors.runtime.streaming import StreamSettings


def _upper(value: Any) -> Any:
    return value.upper() if isinstance(value, str) else value


class KafkaSettings(StreamSettings, TlsSettings):
    spellings: ClassVar[dict[str, str]] = {
        "topic_name": "topics",
        "topic": "topics",
        "group_id": "consumer_group",
        "offset_reset": "auto_offset_reset",
    }

    bootstrap_servers: Annotated[Names, Field(min_length=1)]
    topics: Annotated[Names, Field(min_length=1)]
    consumer_group: str = "extractors"
    auto_offset_reset: Literal["earliest", "latest"] = "earliest"
    security_protocol: Annotated[
        Literal["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"] | None, BeforeValidator(_upper)
    ] = None
    sasl_mechanism: Annotated[Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"], BeforeValidator(_upper)] = "PLAIN"
    sasl_username: str | None = None
    sasl_password: SecretStr | None = None
    poll_timeout: Seconds | None = None
    """When nothing has arrived for this long, the open part is delivered."""
    connect_timeout: Seconds = 15
    session_timeout: Annotated[float, Field(ge=0.1, le=1800)] = 20
    """How long the group waits for a member that has died."""

    @property
    def protocol(self) -> str:
        implied = "SASL_SSL" if self.sasl_username else "SSL" if self.tls_values() else "PLAINTEXT"
        return self.security_protocol or implied

    @model_validator(mode="after")
    def _credentials_fit_the_protocol(self) -> Self:
        if len({self.protocol.startswith("SASL"), bool(self.sasl_username), bool(self.sasl_password)}) > 1:
            raise ValueError("SASL_USERNAME, SASL_PASSWORD and a SECURITY_PROTOCOL that starts with SASL go together")
        if self.tls_values() and not self.protocol.endswith("SSL"):
            raise ValueError(f"a certificate is set, but SECURITY_PROTOCOL {self.protocol} asks for no TLS")
        return self
