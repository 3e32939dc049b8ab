"""What the build puts in a wheel, and how it is tagged. A stub stands in for the compilation."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from fastlogit.tools import ship

pytest.importorskip("hatchling")
pytest.importorskip("editables")
ROOT = Path(__file__).parents[1]
SUCCEEDS = """
import pathlib, sys
for level in sys.argv[2:] or ["best"]:
    folder = pathlib.Path(sys.argv[1], "compiled", level)
    folder.mkdir(parents=True)
    (folder / "kernel.nbc").touch()
"""
FAILS = SUCCEEDS + "sys.exit(1)"


def build(project, stub, levels="", hook="build_wheel"):
    """Return the wheel's tag and the levels that it holds, or None if the build fails."""
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, project)
    shutil.copytree(ROOT / "buildtools", project / "buildtools")
    (project / "fastlogit/tools").mkdir(parents=True)
    (project / "fastlogit/__init__.py").touch()
    (project / "fastlogit/tools/ship.py").write_text(stub)
    command = [sys.executable, "-c", f"from buildtools import backend; backend.{hook}('dist')"]
    if subprocess.run(command, cwd=project, env=os.environ | {"FASTLOGIT_LEVELS": levels}).returncode:
        return None
    (wheel,) = project.glob("dist/*.whl")
    with zipfile.ZipFile(wheel) as archive:
        held = [name.split("/")[3] for name in archive.namelist() if name.startswith("fastlogit/kernels/compiled/")]
    return wheel.stem.split("-", 2)[2], sorted(held)


@pytest.mark.parametrize(("levels", "expected"), [("", ["best"]), ("x86-64-v3,x86-64-v4", ["x86-64-v3", "x86-64-v4"])])
def test_a_wheel_with_kernels_is_tagged_for_this_python_and_platform(tmp_path, levels, expected):
    tag, held = build(tmp_path, SUCCEEDS, levels)
    assert held == expected
    assert tag.startswith(f"cp3{sys.version_info.minor}-")
    assert not tag.endswith("-any")


@pytest.mark.parametrize(
    ("stub", "levels", "hook"),
    [(FAILS, "", "build_wheel"), (SUCCEEDS, "none", "build_wheel"), (SUCCEEDS, "", "build_editable")],
    ids=["failed", "declined", "editable"],
)
def test_a_wheel_without_kernels_is_pure(tmp_path, stub, levels, hook):
    assert build(tmp_path, stub, levels, hook) == ("py3-none-any", [])


def test_levels_that_were_asked_for_must_build(tmp_path):
    assert build(tmp_path, FAILS, "x86-64-v3") is None


def test_a_level_that_cannot_run_here_is_refused(tmp_path):
    with pytest.raises(ValueError, match="but not x86-64-v9"):
        ship.ship(tmp_path, ["x86-64-v9"])
