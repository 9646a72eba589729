"""Transaction search."""

from collections.abc import Iterator
from decimal import Context, Decimal
from typing import Any
from zoneinfo import ZoneInfo

from pydantic import AwareDatetime

from extractors.clients.business.spans import DAY, Span
from extractors.clients.business.table import Money, Payload, Row, expecting
from extractors.clients.business.window import Account, bound_second, windowed_table
from extractors.clients.http import Client, Request
from extractors.errors import SourceUnavailable
from extractors.runtime.run import Run
from extractors.sources.paypal.client import NotYetReported, PayPalSettings, TooManyTransactions, build_client
from extractors.table.batch import Table
from extractors.table.datetimes import SECOND, format_instant

_PAGE_SIZE = 500
_EXACT = Context(prec=80)


class Amount(Payload):
    currency_code: str
    value: Decimal


class TransactionInfo(Payload):
    transaction_id: str
    transaction_event_code: str | None = None
    transaction_initiation_date: AwareDatetime
    transaction_updated_date: AwareDatetime | None = None
    transaction_amount: Amount
    fee_amount: Amount | None = None
    transaction_status: str | None = None
    paypal_reference_id: str | None = None


class PayerName(Payload):
    given_name: str | None = None
    surname: str | None = None
    alternate_full_name: str | None = None
    full_name: str | None = None


class PayerInfo(Payload):
    email_address: str | None = None
    payer_name: PayerName = PayerName()


class Raw(Payload):
    transaction_info: TransactionInfo
    payer_info: PayerInfo = PayerInfo()


class Record(Row):
    id: str
    event_code: str | None
    status: str | None
    currency: str
    gross: Money
    fee: Money | None
    """Negative where PayPal keeps it."""
    fee_currency: str | None
    net: Money | None
    """Null where the fee is in another currency."""
    reference_id: str | None
    updated: AwareDatetime | None


class RecordWithPayer(Record):
    payer_name: str | None
    payer_email: str | None


class _Page(Payload):
    transaction_details: tuple[Raw, ...] = ()
    total_items: int
    total_pages: int
    last_refreshed_datetime: AwareDatetime | None = None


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
        return _Page.model_validate(
            client.fetch(Request(f"{settings.url}/v1/reporting/transactions", params=params)).json()
        )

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
    count = 0
    for number in range(1, max(first.total_pages, 1) + 1):
        page = first if number == 1 else page_of(number)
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
    values: dict[str, Any] = {
        "timestamp": info.transaction_initiation_date,
        "id": info.transaction_id,
        "event_code": info.transaction_event_code,
        "status": info.transaction_status,
        "currency": gross.currency_code,
        "gross": gross.value,
        "fee": fee and fee.value,
        "fee_currency": fee and fee.currency_code,
        "net": net,
        "reference_id": info.paypal_reference_id,
        "updated": info.transaction_updated_date,
    }
    if not include_payer:
        return Record(**values)
    name = raw.payer_info.payer_name
    whole_name = name.full_name or name.alternate_full_name or " ".join(filter(None, [name.given_name, name.surname]))
    return RecordWithPayer(**values, payer_name=whole_name or None, payer_email=raw.payer_info.email_address)


def extract(settings: PayPalSettings, run: Run) -> Iterator[Table]:
    def records(span: Span) -> Iterator[Record]:
        with expecting("PayPal"):
            yield from (parse(raw, settings.include_payer) for raw in fetch(client, settings, run, span))

    with build_client(settings, run) as client:
        account = Account("transactions", ZoneInfo(settings.timezone or "UTC"), records)
        model = RecordWithPayer if settings.include_payer else Record
        yield windowed_table("paypal", model, [account], settings, run, ["currency"], "events")


def _report_delay(settings: PayPalSettings, run: Run, second: int) -> None:
    delay = f"PayPal has not yet reported the transactions after {format_instant(second * SECOND)}."
    end = bound_second(settings.end, ZoneInfo(settings.timezone or "UTC"))
    if end is not None and end * SECOND <= run.started and not run.state.is_kept:  # no later run would bring them
        raise SourceUnavailable(f"{delay} Run the job again in a few hours, or set an earlier END or a STATE_URL.")
    run.note(delay)
