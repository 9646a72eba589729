"""Logging in over SSH, always to a verified host, and tunnelling to a server behind it."""

import base64
import hashlib
import io
import logging
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple
from urllib.parse import unquote, urlsplit

from pydantic import AliasChoices, BeforeValidator, Field, SecretStr

from extractors.errors import AccessDenied, InvalidConfig, SourceUnavailable, shown
from extractors.model import Model, Shared
from extractors.runtime.jobfile import parse_document
from extractors.runtime.network import check_host
from extractors.runtime.run import Run
from extractors.runtime.settings import Settings

if TYPE_CHECKING:
    import paramiko

LOOPBACK = "127.0.0.1"
KEY_SUFFIXES = ["pem", "key"]
KEY_DESCRIPTION = "The private key for SSH_TUNNEL, in OpenSSH or PEM format. Default: none."

_TIMEOUT_SECONDS = 30
_KEEPALIVE_SECONDS = 30
_COPY_BYTES = 1 << 18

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


class Endpoint(NamedTuple):
    host: str
    port: int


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
        _trust(client, login, run)
        try:
            client.connect(
                login.host,
                login.port,
                login.username,
                password=login.password.get_secret_value() if login.password else None,
                pkey=key,
                allow_agent=ambient,
                look_for_keys=ambient,
                timeout=_TIMEOUT_SECONDS,
                banner_timeout=_TIMEOUT_SECONDS,
                auth_timeout=_TIMEOUT_SECONDS,
            )
        except paramiko.BadHostKeyException as error:
            raise _untrusted(login, error.key, "is not the one on record") from None
        except (paramiko.SSHException, OSError, EOFError) as error:
            transport = client.get_transport()
            if isinstance(error, paramiko.AuthenticationException) or (transport and transport.is_active()):
                raise AccessDenied(
                    f"The SSH host {where} did not let {shown(login.username)} in. Check the user name, and the key "
                    "or password."
                ) from error
            raise SourceUnavailable(f"Cannot reach the SSH host {where}: {error}.") from error
        _transport(client).set_keepalive(_KEEPALIVE_SECONDS)
        yield client


@contextmanager
def tunnel(settings: TunnelSettings, server: Endpoint, run: Run) -> Iterator[Endpoint | None]:
    """A loopback port that leads to `server`, or None where the settings ask for no tunnel."""
    if settings.ssh_tunnel is None:
        yield None
        return
    import paramiko

    given = {"key_file": settings.ssh_key, "host_key": settings.ssh_host_key}
    hop = settings.ssh_tunnel.model_copy(update={name: value for name, value in given.items() if value})
    target = Endpoint(hop.remote_host or server.host, hop.remote_port or server.port)
    with connect(hop, run) as client:

        def open_channel() -> "paramiko.Channel":
            return _transport(client).open_channel("direct-tcpip", target, (LOOPBACK, 0), timeout=_TIMEOUT_SECONDS)

        try:
            # Opened ahead, because a driver would report only that its connection was closed.
            waiting = [open_channel()]
        except (paramiko.SSHException, EOFError) as error:
            forbidden = getattr(error, "code", None) == paramiko.common.OPEN_FAILED_ADMINISTRATIVELY_PROHIBITED
            raise (AccessDenied if forbidden else SourceUnavailable)(
                f"The SSH host {hop.host} could not forward to {target.host}:{target.port}: {error}."
            ) from error
        try:
            listener = socket.create_server((LOOPBACK, hop.local_port or 0))
        except OSError as error:
            raise InvalidConfig(f"Cannot listen on local_port {hop.local_port}: {error.strerror}.") from error
        _start(_forward, listener, lambda: waiting.pop() if waiting else open_channel())
        try:
            yield Endpoint(*listener.getsockname())
        finally:
            _wake(listener)
            listener.close()


def _forward(listener: socket.socket, open_channel: Callable[[], "paramiko.Channel"]) -> None:
    import paramiko

    with suppress(OSError):  # the listener was closed
        while True:
            near = listener.accept()[0]
            try:
                far = open_channel()
            except (paramiko.SSHException, EOFError):
                near.close()
                continue
            near.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            _start(_carry, near, far)


def _carry(near: socket.socket, far: "paramiko.Channel") -> None:
    """Only this thread writes to the channel, because sshd drops the whole session for a message after a close."""

    def answer() -> None:
        _copy(far, near)
        _wake(near)

    with near:
        answers = _start(answer)
        _copy(near, far)
        with suppress(OSError, EOFError):
            far.close()
        _wake(near)
        answers.join()


def _copy(source: Any, sink: Any) -> None:
    with suppress(OSError, EOFError):  # the driver sees the hang-up, and reports it
        while data := source.recv(_COPY_BYTES):
            sink.sendall(data)


def _wake(connection: socket.socket) -> None:
    """Closing a socket would not wake a thread that waits on it."""
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)


def _start(work: Callable[..., None], *arguments: Any) -> threading.Thread:
    thread = threading.Thread(target=work, args=arguments, daemon=True)
    thread.start()
    return thread


def _transport(client: "paramiko.SSHClient") -> "paramiko.Transport":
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


def _trust(client: "paramiko.SSHClient", login: SshLogin, run: Run) -> None:
    import paramiko

    pinned = (login.host_key or "").split()
    name = login.host if login.port == 22 else f"[{login.host}]:{login.port}"
    lines = _known_hosts(login, run)
    revoked = {word for words in lines if words[0] == "@revoked" for word in words}
    recorded = [words[2] for words in lines if any(_is_host(entry, name) for entry in words[0].split(","))]
    keys = []
    for word in (word for word in (*pinned, *recorded) if word not in revoked):
        with suppress(ValueError, paramiko.SSHException, paramiko.pkey.UnknownKeyType):
            blob = base64.b64decode(word, validate=True)
            keys.append(paramiko.PKey.from_type_string(paramiko.Message(blob).get_text(), blob))
    # Recording a key makes the host present one of that type. paramiko can record only one of each.
    if len({key.get_name() for key in keys}) == len(keys):
        for key in keys:
            client.get_host_keys().add(name, key.get_name(), key)
    trusted = {*map(_fingerprint, keys), *(word.rstrip("=") for word in pinned)}

    class Fingerprints(paramiko.MissingHostKeyPolicy):
        def missing_host_key(self, client: paramiko.SSHClient, hostname: str, key: paramiko.PKey) -> None:
            if _fingerprint(key) not in trusted:
                raise _untrusted(login, key, "is not the one given" if trusted else "is not known")

    client.set_missing_host_key_policy(Fingerprints())


def _known_hosts(login: SshLogin, run: Run) -> list[list[str]]:
    """The words of each line. paramiko's own reader gives up at a marker such as `@cert-authority`."""
    path = Path("~/.ssh/known_hosts").expanduser() if not (login.host_key or run.hosted) else None
    if login.known_hosts:
        path = run.local_path(login.known_hosts)
    elif not (path and path.exists()):
        return []
    try:
        lines = path.read_text(errors="replace").splitlines()
    except OSError as error:
        raise InvalidConfig(f"Cannot read {path}: {error.strerror}.") from None
    return [words for words in map(str.split, lines) if len(words) >= 3 and not words[0].startswith("#")]


def _is_host(entry: str, name: str) -> bool:
    import paramiko

    with suppress(ValueError, AssertionError):  # a damaged hash
        return entry == (paramiko.HostKeys.hash_host(name, entry) if entry.startswith("|1|") else name)
    return False


def _fingerprint(key: "paramiko.PKey") -> str:
    return "SHA256:" + base64.b64encode(hashlib.sha256(key.asbytes()).digest()).decode().rstrip("=")


def _untrusted(login: SshLogin, key: "paramiko.PKey", problem: str) -> AccessDenied:
    return AccessDenied(
        f"The host key of {login.host}:{login.port}, {key.get_name()} {_fingerprint(key)}, {problem}. If the host's "
        "owner confirms it, give that fingerprint as SSH_HOST_KEY (host_key in a job file)."
    )
