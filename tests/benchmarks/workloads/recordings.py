"""Instrument recordings, beside each library's own route to a DataFrame and Parquet."""

import struct
import zlib

import numpy as np

from tests.benchmarks.data import made
from tests.benchmarks.harness import Case, workload
from tests.support import recordings as write
from tests.support.files import T0

CHANNELS = 16
MESSAGES = 20


def _signals(rows, seed=1):
    random = np.random.default_rng(seed)
    return {f"sensor{index}": np.round(random.normal(100, 50, rows), 4) for index in range(CHANNELS)}


def _to_parquet(frame, name="'out'"):
    return f'{frame}.to_parquet(f"{{OUT}}/{{{name}}}.parquet")'


@workload("tdms")
def tdms(folder, scale):
    def make(path):
        timing = write.waveform(0.001)
        parts = (_signals(10_000, seed) for seed in range(int(400 * scale)))
        write.write_tdms(path, *({f"rig/{name}": (values, timing) for name, values in part.items()} for part in parts))

    path = made(folder / "rig.tdms", make)
    frame = f"TdmsFile.read({str(path)!r})['rig'].as_dataframe(time_index=True, absolute_time=True)"
    yield Case("tdms", {"source": path}, {"npTDMS": f"from nptdms import TdmsFile\n{_to_parquet(frame)}"})


@workload("mdf")
def mdf(folder, scale):
    def make(path):
        from asammdf import Signal

        times = np.arange(int(4_000_000 * scale)) / 1000
        write.write_mdf(
            path, {"rig": [Signal(values, times, name=name) for name, values in _signals(len(times)).items()]}
        )

    path = made(folder / "rig.mf4", make)
    frame = f"MDF({str(path)!r}).get_group(0, time_as_date=True)"
    yield Case("mdf", {"source": path}, {"asammdf": f"from asammdf import MDF\n{_to_parquet(frame)}"})


def _arrays_case(source, path, peer, load):
    script = f"""import pandas as pd
{load}
frame = pd.DataFrame(columns, copy=False)
frame['time'] = pd.to_datetime({T0} + (frame['time'] * 1e9).round().astype('int64'), utc=True)
{_to_parquet("frame")}"""
    return Case(source, {"source": path, "time_origin": write.ORIGIN}, {peer: script})


def _timed(scale):
    rows = int(4_000_000 * scale)
    return {"time": np.arange(rows) / 1000, **_signals(rows)}


def _hdf5_case(folder, scale, **options):
    path = made(folder / "rig.h5", lambda path: write.write_hdf5(path, _timed(scale), **options))
    load = f"import h5py\ncolumns = {{name: data[:] for name, data in h5py.File({str(path)!r}).items()}}"
    return _arrays_case("hdf5", path, "h5py", load)


@workload("hdf5")
def hdf5(folder, scale):
    yield _hdf5_case(folder, scale)


@workload("hdf5-gzip")
def hdf5_gzip(folder, scale):
    yield _hdf5_case(folder, scale, compression="gzip", compression_opts=1, chunks=(16_384,))


@workload("mat")
def mat(folder, scale):
    from scipy.io import savemat

    path = made(folder / "rig.mat", lambda path: savemat(path, _timed(scale), do_compression=True))
    load = (
        f"from scipy.io import loadmat\nvariables = loadmat({str(path)!r}, squeeze_me=True)\n"
        "columns = {name: data for name, data in variables.items() if not name.startswith('__')}"
    )
    yield _arrays_case("mat", path, "SciPy", load)


@workload("ulog")
def ulog(folder, scale):
    def make(path):
        rows, random = int(300_000 * scale), np.random.default_rng(1)
        definitions, subscriptions, samples = [], [], []
        for topic in range(10):
            fields = [f"topic{topic}_field{index}" for index in range(10)]
            records = np.zeros(rows, [("timestamp", "<u8"), *((name, "<f4") for name in fields)])
            records["timestamp"] = np.arange(rows) * 4000 + topic
            for name in fields:
                records[name] = random.normal(0, 9, rows)
            layout = f"topic{topic}:uint64_t timestamp;" + "".join(f"float {name};" for name in fields)
            definitions.append(write.ulog_message("F", layout))
            subscriptions.append(write.ulog_subscription(topic, f"topic{topic}"))
            samples.append(write.ulog_samples(topic, records))
        path.write_bytes(b"".join([write.ULOG_HEADER, *definitions, *subscriptions, np.hstack(samples).tobytes()]))

    path = made(folder / "flight.ulg", make)
    script = (
        f"import pandas as pd\nfrom pyulog import ULog\nfor topic in ULog({str(path)!r}).data_list:\n"
        f"    {_to_parquet('pd.DataFrame(topic.data)', 'topic.name')}"
    )
    yield Case("ulog", {"source": path, "time_origin": write.ORIGIN}, {"pyulog": script})


def _database():
    layouts = ["0|16@1+ (0.125,0)", "16|8@1+ (1,-40)", "31|12@0- (0.1,0)", "32|4@1+ (1,0)", "40|10@1- (0.5,0)"]
    layouts += ["50|6@1+ (1,0)", "56|7@1+ (0.4,0)", "63|1@1+ (1,0)"]
    lines = []
    for number in range(MESSAGES):
        lines.append(f"BO_ {0x100 + number} Message{number}: 8 ECU")
        lines += [f' SG_ m{number}s{index} : {layout} [0|0] "" ECU' for index, layout in enumerate(layouts)]
    return write.dbc(*lines)


def _frames(scale):
    """Microseconds, ids and payloads."""
    count, random = int(4_000_000 * scale), np.random.default_rng(1)
    return (
        np.arange(count) * 250,
        0x100 + random.integers(0, MESSAGES, count),
        random.integers(0, 256, (count, 8), "u1"),
    )


def _write_text(path, scale, header, line):
    micros, ids, data = _frames(scale)
    with path.open("w") as file:
        file.write(header)
        file.writelines(map(line, micros.tolist(), ids.tolist(), map(bytes, data)))


def _write_blf(path, scale):
    micros, ids, data = _frames(scale)
    objects = np.zeros(len(ids), "S4,<u2,<u2,<u4,<u4,<u8,<u8,<u2,u1,u1,<u4,8u1")
    fields = (b"LOBJ", 32, 1, 48, 1, 2, micros * 1000, 1, 0, 8, ids, data)
    for name, values in zip(objects.dtype.names, fields, strict=True):
        objects[name] = values
    content, containers = objects.tobytes(), []
    for start in range(0, len(content), 1 << 17):
        packed = zlib.compress(part := content[start : start + (1 << 17)], 1)
        header = struct.pack("<4sHHLLH6xL4x", b"LOBJ", 16, 1, 32 + len(packed), 10, 2, len(part))
        containers.append(header + packed + bytes(len(packed) % 4))
    size = 144 + sum(map(len, containers))
    header = struct.pack("<4sL8xQ16x8H", b"LOGG", 144, size, 2024, 5, 2, 14, 8, 0, 0, 0)
    path.write_bytes(b"".join([header.ljust(144, b"\0"), *containers]))


def _can_case(path):
    database = write.written(path.with_name("vehicle.dbc"), _database())
    script = f"""import can, cantools, collections, pandas as pd
messages = {{message.frame_id: message for message in cantools.database.load_file({str(database)!r}).messages}}
rows = collections.defaultdict(list)
for frame in can.LogReader({str(path)!r}):
    row = messages[frame.arbitration_id].decode_simple(frame.data, decode_choices=False)
    row['timestamp'] = frame.timestamp
    rows[frame.arbitration_id].append(row)
for frame_id, found in rows.items():
    {_to_parquet("pd.DataFrame(found)", "frame_id")}"""
    return Case("can", {"source": path, "dbc": database}, {"python-can and cantools": script})


@workload("can-blf")
def can_blf(folder, scale):
    yield _can_case(made(folder / "drive.blf", lambda path: _write_blf(path, scale)))


@workload("can-asc")
def can_asc(folder, scale):
    def line(micros, frame_id, data):
        return f"{micros / 1e6:11.6f} 1  {frame_id:<15X} Rx   d 8 {data.hex(' ').upper()}\n"

    header = "date Tue May 14 08:00:00.000 am 2024\nbase hex  timestamps absolute\ninternal events logged\n"
    yield _can_case(made(folder / "drive.asc", lambda path: _write_text(path, scale, header, line)))


@workload("can-candump")
def can_candump(folder, scale):
    def line(micros, frame_id, data):
        return f"({T0 // 10**9 + micros / 1e6:.6f}) can0 {frame_id:03X}#{data.hex().upper()}\n"

    yield _can_case(made(folder / "drive.log", lambda path: _write_text(path, scale, "", line)))
