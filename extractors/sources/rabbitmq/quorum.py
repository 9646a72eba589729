"""Keeping clear of a quorum queue's delivery limit.

Such a queue drops a message that has come back too often. A copy starts its count again.
"""

import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from pika import spec
from pika.exceptions import ChannelClosedByBroker

from extractors.errors import AccessDenied, InvalidConfig, shown
from extractors.sources.rabbitmq.connection import FAULTS, apart
from extractors.sources.rabbitmq.envelope import Envelope
from extractors.sources.rabbitmq.queues import Traits

_MOST_CONFIRM_SECONDS = 20
_WAY_OUT = "If the queue has no limit, or has a dead-letter exchange, set ignore_delivery_limit: true in the job file."


def require_safe_returns(parameters: Any, queue: str, traits: Traits, acknowledges: bool) -> None:
    """Before anything is received, because only a message that has been received shows its count."""
    if traits.kind != "quorum":
        return
    risk = f"{shown(queue)} is a quorum queue, which drops a message that is given back too often"
    if not acknowledges:
        raise InvalidConfig(f"{risk}, and a preview or ACKNOWLEDGE=false gives back all that it reads. {_WAY_OUT}")
    if traits.delivery_limit == 0:
        raise InvalidConfig(
            f"{risk}. Its x-delivery-limit is 0, so all that a run has fetched and not written would be lost. "
            "To accept that, set ignore_delivery_limit: true in the job file."
        )
    if not _may_publish(parameters):
        raise AccessDenied(
            f"{risk}. A failed run prevents that by putting copies back, but the user in URL may not write to the "
            f"exchange amq.default. Allow that. {_WAY_OUT}"
        )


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

    with suppress(*FAULTS), apart(parameters) as connection:
        channel = connection.channel()
        channel._impl.confirm_delivery(on_answer)  # the blocking channel's own would wait for each in turn
        for envelope, body in messages.values():
            channel.basic_publish("", queue, body, envelope.for_a_copy())
        deadline = time.monotonic() + _MOST_CONFIRM_SECONDS
        while len(confirmed) < len(messages) and time.monotonic() < deadline:
            connection.process_data_events(0.01)
    return {key for number, key in enumerate(messages, 1) if confirmed.get(number)}


def _may_publish(parameters: Any) -> bool:
    try:
        with apart(parameters) as connection:
            channel = connection.channel()
            channel.confirm_delivery()
            channel.basic_publish("", "", b"")  # no queue has this name
    except FAULTS as error:
        return not isinstance(error, ChannelClosedByBroker)
    return True
