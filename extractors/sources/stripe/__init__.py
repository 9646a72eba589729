"""Stripe's charges, with their fees and net amounts."""

from nominal.experimental.extractor import ManifestExtractorContext, manifest_extractor, parameter

from extractors.runtime.declarations import TIMESTAMPS, Invocation, common
from extractors.runtime.source import Source
from extractors.sources.stripe import extract
from extractors.sources.stripe.client import StripeSettings

SOURCE = Source(
    id="stripe",
    title="Stripe",
    description="Stripe's charges, with their fees and net amounts.",
    settings=StripeSettings,
    read=extract.extract,
    empty_is_normal=True,
    splittable=True,
)


@manifest_extractor(**TIMESTAMPS)
@parameter("api_key", default=None, description="A secret or restricted API key. Required.")
@parameter("include_payer", default=None, description="true adds each payer's name and email address. Default: false.")
@common(SOURCE)
def convert(ctx: ManifestExtractorContext, *, api_key: str | None, include_payer: str | None, job: Invocation) -> None:
    job.publish(ctx, api_key=api_key, include_payer=include_payer)
