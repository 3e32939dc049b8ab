"""Compiler policy: the options of every kernel, and the on-disk cache."""

import contextlib
import functools
import hashlib
import os
import pickle
import sys
import uuid
from collections.abc import Callable
from importlib import resources
from pathlib import Path
from typing import Any

import numba
from numba.core import compiler, serialize
from numba.core.caching import NullCache
from numba.core.compiler_lock import global_compiler_lock
from numba.core.runtime import rtsys
from numba.extending import overload, register_jitable
from numba.misc.appdirs import AppDirs

# Without Numba's runtime (_nrt) a kernel cannot allocate, and its threads never contend for reference counts.
# fastmath is always stated, or a callee would inherit its first caller's.
_OPTIONS = {"nogil": True, "error_model": "numpy", "fastmath": {"contract"}, "_nrt": False}
_FOLDER = Path(__file__).parent
_CHECKSUM_BYTES = 32  # a cache file starts with the SHA-256 of the rest

if hasattr(os, "register_at_fork"):
    # A fork while another thread compiles would leave the child's lock held for good.
    os.register_at_fork(
        before=global_compiler_lock.acquire,
        after_in_parent=global_compiler_lock.release,
        after_in_child=global_compiler_lock.release,
    )


@functools.cache
def _source_digest() -> str | None:
    """Hash all kernel sources, because Numba alone misses edits to a callee in another file.

    They may be in a folder or a zip archive, as source or as bytecode. Return None if they cannot be read, as in a
    frozen application. Nothing is cached then, because one version's kernels could not be told from another's.
    """
    try:
        files = resources.files(__package__).iterdir()
        sources = {file.name: file.read_bytes() for file in files if file.name.endswith((".py", ".pyc"))}
    except (OSError, ValueError):
        return None
    return hashlib.sha256(b"".join(sources[name] for name in sorted(sources))).hexdigest() if sources else None


def _cache_folders() -> list[Path]:
    """Return the folders to read from and write to, in order of preference."""
    if _source_digest() is None:
        return []
    if numba.config.CACHE_DIR:
        return [Path(numba.config.CACHE_DIR) / "fastlogit"]
    return [_FOLDER / "__pycache__", Path(AppDirs("fastlogit", appauthor=False).user_cache_dir)]


class _Cache(NullCache):
    """One file per specialisation, named by a hash of its key, so that concurrent writers need no lock.

    Unlike Numba's own cache it reads from read-only folders and treats any failure as a miss.
    """

    def __init__(self, function: Any) -> None:
        self._name = f"{function.__module__.rpartition('.')[2]}.{function.__qualname__}"

    def _file_name(self, signature: Any, codegen: Any) -> str:
        versions = (_source_digest(), numba.__version__, sys.version, numba.config.BOUNDSCHECK)
        key = repr((versions, codegen.magic_tuple(), [str(argument) for argument in signature]))
        return f"{self._name}-{hashlib.sha256(key.encode()).hexdigest()[:32]}.nbc"

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        name = self._file_name(sig, target_context.codegen())
        for folder in _cache_folders():
            with contextlib.suppress(Exception):
                stored = (folder / name).read_bytes()
                payload = stored[_CHECKSUM_BYTES:]
                if hashlib.sha256(payload).digest() == stored[:_CHECKSUM_BYTES]:
                    rtsys.initialize(target_context)
                    return compiler.CompileResult._rebuild(target_context, *pickle.loads(payload))
        return None

    def save_overload(self, sig: Any, cres: Any) -> None:
        if cres.library.has_dynamic_globals:  # addresses that hold only in this process
            return
        name = self._file_name(sig, cres.codegen)
        payload = serialize.dumps(cres._reduce())
        for folder in _cache_folders():
            draft = folder / f"{uuid.uuid4().hex}.tmp"
            try:
                folder.mkdir(parents=True, exist_ok=True)
                draft.write_bytes(hashlib.sha256(payload).digest() + payload)
                draft.replace(folder / name)
                return
            except OSError:
                with contextlib.suppress(OSError):
                    draft.unlink()


def kernel(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """Compile a function that Python calls, on first use, and cache it on disk."""
    if function is None:
        return functools.partial(kernel, **options)
    dispatcher = numba.njit(**(_OPTIONS | {"no_cfunc_wrapper": True} | options))(function)
    dispatcher._cache = _Cache(function)
    return dispatcher


def helper(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """Compile a function that only kernels call. `forceinline=True` suits those in inner loops."""
    if function is None:
        return functools.partial(helper, **options)
    return register_jitable(**(_OPTIONS | options))(function)


def method(name: str, **options: Any) -> Any:
    """Return a function by which kernels call the method `name` of its first argument, a NamedTuple.

    This is how an argument's type chooses behaviour, with no function arguments and no jitclass.
    """

    def call(owner: Any, *args: Any) -> Any:
        return getattr(owner, name)(*args)

    @overload(call, jit_options=_OPTIONS | options, strict=False)
    def choose(*argument_types: Any) -> Any:
        return getattr(argument_types[0].instance_class, name)

    return call
