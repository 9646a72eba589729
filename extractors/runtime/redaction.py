"""Keeping secrets out of messages, log lines and tracebacks, by value."""

import functools
import json
import logging
import re
import threading
import traceback
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote, quote_plus, unquote

from pydantic import BaseModel, SecretStr

from extractors.errors import ExtractionError

MASK = "***"
_SHORT = 8  # a short secret is masked only as a whole word, or it would mangle every message
_URL_PASSWORD = re.compile(r"[a-zA-Z][\w+.-]*://[^/:\s]*:(\S+)@")
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")

_lock = threading.Lock()
_spellings: set[str] = set()
_pattern: re.Pattern[str] | None = None


def add_secret(value: str | None) -> None:
    """From now on this value is masked, also where it is URL-encoded or escaped."""
    global _pattern
    if not value or not value.strip():
        return
    forms = {value, value.strip(), unquote(value)}
    forms |= {
        spelled
        for form in forms
        for spelled in (quote(form), quote(form, safe=""), quote_plus(form), json.dumps(form)[1:-1], repr(form)[1:-1])
    }
    with _lock:
        _scrub_log_records()
        _spellings.update(form for form in forms if form.strip())
        longest_first = sorted(_spellings, key=len, reverse=True)
        _pattern = re.compile(
            "|".join(re.escape(s) if len(s) >= _SHORT else rf"(?<!\w){re.escape(s)}(?!\w)" for s in longest_first)
        )


def add_secrets_in(value: Any) -> None:
    """Adds each `SecretStr`, and each password in a URL, found anywhere in some settings."""
    if isinstance(value, SecretStr):
        add_secret(value.get_secret_value())
        add_secrets_in(value.get_secret_value())
    elif isinstance(value, str):
        for password in _URL_PASSWORD.findall(value):
            add_secret(password)
    elif isinstance(value, BaseModel):
        add_secrets_in([item for _, item in value])
    elif isinstance(value, Mapping):
        add_secrets_in(list(value.values()))
    elif isinstance(value, list | tuple):
        for item in value:
            add_secrets_in(item)


def forget_secrets() -> None:
    global _pattern
    with _lock:
        _spellings.clear()
        _pattern = None


def scrub(text: str) -> str:
    """Text with no secret in it, and no control character that a terminal would obey."""
    masked = _pattern.sub(MASK, text) if _pattern else text
    return _CONTROL.sub(lambda found: repr(found[0])[1:-1], masked)


def scrubbed_error(error: Exception) -> Exception:
    """A stand-in for `error` that is safe to print: its causes are kept only as scrubbed text."""
    history = scrub("".join(traceback.format_exception(error)).rstrip())
    if isinstance(error, ExtractionError):
        kind = next(base for base in type(error).__mro__ if ExtractionError in base.__bases__)
        safe: Exception = kind(scrub(str(error)))
    else:
        safe = RuntimeError(scrub(f"{type(error).__name__}: {error}"))
    safe.__cause__ = History(f"\n{history}")
    return safe


class History(Exception):
    """The scrubbed traceback of the original error."""


@functools.cache
def _scrub_log_records() -> None:
    # At the factory, because a filter would miss the loggers of libraries and the handlers that users add.
    make_record = logging.getLogRecordFactory()

    def scrubbed_record(*args: Any, **kwargs: Any) -> logging.LogRecord:
        record = make_record(*args, **kwargs)
        try:
            message = record.getMessage()
        except (TypeError, ValueError):  # a library's broken format string must not become our crash
            message = f"{record.msg} {record.args}"
        record.msg, record.args = scrub(message), None
        if record.exc_info:
            record.exc_text = scrub("".join(traceback.format_exception(*record.exc_info)).rstrip())
            record.exc_info = None
        return record

    logging.setLogRecordFactory(scrubbed_record)
