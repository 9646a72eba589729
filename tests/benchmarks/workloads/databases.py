"""Tables in PostgreSQL, MySQL, SQLite and MongoDB, and an expiry plan. A server shares the machine with its reader."""

import sqlite3
from contextlib import closing
from functools import partial

import polars as pl

from tests.benchmarks import scripts
from tests.benchmarks.data import made, telemetry, with_text_time
from tests.benchmarks.harness import Case, workload
from tests.support.databases import mongo_server, mysql_server, postgres_server

QUERY = "select * from readings"


def create_table(time_type):
    sensors = ", ".join(f"sensor{index} double precision" for index in range(6))
    return f"create table readings (time {time_type}, stand text, state text, {sensors}, seq bigint, code bigint)"


def csv_of(folder, rows):
    return made(
        folder / "rows.csv",
        lambda path: with_text_time(telemetry(rows), "%Y-%m-%d %H:%M:%S%.3f").write_csv(path, include_header=False),
    )


def sql_case(url, alchemy_url, connectorx_url=None, query=QUERY):
    connectorx_url = connectorx_url or url
    connectorx = (
        "import connectorx, pyarrow.parquet as pq\n"
        f"table = connectorx.read_sql({connectorx_url!r}, {query!r}, return_type='arrow')\n"
        "pq.write_table(table, OUT + '/out.parquet')"
    )
    backend = f"backend='connectorx', backend_kwargs={{'conn': {connectorx_url!r}}}"
    table = f"sql_table({alchemy_url!r}, table='readings', {backend})"
    peers = {
        "ConnectorX": connectorx,
        "dlt": scripts.dlt(table, "from dlt.sources.sql_database import sql_table"),
        "pandas": scripts.pandas(f"pd.read_sql({query!r}, {alchemy_url!r})"),
        "PyCharter": scripts.pycharter(f"x.DatabaseExtractor({alchemy_url!r}, {query!r}, batch_size=50_000)"),
    }
    return Case("database", {"url": url, "query": query}, peers)


def postgresql_case(server):
    return sql_case(server.url, server.url.replace("postgresql:", "postgresql+psycopg2:"))


@workload("postgresql")
def postgresql(folder, scale):
    with postgres_server() as server:
        server.execute(create_table("timestamptz").replace("create", "create unlogged"))
        with (
            server.connect() as connection,
            connection.cursor().copy("copy readings from stdin (format csv)") as copy,
            csv_of(folder, int(4_000_000 * scale)).open("rb") as file,
        ):
            while data := file.read(1 << 20):
                copy.write(data)
        server.execute("vacuum (freeze, analyze) readings")
        yield postgresql_case(server)


@workload("mysql")
def mysql(folder, scale):
    with mysql_server() as server:
        rows = csv_of(folder, int(4_000_000 * scale))
        load = f"load data local infile '{rows}' into table readings fields terminated by ','"
        server.execute("alter instance disable innodb redo_log", create_table("datetime(3)"), load)
        plain = f"{server.url}?ssl_disabled=true"  # as ConnectorX connects, which has no TLS unless told
        yield sql_case(plain, plain.replace("mysql:", "mysql+pymysql:"), server.url)


@workload("sqlite")
def sqlite(folder, scale, query=QUERY):
    def write(path):
        path.unlink(missing_ok=True)
        with closing(sqlite3.connect(path)) as connection, connection:
            connection.execute(create_table("text").replace("double precision", "real").replace("bigint", "integer"))
            rows = with_text_time(telemetry(int(5_000_000 * scale))).iter_rows()
            connection.executemany(f"insert into readings values ({', '.join('?' * 11)})", rows)

    path = made(folder / "plant.db", write)
    yield sql_case(f"sqlite:///{path}", f"sqlite:///{path}", f"sqlite://{path}", query)


@workload("sqlite-query")
def sqlite_query(folder, scale):
    """A filter, though it keeps every row, has to be worked out by SQLite's engine. dlt reads the table without it."""
    with sqlite(folder, scale, f"{QUERY} where code >= 0") as case:
        yield case


def floats(count):
    return [f"(n * {7919 + 2 * index} % 1000003 / 128.0)::float8" for index in range(count)]


TYPES = [
    "(n * 7919 % 1000003 / 100.0)::numeric(12, 2)",
    "(n / 7.0)::numeric(30, 12)",
    "md5(n::text)::uuid",
    """format('{"n":%s,"state":"run"}', n)::json""",
    "array[n, n % 7, n % 11]",
    "n % 3 = 0",
    "date '2024-05-14' + (n % 999)::int",
]
SHAPES = {
    "wide": (100_000, floats(500)),
    "sparse": (2_000_000, [f"case when n % 10 = {n % 10} then {value} end" for n, value in enumerate(floats(60))]),
    "text-heavy": (1_500_000, [f"repeat(md5(n || '{index}'), 1 + n::int % 9)" for index in range(4)]),
    "types": (2_000_000, TYPES),
}


def postgresql_shape(rows, columns, folder, scale):
    selected = ", ".join(f"{expression} as c{index}" for index, expression in enumerate(columns))
    with postgres_server() as server:
        server.execute(
            "create unlogged table readings as select timestamptz '2024-05-14Z' + n * interval '10 ms' as time, "
            f"{selected} from generate_series(1, {int(rows * scale)}::bigint) n",
            "vacuum (freeze, analyze) readings",
        )
        yield postgresql_case(server)


for shape, definition in SHAPES.items():
    workload(f"postgresql-{shape}")(partial(postgresql_shape, *definition))


def mongodb_case(server, documents):
    """ConnectorX has no MongoDB reader."""
    with server.connect() as client:
        for part in documents.iter_slices(50_000):
            client.plant.readings.insert_many(part.to_dicts())
        client.admin.command("fsync")
    found = f"pymongo.MongoClient({server.url!r}).plant.readings.find(batch_size=50_000)"
    pages = """
import itertools, pymongo, pyarrow as pa
def pages(found):
    while page := list(itertools.islice(found, 50_000)):
        yield pa.Table.from_pylist([{**row, '_id': str(row['_id'])} for row in page])
"""
    peers = {
        "dlt": scripts.dlt(f"pages({found})", pages),
        "pandas": "import pymongo\n" + scripts.pandas(f"pd.DataFrame({found}).astype({{'_id': str}})"),
        "PyCharter": scripts.pycharter(f"x.MongoDBExtractor({server.url!r}, 'plant', 'readings', batch_size=50_000)"),
    }
    return Case("mongodb", {"url": server.url, "collection": "readings"}, peers)


@workload("mongodb")
def mongodb(folder, scale):
    with mongo_server(cache_gigabytes=1) as server:
        yield mongodb_case(server, telemetry(int(1_000_000 * scale)))


@workload("mongodb-nested")
def mongodb_nested(folder, scale):
    documents = telemetry(int(1_000_000 * scale)).select(
        "time",
        "seq",
        rig=pl.struct("stand", inlet=pl.struct("sensor0", "sensor1")),
        samples=pl.concat_list(f"sensor{index}" for index in range(2, 6)),
        labels=pl.concat_list("stand", "state"),
    )
    with mongo_server(cache_gigabytes=1) as server:
        yield mongodb_case(server, documents)


@workload("ttl")
def ttl(folder, scale):
    """Both read the same pipeline file, which is about as large as a job file may be."""
    entry = "      - object_type: Kind{0}\n        expiry_in_hours: {0}\n        batch_size: 100\n"
    job = folder / "plan.yaml"
    job.write_text(
        "- implementation: nodestream.pipeline.extractors:TimeToLiveConfigurationExtractor\n"
        "  arguments:\n    graph_object_type: NODE\n    configurations:\n"
        + "".join(map(entry.format, range(1, int(45_000 * min(scale, 1)) + 1)))
    )
    setup = f"""
import dataclasses, pathlib
from nodestream.pipeline.extractors import TimeToLiveConfigurationExtractor
from nodestream.pipeline.pipeline_file_loader import PipelineFile
[step] = PipelineFile(pathlib.Path({str(job)!r})).get_contents().step_definitions
class Plan(TimeToLiveConfigurationExtractor):
    async def extract_records(self):
        async for entry in super().extract_records():
            yield dataclasses.asdict(entry) | {{'graph_object_type': entry.graph_object_type.value}}
"""
    yield Case("ttl", {"config": job}, {"Nodestream": scripts.nodestream("Plan(**step.arguments)", setup)})
