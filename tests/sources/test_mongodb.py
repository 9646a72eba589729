import itertools
import json
import math
import uuid
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import bson
import pytest
from bson import Binary, Code, DatetimeMS, DBRef, Decimal128, Int64, MaxKey, ObjectId, Regex, Timestamp
from hypothesis import given
from hypothesis import strategies as st

from extractors.errors import (
    AccessDenied,
    InvalidConfig,
    MalformedInput,
    RequestRejected,
    SourceNotFound,
    SourceUnavailable,
)
from extractors.sources.mongodb import convert, documents
from extractors.table.flatten import from_records
from extractors.table.text import as_text
from extractors.testing import AuthConformance, Result, Subject, run
from tests.support.databases import PASSWORD, mongo  # noqa: F401
from tests.support.files import ROOT, SECOND, T0
from tests.support.manual import command
from tests.support.relay import relay
from tests.support.servers import free_port

ID = "66431a000102030405060708"
UUID = uuid.UUID("0e37df36-f698-11e6-8dd4-cb9ced3df976")
LONG = "12345678901234567890.123456789"


def at(seconds):
    return datetime(2024, 5, 14, 8, tzinfo=UTC) + timedelta(seconds=seconds)


class Store:
    def __init__(self, server, collection, folder):
        self.server, self.collection, self.folder, self._runs = server, collection, folder, itertools.count()
        self.settings = {"url": server.url, "collection": collection.name}

    def add(self, *numbers, time=at):
        self.collection.insert_many([{"n": number, "time": time(number)} for number in numbers])

    def extract(self, **settings):
        return run(convert, self.folder / f"out-{next(self._runs)}", **self.settings | settings)

    def numbers(self, **settings):
        return self.extract(**settings).columns.get("n", [])

    def new(self, cursor="time", **settings):
        return sorted(self.numbers(cursor_column=cursor, state_url=self.folder / "state.json", **settings))


@pytest.fixture
def store(request, tmp_path):
    server = request.getfixturevalue("mongo")
    with server.connect() as client:
        yield Store(server, client.plant[f"c{uuid.uuid4().hex}"], tmp_path)


class TestConformance(AuthConformance):
    @pytest.fixture
    def subject(self, store):
        store.add(0, 1, 2)
        url = store.server.url
        return Subject(
            convert,
            store.settings,
            {"timestamp": [T0, T0 + SECOND, T0 + 2 * SECOND], "n": [0, 1, 2]},
            empty={"query": {"n": 9}},
            broken={"query": {"n": {"$nonsense": 1}}},
            unreachable={
                "url": url.replace(str(store.server.port), str(free_port())) + "?serverSelectionTimeoutMS=200"
            },
            denied={"url": url.replace(PASSWORD, "not-the-password")},
            secrets=[PASSWORD, "not-the-password"],
        )


@pytest.mark.parametrize(
    ("stored", "expected"),
    [
        ([ObjectId(ID), None], [ID, None]),
        (
            [Decimal128("19.99"), Decimal128("-0.5"), Decimal128("Infinity"), Decimal128("1E+3")],
            [19.99, -0.5, math.inf, 1000.0],
        ),
        ([Decimal128(LONG), Decimal128("-0.10"), Decimal128("1E-50"), 2], [LONG, "-0.10", "1E-50", "2"]),
        ([1, Int64(2**63 - 1), None], [1, 2**63 - 1, None]),
        ([1, 1.5, math.nan], [1.0, 1.5, math.nan]),
        ([Int64(2**53 + 1), 1.5], [str(2**53 + 1), "1.5"]),
        ([1, "007", True, at(0), [1]], ["1", "007", "true", "2024-05-14T08:00:00Z", "[1]"]),
        (["12", "", "é\0☃"], ["12", "", "é\0☃"]),
        ([True, False], [1, 0]),
        ([at(0.001), DatetimeMS(-1)], ["2024-05-14T08:00:00.001Z", "1969-12-31T23:59:59.999Z"]),
        ([DatetimeMS(2**63 - 1), at(0)], ["+292278994-08-17T07:12:55.807Z", "2024-05-14T08:00:00Z"]),
        ([Binary.from_uuid(UUID), b"\0\xff"], [str(UUID), "00ff"]),
        (
            [[ObjectId(ID), Decimal128(LONG), {"at": at(0)}, None, Binary.from_uuid(UUID)], []],
            [f'["{ID}",{LONG},{{"at":"2024-05-14T08:00:00Z"}},null,"{UUID}"]', "[]"],
        ),
        (
            [
                [
                    b"\0\xff",
                    Binary(b"\1", 128),
                    Int64(5),
                    2.0,
                    Code("f"),
                    DBRef("c", 1),
                    Timestamp(5, 1),
                    Decimal128("NaN"),
                ]
            ],
            ['["00ff","01",5,2.0,"f",{"$ref":"c","$id":1},{"$timestamp":{"t":5,"i":1}},NaN]'],
        ),
        (
            [[math.nan], [0.5], [{"a": -math.inf}], [1e-5, b"\1"], [1e16]],
            ["[NaN]", "[0.5]", '[{"a":-Infinity}]', '[1e-05,"01"]', "[1e+16]"],
        ),
        (
            [Regex("^a", "i"), Timestamp(5, 1), MaxKey(), Code("f")],
            [
                '{"$regularExpression":{"pattern":"^a","options":"i"}}',
                '{"$timestamp":{"t":5,"i":1}}',
                '{"$maxKey":1}',
                '{"$code":"f"}',
            ],
        ),
    ],
)
def test_values_are_exact(store, stored, expected):
    store.collection.insert_many([{"v": value, "after": 1} for value in stored])
    columns = store.extract(timestamp_column="@now").columns
    assert (repr(columns["v"]), columns["after"]) == (repr(expected), [1] * len(stored))


def test_keep_types(store):
    store.collection.insert_one({"_id": 1, "time": at(0), "d": Decimal128(LONG), "b": True, "l": [1, 2], "at": at(1)})
    assert store.extract(keep_types=True).columns == {
        "timestamp": [T0],
        "_id": [1],
        "d": [Decimal(LONG)],
        "b": [True],
        "l": [[1, 2]],
        "at": [at(1)],
    }


def test_a_field_or_a_type_first_seen_in_the_last_document_is_kept(store):
    store.collection.insert_many([{"v": 7, "pad": "x" * 900} for _ in range(12000)] + [{"v": "seven", "a": {"b": 1}}])
    columns = store.extract().columns
    assert (columns["v"], columns["a.b"]) == (["7"] * 12000 + ["seven"], [None] * 12000 + [1])


KEYS = st.sampled_from(["a", "ab", "b", "a long key of some words", "a long key of some birds", "é"])
SCALARS = st.none() | st.booleans() | st.integers(-(2**63), 2**63 - 1) | st.text(max_size=5)
VALUES = st.recursive(SCALARS, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner), max_leaves=8)


@given(st.lists(st.dictionaries(KEYS, VALUES), min_size=1, max_size=8))
def test_documents_of_any_shape_flatten_as_records_do(records):
    def cells(batch):
        columns = {name: as_text(column).to_pylist() for name, column in batch.columns.items()}
        return {name: values for name, values in columns.items() if any(value is not None for value in values)}

    [(data, starts)] = documents.blocks(b"".join(map(bson.encode, records)))
    assert cells(documents.decode(data, starts, keep_types=False)) == cells(from_records(records))


def test_filters_take_extended_json(store):
    store.add(0, 1, 2)
    store.collection.insert_one({"_id": ObjectId(ID), "n": 3, "time": at(3), "d": Decimal128("1.5"), "s": "Valve"})
    assert store.numbers(query={"time": {"$gt": {"$date": "2024-05-14T10:00:01+02:00"}}}) == [2, 3]
    assert store.numbers(query='{"n": {"$lt": 1.50}}') == store.numbers(query="n: {$in: [0, 1.00]}") == [0, 1]
    for query in (
        {"_id": {"$oid": ID}},
        {"d": {"$numberDecimal": "1.50"}},
        {"time": {"$date": {"$numberLong": str(T0 // 10**6 + 3000)}}},
        {"s": {"$regex": "^val", "$options": "i", "$ne": "x"}},
    ):
        assert store.numbers(query=query) == [3]
    with pytest.raises(InvalidConfig, match="QUERY has bad Extended JSON"):
        store.numbers(query={"_id": {"$oid": "12"}})


def test_projection_sort_and_limit(store):
    store.add(1, 2, 0)
    for sort in ({"n": -1}, [["n", "desc"]], "-n", "n desc, time", [{"n": -1}]):
        assert store.extract(projection={"_id": 0, "n": 1}, sort=sort, limit=2, batch_size=1).table.drop(
            ["timestamp"]
        ).to_pydict() == {"n": [2, 1]}
    assert list(store.extract(projection=["n"], sort="n").columns) == ["timestamp", "_id", "n"]


def test_a_pipeline_runs_between_the_filter_and_the_sort(store):
    store.add(*range(7))
    pipeline = [{"$group": {"_id": {"$mod": ["$n", 2]}, "n": {"$sum": "$n"}, "time": {"$min": "$time"}}}]
    columns = store.extract(query={"n": {"$gt": 0}}, pipeline=pipeline, sort={"n": -1}, projection={"_id": 0}).columns
    assert columns == {"timestamp": [T0 + 2 * SECOND, T0 + SECOND], "n": [12, 9]}
    with pytest.raises(RequestRejected, match="only reads"):
        store.extract(pipeline=[{"$out": "copy"}])


@pytest.mark.parametrize("more", [{}, {"pipeline": [{"$set": {"twice": {"$multiply": ["$n", 2]}}}]}])
def test_many_documents_on_one_cursor_value_across_a_run_boundary(store, more):
    store.add(*range(500), time=lambda number: at(min(number, 5)))
    assert store.new(**more) == list(range(500))
    store.add(*range(500, 900), time=lambda _: at(5))
    assert store.new(**more) == list(range(500, 900))
    assert store.new(**more) == []


@pytest.mark.parametrize(
    ("cursor", "time"), [("time", at), ("n", at), ("_id", at), ("time", lambda n: at(n * 9000).isoformat())]
)
def test_the_server_does_the_filtering(store, cursor, time, monkeypatch):
    monkeypatch.setattr("extractors.table.trail.ROWS", 100)
    store.add(*range(5000), time=time)
    with relay(store.server.port) as counted:
        url = counted.url(store.server.url)
        assert len(store.new(cursor, url=url)) == 5000
        first_run, counted.received = counted.received, 0
        store.add(5000, time=time)
        assert store.new(cursor, url=url) == [5000]
        assert counted.received < first_run / 5


@pytest.mark.parametrize("time", [at, lambda n: at(n) if n % 2 else at(n).isoformat()])
def test_max_records_pages_through_dates_and_through_dates_mixed_with_text(store, time):
    store.add(7, 2, 9, 0, 5, 3, 8, 1, 6, 4, time=time)
    pages = [store.new(max_records=3) for _ in range(5)]
    assert sorted(number for page in pages for number in page) == list(range(10))


@pytest.mark.parametrize("cursor", ["time", "n", "_id"])
def test_a_document_that_arrives_after_a_higher_one_comes_in_the_next_run(store, cursor):
    documents = [{"_id": ObjectId(f"{n:a>24}"), "time": at(n), "n": n} for n in (1, 2, 3)]
    store.collection.insert_many(documents[::2])
    assert store.new(cursor) == [1, 3]
    store.collection.insert_one(documents[1])
    assert (store.new(cursor), store.new(cursor)) == ([2], [])


def test_a_document_with_no_cursor_value_is_reported(store):
    store.add(1)
    assert store.new("n") == [1]
    store.collection.insert_one({"time": at(2)})
    with pytest.raises(MalformedInput, match="CURSOR_COLUMN"):
        store.new("n")


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"shard_column": "n"},
        {"start": "2024-05-14T08:00:00Z", "end": "2024-05-14T08:01:30Z", "cursor_column": "time"},
    ],
)
def test_shards_are_disjoint_and_whole(store, settings):
    store.add(*range(90))
    shares = [store.numbers(shard=f"{index}/3", **settings) for index in range(3)]
    assert sorted(number for share in shares for number in share) == list(range(90))
    assert all(shares)


def test_a_connection_lost_in_mid_result_is_never_a_short_table(store):
    store.add(*range(5000))
    with relay(store.server.port, cut_after=100_000) as cutting, pytest.raises(SourceUnavailable):
        store.extract(url=cutting.url(store.server.url) + "?serverSelectionTimeoutMS=5000")


def test_mistakes_are_named(store):
    store.add(0)
    name, url = store.collection.name, store.server.url
    with pytest.raises(SourceNotFound, match=f"Did you mean '{name}'"):
        store.extract(collection=name[:-1])
    for bad, words in (
        (f"{url}?tsl=true", "Unknown option"),
        (url.removesuffix("plant"), "DATABASE"),
        ("mongodb://ann:hunter22/x@h", "PASSWORD"),
    ):
        with pytest.raises(InvalidConfig, match=words) as refusal:
            store.extract(url=bad)
        assert "hunter22" not in str(refusal.value)
    assert store.numbers(url=url.replace(f":{PASSWORD}", ""), password=PASSWORD) == [0]


def test_a_hosted_url_reaches_no_file_socket_or_ambient_credentials(store, monkeypatch):
    monkeypatch.delattr("extractors.sources.mongodb.connection.MongoClient")  # the guards come before the driver
    socket = f"mongodb://{str(store.folder).replace('/', '%2F')}%2Fa.sock/plant"
    for url in (f"{store.server.url}?tlsCAFile={store.folder}/a", f"{store.server.url}?authMechanism=GSSAPI", socket):
        with pytest.raises(AccessDenied, match="hosted"):
            store.extract(url=url, hosted=True)


def test_the_documented_job(store):
    alarms = [
        {"time": at(second), "level": level, "sensor": {"id": "P1"}}
        for second, level in ((2, 2), (1, 3), (0, 1), (-1, 5))
    ]
    store.collection.database.alarms.insert_many(alarms)
    variables = json.dumps({"PLANT_URL": store.server.url})
    result = run(convert, store.folder / "job", config=ROOT / "docs/examples/mongodb.yaml", vars=variables)
    assert result.columns == {"timestamp": [T0 + SECOND, T0 + 2 * SECOND], "level": [3, 2], "sensor.id": ["P1", "P1"]}
    command("docs/databases.md", "run mongodb").swap({"mongodb://db/plant": store.server.url}).shell(store.folder)
    assert Result(store.folder / "out").columns["level"] == [2, 3, 5]


@pytest.mark.parametrize("settings", [{"sort": [1]}, {"sort": {"n": "up"}}, {"projection": [{"n": 1}]}])
def test_a_sort_or_projection_of_the_wrong_shape_is_refused(store, settings):
    with pytest.raises(InvalidConfig, match=r"SORT|PROJECTION"):
        store.extract(**settings)


def test_an_error_in_a_later_reply_is_the_servers_own(store):
    store.add(*range(9))
    with pytest.raises(RequestRejected, match="zero"):
        store.extract(query={"$expr": {"$divide": [1, {"$subtract": ["$n", 8]}]}}, batch_size=2)


@given(
    st.lists(st.lists(VALUES | st.floats() | st.floats(-1e20, 1e20) | st.binary(max_size=3), max_size=4), min_size=1)
)
def test_arrays_are_spelled_as_those_of_records_are(lists):
    records = [{"v": items} for items in lists]
    [(data, starts)] = documents.blocks(b"".join(map(bson.encode, records)))
    assert as_text(documents.decode(data, starts, False).columns["v"]) == as_text(from_records(records).columns["v"])
