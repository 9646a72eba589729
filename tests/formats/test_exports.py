"""Files laid out as instruments and programs write them."""

import pytest

from extractors.errors import AmbiguousInput, MalformedInput
from tests.support.files import SECOND, T0, extract

ORIGIN = {"time_origin": "2024-05-14T08:00:00Z"}
NOW = {"timestamp_column": "@now"}
ONE, TWO = "2024-05-14 08:00:00", "2024-05-14 08:00:01"

EXPORTS = {
    "labview.lvm": (
        "LabVIEW Measurement\t\nWriter_Version\t2\nTime_Pref\tRelative\nDate\t2024/05/14\nTime\t08:00:00.12\n"
        "***End_of_Header***\t\n\t\nChannels\t2\t\t\nSamples\t2\t2\t\nDate\t2024/05/14\t2024/05/14\t\n"
        "X_Dimension\tTime\tTime\t\nDelta_X\t1.0\t1.0\t\n***End_of_Header***\t\t\t\n"
        "X_Value\ta\tb\tComment\n0.0\t1\t3\n1.0\t2\t4\n",
        ORIGIN,
        {"a": [1, 2], "b": [3, 4], "Comment": [None, None]},
    ),
    "scope.csv": ("x-axis,1,2\nsecond,Volt,Volt\n+0E+00,1,3\n+1E+00,2,4\n", ORIGIN, {"1": [1, 2], "2": [3, 4]}),
    "scanner.csv": (
        "Acquisition Date:,5/14/2024 8:00:00 AM\nChannel,Name,Function,Range,Unit\n101,in,Temp,None,C\n"
        "Scan,Time,101\n1,5/14/2024 08:00:00:000,21.5\n2,5/14/2024 08:00:01:000,22.5\n",
        {},
        {"Scan": [1, 2], "101": [21.5, 22.5]},
    ),
    "station.dat": (
        '"TOA5","st","CR1000","1234","Std.32","CPU:x","5678","T1"\n"TIMESTAMP","RECORD","V","T"\n'
        f'"TS","RN","Volts","Deg C"\n"","","Min","Avg"\n"{ONE}",0,12,3\n"{TWO}",1,13,4\n',
        {},
        {"RECORD": [0, 1], "V": [12, 13], "T": [3, 4]},
    ),
    "pairs.csv": (
        "Model,DL9\n" + "".join(f"Key{n},{n}\n" for n in range(20)) + f"when,a\n{ONE},1\n{TWO},2\n",
        {},
        {"a": [1, 2]},
    ),
    "untimed.csv": ("Model,DL9\nShift,late\nx,a\n5,1\n6,2\n", {"sample_rate": 1, **ORIGIN}, {"x": [5, 6], "a": [1, 2]}),
    "pandas.csv": (f",0,1\n{ONE},1,3\n{TWO},2,4\n", {}, {"0": [1, 2], "1": [3, 4]}),
    "r.txt": (f'"time" "a"\n"1" "{ONE}" 5\n"2" "{TWO}" 6\n', {}, {"column_1": [1, 2], "a": [5, 6]}),
    "spectra.csv": (
        "n,400,410\n1,5,7\n2,6,8\n",
        {"sample_rate": 1, **ORIGIN},
        {"n": [1, 2], "400": [5, 6], "410": [7, 8]},
    ),
    "french.csv": ("Temps (s);U\n0;1,5\n1;2,5\n", ORIGIN, {"U": [1.5, 2.5]}),
    "odd units.csv": ("Time,a,b\ns,ADC,raw\n0,1,3\n1,2,4\n", ORIGIN, {"a": [1, 2], "b": [3, 4]}),
    "tab padding.csv": (f'time,a,b\n{ONE},\t1\t,\t"x,y"\n{TWO},\t2,z\n', {}, {"a": [1, 2], "b": ["x,y", "z"]}),
    "error cells.csv": (f"a,time\n#DIV/0!,{ONE}\n1.5,{TWO}\n", {}, {"a": ["#DIV/0!", "1.5"]}),
    "late index.csv": (f",time,a\n,{ONE},1\n7,{TWO},2\n", {}, {"column_1": [None, 7], "a": [1, 2]}),
    "hosts.csv": (
        f"time,a\n{ONE},192.168.100.200\n{TWO},10.100.100.200\n",
        {},
        {"a": ["192.168.100.200", "10.100.100.200"]},
    ),
    "tickets.csv": (f"ticket,time,a\nNA,{ONE},1\n#3,{TWO},2\n", {}, {"ticket": ["NA", "#3"], "a": [1, 2]}),
    "time last.csv": (f"Start time,{ONE}\nGain,1,1\nT,time\n1.5,{ONE}\n2.5,{TWO}\n", {}, {"T": [1.5, 2.5]}),
    "states.txt": ("Rate\t100\tHz\nstate\tt\non\t1715673600\noff\t1715673601\n", {}, {"state": ["on", "off"]}),
    "serial.csv": (f"Serial;1234\nLogged;T\n{ONE};5\n{TWO};6\n", {}, {"T": [5, 6]}),
    "serial.txt": ("Serial,1234\nid,time\nm,1715673600\nn,1715673601\n", {}, {"id": ["m", "n"]}),
    "gain.csv": (f"Gain,1\nLogged,state\n{ONE},on\n{TWO},off\n", {}, {"state": ["on", "off"]}),
    "rows.jsonl": (f'["{ONE}",1]\n["{TWO}",2]\n', {}, {"column_2": [1, 2]}),
    "nested time.json": (
        f'{{"timestamp":"{ONE}","data":[{{"m":{{"at":"{ONE}"}},"a":1}},{{"m":{{"at":"{TWO}"}},"a":2}}]}}',
        {},
        {"a": [1, 2]},
    ),
    "epochs.json": (
        f'{{"timestamp":"{ONE}","data":[{{"seen_at":1715673600,"a":1}},{{"seen_at":1715673601,"a":2}}]}}',
        {},
        {"a": [1, 2]},
    ),
    "documents.json": (
        f'{{\n"time":"{ONE}","v":[{{"time":1}}]}}\n{{\n"time":"{TWO}","v":[]}}',
        {},
        {"v": ['[{"time":1}]', "[]"]},
    ),
}


@pytest.mark.parametrize("size", [16, 1 << 20])
@pytest.mark.parametrize("name", EXPORTS)
def test_an_export_gives_its_table(name, size, tmp_path, chunk_bytes):
    if not name.endswith("json"):
        chunk_bytes(size)
    text, settings, expected = EXPORTS[name]
    columns = extract(tmp_path, name, text, **settings).columns
    assert list(columns.items()) == [("timestamp", [T0, T0 + SECOND]), *expected.items()]


@pytest.mark.parametrize(
    ("text", "first_column"),
    [
        ("name,grade\nann,A\nbob,2\ncid,3\n", ["ann", "bob", "cid"]),
        ("name,city,closed\nann,rome,\nbob,oslo,N/A\ncid,bern,2024-05-14\n", ["ann", "bob", "cid"]),
    ],
)
def test_rows_without_values_are_neither_header_nor_units(text, first_column, tmp_path):
    assert extract(tmp_path, "a.csv", text, **NOW).columns["name"] == first_column


@pytest.mark.parametrize(
    ("name", "text", "line"),
    [
        ("a.csv", f"stamp,a,b\n,on,off\n{ONE},on,off\n", 2),
        ("a.csv", f"when,a,b\npending,ERR,ERR\n{ONE},1,2\n{TWO},1,2\n", 2),
        ("a.csv", f"ERR,1.5,2\n{ONE},1,2\n{TWO},1,2\n", 1),
        ("a.csv", f"time,a,b\n{ONE},1,5,2,5\n{TWO},1,6,2,6\n", 2),
        ("a.csv", f"on,{ONE},1\noff,{ONE},1\nstate,time,a\non,{TWO},2\n", 3),
        ("a.csv", f"time,a\n{ONE},1\n########,2\n", 3),
        ("a.csv", "time,a\n" + f"{ONE},1.5\n" * 4 + f"{TWO},2.\0\0\0", 6),
        ("a.txt", f"time,a\n{ONE},1\n{ONE},1,2\n{ONE}\n{TWO},1\n", 3),
        ("a.txt", f"time  a\n{ONE}  1\n{ONE}  1\x1f2\n{TWO}  1\n", 3),
        ("a.json", f'{{"time":"{ONE}"}}\n{{"time":"{TWO}","a', 2),
        ("a.jsonl", f'[INFO] started\n{{"time":"{ONE}"}}\n', 1),
        ("a.jsonl", f'{{"time":"{ONE}","a":1NaN}}\n', 1),
    ],
)
def test_a_bad_record_is_not_mistaken_for_layout(name, text, line, tmp_path):
    with pytest.raises(MalformedInput, match=f"line {line}: .*ON_BAD_RECORD"):
        extract(tmp_path, name, text)


def test_a_second_table_is_never_put_under_the_names_of_the_first(tmp_path):
    with pytest.raises(MalformedInput, match="other names"):
        extract(tmp_path, "a.csv", f"time,a\n{ONE},1\n\ntime,b\n{TWO},3\n", on_bad_record="reject")


@pytest.mark.parametrize(
    "text",
    [
        "0,1,2\n0.5,1.5,2.5\n",
        "Type\tEvent\tTime\tComment\n1\tstarted\t0\t\n\nTime (s)\ta\tb\n0\t1\t2\n1\t1\t2\n2\t1\t2\n",
    ],
)
def test_a_doubtful_start_asks_for_the_header_row(text, tmp_path):
    with pytest.raises(AmbiguousInput, match="HEADER_ROW"):
        extract(tmp_path, "a.csv", text, on_bad_record="reject", **NOW)
