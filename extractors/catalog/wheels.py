"""An installed package as a wheel again, so that an image holds the very code that runs here."""

import atexit
import re
import zipfile
from contextlib import ExitStack
from importlib.metadata import EntryPoint
from importlib.util import find_spec
from pathlib import Path

from extractors.errors import InvalidConfig
from extractors.scratch import scratch_folder

_METADATA = ("METADATA", "WHEEL", "entry_points.txt")

_folders = ExitStack()
atexit.register(_folders.close)


def repacked(point: EntryPoint) -> Path:
    """The same bytes for the same code, also from an editable install."""
    package, top = point.dist, point.module.partition(".")[0]
    spec = find_spec(top)
    if package is None or spec is None or not package.read_text("WHEEL"):
        raise InvalidConfig(f"The package of the source {point.name} was not installed from a wheel or by pip.")
    files = {str(path): Path(path.locate()) for path in package.files or () if _is_code(path.parts)}
    for root in map(Path, spec.submodule_search_locations or [spec.origin or ""]):
        for path in root.rglob("*") if root.is_dir() else [root]:
            if path.is_file() and _is_code(parts := path.relative_to(root.parent).parts):
                files["/".join(parts)] = path
    name = f"{re.sub(r'[-_.]+', '_', package.name).lower()}-{package.version}"
    contents = {inside: path.read_bytes() for inside, path in files.items()}
    contents |= {f"{name}.dist-info/{part}": (package.read_text(part) or "").encode() for part in _METADATA}
    record = f"{name}.dist-info/RECORD"
    contents[record] = "".join(f"{inside},,\n" for inside in [*sorted(contents), record]).encode()
    tag = re.findall(r"(?m)^Tag: (\S+)", package.read_text("WHEEL") or "")[-1]
    wheel = _folders.enter_context(scratch_folder()) / f"{name}-{tag}.whl"
    with zipfile.ZipFile(wheel, "w") as archive:
        for inside, data in sorted(contents.items()):
            archive.writestr(zipfile.ZipInfo(inside), data)
    return wheel


def _is_code(parts: tuple[str, ...]) -> bool:
    """Not a cache, a hidden file such as `.env`, an installer's record, or the hook of an editable install."""
    return not any(
        part.startswith((".", "__pycache__", "__editable__", "_editable_")) or part.endswith((".dist-info", ".pth"))
        for part in parts
    )
