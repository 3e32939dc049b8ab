"""Starts for the steep maxima of Firth's penalised likelihood, at which one set of rows carries all the information.

A basis S is a set of as many independent rows as there are parameters. Alone, its rows have a saturated fit, in which
Firth's penalty adds a half to each count: row i has the score log(2 w_i + 1), on the side of its class. If the other
rows then lie far on their own sides, that fit is next to a maximum. Its basin is narrow and far from the others, so
climbs from scattered starts seldom reach it. But its height is known without a climb. Keeping only the term of S in
the Cauchy-Binet sum for det(I) (see firth_search.py) gives a bound that is tight at such a maximum:

    f(theta) <= sum_i w_i loss(s_i, y_i) - log |det Z_S| - sum_{i in S} log(w_i p_i (1 - p_i)) / 2.

A beam search lowers this bound by exchanging one row at a time, as the simplex method does. Many bases
near a flat maximum have low bounds too, and can fill the beam. So a second beam counts the loss several times over,
which keeps it to the fits that leave the other rows on their own sides.
"""

import heapq

import numpy as np
from scipy.linalg import qr
from scipy.special import expit

from .firth_likelihood import PenalisedLikelihood, Point

_BEAM_PER_PARAMETER = 4  # bases that are expanded together
_LEAST_ENTERING = 8  # rows tried in place of each row of a basis; all are tried if `_LEVEL_SCORES` allows
_KEPT_PER_ROW = 4  # best exchanges that a level remembers, for each row of a full beam
_MAX_LEVELS = 12
_PATIENCE = 2  # successive levels that find no basis worth a climb, and none better than before
_EXTRA_LOSS = (0.0, 4.0)  # of each beam: the multiple of the loss that it adds to the bound, to rank bases
_LEVEL_SCORES = 2**19  # bases times exchanges times rows; a level holds a few arrays of this size
_LEAST_PIVOT = 1e-7  # the factor by which an exchange may shrink |det Z_S|; rounding error lies below it

Basis = tuple[int, ...]  # row numbers, in order


class _Bases:
    """The saturated fits of a likelihood's bases. A batch of bases is an array (n_bases, size) of row numbers."""

    def __init__(self, likelihood: PenalisedLikelihood) -> None:
        counted = likelihood.weight > 0
        sign = 2.0 * likelihood.y[counted] - 1
        # With each row turned to the side of its class, scores become margins.
        self.Z = likelihood.Z[counted] * sign[:, None]
        self.offset = likelihood.offset[counted] * sign
        self.weight = likelihood.weight[counted]
        self.target = np.log1p(2 * self.weight)
        self.log_root_curvature = np.log(self.weight * expit(self.target) * expit(-self.target)) / 2

    def leading(self, theta: np.ndarray) -> Basis:
        """Return the basis that carries the most information at theta, by greedy choice."""
        margins = self.Z @ theta + self.offset
        scaled = self.Z.T * np.sqrt(self.weight * expit(margins) * expit(-margins))
        return tuple(sorted(qr(scaled, mode="r", pivoting=True)[1][: len(theta)].tolist()))

    def fits(self, bases: np.ndarray) -> np.ndarray:
        """Return the saturated fit of each basis."""
        return np.einsum("bij,bj->bi", np.linalg.pinv(self.Z[bases]), (self.target - self.offset)[bases])

    def exchanges(self, bases: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the bases that differ from one of `bases` in at most one row, their bounds on f, and their losses."""
        size = bases.shape[1]
        n_entering = _LEVEL_SCORES // (bases.size * len(self.Z))
        margins = (self.fits(bases) @ self.Z.T + self.offset)[:, None]
        # Along edge j, the margin of the basis's row j grows at unit rate, and its other rows stay where they are.
        edges = (self.Z @ np.linalg.pinv(self.Z[bases])).swapaxes(1, 2)
        lengths = np.where(np.abs(edges) > _LEAST_PIVOT, (self.target - margins) / edges, np.inf)
        entering = np.argsort(np.abs(lengths), axis=2)[:, :, :n_entering]  # the first is row j itself
        lengths = np.take_along_axis(lengths, entering, axis=2)
        moved = margins[:, None] + lengths[..., None] * edges[:, :, None]
        loss = (np.log1p(np.exp(-np.abs(moved))) - np.minimum(moved, 0.0)) @ self.weight
        pivots = np.abs(np.take_along_axis(edges, entering, axis=2))
        log_det = np.linalg.slogdet(self.Z[bases])[1][:, None, None] + np.log(pivots)
        new = np.where(np.eye(size, dtype=bool)[:, None], entering[..., None], bases[:, None, None])
        bounds = loss - log_det - self.log_root_curvature[new].sum(axis=3)
        is_basis = np.isfinite(bounds + lengths)
        return np.sort(new[is_basis], axis=1), bounds[is_basis], loss[is_basis]


def _beam_search(bases: _Bases, beam: list[Basis], width: int, extra_loss: float, ceiling: float) -> list[Basis]:
    """Return the bases met whose bound is under `ceiling`, in order of bound + extra_loss * loss."""
    ranks: dict[Basis, float] = {}
    promising: set[Basis] = set()
    expanded: set[Basis] = set()
    best_rank = np.inf
    n_idle = 0
    for _ in range(_MAX_LEVELS):
        expanded.update(beam)
        neighbours, bounds, losses = bases.exchanges(np.array(beam))
        new_ranks = bounds + extra_loss * losses
        kept = np.argsort(new_ranks)[: _KEPT_PER_ROW * width * neighbours.shape[1]]
        ranks.update(zip(map(tuple, neighbours[kept].tolist()), new_ranks[kept].tolist(), strict=True))
        n_promising = len(promising)
        promising.update(map(tuple, neighbours[kept[bounds[kept] < ceiling]].tolist()))
        beam = heapq.nsmallest(width, (basis for basis in ranks if basis not in expanded), key=ranks.__getitem__)
        if not beam:
            break
        n_idle = 0 if len(promising) > n_promising or ranks[beam[0]] < best_rank else n_idle + 1
        best_rank = min(best_rank, ranks[beam[0]])
        if n_idle == _PATIENCE:
            break
    return sorted(promising, key=ranks.__getitem__)


def beam_width(likelihood: PenalisedLikelihood) -> int:
    """Return how many bases a level can expand. It is zero for data too large to search."""
    n_rows, size = likelihood.Z.shape
    return min(_BEAM_PER_PARAMETER * size, _LEVEL_SCORES // (size * _LEAST_ENTERING * n_rows))


def saturated_fits(likelihood: PenalisedLikelihood, seeds: list[Point], ceiling: float, count: int) -> np.ndarray:
    """Return up to `count` saturated fits whose bound on f is under `ceiling`.

    The beams start from the leading basis of each of `seeds`. Data too large for a beam of one basis give no fits.
    """
    size = likelihood.Z.shape[1]
    width = beam_width(likelihood)
    if not width:
        return np.empty((0, size))
    bases = _Bases(likelihood)
    beam = sorted({bases.leading(seed.theta) for seed in seeds[:width]})
    best: set[Basis] = set()
    for extra_loss in _EXTRA_LOSS:
        best.update(_beam_search(bases, beam, width, extra_loss, ceiling)[: count // len(_EXTRA_LOSS)])
    return bases.fits(np.array(sorted(best))) if best else np.empty((0, size))
