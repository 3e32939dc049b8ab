"""Putting a Hessian together from Gram matrices. It is shaped (outputs, size, outputs, size)."""

import math

import numpy as np

from .floats import TINY
from .jit import kernel

_MEAN_SHARE = 1e-3  # of the classes' mean curvature: enough to outweigh the rounding of the largest


@kernel
def assemble(grams: np.ndarray, pairs: np.ndarray, out: np.ndarray) -> None:
    """Add to `out` the upper triangles `grams` of the pairs of outputs.

    Softmax's Hessian is a graph Laplacian of the pairs. Summing it so cancels nothing, even as p nears 1.
    """
    for pair in range(len(pairs)):
        k = pairs[pair, 0]
        m = pairs[pair, 1]
        for r in range(out.shape[1]):
            for c in range(out.shape[1]):
                value = grams[pair, min(r, c), max(r, c)]
                out[k, r, k, c] += value
                if k != m:
                    out[m, r, m, c] += value
                    out[k, r, m, c] = out[m, r, k, c] = -value


@kernel
def stiffen_shifts(l2: np.ndarray, is_idle: np.ndarray, root: np.ndarray, hessian: np.ndarray) -> None:
    """Give curvature, of rank one, to shifting an idle feature in all classes at once.

    A feature is idle if no step has reason to shift it. `root` is scratch, one number for each output.
    """
    n_outputs = len(hessian)
    for j in range(len(l2)):
        if not is_idle[j]:
            continue
        least = math.inf
        summed = TINY
        for k in range(n_outputs):
            root[k] = hessian[k, j, k, j]
            least = min(least, root[k])
            summed += root[k]
        for k in range(n_outputs):
            if l2[j, 0] > 0:  # the shift must be even, or it would change the step
                root[k] = math.sqrt(least + _MEAN_SHARE * summed / n_outputs)
            else:  # following the diagonal keeps a rare class's curvature above the rounding
                root[k] /= math.sqrt(summed)
        for k in range(n_outputs):
            for m in range(n_outputs):
                hessian[k, j, m, j] += root[k] * root[m]
