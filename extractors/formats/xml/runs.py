"""A run of records that can be taken past the parser: all of the first one's shape, or else varied."""

import re
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from extractors.formats.template import any_of, find_values
from extractors.formats.xml.choice import Choice, Path, local_name
from extractors.formats.xml.sections import Plain, without_sections
from extractors.formats.xml.shapes import Shape, shape_of
from extractors.formats.xml.values import Columns, Values, columns_of
from extractors.formats.xml.varied import Varied
from extractors.table import arrays
from extractors.table.arrays import Ints

_FIRST_RECORD_BYTES = 1 << 18
_SPACE = re.compile(rb"[ \t\r\n]*")


@dataclass
class Uniform:
    data: bytes
    shape: Shape
    spans: list[tuple[Ints, Ints]]
    size: int

    @classmethod
    def find(cls, data: bytes, shape: Shape) -> "Uniform | None":
        literals = shape.literals
        joint = data.rfind(literals[-1] + shape.separator + literals[0])
        size = joint + len(literals[-1])
        if joint <= 0 or 2 * size < len(data):
            return None
        spans = find_values(data[:size], literals, shape.separator, any_of(b"<" + shape.quotes))
        return None if spans is None else cls(data, shape, list(zip(spans.starts.T, spans.ends.T, strict=True)), size)

    def record_spans(self) -> tuple[Ints, Ints]:
        return self.spans[0][0] - len(self.shape.literals[0]), self.spans[-1][1] + len(self.shape.literals[-1])

    def columns(self) -> Columns | None:
        shape, nothing = self.shape, self.spans[0][0]
        unused = [(None, hole) for hole in set(range(len(self.spans))) - set(shape.holes.values())]
        found = [
            Values(name, nothing, nothing, False, name in shape.always)
            if hole is None
            else Values(name, *self.spans[hole], not shape.literals[hole].endswith(b">"), name in shape.always)
            for name, hole in [*shape.holes.items(), *unused]
        ]
        columns = columns_of(self.data, found, len(nothing))
        tags = arrays.take(arrays.strings([local_name(shape.tag.decode())]), np.zeros(len(nothing), np.int32))
        return None if columns is None else Columns(columns, {}, tags)


class Run(NamedTuple):
    data: bytes
    """Whole elements as the file has them, and the space after them."""
    plain: Plain
    records: Uniform | Varied

    def record_spans(self) -> tuple[Ints, Ints]:
        starts, ends = self.records.record_spans()
        return self.plain.original(starts), self.plain.original(ends - 1) + 1


def find_run(window: bytes, choice: Choice, parent: Path, group: str | None, least_bytes: int) -> Run | None:
    """`window` starts with a record or, if its tag is given, with a group of them."""
    # A trial on the start of the window spares most of the work where it would come to nothing.
    trial = without_sections(window[: 2 * least_bytes]).data
    shape = None if group else shape_of(trial[:_FIRST_RECORD_BYTES])
    is_uniform = shape and Uniform.find(trial, shape)
    if not is_uniform and _ends_early(trial, choice, parent, group):
        return None
    plain = without_sections(window)
    records = (shape and is_uniform and Uniform.find(plain.data, shape)) or Varied.find(
        plain.data, choice, parent, group
    )
    if not records:
        return None
    end = int(plain.original(np.array([records.size - 1]))[0]) + 1
    space = _SPACE.match(window, end)
    return Run(window[: space.end() if space else end], plain, records) if end >= least_bytes else None


def _ends_early(trial: bytes, choice: Choice, parent: Path, group: str | None) -> bool:
    """A record that is longer than the trial does not count against the run."""
    found = Varied.find(trial, choice, parent, group)
    return found is not None and found.tags.was_stopped and found.size < len(trial) // 2
