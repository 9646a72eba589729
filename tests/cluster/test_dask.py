import json
import os
import signal
import threading

import psutil
import pytest
from distributed import LocalCluster

from extractors.testing import Result
from tests.support.files import T0, cli
from tests.support.http import Reply, server  # noqa: F401
from tests.support.manual import example
from tests.support.servers import free_port

FILES = 12


@pytest.fixture(scope="module")
def cluster():
    with LocalCluster(
        n_workers=2, threads_per_worker=1, processes=True, host="127.0.0.1", dashboard_address="127.0.0.1:0"
    ) as cluster:
        yield cluster


def serve_files(server, folder, before_answer):  # noqa: F811
    def answer(request):
        number = int(request.path.removeprefix("/logs/").removesuffix(".csv"))
        return (
            before_answer(request)
            or f"time,n\n{T0 + 2 * number},{2 * number}\n{T0 + 2 * number + 1},{2 * number + 1}\n"
        )

    base = server.route("/logs/*", answer).removesuffix("*")
    urls = [f"{base}{number}.csv?key=${{LOG_KEY}}" for number in range(FILES)]
    job = {"type": "file-set", "sources": [{"type": "remote", "urls": urls, "retry": {"max_attempts": 1}}]}
    (folder / "job.json").write_text(json.dumps(job))


def run_job(folder, out, *options):
    return cli(
        "run", "job.json", "-o", out, *options, cwd=folder, env=os.environ | {"LOG_KEY": "only-the-client-has-it"}
    )


def rows(folder):
    return sorted(Result(folder).columns["n"])


def test_the_union_equals_one_run_though_a_worker_dies_and_a_shard_fails(cluster, server, tmp_path):  # noqa: F811
    troubles, lock = [], threading.Lock()

    def kill_a_busy_worker():
        for nanny in cluster.workers.values():
            if any("extractors.cluster.shard" in child.cmdline() for child in psutil.Process(nanny.pid).children()):
                os.kill(nanny.pid, signal.SIGKILL)
                return
        raise AssertionError("no worker is running a shard")

    def trouble(request):
        assert request.query["key"] == "only-the-client-has-it"
        with lock:
            return troubles.pop()() if troubles else None

    serve_files(server, tmp_path, trouble)
    assert run_job(tmp_path, "single").returncode == 0
    workers = {nanny.pid for nanny in cluster.workers.values()}
    troubles += [lambda: Reply(b"busy", 503), kill_a_busy_worker]
    done = run_job(tmp_path, "sharded", "--dask", cluster.scheduler_address, "--shards", 3)
    assert done.returncode == 0, done.stderr
    assert rows(tmp_path / "sharded") == rows(tmp_path / "single") == list(range(2 * FILES))
    assert not troubles
    assert workers != {nanny.pid for nanny in cluster.workers.values()}


def test_a_retryable_failure_runs_the_shard_again_and_then_is_reported(cluster, server, tmp_path):  # noqa: F811
    serve_files(server, tmp_path, lambda _: Reply(b"busy", 503))
    done = run_job(tmp_path, "out", "--dask", cluster.scheduler_address, "--shards", 1)
    assert (done.returncode, done.stderr.count("failed, and runs again")) == (69, 2), done.stderr
    assert "SOURCE_UNAVAILABLE: Shard 0/1: " in done.stderr
    assert "only-the-client-has-it" not in done.stderr
    assert not (tmp_path / "out/manifest.json").exists()


def test_a_source_that_cannot_be_split_is_refused(tmp_path):
    done = cli("run", "file", "--dask", f"127.0.0.1:{free_port()}", "--shards", 2, cwd=tmp_path)
    assert (done.returncode, "cannot be split" in done.stderr) == (78, True)


def test_each_shard_resumes_from_its_own_state(cluster, tmp_path):
    def run_after_adding(numbers):
        for number in numbers:
            (tmp_path / f"{number}.csv").write_text(f"time,n\n{T0 + number},{number}\n")
        done = run_job(tmp_path, "out", "--dask", cluster.scheduler_address, "--shards", 2)
        assert done.returncode == 0, done.stderr
        return rows(tmp_path / "out")

    (tmp_path / "job.json").write_text(json.dumps({"type": "file-set", "path": "*.csv", "state_url": "state.json"}))
    assert [run_after_adding(numbers) for numbers in (range(6), [6])] == [[*range(6)], [*range(7)]]
    assert sorted(path.name for path in tmp_path.glob("state*")) == ["state-shard0of2.json", "state-shard1of2.json"]


def test_the_manual_example_runs(cluster, tmp_path):
    for number in range(3):
        (tmp_path / f"{number}.csv").write_text(f"time,n\n{T0},{number}\n")
    (tmp_path / "job.yaml").write_text("type: file-set\nglobs: '*.csv'\n")
    here = {"--shards 16": "--shards 2", "tcp://scheduler:8786": cluster.scheduler_address, "/shared/out": "out"}
    example("docs/scaling.md", "--dask").swap(here).shell(tmp_path)
    assert rows(tmp_path / "out") == [0, 1, 2]
