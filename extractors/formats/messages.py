"""The payloads of many messages, joined for the JSON and CSV readers, with each row traced back to its message."""

import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from extractors import limits
from extractors.formats.blocks import LF, Block, Locator
from extractors.formats.delimited import reader as delimited
from extractors.formats.delimited.dialect import Dialect, Layout
from extractors.formats.delimited.quotes import find_quotes
from extractors.formats.heading import Heading
from extractors.formats.json import records
from extractors.formats.json.structure import CLOSE_OBJECT, OPEN_OBJECT, count_objects, syntax_error
from extractors.table import arrays
from extractors.table.arrays import Ints
from extractors.table.batch import Batch
from extractors.table.names import unique_names

Payloads = Sequence[bytes | None]
"""None is a tombstone, which gives a row with no values."""

_NAME = "The message"
_MARK = b"\xef\xbb\xbf"
_WHITESPACE = b" \t\r\n"
_LINE_BREAK = re.compile(rb"\r\n?|\n")
_NUMBER = re.compile(r"[-+]?[0-9]*[.,]?[0-9]+")


class Bad(NamedTuple):
    message: int
    reason: str
    raw: str | None = None
    """Where just one line of the message is bad."""


@dataclass
class Reading:
    batch: Batch
    owners: Ints
    """The index of each row's message."""
    bad: list[Bad] = field(default_factory=list)


def as_list(values: "list[Any] | pa.Array") -> list[Any]:
    return values if isinstance(values, list) else cast(list[Any], values.to_pylist())


def read_text(payloads: Payloads) -> Reading:
    bad = {index: Bad(index, fault) for index, payload in enumerate(payloads) if payload and (fault := _fault(payload))}
    owners = [index for index in range(len(payloads)) if index not in bad]
    lines = [None if (payload := payloads[index]) is None else payload.decode() for index in owners]
    return Reading(Batch({"line": arrays.strings(lines)}, len(lines)), np.array(owners, np.int64), list(bad.values()))


def read_json(payloads: "list[bytes | None] | pa.Array", split_arrays: bool, bare_values: bool) -> Reading:
    if batch := _one_object_each(payloads):
        return Reading(batch, np.arange(len(payloads)))
    given = as_list(payloads)
    objects = [b"{}" if payload is None else payload.strip(_WHITESPACE) for payload in given]
    if objects != given and (batch := _one_object_each(objects)):
        return Reading(batch, np.arange(len(objects)))
    pieces, indexes, bad, empty = [], [], [], 0
    for index, payload in enumerate(objects):
        text = payload.removeprefix(_MARK)
        fault = _fault(text) or ((problem := syntax_error(text)) and f"it is not valid JSON ({problem})")
        items = text[1:-1].strip(_WHITESPACE) if text[:1] == b"[" else None
        if fault:
            pass
        elif items is None:
            if text[0] != OPEN_OBJECT and not bare_values:
                fault = "it is neither an object nor an array; DATA_FORMAT=text would keep it"
        elif not split_arrays:
            text = b'{"data":%b}' % text
        elif not items:
            empty += 1
            continue
        elif items[0] == OPEN_OBJECT:
            text, fault = (
                items,
                "its array mixes objects and other values" if count_objects(items, in_list=True) is None else None,
            )
        if fault:
            bad.append(Bad(index, fault))
        else:
            pieces.append(text)
            indexes.append(index)
    if not pieces:
        reading = Reading(Batch({}, 0), np.empty(0, np.int64))
    else:  # each piece is valid by now, so none can run into the next
        first_byte = OPEN_OBJECT if all(piece[0] == OPEN_OBJECT for piece in pieces) else 0
        block = _Joined.of(pieces, indexes, b",")
        reading = block.traced(records.parse(block, in_list=True, first_byte=first_byte))
    reading.bad += bad
    reading.batch.counts += Counter({"empty arrays": empty})
    return reading


def _one_object_each(payloads: "list[Any] | pa.Array") -> Batch | None:
    """The usual case, with no check of each message in Python."""
    if isinstance(payloads, list):
        try:
            data = b"\n".join([*payloads, b""])
        except TypeError:  # a tombstone
            return None
    else:
        nothing, line_break = arrays.strings(["", "\n"]).view(pa.binary())
        data = arrays.text_bytes(pc.binary_join_element_wise(payloads, nothing, line_break))[1].tobytes()
    values = np.frombuffer(data, np.uint8)
    ends = np.flatnonzero(values == LF)
    if len(ends) != len(payloads) or _fault(data):
        return None
    # `}`, a line break and `{` are valid only between two objects, so a message that is cut short cannot borrow
    # from the next. One that holds two objects gives too many rows.
    if (
        data[0] != OPEN_OBJECT
        or (values[ends[:-1] + 1] != OPEN_OBJECT).any()
        or (values[ends - 1] != CLOSE_OBJECT).any()
    ):
        return None
    batch = records.parse(Block(_NAME, data), in_list=False)
    return batch if batch.rows == len(payloads) and not batch.rejects else None


def read_csv(payloads: Payloads, delimiter: str, names: Sequence[str]) -> Iterator[Reading]:
    """Each message starts with its header line, unless `names` are given. Neighbours with one header are joined."""
    dialect = Dialect(delimiter)
    bad: list[Bad] = []
    split: list[tuple[bytes | None, bytes, int]] = []
    for index, payload in enumerate(payloads):
        if payload is None:
            split.append((None, b"", index))
            continue
        text = payload.removeprefix(_MARK).strip(b"\r\n")
        header, *body = (b"", text) if names else _LINE_BREAK.split(text, 1)
        if fault := _fault(text) or (not body and "it has no line after its header; set csv_columns if it has none"):
            bad.append(Bad(index, fault))
        else:
            split.append((header, body[0], index))
    for shared_header, group in itertools.groupby(split, lambda item: item[0]):
        _, bodies, indexes = (list(items) for items in zip(*group, strict=True))
        if shared_header is None:
            yield Reading(Batch({}, len(indexes)), np.array(indexes, np.int64))
            continue
        cells = list(names) or dialect.split(shared_header.decode())
        if not names and any(map(_NUMBER.fullmatch, cells)):
            bad += [
                Bad(index, "its first line is not a header; set csv_columns to name its cells") for index in indexes
            ]
        else:
            yield _csv_rows(bodies, indexes, dialect, cells)
    if bad:
        yield Reading(Batch({}, 0), np.empty(0, np.int64), bad)


def _csv_rows(bodies: list[bytes], indexes: list[int], dialect: Dialect, names: list[str]) -> Reading:
    block, bad, gap = _Joined.of(bodies, indexes, b"\n"), [], ord(dialect.delimiter)
    quotes = find_quotes(block.data, gap)
    if len(quotes.broken) or (block.owners(quotes.opens) != block.owners(quotes.closes)).any():
        closed = [b'"' not in body or not len(find_quotes(body + b"\n", gap).broken) for body in bodies]
        bad = [Bad(index, "a quoted field is not closed") for index, ok in zip(indexes, closed, strict=True) if not ok]
        indexes = list(itertools.compress(indexes, closed))
        if not indexes:
            return Reading(Batch({}, 0), np.empty(0, np.int64), bad)
        block = _Joined.of(list(itertools.compress(bodies, closed)), indexes, b"\n")
    block.data += b"\n"  # or the last line could be taken for one that was cut
    heading = Heading(unique_names(names), {}, 0, 1, len(names), (tuple(names),), None, len(names))
    layout = Layout(dialect, heading, 0, 1, frozenset(), 0, hash_starts_data=True, is_table=True)
    reading = block.traced(delimited.parse(block, layout))
    silent = set(indexes).difference(reading.owners.tolist(), (line.message for line in reading.bad))
    reading.bad += bad + [Bad(index, "it holds no row") for index in silent]
    return reading


def _fault(payload: bytes) -> str | None:
    if not payload:
        return "it is empty"
    if len(payload) > limits.RECORD_BYTES:
        return f"it is larger than {limits.RECORD_BYTES // limits.MIB} MiB"
    try:
        payload.isascii() or payload.decode()
    except UnicodeDecodeError:
        return "it is not UTF-8 text"
    return None


class _Joined(Block):
    """A block in which a position is the index of a message."""

    _starts: Ints
    _indexes: Ints

    @classmethod
    def of(cls, pieces: list[bytes], indexes: list[int], separator: bytes) -> "_Joined":
        block = cls(_NAME, separator.join(pieces))
        sizes = np.fromiter(map(len, pieces), np.int64, len(pieces)) + len(separator)
        block._starts, block._indexes = np.cumsum(sizes) - sizes, np.array(indexes, np.int64)
        return block

    def owners(self, offsets: Ints) -> Ints:
        return self._indexes[np.searchsorted(self._starts, offsets, side="right") - 1]

    def position(self, offset: int) -> str:
        return str(self.owners(np.array([offset]))[0])

    def traced(self, batch: Batch) -> Reading:
        starts, _ = cast(Locator, batch.locate).find_spans()
        bad = [Bad(int(reject.position), reject.reason, reject.raw) for reject in batch.rejects]
        return Reading(batch, self.owners(starts), bad)
