"""Transaction search."""

from collections.abc import Iterator
from datetime import datetime
from decimal import Context, Decimal
from itertools import chain
from zoneinfo import ZoneInfo

from msgspec.structs import asdict

from extractors.clients.business.api import concurrently, decoded
from extractors.clients.business.spans import DAY, Span
from extractors.clients.business.table import Instant, Payload, Row
from extractors.clients.business.window import Account, bound_second, windowed_table
from extractors.clients.http import Client, Request
from extractors.errors import SourceUnavailable
from extractors.runtime.run import Run
from extractors.sources.paypal.client import NotYetReported, PayPalSettings, TooManyTransactions, build_client
from extractors.table.batch import Table
from extractors.table.datetimes import SECOND, format_instant

_PAGE_SIZE = 500
_EXACT = Context(prec=80)


class Amount(Payload, frozen=True):
    currency_code: str
    value: Decimal


class TransactionInfo(Payload, frozen=True):
    transaction_initiation_date: Instant
    transaction_amount: Amount
    transaction_id: str | None = None
    transaction_event_code: str | None = None
    transaction_updated_date: Instant | None = None
    fee_amount: Amount | None = None
    transaction_status: str | None = None
    paypal_reference_id: str | None = None


class PayerName(Payload, frozen=True):
    given_name: str | None = None
    surname: str | None = None
    alternate_full_name: str | None = None
    full_name: str | None = None


class PayerInfo(Payload, frozen=True):
    email_address: str | None = None
    payer_name: PayerName = PayerName()


class Raw(Payload, frozen=True):
    transaction_info: TransactionInfo
    payer_info: PayerInfo = PayerInfo()


class Record(Row, frozen=True):
    id: str | None
    event_code: str | None
    status: str | None
    currency: str
    gross: Decimal
    fee: Decimal | None
    """Negative where PayPal keeps it."""
    fee_currency: str | None
    net: Decimal | None
    """Null where the fee is in another currency."""
    reference_id: str | None
    updated: datetime | None


class RecordWithPayer(Record, frozen=True):
    payer_name: str | None
    payer_email: str | None


class _Page(Payload, frozen=True):
    total_items: int
    total_pages: int
    transaction_details: tuple[Raw, ...] = ()
    last_refreshed_datetime: Instant | None = None


def fetch(client: Client, settings: PayPalSettings, run: Run, span: Span) -> Iterator[Raw]:
    """`span` is at most 31 days. It is halved for as long as it holds more transactions than PayPal will list."""

    def page_of(number: int) -> _Page:
        params = {
            "start_date": format_instant(span.start * SECOND),
            "end_date": format_instant((span.end - 1) * SECOND),  # PayPal includes it
            "fields": "transaction_info,payer_info" if settings.include_payer else "transaction_info",
            "balance_affecting_records_only": "Y" if settings.balance_affecting_only else "N",
            "page_size": _PAGE_SIZE,
            "page": number,
        }
        return decoded(client.fetch(Request(f"{settings.url}/v1/reporting/transactions", params=params)), _Page)

    try:
        first = page_of(1)
    except TooManyTransactions:
        if (middle := (span.start + span.end) // 2) == span.start:
            raise
        yield from fetch(client, settings, run, Span(span.start, middle))
        yield from fetch(client, settings, run, Span(middle, span.end))
        return
    except NotYetReported:
        if span.start < run.started // SECOND - DAY:
            raise
        _report_delay(settings, run, span.start)
        return
    if (refreshed := first.last_refreshed_datetime) and refreshed.timestamp() < span.end - 1:
        _report_delay(settings, run, int(refreshed.timestamp()))
    count, later = 0, concurrently(page_of, range(2, first.total_pages + 1), settings.at_once)
    for number, page in enumerate(chain([first], later), 1):
        count += len(page.transaction_details)
        is_last = number >= first.total_pages or not page.transaction_details
        if page.total_pages != first.total_pages or (is_last and count != first.total_items):
            raise SourceUnavailable(
                f"PayPal's pages from {format_instant(span.start * SECOND)} do not add up to the {first.total_items:,} "
                "transactions that it counted, so its report changed while it was being read. Run the job again."
            )
        yield from page.transaction_details


def parse(raw: Raw, include_payer: bool = False) -> Record:
    info = raw.transaction_info
    gross, fee = info.transaction_amount, info.fee_amount
    net: Decimal | None = gross.value
    if fee:
        net = _EXACT.add(gross.value, fee.value) if fee.currency_code == gross.currency_code else None
    record = Record(
        timestamp=info.transaction_initiation_date,
        id=info.transaction_id,
        event_code=info.transaction_event_code,
        status=info.transaction_status,
        currency=gross.currency_code,
        gross=gross.value,
        fee=fee.value if fee else None,
        fee_currency=fee.currency_code if fee else None,
        net=net,
        reference_id=info.paypal_reference_id,
        updated=info.transaction_updated_date,
    )
    if not include_payer:
        return record
    name = raw.payer_info.payer_name
    whole_name = name.full_name or name.alternate_full_name or " ".join(filter(None, [name.given_name, name.surname]))
    return RecordWithPayer(**asdict(record), payer_name=whole_name or None, payer_email=raw.payer_info.email_address)


def extract(settings: PayPalSettings, run: Run) -> Iterator[Table]:
    def records(span: Span) -> Iterator[Record]:
        return (parse(raw, settings.include_payer) for raw in fetch(client, settings, run, span))

    with build_client(settings, run) as client:
        account = Account("transactions", ZoneInfo(settings.timezone or "UTC"), records)
        model = RecordWithPayer if settings.include_payer else Record
        yield windowed_table("paypal", model, [account], client, settings, run, ["currency"], "events")


def _report_delay(settings: PayPalSettings, run: Run, second: int) -> None:
    delay = f"PayPal has not yet reported the transactions after {format_instant(second * SECOND)}."
    end = bound_second(settings.end, ZoneInfo(settings.timezone or "UTC"))
    if end is not None and end * SECOND <= run.started and not run.state.is_kept:  # no later run would bring them
        raise SourceUnavailable(f"{delay} Run the job again in a few hours, or set an earlier END or a STATE_URL.")
    run.note(delay)
