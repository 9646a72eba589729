import ast

from tests.support.files import ROOT

PACKAGE = ROOT / "extractors"
LAYERS = [
    "table",
    "formats",
    "runtime",
    "clients",
    "sources",
    "catalog",
    "preview",
    "cluster",
    "api",
    "authoring",
    "testing",
    "cli",
]
ENTRY_POINTS = {"__init__", "__main__", "container", "dagster"}


def imports():
    """Each module's path within the package, with the path of each module of the package that it imports."""
    for path in PACKAGE.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                for package, *imported in ((prefix + alias.name).split(".") for alias in node.names):
                    if package == "extractors" and imported:
                        yield path.relative_to(PACKAGE).with_suffix("").parts, imported


def height(part):
    return len(LAYERS) if part in ENTRY_POINTS else LAYERS.index(part) if part in LAYERS else -1


def test_imports_run_one_way():
    assert [(module, imported) for module, imported in imports() if height(imported[0]) > height(module[0])] == []


def test_sources_never_import_each_other():
    between = [(module, imported) for module, imported in imports() if module[0] == imported[0] == "sources"]
    assert [(module, imported) for module, imported in between if module[1] != imported[1]] == []
