"""Which keys an SSH host may present."""

import base64
import hashlib
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from extractors.clients.ssh.settings import SshLogin
from extractors.errors import AccessDenied, InvalidConfig
from extractors.runtime.run import Run

if TYPE_CHECKING:
    import paramiko


def trust(client: "paramiko.SSHClient", login: SshLogin, run: Run) -> None:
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
                raise untrusted(login, key, "is not the one given" if trusted else "is not known")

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


def untrusted(login: SshLogin, key: "paramiko.PKey", problem: str) -> AccessDenied:
    return AccessDenied(
        f"The host key of {login.host}:{login.port}, {key.get_name()} {_fingerprint(key)}, {problem}. If the host's "
        "owner confirms it, give that fingerprint as SSH_HOST_KEY (host_key in a job file)."
    )
