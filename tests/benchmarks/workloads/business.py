"""The business sources, on loopback servers that make up records and answer far sooner than the providers do.

The peers page with requests and pick the same fields, but check nothing and keep money in floats.
"""

import json
import re
import time
from contextlib import contextmanager
from datetime import date, datetime, timedelta

from tests.benchmarks import scripts
from tests.benchmarks.harness import Case, workload
from tests.support.business import DAY, TOKEN, iso
from tests.support.http import Reply, http_server

FIRST_DAY, DAYS, START = date(2024, 5, 1), 30, 1714521600
WINDOW = {"start": "2024-05-01", "end": "2024-05-31"}
DATES = [str(FIRST_DAY + timedelta(day)).encode() for day in range(DAYS)]
SECONDS = 0.05
"""Each answer takes this long, and as long again for every 5,000 records in it."""


@contextmanager
def provider(source, settings, answer, script):
    """`answer` gives a document with `%b` for its records, and those. `script` yields lists of flat records."""

    def reply(seen):
        server.requests.clear()
        ready = time.monotonic() + SECONDS
        document, records = answer(seen)
        body = document % b",".join(records) if b"%b" in document else document
        time.sleep(max(ready + SECONDS * len(records) / 5000 - time.monotonic(), 0))
        return Reply(body, headers={"Content-Type": "application/json"})

    with http_server() as server:
        url = server.route("/*", reply).rstrip("/")
        setup = f"import itertools, requests\nURL, session = {url!r}, requests.Session()\ndef pages():{script}\n"
        peers = {
            "requests and pandas": setup + scripts.pandas("pd.DataFrame([row for page in pages() for row in page])"),
            "dlt": scripts.dlt("(pa.Table.from_pylist(page) for page in pages())", setup + "import pyarrow as pa"),
        }
        yield Case(source, {"base_url": url, **settings}, peers)


def of_days(first, last, per_day):
    """The numbers of the daily records from one date to another."""
    low, high = ((date.fromisoformat(day) - FIRST_DAY).days for day in (first, last))
    return range(max(low, 0) * per_day, min(high + 1, DAYS) * per_day)


def of_seconds(start, end, count):
    """The numbers of the payments in a span, which are spread evenly."""
    return range(count)[slice(*(max(-((START - second) * count // (DAYS * DAY)), 0) for second in (start, end)))]


def second_of(number, count):
    return START + number * DAYS * DAY // count


@workload("stripe")
def _(folder, scale):
    count = int(20_000 * scale)
    unused = json.dumps({f"part{n}": {f"field{k}": "value" if k % 2 else None for k in range(12)} for n in range(10)})
    charge = (
        b'{"id":"ch_%d","object":"charge","created":%d,"amount":%d,"amount_captured":%d,"amount_refunded":0,'
        b'"currency":"usd","status":"succeeded","disputed":false,"billing_details":{"name":null,"email":null},'
        b'"balance_transaction":{"id":"txn","amount":%d,"fee":30,"net":%d,"currency":"usd"},' + unused[1:].encode()
    )

    def answer(seen):
        query = seen.query
        found = of_seconds(int(query["created[gte]"]), int(query["created[lt]"]), count)
        found = range(found.start, min(found.stop, int(query.get("starting_after", f"ch_{count}")[3:])))[::-1]
        records = [charge % (n, second_of(n, count), n + 99, n + 99, n + 99, n + 69) for n in found[:100]]
        return b'{"data":[%%b],"has_more":%b}' % json.dumps(len(found) > 100).encode(), records

    script = f"""
    params = {{'created[gte]': {START}, 'created[lt]': {START + DAYS * DAY}, 'limit': 100}}
    while True:
        page = session.get(URL + '/v1/charges', params=params).json()
        yield [dict(time=c['created'] * 10**9, id=c['id'], status=c['status'], currency=c['currency'].upper(),
                    gross=c['amount'] / 100, captured=c['amount_captured'] / 100, refunded=c['amount_refunded'] / 100,
                    fee=c['balance_transaction']['fee'] / 100, net=c['balance_transaction']['net'] / 100)
               for c in page['data']]
        if not page['has_more']: return
        params['starting_after'] = page['data'][-1]['id']"""
    with provider("stripe", {"api_key": TOKEN, **WINDOW}, answer, script) as case:
        yield case


@workload("paypal")
def _(folder, scale):
    count = int(100_000 * scale)
    transaction = (
        b'{"transaction_info":{"transaction_id":"T%016d","transaction_event_code":"T0006","transaction_status":"S",'
        b'"transaction_initiation_date":"%b","transaction_amount":{"currency_code":"USD","value":"%d.50"},'
        b'"fee_amount":{"currency_code":"USD","value":"-0.25"}}}'
    )

    def answer(seen):
        if seen.method == "POST":
            return json.dumps({"access_token": TOKEN}).encode(), []
        start, end = (int(datetime.fromisoformat(seen.query[name]).timestamp()) for name in ("start_date", "end_date"))
        found, page = of_seconds(start, end + 1, count), int(seen.query["page"])
        records = [transaction % (n, iso(second_of(n, count)).encode(), n) for n in found[page * 500 - 500 :][:500]]
        totals = len(found), -(-len(found) // 500)
        return b'{"transaction_details":[%%b],"total_items":%d,"total_pages":%d}' % totals, records

    script = """
    session.post(URL + '/v1/oauth2/token')
    for number in itertools.count(1):
        params = {'start_date': '2024-05-01T00:00:00Z', 'end_date': '2024-05-30T23:59:59Z', 'page': number}
        page = session.get(URL + '/v1/reporting/transactions', params=params).json()
        yield [dict(time=t['transaction_initiation_date'], id=t['transaction_id'], status=t['transaction_status'],
                    event_code=t['transaction_event_code'], currency=t['transaction_amount']['currency_code'],
                    gross=(gross := float(t['transaction_amount']['value'])),
                    fee=(fee := float(t['fee_amount']['value'])), net=gross + fee)
               for t in (entry['transaction_info'] for entry in page['transaction_details'])]
        if number >= page['total_pages']: return"""
    with provider("paypal", {"client_id": "app", "client_secret": TOKEN, **WINDOW}, answer, script) as case:
        yield case


@workload("facebook-ads")
def _(folder, scale):
    per_day = int(3000 * scale)
    insight = (
        b'{"date_start":"%b","campaign_id":"2385%d","campaign_name":"Spring","impressions":"%d","clicks":"12",'
        b'"spend":"%d.07","reach":"600","frequency":"1.5","actions":[{"action_type":"link_click","value":"9"},'
        b'{"action_type":"post_engagement","value":"11"},{"action_type":"omni_purchase","value":"2"}]}'
    )

    def answer(seen):
        if not seen.path.endswith("insights"):
            return b'{"currency":"EUR","timezone_name":"UTC"}', []
        after = int(seen.query.get("after", 0))
        found = of_days(*json.loads(seen.query["time_range"]).values(), per_day)[after:]
        paging = {"cursors": {"after": str(after + 500)}} | ({"next": "more"} if len(found) > 500 else {})
        records = [insight % (DATES[n // per_day], n % per_day, n, n % 900) for n in found[:500]]
        return b'{"data":[%%b],"paging":%b}' % json.dumps(paging).encode(), records

    script = """
    params = {'time_range': '{"since":"2024-05-01","until":"2024-05-30"}'}
    while True:
        page = session.get(URL + '/v27.0/act_42/insights', params=params).json()
        yield [dict(time=r['date_start'], campaign_id=r['campaign_id'], campaign_name=r['campaign_name'],
                    impressions=int(r['impressions']), clicks=int(r['clicks']), spend=float(r['spend']),
                    reach=int(r['reach']), frequency=float(r['frequency']),
                    link_clicks=(done := {a['action_type']: int(a['value']) for a in r['actions']})['link_click'],
                    leads=done.get('lead', 0), purchases=done.get('omni_purchase', 0)) for r in page['data']]
        if 'next' not in page['paging']: return
        params['after'] = page['paging']['cursors']['after']"""
    with provider("facebook-ads", {"account_id": "42", "token": TOKEN, **WINDOW}, answer, script) as case:
        yield case


@workload("google-ads")
def _(folder, scale):
    """Twenty accounts under one manager."""
    per_day = int(500 * scale)
    row = (
        b'{"campaign":{"resourceName":"customers/1/campaigns/7","id":"%d","name":"Spring"},"metrics":{"clicks":"3",'
        b'"impressions":"%d","costMicros":"%d0000","conversions":0.5},"segments":{"date":"%b"}}'
    )

    def answer(seen):
        if "customer_client" in seen.json["query"]:
            account = b'{"customerClient":{"id":"%d","timeZone":"UTC","currencyCode":"USD"}}'
            return b'{"results":[%b]}', [account % number for number in range(1, 21)]
        after = int(seen.json.get("pageToken", 0))
        found = of_days(*re.findall("'(.*?)'", seen.json["query"]), per_day)[after:]
        token = b',"nextPageToken":"%d"' % (after + 10_000) if len(found) > 10_000 else b""
        return b'{"results":[%%b]%b}' % token, [
            row % (n % per_day, n, n + 1, DATES[n // per_day]) for n in found[:10_000]
        ]

    script = """
    search = lambda account, body: session.post(f'{URL}/v26/customers/{account}/googleAds:search', json=body).json()
    for account in (row['customerClient'] for row in search(99, {'query': 'customer_client'})['results']):
        body = {'query': "BETWEEN '2024-05-01' AND '2024-05-30'", 'pageToken': '0'}
        while body['pageToken']:
            page = search(account['id'], body)
            yield [dict(time=r['segments']['date'], customer_id=account['id'], campaign_id=r['campaign']['id'],
                        campaign_name=r['campaign']['name'], currency=account['currencyCode'],
                        clicks=int(r['metrics']['clicks']), impressions=int(r['metrics']['impressions']),
                        cost=int(r['metrics']['costMicros']) / 1e6, conversions=r['metrics']['conversions'])
                   for r in page['results']]
            body['pageToken'] = page.get('nextPageToken')"""
    with provider("google-ads", {"customer_id": "99", "token": TOKEN, **WINDOW}, answer, script) as case:
        yield case


@workload("google-analytics")
def _(folder, scale):
    per_day = int(10_000 * scale)
    row = (
        b'{"dimensionValues":[{"value":"%b"},{"value":"site%d"},{"value":"cpc"},{"value":"Peru"}],'
        b'"metricValues":[{"value":"%d"},{"value":"40"},{"value":"0.25"}]}'
    )
    kinds = {"sessions": "TYPE_INTEGER", "screenPageViews": "TYPE_INTEGER", "bounceRate": "TYPE_FLOAT"}
    headers = json.dumps([{"name": name, "type": kind} for name, kind in kinds.items()]).encode()
    days = [day.replace(b"-", b"") for day in DATES]

    def answer(seen):
        first, last = seen.json["dateRanges"][0].values()
        found = range(0) if first == "yesterday" else of_days(first, last, per_day)
        page = found[int(seen.json["offset"]) :][: int(seen.json["limit"])]
        report = b'{"metricHeaders":%b,"rows":[%%b],"rowCount":%d,"metadata":{"timeZone":"UTC"}}'
        return report % (headers, len(found)), [row % (days[n // per_day], n % per_day, n) for n in page]

    script = """
    names = 'time', 'sessionSource', 'sessionMedium', 'country'
    for offset in itertools.count(0, 25000):
        body = {'dateRanges': [{'startDate': '2024-05-01', 'endDate': '2024-05-30'}], 'limit': 25000, 'offset': offset}
        page = session.post(URL + '/v1beta/properties/123:runReport', json=body).json()
        metrics = [(m['name'], int if m['type'] == 'TYPE_INTEGER' else float) for m in page['metricHeaders']]
        yield [{name: cell['value'] for name, cell in zip(names, r['dimensionValues'])}
               | {name: kind(cell['value']) for (name, kind), cell in zip(metrics, r['metricValues'])}
               for r in page['rows']]
        if offset + 25000 >= page['rowCount']: return"""
    with provider("google-analytics", {"property_id": "123", "token": TOKEN, **WINDOW}, answer, script) as case:
        yield case


@workload("google-sheets")
def _(folder, scale):
    """The peers take bare values in one request, which is far less to read, but cannot tell a date from a number."""
    count, names = int(200_000 * scale), ["time", "stand", "psi", "flow", "code"]
    text, number = b'{"effectiveValue":{"stringValue":"%b"}}', b'{"effectiveValue":{"numberValue":%b}}'
    dated = number[:-1] + b',"effectiveFormat":{"numberFormat":{"type":"DATE_TIME","pattern":"yyyy-mm-dd hh:mm"}}}'
    cells = b'{"values":[%b]}' % b",".join([dated, text, number, number, number])

    def rows(template, numbers):
        return [template % (b"%r" % (45413 + n / 1440), b"A", b"%d.5" % n, b"0.25", b"%d" % n) for n in numbers]

    def answer(seen):
        if "/values/" in seen.path:
            return b'{"values":[%b]}', [json.dumps(names).encode(), *rows(b'[%b,"%b",%b,%b,%b]', range(count))]
        if "ranges" not in seen.query:
            sheet = {"title": "Log", "gridProperties": {"rowCount": count + 1, "columnCount": len(names)}}
            return json.dumps({"properties": {"timeZone": "UTC"}, "sheets": [{"properties": sheet}]}).encode(), []
        top, bottom = map(int, re.findall(r"\d+", seen.query["ranges"]))
        header = [b'{"values":[%b]}' % b",".join(text % name.encode() for name in names)] * (top == 1)
        return b'{"sheets":[{"data":[{"rowData":[%b]}]}]}', header + rows(cells, range(max(top - 2, 0), bottom - 1))

    script = """
    names, *rows = session.get(URL + '/v4/spreadsheets/book/values/Log').json()['values']
    yield [dict(zip(names, row), time=round((row[0] - 25569) * 86400) * 10**9) for row in rows]"""
    with provider("google-sheets", {"spreadsheet_id": "book", "token": TOKEN}, answer, script) as case:
        yield case
