"""Compiler policy: the options of every kernel."""

import functools
import os
from collections.abc import Callable
from typing import Any

import numba
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import overload, register_jitable

from .cache import Cache
from .linking import HelperCompiler

# Without Numba's runtime (_nrt) a kernel cannot allocate, and its threads never contend for reference counts.
# fastmath is always stated, or a callee would inherit its first caller's.
_OPTIONS = {"nogil": True, "error_model": "numpy", "fastmath": {"contract"}, "_nrt": False}
_HELPER_OPTIONS = _OPTIONS | {"pipeline_class": HelperCompiler, "no_cfunc_wrapper": True}

if hasattr(os, "register_at_fork"):
    # A fork while another thread compiles would leave the child's lock held for good.
    os.register_at_fork(
        before=global_compiler_lock.acquire,
        after_in_parent=global_compiler_lock.release,
        after_in_child=global_compiler_lock.release,
    )


def kernel(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """Compile a function that Python calls, on first use, and cache it on disk."""
    if function is None:
        return functools.partial(kernel, **options)
    dispatcher = numba.njit(**(_OPTIONS | {"no_cfunc_wrapper": True} | options))(function)
    dispatcher._cache = Cache(function)
    return dispatcher


def helper(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """Compile a function that only kernels call. `forceinline=True` suits those in inner loops."""
    if function is None:
        return functools.partial(helper, **options)
    return register_jitable(**(_HELPER_OPTIONS | options))(function)


def as_helper(dispatcher: Any) -> Any:
    """Return a kernel as other kernels should call it: with no machine code of its own, which only Python needs."""
    options = {name: dispatcher.targetoptions[name] for name in ("fastmath", "_nrt")}
    return helper(dispatcher.py_func, **options)


def by_layout(implementations: dict[type, Callable[..., Any]], **options: Any) -> Any:
    """Return a function by which kernels call the one of `implementations` for the class of its first argument."""
    return _dispatched(implementations.__getitem__, options)


def method(name: str, **options: Any) -> Any:
    """Return a function by which kernels call the method `name` of its first argument, a NamedTuple.

    This is how an argument's type chooses behaviour, with no function arguments and no jitclass.
    """
    return _dispatched(lambda owner: getattr(owner, name), options)


def _dispatched(implementation_for: Callable[[type], Callable[..., Any]], options: dict[str, Any]) -> Any:
    def call(owner: Any, *args: Any) -> Any:
        return implementation_for(type(owner))(owner, *args)

    @overload(call, jit_options=_HELPER_OPTIONS | options, strict=False)
    def choose(*argument_types: Any) -> Any:
        return implementation_for(argument_types[0].instance_class)

    return call
