"""Driving docker or podman."""

import json
import shutil
import subprocess
import sys
from collections import deque
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from extractors.errors import InvalidConfig, OutputFailed
from extractors.runtime.redaction import scrub

ENGINES = ("docker", "podman")
_LINES_OF_A_FAILURE = 25


@dataclass(frozen=True)
class Engine:
    program: str
    verbose: bool = False
    """Shows the engine's own output as it comes. Otherwise only a failure shows it."""

    @classmethod
    def find(cls, name: str | None = None, verbose: bool = False) -> "Engine":
        """The first that answers: docker's client is often installed where its daemon is not running."""
        names = [name] if name else ENGINES
        for program in filter(None, map(shutil.which, names)):
            if subprocess.run([program, "version"], capture_output=True, check=False).returncode == 0:
                return cls(program, verbose)
        raise InvalidConfig(f"Building an image needs {' or '.join(names)}, installed and running.")

    def build(self, context: Path, *options: str) -> None:
        self._call("build", "--file", str(context / "docker/Dockerfile"), *options, str(context))

    def inspect(self, image: str) -> dict[str, Any]:
        done = subprocess.run([self.program, "image", "inspect", image], capture_output=True, text=True, check=False)
        if done.returncode:
            raise OutputFailed(f"Cannot inspect the image {image}: {done.stderr.strip()}")
        details: dict[str, Any] = json.loads(done.stdout)[0]
        return details

    def save(self, image: str, path: Path) -> None:
        """As a Docker archive, which is podman's default too."""
        self._call("save", "--output", str(path), image)

    def _call(self, *arguments: str) -> None:
        lines: deque[str] = deque(maxlen=_LINES_OF_A_FAILURE)
        with subprocess.Popen(
            [self.program, *arguments], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace"
        ) as process:
            for line in process.stdout or ():
                lines.append(line)
                if self.verbose:
                    sys.stderr.write(scrub(line))
        if process.returncode:
            raise OutputFailed(f"`{Path(self.program).name} {arguments[0]}` failed:\n{''.join(lines).rstrip()}")
