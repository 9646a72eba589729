"""What an entry point does to the process. Importing the package as a library does none of it."""

import gc
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def fast_imports() -> Iterator[None]:
    """The SDK makes so many classes that collecting garbage among them more than doubles its import time."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # NumPy would start threads that nothing here uses
    os.environ.setdefault("MIMALLOC_ALLOW_THP", "0")  # huge pages would make Arrow's heap a tenth larger
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def log_to_stderr(level: int = logging.INFO) -> None:
    """Libraries stay at warnings, because their own lines are many and can quote requests."""
    logging.basicConfig(level=logging.WARNING, format="%(message)s")
    logging.getLogger("extractors").setLevel(level)
    # The SDK warns of every other file in the output directory, which on a user's machine is no fault.
    logging.getLogger("nominal.experimental.extractor.context").setLevel(logging.ERROR)
    # These quote signed addresses when a request fails. The run's own error gives the reason.
    logging.getLogger("nominal.core._utils.multipart").setLevel(logging.CRITICAL + 1)
    logging.getLogger("urllib3.connectionpool").setLevel(logging.ERROR)
