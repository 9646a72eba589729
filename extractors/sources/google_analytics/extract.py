"""A GA4 report."""

import datetime
from collections.abc import Iterator
from dataclasses import replace
from typing import Any
from zoneinfo import ZoneInfo

from pydantic import Field, create_model

from extractors.clients.business.spans import Days, Span, account_zone, midnight
from extractors.clients.business.table import GoogleMessage, Int64, Row, expecting
from extractors.clients.business.window import Account, windowed_table
from extractors.clients.http import Client, Request
from extractors.errors import AccessDenied, MalformedInput, SourceUnavailable, listed, shown
from extractors.runtime.run import Run
from extractors.sources.google_analytics.client import TIME_DIMENSIONS, GoogleAnalyticsSettings, build_client
from extractors.table.batch import Table

_OTHER = "(other)"
_UNITS = {
    **{"TYPE_SECONDS": "s", "TYPE_MILLISECONDS": "ms", "TYPE_MINUTES": "min", "TYPE_HOURS": "h"},
    **{"TYPE_FEET": "ft", "TYPE_MILES": "mi", "TYPE_METERS": "m", "TYPE_KILOMETERS": "km"},
}


class Value(GoogleMessage):
    value: str = ""


class Raw(GoogleMessage):
    dimension_values: tuple[Value, ...]
    metric_values: tuple[Value, ...]


class Record(Row):
    """The columns of every report. `record_model` adds those that a job asks for."""

    date: datetime.date
    property_id: str


class _Header(GoogleMessage):
    name: str
    type: str = ""


class _Metric(GoogleMessage):
    api_name: str
    type: str = ""


class _Catalog(GoogleMessage):
    metrics: tuple[_Metric, ...] = ()


class _Sampling(GoogleMessage):
    samples_read_count: int = 0
    sampling_space_size: int = 0


class _Restriction(GoogleMessage):
    metric_name: str = ""


class _Restrictions(GoogleMessage):
    active_metric_restrictions: tuple[_Restriction, ...] = ()


class _Metadata(GoogleMessage):
    time_zone: str | None = None
    currency_code: str | None = None
    data_loss_from_other_row: bool = False
    subject_to_thresholding: bool = False
    sampling_metadatas: tuple[_Sampling, ...] = ()
    data_truncation_reasons: tuple[dict[str, Any], ...] = ()
    empty_reason: str | None = None
    schema_restriction_response: _Restrictions = _Restrictions()


class Report(GoogleMessage):
    metric_headers: tuple[_Header, ...] = ()
    rows: tuple[Raw, ...] = ()
    row_count: int = 0
    metadata: _Metadata = _Metadata()


def fetch(client: Client, settings: GoogleAnalyticsSettings, run: Run, days: Days) -> Iterator[tuple[Days, Raw]]:
    """Each row with the days of its report. Those are halved while the report is sampled or has an `(other)` row."""
    page = first = _report(client, settings, str(days.first), str(days.last), settings.page_size)
    if (first.metadata.sampling_metadatas or first.metadata.data_loss_from_other_row) and days.first < days.last:
        for half in days.halves():
            yield from fetch(client, settings, run, half)
        return
    _note_gaps(first.metadata, days, run)
    offset = 0
    while True:
        yield from ((days, raw) for raw in page.rows)
        if (offset := offset + len(page.rows)) >= first.row_count:
            return
        page = _report(client, settings, str(days.first), str(days.last), settings.page_size, offset)
        if page.row_count != first.row_count or not page.rows:
            raise SourceUnavailable(
                f"The report for {days} changed between its pages, so rows could be missed. Run the job again, with an "
                "earlier END or a larger page_size."
            )


def record_model(settings: GoogleAnalyticsSettings, sample: Report) -> type[Record]:
    """Metrics are typed by their headers. A name such as `customEvent:plan` is no field name, and so is an alias."""
    if [header.name for header in sample.metric_headers] != list(settings.metrics):
        raise MalformedInput(f"Google Analytics did not answer with the metrics {listed(settings.metrics)}.")
    fields: dict[str, Any] = {
        field: (str, Field(serialization_alias=name)) for field, name in _dimension_fields(settings).items()
    }
    if any(header.type == "TYPE_CURRENCY" for header in sample.metric_headers):
        fields["currency"] = str | None, sample.metadata.currency_code
    for index, header in enumerate(sample.metric_headers):
        kind = Int64 if header.type == "TYPE_INTEGER" else float
        fields[f"metric_{index}"] = kind, Field(serialization_alias=header.name)
    return create_model("Record", __base__=Record, **fields)


def parse(raw: Raw, days: Days, model: type[Record], settings: GoogleAnalyticsSettings, zone: ZoneInfo) -> Record:
    if (len(raw.dimension_values), len(raw.metric_values)) != (len(settings.dimensions), len(settings.metrics)):
        raise MalformedInput(f"A row of the report for {days} does not have a value for each of its headers.")
    dimensions = {name: cell.value for name, cell in zip(settings.dimensions, raw.dimension_values, strict=True)}
    clock = next(name for name in TIME_DIMENSIONS if name in dimensions)
    if dimensions[clock] == _OTHER and days.first == days.last:
        timestamp = midnight(days.first, zone)
    else:
        try:
            local = datetime.datetime.strptime(dimensions[clock], TIME_DIMENSIONS[clock])
        except ValueError:
            raise MalformedInput(f"The report for {days} has the {clock} {shown(dimensions[clock])}.") from None
        timestamp = local.replace(tzinfo=zone).astimezone(datetime.UTC)
    return model(
        timestamp=timestamp,
        date=timestamp.astimezone(zone).date(),
        property_id=settings.property_id,
        **{field: dimensions[name] for field, name in _dimension_fields(settings).items()},
        **{f"metric_{index}": cell.value for index, cell in enumerate(raw.metric_values)},
    )


def extract(settings: GoogleAnalyticsSettings, run: Run) -> Iterator[Table]:
    def records(span: Span) -> Iterator[Record]:
        if wanted := span.days(zone):
            with expecting("Google Analytics"):
                yield from (
                    parse(raw, days, model, settings, zone) for days, raw in fetch(client, settings, run, wanted)
                )

    with build_client(settings, run) as client:
        with expecting("Google Analytics"):
            sample = _report(client, settings, "yesterday", "yesterday", 1)  # for the time zone and the headers
            if not sample.metric_headers:
                sample = sample.model_copy(update={"metric_headers": _declared_headers(client, settings)})
        if hidden := sample.metadata.schema_restriction_response.active_metric_restrictions:
            raise AccessDenied(
                f"These credentials may not see {listed(metric.metric_name for metric in hidden)}, which Google would "
                "report as zeros. Lift the data restriction, or change METRICS."
            )
        zone = account_zone(sample.metadata.time_zone, settings.timezone, f"the property {settings.property_id}")
        model, tags = record_model(settings, sample), ["property_id", *_dimension_fields(settings)]
        units = {header.name: _UNITS[header.type] for header in sample.metric_headers if header.type in _UNITS}
        account = Account(settings.property_id, zone, records)
        yield replace(windowed_table("google-analytics", model, [account], settings, run, tags), units=units)


def _declared_headers(client: Client, settings: GoogleAnalyticsSettings) -> tuple[_Header, ...]:
    """For a report that comes without headers, as an empty one may."""
    catalog = _Catalog.model_validate(client.fetch(Request(f"{settings.url}/metadata")).json())
    types = {metric.api_name: metric.type for metric in catalog.metrics}
    return tuple(_Header(name=name, type=types.get(name, "")) for name in settings.metrics)


def _dimension_fields(settings: GoogleAnalyticsSettings) -> dict[str, str]:
    return {f"dimension_{i}": name for i, name in enumerate(settings.dimensions) if name not in TIME_DIMENSIONS}


def _report(
    client: Client, settings: GoogleAnalyticsSettings, first: str, last: str, limit: int, offset: int = 0
) -> Report:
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
    request = Request(f"{settings.url}:runReport", "POST", json={name: value for name, value in body.items() if value})
    return Report.model_validate(client.fetch(request).json())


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
