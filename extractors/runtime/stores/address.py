"""Object-store URLs."""

import re
from dataclasses import dataclass
from typing import Literal
from urllib.parse import unquote

from extractors.errors import InvalidConfig, shown
from extractors.runtime.redaction import add_secret

Provider = Literal["s3", "gcs", "azure"]

PROVIDERS: dict[str, Provider] = {
    **dict.fromkeys(["s3", "s3a", "aws", "minio"], "s3"),
    **dict.fromkeys(["gs", "gcs", "gcp"], "gcs"),
    **dict.fromkeys(["az", "azure", "abfs", "abfss", "wasbs", "azure_blob"], "azure"),
}
_SCHEMES = {"s3": "s3", "gcs": "gs", "azure": "az"}
_URL = re.compile(r"(\w+)://([^/@]*)(?:@([a-z0-9]+)\.(?:dfs|blob)\.core\.windows\.net)?(?:/(.*))?", re.DOTALL)
_AZURE_HTTPS = re.compile(r"https://([a-z0-9]+)\.blob\.core\.windows\.net/([^/?]+)/?([^?]*)(?:\?(.*))?")
_BUCKET = re.compile(r"[A-Za-z0-9$][A-Za-z0-9._-]{0,254}")


@dataclass(frozen=True)
class Address:
    provider: Provider
    bucket: str
    key: str = ""
    account: str | None = None
    sas_token: str | None = None

    def __post_init__(self) -> None:
        if not _BUCKET.fullmatch(self.bucket):
            raise InvalidConfig(f"{shown(self.bucket)} is not the name of a bucket or container.")

    @classmethod
    def parse(cls, url: str) -> "Address":
        """The key is taken as written, as the stores' own tools take it, except in an https URL."""
        if found := _AZURE_HTTPS.fullmatch(url):
            add_secret(found[4])
            return cls("azure", found[2], unquote(found[3]), found[1], found[4])
        found = _URL.fullmatch(url)
        if not found or found[1].lower() not in PROVIDERS:
            raise InvalidConfig(
                f"{shown(url.partition('?')[0])} is not an object-store URL, such as s3://bucket/key, "
                "gs://bucket/key or az://container/key."
            )
        return cls(PROVIDERS[found[1].lower()], found[2], found[4] or "", found[3])

    def url_of(self, key: str) -> str:
        return f"{_SCHEMES[self.provider]}://{self.bucket}/{key}"

    def __str__(self) -> str:
        return self.url_of(self.key)


def is_store_url(text: str) -> bool:
    """As against a local path."""
    return "://" in text and not text.startswith("file://")
