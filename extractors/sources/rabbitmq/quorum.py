"""Keeping clear of a quorum queue's delivery limit.

Such a queue drops a message that has come back too often, 20 times by default, and AMQP shows neither the limit nor
whether a dead-letter exchange would catch the message. A copy starts its count again.
"""

import copy
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from pika import spec
from pika.exceptions import ChannelClosedByBroker

from extractors.errors import AccessDenied, InvalidConfig, shown
from extractors.sources.rabbitmq.connection import FAULTS, connect
from extractors.sources.rabbitmq.envelope import Envelope

_MOST_BLOCKED_SECONDS = 3
_MOST_CONFIRM_SECONDS = 20
_WAY_OUT = "If the queue has no limit, or has a dead-letter exchange, set ignore_delivery_limit: true in the job file."


def require_safe_returns(parameters: Any, queue: str, acknowledges: bool) -> None:
    """Before anything is received, because only a message that has been received shows its count."""
    if acknowledges and _may_publish(parameters):
        return
    if not _type_of(parameters, queue).endswith(("rabbit_quorum_queue", "...")):  # a long name may crowd it out
        return
    risk = f"{shown(queue)} is a quorum queue, which drops a message that is given back too often"
    if acknowledges:
        raise AccessDenied(
            f"{risk}. A failed run prevents that by putting copies back, but the user in URL may not write to the "
            f"exchange amq.default. Allow that. {_WAY_OUT}"
        )
    raise InvalidConfig(f"{risk}, and a preview or ACKNOWLEDGE=false gives back all that it reads. {_WAY_OUT}")


def is_classic(parameters: Any, queue: str) -> bool:
    """Then it counts no returns, and a count on a message is its publisher's."""
    return _type_of(parameters, queue).endswith("rabbit_classic_queue")


def put_copies(parameters: Any, queue: str, messages: Mapping[int, tuple[Envelope, bytes]]) -> set[int]:
    """The keys of those that the queue now holds durably. A full one refuses, which a transaction would not show."""
    confirmed: dict[int, bool] = {}
    answered_up_to = 0

    def on_answer(frame: Any) -> None:
        nonlocal answered_up_to
        answer = frame.method
        for number in range(answered_up_to + 1 if answer.multiple else answer.delivery_tag, answer.delivery_tag + 1):
            confirmed.setdefault(number, isinstance(answer, spec.Basic.Ack))
        answered_up_to = answer.delivery_tag if answer.multiple else answered_up_to

    with suppress(*FAULTS), _apart(parameters) as channel:
        channel._impl.confirm_delivery(on_answer)  # the blocking channel's own would wait for each in turn
        for envelope, body in messages.values():
            channel.basic_publish("", queue, body, envelope.for_a_copy())
        deadline = time.monotonic() + _MOST_CONFIRM_SECONDS
        while len(confirmed) < len(messages) and time.monotonic() < deadline:
            channel.connection.process_data_events(0.01)
    return {key for number, key in enumerate(messages, 1) if confirmed.get(number)}


def _may_publish(parameters: Any) -> bool:
    try:
        with _apart(parameters) as channel:
            channel.confirm_delivery()
            channel.basic_publish("", "", b"")  # no queue has this name
    except FAULTS as error:
        return not isinstance(error, ChannelClosedByBroker)
    return True


@contextmanager
def _apart(parameters: Any) -> Iterator[Any]:
    """A channel on another connection than the reader's.

    A broker that is short of memory stops reading from one that publishes, and pika raises a refusal on any channel
    again in that connection's next wait.
    """
    own = copy.copy(parameters)
    own.blocked_connection_timeout = _MOST_BLOCKED_SECONDS
    with connect(own, lambda _: None) as connection:
        yield connection.channel()


def _type_of(parameters: Any, queue: str) -> str:
    """A text that ends in it. The broker names a type only when it refuses an argument that is meant for another."""
    try:
        with _apart(parameters) as channel:
            channel.basic_qos(prefetch_count=1)
            channel.basic_consume(queue, lambda *_: None, arguments={"x-stream-offset": "next"})
    except ChannelClosedByBroker as refusal:
        return str(refusal.reply_text)
    return ""
