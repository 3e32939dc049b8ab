"""Imports point one way."""

import ast
from importlib.util import resolve_name
from pathlib import Path

import pytest

import fastlogit

ROOT = Path(fastlogit.__file__).parent
FILES = sorted(path.relative_to(ROOT) for path in ROOT.rglob("*.py") if path != ROOT / "__init__.py")
# Lowest first. A layer may import itself and those before it.
LAYERS = [
    *("kernels", "matrix", "sketch", "schedule", "backends", "penalty", "objective", "solvers"),
    *("inputs", "links", "prediction", "dataset", "io", "text", "inference"),
    *("functions", "estimators", "precompile", "plot", "cli", "__main__"),
]
ONLY_IN = {"numba": {"kernels"}, "llvmlite": {"kernels"}, "sklearn": {"estimators", "text", "io", "cli"}}


def imports(path):
    package = ".".join(("fastlogit", *path.parent.parts))
    for node in ast.walk(ast.parse((ROOT / path).read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from ([*module.split("."), alias.name] for alias in node.names)


@pytest.mark.parametrize("path", FILES, ids=str)
def test_imports_point_down(path):
    layer = path.parts[0].removesuffix(".py")
    allowed = [*LAYERS[: LAYERS.index(layer) + 1], "__version__"]
    for top, *rest in imports(path):
        assert top != "fastlogit" or not rest or rest[0] in allowed
        assert layer in ONLY_IN.get(top, {layer})
        assert top != "sklearn" or not any(name.startswith("_") and name != "__version__" for name in rest)
