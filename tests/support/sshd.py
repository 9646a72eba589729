"""A real OpenSSH server, with port forwarding and SFTP."""

from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.support.servers import accepts, free_port, program, serving
from tests.support.unprivileged import ACCOUNT, AS_ACCOUNT, call, server_folder

PASSPHRASE = "brass-lantern-41"


@dataclass(frozen=True)
class Sshd:
    folder: Path
    """Holds the accepted keys `ed25519`, `rsa`, `ecdsa` and `locked`, and the refused `stranger`. SFTP can read it."""
    port: int
    username: str = ACCOUNT.pw_name

    @property
    def host_key(self):
        return (self.folder / "host.pub").read_text().strip()

    @property
    def login(self):
        """Settings that get in."""
        key = str(self.folder / "ed25519")
        address = {"host": "127.0.0.1", "port": self.port, "username": self.username}
        return address | {"key_file": key, "host_key": self.host_key}


@contextmanager
def sshd_server():
    with server_folder() as folder:
        accepted = {"ed25519": "ed25519", "rsa": "rsa", "ecdsa": "ecdsa", "locked": "ed25519"}
        for name, kind in {**accepted, "host": "ed25519", "host-ecdsa": "ecdsa", "stranger": "ed25519"}.items():
            passphrase = PASSPHRASE if name == "locked" else ""
            call(folder, program("ssh-keygen"), "-q", "-t", kind, "-a", 1, "-N", passphrase, "-f", name)
        (folder / "authorized").write_text("".join((folder / f"{name}.pub").read_text() for name in accepted))
        port = free_port()
        (folder / "config").write_text(
            f"ListenAddress 127.0.0.1:{port}\nHostKey {folder}/host\nHostKey {folder}/host-ecdsa\n"
            f"AuthorizedKeysFile {folder}/authorized\nStrictModes no\nPidFile none\nPerSourcePenalties no\n"
            "PasswordAuthentication no\nKbdInteractiveAuthentication no\nPermitOpen 127.0.0.1:*\n"
            "Subsystem sftp internal-sftp\n"
        )
        with serving(
            [program("sshd"), "-D", "-e", "-f", folder / "config"], folder, lambda: accepts(port), **AS_ACCOUNT
        ):
            yield Sshd(folder, port)


@pytest.fixture(scope="session")
def sshd():
    with sshd_server() as server:
        yield server
