"""The paths of every training fold of a search."""

import math
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, cast

import numpy as np

from ..backends.memory import Memory
from ..core import threads
from ..data.dataset import Dataset
from ..solvers.newton import Result, Settings
from ..solvers.path import follow
from ..solvers.penalty import Penalty
from ..solvers.problem import Problem
from .reporting import refuse_overflow


class FoldPaths:
    """Fits every fold at every L1 share and strength. `penalty(ratio, alpha)` gives each penalty."""

    def __init__(
        self,
        dataset: Dataset,
        trains: list[np.ndarray],
        ratios: np.ndarray,
        alphas: np.ndarray,
        penalty: Callable[[float, float], Penalty],
        settings: Settings,
    ) -> None:
        self.dataset, self.data, self.trains = dataset, cast(Memory, dataset.backend), trains
        self.ratios, self.alphas, self.penalty, self.settings = ratios, alphas, penalty, settings
        self.fit_intercept = penalty(0.0, 1.0).fit_intercept
        shape = (len(trains), len(ratios), len(alphas))
        stored = (*shape, dataset.n_features + self.fit_intercept, self.data.n_outputs)
        self.coefs, self.n_iter = np.empty(stored, dataset.dtype).swapaxes(3, 4), np.empty(shape, np.int32)
        self.failure: Result | None = None
        # With many rows for each coefficient, one fold's path predicts the next one's.
        self._is_tall = self.data.n_rows > 10 * (self.data.n_features + 1) * self.data.n_outputs
        self._guides: list[list[np.ndarray]] = [[] for _ in ratios]
        self._abandoned = False

    def run(self, tick: Callable[[], Any]) -> None:
        """Fill `coefs` and `n_iter`, calling `tick` after each fit."""
        n_folds, n_threads, n_side_by_side = len(self.trains), threads.count(), 0
        # Wide sparse fits gain little from threads, so whole folds share them better.
        if self.data.is_sparse and not self._is_tall and self.data.pass_work > 1e6 and n_threads <= 4 * n_folds:
            n_side_by_side = n_folds - (n_folds % n_threads == 1)
        try:
            threads.each(partial(self._fit_fold, tick), range(n_side_by_side))
        except BaseException:
            self._abandoned = True
            raise
        for fold in range(n_side_by_side, n_folds):
            self._fit_fold(tick, fold)

    def _fit_fold(self, tick: Callable[[], Any], fold: int) -> None:
        rows, width = self.data.fold(self.trains[fold]), self.dataset.n_features
        order = np.argsort(-self.alphas, kind="stable")
        with np.errstate(all="ignore"):
            for r, ratio in enumerate(self.ratios):
                guide, self._guides[r] = self._guides[r], []
                for a, result in zip(order, self._follow(rows, fold, ratio, self.alphas[order], guide), strict=True):
                    if self._abandoned:
                        return
                    refuse_overflow(result, self.dataset)
                    if result.stop != "converged":
                        self.failure = result
                    coef, intercept = self.dataset.unpack(result.coef, self.fit_intercept)
                    self.coefs[fold, r, a, :, :width], self.coefs[fold, r, a, :, width:] = coef, intercept[:, None]
                    self.n_iter[fold, r, a] = min(max(math.ceil(result.n_iter), 1), self.settings.max_iter)
                    if self._is_tall:
                        self._guides[r].append(result.coef)
                    tick()

    def _follow(self, rows: Memory, fold: int, ratio: float, alphas: np.ndarray, guide: Any) -> Iterator[Result]:
        penalties, present = partial(self.penalty, ratio), rows.class_weights() > 0
        if not present.any():
            raise ValueError(f"Training fold {fold} has no rows with weight.")
        if missing := self.dataset.classes[~present & (self.data.class_weights() > 0)].tolist():
            message = f"Classes {missing} are missing from training fold {fold}: they are too rare for this cv."
            warnings.warn(message, UserWarning, stacklevel=5)
        if present.sum() == 1 and self.fit_intercept:  # the intercept alone fits such a fold
            return iter([Result(Problem(rows, penalties(1.0)).null(), 0.0, 0.0, 0, "converged")] * len(alphas))
        return follow(rows, penalties, alphas.tolist(), self.settings, guide if present.all() else None)
