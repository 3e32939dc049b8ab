"""Compiling a wheel's kernels on all cores. The build runs `python -m fastlogit.tools.ship FOLDER [LEVEL ...]`."""

import gc
import multiprocessing
import os
import shutil
import sys
import tempfile
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import joblib

from ..kernels import cpu, shipped
from .precompile import JOBS, Job


def collect_seldom() -> None:
    """Make garbage collection rarer in this process. It would take a tenth of the time of compiling."""
    gc.set_threshold(100_000)


def _levels(names: Sequence[str]) -> list[cpu.Level]:
    """Return the named levels, or else the best. The jobs run their kernels, so this processor must have each."""
    runnable = {level.name: level for level in cpu.RUNNABLE}
    if missing := [name for name in names if name not in runnable]:
        raise ValueError(f"This processor can build {', '.join(runnable)}, but not {', '.join(missing)}.")
    return [runnable[name] for name in dict.fromkeys(names)] or cpu.RUNNABLE[:1]


def ship(folder: Path, level_names: Sequence[str] = (), jobs: Sequence[Job] = JOBS) -> None:
    """Compile the jobs' kernels into `folder`, which stands for fastlogit/kernels. This changes `os.environ`."""
    for level in _levels(level_names):
        with tempfile.TemporaryDirectory() as cache:
            # Numba reads these as each worker starts. The workers share a cache, and load what another has compiled.
            os.environ.update(NUMBA_CPU_NAME=level.name, NUMBA_CPU_FEATURES=level.features, NUMBA_CACHE_DIR=cache)
            n_workers = min(joblib.cpu_count(), len(jobs))
            with ProcessPoolExecutor(n_workers, multiprocessing.get_context("spawn"), collect_seldom) as workers:
                list(workers.map(Job.run, jobs))
            shutil.copytree(Path(cache, "fastlogit"), folder / shipped.relative_folder(level.name))


if __name__ == "__main__":
    ship(Path(sys.argv[1]), sys.argv[2:])
