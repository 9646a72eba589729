"""The settings of `mqtt`."""

import hashlib
import re
from typing import Annotated, ClassVar, Literal

from pydantic import Field, SecretStr, field_validator

from extractors.clients.brokers import TlsSettings
from extractors.errors import shown
from extractors.model import Names
from extractors.runtime.streaming import StreamSettings

_FILTER = re.compile(r"(?:(?:\+|[^/+#\0]*)/)*(?:[+#]|[^/+#\0]*)")
_NEVER = 0xFFFF_FFFF


class MqttSettings(StreamSettings, TlsSettings):
    spellings: ClassVar[dict[str, str]] = {"topic": "topics", "username": "mqtt_username", "password": "mqtt_password"}
    identity = ("lasting_id",)
    bare_values = True

    url: str
    topics: Annotated[Names, Field(min_length=1)]
    client_id: str | None = None
    mqtt_username: str | None = None
    mqtt_password: SecretStr | None = None
    protocol_version: Literal["5", "3.1.1"] = "5"
    keepalive: Annotated[int, Field(ge=1, le=65_535)] = 60
    session_expiry_seconds: Annotated[int, Field(ge=1, le=_NEVER)] = _NEVER

    @property
    def lasting_id(self) -> str:
        """Within the 23 letters and digits that every broker accepts."""
        return self.client_id or "extractors" + hashlib.sha256(repr(sorted(self.topics)).encode()).hexdigest()[:13]

    @field_validator("protocol_version", mode="before")
    @classmethod
    def _as_text(cls, version: object) -> str:
        return str(version).removesuffix(".0")

    @field_validator("topics")
    @classmethod
    def _valid_filters(cls, topics: tuple[str, ...]) -> tuple[str, ...]:
        for topic in topics:
            if not topic or not _FILTER.fullmatch(topic):
                raise ValueError(f"{shown(topic)} is no topic filter: + stands for a whole level, and # comes last")
        return topics

    @field_validator("acknowledge")
    @classmethod
    def _must_acknowledge(cls, acknowledge: bool) -> bool:
        if not acknowledge:
            raise ValueError(
                "mqtt cannot honour false, because a broker stops sending until it is acknowledged. To look without "
                "taking this job's messages, use another CLIENT_ID"
            )
        return acknowledge
