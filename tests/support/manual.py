"""The code in the manual."""

import re
import sys
import types

from tests.support.files import ROOT


def code_blocks(page, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", (ROOT / page).read_text(encoding="utf-8"))


def run_block(page, index):
    """A page's Python block, as a module."""
    name = re.sub(r"\W", "_", f"{page}_{index}")
    module = sys.modules[name] = types.ModuleType(name)
    exec(compile(code_blocks(page, "python")[index], page, "exec"), module.__dict__)
    return module
