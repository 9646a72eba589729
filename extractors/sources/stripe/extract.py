"""Charges, each with its balance transaction."""

from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from decimal import Decimal
from functools import partial
from itertools import islice, pairwise, starmap
from typing import Any, Generic, TypeVar
from urllib.parse import quote
from zoneinfo import ZoneInfo

from msgspec.structs import asdict

from extractors.clients.business.api import PageTokens, decoded, side_by_side
from extractors.clients.business.spans import DAY, Span
from extractors.clients.business.table import Int64, Payload, Row
from extractors.clients.business.window import Account, windowed_table
from extractors.clients.http import Client, Request, Response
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
_PART_CHARGES, _MOST_PART_CHARGES, _PARTS = 5 * _PAGE_SIZE - 30, 20 * _PAGE_SIZE, 32
_EVENT_TYPES = ("charge.*", "refund.*")  # a refund that fails has only the second with some ways of paying
_EVENTS_KEPT = 30 * DAY
_CLOCK_MARGIN = 3600


class _Object(Payload, frozen=True):
    id: str


class BalanceTransaction(Payload, frozen=True):
    amount: Int64
    fee: Int64
    net: Int64
    currency: str
    exchange_rate: float | None = None


class BillingDetails(Payload, frozen=True):
    name: str | None = None
    email: str | None = None


class Raw(_Object, frozen=True):
    created: int
    amount: Int64
    amount_captured: Int64
    currency: str
    status: str
    amount_refunded: Int64 = 0
    disputed: bool = False
    failure_code: str | None = None
    balance_transaction: BalanceTransaction | None = None
    billing_details: BillingDetails = BillingDetails()
    receipt_email: str | None = None


class Record(Row, frozen=True):
    id: str
    status: str
    currency: str
    gross: Decimal
    captured: Decimal
    refunded: Decimal
    settlement_currency: str | None
    """That of the next three, which are null until a charge has reached the balance."""
    settlement_gross: Decimal | None
    fee: Decimal | None
    net: Decimal | None
    exchange_rate: float | None
    disputed: bool
    failure_code: str | None


class RecordWithPayer(Record, frozen=True):
    payer_name: str | None
    payer_email: str | None


class _Subject(Payload, frozen=True):
    """A charge, or a refund or dispute that names one."""

    object: str
    created: int
    id: str = ""
    charge: str | None = None


class _EventData(Payload, frozen=True):
    object: _Subject


class _Event(_Object, frozen=True):
    data: _EventData


T = TypeVar("T", bound=_Object)


class _Page(Payload, Generic[T], frozen=True):
    data: list[T]
    has_more: bool


def fetch(client: Client, settings: StripeSettings, span: Span) -> Iterator[Raw]:
    """Newest first. Each page leads to the next, so a busy span is cut into parts that are listed side by side."""

    def charges(part: Span, after: str | None = None) -> Iterator[Raw]:
        params = {"created[gte]": part.start, "created[lt]": part.end, "expand[]": "data.balance_transaction"}
        return _listed(client, settings, "charges", params, _Page[Raw], after)

    while span.start < span.end:
        listing = charges(span)
        yield from (page := list(islice(listing, _PAGE_SIZE)))
        if len(page) < _PAGE_SIZE or settings.at_once == 1:
            yield from listing
            return
        last = page[-1]
        seconds = max((page[0].created - last.created + 1) * _PART_CHARGES // _PAGE_SIZE, 1)
        edges = [*range(last.created + 1, span.start, -seconds)[: _PARTS + 1], span.start][: _PARTS + 1]
        parts = [(Span(start, end), last.id if end > last.created else None) for end, start in pairwise(edges)]
        yield from side_by_side(starmap(charges, parts), settings.at_once, _MOST_PART_CHARGES)
        span = Span(span.start, edges[-1])


def parse(raw: Raw, include_payer: bool = False) -> Record:
    settled = raw.balance_transaction
    record = Record(
        timestamp=datetime.fromtimestamp(raw.created, UTC),
        id=raw.id,
        status=raw.status,
        currency=raw.currency.upper(),
        gross=_units(raw.amount, raw.currency),
        captured=_units(raw.amount_captured, raw.currency),
        refunded=_units(raw.amount_refunded, raw.currency),
        settlement_currency=settled.currency.upper() if settled else None,
        settlement_gross=_units(settled.amount, settled.currency) if settled else None,
        fee=_units(settled.fee, settled.currency) if settled else None,
        net=_units(settled.net, settled.currency) if settled else None,
        exchange_rate=settled.exchange_rate if settled else None,
        disputed=raw.disputed,
        failure_code=raw.failure_code,
    )
    if not include_payer:
        return record
    payer = raw.billing_details
    return RecordWithPayer(**asdict(record), payer_name=payer.name, payer_email=payer.email or raw.receipt_email)


def extract(settings: StripeSettings, run: Run) -> Iterator[Table]:
    def records(span: Span) -> Iterator[Record]:
        return (parse(raw, settings.include_payer) for raw in fetch(client, settings, span))

    with build_client(settings, run) as client:
        zone = ZoneInfo(settings.timezone or "UTC")
        account = Account("charges", zone, records, partial(_changed, client, settings, run))
        model = RecordWithPayer if settings.include_payer else Record
        yield windowed_table("stripe", model, [account], client, settings, run, ["currency"], "events")


def _changed(client: Client, settings: StripeSettings, run: Run, older: Span, since: int) -> list[Span]:
    """A refund or dispute can come months after its charge, and Stripe's events say which charge."""
    since -= _CLOCK_MARGIN
    if since < run.started // SECOND - _EVENTS_KEPT:
        run.note("Stripe keeps events for 30 days, and the last run is older than that, so all charges are read again.")
        return [older]
    created: dict[str, int] = {}
    named: set[str] = set()
    for kind in _EVENT_TYPES:
        for event in _listed(client, settings, "events", {"type": kind, "created[gte]": since}, _Page[_Event]):
            if (subject := event.data.object).object == "charge":
                created[subject.id] = subject.created
            elif subject.charge:
                named.add(subject.charge)
    for charge in sorted(named - created.keys()):
        created[charge] = decoded(_get(client, settings, f"charges/{quote(charge, '')}", {}), _Subject).created
    return [Span(second, second + 1) for second in sorted(set(created.values())) if older.start <= second < older.end]


def _listed(
    client: Client,
    settings: StripeSettings,
    path: str,
    params: Mapping[str, Any],
    kind: type[_Page[T]],
    after: str | None = None,
) -> Iterator[T]:
    tokens = PageTokens("Stripe")
    while True:
        page = decoded(_get(client, settings, path, {**params, "limit": _PAGE_SIZE, "starting_after": after}), kind)
        yield from page.data
        if not page.has_more:
            return
        after = tokens.follow(page.data[-1].id if page.data else None)


def _get(client: Client, settings: StripeSettings, path: str, params: Mapping[str, Any]) -> Response:
    headers = {"Stripe-Version": settings.api_version} | (
        {"Stripe-Account": settings.account} if settings.account else {}
    )
    return client.fetch(Request(f"{settings.url}/{path}", params=params, headers=headers))


def _units(amount: int, currency: str) -> Decimal:
    return Decimal(f"{amount}e-{_DECIMALS.get(currency.lower(), 2)}")
