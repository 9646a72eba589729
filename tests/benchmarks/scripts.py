"""Peers' scripts that several workloads share. Each is the quickest way we found to Parquet with that tool."""


def duckdb(relation):
    return (
        f'import duckdb\nduckdb.sql("""copy (from {relation}) to \'%s/out.parquet\'""".replace("%s/out", OUT + "/out"))'
    )


def polars(lazy_frame):
    return f"import polars as pl\n{lazy_frame}.sink_parquet(OUT + '/out.parquet', compression='snappy')"


def pandas(frame, time="time"):
    return (
        f"import pandas as pd\nframe = {frame}\nframe[{time!r}] = pd.to_datetime(frame[{time!r}], utc=True)\n"
        "frame.to_parquet(OUT + '/out.parquet')"
    )


def dlt(resource, setup=""):
    return (
        f"import dlt\n{setup}\n"
        "pipeline = dlt.pipeline('bench', pipelines_dir='work', destination=dlt.destinations.filesystem(OUT))\n"
        f"pipeline.run({resource}, table_name='rows', loader_file_format='parquet')"
    )


def pycharter(extractor, setup=""):
    """`extractor` may use the names of `pycharter.pipeline_generator.extractors` under `x`."""
    return f"""
import asyncio, pyarrow as pa, pyarrow.parquet as pq
import pycharter.pipeline_generator.extractors as x
{setup}
async def main():
    writer = None
    async for batch in {extractor}.extract():
        table = pa.Table.from_pylist(batch, schema=writer and writer.schema)
        writer = writer or pq.ParquetWriter(OUT + '/out.parquet', table.schema)
        writer.write_table(table)
    writer.close()
asyncio.run(main())
"""


def nodestream(extractor, setup=""):
    """`setup` imports what `extractor` needs."""
    return f"""
import asyncio, pyarrow as pa, pyarrow.parquet as pq
{setup}
async def pages(records):
    page = []
    async for record in records:
        page.append(record)
        if len(page) == 50_000:
            yield page
            page = []
    if page:
        yield page
async def main():
    writer = None
    async for page in pages({extractor}.extract_records()):
        table = pa.Table.from_pylist(page, schema=writer and writer.schema)
        writer = writer or pq.ParquetWriter(OUT + '/out.parquet', table.schema)
        writer.write_table(table)
    writer.close()
asyncio.run(main())
"""
