"""A sequence of fits that share their data, each started from those before."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from .driver import Fit, Fitter
from .spec import Strength

_OVERWHELMING = 1e100  # a strength that keeps every penalised coefficient at zero
_EMPTY_MODEL_GAP = 1e-12
_ABOVE_ROUNDING = 1 + 1e-9


def entry_strength(fitter: Fitter) -> float:
    """Return the least strength of a pure L1 penalty that keeps every penalised coefficient at zero."""
    problem = fitter.problem(Strength(_OVERWHELMING, 1.0))
    settings = replace(fitter.spec.settings, gap=min(fitter.spec.settings.gap, _EMPTY_MODEL_GAP))
    gradient = problem.at(fitter.minimise(problem, None, settings).coef).gradient
    unit = fitter.penalty(Strength(1.0, 1.0))
    if unit.bounds is not None:  # a coefficient cannot enter toward a bound at zero
        gradient *= np.where(gradient > 0, unit.bounds[0] < 0, unit.bounds[1] > 0)
    is_penalised = unit.l1[:, 0] > 0
    return float((np.abs(gradient[is_penalised]) / unit.l1[is_penalised]).max(initial=0)) * _ABOVE_ROUNDING


def follow_path(
    fitter: Fitter, alphas: Sequence[float], l1_ratio: float, guide: Sequence[np.ndarray] = ()
) -> Iterator[Fit]:
    """Yield the fit at each strength in turn, strongest first.

    `guide` is the solvers' path on similar data, such as another fold. Its moves predict those of a smooth path.
    """
    previous = None
    for at, alpha in enumerate(alphas):
        start = previous
        if guide and not l1_ratio:
            start = guide[at] if previous is None else previous + guide[at] - guide[at - 1]
        # A grid may be coarse, so the dual and row-space starts still get their turn.
        fit = fitter.fit(Strength(alpha, l1_ratio), start, start_is_near=False)
        yield fit
        previous = fit.result.coef if fit.converged else None
