"""MATLAB files. Each version gives its variables as the values of `contents`, whose arrays are read in slices."""

from collections.abc import Iterator
from contextlib import closing

from extractors.clients.recordings.datasets import dataset_tables
from extractors.clients.recordings.mat import version4, version5
from extractors.clients.recordings.mat.contents import Vectors
from extractors.clients.recordings.recording import Recording
from extractors.errors import MalformedInput
from extractors.table.batch import Table


def read(recording: Recording) -> Iterator[Table]:
    header = recording.stream.peek(version5.HEADER_BYTES)
    if header[124:] in (b"\0\2IM", b"\2\0MI"):
        from extractors.clients.recordings.mat import version73  # h5py is slow to import

        described = version73.described
    elif 0 in header[:4]:
        described = version4.described
    elif header[126:] in (b"IM", b"MI"):
        described = version5.described
    else:
        raise MalformedInput(f"{recording.name} is not a MAT file, or is cut short in its header.")
    with (
        recording.stream.seekable() as file,
        closing(Vectors()) as vectors,
        described(recording, file, vectors) as found,
    ):
        yield from dataset_tables(recording, found, matlab=True)
