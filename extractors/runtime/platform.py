"""Connecting to the ingest platform, and what its failures mean."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

import requests
import yaml
from nominal import exceptions
from nominal.config import NominalConfig
from nominal.core import NominalClient

from extractors.errors import (
    AccessDenied,
    ExtractionError,
    InvalidConfig,
    OutputFailed,
    RequestRejected,
    shown,
    suggestion,
)
from extractors.runtime.redaction import add_secret

DEFAULT_PROFILE = "default"
RETRY_PAUSES = (1.0, 2.0, 4.0, 8.0, 15.0, 30.0)

T = TypeVar("T")

_BY_EXCEPTION: dict[type[Exception], type[ExtractionError]] = {
    exceptions.NominalAuthenticationError: AccessDenied,
    exceptions.NominalPermissionDeniedError: AccessDenied,
    exceptions.NominalConfigError: InvalidConfig,
    exceptions.NominalNotFoundError: InvalidConfig,
    exceptions.NominalInvalidArgumentError: RequestRejected,
}
_BY_STATUS: dict[int, type[ExtractionError]] = {
    **dict.fromkeys((400, 405, 413, 415, 422), RequestRejected),
    401: AccessDenied,
    403: AccessDenied,
    404: InvalidConfig,
}


def client_of_profile(name: str, setting: str) -> NominalClient:
    """`setting` is how the user names a profile."""
    try:
        profiles = NominalConfig.from_yaml().profiles
    except FileNotFoundError:
        profiles = {}
    except (OSError, TypeError, AttributeError, yaml.YAMLError, exceptions.NominalConfigError):
        # Not chained, because the YAML parser quotes lines, and these hold tokens.
        raise InvalidConfig("The Nominal profiles in ~/.config/nominal/config.yml cannot be read.") from None
    if name not in profiles:
        raise InvalidConfig(
            f"There is no Nominal profile {shown(name)}.{suggestion(name, profiles)} "
            f"Add it with `nom config profile add`, or set {setting}."
        )
    add_secret(profiles[name].token)
    with calling_platform(f"use the profile {shown(name)}"):
        return NominalClient.from_profile(name)


@contextmanager
def calling_platform(action: str) -> Iterator[None]:
    """Turns the SDK's errors, of gRPC and REST alike, into ours."""
    try:
        yield
    except (exceptions.NominalError, requests.RequestException) as error:
        kind = _BY_EXCEPTION.get(type(error)) or _BY_STATUS.get(_status_of(error), OutputFailed)
        advice = " Check the platform's token, and what it may do." if kind is AccessDenied else ""
        if isinstance(error, exceptions.NominalMultipartUploadFailed):
            # Neither quoted nor chained, because the attempts' errors hold signed addresses.
            cause = error.exceptions[-1].__cause__ or error.exceptions[-1]
            reason = f"status {_status_of(cause)}" if _status_of(cause) else type(cause).__name__
            raise OutputFailed(
                f"Cannot {action}: sending a part to the platform's storage failed ({reason})."
            ) from None
        raise kind(f"Cannot {action}: {str(error).rstrip('.')}.{advice}") from error


def retrying(action: str, call: Callable[[], T], wait: Callable[[float], bool | None] = time.sleep) -> T:
    """The SDK's own retries last a few seconds, and leave out a gateway's 502 and 504. A true `wait` gives up."""
    pauses = iter(RETRY_PAUSES)
    while True:
        try:
            with calling_platform(action):
                return call()
        except OutputFailed:
            if (pause := next(pauses, None)) is None or wait(pause):
                raise


def _status_of(error: BaseException) -> int:
    return getattr(getattr(error, "response", None), "status_code", 0)
