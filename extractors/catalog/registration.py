"""Putting a source's image on the ingest platform."""

import hashlib
import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from nominal.core import NominalClient
from nominal.core.container_image import ContainerImage, ContainerImageStatus, ContainerResources
from nominal.core.containerized_extractor import ContainerizedExtractor

from extractors import __version__
from extractors.catalog.discovery import Loaded
from extractors.catalog.images import Builder, Recipe
from extractors.catalog.registry import image_name
from extractors.errors import InvalidConfig, OutputFailed
from extractors.runtime.ingest import register_image, store
from extractors.runtime.platform import calling_platform, retrying
from extractors.scratch import scratch_folder

PLATFORM = "linux/amd64"
LONGEST_PROCESSING_SECONDS = 1800.0
_POLL_SECONDS = 1.0


@dataclass(frozen=True)
class Registration:
    recipe: Recipe
    loaded: Loaded
    resources: ContainerResources
    activate: bool

    @property
    def name(self) -> str:
        """The extractor's name on the platform, by which later runs find it."""
        return image_name(self.recipe.id)

    def plan(self) -> Iterator[str]:
        """Needs neither a container engine nor the platform."""
        declared, resources = self.loaded.convert.registration_kwargs(), self.resources
        disk = f"{resources.disk_gib} GiB of" if resources.disk_gib else "the default"
        yield f"find or create the extractor {self.name}"
        yield f"build a hosted image for {PLATFORM}, unless the tag {__version__}-<digest of its content> is registered"
        yield (
            f"register it with output {declared['output_format'].value}, inputs {', '.join(self.loaded.inputs)}, "
            f"{len(declared['parameters'])} parameters, {resources.cpu_cores} cores, {resources.memory_gib} GiB of "
            f"memory and {disk} disk"
        )
        yield "activate it" if self.activate else "leave the active image as it is"

    def carry_out(self, client: NominalClient, builder: Builder) -> Iterator[str]:
        """Says what it does as it goes. The search comes first, so that a wrong token costs no build."""
        with calling_platform(f"register {self.name}"):
            extractor = self._find_extractor(client)
            # Resources cannot be changed on a registered image, so they are part of what the tag stands for.
            content = f"{builder.content_digest(self.recipe)} {self.resources}"
            tag = f"{__version__}-{hashlib.sha256(content.encode()).hexdigest()[:12]}"
            image = _find_image(extractor, tag) if extractor else None
            if image and image.status is ContainerImageStatus.FAILED:  # it would hold its tag for good
                yield f"replacing {tag}, which the platform failed to process"
                image.delete()
                image = None
            if extractor and image:
                yield f"{tag} is already registered"
            else:
                yield f"building {tag}"
                with scratch_folder() as folder:
                    self._build(builder, archive := folder / f"{self.recipe.id}-{tag}.tar")
                    extractor = extractor or client.create_containerized_extractor(
                        self.name, description=self.loaded.source.description
                    )
                    yield f"uploading {tag}"
                    address = retrying(f"upload {archive.name}", partial(store, client, archive))
                image = retrying(f"register {self.name}", partial(self._register, extractor, address, tag))
            _wait_until_ready(image)
            is_active = extractor.active_image is not None and extractor.active_image.rid == image.rid
            if self.activate and not is_active:
                extractor.set_active_image(image)
            yield f"{tag} is {'active' if self.activate or is_active else 'staged'} on {extractor.rid}"

    def _find_extractor(self, client: NominalClient) -> ContainerizedExtractor | None:
        found = [extractor for extractor in client.search_containerized_extractors() if extractor.name == self.name]
        if len(found) > 1:
            rids = ", ".join(extractor.rid for extractor in found)
            raise InvalidConfig(f"Several extractors are named {self.name}: {rids}. Archive or rename all but one.")
        return found[0] if found else None

    def _register(self, extractor: ContainerizedExtractor, address: str, tag: str) -> ContainerImage:
        """The tag may be there by now: from another machine, or from an attempt whose answer was lost."""
        declared = self.loaded.convert.registration_kwargs()
        return _find_image(extractor, tag) or register_image(extractor, address, tag, self.resources, declared)

    def _build(self, builder: Builder, archive: Path) -> None:
        built = builder.build(self.recipe)
        if (found := builder.engine.save(built, archive).platform) != PLATFORM:
            raise InvalidConfig(f"{built} is for {found}, and the platform runs only {PLATFORM}. Check --base.")


def _find_image(extractor: ContainerizedExtractor, tag: str) -> ContainerImage | None:
    return next(iter(extractor.search_container_images(tag=tag)), None)


def _wait_until_ready(image: ContainerImage) -> None:
    """The SDK's own wait has no end."""
    deadline = time.monotonic() + LONGEST_PROCESSING_SECONDS
    while retrying(f"ask after {image.tag}", image.refresh).status is ContainerImageStatus.PENDING:
        if time.monotonic() >= deadline:
            raise OutputFailed(f"The platform is still processing {image.tag}. Register again later, to activate it.")
        time.sleep(_POLL_SECONDS)
    image.poll_until_ready()  # raises if it has failed
