"""Telling a record from the envelope around records, and an envelope from a failure that came with status 200."""

import re
from collections.abc import Mapping

from extractors.clients.api.document import Node, Steps
from extractors.clients.api.signs import ABOUT_PAGING, as_count, folded, kind_of
from extractors.table.epochs import is_number
from extractors.table.time_names import is_time_name

_HOLDS_RECORDS = re.compile(r"data|items|results?|records|rows|entries|values?|content|elements|hits|readings")
_COMPLAINT = re.compile(r"errors?|error(messages?|description)")
_ABOUT_THE_ANSWER = re.compile(r"ok|success|(request|trace)id|apiversion|took|limit|(per)?page(size)?|prev(ious)?")
_REMARK = re.compile(
    r"(status|response|result|error|user)?(messages?|msg)|details?|reason|notes?|notice|warnings?|info(rmation)?"
    r"|fault(string)?|errors?"
)
_BESIDE_A_REMARK = re.compile(
    r"(status|response|result|error|fault)?(code)?|type|title|instance|description|(documentation|docs?|help)(url)?"
    r"|moreinfo|retryafter|ok|success|(request|trace|correlation)id|apiversion"
)
_TROUBLE = re.compile(
    r"(?i)(rate|usage|request).?limit|limit (is |was )?(exceeded|reached)|quota|throttl|too many|try (again|later)"
    r"|unauthori|forbidden|denied|expired|unavailable|timed.?out|maintenance|(server|internal) error"
    r"|(invalid|missing) (api.?|access.?)?(key|token|credentials)"
)
_NOTHING_FOUND = re.compile(r"(?i)no (?!.*\b(quota|left|remaining|try)\b)")
_GOOD, _BAD = ("ok", "success", "200", "0", ""), ("error", "fail", "failed")
_SIGNS_OF_A_PART = ("timed_out", "incomplete_results", "_shards.failed")


def holds_records(path: Steps) -> bool:
    """By its name."""
    return bool(path and _HOLDS_RECORDS.fullmatch(folded(path[-1])))


def own_values(document: Node, path: Steps) -> list[Node]:
    """The members beside `path` that an envelope would not have."""
    return [member for key, member in document.members.items() if (key,) != path[:1] and not _wraps(key, member)]


def complaints(document: Node, path: Steps) -> int:
    """In how many ways the members beside `path` speak of a failure."""
    said = {folded(key): member for key, member in document.members.items() if (key,) != path}
    statuses = [said[key].scalar for key in ("status", "statuscode") if key in said]
    return (
        any(not member.is_empty for key, member in said.items() if _COMPLAINT.fullmatch(key))
        + any(said[key].scalar is False for key in ("ok", "success") if key in said)
        + any(str(status).lower() in _BAD or as_count(status) in (429, *range(500, 600)) for status in statuses)
    )


def is_notice(fields: Mapping[str, str]) -> bool:
    """Whether the filled fields of a would-be record, by their dotted names, only say something about the request."""
    last = [folded(name.rpartition(".")[2]) for name in fields]
    said = (name for name, text in zip(last, fields.values(), strict=True) if not is_number(text))  # not a count
    remarks = list(filter(_REMARK.fullmatch, said))
    return bool(remarks) and all(name in remarks or (name and _BESIDE_A_REMARK.fullmatch(name)) for name in last)


def remarks(document: Node) -> set[str]:
    """What the answer says in words, unless that is only that all is well."""
    said = (member.scalar for key, member in document.members.items() if _REMARK.fullmatch(folded(key)))
    return {text for text in said if isinstance(text, str) and text.lower() not in _GOOD}


def speaks_of_trouble(remark: str) -> bool:
    """Beside no records, "no expired permits found" is an answer, and "rate limit reached" is not."""
    return _TROUBLE.search(remark) is not None and not _NOTHING_FOUND.match(remark)


def sign_of_a_part(document: Node) -> str | None:
    """Where a search says that it gave up before it had found everything."""
    return next((path for path in _SIGNS_OF_A_PART if (node := document.at(path)) and node.scalar), None)


def _wraps(key: str, member: Node) -> bool:
    name = folded(key)
    if name in ("status", "statuscode", "code", "message", "offset"):  # a reading may have these too
        return str(member.scalar).lower() in _GOOD
    patterns = (_ABOUT_THE_ANSWER, ABOUT_PAGING, _COMPLAINT)
    return is_time_name(key) or kind_of(name) is not None or any(pattern.fullmatch(name) for pattern in patterns)
