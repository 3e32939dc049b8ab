"""The problem that a summary reports: its terms, its reference levels and class, and the rows that separation leaves.

A fit holds the first level of an unpenalised categorical column at zero. If separation decides that level's rows, every
other level is infinitely far from it. So a summary takes the first level that is not decided, as Stata does, and
likewise the first such class.
"""

from typing import Any

import numpy as np

from ..backends.base import Backend
from ..core.families import row_weights
from ..core.schema import Schema
from ..fitting.driver import Fitter
from ..fitting.levels import find_baseline, kept_columns
from ..inference import decided
from ..inference.analysis import MAX_PARAMETERS, Analysis, Request, Separation
from ..inference.separation import Diagnosis, leading_columns
from ..inference.terms import Levels, Terms, column_names
from ..solvers.problem import Problem
from .reporting import separation_message


class SummaryProblem:
    """Narrows the `problem` of all the columns and rows. `schema` names the columns, if they have names."""

    def __init__(self, fitter: Fitter, problem: Problem, schema: Schema | None) -> None:
        self._fitter = fitter
        self._problem = problem
        self._schema = schema
        self._baseline = find_baseline(fitter.dataset, problem.penalty)
        self._references = dict(self._baseline.references) if self._baseline else {}
        self._occurs = self._baseline.occurs if self._baseline else {}
        n_terms = len(self.columns) + 1
        if (size := n_terms * problem.shape[1]) > MAX_PARAMETERS:
            raise ValueError(
                f"The covariance of {size:,} coefficients would take {8e-9 * size**2:,.1f} GB of memory, and several "
                f"times that to compute; the limit is {MAX_PARAMETERS:,} coefficients. Drop columns or merge levels."
            )

    @property
    def columns(self) -> np.ndarray:
        """The places in `coef_` of the summary's columns."""
        return kept_columns(self._fitter.dataset, self._occurs, self._references.values())

    def _decided(self, coef: np.ndarray) -> decided.Decided | None:
        """Return what the unpenalised columns decide, or None if nothing. Raise if they decide every row."""
        data = self._problem.data
        penalty = self._problem.penalty
        columns = np.intersect1d(penalty.unpenalised_features, kept_columns(self._fitter.dataset, self._occurs))
        if not len(columns):
            return None
        rows = np.append(columns, -1)
        own = data if len(rows) == len(coef) else data.restrict(columns)
        live, stages = decided.find(own, penalty.has_free_intercept, coef[rows] if penalty.is_absent else None)
        if not live.any():
            found = Diagnosis("complete", columns[leading_columns(own, coef[rows])])
            cause = separation_message(found, data.family, self._schema, not penalty.is_absent)
            raise ValueError(f"There are no standard errors because of {cause}")
        directions = np.zeros((len(stages), *coef.shape))
        for direction, stage in zip(directions, stages, strict=True):
            direction[rows] = stage
        return decided.Decided(live, list(directions)) if stages else None

    def _choose_references(self, data: Backend, live: np.ndarray) -> int:
        """Take the first level of each column that has the most classes left. Return the first class that is left."""
        assert data.local is not None
        matrix, targets = data.local
        is_left = (np.arange(len(live))[:, None] == targets.y) & live.any(axis=0)
        n_classes = np.count_nonzero(matrix.weighted_sums(is_left.astype(np.float64)), axis=1)
        for column in self._references:
            assert self._schema is not None
            run = self._schema.run(column)
            self._references[column] = run.start + int(n_classes[run].argmax())
        return int(is_left.any(axis=1).argmax())

    def _rebased(self, coef: np.ndarray) -> np.ndarray:
        """Return the coefficients with the same scores in which the reference levels are zero, for `columns` alone."""
        if self._baseline is None or self._schema is None:
            return coef
        # The intercept takes up what a column's levels lose. Without one, the column that has no reference does.
        constant: Any = -1
        if unreferenced := self._occurs.keys() - self._references.keys():
            constant = self._schema.run(*unreferenced)
        coef = coef.copy()
        for column, reference in self._references.items():
            shift = coef[reference].copy()
            coef[self._schema.run(column)] -= shift
            coef[constant] += shift
        return coef[np.append(self.columns, -1)]

    def _terms(self) -> Terms:
        schema = self._schema
        names = column_names(schema, self._fitter.dataset.n_features)
        if schema is None:
            return Terms(names)
        columns = self.columns
        categorical = []
        for column in schema.categorical:
            places = np.arange(*np.searchsorted(columns, schema.starts[column : column + 2]))
            reference = names[self._references[column]] if column in self._references else None
            categorical.append(Levels(schema.column_name(column), places, reference))
        return Terms([names[j] for j in columns.tolist()], tuple(categorical))

    def analysis(self, coef: np.ndarray, request: Request, may_separate: bool) -> tuple[Analysis, np.ndarray]:
        """Return the analysis of the fit `coef`, and that fit as the analysis's coefficients."""
        dataset = self._fitter.dataset
        problem = self._problem
        data = problem.data
        reference = self._fitter.spec.checked_reference(dataset)
        found = self._decided(coef) if may_separate else None
        if found:
            first_left = self._choose_references(data, found.live)
            if reference is None and data.family.is_shift_invariant:
                reference = first_left
            problem = Problem(decided.limit(data, found.live), problem.penalty)
        if self._baseline:
            problem = problem.restrict(self.columns)
        separation = None
        if found:
            assert data.local is not None
            stages = [self._rebased(stage) for stage in found.stages]
            if data.family.is_shift_invariant:
                stages = [stage - stage[:, [reference or 0]] for stage in stages]
            weight = row_weights(data.local.targets)
            n_rivals = found.live.sum(axis=0)
            separation = Separation(
                signs=decided.signs_of_growth(stages, problem.data.stats.typical_size),
                decided=weight * (n_rivals == 0),
                partly_decided=weight * ((n_rivals > 0) & (n_rivals < len(found.live) - 1)),
            )
        return Analysis(problem, dataset, reference or 0, self._terms(), request, separation), self._rebased(coef)
