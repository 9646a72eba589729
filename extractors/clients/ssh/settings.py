"""The settings of an SSH login, and of a tunnel through it."""

from pathlib import Path
from typing import Annotated, Any
from urllib.parse import unquote, urlsplit

from pydantic import AliasChoices, BeforeValidator, Field, SecretStr

from extractors.model import Model, Shared
from extractors.runtime.jobfile import parse_document
from extractors.runtime.settings import Settings

KEY_SUFFIXES = ["pem", "key"]
KEY_DESCRIPTION = "The private key for SSH_TUNNEL, in OpenSSH or PEM format. Default: none."


Port = Annotated[int, Field(gt=0, lt=65536)]


class SshLogin(Model):
    host: str
    port: Port = 22
    username: str = Field(validation_alias=AliasChoices("username", "user"))
    password: SecretStr | None = None
    key_file: Path | None = Field(None, validation_alias=AliasChoices("key_file", "private_key_path"))
    private_key: SecretStr | None = None
    """The key's own text."""
    passphrase: SecretStr | None = None
    host_key: str | None = None
    """The host's public key line, or its `SHA256:` fingerprint. Several go on separate lines."""
    known_hosts: Path | None = Field(None, validation_alias=AliasChoices("known_hosts", "known_hosts_file"))


class SshTunnel(SshLogin):
    remote_host: str | None = None
    """The server as the SSH host knows it, where that differs from the source's URL."""
    remote_port: Port | None = None
    local_port: Port | None = None


def _tunnel(value: Any) -> Any:
    if isinstance(value, str) and not value.lstrip().startswith("{") and ": " not in value:
        try:
            url = urlsplit(value if "://" in value else f"ssh://{value}")
            parts = {"host": url.hostname, "port": url.port, "username": url.username, "password": url.password}
        except ValueError:  # its own words may quote a piece of a password
            raise ValueError("expected user@host:port. A password with odd characters goes in a mapping") from None
        return {name: unquote(str(part)) for name, part in parts.items() if part}
    value = parse_document(value, "SSH_TUNNEL") if isinstance(value, str) else value
    if not isinstance(value, dict):
        return value
    enabled = str(value.get("enabled", True)).lower()
    if enabled not in ("true", "yes", "on", "1", "false", "no", "off", "0", ""):
        raise ValueError("enabled is true or false")
    given = {name: item for name, item in value.items() if name != "enabled" and item not in (None, "")}
    return given if given and enabled in ("true", "yes", "on", "1") else None


class TunnelSettings(Settings):
    """The source declares the input `SSH_KEY` itself."""

    ssh_tunnel: Annotated[
        SshTunnel | None,
        BeforeValidator(_tunnel),
        Shared("An SSH host to connect through: user@host:port, or a JSON or YAML mapping. Default: none."),
    ] = None
    ssh_host_key: Annotated[
        str | None,
        Shared("The SSH host's public key line or SHA256: fingerprint. Default: its entry in ~/.ssh/known_hosts."),
    ] = None
    ssh_key: Path | None = None
