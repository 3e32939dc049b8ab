"""A sequence of fits that share their data, each started from those before."""

from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise

import numpy as np

from ..core import threads, tuning
from ..solvers import active_set
from ..solvers.problem import Problem
from ..solvers.solve import near_start
from .driver import Fits, Fitter
from .spec import Strength

_OVERWHELMING = 1e100  # a strength that keeps every penalised coefficient at zero
_EMPTY_MODEL_GAP = 1e-12
_ABOVE_ROUNDING = 1 + 1e-9
_LONGEST_EXTRAPOLATION = 2.0  # times the last step along the path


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
    fitter: Fitter,
    alphas: np.ndarray,
    l1_ratio: float,
    deliver: Callable[[Fits], None],
    guide: dict[int, np.ndarray] | None = None,
) -> None:
    """Fit each of the falling `alphas`, and pass the fits to `deliver`, in any order and from any thread.

    `guide` is the solvers' path on similar data, such as another fold, by the points' numbers. Its moves predict
    those of a smooth path.
    """
    problem = fitter.problem(Strength(1.0, l1_ratio))
    is_compiled = active_set.suits(problem, alphas, fitter.spec.settings)
    # Large passes share the threads well. Small ones do not, so there each thread finishes its own piece.
    is_small = problem.data.local is not None and problem.data.sizes.pass_work < tuning.PATH_MAX_SMALL_PASS_WORK
    pieces = _pieces(problem, len(alphas)) if is_compiled or is_small else [range(len(alphas))]

    def follow_piece(piece: range) -> dict[int, np.ndarray | None]:
        """Return the points that are left, each with any start."""
        own = fitter if len(pieces) == 1 else fitter.on(problem.data.twin())
        start = None
        if is_compiled:
            own_problem = problem if own is fitter else Problem(own.dataset.backend, problem.penalty)
            piece, start = _follow_compiled(own, own_problem, alphas, deliver, piece)
        starts = {at: start if at == piece.start else None for at in piece}
        if not is_small:
            return starts
        follow_singly(own, alphas, starts, l1_ratio, deliver, guide)
        return {}

    left = {at: start for starts in threads.each(follow_piece, pieces) for at, start in starts.items()}
    follow_singly(fitter, alphas, left, l1_ratio, deliver, guide)


def _pieces(problem: Problem, n_points: int) -> list[range]:
    """Cut a path into a piece for each thread. The compiled route is serial, but can start anywhere."""
    work = n_points * problem.data.sizes.pass_work
    n_pieces = max(min(threads.count(), n_points // tuning.PATH_PIECE_POINTS, int(work // tuning.PATH_PIECE_WORK)), 1)
    power = tuning.PATH_PIECE_POWERS[active_set.screens(problem)]
    bounds = [round(n_points * (at / n_pieces) ** power) for at in range(n_pieces + 1)]
    return [range(start, stop) for start, stop in pairwise(bounds)]


def _follow_compiled(
    fitter: Fitter, problem: Problem, alphas: np.ndarray, deliver: Callable[[Fits], None], piece: range
) -> tuple[range, np.ndarray | None]:
    """Take the compiled route as far as it goes. Return the points that are left, and the last fit before them."""
    settings = fitter.spec.settings
    strengths = alphas[piece.start : piece.stop]
    stretch = None
    start = near_start(Problem(problem.data, problem.penalty.scaled(strengths[0])), settings) if piece.start else None
    for stretch in active_set.follow(problem, strengths[strengths > 0], start, settings, fitter.dataset.dtype):
        deliver(fitter.unpack_many(piece.start, stretch.columns, stretch.coefs, stretch.n_iter, active_set.ROUTE))
        piece = piece[len(stretch.coefs) :]
    return piece, stretch.last(problem) if stretch and piece else None


def follow_singly(
    fitter: Fitter,
    alphas: np.ndarray,
    starts: dict[int, np.ndarray | None],
    l1_ratio: float,
    deliver: Callable[[Fits], None],
    guide: dict[int, np.ndarray] | None = None,
) -> None:
    """Make a fit of its own at each point that `starts` numbers. One with no start there follows the fits before it."""
    is_fine = active_set.is_fine(alphas)
    known: dict[int, np.ndarray] = {}  # the last two fits
    for at, given in starts.items():
        start = known.get(at - 1)
        if given is not None:
            start = given
        elif guide and not l1_ratio and at in guide and (start is None or at - 1 in guide):
            start = guide[at] if start is None else start + guide[at] - guide[at - 1]
        elif is_fine and start is not None and at - 2 in known:
            start = _extrapolated(known[at - 2], start, alphas[at - 2 : at + 1], has_l1=l1_ratio > 0)
        # On a coarse grid the dual and row-space starts still get their turn.
        settings = replace(fitter.spec.settings, start_is_near=is_fine or given is not None)
        fit = fitter.fit(Strength(float(alphas[at]), l1_ratio), start, settings)
        deliver(Fits.of(at, fit))
        known.pop(at - 2, None)
        if fit.converged:
            known[at] = fit.result.coef


def _extrapolated(earlier: np.ndarray, last: np.ndarray, alphas: np.ndarray, has_l1: bool) -> np.ndarray:
    """Extend the line through the fits at the first two `alphas` to the third. Under L1 it stops at zero."""
    before, after = np.diff(np.log(alphas))
    if not 0 < after / before < _LONGEST_EXTRAPOLATION:
        return last
    start = last + after / before * (last - earlier)
    if has_l1:
        start[:-1] *= start[:-1] * last[:-1] > 0
    return start
