"""The building blocks for people who bring their own optimiser. Nothing here imports scikit-learn."""

import math
from typing import Any

import numpy as np
from scipy import special

from ..backends.base import Curvature, Evaluation, GramRequest
from ..core import threads, tuning
from ..core.links import as_link
from ..core.matrix import frozen
from ..data.categorical import FROM_DTYPE, chosen_columns
from ..data.dataset import Preparation, as_piece, prepare
from ..data.foreign import readable
from ..data.frames import as_table, library_of
from ..data.validation import SMALL_ENTRIES, as_matrix, finite_floats, result_dtype
from ..kernels.objective import value_and_gradient
from ..kernels.predict import sigmoid_pass
from ..solvers.hessian import shift_centre
from .objective_pickles import arguments


def sigmoid(x: Any) -> Any:
    """Return 1 / (1 + exp(-x)) for each element, with full relative accuracy in both tails."""
    values = np.asarray(readable(x, "x"))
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

    Attributes
    ----------
    size : int
        The length of the vector.
    classes : ndarray of shape (n_classes,)
        The sorted labels.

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
        if library_of(X) and (columns := chosen_columns(table := as_table(X), FROM_DTYPE)):
            raise ValueError(
                f"Column {table.labels[columns[0]]!r} of X is categorical, and Objective takes only numbers. "
                "One-hot encode the column, or convert it to numbers."
            )
        self._n_jobs = n_jobs
        preparation = Preparation(as_link(link), class_weight, drops_empty_columns=False)
        with threads.team(n_jobs):
            dataset = prepare(as_piece(as_matrix(X), np.float64, y, sample_weight, offset), preparation)
        self.classes = dataset.classes
        self._data = dataset.backend
        self._is_penalised = math.isfinite(C)
        self._scale = dataset.weight_scale * (C if self._is_penalised else 1.0)
        self._shape = (dataset.n_features + 1, self._data.family.n_outputs)
        self._width = dataset.n_features + bool(fit_intercept)
        self.size = self._width * self._shape[1]
        self._last: Curvature | None = None  # from the back end's last pass; optimisers ask for many products there
        self._last_observed: Curvature | None = None
        self._small = self._small_arguments()
        value, gradient = self(self.x0)
        if not math.isfinite(value + gradient.sum()):
            dataset.refuse_values()

    def _small_arguments(self) -> tuple[Any, ...] | None:
        """Return the fixed arguments of `value_and_gradient`, if the data is too small to share among threads."""
        family = self._data.family
        assert self._data.local is not None
        matrix, targets = self._data.local
        is_small = matrix.n_entries <= SMALL_ENTRIES and matrix.work(family.n_outputs) <= tuning.TINY_PASS_WORK
        if not (is_small and family.link.is_compiled):
            return None
        rows = (matrix.layout, matrix.is_sparse, family.compiled, targets, matrix.shape[1], family.n_outputs)
        return (*rows, float(self._scale), float(self._is_penalised))

    @property
    def x0(self) -> np.ndarray:
        """A vector of zeros to start from."""
        return np.zeros(self.size)

    def _vector(self, x: Any, name: str) -> np.ndarray:
        flat = finite_floats(x, name)
        if flat.shape != (self.size,):
            raise ValueError(f"{name} must have shape ({self.size},), got {flat.shape}.")
        return flat

    def _coef(self, x: Any, name: str) -> np.ndarray:
        coef = np.zeros(self._shape)
        coef[: self._width] = self._vector(x, name).reshape(-1, self._width).T
        return coef

    def _evaluate(self, coef: np.ndarray) -> Evaluation:
        evaluation = self._data.evaluate(coef)
        self._last = evaluation.curvature
        self._last_observed = None
        return evaluation

    def _curvature(self, x: Any) -> Curvature:
        """Return the loss's true second derivatives at `x`."""
        coef = self._coef(x, "x")
        last = self._last
        if last is None or not np.array_equal(coef, last.coef):
            last = self._evaluate(coef).curvature
        if self._last_observed is None:
            self._last_observed = last.observed()
        return self._last_observed

    def _finish(self, sums: np.ndarray, coef: np.ndarray) -> np.ndarray:
        """Scale the loss's gradient or product, add the penalty's, and flatten."""
        sums = sums * self._scale
        if self._is_penalised:
            sums[:-1] += coef[:-1]
        return sums[: self._width].T.ravel()

    def __call__(self, x: Any) -> tuple[float, np.ndarray]:
        """Return the value and the gradient, from one pass over X."""
        if self._small:
            is_ready = type(x) is np.ndarray and x.shape == (self.size,) and x.dtype == np.float64 and x.flags.carray
            gradient = np.empty(self.size)
            value = value_and_gradient(*self._small, x if is_ready else self._vector(x, "x"), gradient)
            if not math.isfinite(value):
                self._vector(x, "x")  # raises if x is the cause
            return value, gradient
        with threads.team(self._n_jobs):
            coef = self._coef(x, "x")
            loss, gradient, _ = self._evaluate(coef)
            penalty = 0.5 * float(np.vdot(coef[:-1], coef[:-1])) if self._is_penalised else 0.0
            return self._scale * loss + penalty, self._finish(gradient, coef)

    def value(self, x: Any) -> float:
        """Return the objective's value at `x`."""
        return self(x)[0]

    def gradient(self, x: Any) -> np.ndarray:
        """Return the objective's gradient at `x`."""
        return self(x)[1]

    def hessp(self, x: Any, vector: Any) -> np.ndarray:
        """Return the product of the Hessian at `x` with `vector`."""
        with threads.team(self._n_jobs), np.errstate(all="ignore"):
            direction = self._coef(vector, "vector")
            return self._finish(self._curvature(x).product(np.float64)(direction), direction)

    def hessian(self, x: Any) -> np.ndarray:
        """Return the Hessian as a dense matrix."""
        if 8 * self.size**2 > tuning.MAX_HESSIAN_BYTES:
            raise ValueError(f"A Hessian of {self.size} parameters is too large to hold; use hessp.")
        family = self._data.family
        stats = self._data.stats
        with threads.team(self._n_jobs), np.errstate(all="ignore"):
            grams = self._curvature(x).grams(GramRequest(family.hessian_shape().pairs, np.inf, np.float64, stats.frame))
        shift_centre(grams, stats.centre)
        height, n_outputs = self._shape
        position = np.tile(np.arange(height), n_outputs)
        is_ridged = self._is_penalised & (position < height - 1)
        matrix = self._scale * family.assemble(grams) + np.diag(is_ridged)
        is_kept = position < self._width
        return matrix[np.ix_(is_kept, is_kept)]

    def unpack(self, x: Any) -> tuple[np.ndarray, np.ndarray]:
        """Return `x` as a `coef_` and an `intercept_`."""
        coef = self._coef(x, "x")
        return coef[:-1].T.copy(), coef[-1].copy()

    def __getstate__(self) -> dict[str, Any]:
        return arguments(vars(self))

    def __setstate__(self, state: dict[str, Any]) -> None:
        Objective.__init__(self, **arguments(state))
