"""Imports point down the folders' order, and form no cycle."""

import ast
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pytest

import fastlogit

ROOT = Path(fastlogit.__file__).parent
FILES = sorted(path.relative_to(ROOT) for path in ROOT.glob("*/**/*.py"))
# Lowest first. A folder may import itself and those before it.
FOLDERS = "kernels core backends solvers data inference fitting io text estimators tools plot cli".split()  # noqa: SIM905
ONLY_IN = {
    "numba": {"kernels", "core"},
    "llvmlite": {"kernels"},
    "sklearn": {"core", "io", "text", "estimators", "cli"},
}


def imports(path):
    """Yield each imported name as a list of its parts."""
    package = ".".join(("fastlogit", *path.parent.parts))
    tree = ast.parse((ROOT / path).read_text(encoding="utf-8"))
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from ([*module.split("."), alias.name] for alias in node.names)


def test_every_module_is_in_a_folder():
    """Old pickles name functions.py, which therefore cannot move."""
    assert sorted(path.name for path in ROOT.glob("*.py")) == ["__init__.py", "__main__.py", "functions.py"]
    assert {path.parts[0] for path in FILES} == set(FOLDERS)


@pytest.mark.parametrize("path", FILES, ids=str)
def test_imports_point_down(path):
    folder = path.parts[0]
    allowed = [*FOLDERS[: FOLDERS.index(folder) + 1], "__version__"]
    for top, *rest in imports(path):
        assert top != "fastlogit" or not rest or rest[0] in allowed
        assert folder in ONLY_IN.get(top, {folder})
        assert top != "sklearn" or not any(name.startswith("_") and name != "__version__" for name in rest)


@pytest.mark.parametrize("path", [path for path in FILES if path.parts[0] == "solvers"], ids=str)
def test_solvers_know_only_the_back_ends_interface(path):
    assert {name[2] for name in imports(path) if name[:2] == ["fastlogit", "backends"]} <= {"base"}


def test_modules_form_no_cycle():
    modules = {path.with_suffix("").parts: path for path in FILES}
    graph = {
        module: {
            tuple(name[1:end]) for name in imports(path) if name[0] == "fastlogit" for end in range(2, len(name) + 1)
        }
        & modules.keys()
        for module, path in modules.items()
    }
    assert len(list(TopologicalSorter(graph).static_order())) == len(modules)


def test_editors_see_every_public_name():
    tree = ast.parse((ROOT / "__init__.py").read_text(encoding="utf-8"))
    (block,) = (node for node in tree.body if isinstance(node, ast.If))
    declared = {alias.name: node.module for node in block.body for alias in node.names}
    assert sorted(declared) == sorted(set(dir(fastlogit)) - {"__version__"})
    for name in fastlogit.__all__:
        assert getattr(fastlogit, name) is getattr(__import__(f"fastlogit.{declared[name]}", fromlist=[name]), name)
