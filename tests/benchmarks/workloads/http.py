"""Web APIs and remote files, on a loopback server that holds each page ready and takes a fixed time to answer."""

import time
from contextlib import contextmanager

import numpy as np
import polars as pl

from tests.benchmarks import scripts
from tests.benchmarks.data import made, telemetry, with_text_time
from tests.benchmarks.harness import Case, workload
from tests.support.http import Reply, http_server

REQUESTS = """
import io, itertools, pandas as pd, pyarrow as pa, requests
session = requests.Session()
def pages():
    cursor = None
    for number in itertools.count(1):
        {}
"""
BY_NUMBER = "if not (rows := session.get(URL, params={'page': number}).json()['data']): return\n        yield rows"
BY_CURSOR = """yield (page := session.get(URL, params={'cursor': cursor}).json())['data']
        if not (cursor := page['next_cursor']): return"""
BY_RELAY = """answer = session.post(URL, json={'query': QUERY, 'variables': {'after': cursor}})
        page = answer.json()['data']['readings']
        yield [edge['node'] for edge in page['edges']]
        if not page['pageInfo']['hasNextPage']: return
        cursor = page['pageInfo']['endCursor']"""
BY_LINK = """yield io.BytesIO((page := session.get(cursor or URL)).content)
        if not (cursor := page.links.get('next', {}).get('url')): return"""
QUERY = """query ($after: String) { readings(first: 1000, after: $after) {
  edges { cursor node { time stand state sensor0 sensor1 sensor2 sensor3 sensor4 sensor5 seq code } }
  pageInfo { hasNextPage endCursor } } }"""
DISTINCT_PAGES = 50
JSON = {"Content-Type": "application/json"}


def as_json(frame):
    return frame.write_json().encode()


def ready_pages(rows_in_each, write=as_json):
    """A function from an index to a page. A few are kept, and one value in each sets it apart from all others."""
    frame = with_text_time(telemetry(DISTINCT_PAGES * rows_in_each))
    kept = [write(part) for part in frame.iter_slices(rows_in_each)]
    return lambda index: kept[index % DISTINCT_PAGES].replace(b"alpha", b"stand%d" % index, 1)


@contextmanager
def serving(answer, seconds=0.0, path="/readings"):
    def delayed(seen):
        server.requests.clear()
        time.sleep(seconds)
        return answer(seen)

    with http_server() as server:
        yield server.route(path, delayed)


def scripted(
    url, paging, frame="pd.DataFrame([row for page in pages() for row in page])", table="pa.Table.from_pylist"
):
    """dlt is given Arrow tables, which is its fastest way."""
    setup = f"URL, QUERY = {url!r}, {QUERY!r}" + REQUESTS.format(paging)
    return {
        "requests and pandas": setup + scripts.pandas(frame),
        "dlt": scripts.dlt(f"({table}(page) for page in pages())", setup.replace("pandas as pd, ", "")),
    }


def pycharter(job, extractor="HTTPExtractor"):
    job |= {"rate_limit_delay": 0}
    script = scripts.pycharter(f"x.{extractor}()").replace(".extract()", f".extract_streaming({job}, {{}}, {{}})")
    return {"PyCharter": script}


def pycharter_pages(url, **paging):
    paging |= {"enabled": True, "page_delay": 0, "stop_conditions": [{"type": "max_pages", "value": 10**6}]}
    return pycharter({"url": url, "response_path": "data", "pagination": paging})


def cursor_api(pages, rows_in_each, seconds, write=as_json):
    """Each page must wait for the one before, so no tool can take less than the server's own time."""
    page = ready_pages(rows_in_each, write)

    def answer(seen):
        index = int(seen.query.get("cursor", 0))
        cursor = b'"%d"' % (index + 1) if index + 1 < pages else b"null"
        return Reply(b'{"data":%b,"next_cursor":%b}' % (page(index), cursor), headers=JSON)

    return serving(answer, seconds)


def linked_api(pages, write, media_type):
    page = ready_pages(5000, write)

    def answer(seen):
        index = int(seen.query.get("page", 0))
        link = f'<http://{seen.headers["Host"]}/readings?page={index + 1}>; rel="next"' if index + 1 < pages else None
        return Reply(page(index), headers={"Content-Type": media_type, "Link": link})

    return serving(answer, 0.005)


def file_server(path):
    def blocks():
        with path.open("rb") as file:
            yield from iter(lambda: file.read(1 << 20), b"")

    length = {"Content-Length": path.stat().st_size, "Transfer-Encoding": None}
    return serving(lambda _: Reply(blocks(), headers=length), path=f"/{path.name}")


@workload("http-numbered-pages")
def _(folder, scale):
    page, pages = ready_pages(1000), range(1, int(300 * scale) + 1)

    def answer(seen):
        number = int(seen.query["page"])
        return Reply(b'{"data":%b}' % (page(number) if number in pages else b"[]"), headers=JSON)

    with serving(answer, 0.05) as url:
        peers = scripted(url, BY_NUMBER) | pycharter_pages(url, strategy="page", page={"start": 1})
        yield Case("http", {"url": url, "pagination": "page"}, peers)


@workload("http-cursor-pages")
def _(folder, scale):
    with cursor_api(600 * scale, 5000, 0.005) as url:
        peers = scripted(url, BY_CURSOR) | pycharter_pages(url, strategy="cursor")
        yield Case("http", {"url": url, "pagination": "cursor"}, peers)


@workload("http-tiny-pages")
def _(folder, scale):
    """The server answers at once, so this times the cost of a request."""
    with cursor_api(5000 * scale, 20, 0) as url:
        peers = scripted(url, BY_CURSOR, table="list") | pycharter_pages(url, strategy="cursor")
        yield Case("http", {"url": url, "pagination": "cursor"}, peers)


@workload("http-nested")
def _(folder, scale):
    def write(frame):
        inner = pl.struct("sensor2", deep=pl.struct("sensor3", deeper=pl.struct("sensor4", "sensor5")))
        return as_json(frame.select("time", "seq", rig=pl.struct("stand", "sensor0", "sensor1", inner=inner)))

    with cursor_api(300 * scale, 5000, 0.005, write) as url:
        peers = scripted(url, BY_CURSOR) | pycharter_pages(url, strategy="cursor")
        yield Case("http", {"url": url, "pagination": "cursor"}, peers)


@workload("http-sparse")
def _(folder, scale):
    """Each record has four of forty keys. PyCharter's script would keep only those of the first record."""
    random = np.random.default_rng(3)

    def write(frame):
        keys = (pl.lit(pl.Series(random.integers(0, 10, len(frame)) + 10 * n)) for n in range(4))
        members = [pl.format(',"k{}":{}', key, f"sensor{n}") for n, key in enumerate(keys)]
        records = pl.concat_str(pl.format('"time":"{}","stand":"{}"', "time", "stand"), *members)
        return b"[{%b}]" % frame.select(records.str.join("},{")).item().encode()

    with cursor_api(300 * scale, 5000, 0.005, write) as url:
        peers = scripted(url, BY_CURSOR, table="(lambda rows: pa.Table.from_struct_array(pa.array(rows)))")
        yield Case("http", {"url": url, "pagination": "cursor"}, peers)


@workload("http-one-page")
def _(folder, scale):
    def write(path):
        page = ready_pages(5000)
        with path.open("wb") as file:
            for index in range(int(300 * scale)):
                file.write((b"," if index else b'{"data":[') + page(index)[1:-1])
            file.write(b'],"next_cursor":null}')

    with file_server(made(folder / "readings.json", write)) as url:
        yield Case("http", {"url": url}, scripted(url, BY_CURSOR) | pycharter({"url": url, "response_path": "data"}))


@workload("http-csv-pages")
def _(folder, scale):
    with linked_api(500 * scale, lambda frame: frame.write_csv().encode(), "text/csv") as url:
        frame, table = "pd.concat(map(pd.read_csv, pages()))", "__import__('pyarrow.csv').csv.read_csv"
        yield Case("http", {"url": url}, scripted(url, BY_LINK, frame, table))


@workload("http-xml-pages")
def _(folder, scale):
    def write(frame):
        fields = (pl.format(f"<{name}>{{}}</{name}>", name) for name in frame.columns)
        records = frame.select(pl.concat_str(pl.lit("<reading>"), *fields, pl.lit("</reading>")).str.join("\n"))
        return b"<readings>%b</readings>" % records.item().encode()

    with linked_api(100 * scale, write, "application/xml") as url:
        peers = scripted(url, BY_LINK, "pd.concat(map(pd.read_xml, pages()))")
        yield Case("http", {"url": url}, {"requests and pandas": peers["requests and pandas"]})


@workload("graphql")
def _(folder, scale):
    page = ready_pages(1000, lambda frame: as_json(frame.select(cursor=pl.col("seq").cast(str), node=pl.struct("*"))))

    def answer(seen):
        index = int(seen.json.get("variables", {}).get("after") or 0)
        info = b'{"hasNextPage":%b,"endCursor":"%d"}' % (b"true" if index + 1 < 1500 * scale else b"false", index + 1)
        return Reply(b'{"data":{"readings":{"edges":%b,"pageInfo":%b}}}' % (page(index), info), headers=JSON)

    with serving(answer, 0.001) as url:
        paging = {"type": "cursor", "page_info_path": "data.readings.pageInfo", "max_pages": 10**6}
        job = {"url": url, "query": QUERY, "data_path": "data.readings.edges", "pagination": paging}
        peers = scripted(url, BY_RELAY) | pycharter(job, "GraphQLExtractor")
        yield Case("graphql", {"url": url, "query": QUERY, "pagination": "relay"}, peers)


@workload("remote-file")
def _(folder, scale):
    """DuckDB would have to install an extension to read an address, so it is given a downloaded copy."""
    path = made(folder / "a.csv", lambda path: with_text_time(telemetry(int(9e6 * scale))).write_csv(path))
    with file_server(path) as url:
        copy = f"import shutil, urllib.request\nopened = urllib.request.urlopen({url!r})\n"
        saved = f"{copy}with open('a.csv', 'wb') as file: shutil.copyfileobj(opened, file, 1 << 20)\n"
        stream = "pyarrow.csv.open_csv(opened, pyarrow.csv.ReadOptions(block_size=1 << 24))"
        peers = {
            "DuckDB": saved + scripts.duckdb("read_csv('a.csv')"),
            "Polars": saved + scripts.polars("pl.scan_csv('a.csv', try_parse_dates=True)"),
            "pandas": scripts.pandas(f"pd.read_csv({url!r})"),
            "dlt": scripts.dlt(f"(batch for batch in {stream})", f"{copy}import pyarrow.csv"),
        }
        yield Case("remote-file", {"url": url}, peers)
