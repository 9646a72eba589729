"""What a dataset's attributes say about its values: units, packing and gaps."""

import math
from collections.abc import Callable
from typing import Any

import h5py
import numpy as np
import pyarrow as pa

from extractors.clients.recordings.hdf5.guard import Guarded
from extractors.clients.recordings.hdf5.slices import described_type
from extractors.clients.recordings.hdf5.text_lengths import check_attribute
from extractors.clients.recordings.values import Values, to_arrow

_UNIT_ATTRIBUTES = ("units", "unit", "unit_string")
_PACKING_ATTRIBUTES = ("_FillValue", "missing_value", "scale_factor", "add_offset")


def attribute_text(guard: Guarded, item: Any, name: str) -> str:
    return _as_text(attribute(guard, item, name).tolist())


def _as_text(values: list[Any]) -> str:
    return plain_text(values[0]).strip() if len(values) == 1 and isinstance(values[0], str | bytes) else ""


def plain_text(value: str | bytes) -> str:
    raw = value.encode(errors="surrogateescape") if isinstance(value, str) else value
    return raw.decode(errors="backslashreplace")


def units_of(guard: Guarded, item: h5py.Dataset) -> dict[str, str]:
    """One unit for the whole, or for a compound type a list with one for each field, or `FIELD_units`."""
    names = {plain_text(name).lower(): name for name in item.attrs}
    fields = item.dtype.names or ()
    units: dict[str, str] = {}
    for word in reversed(_UNIT_ATTRIBUTES):
        if word in names:
            listed = attribute(guard, item, names[word]).tolist()
            if len(listed) == len(fields) and all(isinstance(unit, str | bytes) for unit in listed):
                units |= dict(zip(fields, map(plain_text, listed), strict=True))
            else:
                units[""] = _as_text(listed)
        keys = {field: names.get(f"{field}_{word}".lower()) for field in fields}
        units |= {field: attribute_text(guard, item, key) for field, key in keys.items() if key}
    return units


def decoder(guard: Guarded, item: h5py.Dataset) -> Callable[[Values], pa.Array]:
    """Applies the attributes with which netCDF-4 and its followers pack numbers and mark gaps."""
    fill, missing, scale, offset = (_numbers(guard, item, name) for name in _PACKING_ATTRIBUTES)
    gaps = [*fill, *missing]
    if item.dtype.kind not in "iuf" or not (gaps or scale or offset):
        return to_arrow

    def decode(values: Values) -> pa.Array:
        valid = np.ones(len(values), np.bool_)
        for gap in gaps:
            valid &= ~np.isnan(values) if math.isnan(gap) else values != gap
        if scale or offset:
            values = values.astype(np.float64) * (scale or [1])[0] + (offset or [0])[0]
        return to_arrow(values, valid)

    return decode


def _numbers(guard: Guarded, item: h5py.Dataset, name: str) -> list[float]:
    """As Python's numbers, which NumPy compares in the dataset's own precision."""
    values = attribute(guard, item, name)
    return values.tolist() if values.dtype.kind in "iuf" else []


def attribute(guard: Guarded, item: Any, name: str | bytes) -> Values:
    """Empty where there is none, for which h5py's own `get` is slow."""
    stored_name = name.encode(errors="surrogateescape") if isinstance(name, str) else name
    if not h5py.h5a.exists(item.id, stored_name):
        return np.empty(0)
    found = h5py.h5a.open(item.id, stored_name)
    if described_type(found.get_type().encode())[0].hasobject:
        check_attribute(guard, item, found)
    return np.ravel(item.attrs[name])
