import io
import os
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

import fastlogit
from fastlogit.tools.ship import collect_seldom

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=30, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
os.environ.setdefault("MPLBACKEND", "Agg")
# The workers of pytest-xdist inherit this. Idle BLAS threads would spin against the other worker, and double its time.
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")
collect_seldom()


@pytest.fixture
def unconverted(monkeypatch):
    """Leave small inputs in their own dtype and order, so that they reach the kernels that large ones do."""
    monkeypatch.setattr("fastlogit.data.validation.SMALL_ENTRIES", 0)


@pytest.fixture(scope="session")
def copy_package():
    """Return the function that copies the package's sources, with no compiled kernels, into a folder."""
    ignore = shutil.ignore_patterns("__pycache__", "compiled")
    return lambda folder: shutil.copytree(Path(fastlogit.__file__).parent, folder / "fastlogit", ignore=ignore)


@pytest.fixture
def python(tmp_path):
    """Run a script in a new interpreter, in an empty folder, and return what it prints."""

    def run(script, path=None, **variables):
        folders = [path or Path(fastlogit.__file__).parents[1], Path(__file__).parent]
        env = (
            os.environ | {"PYTHONPATH": os.pathsep.join(map(str, folders))} | {k: str(v) for k, v in variables.items()}
        )
        (tmp_path / "script.py").write_text(textwrap.dedent(script))
        done = subprocess.run(
            [sys.executable, "script.py"], cwd=tmp_path, env=env, capture_output=True, text=True, timeout=600
        )
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    return run


@pytest.fixture
def command_line(tmp_path, monkeypatch, capsys):
    """Run a command in an empty folder; return its lines, or with `fails` its message."""
    from fastlogit.cli import main

    monkeypatch.chdir(tmp_path)

    def run(command, stdin="", fails=False):
        monkeypatch.setattr(
            sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin if isinstance(stdin, bytes) else stdin.encode()))
        )
        try:
            status = main(command.split())
        except SystemExit as stop:
            status = stop.code
        out, err = capsys.readouterr()
        if fails:
            assert status != 0 and err.count("\n") == 1 and err.startswith("fastlogit: error: ")
            return err
        assert status == 0, err
        run.messages = err
        return out.splitlines()

    return run
