"""Compiled kernels on disk: those that came in the wheel, and those that were compiled on first use."""

import contextlib
import functools
import hashlib
import itertools
import os
import sys
import uuid
from collections.abc import Iterator
from importlib.resources.abc import Traversable
from pathlib import Path
from typing import Any

import numba
from numba.core.bytecode import FunctionIdentity
from numba.core.caching import NullCache
from numba.misc.appdirs import AppDirs

from . import cpu, shipped, stored

_CHECKSUM_BYTES = 32  # a file starts with the SHA-256 of the rest
_NOTICE = "fastlogit: compiling code for this kind of input. It takes some seconds, and is cached for next time."


@functools.cache
def _shipped_folder() -> Traversable | None:
    return shipped.folder(cpu.LEVEL.name)


def _cache_folders() -> list[Path]:
    """Return the folders to read from and write to, in order of preference."""
    if shipped.fingerprint() is None:
        return []
    if numba.config.CACHE_DIR:
        return [Path(numba.config.CACHE_DIR) / "fastlogit"]
    return [Path(__file__).parent / "__pycache__", Path(AppDirs("fastlogit", appauthor=False).user_cache_dir)]


@functools.cache
def _announce() -> None:
    """Tell a person at a terminal or a notebook, once, why the call is slow."""
    with contextlib.suppress(AttributeError, OSError, ValueError):  # stderr may be None or closed
        if sys.stderr.isatty() or type(sys.stderr).__module__.startswith(("ipykernel.", "marimo.")):
            print(_NOTICE, file=sys.stderr, flush=True)


@functools.cache
def _separate_symbols(pid: int) -> None:
    """Make the names of the functions that this process compiles differ from those of every other process.

    Numba tells apart functions of one name and signature, such as closures, only by a counter that starts at 1 in each
    process. The linker keeps the first definition of a name, so code from two processes could call the wrong function.
    """
    FunctionIdentity._unique_ids = itertools.count(int.from_bytes(os.urandom(7)))


class Cache(NullCache):
    """One file per specialisation, named by a hash of its key, so that concurrent writers need no lock.

    Unlike Numba's own cache it reads from read-only folders and treats any failure as a miss.
    """

    def __init__(self, function: Any) -> None:
        self._name = f"{function.__module__.rpartition('.')[2]}.{function.__qualname__}"

    def _file_name(self, signature: Any, processor: str, features: str) -> str:
        target = (shipped.fingerprint(), cpu.LEVEL.name, processor, features)
        key = repr((target, [str(argument) for argument in signature]))
        return f"{self._name}-{hashlib.sha256(key.encode()).hexdigest()[:32]}.nbc"

    def _own_file_name(self, signature: Any, codegen: Any) -> str:
        """Name a file for the processor that this process compiles for. In a wheel's build, that is a level."""
        _, processor, features = codegen.magic_tuple()
        return self._file_name(signature, processor, features)

    def _candidates(self, signature: Any, codegen: Any) -> Iterator[Traversable]:
        if folder := _shipped_folder():
            yield folder / self._file_name(signature, cpu.LEVEL.name, cpu.LEVEL.features)
        name = self._own_file_name(signature, codegen)
        yield from (folder / name for folder in _cache_folders())

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        for file in self._candidates(sig, target_context.codegen()):
            with contextlib.suppress(Exception):
                content = file.read_bytes()
                payload = content[_CHECKSUM_BYTES:]
                if hashlib.sha256(payload).digest() == content[:_CHECKSUM_BYTES]:
                    return stored.loads(payload, target_context)
        # Numba compiles the kernel next.
        _announce()
        _separate_symbols(os.getpid())
        return None

    def save_overload(self, sig: Any, cres: Any) -> None:
        if cres.library.has_dynamic_globals:  # addresses that hold only in this process
            return
        name = self._own_file_name(sig, cres.codegen)
        payload = stored.dumps(cres)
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
