import json
import os
import signal
import threading
import time

import pytest
from botocore.client import BaseClient

from extractors.errors import InvalidConfig, SourceNotFound, SourceUnavailable
from extractors.runtime.storage import LocalLocation
from extractors.testing import run
from tests.support.brokers import started
from tests.support.streams import drain, numbered, numbers_in, rest_of, take


@pytest.fixture
def sqs():
    return started("sqs")


@pytest.fixture
def intercept(monkeypatch):
    """`intercept(operation, function)` passes each such call to `function(arguments, send)`."""

    def install(wanted, function):
        def call(client, operation, arguments):
            def send(given):
                return original(client, operation, given)

            return function(arguments, send) if operation == wanted else send(arguments)

        original = BaseClient._make_api_call
        monkeypatch.setattr(BaseClient, "_make_api_call", call)

    return install


def test_a_nodestream_job_assumes_a_role_and_picks_attributes(sqs, tmp_path, intercept):
    roles = []
    intercept("AssumeRole", lambda arguments, send: (roles.append(arguments), send(arguments))[1])
    feed, before = sqs.feed(), time.time_ns() // 10**9 * 10**9
    attributes = {name: {"DataType": "String", "StringValue": "007"} for name in ("site", "other")}
    feed.send(numbered(1), MessageAttributes=attributes | {"key": {"DataType": "Binary", "BinaryValue": b"\xff"}})
    sent = time.time_ns()
    arguments = {"connector": "sqs", "queue_url": feed.settings["queue_url"], "delete_after_read": False}
    arguments |= {"message_attribute_names": "site,key", "message_system_attribute_names": "ApproximateReceiveCount"}
    arguments |= {"assume_role_arn": "arn:aws:iam::123456789012:role/reader", "assume_role_external_id": "plant-4"}
    arguments |= {"region_name": "us-east-1", "aws_access_key_id": "dummy-id", "aws_secret_access_key": "dummy-secret"}
    job = {"implementation": "nodestream.pipeline.extractors.queues:QueueExtractor", "arguments": arguments}
    columns = run(feed.convert, tmp_path, **job, endpoint_url=sqs.moto.url, max_records=1).columns
    assert before <= columns.pop("timestamp")[0] <= sent
    assert len(columns.pop("_message_id")[0]) == 36
    assert columns == {
        "n": [0],
        "_attributes.site": ["007"],
        "_attributes.key": ["0xff"],
        "_system.ApproximateReceiveCount": ["1"],
    }
    assert sqs.counts(feed) == (1, 0)
    assert [(role["RoleArn"], role["ExternalId"]) for role in roles] == [(arguments["assume_role_arn"], "plant-4")]


@pytest.mark.parametrize("key", ["region", "region_name"])
def test_the_region_decides_where_the_queue_is_looked_for(sqs, tmp_path, key):
    feed = sqs.feed()
    feed.send(numbered(1))
    feed.settings.pop("region", None)
    with pytest.raises(SourceNotFound):
        take(feed, tmp_path, 1, **{key: "eu-west-1"})
    assert take(feed, tmp_path, 1, **{key: "us-east-1"}).columns["n"] == [0]


def test_a_pycharter_job_polls_long_with_several_receivers_at_once(sqs, tmp_path, intercept):
    def receive(arguments, send):
        asked.append(arguments)
        if 2 <= len(asked) <= 4:
            together.wait(60)
        with one_at_a_time:  # moto's queues are not safe among threads
            return send(arguments)

    feed, asked, together, one_at_a_time = sqs.feed(), [], threading.Barrier(3), threading.Lock()
    feed.send(numbered(20))
    intercept("ReceiveMessage", receive)
    job = {"type": "sqs", "wait_time_seconds": 1, "visibility_timeout": 600, "max_messages_per_poll": 5, "receivers": 3}
    assert sorted(take(feed, tmp_path, 20, **job).columns["n"]) == list(range(20))
    assert [asked[1][name] for name in ("WaitTimeSeconds", "VisibilityTimeout", "MaxNumberOfMessages")] == [1, 600, 5]
    assert sqs.counts(feed) == (0, 0)


def test_messages_stay_hidden_through_a_slow_write(sqs, tmp_path, monkeypatch):
    feed, seen = sqs.feed(), []
    feed.send(numbered(3))
    monkeypatch.setattr(LocalLocation, "copy_in", lambda *_: (time.sleep(4), seen.append(sqs.counts(feed))))
    take(feed, tmp_path, 3, visibility_timeout=3, copy_to=tmp_path / "copies")
    assert (seen, sqs.counts(feed)) == ([(0, 3)], (0, 0))


@pytest.mark.parametrize(("failures", "senders_fault", "left"), [(2, False, 0), (99, False, 1), (99, True, 1)])
def test_each_failed_entry_of_a_delete_is_handled(sqs, tmp_path, intercept, caplog, failures, senders_fault, left):
    def delete(arguments, send):
        first, *others = arguments["Entries"]
        sizes.append(1 + len(others))
        if len(sizes) > failures:
            return send(arguments)
        answer = send({**arguments, "Entries": others}) if others else {}
        return answer | {"Failed": [{"Id": first["Id"], "SenderFault": senders_fault, "Code": "Trouble"}]}

    feed, sizes = sqs.feed(), []
    feed.send(numbered(4))
    intercept("DeleteMessageBatch", delete)
    job = {**feed.settings, "max_records": 4, "reconnect_delay": 0, "max_reconnects": 0, "idle_seconds": 120}
    if left and not senders_fault:
        with pytest.raises(SourceUnavailable, match=r"Could not acknowledge.*Trouble"):
            run(feed.convert, tmp_path, **job)
    else:
        run(feed.convert, tmp_path, **job)
    assert (numbers_in(tmp_path), sum(sqs.counts(feed)), set(sizes[1:]) <= {1}) == ([0, 1, 2, 3], left, True)
    assert ("They may come again" in caplog.text) == senders_fault


def test_a_fifo_queue_keeps_its_order_without_a_file_for_each_ten(sqs, tmp_path):
    feed = sqs.feed(fifo=True)
    feed.send(numbered(60), MessageGroupId="pump")
    result = take(feed, tmp_path, 60, wait_time_seconds=1)
    assert (result.columns["n"], set(result.columns["_system.MessageGroupId"])) == (list(range(60)), {"pump"})
    assert (len(result.tables) < 6, sqs.counts(feed)) == (True, (0, 0))


@pytest.fixture
def strict_feed(sqs):
    """A message that is read twice goes to the dead-letter queue."""
    dead = f"arn:aws:sqs:us-east-1:123456789012:{sqs.feed().name}"
    return sqs.feed(RedrivePolicy=json.dumps({"deadLetterTargetArn": dead, "maxReceiveCount": 1}))


def test_a_queue_with_a_dead_letter_queue_is_not_looked_at_unless_that_may_be_ignored(strict_feed, tmp_path):
    strict_feed.send(numbered(1))
    with pytest.raises(InvalidConfig, match="ignore_delivery_limit"):
        take(strict_feed, tmp_path, 1, acknowledge=False)
    assert take(strict_feed, tmp_path, 1, acknowledge=False, ignore_delivery_limit=True).columns["n"] == [0]


def test_runs_that_stop_early_send_nothing_to_the_dead_letter_queue(strict_feed, tmp_path, intercept):
    def receive(arguments, send):
        with one_at_a_time:
            return send(arguments)

    def receive_and_stop(arguments, send):
        if not stopped:
            stopped.append(os.kill(os.getpid(), signal.SIGTERM))
            time.sleep(0.5)
        return send(arguments)

    one_at_a_time, stopped = threading.Lock(), []
    strict_feed.send(numbered(50))
    intercept("ReceiveMessage", receive)
    numbers = take(strict_feed, tmp_path, 33, receivers=8, max_batch_size=7).columns["n"]
    intercept("ReceiveMessage", receive_and_stop)
    numbers += take(strict_feed, tmp_path, None).columns["n"]
    assert sorted(numbers + rest_of(strict_feed, tmp_path, 7)) == list(range(50))


def test_a_missing_queue_is_not_found(sqs, tmp_path):
    feed = sqs.feed()
    with pytest.raises(SourceNotFound):
        drain(feed, tmp_path, queue_url=feed.settings["queue_url"] + "x")
