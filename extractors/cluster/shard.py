"""One shard, in a process of its own on a worker, so that it has its own directory, variables and secrets."""

import json
import os
import sys
import threading
from dataclasses import asdict, dataclass
from pathlib import Path
from subprocess import PIPE, Popen

from extractors.errors import ExtractionError
from extractors.runtime.environment import CommandVariables
from extractors.startup import fast_imports, log_to_stderr


@dataclass(frozen=True)
class Task:
    source_id: str
    variables: dict[str, str]
    filled: dict[str, str]
    """Values for the job's `${NAME}`s, from the environment of the command."""
    directory: str


@dataclass(frozen=True)
class Report:
    log: str
    code: str | None = None
    message: str = ""


def run_shard(task: Task) -> Report:
    """What Dask calls."""
    if not Path(task.variables["OUTPUT_DIR"]).is_dir() or not Path(task.directory).is_dir():
        return Report(
            "", "INVALID_CONFIG", "A worker cannot see the output or working directory. Mount both on every worker."
        )
    lifeline, held = os.pipe()
    try:
        command = [sys.executable, "-P", "-m", __name__]
        with Popen(
            command, stdin=lifeline, stdout=PIPE, stderr=PIPE, cwd=task.directory, text=True, errors="replace"
        ) as child:
            os.write(held, json.dumps(asdict(task)).encode() + b"\n")
            failure, log = child.communicate()
    finally:
        os.close(lifeline)
        os.close(held)
    if not child.returncode:
        return Report(log)
    return (
        Report(log, *json.loads(failure))
        if failure
        else Report(log, "OUTPUT_FAILED", f"It ended with status {child.returncode}.")
    )


def _die_with_the_worker() -> None:
    """Dask runs a lost worker's shard again elsewhere, and two must never write one folder."""
    while os.read(0, 1):
        pass
    os._exit(1)


def _main() -> None:
    task = Task(**json.loads(sys.stdin.readline()))
    threading.Thread(target=_die_with_the_worker, daemon=True).start()
    log_to_stderr()
    report = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # whatever a source prints belongs in the log
    try:
        with fast_imports():
            from extractors.catalog.discovery import load

            convert = load(task.source_id).convert
        convert.run(env=CommandVariables(task.variables, {**os.environ, **task.filled}), exit=False)
    except ExtractionError as error:
        print(json.dumps([error.code, str(error)]), file=report, flush=True)
        sys.exit(error.exit_code)


if __name__ == "__main__":
    _main()
