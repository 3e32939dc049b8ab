"""Telling the user how a fit is going, and how it ended."""

import contextlib
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from scipy.linalg import LinAlgWarning

from ..core.alerts import warn, warn_of_convergence
from ..core.families import Family
from ..fitting.driver import Fit, Fitter
from ..fitting.spec import FitSpec
from ..inference.separation import Diagnosis
from ..inference.tables import printable
from ..solvers.steps import Result

_MOST_NAMED = 12  # columns or labels in a message


@contextlib.contextmanager
def progress(objective_scale: float) -> Iterator[Callable[[float, float], None]]:
    """Yield a function that shows a solver's gap, and its value in the user's units."""
    from tqdm.auto import tqdm

    with tqdm(desc="fastlogit", unit=" steps") as bar:

        def report(value: float, gap: float) -> None:
            bar.set_postfix(objective=f"{value * objective_scale:.8g}", gap=f"{gap:.1e}", refresh=False)
            bar.update()

        yield report


@contextlib.contextmanager
def counter(total: int, unit: str, is_shown: Any) -> Iterator[Callable[[int], Any]]:
    """Yield a function that counts finished fits, on a progress bar if that `is_shown`. Any thread may call it."""
    if not is_shown:
        yield lambda count: None
        return
    from tqdm.auto import tqdm

    lock = threading.Lock()
    with tqdm(desc="fastlogit", total=total, unit=unit) as bar:

        def tick(count: int) -> None:
            with lock:
                bar.update(count)

        yield tick


def show_strategy(fit: Fit | str) -> None:
    print(f"fastlogit: {fit if isinstance(fit, str) else fit.strategy}", file=sys.stderr)


def listed(noun: str, numbers: np.ndarray, names: np.ndarray | None) -> str:
    """Return a phrase such as "columns 3, 4", with the first few of `numbers` or of their `names`."""
    shown = [str(j) if names is None else f"'{printable(str(names[j]))}'" for j in numbers[:_MOST_NAMED]]
    more = f" and {len(numbers) - len(shown):,} more" if len(numbers) > len(shown) else ""
    return f"{noun}{'s' * (len(numbers) > 1)} {', '.join(shown)}{more}"


def _listed(columns: np.ndarray, names: np.ndarray | None) -> str:
    return listed("column", columns, names) if len(columns) else "the intercept"


def separation_message(found: Diagnosis, family: Family | None, names: Any, is_penalised: bool = False) -> str:
    """Describe separation and its cure. With no `family`, neither Firth's method nor a summary is offered."""
    if is_penalised:
        cure = "Give those columns a positive penalty_factor"
    elif family is not None and family.is_canonical and family.n_classes == 2:
        cure = "Use a finite C, or firth=True on small data in memory with no bounds"
    else:
        cure = "Use a finite C"
    if family is not None and found.separation != "complete":
        cure = (
            "LogisticRegression.summary marks the infinite terms, and gives valid errors for the rest. "
            f"For finite coefficients, {cure[0].lower()}{cure[1:]}"
        )
    return (
        f"{found.separation} separation of the classes by {_listed(found.separating, names)}: the likelihood has no "
        f"maximum, and some coefficients grow without bound. {cure}."
    )


def stop_cause(result: Result, spec: FitSpec) -> str:
    """Return why a solver stopped short, in words that follow "failed to converge"."""
    distance = f"its objective is an estimated {result.gap:.1e} (relative) above the optimum"
    if result.stop == "max_iter":
        return f"in max_iter={spec.settings.max_iter} iterations: {distance}. Raise max_iter."
    if not spec.link.is_compiled:
        return (
            f"because no step gains more: {distance}. Rounding error in the link does that, and so do the corners "
            "that a link with a bounded support gives the likelihood. A named link has neither."
        )
    return (
        f"because of rounding error: {distance}. Extreme values or nearly collinear columns put the optimum "
        "beyond float64; clip or drop them, or use a smaller C."
    )


def warn_of(fit: Fit, fitter: Fitter, subject: str = "The fit") -> None:
    """Warn of all that is wrong with a fit."""
    names: Any = fitter.dataset.schema
    found = fit.diagnosis
    if found.separation:
        cause = separation_message(found, fitter.dataset.backend.family, names, fit.strength.alpha > 0)
        warn_of_convergence(f"{subject} failed to converge because of {cause}")
    elif not fit.converged:
        warn_of_convergence(f"{subject} failed to converge {stop_cause(fit.result, fitter.spec)}")
    warn_of_doubts(found, names, subject)


def warn_of_doubts(found: Diagnosis, names: np.ndarray | None, subject: str) -> None:
    """Warn of what may be wrong even with a fit that converged."""
    if found.is_partial:
        warn(
            f"{subject} may have no finite optimum: the check for separation of the classes was partial, since a full "
            "one would cost too much, and some margins keep growing. With a penalty on every column an optimum exists."
        )
    if len(found.collinear):
        warn(
            f"X is rank deficient: it is collinear in {_listed(found.collinear, names)}, counting any intercept, to "
            "within a millionth of their spread. These coefficients are not unique, or are lost in rounding. Drop some "
            "columns or, if they are powers of one variable, centre it first.",
            LinAlgWarning,
        )
