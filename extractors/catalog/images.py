"""Building a source's image, from a checkout or an installed package alike."""

import hashlib
import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from extractors import __version__
from extractors.catalog.discovery import built_in_modules, installed, known_id
from extractors.catalog.engine import Engine
from extractors.catalog.registry import image_name, packaged
from extractors.catalog.wheels import repacked
from extractors.errors import InvalidConfig
from extractors.scratch import scratch_folder

_PACKAGE = Path(__file__).resolve().parents[1]


@dataclass(frozen=True)
class Recipe:
    """What sets one source's image apart."""

    id: str
    module: str
    wheels: tuple[Path, ...] = ()
    """For a source from another package. They are installed over the shared layers, with what they require."""

    @classmethod
    def of(cls, name: str) -> "Recipe":
        source_id = known_id(name)
        if source_id in built_in_modules():
            return cls(source_id, built_in_modules()[source_id])
        if source_id not in installed():
            raise InvalidConfig(f"{source_id} is only registered in code. An image needs it in an installed package.")
        point = installed()[source_id]
        return cls(source_id, point.module, (repacked(point),))


@dataclass(frozen=True)
class BuildOptions:
    base: str | None = None
    platform: str | None = None
    ca_bundle: Path | None = None
    index_url: str | None = None
    hosted: bool = False


class Builder:
    """Builds from one copy of the package, so that images built together hold the same code."""

    def __init__(self, engine: Engine, options: BuildOptions, folder: Path) -> None:
        self.engine, self.options, self._context = engine, options, folder / "context"
        _copy_files(packaged("docker"), self._context / "docker")
        _copy_files(_PACKAGE, self._context / "extractors")
        self._flags = [f"--build-arg=BASE={options.base}"] if options.base else []
        self._flags += [f"--platform={options.platform}"] if options.platform else []
        secrets = {"ca-bundle": options.ca_bundle and options.ca_bundle.read_bytes()}
        secrets["index-url"] = options.index_url.encode() if options.index_url else None
        for name, content in secrets.items():
            if content:
                (folder / name).write_bytes(content)
                self._flags.append(f"--secret=id={name},src={folder / name}")

    def build(self, recipe: Recipe) -> str:
        """Returns the image's name. A hosted image has a tag of its own, so that it never replaces the plain one."""
        tags = [f"{__version__}-hosted"] if self.options.hosted else [__version__, "latest"]
        names = [f"{image_name(recipe.id)}:{tag}" for tag in tags]
        wheels = self._context / "wheels"
        wheels.mkdir()
        try:
            for wheel in recipe.wheels:
                shutil.copyfile(wheel, wheels / wheel.name)
            arguments = [f"--build-arg={name}={value}" for name, value in self._arguments(recipe).items()]
            self.engine.build(self._context, *self._flags, *arguments, *(f"--tag={name}" for name in names))
        finally:
            shutil.rmtree(wheels)
        return names[0]

    def content_digest(self, recipe: Recipe) -> str:
        """Covers all that goes into the image. Unlike the image's own id, it does not depend on when that is built."""
        files = {path.relative_to(self._context).as_posix(): path for path in self._context.rglob("*")}
        files |= {wheel.name: wheel for wheel in recipe.wheels}
        digests = {
            name: hashlib.sha256(path.read_bytes()).hexdigest() for name, path in files.items() if path.is_file()
        }
        parts = [self._base_layers, self._arguments(recipe), digests]
        return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()

    @cached_property
    def _base_layers(self) -> tuple[str, ...]:
        base = image_name("base-image")
        # BuildKit refuses a blank FROM, even in a stage that it does not build.
        self.engine.build(self._context, *self._flags, "--build-arg=KIND=built-in", "--target=base", f"--tag={base}")
        with scratch_folder() as folder:
            return self.engine.save(base, folder / "base.tar").layers

    def _arguments(self, recipe: Recipe) -> dict[str, str]:
        return {
            "KIND": "outside" if recipe.wheels else "built-in",
            "EXTRA": self._driver_list(recipe.id),
            "MODULE": recipe.module,
            "HOSTED": "1" if self.options.hosted else "",
        }

    def _driver_list(self, source_id: str) -> str:
        """The first list that is the same as the source's own, so that such sources share a layer."""
        lists = self._context / "docker/requirements"

        def content(name: str) -> list[bytes]:
            return [path.read_bytes() for path in sorted(lists.glob(f"{name}.*"))]

        names = ["none", *sorted(path.stem for path in lists.glob("*.txt"))]
        return next((name for name in names if content(name) == content(source_id)), "none")


@contextmanager
def building(engine: Engine, options: BuildOptions) -> Iterator[Builder]:
    with scratch_folder() as folder:
        yield Builder(engine, options, folder)


def _copy_files(source: Path, target: Path) -> None:
    """Without empty folders or caches, so that every copy of one release builds the same image."""
    for path in source.rglob("*"):
        parts = path.relative_to(source).parts
        # `data` is the installed package's copy of the files at a checkout's root.
        if path.is_file() and parts[0] != "data" and not any(part.startswith((".", "__pycache__")) for part in parts):
            target.joinpath(*parts).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, target.joinpath(*parts))
