"""Building and running real images with podman, which needs no daemon. Nothing is pulled from a registry.

`python -m tests.support.images` builds every image and prints the sizes.
"""

import functools
import json
import os
import platform
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from extractors import __version__
from extractors.catalog.discovery import load
from extractors.catalog.registry import read_entries
from extractors.testing import Result, as_variables, platform_variables
from tests.support import debian
from tests.support.files import cli
from tests.support.servers import CACHE, cached

BASE = "localhost/extractors-test-base:1"
PLATFORM_UID = 48213
"""Any user that the image does not know."""

# podman's default limits exceed some machines' hard ones, and crun does not work with hybrid control groups.
_CONTAINERS_CONF = """
[containers]
default_ulimits = ["nofile=4096:4096", "nproc=4096:4096"]
netns = "host"
[engine]
cgroup_manager = "cgroupfs"
events_logger = "file"
runtime = "runc"
"""


@functools.cache
def podman_environment():
    """Variables under which podman works here and holds `BASE`. It is installed if need be."""
    debian.install("podman", "runc", "mmdebstrap")
    settings = cached("containers.conf", lambda path: path.write_text(_CONTAINERS_CONF))
    env = {**os.environ, "CONTAINERS_CONF": str(settings), "BUILDAH_ISOLATION": "chroot"}
    env.setdefault("XDG_DATA_HOME", str(Path.home() / ".local/share"))  # where images stay if a test moves HOME
    if subprocess.run(["podman", "image", "exists", BASE], env=env, check=False).returncode:
        subprocess.run(["podman", "import", "--quiet", cached("base.tar", _make_base), BASE], env=env, check=True)
    return env


def _make_base(path):
    """Debian with Python, which stands in for the official slim image."""
    release = platform.freedesktop_os_release()["VERSION_CODENAME"]
    mirrors = [source for source in [Path("/etc/apt/sources.list.d/debian.sources")] if source.exists()]
    packages = "--include=python3,python3-venv,ca-certificates"
    subprocess.run(["mmdebstrap", "--quiet", "--variant=apt", packages, release, path, *mirrors], check=True)


def podman(*arguments, check=True):
    done = subprocess.run(["podman", *map(str, arguments)], env=podman_environment(), capture_output=True, text=True)
    assert not (check and done.returncode), done.stderr[-3000:]
    return done


def inspect(name):
    return json.loads(podman("image", "inspect", name).stdout)[0]


BUILD_OPTIONS = ["--engine=podman", f"--base={BASE}"]


@functools.cache
def image(source_id):
    """The source's image, built once in each session. This is its id, since another build may take its name."""
    done = cli("build", source_id, *BUILD_OPTIONS, env=podman_environment())
    assert done.returncode == 0, done.stderr
    return inspect(f"extractors/{source_id}:{__version__}")["Id"]


@functools.cache
def recipe_size():
    """Of the SDK guide's image on the same base, less pip, which the guide's base already has."""
    with tempfile.TemporaryDirectory() as folder:
        bundle = os.environ.get("PIP_CERT")
        Path(folder, "Dockerfile").write_text(
            f"FROM {BASE} AS with-pip\nRUN python3 -m venv /venv\nFROM with-pip\nRUN --mount=type=secret,id=ca "
            f"{'PIP_CERT=/run/secrets/ca' if bundle else ''} /venv/bin/pip install --no-cache-dir nominal pyarrow\n"
        )
        secrets = [f"--secret=id=ca,src={bundle}"] if bundle else []
        podman("build", "--target=with-pip", "--tag=extractors-test-pip", folder)
        podman("build", *secrets, "--tag=extractors-test-recipe", folder)
    return size("extractors-test-recipe") - size("extractors-test-pip") + size(BASE)


def size(name):
    return inspect(name)["Size"]


def run_arguments(variables, inputs, output, network="none"):
    """`podman run` under the platform's conditions: an unknown user with no capabilities, and a read-only root."""
    arguments = ["run", "--rm", "--pull=never", f"--network={network}", f"--user={PLATFORM_UID}:{PLATFORM_UID}"]
    arguments += [
        "--read-only",
        "--read-only-tmpfs=false",
        "--passwd=false",
        "--mount=type=tmpfs,destination=/home,U=true",
    ]
    arguments += ["--cap-drop=all", "--security-opt=no-new-privileges", "--memory=1g"]
    arguments += [f"--volume={inputs}:/input:ro"] if inputs else []
    if output:
        Path(output).mkdir(parents=True, exist_ok=True)
        Path(output).chmod(0o777)
        arguments.append(f"--volume={output}:/output")
    # No cloud client may look for credentials on the network.
    variables = {"AWS_EC2_METADATA_DISABLED": "true", "NO_GCE_CHECK": "true", **variables}
    return arguments + [f"--env={name}={value}" for name, value in variables.items()]


@dataclass(frozen=True)
class Finished:
    status: int
    log: str
    output: Path

    @property
    def result(self):
        assert self.status == 0, self.log
        return Result(self.output)

    @property
    def error(self):
        """The structured error that the platform would read."""
        [line] = [line for line in self.log.splitlines() if line.startswith('{"')]
        return json.loads(line)


def run_image(source_id, output, /, *, name=None, hosted=False, network="none", env=None, options=(), **settings):
    """Settings as in `extractors.testing.run`. Each `Path` among them is mounted under /input."""
    convert = load(source_id).convert
    with tempfile.TemporaryDirectory(dir=CACHE) as inputs:
        for setting, path in settings.items():
            if isinstance(path, Path):
                (shutil.copytree if path.is_dir() else shutil.copyfile)(path, Path(inputs, path.name))
                settings[setting] = f"/input/{path.name}"
        variables = as_variables(convert, settings, Path(inputs))
        variables = {variable: value.replace(inputs, "/input") for variable, value in variables.items()}
        variables = platform_variables(convert, variables) if hosted else variables
        subprocess.run(["chmod", "-R", "a+rX", inputs], check=True)
        arguments = run_arguments(variables | (env or {}), inputs, output, network)
        done = podman(*arguments, *options, name or image(source_id), check=False)
    return Finished(done.returncode, done.stdout + done.stderr, output)


if __name__ == "__main__":
    print("| Image | MB | Over the base |\n|---|---|---|")
    sizes = {"`pip install nominal pyarrow`": recipe_size()}
    sizes |= {f"`{entry['id']}`": size(image(entry["id"])) for entry in read_entries()}
    for label, total in sizes.items():
        print(f"| {label} | {total / 1e6:.0f} | {(total - size(BASE)) / 1e6:.0f} |")
