"""Checks on constructor parameters, and their translation for the solvers."""

import math
from numbers import Integral, Real
from typing import Any

import numpy as np

from ..data.dataset import Dataset
from ..data.validation import finite_floats
from ..solvers.newton import Settings
from ..solvers.penalty import Penalty, elastic_net

SOLVERS = (
    "auto",
    "newton-cg",
    "newton-cholesky",
    "lbfgs",
    "liblinear",
    "newton-cd",
    "newton-cd-gram",
    "sag",
    "saga",
)


def is_unset(value: Any) -> bool:
    """Return whether `value` is one of the markers by which scikit-learn leaves a parameter at its default."""
    return isinstance(value, str) and value in ("deprecated", "warn")


def number(name: str, value: Any, low: float, high: float = math.inf, ends: str = "[)", integer: bool = False) -> Any:
    """Return `value` if it is a number in the interval, whose `ends` are open or closed."""
    kinds: Any = (int, Integral) if integer else (float, int, Real)
    if isinstance(value, kinds):
        above, below = (
            value >= low if ends[0] == "[" else value > low,
            value <= high if ends[1] == "]" else value < high,
        )
        if above and below:
            return value
    kind = "an integer" if integer else "a number"
    raise ValueError(
        f"The {name!r} parameter must be {kind} in the range {ends[0]}{low}, {high}{ends[1]}, got {value!r}."
    )


def choice(name: str, value: Any, options: tuple[Any, ...]) -> Any:
    if not (isinstance(value, str | bool | np.bool_ | Integral | None) and value in options):
        raise ValueError(f"The {name!r} parameter must be one of {', '.join(map(repr, options))}, got {value!r}.")
    return value


def flag(name: str, value: Any) -> bool:
    return bool(choice(name, value, (True, False)))


def thread_count(n_jobs: Any) -> int | None:
    if n_jobs is not None and number("n_jobs", n_jobs, -math.inf, integer=True) == 0:
        raise ValueError("The 'n_jobs' parameter cannot be 0; use None for every allowed thread.")
    return n_jobs


def mixing(penalty: Any, l1_ratio: Any) -> float:
    """Return the L1 share that `penalty` and `l1_ratio` agree on."""
    choice("penalty", penalty, ("deprecated", "l1", "l2", "elasticnet", None))
    if l1_ratio is None and penalty == "elasticnet":
        raise ValueError("l1_ratio must be specified when penalty is elasticnet.")
    ratio = 0.0 if l1_ratio is None else float(number("l1_ratio", l1_ratio, 0, 1, "[]"))
    implied = {"l1": 1.0, "l2": 0.0, None: 0.0}.get(penalty, ratio)
    if ratio not in (0.0, implied):
        raise ValueError(f"penalty={penalty!r} contradicts l1_ratio={l1_ratio}; set only l1_ratio.")
    return implied


def strength(C: Any, alpha: Any, penalty: Any) -> float:
    """Return the penalty's strength, alpha = 1 / C."""
    value = 1.0 if is_unset(C) else 1 / float(number("C", C, 0, ends="(]"))
    if alpha is not None:
        if value != 1.0 and not math.isclose(value, number("alpha", alpha, 0)):
            raise ValueError(f"You must set either 'alpha' or 'C', but not both: alpha={alpha} contradicts C={C}.")
        value = float(number("alpha", alpha, 0))
    if penalty is None and value not in (0.0, 1.0):
        raise ValueError("penalty=None contradicts a finite C (or a positive alpha); set only C=np.inf.")
    return 0.0 if penalty is None else value


def settings(model: Any) -> Settings:
    """Check the solver's parameters of an estimator, and return them."""
    solver = choice("solver", model.solver, SOLVERS)
    if not is_unset(model.dual) and flag("dual", model.dual) and solver not in ("auto", "liblinear"):
        raise ValueError(f"Solver {solver} supports only dual=False, got dual=True.")
    number("verbose", model.verbose, 0, integer=True)
    state = model.random_state
    if isinstance(state, np.random.RandomState):
        state = state.randint(2**31)
    seed = 0 if state is None else number("random_state", state, 0, 2**32, integer=True)
    # The distance to the optimum falls with the gap's square root, so tol = 1e-4 asks for 1e-6.
    gap = min(100 * float(number("tol", model.tol, 0)) ** 2, 0.1)
    method = solver if solver in ("newton-cg", "newton-cholesky") else "auto"
    return Settings(gap, number("max_iter", model.max_iter, 0, integer=True), method, int(seed))


def _bound(name: str, value: Any, default: float, dataset: Dataset) -> np.ndarray:
    """Return a bound as (n_features, n_outputs)."""
    shape = (dataset.backend.n_outputs, dataset.n_features)
    try:
        array = np.asarray(default if value is None else value, np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must hold numbers: {error}") from None
    if array.shape not in ((), shape[1:], shape):
        raise ValueError(f"{name} must be a number or have shape {shape[1:]} or {shape}, got {array.shape}.")
    if np.isnan(array).any() or (array == -default).any():
        raise ValueError(f"{name} contains NaN or {-default}.")
    return np.broadcast_to(array, shape).T


def feature_bounds(lower: Any, upper: Any, dataset: Dataset) -> tuple[np.ndarray, np.ndarray] | None:
    """Return the checked bounds of all features, each (n_features, n_outputs), or None if there are none."""
    if lower is None and upper is None:
        return None
    low, high = (
        _bound("lower_bounds", lower, -np.inf, dataset),
        _bound("upper_bounds", upper, np.inf, dataset),
    )
    if (crossed := (low > high).any(axis=1)).any():
        raise ValueError(f"lower_bounds exceeds upper_bounds for feature {crossed.argmax()}.")
    return (low, high) if np.isfinite(low).any() or np.isfinite(high).any() else None


def make_penalty(
    dataset: Dataset,
    alpha: float,
    l1_ratio: float,
    fit_intercept: bool,
    factor: Any = None,
    bounds: tuple[np.ndarray, np.ndarray] | None = None,
    pinned: int | None = None,
    intercept_scaling: float | None = None,
) -> Penalty:
    """Return the penalty on the dataset's back end. With `intercept_scaling` it covers the intercept too."""
    if factor is not None:
        factor = finite_floats(factor, "penalty_factor")
        if factor.shape != (dataset.n_features,):
            raise ValueError(f"penalty_factor must have shape ({dataset.n_features},), got {factor.shape}.")
        if factor.min() < 0:
            raise ValueError("penalty_factor cannot be negative.")
    if bounds is not None:
        edge = np.full(dataset.backend.n_outputs, np.inf)
        bounds = (np.vstack([dataset.keep(bounds[0]), -edge]), np.vstack([dataset.keep(bounds[1]), edge]))
        bounds = (np.ascontiguousarray(bounds[0]), np.ascontiguousarray(bounds[1]))
        if pinned is not None:
            bounds[0][:, pinned] = bounds[1][:, pinned] = 0.0
    alpha /= dataset.weight_scale
    factor = 1.0 if factor is None else dataset.keep(factor)
    options = {"fit_intercept": fit_intercept, "bounds": bounds, "pinned": pinned}
    penalty = elastic_net(dataset.backend.n_features, alpha, l1_ratio, factor, **options)
    if intercept_scaling is not None and fit_intercept:
        penalty.l1[-1], penalty.l2[-1] = (
            alpha * l1_ratio / intercept_scaling,
            alpha * (1 - l1_ratio) / intercept_scaling**2,
        )
    return penalty


def liblinear_scaling(model: Any, n_classes: int) -> float | None:
    """Return the scale of the penalised intercept if the estimator asks for LIBLINEAR's model, else None."""
    scaling = (
        1.0 if is_unset(model.intercept_scaling) else number("intercept_scaling", model.intercept_scaling, 0, ends="()")
    )
    if model.solver != "liblinear":
        return None
    if n_classes > 2:
        raise ValueError(
            "The 'liblinear' solver does not support multiclass classification (n_classes >= 3). "
            "Use solver='auto', or wrap the estimator in a OneVsRestClassifier."
        )
    return float(scaling)


def strength_grid(name: str, values: Any) -> np.ndarray:
    """Return as alphas the explicit grid of the parameter "alphas" or "Cs"."""
    grid = np.asarray(values)
    if grid.ndim != 1 or not len(grid) or grid.dtype.kind not in "fiu":
        raise ValueError(f"The {name!r} parameter must be an integer or a non-empty list of numbers, got {values!r}.")
    if name == "Cs":
        return np.array([1 / number(name, C, 0, ends="(]") for C in grid.tolist()])
    return np.array([number(name, alpha, 0) for alpha in grid.tolist()], np.float64)
