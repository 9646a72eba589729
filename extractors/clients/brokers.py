"""What the sources that connect to a broker share: its address, TLS, and what a failed connection means."""

import ssl
from contextlib import suppress
from typing import ClassVar
from urllib.parse import SplitResult, urlsplit

from pydantic import SecretStr

from extractors.errors import AccessDenied, ExtractionError, InvalidConfig, SourceUnavailable
from extractors.model import Model
from extractors.runtime.network import check_host
from extractors.runtime.run import Run


class TlsSettings(Model):
    spellings: ClassVar[dict[str, str]] = {
        "ssl_cafile": "ca_cert",
        "ssl_certfile": "client_cert",
        "ssl_keyfile": "client_key",
    }

    ca_cert: str | None = None
    """This and the next two are each a path, or PEM text."""
    client_cert: str | None = None
    client_key: SecretStr | None = None
    client_key_password: SecretStr | None = None

    def tls_values(self) -> dict[str, str]:
        """Those of the four that are set, in the clear."""
        values = {name: getattr(self, name) for name in TlsSettings.model_fields}
        return {
            name: value.get_secret_value() if isinstance(value, SecretStr) else value
            for name, value in values.items()
            if value
        }

    def tls_context(self, run: Run, is_secure: bool, scheme: str) -> ssl.SSLContext | None:
        """None for a plain address. Whoever names a certificate expects TLS, so the two do not go together."""
        if not is_secure:
            if given := list(self.tls_values()):
                raise InvalidConfig(f"{given[0]} is set, but the address asks for no TLS. Start it with {scheme}://.")
            return None
        from extractors.clients.http import TransportSettings, connections

        return connections.tls_context(TransportSettings.model_validate(self.tls_values()), run)


def address_of(url: str, schemes: tuple[str, ...], run: Run, setting: str = "URL") -> SplitResult:
    """A valid address that this run may reach."""
    with suppress(ValueError):
        address = urlsplit(url)
        if address.scheme in schemes and address.hostname and address.port != 0 and address.hostname.encode("idna"):
            check_host(address.hostname, run.hosted)
            return address
    raise InvalidConfig(f"{setting} is not a valid address that starts with {':// or '.join(schemes)}://.")


def connection_error(error: BaseException, where: str) -> ExtractionError:
    if isinstance(error, ssl.SSLCertVerificationError):
        return AccessDenied(
            f"The certificate of {where} is not trusted: {error.verify_message}. If a private authority signed it, "
            "set ca_cert."
        )
    return SourceUnavailable(f"Cannot reach {where}: {str(error).rstrip('.') or repr(error)}.")
