"""The code in the manual.

A test claims a block with `example(PAGE, SNIPPET)`, or one command of a shell block with `command(PAGE, SNIPPET)`. Both
arguments are written out, because tests/test_manual.py finds these calls and fails for code that none of them claims.
"""

import os
import re
import subprocess
import sys
import textwrap
import types
from dataclasses import dataclass, replace
from pathlib import Path

from tests.support.files import ROOT
from tests.support.images import BUILD_OPTIONS, podman_environment

# The tests have no Docker engine, and can pull no base image.
_WITH_PODMAN = f"""
docker() {{ podman "$1" --pull=never "${{@:2}}"; }}
extractors() {{
  case $1 in build|register) set -- "$@" {" ".join(BUILD_OPTIONS)};; esac
  command extractors "$@"
}}
"""


@dataclass(frozen=True)
class Example:
    page: str
    language: str
    text: str

    @property
    def commands(self):
        lines = re.findall(r"(?m)^[^#\n](?:.*\\\n)*.*\n", self.text) if self.language == "sh" else []
        return [replace(self, text=line) for line in lines]

    def swap(self, replacements):
        """With a test server's address, say, in place of the page's."""
        text = self.text
        for old, new in replacements.items():
            assert old in text, f"{old!r} is not in this example of {self.page}:\n{text}"
            text = text.replace(old, str(new))
        return replace(self, text=text)

    def shell(self, folder, **variables):
        """Runs it with bash in `folder`, which is given the examples. Every command must succeed."""
        if not (folder / "docs").exists():
            (folder / "docs").symlink_to(ROOT / "docs")
        needs_images = re.search(r"(?m)^(docker|extractors (build|register)) ", self.text)
        env = dict(podman_environment() if needs_images else os.environ)
        env["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{env['PATH']}"
        env |= {name: str(value) for name, value in variables.items()}
        script = (_WITH_PODMAN if needs_images else "") + self.text
        done = subprocess.run(["bash", "-euc", script], cwd=folder, env=env, capture_output=True, text=True)
        assert done.returncode == 0, f"{self.text}\n{done.stderr}"
        return done

    def module(self, **names):
        """Runs Python in this process, with `names` already defined."""
        module = types.ModuleType(re.sub(r"\W", "_", f"{self.page}_{hash(self.text)}"))
        vars(module).update(names)
        sys.modules[module.__name__] = module
        exec(compile(self.text, self.page, "exec"), vars(module))
        return module


def examples(page):
    found = re.findall(r"(?ms)^ *```(\w*)\n(.*?)^ *```", (ROOT / page).read_text(encoding="utf-8"))
    return [Example(page, language, textwrap.dedent(text)) for language, text in found]


def example(page, snippet):
    """The one block of the page that holds the snippet."""
    return _only(examples(page), page, snippet)


def command(page, snippet):
    """The one shell command of the page that holds the snippet."""
    return _only([line for block in examples(page) for line in block.commands], page, snippet)


def _only(candidates, page, snippet):
    found = [candidate for candidate in candidates if snippet in candidate.text]
    assert len(found) == 1, f"{len(found)} examples of {page} hold {snippet!r}"
    return found[0]
