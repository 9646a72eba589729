"""Web APIs, on a loopback server that holds each page ready and takes a fixed time to answer."""

import time
from contextlib import contextmanager

from tests.benchmarks import scripts
from tests.benchmarks.data import telemetry, with_text_time
from tests.benchmarks.harness import Case, workload
from tests.support.http import Reply, http_server

REQUESTS = """
import pandas as pd, requests
session, rows, params = requests.Session(), [], {first}
while True:
    page = session.get({url!r}, params=params).json()
    rows += page["data"]
    if not page["data"] or not page.get("next_cursor", True):
        break
    params = {following}
"""


@contextmanager
def api(pages, rows_in_each, seconds, with_cursor):
    frame = with_text_time(telemetry(pages * rows_in_each))
    lists = [part.write_json().encode() for part in frame.iter_slices(rows_in_each)]

    def answer(seen):
        index = int(seen.query.get("cursor", 0)) if with_cursor else int(seen.query["page"]) - 1
        cursor = b',"next_cursor":' + (b'"%d"' % (index + 1) if index + 1 < pages else b"null")
        body = b'{"data":%b%b}' % (lists[index] if 0 <= index < pages else b"[]", cursor * with_cursor)
        time.sleep(seconds)
        return Reply(body, headers={"Content-Type": "application/json"})

    with http_server() as server:
        yield server.route("/readings", answer)


def peers(url, first, following, dlt_paginator, pycharter_paging):
    dlt_client = "from dlt.sources.helpers.rest_client import RESTClient, paginators\nimport pyarrow as pa"
    dlt_pages = f"RESTClient({url!r}).paginate('', paginator=paginators.{dlt_paginator}, data_selector='data')"
    paging = {"enabled": True, "page_delay": 0, "stop_conditions": [{"type": "max_pages", "value": 10**6}]}
    job = {"url": url, "response_path": "data", "rate_limit_delay": 0, "pagination": paging | pycharter_paging}
    return {
        "requests and pandas": REQUESTS.format(url=url, first=first, following=following)
        + scripts.pandas("pd.DataFrame(rows)"),
        "dlt": scripts.dlt(f"(pa.Table.from_pylist(page) for page in {dlt_pages} if page)", dlt_client),
        "PyCharter": scripts.pycharter("x.HTTPExtractor()").replace(
            ".extract()", f".extract_streaming({job}, {{}}, {{}})"
        ),
    }


@workload("http-numbered-pages")
def numbered_pages(folder, scale):
    with api(max(int(200 * scale), 1), 1000, 0.05, with_cursor=False) as url:
        paginator = "PageNumberPaginator(base_page=1, total_path=None)"
        contenders = peers(
            url, {"page": 1}, "{'page': params['page'] + 1}", paginator, {"strategy": "page", "page": {"start": 1}}
        )
        yield Case("http", {"url": url, "pagination": "page"}, contenders)


@workload("http-cursor-pages")
def cursor_pages(folder, scale):
    """Each page must wait for the one before, so no tool can take less than the server's own time."""
    with api(max(int(200 * scale), 1), 5000, 0.005, with_cursor=True) as url:
        paginator = "JSONResponseCursorPaginator(cursor_path='next_cursor')"
        contenders = peers(url, {}, "{'cursor': page['next_cursor']}", paginator, {"strategy": "cursor"})
        yield Case("http", {"url": url, "pagination": "cursor"}, contenders)
