"""Timing whole processes, ours and the peers', and checking that they wrote the same values."""

import contextlib
import hashlib
import json
import math
import os
import select
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import polars as pl

from extractors.catalog.discovery import load
from extractors.testing import as_variables
from tests.support.images import image, podman_environment
from tests.support.servers import CACHE, cached

WORKLOADS = {}
INTERFACES = ["cli", "function", "api", "container"]
SLOW_SECONDS = 6
"""A peer that takes longer than this runs once."""

_NO_TELEMETRY = {"RUNTIME__DLTHUB_TELEMETRY": "false", "DO_NOT_TRACK": "1", "AWS_EC2_METADATA_DISABLED": "true"}
_CONTAINER_PID = "container.pid"
_RUN_FUNCTION = "import importlib, sys; importlib.import_module(sys.argv[1]).convert.run(exit=False)"
# A reader writes nothing. To be checked, its batches are kept in the cheapest form there is.
_READ_BATCHES = """
import itertools, json, sys, extractors, pyarrow as pa
settings = json.loads(sys.argv[2])
with extractors.create(settings.pop("config", {"type": sys.argv[1]}), **settings) as reader:
    for number, (schema, batches) in enumerate(itertools.groupby(reader, lambda batch: batch.schema)):
        with pa.ipc.new_file(f"out/{number}.arrow", schema) as file:
            for batch in batches:
                file.write(batch)
                reader.acknowledge(reader.batch_index)
"""


@dataclass
class Case:
    source: str
    settings: dict
    peers: dict[str, str]
    """Each peer's Python script, which writes Parquet or CSV files into the folder `OUT`."""
    before_each: Callable[[], None] = lambda: None
    """Refills a queue, say. It is not timed."""
    unchecked: set[str] = field(default_factory=set)
    """Peers that write nothing to compare, such as a bare consume loop."""


@dataclass
class Figure:
    seconds: list[float] = field(default_factory=list)
    cpu_seconds: float = 0
    megabytes: float = 0
    verdict: str = ""

    @property
    def median(self):
        return statistics.median(self.seconds)


def workload(name):
    """Registers a generator `(folder, scale)` that makes seeded data, starts any server, and yields a `Case`.

    `folder` is kept between runs at the same scale, so data that is already there need not be made again.
    """

    def register(function):
        WORKLOADS[name] = contextlib.contextmanager(function)
        return WORKLOADS[name]

    return register


def peers_python(peer):
    """A peer listed in `peers/apart` has an environment of its own, as its pins would hold the others back."""
    peers = Path(__file__).parent / "peers"
    lists = list(peers.glob(f"apart/{peer.lower()}.txt")) or sorted(peers.glob("*.txt"))
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in lists)).hexdigest()[:8]

    def install(folder):
        uv = [sys.executable, "-m", "uv", "-q"]
        subprocess.run([*uv, "venv", "--clear", "--python", sys.executable, folder], check=True)
        requirements = [f"--requirement={path}" for path in lists]
        subprocess.run([*uv, "pip", "install", "--compile-bytecode", "--python", folder, *requirements], check=True)

    return str(cached(f"peers-{digest}", install) / "bin/python")


def measure(case, runs, interfaces=("cli",), only=None, caps=()):
    """Each contender's figures, ours first, by interface. The runs are interleaved. `caps` are options of podman."""
    peers = {name: script for name, script in case.peers.items() if only is None or name in only}
    figures = {name: Figure() for name in [*interfaces, *peers]}
    ours = None
    for round_number in range(runs):
        for name, figure in figures.items():
            if figure.seconds and figure.median > SLOW_SECONDS and name in peers:
                continue
            with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
                out = Path(folder, "out")
                out.mkdir()
                case.before_each()
                _read_into_cache(case.settings)
                command, env = (
                    ([peers_python(name), "-c", f"OUT = {str(out)!r}\n{peers[name]}"], {})
                    if name in peers
                    else _our_command(case, name, Path(folder), out, caps)
                )
                failure = _time(command, env, folder, figure)
                assert name in peers or not failure, failure
                if failure:
                    figure.verdict = f"fails: {failure.strip().splitlines()[-1][:100]}"
                elif round_number == 0 and name not in case.unchecked:
                    digest = _digest(out)
                    figure.verdict = _compare(ours, digest) if ours else f"{digest[0]:,} rows"
                    ours = ours or digest
                shutil.rmtree(out)
    return figures


def _read_into_cache(settings):
    """So that no contender pays for the disk where another does not."""
    pattern = Path(settings.get("globs") or settings.get("source") or "/")
    for path in filter(Path.is_file, pattern.parent.glob(pattern.name) if pattern.name else ()):
        with path.open("rb", buffering=0) as file:
            while file.read(1 << 22):
                pass


def _our_command(case, interface, folder, out, caps):
    if interface == "api":
        return [sys.executable, "-c", _READ_BATCHES, case.source, json.dumps(case.settings, default=str)], {}
    loaded = load(case.source)
    variables = as_variables(loaded.convert, case.settings, folder)
    if interface == "function":
        return [sys.executable, "-c", _RUN_FUNCTION, loaded.module], variables | {"OUTPUT_DIR": str(out)}
    if interface == "container":
        return _container_command(case.source, variables | {"OUTPUT_DIR": str(out)}, folder, caps), podman_environment()
    options = [f"--{name.lower().replace('_', '-')}={value}" for name, value in variables.items()]
    return [sys.executable, "-m", "extractors", "run", case.source, "-o", str(out), *options], {}


def _container_command(source_id, variables, folder, caps):
    """The time includes starting the container. Inputs are mounted at their own paths, and servers are on loopback."""
    command = ["podman", "run", "--rm", "--network=host", "--read-only", f"--pidfile={folder / _CONTAINER_PID}"]
    command += [f"--volume={path}:{path}" for path in (CACHE, folder, tempfile.gettempdir())]
    return [
        *command,
        *caps,
        *(f"--env={name}={value}" for name, value in (_NO_TELEMETRY | variables).items()),
        image(source_id),
    ]


def _time(command, env, folder, figure):
    os.sync()  # so that one contender does not pay for writing back another's output
    with tempfile.TemporaryFile("w+") as log:
        start = time.perf_counter()
        process = subprocess.Popen(command, env=os.environ | _NO_TELEMETRY | env, cwd=folder, stdout=log, stderr=log)
        peak, contained_cpu = _watch(process.pid, Path(folder, _CONTAINER_PID) if command[0] == "podman" else None)
        _, status, usage = os.wait4(process.pid, 0)
        figure.seconds.append(time.perf_counter() - start)
        process.returncode = status
        figure.cpu_seconds = usage.ru_utime + usage.ru_stime + contained_cpu
        figure.megabytes = max(figure.megabytes, peak / 1e6)
        log.seek(0)
        return (log.read() or f"status {status}") if status else None


def _watch(pid, pidfile):
    """Waits, and returns the peak memory, and the CPU time of a container's process, which is not our child.

    The peak is the kernel's own high-water mark. `ru_maxrss` would count this process's memory from before the exec.
    """
    peak, ticks, ended = 0, 0, os.pidfd_open(pid)
    while not select.select([ended], [], [], 0.02)[0]:
        with contextlib.suppress(OSError, IndexError, ValueError):
            process = Path(f"/proc/{int(pidfile.read_text()) if pidfile else pid}")
            peak = int((process / "status").read_text().split("VmHWM:")[1].split()[0]) * 1024
            if pidfile:
                ticks = sum(map(int, (process / "stat").read_text().rpartition(")")[2].split()[11:13]))
    os.close(ended)
    return peak, ticks / os.sysconf("SC_CLK_TCK")


def _digest(folder):
    """The row count, and for each column a sum that does not depend on the order of rows."""
    rows, sums = 0, {}
    scans = {".parquet": pl.scan_parquet, ".arrow": pl.scan_ipc, ".csv": partial(pl.scan_csv, infer_schema_length=None)}
    for path in sorted(folder.rglob("*")):
        if path.suffix not in scans or any(part.startswith("_dlt") for part in path.parts):
            continue
        frame = scans[path.suffix](path)
        while nested := [name for name, kind in frame.collect_schema().items() if kind == pl.Struct]:
            frame = frame.unnest(nested, separator=".")
        totals = [pl.len().alias("\0")]
        for name, kind in frame.collect_schema().items():
            if kind.is_numeric() or kind == pl.Boolean:
                totals.append(pl.col(name).cast(pl.Float64).fill_nan(None).sum())
            elif kind == pl.String:  # some peers leave numbers as text
                number = pl.col(name).cast(pl.Float64, strict=False)
                text = pl.col(name).filter(number.is_null() & (pl.col(name) != "")).hash() % 1000
                totals.append(number.fill_nan(None).sum() + text.sum())
        found = frame.select(totals).collect(engine="streaming").row(0, named=True)
        rows += found.pop("\0")
        for name, total in found.items():
            key = "".join(filter(str.isalnum, name.lower()))
            sums[key] = sums.get(key, 0) + total
    return rows, sums


def _compare(ours, theirs):
    if ours[0] != theirs[0]:
        return f"differs: {theirs[0]:,} rows"
    shared = (ours[1].keys() & theirs[1].keys()) - {"timestamp"}
    different = sorted(
        name for name in shared if not math.isclose(ours[1][name], theirs[1][name], rel_tol=1e-9, abs_tol=1e-6)
    )
    return f"differs in {', '.join(different[:3])}" if different else f"equal in {len(shared)} columns"
