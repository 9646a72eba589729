"""Daily metrics of each campaign."""

import datetime
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from functools import partial
from typing import Annotated, Any, Generic, TypeVar
from zoneinfo import ZoneInfo

import msgspec

from extractors.clients.business.api import PageTokens, decoded
from extractors.clients.business.google import COMPACT
from extractors.clients.business.spans import Days, Span, account_zone, midnight
from extractors.clients.business.table import Finite, GoogleMessage, Int64, Row
from extractors.clients.business.window import Account, windowed_table
from extractors.clients.http import Client, Request
from extractors.runtime.run import Run
from extractors.sources.google_ads.client import GoogleAdsSettings, build_client
from extractors.table.batch import Table

_ACCOUNTS = (
    "SELECT customer_client.id, customer_client.manager, customer_client.status, customer_client.time_zone, "
    "customer_client.currency_code FROM customer_client"
)
_METRICS = (
    "SELECT segments.date, campaign.id, campaign.name, metrics.clicks, metrics.impressions, metrics.cost_micros, "
    "metrics.conversions FROM campaign WHERE segments.date BETWEEN '{0.first}' AND '{0.last}' "
    "ORDER BY segments.date, campaign.id"
)


class Campaign(GoogleMessage, frozen=True):
    id: str
    name: str = ""


class Metrics(GoogleMessage, frozen=True):
    clicks: Int64 = 0
    impressions: Int64 = 0
    cost_micros: Int64 = 0
    conversions: Finite = 0.0


class Segments(GoogleMessage, frozen=True):
    date: datetime.date


class Raw(GoogleMessage, frozen=True):
    campaign: Campaign
    segments: Segments
    metrics: Metrics = Metrics()


class Record(Row, frozen=True):
    date: datetime.date
    customer_id: str
    campaign_id: str
    campaign_name: str
    currency: str
    clicks: int
    impressions: int
    cost: Decimal
    conversions: float


class _CustomerClient(GoogleMessage, frozen=True):
    id: Annotated[str, msgspec.Meta(pattern="^[0-9]+$")]
    manager: bool = False
    status: str = "ENABLED"
    time_zone: str | None = None
    currency_code: str = ""


class _AccountRow(GoogleMessage, frozen=True):
    customer_client: _CustomerClient


T = TypeVar("T")


class _Page(GoogleMessage, Generic[T], frozen=True):
    results: tuple[T, ...] = ()
    next_page_token: str | None = None


@dataclass(frozen=True)
class Customer:
    id: str
    login_id: str | None
    """The manager account through which it is reached."""
    currency: str
    zone: ZoneInfo


def fetch(client: Client, settings: GoogleAdsSettings, customer: Customer, days: Days) -> Iterator[Raw]:
    return _search(client, settings, customer.id, customer.login_id, _METRICS.format(days), _Page[Raw])


def parse(raw: Raw, customer: Customer) -> Record:
    return Record(
        timestamp=midnight(raw.segments.date, customer.zone),
        date=raw.segments.date,
        customer_id=customer.id,
        campaign_id=raw.campaign.id,
        campaign_name=raw.campaign.name,
        currency=customer.currency,
        clicks=raw.metrics.clicks,
        impressions=raw.metrics.impressions,
        cost=Decimal(f"{raw.metrics.cost_micros}e-6"),
        conversions=raw.metrics.conversions,
    )


def extract(settings: GoogleAdsSettings, run: Run) -> Iterator[Table]:
    def records(customer: Customer, span: Span) -> Iterator[Record]:
        if days := span.days(customer.zone):
            yield from (parse(raw, customer) for raw in fetch(client, settings, customer, days))

    with build_client(settings, run) as client:
        customers = {customer.id: customer for customer in _customers(client, settings, run)}
        accounts = [Account(key, customer.zone, partial(records, customer)) for key, customer in customers.items()]
        yield windowed_table("google-ads", Record, accounts, client, settings, run, ["customer_id", "campaign_id"])


def _customers(client: Client, settings: GoogleAdsSettings, run: Run) -> Iterator[Customer]:
    """A manager account has no metrics, and stands for the accounts under it."""
    for given in settings.customer_id:
        for row in _search(client, settings, given, settings.login_customer_id, _ACCOUNTS, _Page[_AccountRow]):
            found = row.customer_client
            if found.manager:
                continue
            if found.id != given and found.status != "ENABLED":
                run.note(f"The account {found.id} is left out, because it is {found.status.lower()}.")
                continue
            login_id = settings.login_customer_id or (None if found.id == given else given)
            zone = account_zone(found.time_zone, settings.timezone, f"the account {found.id}")
            yield Customer(found.id, login_id, found.currency_code, zone)


def _search(
    client: Client,
    settings: GoogleAdsSettings,
    customer_id: str,
    login_id: str | None,
    query: str,
    kind: type[_Page[T]],
) -> Iterator[T]:
    url = f"{settings.url}/customers/{customer_id}/googleAds:search"
    headers = {"login-customer-id": login_id} if login_id else {}
    if settings.developer_token:
        headers["developer-token"] = settings.developer_token.get_secret_value()
    tokens = PageTokens("Google Ads")
    body: dict[str, Any] = {"query": query}  # pages have a fixed size, and asking for one is an error
    while True:
        page = decoded(client.fetch(Request(url, "POST", COMPACT, headers, body)), kind)
        yield from page.results
        if not page.next_page_token:
            return
        body = {"query": query, "pageToken": tokens.follow(page.next_page_token)}
