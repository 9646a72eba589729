"""What a queue is like. AMQP has no request for that, but the broker says so when it refuses one that does not fit."""

import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from pika import spec
from pika.exceptions import ChannelClosedByBroker, ConnectionClosedByBroker

from extractors.sources.rabbitmq.connection import apart

_DEFAULT_DELIVERY_LIMIT = 20
_MOST_GUESSES = 24
_NEVER_VALID = {"x-queue-leader-locator": "none"}  # so that a queue which has just gone is not made anew
_DIFFERENCE = re.compile(
    r"inequivalent arg '([\w-]+)' .*?(?: but current is (?:the value )?'(.*?)'(?: of type '(\w+)')?|\.\.\.)", re.DOTALL
)
_FLAGS = {"durable": False, "auto_delete": True}
"""What each is if it differs, which holds even where a long name crowds the value out of the answer."""


@dataclass(frozen=True)
class Traits:
    kind: str | None
    """None if the broker did not say."""
    auto_delete: bool
    delivery_limit: int
    """Of a quorum queue. A policy may set another, which no client can see. Negative for none."""


def traits_of(parameters: Any, queue: str) -> Traits:
    declared: dict[str, Any] = {}
    try:
        with apart(parameters) as connection:
            declared = _declaration(connection, queue)
            kind = "classic" if "auto_delete" in declared else declared.get("x-queue-type") or _kind(connection, queue)
    except ConnectionClosedByBroker as error:
        if error.reply_code != spec.INTERNAL_ERROR:
            raise
        kind = "quorum"  # it cannot shorten an answer that is not ASCII, and this kind takes the most care
    return Traits(kind, "auto_delete" in declared, declared.get("x-delivery-limit", _DEFAULT_DELIVERY_LIMIT))


def _declaration(connection: Any, queue: str) -> dict[str, Any]:
    """Where it differs from a plain quorum queue's. Nothing, for a user who may not configure the queue."""
    found: dict[str, Any] = {}
    for _ in range(_MOST_GUESSES):
        arguments = {"x-queue-type": "quorum", "durable": True} | found | _NEVER_VALID
        refusal = ""
        try:
            connection.channel().queue_declare(queue, durable=arguments.pop("durable"), arguments=arguments)
        except ChannelClosedByBroker as error:
            refusal = error.reply_text
        if not (difference := _DIFFERENCE.fullmatch(refusal.removeprefix("PRECONDITION_FAILED - "))):
            break
        name, text, kind = difference.groups()
        if name in found or name in _NEVER_VALID or (text is None and name not in _FLAGS):
            break
        found[name] = _FLAGS.get(name, text)
        if kind == "bool":
            found[name] = text == "true"
        elif kind != "longstr" and name not in _FLAGS:
            with suppress(ValueError):
                found[name] = int(text)
        if name in ("auto_delete", "x-queue-type", "x-delivery-limit"):  # they are compared in this order
            break
    return found


def _kind(connection: Any, queue: str) -> str | None:
    """The broker names it when it refuses an argument that is meant for another."""
    try:
        channel = connection.channel()
        channel.basic_qos(prefetch_count=1)
        channel.basic_consume(queue, lambda *_: None, arguments={"x-stream-offset": "next"})
    except ChannelClosedByBroker as refusal:
        if refusal.reply_text.endswith("rabbit_classic_queue"):
            return "classic"
        if refusal.reply_text.endswith(("rabbit_quorum_queue", "...")):  # a long name may crowd it out
            return "quorum"
    return None
