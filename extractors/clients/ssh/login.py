"""Logging in over SSH, always to a verified host."""

import io
import logging
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from typing import TYPE_CHECKING

from extractors.clients.ssh.host_keys import trust, untrusted
from extractors.clients.ssh.settings import SshLogin
from extractors.errors import AccessDenied, InvalidConfig, SourceUnavailable, shown
from extractors.runtime.network import check_host
from extractors.runtime.run import Run

if TYPE_CHECKING:
    import paramiko

TIMEOUT_SECONDS = 30
_KEEPALIVE_SECONDS = 30


@contextmanager
def connect(login: SshLogin, run: Run) -> Iterator["paramiko.SSHClient"]:
    """A hosted run uses only the credentials and host keys given to it; any other may use the agent and ~/.ssh."""
    import paramiko

    logging.getLogger("paramiko").setLevel(logging.CRITICAL)  # its failures come back as exceptions too
    check_host(login.host, run.hosted)
    where = f"{login.host}:{login.port}"
    key = _private_key(login, run)
    ambient = not (run.hosted or key or login.password)
    with closing(paramiko.SSHClient()) as client:
        trust(client, login, run)
        try:
            client.connect(
                login.host,
                login.port,
                login.username,
                password=login.password.get_secret_value() if login.password else None,
                pkey=key,
                allow_agent=ambient,
                look_for_keys=ambient,
                timeout=TIMEOUT_SECONDS,
                banner_timeout=TIMEOUT_SECONDS,
                auth_timeout=TIMEOUT_SECONDS,
            )
        except paramiko.BadHostKeyException as error:
            raise untrusted(login, error.key, "is not the one on record") from None
        except (paramiko.SSHException, OSError, EOFError) as error:
            transport = client.get_transport()
            if isinstance(error, paramiko.AuthenticationException) or (transport and transport.is_active()):
                raise AccessDenied(
                    f"The SSH host {where} did not let {shown(login.username)} in. Check the user name, and the key "
                    "or password."
                ) from error
            raise SourceUnavailable(f"Cannot reach the SSH host {where}: {error}.") from error
        transport_of(client).set_keepalive(_KEEPALIVE_SECONDS)
        yield client


def transport_of(client: "paramiko.SSHClient") -> "paramiko.Transport":
    if transport := client.get_transport():
        return transport
    raise EOFError("the SSH connection is closed")


def _private_key(login: SshLogin, run: Run) -> "paramiko.PKey | None":
    import paramiko
    from cryptography.exceptions import UnsupportedAlgorithm
    from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, load_pem_private_key

    if login.key_file:
        try:
            text = run.local_path(login.key_file).read_text(errors="replace")
        except OSError as error:
            raise InvalidConfig(f"Cannot read the SSH key {login.key_file}: {error.strerror}.") from None
    elif login.private_key:
        text = login.private_key.get_secret_value()
    else:
        return None
    passphrase = login.passphrase.get_secret_value() if login.passphrase else None
    with suppress(ValueError, TypeError, UnsupportedAlgorithm):  # paramiko does not read PKCS #8, OpenSSL's default
        secret = passphrase.encode() if passphrase and "ENCRYPTED" in text else None
        text = (
            load_pem_private_key(text.encode(), secret)
            .private_bytes(Encoding.PEM, PrivateFormat.OpenSSH, NoEncryption())
            .decode()
        )
    for kind in (paramiko.Ed25519Key, paramiko.ECDSAKey, paramiko.RSAKey):
        with suppress(paramiko.SSHException, ValueError, IndexError):
            return kind.from_private_key(io.StringIO(text.strip() + "\n"), passphrase)
    raise InvalidConfig(
        "The SSH key is not an Ed25519, ECDSA or RSA private key in OpenSSH or PEM format, or its passphrase is "
        "missing or wrong."
    )
