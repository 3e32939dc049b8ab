"""Putting a Hessian together from Gram matrices. It is shaped (outputs, size, outputs, size)."""

import math

import numpy as np

from .jit import kernel


@kernel
def assemble(grams: np.ndarray, pairs: np.ndarray, out: np.ndarray) -> None:
    """Add to `out` the upper triangles `grams` of the pairs of outputs.

    Softmax's Hessian is a graph Laplacian of the pairs. Summing it so cancels nothing, even as p nears 1.
    """
    for pair in range(len(pairs)):
        k, m = pairs[pair, 0], pairs[pair, 1]
        for r in range(out.shape[1]):
            for c in range(out.shape[1]):
                value = grams[pair, min(r, c), max(r, c)]
                out[k, r, k, c] += value
                if k != m:
                    out[m, r, m, c] += value
                    out[k, r, m, c] = out[m, r, k, c] = -value


@kernel
def add_penalty(l2: np.ndarray, is_idle: np.ndarray, root: np.ndarray, hessian: np.ndarray) -> None:
    """Add `l2` to the diagonal, and give curvature to shifting an idle feature in all classes at once.

    A feature is idle if no step has reason to shift it. `root` is scratch, one number for each output.
    """
    n_outputs = len(hessian)
    for j in range(len(l2)):
        if is_idle[j]:
            least, summed = math.inf, 1e-300
            for k in range(n_outputs):
                root[k] = hessian[k, j, k, j]
                least, summed = min(least, root[k]), summed + root[k]
            for k in range(n_outputs):
                # Under L2 the shift must be even. Without it, following the diagonal spares a rare class's curvature.
                root[k] = math.sqrt(least + 1e-3 * summed / n_outputs) if l2[j, 0] > 0 else root[k] / math.sqrt(summed)
            for k in range(n_outputs):
                for m in range(n_outputs):
                    hessian[k, j, m, j] += root[k] * root[m]
        for k in range(n_outputs):
            hessian[k, j, k, j] += l2[j, 0]
