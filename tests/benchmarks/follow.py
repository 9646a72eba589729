"""`python -m tests.benchmarks.follow [SOURCE ...]`: memory and file handles of followed streams, side by side."""

import queue
import statistics
import tempfile
import time
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from subprocess import Popen

import click
from websockets.exceptions import ConnectionClosed

from tests.support import brokers
from tests.support.http import Reply, http_server
from tests.support.servers import wait_until
from tests.support.streams import following, numbers_in

SOURCES = [*brokers.BROKERS, "sse", "websocket"]


@dataclass
class Followed:
    feed: brokers.Feed
    out: Path
    process: Popen
    samples: list[tuple[float, int, int]] = field(default_factory=list)
    """Resident megabytes, open files and threads."""

    def sample(self):
        assert self.process.poll() is None, f"{self.feed.source} has ended"
        folder = Path(f"/proc/{self.process.pid}")
        kilobytes = int((folder / "status").read_text().split("VmRSS:")[1].split()[0])
        self.samples.append((kilobytes * 1024 / 1e6, *(len(list((folder / n).iterdir())) for n in ("fd", "task"))))

    def row(self, sent):
        """The second fifth of the run, by when it has written its first parts, against the last."""
        fifth = max(len(self.samples) // 5, 1)
        early, late = (zip(*part, strict=True) for part in (self.samples[fifth : 2 * fifth], self.samples[-fifth:]))
        spans = [f"{statistics.median(a):.0f} to {statistics.median(b):.0f}" for a, b in zip(early, late, strict=True)]
        numbers = numbers_in(self.out)
        missing, repeated = len(set(range(sent)).difference(numbers)), len(numbers) - len(set(numbers))
        return self.feed.source, f"{sent:,}", missing, repeated, len(list(self.out.glob("*.parquet"))), *spans


def feed_of(source, stack):
    if source in brokers.BROKERS:
        feed = stack.enter_context(brokers.BROKERS[source]()).feed()
        feed.settings.pop("session_timeout", None)  # the tests' own is too short for a long run
        return feed
    lots = queue.SimpleQueue()
    payloads = (payload for lot in iter(lots.get, None) for payload in lot)
    if source == "sse":
        events = (b"id: %d\ndata: %b\n\n" % numbered for numbered in enumerate(payloads))
        reply = Reply(events, headers={"Content-Type": "text/event-stream"})
        url = stack.enter_context(http_server()).route("/events", lambda _: reply)
    else:

        def send_all(connection):
            with suppress(ConnectionClosed):
                for payload in payloads:
                    connection.send(payload)

        url = stack.enter_context(brokers.websocket_server(send_all))
    stack.callback(lots.put, None)
    return brokers.Feed(source, source, {"url": url}, lots.put)


def follow(sources, seconds, rate, part_seconds):
    """A row of figures for each source."""
    with ExitStack() as stack:
        folder, runs = Path(stack.enter_context(tempfile.TemporaryDirectory())), []
        for feed in [feed_of(source, stack) for source in sources]:
            out = folder / feed.source
            runs.append(Followed(feed, out, stack.enter_context(following(feed, out, part_seconds=part_seconds))))
        sent, start = 0, time.monotonic()
        while (elapsed := time.monotonic() - start) < seconds or len(runs[0].samples) < 2:
            numbers = range(sent, int((elapsed + 1) * rate))
            for run in runs:
                run.feed.send([{"n": n, "psi": n / 8, "valve": f"v{n % 7}"} for n in numbers])
                run.sample()
            sent = numbers.stop
            time.sleep(-(time.monotonic() - start) % 1)
        for run in runs:
            with suppress(TimeoutError):
                wait_until(lambda: len(set(numbers_in(run.out))) == sent, part_seconds + 60)  # noqa: B023
            run.process.terminate()
            assert run.process.wait() == 0, run.feed.source
        return [run.row(sent) for run in runs]


@click.command()
@click.argument("sources", nargs=-1, type=click.Choice(SOURCES))
@click.option("--seconds", default=600.0, show_default=True)
@click.option("--rate", default=10, show_default=True, help="Messages a second, to each source.")
@click.option("--part-seconds", default=10.0, show_default=True)
def main(sources, seconds, rate, part_seconds):
    rows = follow(sources or SOURCES, seconds, rate, part_seconds)
    click.echo("| Source | Messages | Missing | Repeated | Parts | MB | Open files | Threads |\n" + "|---" * 8 + "|")
    for row in rows:
        click.echo(f"| {' | '.join(map(str, row))} |")


if __name__ == "__main__":
    main()
