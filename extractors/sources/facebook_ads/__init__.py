"""Daily insights of each Facebook and Instagram campaign."""

from nominal.experimental.extractor import ManifestExtractorContext, manifest_extractor, parameter

from extractors.runtime.declarations import TIMESTAMPS, Invocation, common
from extractors.runtime.source import Source
from extractors.sources.facebook_ads import extract
from extractors.sources.facebook_ads.client import FacebookAdsSettings

SOURCE = Source(
    id="facebook-ads",
    title="Facebook Ads",
    description="Daily insights of each Facebook and Instagram campaign.",
    settings=FacebookAdsSettings,
    read=extract.extract,
    empty_is_normal=True,
    splittable=True,
)


@manifest_extractor(**TIMESTAMPS)
@parameter("account_id", default=None, description="The ad account, such as act_1234567890. Required.")
@parameter("token", default=None, description="An access token with the ads_read permission. Required.")
@parameter("app_secret", default=None, description="The app's secret, if the app requires proof of it. Default: none.")
@common(SOURCE)
def convert(
    ctx: ManifestExtractorContext, *, account_id: str | None, token: str | None, app_secret: str | None, job: Invocation
) -> None:
    job.publish(ctx, account_id=account_id, token=token, app_secret=app_secret)
