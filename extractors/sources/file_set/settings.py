"""The places that a file set is gathered from."""

from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from extractors.clients.file_sets.bucket_settings import BucketSettings
from extractors.clients.file_sets.files import SetSettings
from extractors.clients.http import HttpSettings
from extractors.formats.options import FormatOptions
from extractors.model import Model
from extractors.runtime.jobfile import parse_document
from extractors.runtime.settings import Document, StateSettings, all_spellings
from extractors.runtime.spellings import respell


def _one_or_more(value: Any) -> Any:
    """A comma may be part of a path, so several are given as a list."""
    if isinstance(value, str) and value.lstrip().startswith('["'):
        return parse_document(value, "The value")
    return [str(value)] if isinstance(value, str | Path) else value


Paths = Annotated[tuple[str, ...], BeforeValidator(_one_or_more)]


class LocalPlace(Model):
    type: Literal["local"]
    globs: Annotated[Paths, Field(min_length=1)]


class RemotePlace(HttpSettings):
    type: Literal["remote"]
    urls: Annotated[Paths, Field(min_length=1)]
    memory_spooling_size_in_mb: Annotated[int, Field(ge=0)] = 10
    """The most of a download that may stay in memory. None of it does."""


class StorePlace(BucketSettings):
    type: Literal["s3", "gcs", "azure"]
    object_format: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _with_provider(cls, values: Any) -> Any:
        given = {name: value for name, value in values.items() if value != ""}
        return {"provider": values["type"], **respell(given, all_spellings(cls))}

    @field_validator("object_format")
    @classmethod
    def _known_format(cls, name: str | None) -> str | None:
        return FormatOptions._known_format(name)


class FileSetSettings(SetSettings, StateSettings):
    identity: ClassVar[tuple[str, ...]] = ("local_globs", "addresses")
    spellings: ClassVar[dict[str, str]] = {"path": "globs", "file_path": "globs", "glob": "globs"}

    source: Path | None = None
    globs: Paths = ()
    sources: Annotated[
        tuple[Annotated[LocalPlace | RemotePlace | StorePlace, Field(discriminator="type")], ...], Document
    ] = ()

    @model_validator(mode="after")
    def _names_files(self) -> Self:
        if not (self.source or self.globs or self.sources):
            raise ValueError("Set SOURCE to a file or archive, GLOBS to a pattern, or list sources in the job file")
        return self

    @property
    def places(self) -> list[LocalPlace | RemotePlace | StorePlace]:
        """An uploaded file is read in place of whatever its job file lists."""
        if self.source:
            return [LocalPlace(type="local", globs=(str(self.source),))]
        return [*([LocalPlace(type="local", globs=self.globs)] if self.globs else []), *self.sources]

    @property
    def archives(self) -> bool:
        return any(isinstance(place, StorePlace) and place.archive_dir for place in self.places)

    @property
    def local_globs(self) -> list[str]:
        return [text for place in self.places if isinstance(place, LocalPlace) for text in place.globs]

    @property
    def addresses(self) -> list[str]:
        return [str(place.address) for place in self.places if isinstance(place, StorePlace)]
