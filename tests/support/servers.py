"""Installing and starting real servers, on loopback only."""

import asyncio
import fcntl
import functools
import os
import signal
import socket
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path

CACHE = Path(os.environ.get("EXTRACTORS_TEST_CACHE", "/var/tmp/extractors-tests"))
"""Outside the checkout, and readable by the unprivileged users that some servers run as."""

CONDA_PACKAGES = "postgresql mysql-server mongodb rabbitmq-server mosquitto minio-server redis-server openssh nodejs"


def cached(name, install):
    """`CACHE / name`, after `install(path)` has run to its end once on this machine."""
    CACHE.mkdir(parents=True, exist_ok=True)
    path, done = CACHE / name, CACHE / f"{name}.done"
    with (CACHE / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (done.exists() and path.exists()):
            install(path)
            done.touch()
    return path


@functools.cache
def server_environment():
    """A conda-forge environment that holds all the servers."""

    async def install(prefix):
        import rattler

        records = await rattler.solve(
            ["conda-forge"], CONDA_PACKAGES.split(), virtual_packages=rattler.VirtualPackage.detect()
        )
        await rattler.install(records, target_prefix=prefix, show_progress=False)

    return cached("servers", lambda prefix: asyncio.run(install(prefix)))


def program(name):
    folders = (server_environment() / folder for folder in ("bin", "sbin"))
    return str(next(folder / name for folder in folders if (folder / name).exists()))


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def accepts(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def wait_until(condition, seconds=120, what="the condition"):
    """An exception from `condition` counts as "not yet"."""
    deadline, last = time.monotonic() + seconds, None
    while time.monotonic() < deadline:
        try:
            if result := condition():
                return result
        except Exception as error:
            last = error
        time.sleep(0.05)
    raise TimeoutError(f"Waited {seconds} s for {what}") from last


@contextmanager
def serving(command, folder, ready, env=None, **popen):
    """Runs a server in `folder` until the block ends. Its output goes to `folder / "server.log"`."""
    path = os.pathsep.join([os.environ["PATH"], str(CACHE / "servers/bin")])
    with (Path(folder) / "server.log").open("ab") as log:
        process = subprocess.Popen(
            [str(part) for part in command],
            cwd=folder,
            env={**os.environ, "PATH": path, **(env or {})},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
            **popen,
        )
    try:
        wait_until(lambda: process.poll() is not None or ready(), what=command[0])
        assert process.poll() is None, (Path(folder) / "server.log").read_text(errors="replace")[-3000:]
        yield process
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


if __name__ == "__main__":
    print(server_environment())
