"""Daily clicks, impressions, cost and conversions of each Google Ads campaign."""

from pathlib import Path

from nominal.experimental.extractor import ManifestExtractorContext, input, manifest_extractor, parameter

from extractors.clients.business.google import SERVICE_ACCOUNT_DESCRIPTION
from extractors.runtime.declarations import TIMESTAMPS, Invocation, common
from extractors.runtime.source import Source
from extractors.sources.google_ads import extract
from extractors.sources.google_ads.client import GoogleAdsSettings

SOURCE = Source(
    id="google-ads",
    title="Google Ads",
    description="Daily clicks, impressions, cost and conversions of each Google Ads campaign.",
    settings=GoogleAdsSettings,
    read=extract.extract,
    empty_is_normal=True,
    splittable=True,
)


@manifest_extractor(**TIMESTAMPS)
@input("service_account", file_suffixes=["json"], default=None, description=SERVICE_ACCOUNT_DESCRIPTION)
@parameter(
    "customer_id",
    default=None,
    description="Comma-separated accounts, such as 123-456-7890. A manager stands for its clients. Required.",
)
@parameter(
    "login_customer_id",
    default=None,
    description="The manager account through which CUSTOMER_ID is reached. Default: none.",
)
@parameter(
    "developer_token", default=None, description="The developer token, where Google asks for one. Default: none."
)
@common(SOURCE)
def convert(
    ctx: ManifestExtractorContext,
    *,
    service_account: Path | None,
    customer_id: str | None,
    login_customer_id: str | None,
    developer_token: str | None,
    job: Invocation,
) -> None:
    job.publish(
        ctx,
        service_account=service_account,
        customer_id=customer_id,
        login_customer_id=login_customer_id,
        developer_token=developer_token,
    )
