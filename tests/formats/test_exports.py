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
    "hobo.csv": (
        '"Plot Title: 7"\n"#","Date Time, GMT-04:00","T","Coupler Attached","End Of File"\n'
        "1,05/14/24 04:00:00 AM,70.1\n2,05/14/24 04:00:01 AM,70.2\n",
        {},
        {"#": [1, 2], "T": [70.1, 70.2], "Coupler Attached": [None, None], "End Of File": [None, None]},
    ),
    "pandas levels.csv": (
        f",p,p,q\n,min,max,min\ntime,,,\n{ONE},1,3,5\n{TWO},2,4,6\n",
        {},
        {"p.min": [1, 2], "p.max": [3, 4], "q.min": [5, 6]},
    ),
    "pandas unnamed index.csv": (f",p,q\n,mean,std\n{ONE},1,3\n{TWO},2,4\n", {}, {"p.mean": [1, 2], "q.std": [3, 4]}),
    "pandas no index.csv": (f"time,p,p\n,min,max\n{ONE},1,3\n{TWO},2,4\n", {}, {"p.min": [1, 2], "p.max": [3, 4]}),
    "pandas named levels.csv": (
        f"part,,p,p\nprobe,,1,2\nsite,time,,\nx,{ONE},1,3\ny,{TWO},2,4\n",
        {},
        {"site": ["x", "y"], "p.1": [1, 2], "p.2": [3, 4]},
    ),
    "titled.csv": (f",Run 7,\n,a,b\n{ONE},1,3\n{TWO},2,4\n", {}, {"a": [1, 2], "b": [3, 4]}),
    "merged.csv": (f"Time,Pump,\n,P,T\n,bar,K\n{ONE},1,3\n{TWO},2,4\n", {}, {"Pump.P": [1, 2], "Pump.T": [3, 4]}),
    "two scales.csv": (f"Time,T,T\n,degC,degF\n{ONE},1,3\n{TWO},2,4\n", {}, {"T": [1, 2], "T_2": [3, 4]}),
    "total first.csv": (
        f"who,time,a\nmax,{ONE},1\ntotal,{TWO},2\nTotal,,3\n",
        {},
        {"who": ["max", "total"], "a": [1, 2]},
    ),
    "total sample.csv": ("t,a\n0,1\n1,2\nTotal,3\n", {"sample_rate": 1, **ORIGIN}, {"t": [0, 1], "a": [1, 2]}),
    "web.log": (f"#Version: 1.0\n#Fields: date time verb\n{ONE} GET\n{TWO} PUT\n", {}, {"verb": ["GET", "PUT"]}),
    "commented.txt": (
        "# id time state\nx 1715673600 on\ny 1715673601 off\n",
        {},
        {"id": ["x", "y"], "state": ["on", "off"]},
    ),
    "tickets.txt": (f"ticket,time\n#1,{ONE}\n#2,{TWO}\n", {}, {"ticket": ["#1", "#2"]}),
    "no header.txt": (f"{ONE},on,x\n{TWO},off,y\n", {}, {"column_2": ["on", "off"], "column_3": ["x", "y"]}),
    "one column.txt": ("volts\n1\n2\n", {"sample_rate": 1, **ORIGIN}, {"volts": [1, 2]}),
    "words.txt": (
        "name\tcity\nann\trome\nbob\toslo\n",
        {"sample_rate": 1, **ORIGIN},
        {"name": ["ann", "bob"], "city": ["rome", "oslo"]},
    ),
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
        ("a.csv", f",state,mode\n,on,x\n{ONE},on,y\n{TWO},off,y\n", 2),
        ("a.csv", f"who,time,a\nann,{ONE},1\nMax,,2\n", 3),
        ("a.csv", f"title,time\nann,{ONE}\nNotes on a pump,\n", 3),
        ("a.csv", "kind,time\nsum,1715673600\nsum,1715673601\ntotal,1715673602,5\n", 4),
        ("a.csv", f"time,a,b\n{ONE},1\n{ONE},1\n{TWO},1\n{TWO},1,2\n", 2),
        ("a.csv", f"time,a,event\n{ONE},1,\n{ONE},1,\n{TWO},1.", 4),
        ("a.csv", f"time,job,a\n{ONE},x,2\nCompleted,y,8\n{TWO},z,4\n", 3),
        ("a.csv", f"time,a\n{ONE},2\n{TWO},4\nEnd,8\n", 4),
        ("a.csv", f"time,a\n{ONE},2\n{TWO},4\n---,3,4\n", 4),
        ("a.csv", f"time,a,b\n{ONE},1,2\nsensor stopped,,\n{TWO},3,4\n", 3),
        ("a.csv", f"kind,time,a\nmax temp,{ONE},1\nmin temp,{TWO},2\nmax temp", 4),
        ("a.csv", f"time,s,s,a\n,on,off,\n{ONE},on,on,3\n{TWO},on,off,3\n", 2),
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
        "Country,2020\nFrance,15\nSpain,3\n",
        "name,1,2,3\nann,15,25,7\nbob,3,4,9\n",
        "a,0,50,100\nb,,20,70\nc,3,,2\n",
        "Sample,400,410,420\nA,0.1,0.2,0.1\nB,0.3,0.4,0.2\n",
        "0,1,2\n0.5,1.5,2.5\n",
        "Type\tEvent\tTime\tComment\n1\tstarted\t0\t\n\nTime (s)\ta\tb\n0\t1\t2\n1\t1\t2\n2\t1\t2\n",
    ],
)
def test_a_doubtful_start_asks_for_the_header_row(text, tmp_path):
    with pytest.raises(AmbiguousInput, match="HEADER_ROW"):
        extract(tmp_path, "a.csv", text, on_bad_record="reject", **NOW)


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("Country,2020,2021\nFrance,15,25\nSpain,3,2000\n", ["Country", "2020", "2021"]),
        ("Census\n\n,Code,2020,2010\nFrance,FR,1.5,25\nSpain,ES,3,4\n", ["column_1", "Code", "2020", "2010"]),
        ("Country,1/22/20,1/23/20\nFrance,15,25\nSpain,3,4\n", ["Country", "1/22/20", "1/23/20"]),
        ("ann,1990,1995\nbob,1985,1999\n", ["column_1", "column_2", "column_3"]),
        ("ann,1,2,3\nbob,4,5,6\n", ["column_1", "column_2", "column_3", "column_4"]),
    ],
)
def test_a_series_unlike_the_rows_below_it_is_their_header(text, names, tmp_path):
    columns = extract(tmp_path, "a.csv", text, **NOW).columns
    assert (list(columns)[1:], len(columns["timestamp"])) == (names, 2)


def test_rows_may_leave_out_the_words_that_others_end_in(tmp_path):
    text = f"time,a,alarm\n{ONE},1\n{ONE},2,high\n{TWO},3\n"
    assert extract(tmp_path, "a.csv", text).columns["alarm"] == [None, "high", None]


@pytest.mark.parametrize(
    ("text", "settings"),
    [
        (f"due,made,a\n{ONE},{ONE},1\nCompleted,{TWO},2\n{TWO},{TWO},3\n", {"timestamp_column": "made"}),
        ("id,ts,a\n1,1715673600,1\nTotal,1715673601,2\n3,1715673602,3\n", {}),
        ("id,t,a\n1,0,1\nSum,1,2\n3,2,3\n", ORIGIN),
        (f"done,task,a\n{ONE},x,1\nnot finished,y,2\n{TWO},z,3\n", NOW),
    ],
)
def test_a_record_is_no_footer_for_one_word_in_it(text, settings, tmp_path):
    assert extract(tmp_path, "a.csv", text, **settings).columns["a"] == [1, 2, 3]


def test_a_first_record_is_no_row_of_types(tmp_path):
    text = "window,side,a\n30s,long,\n60s,short,1\n5d,long,2\n"
    assert extract(tmp_path, "a.csv", text, **NOW).columns["a"] == [None, 1, 2]


def test_a_table_of_statistics_is_no_footer(tmp_path):
    text = "Serial,1234\n\nsummary,low,high\nmin,1,2\nmax,3,4\n"
    assert extract(tmp_path, "a.csv", text, **NOW).columns["summary"] == ["min", "max"]


@pytest.mark.parametrize("size", [16, 1 << 20])
def test_a_total_is_a_record_that_lost_its_time_where_other_records_are_totals(size, tmp_path, chunk_bytes):
    chunk_bytes(size)
    text = f"sector,time,a\nTotal,{ONE},5\nSteel,{ONE},2\nSteel,{TWO},3\nTotal,,6\n"
    with pytest.raises(MalformedInput, match=r"line 5: .*ON_BAD_RECORD"):
        extract(tmp_path, "a.csv", text)


def test_totals_that_start_late_are_records_too(tmp_path):
    text = "sector,time,a\n" + f"Steel,{ONE},2\n" * 5000 + f"Total,{TWO},5\nTotal,,6\n"
    with pytest.raises(MalformedInput, match="line 5003: "):
        extract(tmp_path, "a.csv", text)


def test_a_table_without_a_time_keeps_rows_that_read_like_footers(tmp_path):
    text = "item,count\npump,1\nEnd of season,\nTotal,3\n"
    assert extract(tmp_path, "a.csv", text, **NOW).columns["item"] == ["pump", "End of season", "Total"]
