"""DynamoDB and Athena, played by a loopback server whose answers are ready. moto is slower than any reader."""

import json

import polars as pl

from tests.benchmarks import scripts
from tests.benchmarks.data import made, telemetry, with_text_time
from tests.benchmarks.harness import Case, workload
from tests.support.aws import Moto, athena_call, pointed_at
from tests.support.http import Reply, http_server

_ITEMS_IN_A_PAGE = 7000  # about the megabyte at which DynamoDB ends one
_ROWS_IN_A_PAGE = 1000
_ATHENA_TYPES = {pl.String: "varchar", pl.Float64: "double", pl.Int64: "bigint"}
_NODESTREAM = "from nodestream.pipeline.extractors.stores.aws import AthenaExtractor, DynamoDBExtractor"


def reaching(url):
    return f"import os\nos.environ.update({Moto(url).variables})\n"


def json_list(frame):
    return frame.write_json().encode()


@workload("dynamodb")
def dynamodb(folder, scale):
    frame = with_text_time(telemetry(int(300_000 * scale)))
    items = frame.select(
        pl.struct(pl.col(name).cast(pl.String).alias("N" if kind.is_numeric() else "S")).alias(name)
        for name, kind in frame.schema.items()
    )
    pages = [b'{"Items":%b' % json_list(page) for page in items.iter_slices(_ITEMS_IN_A_PAGE)]

    def answer(seen):
        page = int(seen.json.get("ExclusiveStartKey", {"seq": {"N": 0}})["seq"]["N"])
        return pages[page] + (
            b',"LastEvaluatedKey":{"seq":{"N":"%d"}}}' % (page + 1) if page + 1 < len(pages) else b"}"
        )

    with http_server() as server:
        setup = reaching(server.route("/", answer))
        scan = """
import boto3, pyarrow as pa
def pages():
    for page in boto3.client('dynamodb').get_paginator('scan').paginate(TableName='readings'):
        yield [{name: float(v['N']) if 'N' in v else v['S'] for name, v in item.items()} for item in page['Items']]
"""
        floats = """
class Floats(DynamoDBExtractor):
    async def extract_records(self):
        async for item in super().extract_records():
            yield {name: value if type(value) is str else float(value) for name, value in item.items()}
"""
        extractor = f"Floats(DynamoDBExtractor.from_file_data('readings').client, 'readings', {_ITEMS_IN_A_PAGE}, {{}})"
        peers = {
            "pandas": setup + scan + scripts.pandas("pd.concat(map(pd.DataFrame, pages()))"),
            "dlt": scripts.dlt("map(pa.Table.from_pylist, pages())", setup + scan),
            "Nodestream": scripts.nodestream(extractor, setup + _NODESTREAM + floats),
        }
        yield Case("dynamodb", pointed_at(server.url) | {"table_name": "readings"}, peers)


def athena_rows(rows):
    return with_text_time(telemetry(rows), "%Y-%m-%d %H:%M:%S%.3f")


def play_athena(server, frame, location):
    """With no location, Athena manages the result, which only its API then gives."""
    types = {name: _ATHENA_TYPES[kind] for name, kind in frame.schema.items()} | {"time": "timestamp"}
    metadata = json.dumps({"ColumnInfo": [{"Name": name, "Type": kind} for name, kind in types.items()]}).encode()
    texts = pl.concat([pl.DataFrame([frame.columns], frame.columns, orient="row"), frame.cast(pl.String)])
    rows = texts.select(Data=pl.concat_list(pl.struct(VarCharValue=name) for name in frame.columns))
    pages = list(map(json_list, rows.iter_slices(_ROWS_IN_A_PAGE)))

    def answer(seen):
        action, arguments = athena_call(seen)
        if action != "GetQueryResults":
            execution = {"QueryExecutionId": "q1", "StatementType": "DML", "Status": {"State": "SUCCEEDED"}}
            return execution | {"QueryExecution": execution | {"ResultConfiguration": {"OutputLocation": location}}}
        page = int(arguments.get("NextToken", 0))
        more = b',"NextToken":"%d"' % (page + 1) if page + 1 < len(pages) else b""
        return b'{"ResultSet":{"Rows":%b,"ResultSetMetadata":%b}%b}' % (pages[page], metadata, more)

    return pointed_at(server.route("/*", answer)) | {"query": "select * from readings", "page_size": _ROWS_IN_A_PAGE}


@workload("athena")
def athena(folder, scale):
    """The peers are spared the query, and only download its result."""
    rows = int(6_000_000 * scale)
    result = made(folder / "q1.csv", lambda path: athena_rows(rows).write_csv(path, quote_style="always"))
    with http_server() as server:
        settings = play_athena(server, athena_rows(1), "s3://results/q1.csv")
        server.route("/results/q1.csv", Reply(result.read_bytes(), headers={"ETag": '"e"'}))
        download = "import boto3\nbody = boto3.client('s3').get_object(Bucket='results', Key='q1.csv')['Body']\n"
        setup = reaching(server.url) + download
        peers = {
            "Polars": setup + scripts.polars("pl.scan_csv(body.read(), try_parse_dates=True)"),
            "pandas": setup + scripts.pandas("pd.read_csv(body, engine='pyarrow')"),
        }
        yield Case("athena", settings, peers)


@workload("athena-pages")
def athena_pages(folder, scale):
    """Nodestream's only way, and ours where the result's object cannot be read."""
    with http_server() as server:
        settings = play_athena(server, athena_rows(int(400_000 * scale)), "")
        extractor = (
            f"AthenaExtractor.from_file_data('select 1', 'plant', 'primary', 's3://results/', 1, {_ROWS_IN_A_PAGE})"
        )
        yield Case(
            "athena", settings, {"Nodestream": scripts.nodestream(extractor, reaching(server.url) + _NODESTREAM)}
        )
