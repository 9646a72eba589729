"""Driving docker or podman."""

import json
import os
import shutil
import subprocess
import sys
import tarfile
from collections import deque
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from extractors.errors import InvalidConfig, OutputFailed
from extractors.runtime.redaction import scrub

ENGINES = ("docker", "podman")
ANSWER_SECONDS = 120.0
_LINES_OF_A_FAILURE = 40
_DOCKER_SETTINGS = {
    "DOCKER_BUILDKIT": "1",  # not the default before Docker 23
    "BUILDX_NO_DEFAULT_ATTESTATIONS": "1",  # with these, the containerd store saves an index and not one image
}


@dataclass(frozen=True)
class Saved:
    """From the archive, since Docker's containerd store inspects an image for another processor as blank."""

    platform: str
    layers: tuple[str, ...]


@dataclass(frozen=True)
class Engine:
    program: str
    verbose: bool = False
    """Shows the engine's own output as it comes. Otherwise only a failure shows it."""

    @classmethod
    def find(cls, name: str | None = None, verbose: bool = False) -> "Engine":
        """The first that answers: docker's client is often installed where its daemon is not running."""
        names, refusals = [name] if name else ENGINES, ""
        for program in filter(None, map(shutil.which, names)):
            if (done := _ask(program, "version")).returncode == 0:
                return cls(program, verbose)
            refusals += f"\n{Path(program).name}: {done.stderr.strip()}"
        raise InvalidConfig(f"Building an image needs {' or '.join(names)}, installed and running.{refusals}")

    def build(self, context: Path, *options: str) -> None:
        # Some builders keep the result to themselves otherwise, and an older image would pass for it.
        load = ["--load"] if "--load" in _ask(self.program, "build", "--help").stdout else []
        self._call("build", "--file", str(context / "docker/Dockerfile"), *load, *options, str(context))

    def inspect(self, image: str) -> dict[str, Any]:
        done = _ask(self.program, "image", "inspect", image)
        if done.returncode:
            raise OutputFailed(f"Cannot inspect the image {image}: {done.stderr.strip()}")
        details: dict[str, Any] = json.loads(done.stdout)[0]
        return details

    def save(self, image: str, path: Path) -> Saved:
        """As a Docker archive, which is podman's default too."""
        self._call("save", "--output", str(path), image)
        try:
            with tarfile.open(path) as archive:
                [manifest] = _json_in(archive, "manifest.json")
                config = _json_in(archive, manifest["Config"])
            return Saved(f"{config['os']}/{config['architecture']}", tuple(config["rootfs"]["diff_ids"]))
        except (OSError, tarfile.TarError, KeyError, TypeError, ValueError) as error:
            raise OutputFailed(f"{image} was not saved as a Docker archive of one image: {error}") from error

    def _call(self, *arguments: str) -> None:
        lines: deque[str] = deque(maxlen=_LINES_OF_A_FAILURE)
        with subprocess.Popen(
            [self.program, *arguments],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            env=os.environ | _DOCKER_SETTINGS,
        ) as process:
            for line in process.stdout or ():
                lines.append(line)
                if self.verbose:
                    sys.stderr.write(scrub(line))
        if process.returncode:
            raise OutputFailed(f"`{Path(self.program).name} {arguments[0]}` failed:\n{''.join(lines).rstrip()}")


def _ask(*command: str) -> subprocess.CompletedProcess[str]:
    env = os.environ | _DOCKER_SETTINGS
    try:
        return subprocess.run(
            command, capture_output=True, text=True, errors="replace", env=env, check=False, timeout=ANSWER_SECONDS
        )
    except subprocess.TimeoutExpired:  # as a client does whose daemon hangs
        return subprocess.CompletedProcess(command, 1, "", f"no answer in {ANSWER_SECONDS:g} seconds")


def _json_in(archive: tarfile.TarFile, name: str) -> Any:
    member = archive.extractfile(name)
    return json.loads(member.read() if member else b"")
