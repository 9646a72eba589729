"""Whether a program still has a file open for writing."""

import os
import signal
import sys
from contextlib import suppress
from pathlib import Path

_NETWORK_SYSTEMS = ("nfs", "cifs", "smb")


def has_writer(path: str) -> bool | None:
    """None where that cannot be told: outside Linux, on a network folder, and for another user's file."""
    if sys.platform != "linux":
        return None
    import fcntl

    with suppress(OSError), open(path, "rb", buffering=0) as file:  # noqa: PTH123
        fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)  # a writer that comes meanwhile would end us with SIGIO
        try:
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)  # closing the file gives it up
        except BlockingIOError:
            return None if _is_on_a_network(os.fstat(file.fileno()).st_dev) else True
        return False
    return None


def _is_on_a_network(device: int) -> bool:
    """There, a lease is also refused whenever the server has not lent the file to this machine."""
    mounts = Path("/proc/self/mountinfo").read_text(errors="replace").splitlines()
    number = f"{os.major(device)}:{os.minor(device)}"
    return any(line.split()[2] == number and line.partition(" - ")[2].startswith(_NETWORK_SYSTEMS) for line in mounts)
