"""Converting a small file with `file`."""

import itertools
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path

from extractors.sources.file import convert
from extractors.testing import run

ROOT = Path(__file__).resolve().parents[2]
SECOND = 10**9
T0 = 1715673600 * SECOND
"""2024-05-14T08:00:00Z"""

_runs = itertools.count()


def at(*fields, nanoseconds=0):
    return int(datetime(*fields, tzinfo=UTC).timestamp()) * SECOND + nanoseconds


def extract(folder, name, content, /, **settings):
    """Writes `content`, text or bytes, to a file of that name and converts it."""
    source = folder / name
    source.write_bytes(content.encode() if isinstance(content, str) else content)
    return run(convert, folder / f"out-{next(_runs)}", source=source, **settings)


def cli(*arguments, **options):
    """The `extractors` command, in a process of its own."""
    command = [sys.executable, "-m", "extractors", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False, **options)
