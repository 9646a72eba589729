"""HDF5 files, read in slices with h5py."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import h5py

from extractors.clients.recordings.channels import Scope
from extractors.clients.recordings.datasets import Dataset, dataset_tables
from extractors.clients.recordings.hdf5.attributes import attribute_text, decoder, units_of
from extractors.clients.recordings.hdf5.tree import Tree, opened
from extractors.clients.recordings.recording import Recording
from extractors.table.batch import Table

_MODEL_CALENDARS = ("noleap", "365_day", "all_leap", "366_day", "360_day", "julian")


def read(recording: Recording) -> Iterator[Table]:
    with recording.stream.seekable() as file, opened(recording, file) as tree:
        yield from dataset_tables(recording, list(_describe(tree, (), tree.root)), matlab=False)


def _describe(tree: Tree, path: Scope, item: Any) -> Iterator[Dataset]:
    if isinstance(item, h5py.Group):
        yield from tree.children(path, item, partial(_describe, tree))
    elif problem := tree.problem(item):
        tree.leave_out(path, problem)
    elif not h5py.h5a.get_num_attrs(item.id):
        yield tree.dataset(path, item)
    elif attribute_text(tree.guard, item, "calendar").lower() in _MODEL_CALENDARS:
        tree.leave_out(path, "its calendar is not the Gregorian one")
    else:
        yield replace(tree.dataset(path, item), units=units_of(tree.guard, item), decode=decoder(tree.guard, item))
