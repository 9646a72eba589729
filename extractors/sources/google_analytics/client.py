"""The Analytics Data API's settings and client."""

import re
from typing import Annotated, Any, ClassVar

from pydantic import AfterValidator, Field, field_validator

from extractors.clients.business.google import GoogleSettings, google_client
from extractors.clients.business.window import BusinessSettings, LookbackDays, lookback
from extractors.clients.http import Client
from extractors.model import Names
from extractors.runtime.run import Run
from extractors.runtime.settings import Document

TIME_DIMENSIONS = {"dateHourMinute": "%Y%m%d%H%M", "dateHour": "%Y%m%d%H", "date": "%Y%m%d"}
"""Finest first."""


def _property(text: str) -> str:
    if not (found := re.fullmatch("(?:properties/)?([0-9]+)", text.strip())):
        raise ValueError("expected a GA4 property's number, such as 123456789, and not a G- or UA- id")
    return found[1]


class GoogleAnalyticsSettings(BusinessSettings, GoogleSettings):
    identity: ClassVar[tuple[str, ...]] = ("property_id", "dimensions", "metrics", "dimension_filter", "metric_filter")

    property_id: Annotated[str, AfterValidator(_property)]
    dimensions: Names = ("date", "sessionSource", "sessionMedium", "country")
    metrics: Annotated[Names, Field(min_length=1)] = ("sessions", "screenPageViews", "bounceRate")
    dimension_filter: Annotated[dict[str, Any], Document] | None = None
    metric_filter: Annotated[dict[str, Any], Document] | None = None
    page_size: Annotated[int, Field(ge=1, le=250_000)] = 25_000
    lookback_days: Annotated[LookbackDays, lookback(14)] = 14
    """Attribution may change a day for 12 days after it."""

    @field_validator("dimensions")
    @classmethod
    def _with_a_time(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        return names if TIME_DIMENSIONS.keys() & names else ("date", *names)

    @property
    def url(self) -> str:
        base = self.base_url or "https://analyticsdata.googleapis.com"
        return f"{base}/v1beta/properties/{self.property_id}"


def build_client(settings: GoogleAnalyticsSettings, run: Run) -> Client:
    return google_client(settings, run, settings.url, "analytics.readonly")
