"""Arrays of any shape and type as channels, and those as tables: for HDF5 and MAT."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from extractors import limits
from extractors.clients.recordings.channels import Channel, Scope, untimed_plans, vector_plan
from extractors.clients.recordings.dates import Dates
from extractors.clients.recordings.recording import Recording
from extractors.clients.recordings.time_vectors import group_by_time, time_rank
from extractors.clients.recordings.values import LABEL_SUFFIX, Values, labels, to_arrow
from extractors.table.batch import Table

Index = tuple[Any, ...]
Reader = Callable[[int, int], Values]


@dataclass(frozen=True, slots=True)
class Dataset:
    path: Scope
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    reader: Callable[[int], Reader]
    """For an axis, a function that gives the array from a start to a stop along it."""
    units: Mapping[str, str] = field(default_factory=dict)
    """By the name of a compound type's field, and under "" for the whole."""
    whole: Callable[[int], int] | None = None
    """In a cut file, how much is left along an axis."""
    decode: Callable[[Values], pa.Array] = to_arrow
    is_row_times: bool = False
    axis: int | None = None
    """That of the rows, where the file says so."""


def dataset_tables(recording: Recording, datasets: Sequence[Dataset], matlab: bool) -> Iterator[Table]:
    lengths: dict[Scope, set[int]] = {}
    for dataset in (dataset for dataset in datasets if dataset.shape and _holds_time(recording, dataset)):
        for depth in range(len(dataset.path)):
            lengths.setdefault(dataset.path[:depth], set()).add(max(dataset.shape))
    channels = [channel for dataset in datasets for channel in _channels(recording, dataset, lengths)]
    timed, untimed = group_by_time(recording, channels, across_groups=True)
    dates = Dates(recording, timed, matlab=matlab)
    plans = [vector_plan(recording, dates.clock(vector), members) for vector, members in timed.items()]
    return recording.tables(plans + untimed_plans(recording, untimed, bool(plans)))


def _holds_time(recording: Recording, dataset: Dataset) -> bool:
    paths = [dataset.path, *((*dataset.path, name) for name in dataset.dtype.names or ())]
    named = any(time_rank(recording, path, dataset.units.get("", "")) is not None for path in paths)
    return (named or dataset.dtype.kind in "Mm") and math.prod(dataset.shape) == max(dataset.shape) > 1


def _channels(recording: Recording, dataset: Dataset, lengths: Mapping[Scope, set[int]]) -> Iterator[Channel]:
    """`lengths` are those of the time vectors within each group."""
    shape, name = dataset.shape, ".".join(dataset.path)
    long_axes = [axis for axis, size in enumerate(shape) if size > 1]
    if not shape or 0 in shape or len(long_axes) > 2:
        problem = "it has more than two dimensions" if shape else "it is a single value"
        recording.leave_out(name, "it is empty" if 0 in shape else problem)
        return
    nearest_first = (lengths.get(dataset.path[:depth], ()) for depth in reversed(range(len(dataset.path))))
    matching = [axis for near in nearest_first for axis in long_axes if shape[axis] in near]
    axis = matching[0] if matching else shape.index(max(shape))
    axis = axis if dataset.axis is None else dataset.axis
    width = math.prod(shape) // shape[axis]
    if width * _count(dataset.dtype) > limits.COLUMNS:
        recording.leave_out(name, f"it would make more than {limits.COLUMNS:,} columns")
        return
    whole = dataset.whole(axis) if dataset.whole else shape[axis]
    if whole < shape[axis]:
        recording.run.note(f"{name!r} is whole in only {whole:,} of its {shape[axis]:,} rows.")
    read = dataset.reader(axis) if len(shape) == 1 else partial(_rows, dataset.reader(axis), axis, width)
    for column in range(width):
        path = _numbered(dataset.path, [column]) if width > 1 else dataset.path
        for leaf, steps, dtype in _leaves(path, dataset.dtype, () if len(shape) == 1 else ((slice(None), column),)):
            member = next((step for step in steps if isinstance(step, str)), "")
            unit = dataset.units.get(member) or dataset.units.get("", "")
            words = _h5py_note(dtype, "enum")
            if not _is_plain(dtype):
                recording.leave_out(".".join(leaf), "a column cannot hold its type exactly")
                continue
            is_float32 = dtype.kind == "f" and dtype.itemsize == 4 and dataset.decode is to_arrow
            yield Channel(
                leaf,
                shape[axis],
                whole,
                read,
                partial(_picked, steps, dataset.decode) if steps else dataset.decode,
                unit,
                is_float32,
                dataset.is_row_times,
            )
            if words:
                spell = partial(labels, words={number: word for word, number in words.items()})
                label = (*leaf[:-1], leaf[-1] + LABEL_SUFFIX)
                yield Channel(label, shape[axis], whole, read, partial(_picked, steps, spell))


def _rows(read: Reader, axis: int, width: int, start: int, stop: int) -> Values:
    """At most one other axis is longer than 1, so their order does not matter."""
    return read(start, stop).swapaxes(0, axis).reshape(stop - start, width)


def _leaves(path: Scope, dtype: np.dtype[Any], steps: Index) -> Iterator[tuple[Scope, Index, np.dtype[Any]]]:
    """The scalars within a type, each with the subscripts that lead to it."""
    if dtype.names:
        for name in dtype.names:
            yield from _leaves((*path, name), dtype[name], (*steps, name))
    elif dtype.subdtype:
        for index in np.ndindex(dtype.shape):
            yield from _leaves(_numbered(path, index), dtype.base, (*steps, (slice(None), *index)))
    elif dtype.kind == "c":
        for part in (np.real, np.imag):
            yield (*path[:-1], f"{path[-1]}.{part.__name__}"), (*steps, part), np.finfo(dtype).dtype
    else:
        yield path, steps, dtype


def _count(dtype: np.dtype[Any]) -> int:
    if dtype.names:
        return sum(_count(dtype[name]) for name in dtype.names)
    return math.prod(dtype.shape) * _count(dtype.base) if dtype.subdtype else 1


def _numbered(path: Scope, index: Sequence[int]) -> Scope:
    return (*path[:-1], path[-1] + "".join(f"[{number}]" for number in index))


def _h5py_note(dtype: np.dtype[Any], key: str) -> Any:
    return dtype.metadata.get(key) if dtype.metadata else None


def _is_plain(dtype: np.dtype[Any]) -> bool:
    if dtype.kind == "O":  # text of any length, rather than a reference or a ragged array
        return _h5py_note(dtype, "vlen") in (str, bytes)
    return dtype.kind in "biuSUVMm" or (dtype.kind == "f" and dtype.itemsize <= 8)


def _picked(steps: Index, decode: Callable[[Values], pa.Array], values: Values) -> pa.Array:
    for step in steps:
        values = step(values) if callable(step) else values[step]
    return decode(values)
