"""PayPal's transactions, with their fees and net amounts."""

from nominal.experimental.extractor import ManifestExtractorContext, manifest_extractor, parameter

from extractors.runtime.declarations import TIMESTAMPS, Invocation, common
from extractors.runtime.source import Source
from extractors.sources.paypal import extract
from extractors.sources.paypal.client import PayPalSettings

SOURCE = Source(
    id="paypal",
    title="PayPal",
    description="PayPal's transactions, with their fees and net amounts.",
    settings=PayPalSettings,
    read=extract.extract,
    empty_is_normal=True,
    splittable=True,
)


@manifest_extractor(**TIMESTAMPS)
@parameter("client_id", default=None, description="The REST app's client id. Required.")
@parameter("client_secret", default=None, description="The REST app's secret. Required.")
@parameter("sandbox", default=None, description="true reads PayPal's sandbox. Default: false.")
@parameter("include_payer", default=None, description="true adds each payer's name and email address. Default: false.")
@common(SOURCE)
def convert(
    ctx: ManifestExtractorContext,
    *,
    client_id: str | None,
    client_secret: str | None,
    sandbox: str | None,
    include_payer: str | None,
    job: Invocation,
) -> None:
    job.publish(ctx, client_id=client_id, client_secret=client_secret, sandbox=sandbox, include_payer=include_payer)
