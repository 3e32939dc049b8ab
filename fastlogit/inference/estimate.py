"""An estimate with its variance, and the errors of what follows from it: terms, scores and probabilities."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit, logsumexp

from ..core.links import Link
from ..core.matrix import Matrix
from .row_sums import design, row_forms

_CHUNK_ENTRIES = 2**18
_UNMOVED = 1e-5  # of its terms' sizes: a score that a null vector moves by less has only their rounding error


class Estimate(NamedTuple):
    """The parameters are those of an `information.Space`: of centred columns, output by output, intercept last.

    A pickled summary holds these fields as a dict, so their names are part of that format.
    """

    coef: np.ndarray  # (n_features + 1, n_outputs), of the uncentred columns. It is finite even under separation.
    centre: np.ndarray
    intercept: bool
    outputs: np.ndarray  # those that are not a softmax's reference
    variance: np.ndarray  # of the parameters; a generalised inverse if they are not all identified
    null: np.ndarray  # (n_parameters, n_directions): the directions on which the data has no information

    @property
    def blocks(self) -> np.ndarray:
        """The variance, shaped (outputs, width, outputs, width)."""
        shape = (len(self.outputs), len(self.centre) + self.intercept)
        return self.variance.reshape(shape + shape)

    def _as_terms(self, parameters: np.ndarray) -> np.ndarray:
        """Turn the last axis, of one output's parameters, into its terms: the uncentred intercept, then the rest."""
        slopes = parameters[..., :-1]
        return np.concatenate([parameters[..., -1:] - slopes @ self.centre[:, None], slopes], axis=-1)

    def in_table_order(self, coef: np.ndarray) -> np.ndarray:
        """Turn (n_features + 1, n_outputs, ...) into (free outputs, terms, ...), with any intercept first."""
        terms = np.concatenate([coef[-1:], coef[:-1]]) if self.intercept else coef[:-1]
        return terms.swapaxes(0, 1).take(self.outputs, axis=0)

    def covariance(self) -> np.ndarray:
        """Return the covariance of the terms."""
        blocks = self.blocks
        if self.intercept:
            blocks = self._as_terms(self._as_terms(blocks).transpose(2, 3, 0, 1))
        covariance = blocks.reshape(self.variance.shape)
        return (covariance + covariance.T) / 2

    def std_err(self) -> np.ndarray:
        """Return the root of the diagonal of `covariance`, shaped (outputs, terms)."""
        blocks = self.blocks
        variances = self.variance.diagonal().reshape(blocks.shape[:2])
        if not self.intercept:
            return np.sqrt(variances)
        uncentring = np.concatenate([-self.centre, [1.0]])
        of_intercepts = [[uncentring @ blocks[k, :, k] @ uncentring] for k in range(len(blocks))]
        return np.sqrt(np.concatenate([of_intercepts, variances[:, :-1]], axis=1))

    def gradients(self, sums: np.ndarray) -> np.ndarray:
        """Turn sums of the rows [x, 1], shaped (n_features + 1, n_sums), into rows of sums of the centred design."""
        centred = sums.T.copy()
        centred[:, :-1] -= np.outer(sums[-1], self.centre)
        return centred[:, : len(self.centre) + self.intercept]

    def _score_covariances(self, matrix: Matrix, rows: slice) -> np.ndarray:
        """Return the covariance of each row's scores, as (n_outputs, n_outputs, rows): NaN if one is unidentified."""
        Z = design(matrix, rows, self.centre, self.intercept)
        blocks = self.blocks
        out = np.zeros((self.coef.shape[1], self.coef.shape[1], Z.shape[0]))
        for a, b in zip(*np.triu_indices(len(blocks)), strict=True):
            first, second = self.outputs[[a, b]]
            out[first, second] = out[second, first] = row_forms(Z, blocks[a, :, b])
        for null in np.split(self.null, len(blocks)):
            out[..., (np.abs(Z @ null) > _UNMOVED * (abs(Z) @ np.abs(null))).any(axis=1)] = np.nan
        return out

    def probability_intervals(self, matrix: Matrix, scores: np.ndarray, link: Link, z: float) -> np.ndarray:
        """Return intervals of `z` standard errors for the probabilities at `scores`, shaped (n_rows, n_classes, 2).

        They are taken on the scale of the scores, or of a softmax's log odds of each class, and so lie within (0, 1).
        """
        n_outputs, n_rows = scores.shape
        out = np.empty((n_rows, max(n_outputs, 2), 2))
        row_entries = matrix.n_entries // n_rows + n_outputs**2 + self.null.shape[1]
        height = max(_CHUNK_ENTRIES // row_entries, 1)
        for start in range(0, n_rows, height):
            rows = slice(start, start + height)
            covariances = self._score_covariances(matrix, rows)
            if n_outputs > 1:
                out[rows] = _softmax_intervals(scores[:, rows], covariances, z)
            else:
                out[rows] = _binary_intervals(scores[0, rows], covariances[0, 0], link, z)
        return out


def _binary_intervals(scores: np.ndarray, variances: np.ndarray, link: Link, z: float) -> np.ndarray:
    reach = z * np.sqrt(np.maximum(variances, 0.0))
    at_lower, at_upper = (link.tails(scores + sign * np.nan_to_num(reach), False) for sign in (-1, 1))
    intervals = np.sort(np.stack([at_lower, at_upper], axis=-1))
    intervals[np.isnan(reach)] = np.nan
    return intervals


def _softmax_intervals(scores: np.ndarray, covariances: np.ndarray, z: float) -> np.ndarray:
    """The log odds of class k are its score less the logsumexp of the others. The delta method gives their error."""
    intervals = np.empty((scores.shape[1], len(scores), 2))
    for k, own in enumerate(scores):
        others = scores.copy()
        others[k] = -np.inf
        total = logsumexp(others, axis=0)
        gradient = -np.exp(others - total)
        gradient[k] = 1.0
        reach = z * np.sqrt(np.maximum(np.einsum("ai,abi,bi->i", gradient, covariances, gradient), 0.0))
        intervals[:, k] = expit((own - total)[:, None] + np.outer(reach, (-1, 1)))
    return intervals
