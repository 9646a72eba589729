"""Handing a job's shards to Dask, retrying those that fail, and merging their manifests."""

import json
import os
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from distributed import Client, KilledWorker, as_completed

from extractors.cluster.shard import Report, Task, run_shard
from extractors.errors import ERRORS, SourceUnavailable
from extractors.runtime.jobfile import variable_names
from extractors.runtime.outputs import MANIFEST, remove_manifest
from extractors.runtime.run import log
from extractors.runtime.storage import LocalLocation
from extractors.scratch import writing

ATTEMPTS = 3
_PAUSE_SECONDS = 1.0
_CONNECT_SECONDS = 10


def run_shards(source_id: str, variables: Mapping[str, str], output: Path, address: str, count: int) -> None:
    """Each shard writes a folder of its own inside `output`, which every worker must be able to reach."""
    job_file = Path(variables["CONFIG"]) if "CONFIG" in variables else None
    remove_manifest(output, [job_file])
    texts = [*variables.values(), job_file.read_bytes().decode(errors="ignore") if job_file else ""]
    filled = {name: os.environ[name] for text in texts for name in variable_names(text) if name in os.environ}
    folders = [output.resolve() / f"shard{index}of{count}" for index in range(count)]
    with writing(output):
        for folder in folders:
            folder.mkdir(exist_ok=True)
    tasks = [
        Task(source_id, {**variables, "SHARD": f"{index}/{count}", "OUTPUT_DIR": str(folder)}, filled, str(Path.cwd()))
        for index, folder in enumerate(folders)
    ]
    try:
        client = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)  # type: ignore[no-untyped-call]
    except (OSError, ValueError) as error:
        raise SourceUnavailable(f"Cannot reach the Dask scheduler at {address}: {error}") from error
    with client:
        _run_all(client, tasks)
    outputs = [
        {**entry, "relativePath": f"{folder.name}/{entry['relativePath']}"}
        for folder in folders
        for entry in json.loads((folder / MANIFEST).read_text())["outputs"]
    ]
    LocalLocation(output / MANIFEST).write(json.dumps({"outputs": outputs, "videoOutputs": []}).encode())
    log.info("Wrote %d files from %d shards to %s", len(outputs), count, output)


def _run_all(client: Any, tasks: Sequence[Task]) -> None:
    """A failure is raised only once every other shard has ended, so that none is still at work afterwards."""
    attempts: dict[Any, tuple[Task, int]] = {client.submit(run_shard, task, pure=False): (task, 1) for task in tasks}
    running: Any = as_completed(attempts, loop=client.loop)  # type: ignore[no-untyped-call]
    failures = []
    for future in running:
        task, attempt = attempts.pop(future)
        try:
            report: Report = future.result()
        except KilledWorker:
            report = Report("", SourceUnavailable.code, "Its workers kept dying.")
        shard = f"Shard {task.variables['SHARD']}"
        for line in report.log.splitlines():
            log.info("%s: %s", shard, line)
        kind = next((kind for kind in ERRORS if kind.code == report.code), None)
        if kind and kind.retryable and attempt < ATTEMPTS:
            log.warning("%s failed, and runs again: %s", shard, report.message)
            time.sleep(_PAUSE_SECONDS * attempt)
            attempts[again := client.submit(run_shard, task, pure=False)] = task, attempt + 1
            running.add(again)
        elif kind:
            failures.append(kind(f"{shard}: {report.message}"))
    if failures:
        raise failures[0]
