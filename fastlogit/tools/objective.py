"""The building blocks for people who bring their own optimiser. Nothing here imports scikit-learn."""

import math
from typing import Any

import numpy as np
from scipy import special

from ..core import threads
from ..core.matrix import frozen
from ..data.dataset import prepare
from ..data.validation import as_matrix, finite_floats, refuse_values, result_dtype
from ..kernels.predict import sigmoid_pass
from ..solvers.hessian import assemble, class_pairs, uncentre
from ..solvers.strategy import MAX_HESSIAN_BYTES


def sigmoid(x: Any) -> Any:
    """Return 1 / (1 + exp(-x)) for each element, with full relative accuracy in both tails."""
    values = np.asarray(x)
    flat: np.ndarray = np.ascontiguousarray(
        values.astype(result_dtype(values), casting="same_kind", copy=False)
    ).ravel()
    out = np.empty_like(flat)
    threads.run(sigmoid_pass, threads.parts(4 * len(flat)), frozen(flat), out)
    return out.reshape(values.shape)[()]


def logit(p: Any) -> Any:
    """Return log(p / (1 - p)) for each element: the inverse of `sigmoid`."""
    return special.logit(p)


def softmax(x: Any, axis: int = -1) -> np.ndarray:
    """Return exp(x) normalised to sum to 1 along `axis`, without overflow."""
    return special.softmax(x, axis=axis)


class Objective:
    """``C * sum(s_i * logloss_i) + |W|^2 / 2`` as a function of one flat vector of parameters.

    The vector holds each output's coefficients followed by its intercept. A binary model has one output, and
    softmax one for each class. With ``C=np.inf`` the value is the weighted log-loss alone.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n_rows, n_features)
        Read in place: do not change it while the objective is in use.
    y, sample_weight, offset, C, fit_intercept, class_weight, link, n_jobs
        As in `LogisticRegression` and its `fit`.

    Examples
    --------
    >>> f = Objective(X, y, C=10)
    >>> result = scipy.optimize.minimize(f, f.x0, jac=True, hessp=f.hessp, method="trust-ncg")
    >>> coef, intercept = f.unpack(result.x)
    """

    def __init__(
        self,
        X: Any,
        y: Any,
        *,
        C: float = 1.0,
        fit_intercept: bool = True,
        sample_weight: Any = None,
        class_weight: Any = None,
        offset: Any = None,
        link: Any = "logit",
        n_jobs: int | None = None,
    ) -> None:
        if not C > 0:
            raise ValueError(f"C must be positive, got {C!r}.")
        self._matrix, self._n_jobs = as_matrix(X), n_jobs
        dataset = prepare(self._matrix, np.float64, y, sample_weight, offset, class_weight, link, drop_empty=False)
        self.classes, self._data = dataset.classes, dataset.backend
        self._scale, self._ridge = (dataset.weight_scale * C, 1.0) if math.inf > C else (dataset.weight_scale, 0.0)
        self._width = dataset.n_features + bool(fit_intercept)
        self.size = self._width * self._data.n_outputs
        self._last = self._coef(self.x0, "x0")
        value, gradient = self(self.x0)
        if not math.isfinite(value + gradient.sum()):
            refuse_values(self._matrix)

    @property
    def x0(self) -> np.ndarray:
        """A vector of zeros to start from."""
        return np.zeros(self.size)

    def _coef(self, x: Any, name: str) -> np.ndarray:
        flat = finite_floats(x, name)
        if flat.shape != (self.size,):
            raise ValueError(f"{name} must have shape ({self.size},), got {flat.shape}.")
        coef = np.zeros((self._data.n_features + 1, self._data.n_outputs))
        coef[: self._width] = flat.reshape(-1, self._width).T
        return coef

    def _point(self, x: Any) -> np.ndarray:
        """Return the coefficients, as the same array while they are equal, so that their curvature is reused."""
        if not np.array_equal(coef := self._coef(x, "x"), self._last):
            self._last = coef
        return self._last

    def _finish(self, sums: np.ndarray, coef: np.ndarray) -> np.ndarray:
        """Scale the loss's gradient or product, add the penalty's, and flatten."""
        sums = sums * self._scale
        if self._ridge:
            sums[:-1] += coef[:-1]
        return sums[: self._width].T.ravel()

    def __call__(self, x: Any) -> tuple[float, np.ndarray]:
        """Return the value and the gradient, from one pass over X."""
        with threads.team(self._n_jobs):
            coef = self._point(x)
            loss, gradient = self._data.evaluate(coef)
            return self._scale * loss + 0.5 * self._ridge * float(np.vdot(coef[:-1], coef[:-1])), self._finish(
                gradient, coef
            )

    def value(self, x: Any) -> float:
        """Return the value."""
        return self(x)[0]

    def gradient(self, x: Any) -> np.ndarray:
        """Return the gradient."""
        return self(x)[1]

    def hessp(self, x: Any, vector: Any) -> np.ndarray:
        """Return the product of the Hessian at `x` with `vector`."""
        with threads.team(self._n_jobs):
            direction = self._coef(vector, "vector")
            return self._finish(self._data.product(self._point(x), np.float64)(direction), direction)

    def hessian(self, x: Any) -> np.ndarray:
        """Return the Hessian as a dense matrix."""
        data, size = self._data, self._data.n_features + 1
        if 8 * self.size**2 > MAX_HESSIAN_BYTES:
            raise ValueError(f"A Hessian of {self.size} parameters is too large to hold; use hessp.")
        with threads.team(self._n_jobs):
            grams = data.grams(self._point(x), class_pairs(data.n_outputs, False), data.n_rows, np.float64)
        uncentre(grams, data.sketch.centre)
        position = np.arange(size * data.n_outputs) % size
        matrix = self._scale * assemble(grams, data.n_outputs) + np.diag(self._ridge * (position < size - 1))
        return matrix[np.ix_(position < self._width, position < self._width)]

    def unpack(self, x: Any) -> tuple[np.ndarray, np.ndarray]:
        """Return `x` as a `coef_` and an `intercept_`."""
        coef = self._coef(x, "x")
        return coef[:-1].T.copy(), coef[-1].copy()
