"""The fast paths: a run of records that all have the shape of the first, or that have few shapes among them."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from extractors.formats.markup import with_entities_read
from extractors.formats.template import find_values
from extractors.formats.xml.shapes import Shape, shape_of
from extractors.table import arrays
from extractors.table.arrays import Bytes, Ints
from extractors.table.batch import Column, Written

Spans = tuple[Ints, Ints]

_FIRST_RECORD_BYTES = 1 << 18
_FREE_SHAPES = 16
_RECORDS_PER_SHAPE = 8
_MOST_CELLS = 1 << 22
_OPEN, _CLOSE, _SLASH = b"<>/"


@dataclass(frozen=True)
class Run:
    data: bytes
    """Whole records, each with the space after it."""
    tag: bytes
    records: Spans
    values: dict[str, Spans]
    always: set[str]
    unused: list[Spans]
    """Values that are no data, such as namespaces, but that must be valid too."""

    def columns(self) -> dict[str, Column] | None:
        """None where a value needs the exact path."""
        if any(with_entities_read(arrays.slices(self.data, *spans)) is None for spans in self.unused):
            return None
        columns: dict[str, Column] = {}
        filled = np.zeros(len(self.records[0]), np.bool_)
        for name, spans in self.values.items():
            if (text := with_entities_read(arrays.slices(self.data, *spans))) is None:
                return None
            if len(data := arrays.text_bytes(text)[1]) and data.min() == ord(" "):
                text = pc.ascii_trim(text, " ")
            offsets = arrays.text_bytes(text)[0]
            filled |= (has_value := offsets[1:] > offsets[:-1])
            if offsets[-1] or name in self.always:
                columns[name] = Written(arrays.nullify(text, ~has_value))
        return columns if filled.all() else None


def find_run(window: bytes, parent_tag: bytes, least_bytes: int) -> Run | None:
    """`window` starts with a record."""
    first = shape_of(window[:_FIRST_RECORD_BYTES])
    if first is None:
        return None
    # A trial on the start of the window spares most of the work where records vary.
    starts_uniform = _uniform_run(window[: 2 * least_bytes], first) is not None
    run = _uniform_run(window, first) if starts_uniform else None
    if run is None:
        siblings = window.partition(b"</%b>" % parent_tag)[0]
        if starts_uniform and len(siblings) < len(window):
            run = _uniform_run(siblings, first)
        if run is None and len(siblings) >= least_bytes:
            run = _varied_run(siblings, first)
    return run if run and len(run.data) >= least_bytes else None


def _uniform_run(window: bytes, shape: Shape) -> Run | None:
    literals = shape.literals
    joint = window.rfind(literals[-1] + shape.separator + literals[0])
    size = joint + len(literals[-1])
    spans = find_values(window[:size], literals, shape.separator, b"<" + shape.quotes) if joint > 0 else None
    if spans is None:
        return None
    records = spans[0][0] - len(literals[0]), spans[-1][1] + len(literals[-1])
    values = {name: (records[0], records[0]) if hole is None else spans[hole] for name, hole in shape.holes.items()}
    unused = [spans[hole] for hole in set(range(len(spans))) - set(shape.holes.values())]
    return Run(window[: size + len(shape.separator)], shape.tag, records, values, shape.always, unused)


def _varied_run(window: bytes, first: Shape) -> Run | None:
    """Cuts the values out of every record. Records with the same text left over have the same shape."""
    edges, starts, ends = _records_and_values(np.frombuffer(window, np.uint8), (first.quotes or b'"')[0])
    if len(edges) < 2 or not len(starts):
        return None
    first_value = np.searchsorted(starts, edges)
    rest = arrays.text_bytes(arrays.slices(window, np.append(0, ends), np.append(starts, edges[-1])))[1]
    offsets = edges - np.append(0, np.cumsum(ends - starts))[first_value]
    distinct = pc.dictionary_encode(arrays.from_offsets(offsets.astype(np.int32), rest).view(pa.binary()))
    shape_ids, count = arrays.to_numpy(distinct.indices, np.int32), len(edges) - 1
    shapes: list[Shape] = []
    for record in np.unique(shape_ids, return_index=True)[1].tolist():  # they are numbered as they first appear
        own = slice(first_value[record], first_value[record + 1])
        affordable = len(shapes) < _FREE_SHAPES + count // _RECORDS_PER_SHAPE
        shape = shape_of(window[edges[record] : edges[record + 1]]) if affordable else None
        cuts = zip([edges[record], *ends[own].tolist()], [*starts[own].tolist(), edges[record + 1]], strict=True)
        if (
            shape is None
            or shape.tag != first.tag
            or [window[start:end] for start, end in cuts]
            != [*shape.literals[:-1], shape.literals[-1] + shape.separator]
        ):
            count = record
            break
        shapes.append(shape)
    names = dict.fromkeys(name for shape in shapes for name in shape.holes)
    if not count or len(names) * count > _MOST_CELLS:
        return None
    shape_ids, record_starts = shape_ids[:count], edges[:count]
    values, unused = {}, np.arange(len(starts)) < first_value[count]
    for name in names:
        holes = np.array([-1 if (hole := shape.holes.get(name)) is None else hole for shape in shapes])[shape_ids]
        index, present = first_value[:count] + holes, holes >= 0
        unused[index[present]] = False
        values[name] = np.where(present, starts[index], record_starts), np.where(present, ends[index], record_starts)
    record_ends = edges[1 : count + 1] - np.array([len(shape.separator) for shape in shapes])[shape_ids]
    always = {name for shape in shapes for name in shape.always}
    records = record_starts, record_ends
    return Run(window[: edges[count]], first.tag, records, values, always, [(starts[unused], ends[unused])])


def _records_and_values(data: Bytes, quote: int) -> tuple[Ints, Ints, Ints]:
    """Where each record starts and the last one ends, and the spans of their values. No value holds a `<`, and none
    in an attribute its quote; all else that this assumes is checked through the shapes."""
    opens, closes = np.flatnonzero(data[:-1] == _OPEN), np.flatnonzero(data == _CLOSE)
    if not len(closes):
        return opens[:1], closes, closes
    opens = opens[: np.searchsorted(opens, closes[-1])]
    if len(closes) != len(opens) or (closes < opens).any() or (closes[:-1] > opens[1:]).any():
        closes = closes[np.searchsorted(closes, opens)]
    is_end = data[opens + 1] == _SLASH
    is_start = ~is_end & (data[closes - 1] != _SLASH) & (closes < np.append(opens[1:], len(data)))
    depth = np.cumsum(is_start.view(np.int8) - is_end.view(np.int8), dtype=np.int32)
    outer = np.append(0, np.flatnonzero(depth[:-1] == 0) + 1)
    edges = opens[outer]
    leaves = np.flatnonzero((is_start[:-1] & is_end[1:])[: outer[-1]])
    starts, ends = closes[leaves] + 1, opens[leaves + 1]
    if len(quotes := np.flatnonzero(data[: edges[-1]] == quote)):
        tags = np.searchsorted(opens, quotes) - 1
        inside = (quotes < closes[tags]) & (closes[tags] < opens[tags + 1])
        quotes, tags = quotes[inside], tags[inside]
        if len(quotes) % 2 or (tags[0::2] != tags[1::2]).any():
            return edges[:1], starts, ends
        starts = np.sort(np.concatenate([starts, quotes[0::2] + 1]), kind="stable")
        ends = np.sort(np.concatenate([ends, quotes[1::2]]), kind="stable")
    return edges, starts, ends
