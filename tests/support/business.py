"""Loopback servers that follow the business providers' APIs, with their limits and error shapes."""

import base64
import itertools
import json
import re
import time
from datetime import UTC, datetime
from fnmatch import fnmatch

import pytest

from extractors.sources import facebook_ads, google_ads, google_analytics, google_sheets, paypal, stripe
from extractors.testing import Subject, run
from tests.support.http import FAST_RETRY, Reply
from tests.support.servers import free_port

DAY = 86_400
TOKEN, WRONG = "dummy-right-credential", "dummy-wrong-credential"
PAYER_NAME, PAYER_EMAIL = "Payer Placeholder", "payer@example.com"


def iso(second):
    return datetime.fromtimestamp(second, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def days_ago(days):
    return int(time.time()) - int(days * DAY)


class Provider:
    """A subclass has `convert`, `settings` and `credential`, and answers each authorized request in `answer`."""

    def __init__(self, server, folder):
        self.server, self.folder = server, folder
        self.faults = []
        """Replies that go before the right ones."""
        self._runs = itertools.count()
        server.route("/*", self._answer)

    def _answer(self, seen):
        if seen.headers["Authorization"] != f"Bearer {TOKEN}":
            return self.unauthorized(seen)
        return self.faults.pop(0) if self.faults else self.answer(seen)

    @property
    def job(self):
        return {
            "base_url": self.server.url,
            "retry": FAST_RETRY | {"max_delay": 0.01},
            self.credential: TOKEN,
            **self.settings,
        }

    def run(self, **changes):
        return run(self.convert, self.folder / f"out-{next(self._runs)}", **self.job | changes)

    def run_example(self, path, **changes):
        connection = {"base_url": self.server.url, "vars": {"SECRET": TOKEN}, **changes}
        return run(self.convert, self.folder / "example", config=path, **connection)

    def poll(self, **changes):
        """A run with state, up to now."""
        return self.run(**{"state_url": str(self.folder / "state.json"), "start": None, "end": None} | changes).columns

    def subject(self, expected, broken, **more):
        return Subject(
            self.convert,
            self.job,
            expected,
            broken=broken,
            unreachable={"base_url": f"http://127.0.0.1:{free_port()}"},
            denied={self.credential: WRONG},
            secrets=[TOKEN, WRONG, PAYER_NAME, PAYER_EMAIL],
            **{"empty": {"start": "2024-01-01", "end": "2024-01-02"}} | more,
        )

    @classmethod
    def fixture(cls):
        @pytest.fixture
        def provider(server, tmp_path):
            return cls(server, tmp_path)

        return provider


class Google(Provider):
    credential = "token"

    def unauthorized(self, seen):
        return self.error(401, "UNAUTHENTICATED", "Request had invalid authentication credentials.")

    @staticmethod
    def error(code, status, message, details=()):
        return Reply({"error": {"code": code, "message": message, "status": status, "details": details}}, code)


class Stripe(Provider):
    credential = "api_key"

    def __init__(self, server, folder):
        super().__init__(server, folder)
        self.convert, self.settings = stripe.convert, {"start": "2024-05-01", "end": "2024-06-01"}
        self.charges, self.events = [], []

    def add(self, created, amount=1000, currency="usd", settled=None, **more):
        gross, fee, settlement_currency = settled or (amount, 30, currency)
        balance = {"id": "txn_1", "amount": gross, "fee": fee, "net": gross - fee, "currency": settlement_currency}
        charge = {"id": f"ch_{len(self.charges)}", "object": "charge", "created": created, "status": "succeeded"}
        charge |= {"amount": amount, "amount_captured": amount, "amount_refunded": 0, "currency": currency}
        charge |= {"balance_transaction": balance, "billing_details": {"name": PAYER_NAME, "email": PAYER_EMAIL}}
        self.charges.append(charge | more)
        return self.charges[-1]

    def announce(self, subject, kind="charge.updated"):
        event = {"id": f"evt_{len(self.events)}", "type": kind, "created": days_ago(0), "data": {"object": subject}}
        self.events.append(event)

    def unauthorized(self, seen):
        message = f"Invalid API Key provided: {seen.headers['Authorization']}"
        return Reply({"error": {"type": "invalid_request_error", "message": message}}, 401)

    def answer(self, seen):
        query, kind = seen.query, seen.path.removeprefix("/v1/")
        if kind.startswith("charges/"):
            return self.charges[int(kind.rpartition("_")[2])]
        if seen.headers["Stripe-Account"] == "acct_closed" or not 1 <= int(query["limit"]) <= 100:
            return Reply({"error": {"type": "invalid_request_error", "code": "account_invalid"}}, 400)
        wanted = range(int(query["created[gte]"]), int(query.get("created[lt]", 2**40)))
        found = sorted((item for item in getattr(self, kind) if item["created"] in wanted), key=lambda i: -i["created"])
        found = [item for item in found if fnmatch(item.get("type", ""), query.get("type", "*"))]
        if after := query.get("starting_after"):
            found = found[[item["id"] for item in found].index(after) + 1 :]
        if kind == "charges" and query.get("expand[]") != "data.balance_transaction":
            found = [charge | {"balance_transaction": "txn_1"} for charge in found]
        return {"object": "list", "data": found[: int(query["limit"])], "has_more": len(found) > int(query["limit"])}


class PayPal(Provider):
    credential = "client_secret"

    def __init__(self, server, folder):
        super().__init__(server, folder)
        self.convert, self.settings = paypal.convert, {"client_id": "app", "start": "2024-05-01", "end": "2024-06-01"}
        self.transactions, self.most, self.refreshed = [], 10_000, days_ago(0.1)
        server.route("/v1/oauth2/token", self.grant)

    def add(self, second, gross="10.00", fee="-0.64", currency="USD", fee_currency=None):
        info = {
            "transaction_id": f"{len(self.transactions):017}",
            "transaction_event_code": "T0006",
            "transaction_initiation_date": iso(second).replace("Z", "+0000"),
            "transaction_amount": {"currency_code": currency, "value": gross},
            "transaction_status": "S",
        }
        info |= {"fee_amount": {"currency_code": fee_currency or currency, "value": fee}} if fee else {}
        self.transactions.append((second, info))
        return info

    def grant(self, seen):
        expected = "Basic " + base64.b64encode(f"app:{TOKEN}".encode()).decode()
        if (seen.headers["Authorization"], seen.form) != (expected, {"grant_type": "client_credentials"}):
            return Reply({"error": "invalid_client", "error_description": "Client Authentication failed"}, 401)
        return {"access_token": TOKEN, "token_type": "Bearer", "expires_in": 32400}

    def answer(self, seen):
        query = seen.query
        start, end = (datetime.fromisoformat(query[name]).timestamp() for name in ("start_date", "end_date"))
        size, page = int(query["page_size"]), int(query["page"])
        if end - start > 31 * DAY or size > 500 or page < 1:
            return Reply({"name": "INVALID_REQUEST", "details": [{"field": "end_date"}]}, 400)
        if not datetime(2024, 1, 1, tzinfo=UTC).timestamp() <= start <= self.refreshed:
            return Reply({"name": "INVALID_REQUEST", "message": "Data for the given start date is not available."}, 404)
        payer = {"email_address": PAYER_EMAIL, "payer_name": {"alternate_full_name": PAYER_NAME}}
        extra = {"payer_info": payer} if "payer_info" in query["fields"] else {}
        listed = sorted(self.transactions, key=lambda entry: entry[0])
        found = [{"transaction_info": info} | extra for at, info in listed if start <= at <= min(end, self.refreshed)]
        if len(found) > self.most:
            return Reply({"name": "RESULTSET_TOO_LARGE", "maximum_items": self.most}, 400)
        return {
            "transaction_details": found[(page - 1) * size : page * size],
            "total_items": len(found),
            "total_pages": -(-len(found) // size),
            "last_refreshed_datetime": iso(self.refreshed),
        }


class GoogleAds(Google):
    def __init__(self, server, folder):
        super().__init__(server, folder)
        self.convert = google_ads.convert
        self.settings = {"customer_id": "111-111-1111", "start": "2024-05-01", "end": "2024-06-01"}
        self.rows = []
        self.accounts = [
            {"id": "9999999999", "manager": True, "status": "ENABLED", "timeZone": "UTC", "currencyCode": "USD"},
            {"id": "1111111111", "status": "ENABLED", "timeZone": "Asia/Tokyo", "currencyCode": "JPY"},
            {"id": "2222222222", "status": "ENABLED", "timeZone": "America/New_York", "currencyCode": "USD"},
            {"id": "3333333333", "status": "CANCELED", "timeZone": "UTC", "currencyCode": "USD"},
        ]

    def add(self, date, campaign="7", customer="1111111111", **metrics):
        row = {"campaign": {"id": campaign, "name": "Spring"}, "metrics": metrics, "segments": {"date": date}}
        self.rows.append((customer, row))
        return metrics

    def answer(self, seen):
        customer = re.fullmatch(r"/v26/customers/(\d+)/googleAds:search", seen.path)[1]
        query, is_manager = seen.json["query"], customer == "9999999999"
        if "FROM customer_client" in query:
            found = [{"customerClient": entry} for entry in self.accounts if is_manager or entry["id"] == customer]
        else:
            first, last = re.search(r"BETWEEN '(.+)' AND '(.+)'", query).groups()
            found = [row for owner, row in self.rows if owner == customer and first <= row["segments"]["date"] <= last]
        if "pageSize" in seen.json or ("FROM campaign" in query and is_manager):
            return self.error(400, "INVALID_ARGUMENT", "Request contains an invalid argument.")
        if customer not in ("9999999999", "1111111111") and seen.headers["login-customer-id"] != "9999999999":
            cause = {"errorCode": {"authorizationError": "USER_PERMISSION_DENIED"}, "message": "Set the manager's id."}
            return self.error(403, "PERMISSION_DENIED", "The caller does not have permission", [{"errors": [cause]}])
        start = int(seen.json.get("pageToken", 0))
        page = {"results": found[start : start + 2]} if found else {}
        return page | ({"nextPageToken": str(start + 2)} if start + 2 < len(found) else {})


class Facebook(Provider):
    credential = "token"

    def __init__(self, server, folder):
        super().__init__(server, folder)
        self.convert, self.settings = (
            facebook_ads.convert,
            {"account_id": "act_42", "start": "2024-05-01", "end": "2024-06-01"},
        )
        self.rows, self.most_days, self.largest_page, self.usage = [], 1000, 500, {}

    def add(self, date, actions=None, **fields):
        row = {"date_start": date, "date_stop": date, "campaign_id": "23850000000000001", "campaign_name": "Spring"}
        if actions:
            row["actions"] = [{"action_type": kind, "value": str(value)} for kind, value in actions.items()]
        self.rows.append(row | fields)
        return self.rows[-1]

    @staticmethod
    def error(code, message="No.", headers=None, **more):
        return Reply(
            {"error": {"message": message, "type": "OAuthException", "code": code, **more}}, 400, headers or {}
        )

    def unauthorized(self, seen):
        return self.error(190, f"Malformed access token {seen.headers['Authorization']}")

    def answer(self, seen):
        if seen.path == "/v27.0/act_42":
            return {"currency": "EUR", "timezone_name": "Europe/Berlin", "id": "act_42"}
        if seen.path != "/v27.0/act_42/insights":
            return self.error(100, "Unsupported get request.", error_subcode=33)
        query = seen.query
        assert (query["level"], query["time_increment"]) == ("campaign", "1")
        assert "ARCHIVED" in json.loads(query["filtering"])[0]["value"]
        first, last = json.loads(query["time_range"]).values()
        if (datetime.fromisoformat(last) - datetime.fromisoformat(first)).days >= self.most_days:
            return self.error(100, "Too many rows", error_subcode=1487534)
        if int(query["limit"]) > self.largest_page:
            return self.error(1, "Please reduce the amount of data you're asking for, then retry your request")
        found, start = [row for row in self.rows if first <= row["date_start"] <= last], int(query.get("after", 0))
        more = {"next": f"{self.server.url}/never?access_token={TOKEN}"} if start + 2 < len(found) else {}
        page = {"data": found[start : start + 2], "paging": {"cursors": {"after": str(start + 2)}, **more}}
        return Reply(page, headers=self.usage)


class Analytics(Google):
    def __init__(self, server, folder):
        super().__init__(server, folder)
        self.convert, self.settings = (
            google_analytics.convert,
            {"property_id": "123", "start": "2024-05-01", "end": "2024-06-01"},
        )
        self.rows, self.metadata = [], lambda first, last: {}
        self.types = {"sessions": "INTEGER", "screenPageViews": "INTEGER", "bounceRate": "FLOAT"}
        self.types |= {"totalRevenue": "CURRENCY", "averageSessionDuration": "SECONDS"}

    def add(self, day, **values):
        defaults = {"date": day.replace("-", ""), "sessionSource": "google", "sessionMedium": "cpc", "country": "Peru"}
        self.rows.append((day, defaults | values))
        return self.rows[-1][1]

    def answer(self, seen):
        body = seen.json
        dimensions, metrics = ([entry["name"] for entry in body[kind]] for kind in ("dimensions", "metrics"))
        if seen.path != "/v1beta/properties/123:runReport":
            return self.error(403, "PERMISSION_DENIED", "User does not have sufficient permissions for this property.")
        if unknown := set(metrics) - set(self.types):
            return self.error(400, "INVALID_ARGUMENT", f"Field {min(unknown)} is not a valid metric.")
        first, last = body["dateRanges"][0].values()
        rows = [
            {
                "dimensionValues": [{"value": row[name]} for name in dimensions],
                "metricValues": [{"value": row.get(name, "0")} for name in metrics],
            }
            for day, row in self.rows
            if first <= day <= last
        ]
        report = {
            "dimensionHeaders": [{"name": name} for name in dimensions],
            "metricHeaders": [{"name": name, "type": f"TYPE_{self.types[name]}"} for name in metrics],
            "metadata": {"timeZone": "America/Lima", "currencyCode": "PEN", **self.metadata(first, last)},
        }
        page = rows[int(body["offset"]) :][: min(int(body["limit"]), 2)]  # it may give fewer than were asked for
        return report | ({"rows": page, "rowCount": len(rows)} if rows else {})


class Sheets(Google):
    def __init__(self, server, folder):
        super().__init__(server, folder)
        self.convert, self.settings = google_sheets.convert, {"spreadsheet_id": "book-1"}
        self.sheets, self.named, self.zone = {}, [], "Europe/Berlin"

    @staticmethod
    def cell(value):
        """A tuple is a number with its format's type and pattern, and a dict is an effective value."""
        if isinstance(value, tuple):
            number_format = dict(zip(("type", "pattern"), value[1:], strict=False))
            return Sheets.cell(value[0]) | {"effectiveFormat": {"numberFormat": number_format}}
        if callable(value):  # a formula
            return Sheets.cell(value()) | {"userEnteredValue": {"formulaValue": "=RAND()"}}
        kind = {bool: "boolValue", str: "stringValue"}.get(type(value), "numberValue")
        return {} if value is None else {"effectiveValue": value if isinstance(value, dict) else {kind: value}}

    def answer(self, seen):
        if seen.path != "/v4/spreadsheets/book-1":
            return self.error(404, "NOT_FOUND", "Requested entity was not found.")
        if "ranges" not in seen.query:
            size = {"rowCount": 40, "columnCount": 26}
            sheets = [
                {"properties": {"sheetId": number, "title": title, "sheetType": "GRID", "gridProperties": size}}
                for number, title in enumerate(self.sheets)
            ]
            chart = {"properties": {"sheetId": 99, "title": "Chart", "sheetType": "OBJECT"}}
            return {"properties": {"timeZone": self.zone}, "sheets": [*sheets, chart], "namedRanges": self.named}
        title, left, top, right, bottom = re.fullmatch(
            r"'(.*)'!([A-Z])(\d+):([A-Z])(\d+)", seen.query["ranges"]
        ).groups()
        if int(bottom) > 40:
            return self.error(400, "INVALID_ARGUMENT", "Range exceeds grid limits.")
        rows = self.sheets[title.replace("''", "'")][int(top) - 1 : int(bottom)]
        while rows and not rows[-1]:
            rows.pop()
        cells = [list(map(self.cell, row[ord(left) - 65 : ord(right) - 64])) for row in rows]
        return {"sheets": [{"data": [{"rowData": [{"values": row} if row else {} for row in cells]} if rows else {}]}]}
