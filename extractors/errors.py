"""Every way a run can fail. A message says what is wrong, where, and which setting mends it."""

import difflib
from collections.abc import Iterable
from typing import ClassVar


class ExtractionError(Exception):
    """The root of the tree. Raise one of its subclasses."""

    code: ClassVar[str]
    exit_code: ClassVar[int]
    retryable: ClassVar[bool] = False


class MalformedInput(ExtractionError):
    """The data is damaged or is not in the stated format."""

    code, exit_code = "MALFORMED_INPUT", 64


class NoData(ExtractionError):
    """The input holds no rows."""

    code, exit_code = "NO_DATA", 65


class AmbiguousInput(ExtractionError):
    """The data can be read in more than one way, and a setting must decide."""

    code, exit_code = "AMBIGUOUS_INPUT", 66


class LimitExceeded(ExtractionError):
    """The input is past a documented limit."""

    code, exit_code = "LIMIT_EXCEEDED", 67


class SourceNotFound(ExtractionError):
    """The file, object, table or address does not exist."""

    code, exit_code = "SOURCE_NOT_FOUND", 68


class SourceUnavailable(ExtractionError):
    """The source cannot be reached at the moment."""

    code, exit_code, retryable = "SOURCE_UNAVAILABLE", 69, True


class RequestRejected(ExtractionError):
    """The source refused the request or query."""

    code, exit_code = "REQUEST_REJECTED", 70


class OutputFailed(ExtractionError):
    """The output could not be written or delivered."""

    code, exit_code, retryable = "OUTPUT_FAILED", 74, True


class AccessDenied(ExtractionError):
    """The credentials are missing, wrong or not allowed to do this."""

    code, exit_code = "ACCESS_DENIED", 77


class InvalidConfig(ExtractionError):
    """A setting is missing, unknown or wrong."""

    code, exit_code = "INVALID_CONFIG", 78


ERRORS: tuple[type[ExtractionError], ...] = tuple(ExtractionError.__subclasses__())


def shown(value: object, limit: int = 80) -> str:
    """A value from the data, quoted, shortened and safe to print on a terminal."""
    text = str(value)
    return repr(text if len(text) <= limit else text[:limit] + "...")


def listed(values: Iterable[object], limit: int = 12) -> str:
    items = list(values)
    more = f" and {len(items) - limit} more" if len(items) > limit else ""
    return ", ".join(shown(item) for item in items[:limit]) + more


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the known name nearest to `name`, or nothing."""
    by_folded = {candidate.casefold(): candidate for candidate in known}
    nearest = difflib.get_close_matches(name.casefold(), by_folded, n=1)
    return f" Did you mean {shown(by_folded[nearest[0]])}?" if nearest else ""
