"""Checks on constructor parameters, and their translation into a specification."""

import copy
import math
from functools import lru_cache
from numbers import Integral, Real
from typing import Any

import numpy as np

from ..core.alerts import warn
from ..core.links import Link, as_link
from ..fitting.spec import FitSpec
from ..solvers.steps import Settings

SOLVERS = ("auto", "newton-cg", "newton-cholesky", "lbfgs", "liblinear", "newton-cd", "newton-cd-gram", "sag", "saga")
SPECIFIED = (
    *("solver", "dual", "tol", "max_iter", "random_state", "verbose", "link", "fit_intercept", "intercept_scaling"),
    *("class_weight", "penalty_factor", "lower_bounds", "upper_bounds", "reference_class", "firth"),
)
_CHOICE_TYPES = (str, bool, type(None), np.bool_, Integral)
_IMMUTABLE = frozenset((str, bool, int, float, type(None)))
_LOOSEST_GAP = 0.1


def is_unset(value: Any) -> bool:
    """Return whether `value` is one of the markers by which scikit-learn leaves a parameter at its default."""
    return isinstance(value, str) and value in ("deprecated", "warn")


def number(name: str, value: Any, low: float, high: float = math.inf, ends: str = "[)", integer: bool = False) -> Any:
    """Return `value` if it is a number in the interval, whose `ends` are open or closed."""
    kinds: Any = (int, Integral) if integer else (float, int, Real)
    if isinstance(value, kinds):
        is_above = value >= low if ends[0] == "[" else value > low
        is_below = value <= high if ends[1] == "]" else value < high
        if is_above and is_below:
            return value
    kind = "an integer" if integer else "a number"
    raise ValueError(
        f"The {name!r} parameter must be {kind} in the range {ends[0]}{low}, {high}{ends[1]}, got {value!r}."
    )


def choice(name: str, value: Any, options: tuple[Any, ...]) -> Any:
    if not (isinstance(value, _CHOICE_TYPES) and value in options):
        raise ValueError(f"The {name!r} parameter must be one of {', '.join(map(repr, options))}, got {value!r}.")
    return value


def flag(name: str, value: Any) -> bool:
    return bool(choice(name, value, (True, False)))


def thread_count(n_jobs: Any) -> int | None:
    if n_jobs is not None and number("n_jobs", n_jobs, -math.inf, integer=True) == 0:
        raise ValueError("The 'n_jobs' parameter cannot be 0; use None for every allowed thread.")
    return n_jobs


def seed(random_state: Any) -> int:
    """Return the seed that `random_state` stands for. None is a fixed one."""
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**31))
    return 0 if random_state is None else int(number("random_state", random_state, 0, 2**32, integer=True))


def l1_share(penalty: Any, l1_ratio: Any, warns: bool = True) -> float:
    """Return the L1 share. As in scikit-learn, a `penalty` that names one overrules `l1_ratio`."""
    choice("penalty", penalty, ("deprecated", "l1", "l2", "elasticnet", None))
    if l1_ratio is None and penalty == "elasticnet":
        raise ValueError("l1_ratio must be specified when penalty is elasticnet.")
    ratio = 0.0 if l1_ratio is None else float(number("l1_ratio", l1_ratio, 0, 1, "[]"))
    implied = {"l1": 1.0, "l2": 0.0, None: 0.0}.get(penalty, ratio)
    if warns and ratio not in (0.0, implied):
        warn(
            f"Inconsistent values: penalty={penalty} with l1_ratio={l1_ratio}. The l1_ratio parameter is only used "
            f"when penalty is 'elasticnet'. Got (penalty={penalty}), so it is ignored. Set only l1_ratio."
        )
    return implied


def alpha(C: Any, given_alpha: Any, penalty: Any, warns: bool = True) -> float:
    """Return the penalty's strength, 1 / C. Of `C` and `alpha`, one that is at scikit-learn's default of 1 yields."""
    value = 1.0 if is_unset(C) else 1 / float(number("C", C, 0, ends="(]"))
    if given_alpha is not None:
        other = float(number("alpha", given_alpha, 0))
        if value == 1.0 or math.isclose(value, other):
            value = other
        elif other != 1.0:
            raise ValueError(f"You must set either 'alpha' or 'C', but not both: alpha={other} contradicts C={C}.")
        elif warns:
            warn(f"alpha={given_alpha} is ignored, since C={C} is set too. Set only one of them.")
    if warns and penalty is None and value not in (0.0, 1.0):
        warn("Setting penalty=None will ignore the C and l1_ratio parameters. Set only C=np.inf.")
    return 0.0 if penalty is None else value


def _settings(given: dict[str, Any]) -> Settings:
    solver = choice("solver", given["solver"], SOLVERS)
    if not is_unset(given["dual"]) and flag("dual", given["dual"]) and solver not in ("auto", "liblinear"):
        raise ValueError(f"Solver {solver} supports only dual=False, got dual=True.")
    number("verbose", given["verbose"], 0, integer=True)
    return Settings(
        # The distance to the optimum falls with the gap's square root, so tol = 1e-4 asks for 1e-6.
        gap=min(100 * float(number("tol", given["tol"], 0)) ** 2, _LOOSEST_GAP),
        max_iter=number("max_iter", given["max_iter"], 0, integer=True),
        method=solver if solver in ("newton-cg", "newton-cholesky") else "auto",
        seed=seed(given["random_state"]),
    )


def _link(link: Any) -> Link:
    checked = as_link(link)
    # scipy.stats.Normal(mu=1) comes back from a copy as the standard normal, in a pickled model too.
    if not checked.is_compiled and as_link(copy.deepcopy(link)).quantile(0.75) != checked.quantile(0.75):
        raise ValueError("SciPy loses this link's parameters when it is pickled; use a form like stats.norm(1, 2).")
    return checked


def specification(given: dict[str, Any]) -> FitSpec:
    """Check the SPECIFIED parameters, which `LogisticRegression`, its search and its path share."""
    values = [given[name] for name in SPECIFIED]
    return _remembered(*values) if _IMMUTABLE.issuperset(map(type, values)) else _checked(given)


@lru_cache(maxsize=16, typed=True)
def _remembered(*values: Any) -> FitSpec:
    """Thousands of tiny fits have the same parameters, and would notice the checks."""
    return _checked(dict(zip(SPECIFIED, values, strict=True)))


def _checked(given: dict[str, Any]) -> FitSpec:
    scaling = given["intercept_scaling"]
    scaling = 1.0 if is_unset(scaling) else float(number("intercept_scaling", scaling, 0, ends="()"))
    return FitSpec(
        settings=_settings(given),
        link=_link(given["link"]),
        fit_intercept=flag("fit_intercept", given["fit_intercept"]),
        intercept_scaling=scaling if given["solver"] == "liblinear" else None,
        class_weight=given["class_weight"],
        penalty_factor=given["penalty_factor"],
        lower_bounds=given["lower_bounds"],
        upper_bounds=given["upper_bounds"],
        reference_class=given["reference_class"],
        firth=flag("firth", given["firth"]),
    )


def strength_grid(Cs: Any, alphas: Any, default_count: int) -> int | np.ndarray:
    """Return the alphas that one of the two parameters lists, or how many to choose. None stands for unset."""
    if Cs is not None and alphas is not None:
        raise ValueError("You must set either 'alphas' or 'Cs', but not both.")
    name = "alphas" if Cs is None else "Cs"
    values = alphas if Cs is None else Cs
    if values is None or isinstance(values, Integral):
        return default_count if values is None else int(number(name, values, 1))
    grid = np.asarray(values)
    if grid.ndim != 1 or not len(grid) or grid.dtype.kind not in "fiu":
        raise ValueError(f"The {name!r} parameter must be an integer or a non-empty list of numbers, got {values!r}.")
    if name == "Cs":
        return np.array([1 / number(name, C, 0, ends="(]") for C in grid.tolist()])
    return np.array([number(name, value, 0) for value in grid.tolist()], np.float64)
