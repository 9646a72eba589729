"""Where the values of a run of records lie, and those values as columns."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from extractors.formats.markup import with_entities_read
from extractors.formats.xml.parser import SPACE
from extractors.table import arrays
from extractors.table.arrays import Ints


class Values(NamedTuple):
    name: str | None
    """None for those that are no data, such as namespaces, but that must be valid too."""
    starts: Ints
    ends: Ints
    in_attribute: bool
    always: bool
    """The column exists even if all of them are empty."""
    rows: Ints | None = None
    """Which records have one, if not all."""


class Columns(NamedTuple):
    own: dict[str, pa.Array]
    of_groups: dict[str, pa.Array]
    tags: pa.Array


def columns_of(data: bytes, found: list[Values], count: int, may_be_empty: bool = False) -> dict[str, pa.Array] | None:
    """None where a value needs the exact path, as does an element with nothing in it."""
    columns: dict[str, pa.Array] = {}
    filled = np.full(count, may_be_empty)
    for values in found:
        text = with_entities_read(arrays.slices(data, values.starts, values.ends), values.in_attribute)
        if text is None or values.name in columns:
            return None
        if arrays.text_bytes(text)[1].min(initial=255) <= ord(" "):
            text = pc.ascii_trim(text, SPACE)
        text = arrays.empty_as_null(text)
        if values.name is not None and (values.always or text.null_count < len(text)):
            if values.rows is not None:
                present = np.zeros(count, np.bool_)
                present[values.rows] = True
                text = arrays.scatter(text, present)
            columns[values.name] = text
            filled |= arrays.validity(text)
    return columns if filled.all() else None
