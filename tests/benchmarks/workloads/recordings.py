"""Instrument recordings, beside each library's own route to a DataFrame and Parquet."""

import itertools
import struct
import zlib

import numpy as np

from tests.benchmarks.data import made
from tests.benchmarks.harness import Case, workload
from tests.support import recordings as write
from tests.support.files import T0

CHANNELS, WIDE = 16, 1000
GROUPS = 750
MESSAGES, MANY_MESSAGES = 20, 500


def _signals(rows, seed=1, channels=CHANNELS):
    random = np.random.default_rng(seed)
    return {f"sensor{index}": np.round(random.normal(100, 50, rows), 4) for index in range(channels)}


def _notes(rows, seed=1):
    numbers = np.random.default_rng(seed).integers(0, 10**6, rows)
    return np.strings.add("valve check ", numbers.astype("U6"))


def _to_parquet(frame, name="'out'"):
    return f'{frame}.to_parquet(f"{{OUT}}/{{{name}}}.parquet")'


def _tdms_case(folder, segments):
    """Each segment maps `group/channel` to values."""
    timing = write.waveform(0.001)
    timed = ({name: (values, timing) for name, values in segment.items()} for segment in segments)
    path = made(folder / "rig.tdms", lambda path: write.write_tdms(path, *timed))
    frame = "group.as_dataframe(time_index=True, absolute_time=True)"
    script = f"from nptdms import TdmsFile\nfor group in TdmsFile.read({str(path)!r}).groups():\n"
    return Case("tdms", {"source": path}, {"npTDMS": f"{script}    {_to_parquet(frame, 'group.name')}"})


def _within(group, channels):
    return {f"{group}/{name}": values for name, values in channels.items()}


@workload("tdms")
def tdms(folder, scale):
    yield _tdms_case(folder, (_within("rig", _signals(10_000, seed)) for seed in range(int(400 * scale))))


@workload("tdms-wide")
def tdms_wide(folder, scale):
    yield _tdms_case(folder, (_within("rig", _signals(1000, seed, WIDE)) for seed in range(int(60 * scale))))


@workload("tdms-small-segments")
def tdms_small_segments(folder, scale):
    """A logger that writes whatever has arrived, so that no two segments in a row are alike."""
    sizes = np.random.default_rng(1).integers(5, 50, int(20_000 * scale))
    yield _tdms_case(folder, (_within("rig", _signals(size, seed)) for seed, size in enumerate(sizes)))


@workload("tdms-text")
def tdms_text(folder, scale):
    parts = ({"note": _notes(1000, seed).tolist(), **_signals(1000, seed, 2)} for seed in range(int(3000 * scale)))
    yield _tdms_case(folder, (_within("rig", part) for part in parts))


def _mdf_case(folder, groups, **options):
    """`groups` gives, for each name, the channels."""

    def signals(channels):
        from asammdf import Signal

        times = np.arange(len(next(iter(channels.values())))) / 1000
        return [Signal(values, times, name=name, encoding="utf-8") for name, values in channels.items()]

    path = made(
        folder / "rig.mf4",
        lambda path: write.write_mdf(path, {name: signals(group) for name, group in groups().items()}, **options),
    )
    script = f"""from asammdf import MDF
mdf = MDF({str(path)!r})
for index in range(len(mdf.groups)):
    frame = mdf.get_group(index, time_as_date=True)
    for name in frame.columns.intersection(['note']):
        frame[name] = frame[name].str.decode('utf-8')
    {_to_parquet("frame", "index")}"""
    return Case("mdf", {"source": path}, {"asammdf": script})


@workload("mdf")
def mdf(folder, scale):
    yield _mdf_case(folder, lambda: {"rig": _signals(int(4_000_000 * scale))})


@workload("mdf-compressed")
def mdf_compressed(folder, scale):
    yield _mdf_case(folder, lambda: {"rig": _signals(int(2_000_000 * scale))}, compression=2)


@workload("mdf-wide")
def mdf_wide(folder, scale):
    yield _mdf_case(folder, lambda: {"rig": _signals(int(60_000 * scale), channels=WIDE)})


@workload("mdf-groups")
def mdf_groups(folder, scale):
    yield _mdf_case(folder, lambda: {f"task{seed}": _signals(1000, seed) for seed in range(int(GROUPS * scale))})


@workload("mdf-text")
def mdf_text(folder, scale):
    rows = int(2_000_000 * scale)
    yield _mdf_case(folder, lambda: {"rig": {"note": _notes(rows).astype("S"), **_signals(rows, channels=2)}})


def _arrays_case(source, path, peer, load):
    """`load` makes `groups`, which gives the columns of each table."""
    script = f"""import pandas as pd
{load}
for number, columns in enumerate(groups):
    frame = pd.DataFrame(columns, copy=False)
    frame['time'] = pd.to_datetime({T0} + (frame['time'] * 1e9).round().astype('int64'), utc=True)
    {_to_parquet("frame", "number")}"""
    return Case(source, {"source": path, "time_origin": write.ORIGIN}, {peer: script})


def _timed(rows, seed=1, channels=CHANNELS):
    return {"time": np.arange(int(rows)) / 1000, **_signals(int(rows), seed, channels)}


def _hdf5_case(folder, groups, **options):
    def make(path):
        datasets = (_within(f"run{number}", group).items() for number, group in enumerate(groups()))
        write.write_hdf5(path, dict(itertools.chain(*datasets)), **options)

    path = made(folder / "runs.h5", make)
    load = f"""import h5py
groups = (
    {{name: (data.asstr() if data.dtype == object else data)[:] for name, data in group.items()}}
    for group in h5py.File({str(path)!r}).values()
)"""
    return _arrays_case("hdf5", path, "h5py", load)


@workload("hdf5")
def hdf5(folder, scale):
    yield _hdf5_case(folder, lambda: [_timed(4_000_000 * scale)])


@workload("hdf5-gzip")
def hdf5_gzip(folder, scale):
    options = {"compression": "gzip", "compression_opts": 1, "chunks": (16_384,)}
    yield _hdf5_case(folder, lambda: [_timed(4_000_000 * scale)], **options)


@workload("hdf5-wide")
def hdf5_wide(folder, scale):
    yield _hdf5_case(folder, lambda: [_timed(60_000 * scale, channels=WIDE)])


@workload("hdf5-groups")
def hdf5_groups(folder, scale):
    yield _hdf5_case(folder, lambda: [_timed(1000, seed) for seed in range(int(GROUPS * scale))])


@workload("hdf5-text")
def hdf5_text(folder, scale):
    rows = int(3_500_000 * scale)
    yield _hdf5_case(folder, lambda: [{**_timed(rows, channels=2), "note": _notes(rows).astype(object)}])


def _mat_case(folder, variables, columns):
    """`columns` is the peer's way from SciPy's `variables` to the table's."""
    from scipy.io import savemat

    path = made(folder / "rig.mat", lambda path: savemat(path, variables(), do_compression=True))
    load = f"from scipy.io import loadmat\nvariables = loadmat({str(path)!r}, squeeze_me=True)\ngroups = [{columns}]"
    return _arrays_case("mat", path, "SciPy", load)


@workload("mat")
def mat(folder, scale):
    columns = "{name: data for name, data in variables.items() if not name.startswith('__')}"
    yield _mat_case(folder, lambda: _timed(4_000_000 * scale), columns)


@workload("mat-struct-array")
def mat_struct_array(folder, scale):
    def variables():
        rows = int(300_000 * scale)
        fields = {**_timed(rows, channels=3), "note": _notes(rows)}
        return {"events": np.rec.fromarrays([values.astype(object) for values in fields.values()], names=list(fields))}

    yield _mat_case(folder, variables, "pd.DataFrame(variables['events']).infer_objects()")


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


def _database(messages):
    layouts = ["0|16@1+ (0.125,0)", "16|8@1+ (1,-40)", "31|12@0- (0.1,0)", "32|4@1+ (1,0)", "40|10@1- (0.5,0)"]
    layouts += ["50|6@1+ (1,0)", "56|7@1+ (0.4,0)", "63|1@1+ (1,0)"]
    lines = []
    for number in range(messages):
        lines.append(f"BO_ {0x100 + number} Message{number}: 8 ECU")
        lines += [f' SG_ m{number}s{index} : {layout} [0|0] "" ECU' for index, layout in enumerate(layouts)]
    return write.dbc(*lines)


def _frames(scale, messages=MESSAGES):
    """Microseconds, ids and payloads."""
    count, random = int(4_000_000 * scale), np.random.default_rng(1)
    return (
        np.arange(count) * 250,
        0x100 + random.integers(0, messages, count),
        random.integers(0, 256, (count, 8), "u1"),
    )


def _write_text(path, scale, header, line):
    micros, ids, data = _frames(scale)
    with path.open("w") as file:
        file.write(header)
        file.writelines(map(line, micros.tolist(), ids.tolist(), map(bytes, data)))


def _write_blf(path, scale, messages=MESSAGES):
    micros, ids, data = _frames(scale, messages)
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


def _can_case(path, messages=MESSAGES):
    database = write.written(path.with_name("vehicle.dbc"), _database(messages))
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


@workload("can-many-messages")
def can_many_messages(folder, scale):
    yield _can_case(made(folder / "drive.blf", lambda path: _write_blf(path, scale, MANY_MESSAGES)), MANY_MESSAGES)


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
