"""Where a wheel keeps its compiled kernels, and what they must match to be used."""

import functools
import hashlib
import platform
from importlib import machinery, resources
from importlib.resources.abc import Traversable

import llvmlite
import numba


@functools.cache
def fingerprint() -> str | None:
    """Hash what compiled code depends on, apart from the processor: the kernels' sources, the compiler and the ABI.

    All the sources count, because Numba alone misses edits to a callee in another file. They may be in a folder or a
    zip archive, as source or as bytecode. Return None if they cannot be read, as in a frozen application. Nothing is
    cached then, because one version's kernels could not be told from another's.
    """
    try:
        files = resources.files(__package__).iterdir()
        sources = {file.name: file.read_bytes() for file in files if file.name.endswith((".py", ".pyc"))}
    except (OSError, ValueError):
        return None
    if not sources:
        return None
    # The suffix, such as .cpython-311-x86_64-linux-gnu.so, names Python's minor version and the operating system.
    abi = (machinery.EXTENSION_SUFFIXES[:1], platform.machine())
    compiler = (numba.__version__, llvmlite.__version__, numba.config.BOUNDSCHECK)
    code = b"".join(sources[name] for name in sorted(sources))
    return hashlib.sha256(code + repr((abi, compiler)).encode()).hexdigest()[:16]


def relative_folder(level_name: str) -> str:
    """Return the place, within this package, of the kernels that would suit this process at an instruction level."""
    return f"compiled/{level_name}-{fingerprint()}"


def folder(level_name: str) -> Traversable | None:
    """Return that folder, if it was shipped."""
    if fingerprint() is None:
        return None
    found = resources.files(__package__).joinpath(relative_folder(level_name))
    return found if found.is_dir() else None
