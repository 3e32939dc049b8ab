"""Telling the user how a fit is going, and how it ended."""

import contextlib
import sys
from collections.abc import Callable, Iterator

import numpy as np
from scipy.linalg import LinAlgWarning
from sklearn.exceptions import ConvergenceWarning

from ..core.alerts import warn
from ..core.families import Family
from ..fitting.driver import Fit, Fitter
from ..inference.separation import Diagnosis
from ..inference.tables import printable

_NAMED_COLUMNS = 12  # in a message


@contextlib.contextmanager
def progress(objective_scale: float) -> Iterator[Callable[[float, float], None]]:
    """Yield a function that shows a solver's gap, and its value in the user's units."""
    from tqdm.auto import tqdm

    with tqdm(desc="fastlogit", unit=" steps") as bar:

        def report(value: float, gap: float) -> None:
            bar.set_postfix(objective=f"{value * objective_scale:.8g}", gap=f"{gap:.1e}", refresh=False)
            bar.update()

        yield report


def show_strategy(fit: Fit) -> None:
    print(f"fastlogit: {fit.strategy}", file=sys.stderr)


def _listed(columns: np.ndarray, names: np.ndarray | None) -> str:
    if not len(columns):
        return "the intercept"
    shown = [str(j) if names is None else f"'{printable(str(names[j]))}'" for j in columns[:_NAMED_COLUMNS]]
    more = f" and {len(columns) - len(shown):,} more" if len(columns) > len(shown) else ""
    return f"column{'s' * (len(columns) > 1)} {', '.join(shown)}{more}"


def separation_message(found: Diagnosis, family: Family, names: np.ndarray | None, is_penalised: bool = False) -> str:
    if is_penalised:
        cure = "Give those columns a positive penalty_factor"
    elif family.is_canonical and family.n_classes == 2:
        cure = "Use a finite C, or firth=True in an in-memory fit with no bounds"
    else:
        cure = "Use a finite C"
    return (
        f"{found.separation} separation of the classes by {_listed(found.separating, names)}: the likelihood has no "
        f"maximum, and some coefficients grow without bound. {cure}."
    )


def warn_of(fit: Fit, fitter: Fitter, names: np.ndarray | None, subject: str = "The fit") -> None:
    """Warn of all that is wrong with a fit. `names` are those of the columns, if they have any."""
    found = fit.diagnosis
    if found.separation:
        cause = separation_message(found, fitter.dataset.backend.family, names, fit.strength.alpha > 0)
        warn(f"{subject} failed to converge because of {cause}", ConvergenceWarning)
    elif not fit.converged:
        distance = f"its objective is an estimated {fit.result.gap:.1e} (relative) above the optimum"
        if fit.result.stop == "max_iter":
            cause = f"in max_iter={fitter.spec.settings.max_iter} iterations: {distance}. Raise max_iter."
        elif not fitter.spec.link.is_compiled:
            cause = (
                f"because no step gains more: {distance}. Rounding error in the link does that, and so do the corners "
                "that a link with a bounded support gives the likelihood. A named link has neither."
            )
        else:
            cause = (
                f"because of rounding error: {distance}. Extreme values or nearly collinear columns put the optimum "
                "beyond float64; clip or drop them, or use a smaller C."
            )
        warn(f"{subject} failed to converge {cause}", ConvergenceWarning)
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
