"""Regenerates the pinned requirements from pyproject.toml: `python docker/pin.py [--upgrade]`.

It runs in the development environment.
"""

import subprocess
import sys
import tempfile
import tomllib
from importlib.metadata import version
from pathlib import Path

from extractors.catalog.discovery import built_in_modules

HERE = Path(__file__).resolve().parent
LISTS = HERE / "requirements"
PYPROJECT = HERE.parent / "pyproject.toml"
HEADER = "# Generated from pyproject.toml by docker/pin.py. Do not edit.\n"


def resolve(*options: object) -> list[str]:
    """Pins for every supported Python and processor, with no hash or address."""
    command = [sys.executable, "-m", "uv", "pip", "compile", PYPROJECT, "--quiet", "--universal"]
    command += ["--python-version=3.11", "--no-header", "--no-annotate", *options]
    return subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE, text=True).stdout.splitlines()


def write(path: Path, pins: list[str]) -> None:
    path.write_text(HEADER + "".join(f"{pin}\n" for pin in pins))


def main(upgrade: bool) -> None:
    extras = tomllib.loads(PYPROJECT.read_text())["project"]["optional-dependencies"]
    with tempfile.TemporaryDirectory() as folder:
        # One resolution of everything, so that all images agree. uv keeps the versions that its output file holds.
        everything = Path(folder, "everything.txt")
        everything.write_text("" if upgrade else "".join(path.read_text() for path in LISTS.glob("*.txt")))
        resolve("--all-extras", "--output-file", everything)
        base = resolve("--constraint", everything)
        lists = {"base": base, "none": []}
        for extra in sorted(extras.keys() & built_in_modules().keys()):
            lists[extra] = [pin for pin in resolve("--extra", extra, "--constraint", everything) if pin not in base]
    for stale in LISTS.glob("*.txt"):
        stale.unlink()
    for name, pins in lists.items():
        write(LISTS / f"{name}.txt", pins)
    if upgrade or not (HERE / "installer.txt").exists():
        write(HERE / "installer.txt", [f"uv=={version('uv')}"])


if __name__ == "__main__":
    main(upgrade="--upgrade" in sys.argv[1:])
