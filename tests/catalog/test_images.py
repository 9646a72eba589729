"""What `build` and `register` do short of building."""

import pytest

from extractors import __version__
from extractors.catalog.engine import Saved
from extractors.catalog.images import BuildOptions, Recipe, building
from tests.support.files import cli


class Recording:
    def __init__(self, layers=("a",)):
        self.layers, self.builds = layers, []

    def build(self, _context, *options):
        self.builds.append(options)

    def save(self, _image, _path):
        return Saved("linux/amd64", self.layers)


def digest(recipe, engine=None, **options):
    with building(engine or Recording(), BuildOptions(**options)) as builder:
        return builder.content_digest(recipe)


def test_the_digest_follows_the_content_and_nothing_else(tmp_path):
    file, wheel = Recipe.of("file"), tmp_path / "pump-1-py3-none-any.whl"
    assert digest(file) == digest(file, index_url="http://127.0.0.1:1/simple")
    digests = [digest(file), digest(file, hosted=True), digest(file, Recording(["b"])), digest(Recipe.of("ttl"))]
    for content in (b"one", b"two"):
        wheel.write_bytes(content)
        digests.append(digest(Recipe("pump", "pump", (wheel,))))
    assert len(set(digests)) == len(digests)


def test_an_index_url_stays_out_of_the_command_and_the_images_history():
    with building(engine := Recording(), BuildOptions(index_url="http://me:dummy@127.0.0.1:1/simple")) as builder:
        builder.build(Recipe.of("file"))
    assert "dummy" not in str(engine.builds)
    assert "--secret=id=index-url" in str(engine.builds)


def test_a_dry_run_needs_no_engine_and_no_profile(tmp_path):
    done = cli(
        "register", "file", "--dry-run", "--no-activate", "--memory-gib=8", env={"HOME": str(tmp_path), "PATH": ""}
    )
    assert done.returncode == 0, done.stderr
    for words in ("extractor extractors/file", "linux/amd64", f"tag {__version__}-", "PARQUET", "8 GiB", "leave the"):
        assert words in done.stdout


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["build"], 2, "either the ids of sources or --all"),
        (["build", "file", "--all"], 2, "either the ids of sources or --all"),
        (["build", "flie"], 78, "Did you mean 'file'?"),
        (["build", "file"], 78, "needs docker or podman"),
        (["register", "file"], 78, "no Nominal profile 'default'"),
    ],
)
def test_a_mistake_is_explained(tmp_path, arguments, status, message):
    done = cli(*arguments, env={"HOME": str(tmp_path), "PATH": ""})
    assert (done.returncode, message in done.stderr) == (status, True), done.stderr


def test_a_failed_build_shows_the_engines_last_words(tmp_path):
    (tmp_path / "docker").write_text('#!/bin/sh\n[ "$1" = version ] || { echo no space left; exit 1; }\n')
    (tmp_path / "docker").chmod(0o755)
    done = cli("build", "file", env={"PATH": str(tmp_path)})
    assert (done.returncode, "`docker build` failed:\nno space left" in done.stderr) == (74, True)
