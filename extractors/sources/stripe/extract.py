"""Charges, each with its balance transaction."""

from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from decimal import Decimal
from functools import partial
from typing import Any, Generic, TypeVar
from urllib.parse import quote
from zoneinfo import ZoneInfo

from extractors.clients.business.api import PageTokens
from extractors.clients.business.spans import DAY, Span
from extractors.clients.business.table import Int64, Money, Payload, Row, expecting
from extractors.clients.business.window import Account, windowed_table
from extractors.clients.http import Client, Request
from extractors.runtime.run import Run
from extractors.sources.stripe.client import StripeSettings, build_client
from extractors.table.batch import Table
from extractors.table.datetimes import SECOND

# Stripe's own exponents. It still counts ISK and UGX in hundredths, unlike ISO 4217.
_DECIMALS = {
    **dict.fromkeys(["bif", "clp", "djf", "gnf", "jpy", "kmf", "krw", "mga", "pyg", "rwf", "vnd", "vuv"], 0),
    **dict.fromkeys(["xaf", "xof", "xpf"], 0),
    **dict.fromkeys(["bhd", "jod", "kwd", "omr", "tnd"], 3),
}
_PAGE_SIZE = 100
_EVENTS_KEPT = 30 * DAY
_CLOCK_MARGIN = 3600


class _Object(Payload):
    id: str


class BalanceTransaction(Payload):
    amount: Int64
    fee: Int64
    net: Int64
    currency: str
    exchange_rate: float | None = None


class BillingDetails(Payload):
    name: str | None = None
    email: str | None = None


class Raw(_Object):
    created: int
    amount: Int64
    amount_captured: Int64
    amount_refunded: Int64 = 0
    currency: str
    status: str
    disputed: bool = False
    failure_code: str | None = None
    balance_transaction: BalanceTransaction | None = None
    billing_details: BillingDetails = BillingDetails()
    receipt_email: str | None = None


class Record(Row):
    id: str
    status: str
    currency: str
    gross: Money
    captured: Money
    refunded: Money
    settlement_currency: str | None = None
    """That of the next three, which are null until a charge has reached the balance."""
    settlement_gross: Money | None = None
    fee: Money | None = None
    net: Money | None = None
    exchange_rate: float | None = None
    disputed: bool
    failure_code: str | None


class RecordWithPayer(Record):
    payer_name: str | None
    payer_email: str | None


class _Subject(Payload):
    """A charge, or a refund or dispute that names one."""

    object: str
    created: int
    charge: str | None = None


class _EventData(Payload):
    object: _Subject


class _Event(_Object):
    data: _EventData


T = TypeVar("T", bound=_Object)


class _Page(Payload, Generic[T]):
    data: list[T]
    has_more: bool


def fetch(client: Client, settings: StripeSettings, span: Span) -> Iterator[Raw]:
    """Newest first."""
    params = {"created[gte]": span.start, "created[lt]": span.end, "expand[]": "data.balance_transaction"}
    return _listed(client, settings, "charges", params, _Page[Raw])


def parse(raw: Raw, include_payer: bool = False) -> Record:
    values: dict[str, Any] = {
        "timestamp": datetime.fromtimestamp(raw.created, UTC),
        "id": raw.id,
        "status": raw.status,
        "currency": raw.currency.upper(),
        "gross": _units(raw.amount, raw.currency),
        "captured": _units(raw.amount_captured, raw.currency),
        "refunded": _units(raw.amount_refunded, raw.currency),
        "disputed": raw.disputed,
        "failure_code": raw.failure_code,
    }
    if settled := raw.balance_transaction:
        values |= {
            "settlement_currency": settled.currency.upper(),
            "settlement_gross": _units(settled.amount, settled.currency),
            "fee": _units(settled.fee, settled.currency),
            "net": _units(settled.net, settled.currency),
            "exchange_rate": settled.exchange_rate,
        }
    if not include_payer:
        return Record(**values)
    payer = raw.billing_details
    return RecordWithPayer(**values, payer_name=payer.name, payer_email=payer.email or raw.receipt_email)


def extract(settings: StripeSettings, run: Run) -> Iterator[Table]:
    def records(span: Span) -> Iterator[Record]:
        with expecting("Stripe"):
            yield from (parse(raw, settings.include_payer) for raw in fetch(client, settings, span))

    with build_client(settings, run) as client:
        zone = ZoneInfo(settings.timezone or "UTC")
        account = Account("charges", zone, records, partial(_changed, client, settings, run))
        model = RecordWithPayer if settings.include_payer else Record
        yield windowed_table("stripe", model, [account], settings, run, ["currency"], "events")


def _changed(client: Client, settings: StripeSettings, run: Run, older: Span, since: int) -> list[Span]:
    """A refund or dispute can come months after its charge, and Stripe's events say which charge."""
    since -= _CLOCK_MARGIN
    if since < run.started // SECOND - _EVENTS_KEPT:
        run.note("Stripe keeps events for 30 days, and the last run is older than that, so all charges are read again.")
        return [older]
    seconds = set()
    with expecting("Stripe"):
        for event in _listed(client, settings, "events", {"type": "charge.*", "created[gte]": since}, _Page[_Event]):
            subject = event.data.object
            if subject.object != "charge" and subject.charge:
                subject = _Subject.model_validate(_get(client, settings, f"charges/{quote(subject.charge, '')}", {}))
            if older.start <= subject.created < older.end:
                seconds.add(subject.created)
    return [Span(second, second + 1) for second in sorted(seconds)]


def _listed(
    client: Client, settings: StripeSettings, path: str, params: Mapping[str, Any], kind: type[_Page[T]]
) -> Iterator[T]:
    tokens, after = PageTokens("Stripe"), None
    while True:
        page = kind.model_validate(
            _get(client, settings, path, {**params, "limit": _PAGE_SIZE, "starting_after": after})
        )
        yield from page.data
        if not page.has_more:
            return
        after = tokens.follow(page.data[-1].id if page.data else None)


def _get(client: Client, settings: StripeSettings, path: str, params: Mapping[str, Any]) -> Any:
    headers = {"Stripe-Version": settings.api_version} | (
        {"Stripe-Account": settings.account} if settings.account else {}
    )
    return client.fetch(Request(f"{settings.url}/{path}", params=params, headers=headers)).json()


def _units(amount: int, currency: str) -> Decimal:
    return Decimal(f"{amount}e-{_DECIMALS.get(currency.lower(), 2)}")
