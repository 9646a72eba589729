"""Folders and processes for servers that refuse to run as root."""

import os
import pwd
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

# sshd needs an account that is not locked, as `nobody` may be.
ACCOUNT = pwd.getpwnam("daemon") if os.getuid() == 0 else pwd.getpwuid(os.getuid())
AS_ACCOUNT = {"user": ACCOUNT.pw_uid, "group": ACCOUNT.pw_gid, "extra_groups": []} if os.getuid() == 0 else {}
"""Arguments for `subprocess.Popen`."""


@contextmanager
def server_folder():
    with tempfile.TemporaryDirectory(prefix="server-", dir="/var/tmp") as folder:
        os.chown(folder, ACCOUNT.pw_uid, ACCOUNT.pw_gid)
        yield Path(folder)


def call(folder, *command):
    done = subprocess.run([str(part) for part in command], cwd=folder, capture_output=True, text=True, **AS_ACCOUNT)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
