"""A GA4 report."""

import datetime
import functools
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from types import GenericAlias
from typing import Any, Generic, TypeVar
from zoneinfo import ZoneInfo

import msgspec

from extractors.clients.business.api import concurrently, decoded
from extractors.clients.business.google import COMPACT
from extractors.clients.business.spans import DAY, Days, Span, account_zone, midnight
from extractors.clients.business.table import Finite, GoogleMessage, Int64, Row
from extractors.clients.business.window import Account, windowed_table
from extractors.clients.http import Client, Request, Response
from extractors.errors import AccessDenied, MalformedInput, SourceUnavailable, listed, shown
from extractors.runtime.run import Run
from extractors.sources.google_analytics.client import TIME_DIMENSIONS, GoogleAnalyticsSettings, build_client
from extractors.table.batch import Table
from extractors.table.datetimes import SECOND

_OTHER = "(other)"
_STILL_FILLING = 3 * DAY
_UNITS = {
    **{"TYPE_SECONDS": "s", "TYPE_MILLISECONDS": "ms", "TYPE_MINUTES": "min", "TYPE_HOURS": "h"},
    **{"TYPE_FEET": "ft", "TYPE_MILES": "mi", "TYPE_METERS": "m", "TYPE_KILOMETERS": "km"},
}


T = TypeVar("T")


class Value(GoogleMessage, frozen=True):
    value: str = ""


class _Integer(GoogleMessage, frozen=True):
    value: Int64


class _Number(GoogleMessage, frozen=True):
    value: Finite


class Raw(GoogleMessage, frozen=True):
    """`_models` narrows these to the values that a job asks for."""

    dimension_values: tuple[Value, ...]
    metric_values: tuple[_Integer | _Number, ...]


class Record(Row, frozen=True):
    """The columns of every report. `_models` adds those that a job asks for."""

    date: datetime.date
    property_id: str


class _Header(GoogleMessage, frozen=True):
    name: str
    type: str = ""


class _Metric(GoogleMessage, frozen=True):
    api_name: str
    type: str = ""


class _Catalog(GoogleMessage, frozen=True):
    metrics: tuple[_Metric, ...] = ()


class _Sampling(GoogleMessage, frozen=True):
    samples_read_count: int = 0
    sampling_space_size: int = 0


class _Restriction(GoogleMessage, frozen=True):
    metric_name: str = ""


class _Restrictions(GoogleMessage, frozen=True):
    active_metric_restrictions: tuple[_Restriction, ...] = ()


class _Metadata(GoogleMessage, frozen=True):
    time_zone: str | None = None
    currency_code: str | None = None
    data_loss_from_other_row: bool = False
    subject_to_thresholding: bool = False
    sampling_metadatas: tuple[_Sampling, ...] = ()
    data_truncation_reasons: tuple[dict[str, Any], ...] = ()
    empty_reason: str | None = None
    schema_restriction_response: _Restrictions = _Restrictions()


class Report(GoogleMessage, Generic[T], frozen=True):
    metric_headers: tuple[_Header, ...] = ()
    rows: tuple[T, ...] = ()
    row_count: int = 0
    metadata: _Metadata = _Metadata()


def fetch(
    client: Client, settings: GoogleAnalyticsSettings, run: Run, days: Days, kind: type[Report[Raw]]
) -> Iterator[tuple[Days, tuple[Raw, ...]]]:
    """Each page with the days of its report. Those are halved for as long as that may give a truer one."""

    def answer(offset: int) -> Response:
        return _report(client, settings, str(days.first), str(days.last), settings.page_size, offset)

    first = decoded(answer(0), kind)
    size, total = len(first.rows), first.row_count
    # Rows that arrive between two pages would shift the rest.
    may_shift = size < total and days.last >= datetime.date.fromtimestamp(run.started // SECOND - _STILL_FILLING)
    if (
        first.metadata.sampling_metadatas or first.metadata.data_loss_from_other_row or may_shift
    ) and days.first < days.last:
        del first
        for half in days.halves():
            yield from fetch(client, settings, run, half, kind)
        return
    _note_gaps(first.metadata, days, run)
    offsets = range(0, max(total, 1), size or settings.page_size)
    later = (decoded(response, kind) for response in concurrently(answer, offsets[1:], settings.at_once))
    for offset, page in zip(offsets, chain([first], later), strict=True):
        if page.row_count != total or len(page.rows) != min(offsets.step, total - offset):
            raise SourceUnavailable(
                f"The report for {days} changed between its pages, so rows could be missed. Run the job again, with an "
                "earlier END or a larger page_size."
            )
        yield days, page.rows


def parse(
    rows: tuple[Raw, ...],
    days: Days,
    model: type[Record],
    settings: GoogleAnalyticsSettings,
    zone: ZoneInfo,
    currency: tuple[str | None, ...],
) -> Iterator[Record]:
    """`currency` is empty if the model has no such column."""
    clock = next(name for name in TIME_DIMENSIONS if name in settings.dimensions)
    time_at, others = settings.dimensions.index(clock), _dimension_places(settings)

    @functools.cache
    def shared(text: str) -> tuple[Any, ...]:
        if text == _OTHER and days.first == days.last:
            return midnight(days.first, zone), days.first, settings.property_id
        try:
            local = datetime.datetime.strptime(text, TIME_DIMENSIONS[clock]).replace(tzinfo=zone)
        except ValueError:
            raise MalformedInput(f"The report for {days} has the {clock} {shown(text)}.") from None
        return local.astimezone(datetime.UTC), local.date(), settings.property_id

    for raw in rows:
        cells = raw.dimension_values
        yield model(
            *shared(cells[time_at].value),
            *[cells[place].value for place in others],
            *currency,
            *[cell.value for cell in raw.metric_values],
        )


def extract(settings: GoogleAnalyticsSettings, run: Run) -> Iterator[Table]:
    def records(span: Span) -> Iterator[Record]:
        if wanted := span.days(zone):
            for days, rows in fetch(client, settings, run, wanted, report):
                yield from parse(rows, days, model, settings, zone, currency)

    with build_client(settings, run) as client:
        sample = decoded(_report(client, settings, "yesterday", "yesterday", 1), Report[Any])  # for zone and headers
        headers = sample.metric_headers or _declared_headers(client, settings)
        if hidden := sample.metadata.schema_restriction_response.active_metric_restrictions:
            raise AccessDenied(
                f"These credentials may not see {listed(metric.metric_name for metric in hidden)}, which Google would "
                "report as zeros. Lift the data restriction, or change METRICS."
            )
        zone = account_zone(sample.metadata.time_zone, settings.timezone, f"the property {settings.property_id}")
        report, model = _models(settings, headers)
        currency = (sample.metadata.currency_code,) * ("currency" in model.__struct_fields__)
        tags = ["property_id", *(f"dimension_{place}" for place in _dimension_places(settings))]
        units = {header.name: _UNITS[header.type] for header in headers if header.type in _UNITS}
        account = Account(settings.property_id, zone, records)
        yield replace(windowed_table("google-analytics", model, [account], client, settings, run, tags), units=units)


def _models(settings: GoogleAnalyticsSettings, headers: tuple[_Header, ...]) -> tuple[Any, Any]:
    """A report's, and a record's. Metrics are typed by their headers."""
    if [header.name for header in headers] != list(settings.metrics):
        raise MalformedInput(f"Google Analytics did not answer with the metrics {listed(settings.metrics)}.")
    kinds = [int if header.type == "TYPE_INTEGER" else float for header in headers]
    cells = {
        "dimension_values": (Value,) * len(settings.dimensions),
        "metric_values": tuple(_Integer if kind is int else _Number for kind in kinds),
    }
    raw = msgspec.defstruct("Raw", [(name, GenericAlias(tuple, each)) for name, each in cells.items()], bases=(Raw,))
    # A name such as `customEvent:plan` is no field name.
    names = {f"dimension_{place}": settings.dimensions[place] for place in _dimension_places(settings)}
    fields: list[tuple[str, Any]] = [(field, str) for field in names]
    if any(header.type == "TYPE_CURRENCY" for header in headers):
        fields.append(("currency", str))
    fields += [(f"metric_{place}", kind) for place, kind in enumerate(kinds)]
    names |= {f"metric_{place}": name for place, name in enumerate(settings.metrics)}
    record = msgspec.defstruct("Record", fields, bases=(Record,), namespace={"column_names": names})
    return Report[raw], record  # type: ignore[valid-type]


def _declared_headers(client: Client, settings: GoogleAnalyticsSettings) -> tuple[_Header, ...]:
    """For a report that comes without headers, as an empty one may."""
    catalog = decoded(client.fetch(Request(f"{settings.url}/metadata")), _Catalog)
    types = {metric.api_name: metric.type for metric in catalog.metrics}
    return tuple(_Header(name=name, type=types.get(name, "")) for name in settings.metrics)


def _dimension_places(settings: GoogleAnalyticsSettings) -> list[int]:
    """Of those that are not the time."""
    return [place for place, name in enumerate(settings.dimensions) if name not in TIME_DIMENSIONS]


def _report(
    client: Client, settings: GoogleAnalyticsSettings, first: str, last: str, limit: int, offset: int = 0
) -> Response:
    body = {
        "dateRanges": [{"startDate": first, "endDate": last}],
        "dimensions": [{"name": name} for name in settings.dimensions],
        "metrics": [{"name": name} for name in settings.metrics],
        "dimensionFilter": settings.dimension_filter,
        "metricFilter": settings.metric_filter,
        "orderBys": [{"dimension": {"dimensionName": name}} for name in settings.dimensions],  # for stable pages
        "limit": str(limit),
        "offset": str(offset),
    }
    given = {name: value for name, value in body.items() if value}
    return client.fetch(Request(f"{settings.url}:runReport", "POST", COMPACT, json=given))


def _note_gaps(metadata: _Metadata, days: Days, run: Run) -> None:
    gaps = {
        "sampled": " ".join(
            f"It is estimated from {sampling.samples_read_count:,} of {sampling.sampling_space_size:,} events."
            for sampling in metadata.sampling_metadatas
        ),
        "thresholded": metadata.subject_to_thresholding and "Rows with few users may be withheld.",
        "condensed": metadata.data_loss_from_other_row and f"Rare values are gathered under {_OTHER}.",
        "truncated": metadata.data_truncation_reasons and f"Google says {listed(metadata.data_truncation_reasons)}.",
        "empty": metadata.empty_reason and f"Google says {shown(metadata.empty_reason, 300)}.",
    }
    for gap, explanation in gaps.items():
        if explanation:
            run.counts[f"{gap} reports"] += 1
            run.note(f"The report for {days} is {gap}. {explanation}")
