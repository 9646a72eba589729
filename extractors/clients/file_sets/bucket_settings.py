"""The settings that say where objects lie."""

from typing import Any, ClassVar, Self

from pydantic import field_validator, model_validator

from extractors.runtime.stores.address import PROVIDERS, Address, Provider
from extractors.runtime.stores.credentials import StoreCredentials


class BucketSettings(StoreCredentials):
    spellings: ClassVar[dict[str, str]] = {
        "container": "bucket",
        "storage.provider": "provider",
        "storage.bucket": "bucket",
        "storage.container": "bucket",
        "storage.path": "path",
        "object_path": "path",
    }

    url: str | None = None
    provider: Provider | None = None
    bucket: str | None = None
    path: str | None = None
    """An object, a folder or a glob."""
    prefix: str | None = None
    """The start of the keys, taken as written."""
    archive_dir: str | None = None

    @field_validator("provider", mode="before")
    @classmethod
    def _known_provider(cls, name: Any) -> Any:
        return PROVIDERS.get(name.lower(), name) if isinstance(name, str) else name

    @model_validator(mode="after")
    def _names_one_place(self) -> Self:
        if not self.url and not (self.provider and self.bucket):
            raise ValueError("Set URL, such as s3://bucket/folder/, or provider and bucket")
        if self.path and self.prefix:
            raise ValueError("Set path or prefix, not both")
        return self

    @property
    def address(self) -> Address:
        """`URL` outranks the keys that it stands for, as a parameter does the job file."""
        if self.url:
            return Address.parse(self.url)
        return Address(self.provider or "s3", self.bucket or "", self.prefix or (self.path or "").lstrip("/"))

    @property
    def is_prefix(self) -> bool:
        return bool(self.prefix and not self.url)

    def reaches(self, provider: str) -> bool:
        return provider == self.address.provider
