"""Debian packages that tests need on the machine itself."""

import fcntl
import os
import subprocess

from tests.support.servers import CACHE


def install(*packages):
    """Only those that are missing, so a machine that has them all needs no root."""
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / "apt.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if missing := [package for package in packages if not _is_installed(package)]:
            apt = ["apt-get", "-qq"] if os.geteuid() == 0 else ["sudo", "apt-get", "-qq"]
            subprocess.run([*apt, "update"], check=True)
            subprocess.run([*apt, "install", "-y", "--no-install-recommends", *missing], check=True)


def _is_installed(package):
    query = ["dpkg-query", "--show", "--showformat=${db:Status-Status}\n", package]
    return "installed" in subprocess.run(query, capture_output=True, text=True, check=False).stdout.split()
