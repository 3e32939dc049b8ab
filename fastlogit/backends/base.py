"""What a solver may ask of the data."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np

from ..core.column_stats import Sketch
from ..solvers.dual import DualAscent

Product = Callable[[np.ndarray], np.ndarray]


class Backend(ABC):
    """Weighted sums of the loss and its derivatives over all rows.

    Coefficients are float64 arrays of shape (n_features + 1, n_outputs), intercept last, and are never
    changed once passed in. A binary model has one output. Every sum adds across threads, blocks and workers.
    """

    n_rows: int
    n_features: int
    n_outputs: int
    n_bytes: int  # of X: working memory stays a fraction of it
    is_sparse: bool
    pass_work: float  # the cost of one pass, in the units of Matrix.work
    passes: float = 0.0  # made so far

    @property
    @abstractmethod
    def sketch(self) -> Sketch:
        """Robust centres and scales of the columns. Gram matrices are taken about these centres."""

    @abstractmethod
    def class_weights(self) -> np.ndarray:
        """Return the total weight of each class."""

    @abstractmethod
    def evaluate(self, coef: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the loss and its gradient. The caller owns the gradient."""

    @abstractmethod
    def product(self, coef: np.ndarray, dtype: Any, negligible: float = 0.0) -> Product:
        """Return a function that multiplies by the Hessian at `coef`. Its next call may overwrite its result.

        With `negligible` it may be a solver's approximation: leaning toward the last point's Hessian, and without
        a few per cent of the curvature, in rows that each add less than that.
        """

    @abstractmethod
    def moments(self, coef: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows' curvature-weighted sum (n_features + 1,), over all outputs, and the Hessian's diagonal."""

    @abstractmethod
    def grams(self, coef: np.ndarray, pairs: np.ndarray, quota: float, dtype: Any) -> np.ndarray:
        """Return, for each pair of outputs, the upper triangle of a weighted Gram matrix of [X - centre, 1].

        A row weighs its curvature if binary; else p_k * p_l, or p_k * (1 - p_k) if k == l. The result is an
        unbiased estimate from about `quota` rows, multiplied in `dtype`.
        """

    @abstractmethod
    def restrict(self, columns: np.ndarray) -> "Backend":
        """Return the same rows with only `columns`, which are in increasing order."""

    def subsample(self, n_rows: int) -> "Backend | None":
        """Return about `n_rows` rows in memory, weighted to stand for all, if that is cheap."""
        return None

    def dual(self, strength: float, coef: np.ndarray, seed: int) -> "DualAscent | None":
        """Return dual coordinate ascent from about `coef` for a plain L2 penalty, if these rows suit it."""
        return None

    def row_space(self) -> "tuple[Backend, Product] | None":
        """Return the same rows in a basis of their span, and the map of its coefficients back, if that is cheap."""
        return None

    def expect_grams(self) -> None:  # noqa: B027
        """Hear that sampled Gram matrices will be wanted, so that the next pass can prepare for them."""

    def doubt_grams(self) -> None:  # noqa: B027
        """Hear that the samples so far have missed something."""

    def curvature_loss(self, coef: np.ndarray) -> Callable[[np.ndarray], float] | None:
        """Return a function giving how much of the rows' curvature at `coef` has vanished at a later point."""
        return None
