"""No file of a set is read otherwise than it would be alone."""

import io
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from extractors.clients.file_sets import sorting
from extractors.errors import AmbiguousInput, ExtractionError, MalformedInput
from extractors.sources import file, file_set
from extractors.testing import run
from tests.support.file_sets import write_all
from tests.support.files import SECOND, T0, at


def gather(folder, *texts, **settings):
    write_all(folder / "in", {f"f{number}.csv": text for number, text in enumerate(texts)})
    return run(file_set.convert, folder / "out", globs=str(folder / "in"), **settings)


def test_units_keep_files_apart(tmp_path):
    texts = [f"time,thrust\nUTC,{unit}\n2024-05-14T08:00:00Z,{n}\n" for n, unit in enumerate(["kN", "lbf", "kN"])]
    result = gather(tmp_path, *texts)
    assert [table["thrust"].to_pylist() for table in result.tables.values()] == [[0, 2], [1]]
    assert [output["units"] for output in result.manifest] == [{"thrust": "kN"}, {"thrust": "lbf"}]


def test_preambles_may_differ_in_their_digits_but_names_may_not(tmp_path):
    texts = [f"# serial {10**n}\n\ntime,ch{channel}\n{T0},{n}\n{T0 + 1},x\n" for n, channel in enumerate([1, 1, 2, 1])]
    result = gather(tmp_path, *texts, column_types="ch*=int64", on_bad_record="reject")
    assert [table.drop_columns("timestamp").to_pydict() for table in result.tables.values()] == [
        {"ch1": [0, 1, 3]},
        {"ch2": [2]},
    ]
    assert sorted(reject["position"] for reject in result.rejects) == [f"f{n}.csv line 5" for n in range(4)]


def test_json_lines_that_start_alike_may_still_differ(tmp_path):
    first = f'{{"time": {T0}, "a": {{"b": 1}}}}\n'
    texts = first, first + f'{{"time": {T0}, "c": 2}}', first, first.replace(str(T0), str(T0 // SECOND))
    result = gather(tmp_path, *texts, file_format="jsonl", file_tag="file")
    assert [table["file"].to_pylist() for table in result.tables.values()] == [
        ["f0.csv", "f2.csv"],
        ["f1.csv", "f1.csv"],
        ["f3.csv"],
    ]
    assert result.columns["timestamp"] == [T0] * 5


def test_each_file_has_its_own_epoch_unit(tmp_path):
    result = gather(tmp_path, *(f"time,v\n{T0 // scale},1\n" for scale in (SECOND, 10**6, 1000, 1)))
    assert result.columns["timestamp"] == [T0] * 4


def test_each_file_has_its_own_date_order(tmp_path):
    result = gather(
        tmp_path, "time,v\n13/05/2024 08:00,1\n06/05/2024 08:00,2\n", "time,v\n05/13/2024 08:00,3\n06/05/2024 08:00,4\n"
    )
    assert result.columns["timestamp"] == [at(2024, 5, 13, 8), at(2024, 5, 6, 8), at(2024, 5, 13, 8), at(2024, 6, 5, 8)]


def test_another_file_does_not_decide_a_doubtful_date_order(tmp_path):
    texts = "time,v\n13/05/2024 08:00,1\n", "time,v\n06/05/2024 08:00,2\n"
    with pytest.raises(AmbiguousInput, match=r"f1\.csv.*TIMESTAMP_FORMAT"):
        gather(tmp_path, *texts)
    result = gather(tmp_path, *texts, timestamp_format="%d/%m/%Y %H:%M")
    assert result.tables["f0"]["timestamp"].to_pylist() == [at(2024, 5, 13, 8), at(2024, 5, 6, 8)]


def test_nor_one_that_only_the_end_of_a_large_file_puts_in_doubt(tmp_path):
    large = "time,v\n" + "05/05/2024 08:00,1\n" * 130_000 + "05/06/2024 08:00,2\n"
    with pytest.raises(AmbiguousInput, match="TIMESTAMP_FORMAT"):
        gather(tmp_path, "time,v\n13/05/2024 08:00,1\n", "time,v\n05/13/2024 08:00,1\n", large)


def test_a_large_file_keeps_a_decimal_mark_that_it_shows_late(tmp_path):
    large = "time;v\n" + f"{T0};1\n" * 130_000 + f"{T0};1,234\n"
    assert gather(tmp_path, f"time;v\n{T0};2.5\n", large).tables["f1"]["v"][-1].as_py() == 1.234


@pytest.fixture
def judged(monkeypatch):
    """The name of each file, or of the first of several, whose reading was decided."""
    judge, names = sorting.judge, []
    monkeypatch.setattr(sorting, "judge", lambda name, *rest, **more: names.append(name) or judge(name, *rest, **more))
    return names


def test_small_files_that_start_alike_are_parsed_together(tmp_path, judged):
    result = gather(tmp_path, *(f"time,{'ab'[n % 2]}\n{T0},{n}" + "\n" * (n % 3) for n in range(10)))
    assert [table[1].to_pylist() for table in result.tables.values()] == [[0, 2, 4, 6, 8], [1, 3, 5, 7, 9]]
    assert sorted(judged) == ["f0.csv", "f1.csv"]


def test_one_odd_file_leaves_most_of_its_neighbours_together(tmp_path, judged):
    result = gather(tmp_path, *(f"time,a\n{T0},{n}\n" + "# note\n" * (n == 9) for n in range(32)))
    assert result.columns["a"] == sorted(range(32), key=str)
    assert len(judged) < 8


def test_files_of_one_json_record_are_parsed_together_but_envelopes_are_opened(tmp_path, judged):
    records = [{"time": T0 + n, "a": {"b": n}, "tags": ["x"]} for n in range(5)]
    documents = [*records[:3], {"data": records[3:]}, {"data": []}]
    result = gather(tmp_path, *(json.dumps(each, indent=2) for each in documents), file_format="json", file_tag="file")
    assert result.table.to_pydict() == {
        "timestamp": [T0 + n for n in range(5)],
        "a.b": [0, 1, 2, 3, 4],
        "tags": result.columns["tags"][:1] * 5,
        "file": ["f0.csv", "f1.csv", "f2.csv", "f3.csv", "f3.csv"],
    }
    assert json.loads(result.columns["tags"][0]) == ["x"]
    assert sorted(judged) == ["f0.csv", "f3.csv"]


def test_small_parquet_files_are_joined_only_where_their_units_agree(tmp_path, judged):
    def parquet(n, unit):
        states = pa.array([f"s{n}-{k}" for k in range(100)]).dictionary_encode().cast(pa.dictionary("int8", "string"))
        fields = [pa.field("time", pa.timestamp("ns")), pa.field("v", pa.int64(), metadata={"unit": unit})]
        schema = pa.schema([*fields, pa.field("state", states.type)], {"writer": str(n)})
        pq.write_table(pa.table([[T0] * 100, [n] * 100, states], schema=schema), file := io.BytesIO())
        return file.getvalue()

    result = gather(tmp_path, *(parquet(n, unit) for n, unit in enumerate(["kN", "lbf", "kN", "kN"])))
    assert [output["units"] for output in result.manifest] == [{"v": "kN"}, {"v": "lbf"}]
    assert result.columns["v"][::100] == [0, 2, 3, 1]
    assert result.columns["state"] == [f"s{n}-{k}" for n in (0, 2, 3, 1) for k in range(100)]


def test_a_zone_that_a_preamble_names_is_not_lost_by_joining(tmp_path):
    with pytest.raises(AmbiguousInput, match="TIMEZONE"):
        gather(tmp_path, *["# Time zone: UTC+02:00\ntime,v\n2024-05-14 08:00:00,1\n"] * 3)


def test_each_file_has_its_own_decimal_mark(tmp_path):
    rows = ["1.234;2,5", "1.234;2.5", "1.234.567;2", "1.234;2"]
    result = gather(tmp_path, *(f"time;a;b\n{T0};{row}\n" for row in rows))
    assert [table["a"].to_pylist() for table in result.tables.values()] == [[1234, 1234567], [1.234, 1.234]]


def test_a_file_whose_columns_differ_in_their_marks_shares_no_table_with_others(tmp_path):
    result = gather(tmp_path, f"time;a;b\n{T0};2.5;3,5\n", f"time;a;b\n{T0};4,5;1\n")
    assert [(table["a"][0].as_py(), table["b"][0].as_py()) for table in result.tables.values()] == [
        (2.5, 3.5),
        (4.5, 1),
    ]


def test_rows_without_times_start_at_the_origin_in_each_file(tmp_path):
    result = gather(tmp_path, "a,b\n1,2\n3,4\n", "a,b\n5,6\n", sample_rate=1, time_origin="2024-05-14T08:00:00Z")
    assert result.columns["timestamp"] == [T0, T0 + SECOND, T0]


def test_one_file_does_not_place_another_in_a_repeated_hour(tmp_path):
    with pytest.raises(AmbiguousInput, match="came twice"):
        gather(tmp_path, "time,v\n2024-10-27 02:50,1\n", "time,v\n2024-10-27 02:05,2\n", timezone="Europe/Berlin")


_TIMES = [
    "2024-05-14T08:00:00Z",
    "1715673600",
    "1715673600000",
    "13/05/2024 08:00",
    "05/13/2024 08:00",
    "05/06/2024 08:00",
]
_VALUES = ["1", "2.5", "2,5", "1.234", "1,234", "1.234,5", "1.234.567", '"7"', ""]
_FILE = st.builds(
    lambda time, rows, above, end, last: (
        end.join(["time;a;b", *above, *(f"{time};{a};{b}" for a, b in rows)]) + end * last
    ),
    st.sampled_from(_TIMES[:1] * 4 + _TIMES),
    st.lists(st.tuples(st.sampled_from(_VALUES), st.sampled_from(_VALUES[:3])), min_size=1, max_size=2),
    st.sampled_from([[], [], [], ["UTC;kN;bar"], ["# note"], [""]]),
    st.sampled_from(["\n", "\n", "\r\n"]),
    st.integers(0, 2),
)


@settings(max_examples=80)
@given(texts=st.lists(_FILE, min_size=2, max_size=5))
def test_a_set_gives_the_values_that_its_files_give_alone(tmp_path_factory, texts):
    folder, alone = tmp_path_factory.mktemp("set"), {}
    try:
        for number, text in enumerate(texts):
            write_all(folder, {"one.csv": text})
            alone[f"f{number}.csv"] = run(
                file.convert, folder / f"alone{number}", source=folder / "one.csv"
            ).table.to_pylist()
    except ExtractionError as error:
        with pytest.raises(type(error)):
            gather(folder, *texts)
        return
    together = {}
    for table in gather(folder, *texts, file_tag="file").tables.values():
        for row in table.to_pylist():
            together.setdefault(row.pop("file"), []).append(row)
    if not any(isinstance(value, str) for rows in alone.values() for row in rows for value in row.values()):
        assert together == alone  # text in one file rightly makes text of the column


def as_parquet(values, **options):
    table = pa.table({"time": pa.array([T0] * len(values), pa.timestamp("ns")), "v": values})
    pq.write_table(table, file := io.BytesIO(), **options)
    return file.getvalue()


def test_small_parquet_files_are_decoded_together_and_keep_their_order(tmp_path, judged):
    files = [as_parquet([n, n], row_group_size=1 if n == 3 else 2) for n in range(6)] + [as_parquet([0.5])]
    result = gather(tmp_path, *files, file_tag="file")
    assert result.columns["v"] == [*(n for n in range(6) for _ in "ab"), 0.5]
    assert result.columns["file"] == [*(f"f{n}.csv" for n in range(6) for _ in "ab"), "f6.csv"]
    assert sorted(judged) == ["f0.csv", "f3.csv", "f4.csv", "f6.csv"]


@pytest.mark.parametrize(("damage", "checksum"), [(b"wo\xffd", False), (b"ward", True)])
def test_a_damaged_small_parquet_file_is_named(tmp_path, damage, checksum):
    good = as_parquet(["word"], compression="none", write_page_checksum=checksum, write_statistics=False)
    with pytest.raises(MalformedInput, match=r"f2\.csv is a damaged"):
        gather(tmp_path, good, good, good.replace(b"word", damage), good)


def test_small_parquet_files_that_unpack_to_much_are_read_whole(tmp_path):
    texts = [str(n) * 20_000 for n in range(6)]
    result = gather(tmp_path, *(as_parquet([text] * 200) for text in texts))
    assert result.columns["v"][::200] == texts
    assert result.table.num_rows == 1200


def test_numbers_keep_their_spelling_where_a_later_file_makes_them_text(tmp_path):
    result = gather(tmp_path, *(f"time,v\n{T0},{value}\n" for value in ("1.50", "2.0")), f"v,time\nx,{T0}\n")
    assert result.columns["v"] == ["1.50", "2.0", "x"]
