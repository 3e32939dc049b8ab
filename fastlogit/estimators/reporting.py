"""Telling the user how a fit is going, and how it ended."""

import contextlib
import warnings
from collections.abc import Iterator
from dataclasses import replace

from sklearn.exceptions import ConvergenceWarning

from ..data.dataset import Dataset
from ..data.validation import refuse_values
from ..solvers.newton import Result, Settings


@contextlib.contextmanager
def progress(settings: Settings, verbose: int, units: float) -> Iterator[Settings]:
    """Yield settings that show a progress line if `verbose`. `units` converts the solver's value to the user's."""
    if not verbose:
        yield settings
        return
    from tqdm.auto import tqdm

    with tqdm(desc="fastlogit", unit=" steps") as bar:

        def report(value: float, gap: float) -> None:
            bar.set_postfix(objective=f"{value * units:.8g}", gap=f"{gap:.1e}", refresh=False)
            bar.update()

        yield replace(settings, report=report)


def refuse_overflow(result: Result, dataset: Dataset) -> None:
    """Raise if the solver met values that are not finite."""
    if result.stop != "overflow":
        return
    if (matrix := getattr(dataset.backend, "matrix", None)) is not None:
        refuse_values(matrix, dataset.columns)
    raise ValueError("Input X contains NaN, infinity or a value too large.")


def warn_unless_converged(result: Result, settings: Settings, subject: str = "The fit") -> None:
    if result.stop == "converged":
        return
    distance = f"its objective is an estimated {result.gap:.1e} (relative) above the optimum"
    causes = {
        "max_iter": f"in max_iter={settings.max_iter} iterations: {distance}. Raise max_iter.",
        "stalled": f"because of rounding error: {distance}. Look for extreme values or collinear columns.",
        "unbounded": "because of complete separation of the classes: no finite optimum exists. Use a finite C.",
    }
    warnings.warn(f"{subject} failed to converge {causes[result.stop]}", ConvergenceWarning, stacklevel=4)
