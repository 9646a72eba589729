"""The settings of `websocket`."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field, SecretStr

from extractors.clients.brokers import TlsSettings
from extractors.clients.http.messages import as_text, exact_json
from extractors.model import Names, Pairs
from extractors.runtime.settings import Seconds
from extractors.runtime.streaming import StreamSettings


def _texts(value: Any) -> Any:
    """Text is sent as it is, and anything else as JSON."""
    if isinstance(value, str) and value.lstrip().startswith("["):
        value = exact_json(value)
    items = value if isinstance(value, list | tuple) else [value]
    return [str(as_text(item)) for item in items]


class WebSocketSettings(StreamSettings, TlsSettings):
    url: str
    token: SecretStr | None = None
    headers: Pairs = Field(default_factory=dict, repr=False)
    subprotocols: Names = ()
    subscribe_messages: Annotated[tuple[str, ...], BeforeValidator(_texts)] = Field(default=(), repr=False)
    ping_interval: Annotated[float, Field(ge=0, le=86_400)] = 20
    """0 sends no pings."""
    ping_timeout: Seconds = 20
    connect_timeout: Seconds = 10
    auth_ack: str | None = None
    """After the first subscribe message, the others wait for a message that holds this text."""
    auth_fail: str | None = None
    auth_ack_timeout: Seconds = 10
