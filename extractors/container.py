"""An image's entry point: `python -I -m extractors.container`, which runs the source that the image was built for."""

import importlib
import os
import signal
import sys
from contextlib import suppress
from pathlib import Path

from extractors.errors import InvalidConfig, OutputFailed
from extractors.scratch import scratch_root
from extractors.startup import fast_imports, log_to_stderr

MODULE_VARIABLE = "EXTRACTORS_MODULE"


def main() -> None:
    if sys.argv[1:]:
        message = "This image takes no arguments. Give its settings as variables, such as -e SOURCE=/input/run.csv."
        print(f"{InvalidConfig.code}: {message}", file=sys.stderr)
        sys.exit(InvalidConfig.exit_code)
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # process 1 would otherwise ignore it
    _become_owner_of(Path(os.environ.get("OUTPUT_DIR", "/")))
    with suppress(OutputFailed):  # reported if the run turns out to need scratch space
        os.environ["TMPDIR"] = scratch_root()  # libraries do not think of $HOME
    log_to_stderr()
    with fast_imports():
        convert = importlib.import_module(os.environ[MODULE_VARIABLE]).convert
    convert.run()


def _become_owner_of(output: Path) -> None:
    """A plain `docker run` starts as root, and would leave files that the folder's owner cannot change."""
    with suppress(OSError):  # nothing is mounted, this user may not change, or the owner is unknown here
        owner = output.stat()
        if os.geteuid() == 0 and owner.st_uid != 0:
            os.setgroups([])
            os.setgid(owner.st_gid)
            os.setuid(owner.st_uid)


if __name__ == "__main__":
    main()
