"""MATLAB's version 7.3: HDF5, with every array transposed and a class attribute that says what it holds."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache, partial
from typing import IO, Any

import h5py
import numpy as np

from extractors import limits
from extractors.clients.recordings import hdf5
from extractors.clients.recordings.channels import Scope
from extractors.clients.recordings.datasets import Dataset, Reader, dataset_tables
from extractors.clients.recordings.mat import OBJECT, Variables
from extractors.clients.recordings.mat.objects import Objects
from extractors.clients.recordings.recording import Recording
from extractors.clients.recordings.values import Values
from extractors.errors import LimitExceeded
from extractors.table.batch import Table

_NUMBERS = {"", "double", "single", "logical", *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))}
_OBJECTS = ("datetime", "duration", "string", "categorical", "table", "timetable")


def read(recording: Recording, file: IO[bytes]) -> Iterator[Table]:
    with hdf5.opened(recording, file) as tree:
        store = cache(lambda: _fields(_fields(tree.root)["#subsystem#"])["MCOS"])
        references = cache(lambda: np.ravel(store()[()]) if tree.is_readable((), store()) else ())
        objects = Objects(lambda index: _Loader(tree, ()).load(tree.root[references()[index]], 0))
        datasets = tree.datasets(partial(_describe, tree, Variables(recording, objects)))
        yield from dataset_tables(recording, list(datasets), matlab=True)


def _describe(tree: hdf5.Tree, variables: Variables, path: Scope, item: Any) -> Iterator[Dataset]:
    """Arrays of numbers are read in slices. Text, cells and struct arrays are loaded."""
    kind = hdf5.attribute_text(item, "MATLAB_class")
    if path[0] in ("#refs#", "#subsystem#"):  # the contents of cells and objects
        return
    if isinstance(item, h5py.Group) and kind in ("struct", "") and not _is_struct_array(item):
        yield from tree.children(path, item, partial(_describe, tree, variables))
    elif _holds_numbers(item, kind) and not item.attrs.get("MATLAB_empty"):
        for dataset in tree.describe(path, item):
            last, whole = len(dataset.shape) - 1, dataset.whole
            yield replace(
                dataset,
                shape=dataset.shape[::-1],
                dtype=_complex_if_so(np.empty(0, dataset.dtype)).dtype,
                reader=partial(_transposed, dataset, last),
                whole=whole and partial(_reversed_whole, whole, last),
            )
    elif "MATLAB_sparse" in item.attrs:
        tree.leave_out(path, "it is sparse")
    elif kind not in (*_NUMBERS, "struct", "cell", "char", *_OBJECTS):
        tree.leave_out(path, OBJECT)
    else:
        yield from variables.datasets(path, _Loader(tree, path).load(item, 0))


def _holds_numbers(item: Any, kind: str) -> bool:
    return isinstance(item, h5py.Dataset) and kind in _NUMBERS and not item.dtype.hasobject


def _is_struct_array(group: h5py.Group) -> bool:
    """Its fields are bare arrays of references."""
    fields = _fields(group).values()
    return bool(fields) and all(
        isinstance(field, h5py.Dataset) and field.dtype.hasobject and "MATLAB_class" not in field.attrs
        for field in fields
    )


def _fields(group: h5py.Group) -> dict[str, Any]:
    return {name: group[name] for name in group if isinstance(group.get(name, getlink=True), h5py.HardLink)}


def _transposed(dataset: Dataset, last: int, axis: int) -> Reader:
    read = dataset.reader(last - axis)
    return lambda start, stop: _complex_if_so(read(start, stop)).T


def _reversed_whole(whole: Any, last: int, axis: int) -> int:
    return int(whole(last - axis))


def _complex_if_so(values: Values) -> Values:
    return values["real"] + 1j * values["imag"] if values.dtype.names == ("real", "imag") else values


class _Loader:
    """A variable as SciPy would give it from an older file. What cannot be read is None."""

    def __init__(self, tree: hdf5.Tree, path: Scope) -> None:
        self._tree, self._path = tree, path
        self._containers: set[Any] = set()

    def load(self, item: Any, depth: int) -> Any:
        kind = hdf5.attribute_text(item, "MATLAB_class")
        if item.attrs.get("MATLAB_empty"):
            return np.empty(0, np.str_ if kind == "char" else np.float64)
        if isinstance(item, h5py.Group):
            return self._struct(item, depth) if kind == "struct" else None
        if not self._tree.is_readable(self._path, item):
            return None
        if not self._tree.is_whole(item):
            raise OSError("cut short")
        values = item[()].T
        if kind == "char":
            rows = np.ascontiguousarray(values, "<u2")
            return np.array([row.tobytes().decode("utf-16-le", "backslashreplace") for row in rows], np.str_)
        if not values.dtype.hasobject:
            return _complex_if_so(values) if kind in (*_NUMBERS, *_OBJECTS) else None
        self._enter(item, depth)
        cells = np.empty(values.shape, object)
        for index, reference in np.ndenumerate(values):
            cells[index] = self.load(self._tree.root[reference], depth + 1)
        return cells

    def _struct(self, group: h5py.Group, depth: int) -> Values:
        self._enter(group, depth)
        fields = {name: self.load(field, depth + 1) for name, field in _fields(group).items()}
        is_array = _is_struct_array(group)
        struct = np.empty(next(iter(fields.values())).shape if is_array else 1, [(name, object) for name in fields])
        for name, value in fields.items():
            struct[name][... if is_array else 0] = value
        return struct

    def _enter(self, container: Any, depth: int) -> None:
        if depth > limits.NESTING_DEPTH or container.id in self._containers:
            raise LimitExceeded(f"The cells of {self._tree.recording.name} are nested too deeply, or in a circle.")
        self._containers.add(container.id)
