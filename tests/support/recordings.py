"""Writing small recordings, and converting them."""

import importlib
import itertools
import struct
from datetime import UTC, datetime

import numpy as np

from extractors.testing import run
from tests.support.files import SECOND, T0

ORIGIN = "2024-05-14T08:00:00Z"
START = datetime(2024, 5, 14, 8, tzinfo=UTC)
MILLISECOND = 10**6

_runs = itertools.count()


def extractor(kind):
    return importlib.import_module(f"extractors.sources.{kind}").convert


def extract(kind, path, **settings):
    return run(extractor(kind), path.parent / f"out-{next(_runs)}", source=path, **settings)


def tables(result):
    return {name: table.to_pydict() for name, table in result.tables.items()}


def every(step, count, start=T0):
    return [start + index * step for index in range(count)]


def written(path, content):
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def cut(path, size):
    """A copy that ends after `size` bytes, or that lacks the last ones if it is negative."""
    return written(path.with_name(f"cut-{path.name}"), path.read_bytes()[:size])


def write_tdms(path, *segments):
    """Each segment maps `group/channel` to values, or to values and properties."""
    from nptdms import ChannelObject, TdmsWriter

    with TdmsWriter(path) as writer:
        for segment in segments:
            entries = {name: entry if isinstance(entry, tuple) else (entry, {}) for name, entry in segment.items()}
            writer.write_segment([ChannelObject(*name.split("/"), *entry) for name, entry in entries.items()])
    return path


def waveform(increment, start=T0, **more):
    """TDMS properties."""
    from nptdms.timestamp import TdmsTimestamp

    seconds, nanoseconds = divmod(start, SECOND)
    stamp = TdmsTimestamp(seconds + 2_082_844_800, (nanoseconds << 64) // SECOND)
    return {"wf_start_time": stamp, "wf_start_offset": 0.0, "wf_increment": increment, **more}


def write_mdf(path, groups, version="4.10", start=START, compression=0, block_bytes=None):
    """`groups` maps a name to asammdf's signals."""
    from asammdf import MDF

    with MDF(version=version) as mdf:
        mdf.header.start_time = start
        if block_bytes:
            mdf.configure(write_fragment_size=block_bytes)
        for name, signals in groups.items():
            mdf.append(signals, common_timebase=True, **({"acq_name": name} if version >= "4" else {}))
        return mdf.save(path, overwrite=True, compression=compression)


def write_hdf5(path, datasets, **options):
    """`datasets` maps a path to values, or to values and attributes."""
    import h5py

    with h5py.File(path, "w") as file:
        for name, entry in datasets.items():
            values, attributes = entry if isinstance(entry, tuple) else (entry, {})
            file.create_dataset(name, data=values, **options).attrs.update(attributes)
    return path


def write_can(path, frames):
    """Each frame is the seconds since `START`, the id, the data in hex, and python-can's other fields."""
    import can

    with can.Logger(path) as writer:
        for seconds, frame_id, data, *more in frames:
            fields = {"is_extended_id": frame_id > 0x7FF, "channel": 0, **(more[0] if more else {})}
            timestamp = START.timestamp() + seconds
            writer(can.Message(timestamp=timestamp, arbitration_id=frame_id, data=bytes.fromhex(data), **fields))
    return path


def dbc(*lines):
    return 'VERSION ""\n\nBS_:\n\nBU_: ECU\n\n' + "\n".join(lines) + "\n"


ULOG_HEADER = b"ULog\x01\x12\x35\x01" + bytes(8)
GPS_FORMAT = "sensor_gps:uint64_t timestamp;uint64_t time_utc_usec;int32_t timestamp_time_relative;uint8_t fix_type;"


def ulog_message(kind, body):
    body = body.encode() if isinstance(body, str) else body
    return struct.pack("<Hc", len(body), kind.encode()) + body


def ulog_subscription(message_id, topic, instance=0):
    return ulog_message("A", struct.pack("<BH", instance, message_id) + topic.encode())


def ulog_sample(message_id, layout, *values):
    return ulog_message("D", struct.pack(f"<H{layout}", message_id, *values))


def ulog_samples(message_id, records):
    """A matrix with the bytes of a message in each row."""
    head = np.frombuffer(struct.pack("<HcH", records.itemsize + 2, b"D", message_id), np.uint8)
    return np.hstack([np.tile(head, (len(records), 1)), records.view(np.uint8).reshape(len(records), -1)])
