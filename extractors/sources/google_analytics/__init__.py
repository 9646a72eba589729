"""A Google Analytics 4 report, day by day."""

from pathlib import Path

from nominal.experimental.extractor import ManifestExtractorContext, input, manifest_extractor, parameter

from extractors.clients.business.google import SERVICE_ACCOUNT_DESCRIPTION
from extractors.runtime.declarations import TIMESTAMPS, Invocation, common
from extractors.runtime.source import Source
from extractors.sources.google_analytics import extract
from extractors.sources.google_analytics.client import GoogleAnalyticsSettings

SOURCE = Source(
    id="google-analytics",
    title="Google Analytics",
    description="A Google Analytics 4 report, day by day.",
    settings=GoogleAnalyticsSettings,
    read=extract.extract,
    empty_is_normal=True,
    splittable=True,
)


@manifest_extractor(**TIMESTAMPS)
@input("service_account", file_suffixes=["json"], default=None, description=SERVICE_ACCOUNT_DESCRIPTION)
@parameter("property_id", default=None, description="The GA4 property's number. Required.")
@parameter(
    "dimensions",
    default=None,
    description="Comma-separated API names. Default: date, sessionSource, sessionMedium, country.",
)
@parameter(
    "metrics", default=None, description="Comma-separated API names. Default: sessions, screenPageViews, bounceRate."
)
@common(SOURCE)
def convert(
    ctx: ManifestExtractorContext,
    *,
    service_account: Path | None,
    property_id: str | None,
    dimensions: str | None,
    metrics: str | None,
    job: Invocation,
) -> None:
    job.publish(ctx, service_account=service_account, property_id=property_id, dimensions=dimensions, metrics=metrics)
