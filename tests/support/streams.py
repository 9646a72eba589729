"""Running a stream source, here or in a process of its own, and finding numbered messages in its parts."""

import itertools
import os
import subprocess
import sys
from contextlib import closing, contextmanager

import pyarrow.parquet as pq

from extractors.catalog.discovery import load
from extractors.runtime.environment import Environment
from extractors.runtime.job import Job
from extractors.testing import as_variables, run

PATIENT = {"idle_seconds": 120}
"""For runs that another limit ends, so that a slow machine cannot end them first."""

_runs = itertools.count()


def numbered(count, start=0):
    return [{"n": number} for number in range(start, start + count)]


def take(feed, folder, count, /, **settings):
    """A run into a new folder that ends after `count` records."""
    out = folder / f"out-{next(_runs)}"
    return run(feed.convert, out, **{**feed.settings, **PATIENT, "max_records": count, **settings})


def drain(feed, folder, /, **settings):
    """A run into a new folder that ends when nothing more comes."""
    return take(feed, folder, None, **{"idle_seconds": 0.5, **settings})


def rest_of(feed, folder, count):
    """The `count` numbers that the source still has. A marker is sent behind them, to show that there are no more."""
    feed.send([{"n": -1}])
    *numbers, marker = take(feed, folder, count + 1).columns["n"]
    assert marker == -1
    return numbers


def numbers_in(out):
    tables = (pq.ParquetFile(path).read() for path in sorted(out.glob("*Z-*.parquet")))
    return [int(number) for table in tables for number in table["n"].to_pylist()]


@contextmanager
def following(feed, out, **settings):
    """An extractor in a process of its own, which is killed at the end of the block if it is still running."""
    out.mkdir(exist_ok=True)
    job_folder = out.parent / f"job-{next(_runs)}"
    job_folder.mkdir()
    variables = as_variables(feed.convert, {**feed.settings, "follow": True, **settings}, job_folder)
    command = [sys.executable, "-c", f"from {feed.convert.__module__} import convert; convert.run()"]
    process = subprocess.Popen(command, env={**os.environ, **variables, "OUTPUT_DIR": str(out)})
    try:
        yield process
    finally:
        process.kill()
        process.wait()


def connected(feed, dry=False, **settings):
    """The source's consumer, as a program would use it."""
    job = Job(load(feed.source).source, None, {**feed.settings, **settings}, Environment({}), dry)
    return closing(job.source.read.connect(job.settings, job.run))


def received(consumer, count):
    messages = []
    while len(messages) < count:
        messages += consumer.receive(count - len(messages), 0.1)
    return messages
