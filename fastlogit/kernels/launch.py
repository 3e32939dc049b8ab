"""The one `prange` driver that every parallel kernel runs under.

A driver per kernel would compile each kernel again, which more than doubles the cold start. This one
is compiled once: it receives the kernel's address and its arguments packed into a buffer.
"""

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import prange, types
from numba.extending import intrinsic

from .jit import kernel

_WORD = ir.IntType(64)
_TRAMPOLINE = ir.FunctionType(ir.VoidType(), [_WORD] * 4)  # entry, payload, part, n_parts
_PAYLOAD_WORDS = 512


@intrinsic
def _store_arguments(typingctx: Any, payload: Any, args: Any) -> Any:
    """Copy `args` to `payload`; return the address of a function that calls a kernel with them."""
    kinds = (types.int64, types.int64, *args)

    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        packed = values[1].type
        assert context.get_abi_sizeof(packed) <= 8 * _PAYLOAD_WORDS
        data = context.make_array(payload)(context, builder, values[0]).data
        builder.store(values[1], builder.bitcast(data, packed.as_pointer()))

        trampoline = ir.Function(builder.module, _TRAMPOLINE, builder.module.get_unique_name("trampoline"))
        trampoline.linkage = "internal"
        body = ir.IRBuilder(trampoline.append_basic_block())
        entry, address, part, n_parts = trampoline.args
        loaded = body.load(body.inttoptr(address, packed.as_pointer()))
        callee = body.inttoptr(entry, context.call_conv.get_function_type(types.none, kinds).as_pointer())
        unpacked = [body.extract_value(loaded, i) for i in range(len(args))]
        context.call_conv.call_function(body, callee, types.none, kinds, [part, n_parts, *unpacked])
        body.ret_void()
        return builder.ptrtoint(trampoline, _WORD)

    return types.int64(payload, args), codegen


@intrinsic
def _call(typingctx: Any, trampoline: Any, entry: Any, payload: Any, part: Any, n_parts: Any) -> Any:
    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.call(builder.inttoptr(values[0], _TRAMPOLINE.as_pointer()), values[1:])

    return types.none(*[types.int64] * 5), codegen


@kernel
def _pack(payload: np.ndarray, args: tuple[Any, ...]) -> tuple[int, int]:
    return _store_arguments(payload, args), np.int64(payload.ctypes.data)  # type: ignore[call-arg,return-value]


@kernel(parallel=True, _nrt=True)
def _spread(trampoline: int, entry: int, payload: int, n_parts: int) -> None:
    for part in prange(n_parts):
        _call(trampoline, entry, payload, np.int64(part), n_parts)  # type: ignore[call-arg]


_entries: dict[tuple[Any, int], int] = {}


def launch(function: Any, n_parts: int, args: tuple[Any, ...]) -> None:
    """Call `function(part, n_parts, *args)` for every part, on Numba's threads."""
    payload = np.empty(_PAYLOAD_WORDS, np.int64)
    trampoline, address = _pack(payload, args)
    key = (function, trampoline)  # each tuple of argument types has its own trampoline
    if key not in _entries:
        kinds = (types.int64, types.int64, *numba.typeof(args))
        function.compile(kinds)
        compiled = function.overloads[kinds]
        assert compiled.signature.return_type == types.none
        _entries[key] = compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name)
    _spread(trampoline, _entries[key], address, n_parts)
