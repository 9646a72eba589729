"""Daily insights of each campaign."""

import datetime
import hmac
import math
from collections.abc import Iterable, Iterator, Mapping
from decimal import Decimal
from itertools import chain
from typing import Any
from zoneinfo import ZoneInfo

from extractors.clients.business.api import PageTokens, decoded, side_by_side
from extractors.clients.business.spans import Days, Span, account_zone, midnight
from extractors.clients.business.table import Finite, Int64, Payload, Row
from extractors.clients.business.window import Account, windowed_table
from extractors.clients.http import Client, Request, Response
from extractors.runtime.redaction import add_secret
from extractors.runtime.run import Run
from extractors.sources.facebook_ads.client import FacebookAdsSettings, TooMuchData, build_client, is_near_a_limit
from extractors.table.batch import Table

_PAGE_SIZE = 500
_PART_PAGES = 3
_MOST_PART_ROWS = 10_000
# Without this, what archived and deleted campaigns spent would be left out.
_STATUSES = ["ACTIVE", "ARCHIVED", "DELETED", "IN_PROCESS", "PAUSED", "WITH_ISSUES"]
# One event is listed under several types. The first group that is present holds the total.
_LEADS = [["lead"], ["offsite_conversion.fb_pixel_lead", "onsite_conversion.lead_grouped"]]
_PURCHASES = [
    ["omni_purchase"],
    ["purchase"],
    ["offsite_conversion.fb_pixel_purchase", "onsite_conversion.purchase", "app_custom_event.fb_mobile_purchase"],
]


class Action(Payload, frozen=True):
    action_type: str
    value: Int64 = 0


class Raw(Payload, frozen=True):
    date_start: datetime.date
    campaign_id: str
    campaign_name: str = ""
    impressions: Int64 = 0
    clicks: Int64 = 0
    spend: Decimal = Decimal(0)
    reach: Int64 | None = None
    frequency: Finite | None = None
    actions: tuple[Action, ...] = ()


class Record(Row, frozen=True):
    date: datetime.date
    account_id: str
    campaign_id: str
    campaign_name: str
    currency: str
    impressions: int
    clicks: int
    spend: Decimal
    reach: int | None
    frequency: float | None
    link_clicks: int
    leads: int
    purchases: int


class _AdAccount(Payload, frozen=True):
    currency: str
    timezone_name: str | None = None


class _Cursors(Payload, frozen=True):
    after: str | None = None


class _Paging(Payload, frozen=True):
    cursors: _Cursors = _Cursors()
    next: str | None = None
    """Only a sign that there is more. It is not followed, because it may hold the token."""


class _Page(Payload, frozen=True):
    data: tuple[Raw, ...]
    paging: _Paging = _Paging()


def fetch(client: Client, settings: FacebookAdsSettings, days: Days, at_once: int) -> Iterator[Raw]:
    """Each page leads to the next, so days that fill several pages are cut into parts that are listed side by side."""

    def rows(pages: Iterable[_Page]) -> Iterator[Raw]:
        return (raw for page in pages for raw in page.data)

    pages = _pages(client, settings, days)
    first = next(pages)
    if not first.paging.next or days.count == 1 or at_once == 1 or client.pacer.pushed_back:
        return rows(chain([first], pages))
    # Rows come in no promised order, so those of the first page are asked for again.
    days_on_a_page = len({raw.date_start for raw in first.data}) or days.count
    parts = days.parts(min(days_on_a_page * _PART_PAGES, math.ceil(days.count / at_once)))
    return side_by_side((rows(_pages(client, settings, part)) for part in parts), at_once, _MOST_PART_ROWS)


def _pages(client: Client, settings: FacebookAdsSettings, days: Days) -> Iterator[_Page]:
    """Asks for fewer days, or else smaller pages, for as long as the API finds the request too large."""
    params: dict[str, Any] = {
        "level": "campaign",
        "time_increment": 1,
        "time_range": {"since": str(days.first), "until": str(days.last)},
        "fields": ",".join(Raw.__struct_fields__),
        "filtering": [[{"field": "campaign.effective_status", "operator": "IN", "value": _STATUSES}]],
        "limit": _PAGE_SIZE,
    }
    tokens = PageTokens("Facebook")
    while True:
        try:
            page = decoded(_get(client, settings, "/insights", params), _Page)
        except TooMuchData:
            if "after" not in params and days.first < days.last:
                break
            if params["limit"] == 1:
                raise
            params["limit"] //= 2
            continue
        yield page
        if not page.paging.next:
            return
        params["after"] = tokens.follow(page.paging.cursors.after)
    for half in days.halves():
        yield from _pages(client, settings, half)


def parse(raw: Raw, account_id: str, currency: str, zone: ZoneInfo) -> Record:
    counts = {action.action_type: action.value for action in raw.actions}
    return Record(
        timestamp=midnight(raw.date_start, zone),
        date=raw.date_start,
        account_id=account_id,
        campaign_id=raw.campaign_id,
        campaign_name=raw.campaign_name,
        currency=currency,
        impressions=raw.impressions,
        clicks=raw.clicks,
        spend=raw.spend,
        reach=raw.reach,
        frequency=raw.frequency,
        link_clicks=counts.get("link_click", 0),
        leads=_total(counts, _LEADS),
        purchases=_total(counts, _PURCHASES),
    )


def extract(settings: FacebookAdsSettings, run: Run) -> Iterator[Table]:
    def records(span: Span) -> Iterator[Record]:
        if days := span.days(zone):
            raws = fetch(client, settings, days, settings.at_once_in(run))
            yield from (parse(raw, settings.account_id, found.currency, zone) for raw in raws)

    with build_client(settings, run) as client:
        found = decoded(_get(client, settings, "", {"fields": "currency,timezone_name"}), _AdAccount)
        zone = account_zone(found.timezone_name, settings.timezone, f"the account {settings.account_id}")
        account = Account(settings.account_id, zone, records)
        yield windowed_table("facebook-ads", Record, [account], client, settings, run, ["account_id", "campaign_id"])


def _total(counts: Mapping[str, int], groups: list[list[str]]) -> int:
    for group in groups:
        if not counts.keys().isdisjoint(group):
            return sum(counts.get(kind, 0) for kind in group)
    return 0


def _get(client: Client, settings: FacebookAdsSettings, path: str, params: Mapping[str, Any]) -> Response:
    proof = None
    if settings.app_secret:
        key, token = (secret.get_secret_value().strip().encode() for secret in (settings.app_secret, settings.token))
        add_secret(proof := hmac.digest(key, token, "sha256").hex())
    response = client.fetch(Request(settings.url + path, params={**params, "appsecret_proof": proof}))
    if is_near_a_limit(response):
        client.pacer.pushed_back = True
    return response
