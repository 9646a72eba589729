# ruff: noqa: F811
import itertools
import json
import re
import threading
import uuid

import pytest

from extractors.errors import InvalidConfig, RequestRejected, SourceNotFound, SourceUnavailable
from extractors.sources.dynamodb import convert
from extractors.testing import AuthConformance, Result, Subject, run
from tests.support.aws import REGION, SECRET, aws_error, moto, pointed_at, refusing_keys  # noqa: F401
from tests.support.files import SECOND, T0
from tests.support.http import server  # noqa: F401
from tests.support.manual import command
from tests.support.servers import free_port

DIGITS_38 = "12345678901234567890123456789012345678"


def make_table(moto, items, name=None):
    client, name = moto.client("dynamodb"), name or uuid.uuid4().hex
    client.create_table(
        TableName=name,
        KeySchema=[{"AttributeName": "id", "KeyType": "HASH"}],
        AttributeDefinitions=[{"AttributeName": "id", "AttributeType": "S"}],
        BillingMode="PAY_PER_REQUEST",
    )
    for number, item in enumerate(items):
        client.put_item(TableName=name, Item={"id": {"S": f"k{number:02}"}, **item})
    return moto.settings | {"table_name": name}


def reading(number):
    return {"time": {"N": str(T0 // SECOND + number)}, "psi": {"N": str(number)}, "state": {"S": f"s{number % 2}"}}


@pytest.fixture(scope="module")
def readings(moto):
    return make_table(moto, map(reading, range(20)))


@pytest.fixture
def scan(tmp_path):
    folders = (tmp_path / str(number) for number in itertools.count())
    return lambda settings, **more: run(convert, next(folders), **settings | more)


class TestDynamoDb(AuthConformance):
    @pytest.fixture
    def subject(self, readings, server):
        return Subject(
            convert,
            readings,
            {"timestamp": [T0 + number * SECOND for number in range(20)], "psi": list(range(20))},
            empty={"filter_expression": "attribute_exists(nothing)"},
            broken={"table_name": "missing"},
            unreachable=pointed_at(f"http://127.0.0.1:{free_port()}"),
            denied=refusing_keys(server),
            secrets=[SECRET],
        )


def test_every_type_is_exact(moto, scan):
    first = {
        "big": {"N": DIGITS_38},
        "fine": {"N": "0.12345678901234567890123456789012345678"},
        "count": {"N": "9007199254740993"},
        "ratio": {"N": "0.1"},
        "code": {"S": "007"},
        "note": {"S": ""},
        "on": {"BOOL": True},
        "blob": {"B": b"\0\xff"},
        "names": {"SS": ["b", "a"]},
        "sizes": {"NS": ["10", "9", DIGITS_38]},
        "list": {"L": [{"N": "1.5"}, {"NULL": True}, {"M": {"b": {"B": b"\1"}}}]},
        "place": {"M": {"lat": {"N": "1.25"}, "more": {"M": {"name": {"S": "é"}}}}},
        "mixed": {"N": "1"},
    }
    second = {"big": {"N": "1"}, "ratio": {"N": "2"}, "place": {"NULL": True}, "mixed": {"S": "one"}}
    columns = scan(make_table(moto, [first, second])).columns
    del columns["timestamp"]
    assert columns == {
        "big": [DIGITS_38, "1"],
        "blob": ["00ff", None],
        "code": ["007", None],
        "count": [9007199254740993, None],
        "fine": ["0.12345678901234567890123456789012345678", None],
        "id": ["k00", "k01"],
        "list": ['[1.5,null,{"b":"01"}]', None],
        "mixed": ["1", "one"],
        "names": ['["a","b"]', None],
        "note": ["", None],
        "on": [1, None],
        "place.lat": [1.25, None],
        "place.more.name": ["é", None],
        "ratio": [0.1, 2.0],
        "sizes": [f"[9,10,{DIGITS_38}]", None],
    }


def test_a_filter_is_followed_through_empty_pages(readings, scan):
    found = scan(readings, limit=2, filter_expression="psi > :low", expression_attribute_values='{":low": 17.50}')
    assert found.columns["psi"] == [18, 19]


def test_a_projection_with_names(readings, scan):
    found = scan(readings, projection_expression="#t, psi", expression_attribute_names={"#t": "time"})
    assert list(found.columns) == ["timestamp", "psi"]


def test_a_nodestream_job_with_a_scan_filter(readings, scan, tmp_path):
    arguments = {
        "table_name": readings["table_name"],
        "limit": 3,
        "scan_filter": {"state": {"AttributeValueList": [{"S": "s1"}], "ComparisonOperator": "EQ"}},
        "assume_role_arn": "arn:aws:iam::123456789012:role/reader",
        "assume_role_external_id": "agreed-id",
        "region_name": readings["region"],
    }
    job = [{"implementation": "nodestream.pipeline.extractors.stores.aws:DynamoDBExtractor", "arguments": arguments}]
    (tmp_path / "job.json").write_text(json.dumps(job))
    found = scan(readings, config=tmp_path / "job.json", table_name=None, region=None)
    assert found.columns["psi"] == list(range(1, 20, 2))


def test_it_scans_as_the_role_and_in_the_region_that_the_job_names(server, scan):
    keys = "<AccessKeyId>ASIAROLE</AccessKeyId><SecretAccessKey>role-secret</SecretAccessKey>"
    keys += "<SessionToken>role-token</SessionToken><Expiration>2200-01-01T00:00:00Z</Expiration>"
    result = f"<AssumeRoleResult><Credentials>{keys}</Credentials></AssumeRoleResult>"
    granted = f"<AssumeRoleResponse>{result}</AssumeRoleResponse>"
    role = {"assume_role_arn": "arn:aws:iam::123456789012:role/reader", "assume_role_external_id": "agreed-id"}
    settings = pointed_at(server.route("/", granted.encode(), {"Items": [reading(1)]}))
    scan(settings, table_name="pumps", region=None, session_args={"region_name": "eu-west-2"}, **role)
    assuming, scanning = server.requests
    assert [assuming.form[name] for name in ("RoleArn", "ExternalId")] == list(role.values())
    assert re.search(r"=ASIAROLE/\d+/eu-west-2/dynamodb/", scanning.headers["Authorization"])


def test_the_example(moto, tmp_path):
    items = [{"pump": {"S": "north"}, "state": {"S": "running"}, "psi": {"N": psi}} for psi in ("14.5", "14.75")]
    make_table(moto, items, "pump-readings")
    command("docs/aws.md", "run dynamodb").swap({"eu-west-1": REGION}).shell(tmp_path, **moto.variables)
    assert Result(tmp_path / "out").columns["psi"] == [14.75]


def test_shards_of_segments_cover_the_table_once(readings, scan):
    shares = [scan(readings, segments=9, limit=2, shard=f"{index}/2").columns.get("psi", []) for index in range(2)]
    assert sorted(shares[0] + shares[1]) == list(range(20))
    assert all(shares)
    assert sorted(scan(readings, segments=20).columns["psi"]) == list(range(20))


def test_segments_run_at_once_and_keep_their_order(server, scan):
    together = threading.Barrier(3, timeout=60)

    def answer(seen):
        together.wait()
        return {"Items": [reading(seen.json["Segment"])]}

    assert scan(pointed_at(server.route("/", answer)), table_name="pumps", segments=3).columns["psi"] == [0, 1, 2]


def test_a_binary_key_and_the_options_reach_the_next_request(server, scan):
    key = {"id": {"B": "AP8="}, "n": {"N": DIGITS_38}}
    url = server.route("/", {"Items": [], "LastEvaluatedKey": key}, {"Items": [reading(1)]})
    values = {":a": True, ":b": None, ":c": [1.5, "x"], ":d": {"k": {"NS": [1]}}, ":e": {"S": 12}}
    scan(
        pointed_at(url),
        table_name="t-1",
        index_name="i-1",
        consistent_read=True,
        limit=7,
        expression_attribute_values=values,
    )
    assert server.requests[1].json == {
        "TableName": "t-1",
        "IndexName": "i-1",
        "ConsistentRead": True,
        "Limit": 7,
        "ExclusiveStartKey": key,
        "ExpressionAttributeValues": {
            ":a": {"BOOL": True},
            ":b": {"NULL": True},
            ":c": {"L": [{"N": "1.5"}, {"S": "x"}]},
            ":d": {"M": {"k": {"NS": ["1"]}}},
            ":e": {"S": "12"},
        },
    }


def test_it_backs_off_when_throttled(server, scan):
    throttled = aws_error("ProvisionedThroughputExceededException")
    settings = pointed_at(server.route("/", throttled, throttled, {"Items": [reading(4)]})) | {"table_name": "pumps"}
    with pytest.raises(SourceUnavailable, match="ProvisionedThroughputExceeded"):
        scan(settings)
    assert scan(settings, max_attempts=2).columns["psi"] == [4]


@pytest.mark.parametrize(
    ("settings", "kind", "words"),
    [
        ({"table_name": "missing"}, SourceNotFound, "'missing'"),
        ({"projection_expression": "state"}, RequestRejected, "reserved keyword"),
        ({"expression_attribute_values": {":low": "14.50"}}, InvalidConfig, "may be a number or text"),
        ({"expression_attribute_values": {":low": {"N": "many"}}}, InvalidConfig, "type N"),
        ({"filter_expression": "a", "scan_filter": {"a": {"ComparisonOperator": "NULL"}}}, InvalidConfig, "not both"),
    ],
)
def test_mistakes_are_named(readings, scan, settings, kind, words):
    with pytest.raises(kind, match=words):
        scan(readings | settings)
