"""Kernels that were compiled ahead of time: who may load them, and what happens when nobody can."""

import os
import platform
import shutil
import subprocess
import sys

import pytest

from fastlogit.kernels import cpu

EMULATOR = shutil.which("qemu-x86_64") if platform.machine() == "x86_64" else None
LEVELS = [level.name for level in cpu.RUNNABLE if level in (cpu.V4, cpu.V3)] or [cpu.RUNNABLE[0].name]
needs_avx512 = pytest.mark.skipif(cpu.V4 not in cpu.RUNNABLE, reason="needs AVX-512 to build its kernels")

GRADIENT = """
import numpy as np
import fastlogit

def check(X, y):
    f = fastlogit.Objective(X, y)
    slopes = 0.5 - y
    np.testing.assert_allclose(f(np.zeros(f.size))[1], np.append(slopes @ X, slopes.sum()), atol=1e-9)
"""
BUILD = """
if __name__ == "__main__":
    import sys
    from pathlib import Path
    from fastlogit.tools import precompile, ship
    job = precompile.Job((check,), (precompile.Table(100, 21),), (2,))
    ship.ship(Path("fastlogit/kernels"), sys.argv[1:], [job])
"""
USE = """
from numba.core import event
from fastlogit.kernels import cpu
X, y = np.random.default_rng(0).standard_normal((203, 37)), np.arange(203) % 2
with event.install_recorder("numba:compile") as recorder:
    check(X, y)
print(cpu.LEVEL.name, "compiled" if recorder.buffer else "loaded")
"""


def run(folder, script, *args, prefix=(), stderr=subprocess.PIPE):
    """Run a script beside the package in `folder`, with a cache in that folder."""
    (folder / "script.py").write_text(script)
    # OPENBLAS_CORETYPE would make NumPy use instructions that an emulated processor may lack.
    env = {name: value for name, value in os.environ.items() if not name.startswith(("NUMBA_", "OPENBLAS_CORETYPE"))}
    env["NUMBA_CACHE_DIR"] = str(folder / "cache")
    command = [*prefix, sys.executable, "script.py", *args]
    done = subprocess.run(command, cwd=folder, env=env, stdout=subprocess.PIPE, stderr=stderr, text=True, timeout=900)
    assert done.returncode == 0, done.stderr
    return done


@pytest.fixture(scope="module")
def built(tmp_path_factory, copy_package):
    folder = tmp_path_factory.mktemp("built")
    copy_package(folder)
    run(folder, GRADIENT + BUILD, *LEVELS)
    return folder / "fastlogit"


@pytest.fixture
def site(built, tmp_path):
    """A folder that holds the built package, at another path than it was built at."""
    shutil.copytree(built, tmp_path / "fastlogit")
    return tmp_path


def remove_level(site, level):
    (folder,) = site.glob(f"fastlogit/kernels/compiled/{level.name}-*")
    shutil.rmtree(folder)


def test_shipped_kernels_load_from_another_path(site):
    assert run(site, GRADIENT + USE).stdout.split() == [LEVELS[0], "loaded"]


@pytest.mark.parametrize("library", ["numba", "llvmlite"])
def test_another_compiler_compiles_for_itself(site, library):
    script = f"import numba, llvmlite\n{library}.__version__ += '.post1'\n"
    assert run(site, script + GRADIENT + USE).stdout.split()[1] == "compiled"


def test_edited_sources_are_compiled_again(site):
    with (site / "fastlogit/kernels/links.py").open("a") as file:
        file.write("# another release")
    assert run(site, GRADIENT + USE).stdout.split()[1] == "compiled"


@needs_avx512
def test_avx2_kernels_serve_an_avx512_processor_beside_fresh_ones(site):
    remove_level(site, cpu.V4)
    fresh = """
from fastlogit.kernels import simd
X, y = np.tile(X, (100, 1)), np.tile(y, 100)
check(X, y)
check(np.asfortranarray(X), y)
print(simd.VECTOR_BYTES)
"""
    assert run(site, GRADIENT + USE + fresh).stdout.split() == ["x86-64-v3", "loaded", "32"]


@needs_avx512
@pytest.mark.skipif(EMULATOR is None, reason="needs qemu-user")
@pytest.mark.parametrize(
    ("processor", "removed", "expected"),
    [
        ("Haswell", None, "x86-64-v3 loaded"),
        ("Haswell", cpu.V3, "x86-64-v3 compiled"),
        ("Nehalem", None, "x86-64-v2 compiled"),
    ],
)
def test_older_processors_run_only_their_own_instructions(site, processor, removed, expected):
    # The job is small, because qemu 7.2 reads the masked lanes of an AVX load, and crashes if they are not mapped.
    if removed:
        remove_level(site, removed)
    assert run(site, GRADIENT + USE, prefix=(EMULATOR, "-cpu", processor)).stdout.strip() == expected


def test_two_processes_never_give_a_function_the_same_symbol(site):
    script = """
import fastlogit
from fastlogit.tools.objective import sigmoid_pass
fastlogit.sigmoid(0)
(compiled,) = sigmoid_pass.overloads.values()
print(compiled.fndesc.mangled_name)
"""
    first = run(site, script).stdout
    assert run(site, script).stdout == first  # from the cache
    shutil.rmtree(site / "cache")
    assert run(site, script).stdout != first


def test_a_new_kernel_can_call_a_loaded_one(site):
    script = """
import sys
from fastlogit.kernels.jit import kernel

@kernel
def double(x):
    return 2 * x

@kernel
def caller(x):
    return double(x) + 1

print(caller(3) if sys.argv[1:] else double(3), sum(double.stats.cache_hits.values()))
"""
    assert run(site, script).stdout.split() == ["6", "0"]
    assert run(site, script, "call").stdout.split() == ["7", "1"]


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
def test_only_a_terminal_is_told_of_compilation_and_only_once(site):
    def shown(script):
        reader, terminal = os.openpty()
        run(site, script, stderr=terminal)
        os.write(terminal, b"end")
        text = b""
        while not text.endswith(b"end"):
            text += os.read(reader, 4096)
        os.close(reader)
        os.close(terminal)
        return text.decode().splitlines()[:-1]

    two_kernels = "import fastlogit, numpy\nfastlogit.sigmoid(0)\nfastlogit.sigmoid(numpy.float32(0))"
    assert shown(GRADIENT + USE) == []
    (line,) = shown(two_kernels)
    assert line.startswith("fastlogit: compiling")
    shutil.rmtree(site / "cache")
    assert run(site, two_kernels).stderr == ""
