"""Access to arrays of bytes and integers. Unsigned indices spare Numba's test for negative ones."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from .jit import helper


@helper(forceinline=True)
def get(array: np.ndarray, at: int) -> Any:
    return np.int64(array[np.uint64(at)])


@helper(forceinline=True)
def four_bytes_at(text: np.ndarray, at: int) -> Any:
    """Return four bytes as a little-endian number. LLVM merges the loads into one."""
    low = get(text, at) | get(text, at + 1) << 8
    return low | get(text, at + 2) << 16 | get(text, at + 3) << 24


@helper(forceinline=True)
def put(array: np.ndarray, at: int, value: Any) -> None:
    array[np.uint64(at)] = value


def _mask(typingctx: Any, condition: Any) -> Any:
    """Return all ones if `condition` holds, else zero, for choices that a branch would mispredict.

    The empty assembly hides where the mask came from; otherwise LLVM turns its uses back into branches.
    """

    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        word = ir.IntType(64)
        return builder.asm(ir.FunctionType(word, [word]), "", "=r,0", [builder.sext(values[0], word)], False)

    return types.int64(types.boolean), codegen


mask: Any = intrinsic(_mask)
