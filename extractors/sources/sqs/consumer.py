"""Reading an SQS queue with several polls in flight."""

import re
import threading
import time
from collections import deque
from collections.abc import Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from extractors.errors import ExtractionError, InvalidConfig, SourceUnavailable, shown
from extractors.runtime.aws import Aws, aws_errors
from extractors.runtime.run import Run
from extractors.runtime.streaming.background import Every
from extractors.runtime.streaming.consumer import Consumer, StreamEnded
from extractors.runtime.streaming.messages import Message, readable
from extractors.sources.sqs.settings import SqsSettings

_ENTRIES_PER_CALL = 10
_MOST_HELD = 100_000  # SQS stops answering at about 120,000 messages in flight
_ENTRY_ATTEMPTS = 3
_HOST_REGION = re.compile(r"https?://(?:[\w-]+\.)?(?:sqs(?:-fips)?\.)?([a-z]{2}(?:-[a-z]+)+-\d+)\.")


@dataclass(slots=True)
class _Lease:
    handle: str
    since: float


class SqsConsumer(Consumer):
    """A receipt is a message's id, because its handle changes if SQS sends it again."""

    most_held_seconds = 3 * 3600  # no renewal may reach past twelve hours from the receipt

    def __init__(self, settings: SqsSettings, run: Run) -> None:
        self._settings, self._run = settings, run
        self._queue = f"the queue {shown(settings.queue_url, 200)}"
        if not settings.queue_url.startswith(("https://", "http://")):
            raise InvalidConfig("QUEUE_URL is not an address such as https://sqs.us-east-1.amazonaws.com/123/orders.")
        region = _HOST_REGION.match(settings.queue_url)
        aws = Aws(settings, run, default_region=region[1] if region else None)
        self._client = aws.client("sqs", max_pool_connections=3 * settings.receivers)
        self.has_window = settings.queue_url.endswith(".fifo")  # a group sends no more while some of it is held
        self._receivers = ThreadPoolExecutor(settings.receivers)
        self._callers = ThreadPoolExecutor(settings.receivers)
        self._polls: dict[Future[list[Message]], int] = {}
        """Each with the number of messages that it asks for."""
        self._ready: deque[Message] = deque()
        self._leases: dict[str, _Lease] = {}
        self._changing = threading.Lock()  # so that a renewal cannot undo a release
        self._flowing = self._draining = self._counts_reads = False
        self._waiting = 0
        self._renewals = Every(settings.visibility_timeout / 6, self._renew)

    def open(self) -> None:
        names = ["ApproximateNumberOfMessages", "RedrivePolicy"]
        found = self._call("get_queue_attributes", AttributeNames=names)["Attributes"]
        self._waiting, self._counts_reads = int(found[names[0]]), bool(found.get(names[1]))
        if self.has_window and not self._run.acknowledges:
            self._run.note("A FIFO queue shows only the first messages of each group until they are deleted.")

    def describe(self) -> str:
        return f"{self._queue} holds about {self._waiting:,} messages."

    def receive(self, most: int, seconds: float) -> Sequence[Message]:
        settings = self._settings
        if self._counts_reads and not (self._run.acknowledges or settings.ignore_delivery_limit):
            raise InvalidConfig(
                f"A preview or ACKNOWLEDGE=false would not leave {self._queue} as it was: SQS moves a message that is "
                "read too often to its dead-letter queue. To read it anyway, set ignore_delivery_limit: true in the "
                "job file."
            )
        if self._draining and not self._ready:
            raise StreamEnded("The run has ended.")
        self.wants_delivery = len(self._leases) >= _MOST_HELD
        if self.wants_delivery and not self._run.acknowledges:
            self._run.note(f"With ACKNOWLEDGE=false a run reads about {_MOST_HELD:,} messages at most.")
        if not self._ready:
            # Each receive counts towards a dead-letter queue, so no more is asked for than is wanted.
            while len(self._polls) < (settings.receivers if self._flowing else 1) and not self.wants_delivery:
                if (count := min(most - sum(self._polls.values()), settings.max_messages_per_poll)) < 1:
                    break
                self._polls[self._receivers.submit(self._poll, count)] = count
            done = wait(self._polls, seconds, FIRST_COMPLETED).done
            for poll in [poll for poll in self._polls if poll in done]:
                del self._polls[poll]
                self._ready += (messages := poll.result())
                self._flowing, self._waiting = bool(messages), 0
            if not self._ready and ((not self._polls and not settings.wait_time_seconds) or self.wants_delivery):
                self._run.stop.wait(seconds)
        self.busy = self._waiting > 0  # messages are known to be there, and no poll has answered yet
        return [self._ready.popleft() for _ in range(min(most, len(self._ready)))]

    def drain(self) -> bool:
        self._await_polls()
        self._draining = True
        return True

    def acknowledge(self, receipts: Sequence[str]) -> None:
        self._change("delete_message_batch", receipts, {}, ends_lease=True)

    def release(self, receipts: Sequence[str]) -> None:
        self._await_polls()  # or one of them would take the messages straight back
        self._change("change_message_visibility_batch", receipts, {"VisibilityTimeout": 0}, ends_lease=True)

    def close(self) -> None:
        try:
            with suppress(ExtractionError):  # they come back by themselves, later
                self._await_polls()
                self.release([message.receipt for message in self._ready])
        finally:
            self._renewals.stop()
            self._receivers.shutdown()
            self._callers.shutdown()
            self._client.close()

    def _await_polls(self) -> None:
        polls, self._polls = self._polls, {}
        for poll in polls:
            with suppress(ExtractionError):
                self._ready += poll.result()

    def _poll(self, most: int) -> list[Message]:
        settings, asked = self._settings, time.monotonic()
        wanted = settings.message_system_attribute_names
        answer = self._call(
            "receive_message",
            MaxNumberOfMessages=most,
            WaitTimeSeconds=min(settings.wait_time_seconds, max(int(settings.idle_seconds or 20), 1)),
            VisibilityTimeout=settings.visibility_timeout,
            MessageAttributeNames=list(settings.message_attribute_names),
            MessageSystemAttributeNames=list(dict.fromkeys([*wanted, "SentTimestamp"])),
        )
        messages = []
        for found in answer.get("Messages", ()):
            lease = _Lease(found["ReceiptHandle"], asked)
            if (known := self._leases.setdefault(found["MessageId"], lease)) is lease:
                messages.append(_message(found, wanted))
            else:
                known.handle = lease.handle
        return messages

    def _renew(self) -> None:
        timeout, now = self._settings.visibility_timeout, time.monotonic()
        due = {name: lease for name, lease in self._leases.copy().items() if now - lease.since > timeout / 3}
        self._change("change_message_visibility_batch", list(due), {"VisibilityTimeout": timeout}, ends_lease=False)
        for lease in due.values():
            lease.since = now

    def _change(self, operation: str, ids: Sequence[str], extra: dict[str, int], ends_lease: bool) -> None:
        def change(some: Sequence[str]) -> None:
            for attempt in range(_ENTRY_ATTEMPTS):
                time.sleep(0.1 * attempt)
                entries = [
                    {"Id": str(index), "ReceiptHandle": self._leases[name].handle, **extra}
                    for index, name in enumerate(some)
                ]
                failed = {
                    some[int(entry["Id"])]: entry for entry in self._call(operation, Entries=entries).get("Failed", ())
                }
                again = [name for name, entry in failed.items() if not entry["SenderFault"]]
                for code in {entry["Code"] for entry in failed.values() if entry["SenderFault"]}:
                    self._run.note(f"SQS refused {operation} for some messages ({shown(code)}). They may come again.")
                for name in set(some).difference(again) if ends_lease else ():
                    del self._leases[name]
                if not (some := again):
                    return
            raise SourceUnavailable(f"{operation} keeps failing for {self._queue}: {shown(failed[some[0]]['Code'])}.")

        with self._changing:
            held = [name for name in dict.fromkeys(ids) if name in self._leases]
            starts = range(0, len(held), _ENTRIES_PER_CALL)
            calls = [self._callers.submit(change, held[start : start + _ENTRIES_PER_CALL]) for start in starts]
            try:
                for call in calls:
                    call.result()
            finally:
                wait([call for call in calls if not call.cancel()])

    def _call(self, operation: str, **arguments: Any) -> Any:
        with aws_errors(self._queue):
            return getattr(self._client, operation)(QueueUrl=self._settings.queue_url, **arguments)


def _message(found: dict[str, Any], wanted: Sequence[str]) -> Message:
    system = found.get("Attributes", {})
    metadata = {
        "_message_id": found["MessageId"],
        "_attributes": {
            name: value["StringValue"] if "StringValue" in value else readable(value.get("BinaryValue"))
            for name, value in found.get("MessageAttributes", {}).items()
        },
        "_system": {name: value for name, value in system.items() if name in wanted or "All" in wanted},
    }
    return Message(found["Body"].encode(), found["MessageId"], int(system.get("SentTimestamp", 0)) * 10**6, metadata)
