"""Run every asv benchmark once, in this process: asv repeats each set-up for each method, which is far slower."""

import importlib
import itertools
import pkgutil

import pytest
import suite

KINDS = ("time_", "peakmem_", "track_")


def cases():
    for info in pkgutil.iter_modules(suite.__path__):
        module = importlib.import_module(f"suite.{info.name}")
        for owner in vars(module).values():
            if isinstance(owner, type) and (names := [name for name in dir(owner) if name.startswith(KINDS)]):
                axes = getattr(owner, "params", [])
                for args in itertools.product(*(axes if not axes or isinstance(axes[0], list | tuple) else [axes])):
                    yield pytest.param(owner, names, args, id=f"{owner.__name__}{args}")


@pytest.mark.parametrize(("owner", "names", "args"), list(cases()))
def test_benchmark_runs(owner, names, args, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    benchmark = owner()
    if hasattr(benchmark, "setup_cache") and (cached := benchmark.setup_cache()) is not None:
        args = (cached, *args)
    benchmark.setup(*args)
    try:
        for name in names:
            result = getattr(benchmark, name)(*args)
            assert not name.startswith("track_") or result >= 0
    finally:
        getattr(benchmark, "teardown", lambda *_: None)(*args)
