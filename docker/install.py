"""The Dockerfile's steps. It runs on the base image's Python, with the standard library alone."""

import compileall
import csv
import os
import py_compile
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import venv
import zipfile
from collections.abc import Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from functools import partial
from importlib.metadata import distributions
from pathlib import Path

PREFIX = Path("/opt/extractors")
SITE = Path(sysconfig.get_path("purelib", "venv", {"base": PREFIX}))
TOOLS = Path("/installer")

AWS_SERVICES = ["athena", "dynamodb", "glue", "s3", "signin", "sqs", "sso", "sso-oidc", "sts"]
NEVER_RUN = ["*/**/tests", "**/*.pyi", "numpy/_core/include", "pyarrow/include", "pyarrow/includes", "pyarrow/src"]
NOT_WORTH_COMPILING = {"site-packages", "test", "idlelib", "lib2to3", "pydoc_data", "tkinter", "turtledemo"}
UNUSED = [
    "pyarrow/*flight*",
    # Object stores are reached without Arrow's own clients.
    *(f"pyarrow/{name}.*" for store in ("azure", "gcs", "s3") for name in (f"_{store}fs", f"libarrow_{store}")),
    # Of SciPy, only the reader of MAT files is used.
    "scipy.libs",
    *(f"scipy/{name}" for name in ("cluster", "fft", "fftpack", "integrate", "interpolate", "linalg", "ndimage")),
    *(f"scipy/{name}" for name in ("odr", "optimize", "signal", "spatial", "special", "stats")),
    # The SDK's video conversion and live streaming.
    "ffmpeg",
    "future",
    "libfuturize",
    "libpasteurize",
    "past",
    "nominal_streaming",
    "zstandard/_cffi.*",  # for PyPy
]


def installer(requirements: Path) -> None:
    venv.create(TOOLS, with_pip=True, symlinks=True)
    _run(TOOLS / "bin/pip", "install", "--quiet", "--no-cache-dir", "--requirement", requirements)


def pinned(requirements: Path) -> None:
    """Installs exactly what is listed, less the parts that no built-in source uses."""
    if not SITE.exists():
        venv.create(PREFIX, symlinks=True)
        _compile_standard_library()
    with _compiling_additions() as before:
        _install_list(requirements)
        _remove((_matching(SITE, NEVER_RUN) | _unused()) - before)
    if not (zones := Path("/usr/share/zoneinfo")).exists():  # Arrow looks nowhere else
        zones.symlink_to(SITE / "tzdata/zoneinfo")


def wheels(folder: Path) -> None:
    """Their dependencies are resolved now, but may not move a shared library."""
    files = sorted(folder.glob("*.whl"))
    with _compiling_additions():
        _restore_unused()
        for extra in sorted({extra for wheel in files for extra in extras_required_by(wheel)}):
            if (requirements := folder.with_name("requirements") / f"{extra}.txt").exists():
                _install_list(requirements)
        _install("--constraint", Path(__file__).with_name("base.txt"), *files)


def extras_required_by(wheel: Path) -> list[str]:
    """Such as in `extractors[kafka]`. The image's copy of the package declares none, so uv would pass them over."""
    with zipfile.ZipFile(wheel) as archive:
        [metadata] = [name for name in archive.namelist() if re.fullmatch(r"[^/]+\.dist-info/METADATA", name)]
        found = re.findall(r"(?mi)^Requires-Dist: extractors *\[(.+?)\](?!.*extra ==)", archive.read(metadata).decode())
    extras = re.findall(r"[\w-]+", ",".join(found).replace("_", "-"))
    lists = Path(__file__).with_name("requirements").glob("*.txt")
    return [path.stem for path in lists] if "all" in extras else extras


def product(folder: Path) -> None:
    """The metadata lets another package's requirement of `extractors` be met by this copy, and never by an index."""
    shutil.copytree(folder, SITE, dirs_exist_ok=True)
    [version] = re.findall(r'__version__ = "(.+)"', (SITE / "extractors/__init__.py").read_text())
    metadata = SITE / f"extractors-{version}.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text(f"Metadata-Version: 2.1\nName: extractors\nVersion: {version}\n")
    (metadata / "RECORD").touch()
    _compile(SITE.rglob("*.py"))
    _run("chmod", "-R", "a+rX", PREFIX)


def _install(*arguments: object) -> None:
    _run(TOOLS / "bin/uv", "pip", "install", "--no-cache", "--link-mode=copy", "--python", PREFIX, *arguments)


def _install_list(requirements: Path) -> None:
    """With the Debian packages of the `.apt` file beside it."""
    if (system := requirements.with_suffix(".apt")).exists():
        _run("apt-get", "update", "--quiet")
        _run("apt-get", "install", "--quiet", "--yes", "--no-install-recommends", *_entries(system))
        _run("apt-get", "clean")
        shutil.rmtree("/var/lib/apt/lists")
    if _entries(requirements):
        _install("--no-deps", "--requirement", requirements)


def _restore_unused() -> None:
    """Another package may use any part of a library. Only the missing files are added, to keep its layer small."""
    trimmed = [
        f"{package.name}=={package.version}"
        for package in distributions(path=[str(SITE)])
        if not all((SITE / row[0]).exists() for row in csv.reader((package.read_text("RECORD") or "").splitlines()))
    ]
    with tempfile.TemporaryDirectory() as folder:
        _install("--no-deps", "--target", whole := Path(folder), *trimmed)
        _remove(_matching(whole, [*NEVER_RUN, "bin", ".lock"]))
        for path in sorted(whole.rglob("*")):
            if not (target := SITE / path.relative_to(whole)).exists():
                target.mkdir() if path.is_dir() else shutil.copy(path, target)


def _matching(root: Path, patterns: list[str]) -> set[Path]:
    return {path for pattern in patterns for path in root.glob(pattern)}


def _remove(paths: set[Path]) -> None:
    for path in sorted(paths, reverse=True):
        shutil.rmtree(path) if path.is_dir() else path.unlink()


def _unused() -> set[Path]:
    services = {path for path in SITE.glob("botocore/data/*") if path.is_dir() and path.name not in AWS_SERVICES}
    return services | _matching(SITE, UNUSED)


@contextmanager
def _compiling_additions() -> Iterator[set[Path]]:
    """Yields what is already there. It is left alone, since a changed file would be copied into this layer."""
    before = set(SITE.rglob("*"))
    yield before
    _compile(set(SITE.rglob("*.py")) - before)


def _compile_standard_library() -> None:
    """The official images hold no bytecode for it, so every run would compile what it imports."""
    root = Path(sysconfig.get_path("stdlib"))
    _compile(path for path in root.rglob("*.py") if NOT_WORTH_COMPILING.isdisjoint(path.relative_to(root).parts))


def _compile(files: Iterable[Path]) -> None:
    """Unchecked, because nothing in an image changes, and copying a layer may not keep its files' times."""
    mode = py_compile.PycInvalidationMode.UNCHECKED_HASH
    with ProcessPoolExecutor() as pool:
        list(pool.map(partial(compileall.compile_file, quiet=2, invalidation_mode=mode), files, chunksize=50))


def _entries(path: Path) -> list[str]:
    return [line for line in path.read_text().splitlines() if line and not line.startswith("#")]


def _run(*command: object) -> None:
    """Behind a company proxy, the build secrets `ca-bundle` and `index-url` say whom to trust and ask."""
    env = dict(os.environ)
    if (bundle := Path("/run/secrets/ca-bundle")).is_file():
        env |= dict.fromkeys(["PIP_CERT", "SSL_CERT_FILE"], str(bundle))
    if (index := Path("/run/secrets/index-url")).is_file():
        env |= dict.fromkeys(["PIP_INDEX_URL", "UV_DEFAULT_INDEX"], index.read_text().strip())
    if status := subprocess.run([str(part) for part in command], env=env, check=False).returncode:
        sys.exit(status)


if __name__ == "__main__":
    os.umask(0o022)
    {step.__name__: step for step in (installer, pinned, wheels, product)}[sys.argv[1]](Path(sys.argv[2]))
