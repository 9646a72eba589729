"""A new package that holds a working extractor."""

import re
from pathlib import Path
from string import Template

from extractors.catalog.discovery import built_in_modules
from extractors.errors import InvalidConfig, shown
from extractors.runtime.spellings import source_id
from extractors.scratch import writing

_TEMPLATE = Path(__file__).parent / "template"


def scaffold(name: str, parent: Path) -> Path:
    """Returns the package's folder, which is named after its id."""
    new_id = source_id(name)
    if not re.fullmatch(r"[a-z][a-z0-9]*(?:-[a-z0-9]+)*", new_id) or len(new_id) > 64:
        raise InvalidConfig(f"{shown(name)} cannot be an id. Use letters, digits and hyphens, such as flow-meter.")
    if new_id in built_in_modules():
        raise InvalidConfig(f"The id {new_id} belongs to a built-in source.")
    folder, package = parent / new_id, f"{new_id.replace('-', '_')}_extractor"
    if folder.exists():
        raise InvalidConfig(f"{folder} already exists.")
    with writing(folder):
        for template in _TEMPLATE.rglob("*.txt"):
            path = folder / str(template.relative_to(_TEMPLATE).with_suffix("")).replace("PACKAGE", package)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(Template(template.read_text()).substitute(id=new_id, package=package))
    return folder
