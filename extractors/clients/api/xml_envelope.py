"""What lies around the records of an XML answer, as the document that a JSON answer would have had."""

import re
from collections.abc import Collection
from typing import Any, NamedTuple

import msgspec
from lxml import etree

from extractors.clients.api.document import Node, Steps
from extractors.formats.xml.choice import local_name

_MARK = "_records_"
_DEEPEST = 20


class XmlEnvelope(NamedTuple):
    root: str
    document: Node
    path: Steps | None
    """Where the records were, under the root. None if there are none."""


def xml_envelope(content: bytes, record_tags: Collection[str]) -> XmlEnvelope | None:
    """The records are cut out unread. None if what is left is not a document."""
    tag = rb"(?:[\w.-]+:)?(?:%b)" % b"|".join(re.escape(name.encode()) for name in record_tags)
    if record_tags and (first := re.search(rb"<%b[\s/>]" % tag, content)):
        last = re.compile(rb"(?s).*<(?:/%b\s*|%b(?:\s[^<>]*)?/)>" % (tag, tag)).match(content, first.start())
        content = b"%b<%b/>%b" % (content[: first.start()], _MARK.encode(), content[last.end() :] if last else b"")
    try:
        root = etree.fromstring(content.strip(), etree.XMLParser(resolve_entities=False, no_network=True))
    except etree.XMLSyntaxError:
        return None
    path = None
    for mark in root.iter(f"{{*}}{_MARK}"):
        path = (*[local_name(parent.tag) for parent in mark.iterancestors()][-2::-1], _MARK)
    return XmlEnvelope(local_name(root.tag), Node(msgspec.json.encode(_members(root, _DEEPEST))), path)


def _members(element: Any, depth: int) -> dict[str, Any]:
    members: dict[str, Any] = {local_name(name): _scalar(text) for name, text in element.items()}
    for child in element.iterchildren("*") if depth else ():
        name, text = local_name(child.tag), (child.text or "").strip()
        value = _scalar(text) if text else _members(child, depth - 1) or None
        if name == "link" and isinstance(value, dict):  # Atom's, which are told apart by their `rel`
            members[name] = [*earlier, value] if isinstance(earlier := members.get(name), list) else [value]
        elif name != _MARK:
            members[name] = value
    return members


def _scalar(text: str) -> str | bool:
    return {"true": True, "false": False}.get(text, text)
