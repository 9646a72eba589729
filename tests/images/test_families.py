# ruff: noqa: F811
"""Sources extract inside their containers, from servers on loopback."""

import io
import uuid

import pyarrow.parquet as pq
import pytest

from tests.support.apis import by_offset, rows
from tests.support.brokers import broker, started  # noqa: F401
from tests.support.business import Stripe
from tests.support.databases import mongo, mysql, postgres  # noqa: F401
from tests.support.file_sets import THEIR_ROWS, THREE_FILES
from tests.support.files import SECOND, T0
from tests.support.http import server  # noqa: F401
from tests.support.images import run_image
from tests.support.platform import tenant  # noqa: F401
from tests.support.platform.tenant import DATASET, TOKEN
from tests.support.stores import s3_server, store_server  # noqa: F401
from tests.support.streams import PATIENT, numbered, rest_of

pytestmark = pytest.mark.images

TWO_ROWS = {"timestamp": [T0, T0 + SECOND], "id": [0, 1]}


@pytest.fixture
def contained(tmp_path):
    return lambda source_id, **settings: run_image(source_id, tmp_path / uuid.uuid4().hex, network="host", **settings)


def test_files_come_from_an_object_store(contained, store_server):
    url = store_server.url(store_server.new_bucket(THREE_FILES), "runs/")
    columns = contained("cloud-storage", hosted=True, url=url, credentials=store_server.credentials).result.columns
    assert {name: columns[name] for name in THEIR_ROWS} == THEIR_ROWS


def test_pages_come_from_an_api(contained, server):
    url = server.route("/rows", by_offset(rows(25)))
    result = contained("http", hosted=True, url=url, pagination={"strategy": "offset", "limit": 10}).result
    assert result.columns == {"timestamp": [T0 + n * SECOND for n in range(25)], "id": list(range(25))}


def test_charges_come_from_a_business_system(contained, server, tmp_path):
    stripe = Stripe(server, tmp_path)
    stripe.add(T0 // SECOND, amount=1250)
    columns = contained("stripe", hosted=True, **stripe.job).result.columns
    assert (columns["timestamp"], columns["id"], columns["gross"]) == ([T0], ["ch_0"], [12.5])


@pytest.mark.parametrize("engine", ["postgres", "mysql"])
def test_rows_come_from_a_database(contained, request, engine):
    database, table = request.getfixturevalue(engine), f"t{uuid.uuid4().hex}"
    database.execute(
        f"create table {table} (taken timestamp, id int)",
        f"insert into {table} values ('2024-05-14 08:00:00', 0), ('2024-05-14 08:00:01', 1)",
    )
    query = f"select * from {table} order by id"
    assert contained("database", hosted=True, url=database.url, query=query).result.columns == TWO_ROWS


def test_documents_come_from_mongodb(contained, mongo):
    names = {"database": "test", "collection": uuid.uuid4().hex}
    with mongo.connect() as client:
        client["test"][names["collection"]].insert_many(rows(2))
    assert contained("mongodb", hosted=True, url=mongo.url, select_columns="id", **names).result.columns == TWO_ROWS


def test_messages_come_from_a_broker_and_are_uploaded_before_they_are_acknowledged(contained, broker, tenant, tmp_path):
    feed = broker.feed()
    feed.send(numbered(3))
    done = contained(feed.source, **feed.settings, **PATIENT, max_records=3, **tenant.settings)
    assert done.result.columns["n"] == [0, 1, 2]
    assert [n for file in tenant.files for n in file.table["n"].to_pylist()] == [0, 1, 2]
    assert TOKEN not in done.log
    assert rest_of(feed, tmp_path, 0) == []


def test_a_container_uploads_with_a_mounted_profile(contained, server, tenant):
    profiles = f"--volume={tenant.home()}/.config/nominal:/home/.config/nominal:ro"
    done = contained("http", url=server.route("/rows", rows(2)), upload=DATASET, options=[profiles])
    assert done.result.columns == tenant.files[0].table.to_pydict() == TWO_ROWS


def test_a_hosted_run_consumes_a_queue_only_with_a_durable_copy(contained, s3_server):
    queues, bucket = started("rabbitmq"), s3_server.new_bucket()
    feed = queues.feed()
    feed.send(numbered(3))
    settings = {"hosted": True, **feed.settings, **PATIENT, "max_records": 3}

    refused = contained("rabbitmq", **settings)
    assert (refused.status, "Set COPY_TO" in refused.error["message"]) == (78, True)
    assert contained("rabbitmq", **settings, copy_to="/home/copies").status == 77
    assert contained("rabbitmq", **settings, acknowledge=False).result.columns["n"] == [0, 1, 2]
    assert queues.waiting(feed.name) == 3

    copy = {"copy_to": s3_server.url(bucket, "parts"), "store_credentials": s3_server.credentials}
    assert contained("rabbitmq", **settings, **copy).result.columns["n"] == [0, 1, 2]
    copies = [pq.ParquetFile(io.BytesIO(s3_server.get(bucket, key))).read() for key in s3_server.keys(bucket)]
    assert ([n for part in copies for n in part["n"].to_pylist()], queues.waiting(feed.name)) == ([0, 1, 2], 0)


def test_a_hosted_run_does_not_use_the_containers_own_cloud_credentials(contained, s3_server):
    settings = {"url": s3_server.url(s3_server.new_bucket(THREE_FILES), "runs/"), "endpoint_url": s3_server.endpoint}
    env = {"AWS_ACCESS_KEY_ID": s3_server.access_key, "AWS_SECRET_ACCESS_KEY": s3_server.secret}
    assert contained("cloud-storage", env=env, **settings).result.columns["timestamp"] == THEIR_ROWS["timestamp"]
    assert contained("cloud-storage", env=env, hosted=True, **settings).status == 77
