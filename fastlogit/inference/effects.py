"""Average marginal effects, with standard errors by the delta method.

A numeric column's effect is the mean derivative of a probability. A level's is the mean change of the probability when
every row is moved from the reference level to that one. Two classes have one probability, and a softmax has them all.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..backends.base import Rows
from ..core import threads
from ..core.families import Family, row_weights
from .estimate import Estimate
from .progress import tracked
from .row_sums import add_chunks, design, is_thin, row_forms
from .summary import MarginalEffects
from .terms import Levels, Terms


class _Sensitivity(NamedTuple):
    """The mean derivatives S of the probabilities in the scores. The slopes w have the effects S @ w.T.

    With w = outer @ inner, `gradients` are those of S @ inner.T, at a fixed `inner`.
    """

    mean: np.ndarray  # (probabilities, n_outputs)
    outer: np.ndarray  # (n_features, depth)
    gradients: np.ndarray  # (probabilities, depth, free outputs, width)


@dataclass
class Effects:
    """The effects of one estimate on its rows."""

    rows: Rows
    family: Family
    estimate: Estimate
    terms: Terms
    is_defined: np.ndarray  # whether each column has finite, unique coefficients
    is_separated: bool = False  # if so, the other columns' coefficients say nothing, and they have no effects
    classes: list[Any] | None = None  # of a softmax
    verbose: bool = False
    n_threads: int = 1

    def compute(self) -> MarginalEffects:
        with threads.team(self.n_threads), np.errstate(all="ignore"):
            columns, effects, errors = self._by_column()
        shown = slice(None) if self.classes else 0
        names = [self.terms.names[j] for j in columns]
        return MarginalEffects(coef=effects[shown], std_err=errors[shown], names=names, classes=self.classes)

    def _by_column(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the columns that have effects, and the effects and their errors, as (probabilities, those columns)."""
        scores = self.rows.matrix.scores(self.estimate.coef, self.rows.targets.offset)
        weight = row_weights(self.rows.targets)
        effects, variances = self._derivatives(scores, weight / weight.sum())
        is_shown = np.ones(len(self.is_defined), np.bool_)
        for levels in self.terms.categorical:
            columns = levels.columns[self.is_defined[levels.columns]]
            effects[:, levels.columns] = variances[:, levels.columns] = np.nan
            reference = None
            if levels.reference is None and len(columns):  # every level has a coefficient, so the first stands in
                reference, columns = columns[0], columns[1:]
                is_shown[reference] = False
            if len(columns):
                effects[:, columns], variances[:, columns] = self._changes(levels, columns, reference, scores, weight)
        if self.is_separated:
            effects[:, ~self.is_defined] = np.nan
        errors = np.where(self.is_defined, np.sqrt(np.maximum(variances, 0.0)), np.nan)
        return np.flatnonzero(is_shown), effects[:, is_shown], errors[:, is_shown]

    def _derivatives(self, scores: np.ndarray, shares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return every column's mean derivative, and its variance.

        The gradient of effect (k, j) is outer[j] @ gradients[k], plus mean[k] in the column's own coefficients. The
        Jacobian that those make is never built, since its product with the variance would take cubic time.
        """
        estimate = self.estimate
        slopes = estimate.coef[:-1]
        measure = self._softmax_sensitivity if self.family.is_shift_invariant else self._binary_sensitivity
        mean, outer, gradients = measure(scores, shares)
        flat = gradients.reshape(*gradients.shape[:2], -1)
        spread = (flat.reshape(-1, flat.shape[2]) @ estimate.variance).reshape(flat.shape)
        shared = np.einsum("jd,kde,je->kj", outer, spread @ flat.swapaxes(1, 2), outer)
        free = mean[:, estimate.outputs]
        crossed = np.einsum("jd,kdmj,km->kj", outer, spread.reshape(gradients.shape)[..., : len(slopes)], free)
        own = np.einsum("km,mnj,kn->kj", free, estimate.blocks.diagonal(axis1=1, axis2=3)[..., : len(slopes)], free)
        return mean @ slopes.T, shared + 2 * crossed + own

    def _binary_sensitivity(self, scores: np.ndarray, shares: np.ndarray) -> _Sensitivity:
        """With f the link's density, S is mean(f), and its gradient is mean(f' * z) for the design's rows z."""
        density, density_slope = self.family.link.density(scores[0])
        gradient = self.estimate.gradients(self.rows.matrix.weighted_sums((density_slope * shares)[None]))
        return _Sensitivity(np.array([[density @ shares]]), self.estimate.coef[:-1], gradient[None, None])

    def _softmax_sensitivity(self, scores: np.ndarray, shares: np.ndarray) -> _Sensitivity:
        """S is the mean of diag(p) - p p'.

        For a row v of `inner`, a row of the data adds g[k] = p[k] * (v[k] - p @ v) to S @ v. The derivative of that in
        the score of class m is (k == m) * g[k] - p[m] * g[k] - p[k] * g[m].
        """
        estimate = self.estimate
        matrix = self.rows.matrix
        slopes = estimate.coef[:-1]
        n_features, n_classes = slopes.shape
        p = self.family.probabilities(scores)
        first, second = np.triu_indices(n_classes)
        # The sum over the rows is the dear part, so `inner` has as few rows as may be.
        outer, inner = (np.eye(n_features), slopes) if n_features < n_classes else (slopes, np.eye(n_classes))
        with_ones = np.vstack([inner, np.ones(n_classes)])  # the probabilities add to 1, so that row gives plain means
        width = estimate.blocks.shape[1]

        def job(rows: slice) -> np.ndarray:
            chunk_p = p[:, rows]
            weights = (chunk_p[first] * chunk_p[second])[:, None] * (with_ones @ (chunk_p * shares[rows]))
            return weights.reshape(-1, chunk_p.shape[1]) @ design(matrix, rows, estimate.centre, estimate.intercept)

        # moments[k, m, d] is the mean of p[k] * p[m] * (with_ones @ p)[d] * z, which is symmetric in k and m.
        moments = np.empty((n_classes, n_classes, len(with_ones), width))
        scratch = len(first) * len(with_ones) + (0 if is_thin(matrix) else width)
        sums = add_chunks(len(shares), scratch, job).reshape(len(first), -1, width)
        moments[first, second] = moments[second, first] = sums
        # cross[k, m, d] is the mean of p[m] * g[k] * z for row d of `inner`.
        cross = inner.T[:, None, :, None] * moments[:, :, -1:] - moments[:, :, :-1]
        gradients = -cross - cross.swapaxes(0, 1)
        gradients[np.diag_indices(n_classes)] += cross.sum(axis=1)
        mean = np.diag(p @ shares) - (p * shares) @ p.T
        return _Sensitivity(mean, outer, gradients[:, estimate.outputs].swapaxes(1, 2))

    def _changes(
        self, levels: Levels, columns: np.ndarray, reference: int | None, scores: np.ndarray, weight: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean changes from the level `reference` to each of the levels `columns`, and their variances."""
        estimate = self.estimate
        # One pass finds what each row's own level adds to its scores, and whether that is undefined.
        own = np.zeros((len(estimate.coef), len(scores) + 1))
        own[levels.columns] = np.column_stack([estimate.coef[levels.columns], ~self.is_defined[levels.columns]])
        *added, is_undefined = self.rows.matrix.scores(own)
        rest = scores - added
        shares = np.where(is_undefined, 0.0, weight)
        shares /= shares.sum()

        def at_level(column: int | None) -> tuple[np.ndarray, np.ndarray]:
            """Return the mean probabilities if every row had this level, and their gradients."""
            p, slopes = self._response(rest if column is None else rest + estimate.coef[column, :, None])
            sums = self.rows.matrix.weighted_sums((slopes * shares).reshape(-1, len(shares)))
            sums[levels.columns] = 0.0
            if column is not None:
                sums[column] = sums[-1]
            return p @ shares, estimate.gradients(sums).reshape(len(p), -1)

        base, base_gradient = at_level(reference)
        changes = np.empty((len(columns), len(base)))
        gradients = np.empty((len(columns), *base_gradient.shape))
        for at in tracked(range(len(columns)), "marginal effects", self.verbose):
            mean, gradient = at_level(columns[at])
            changes[at] = mean - base
            gradients[at] = gradient - base_gradient
        variances = row_forms(gradients.reshape(changes.size, -1), estimate.variance)
        return changes.T, variances.reshape(changes.shape).T

    def _response(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows' probabilities, and their derivatives, shaped (probabilities, free outputs, n_rows)."""
        if self.family.is_shift_invariant:
            p = self.family.probabilities(scores)
            outputs = self.estimate.outputs
            return p, p[:, None] * (np.eye(len(p))[:, outputs, None] - p[outputs])
        positive = self.family.link.terms(scores[0], np.ones(scores.shape[1], np.int32))
        p = np.exp(-positive.loss)
        return p[None], (-positive.slope * p)[None, None]
