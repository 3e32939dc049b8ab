"""The paths of every training fold of a search."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..backends.base import Backend
from ..core import threads, tuning
from ..core.alerts import warn
from ..core.families import row_weights
from ..inference.separation import Diagnosis
from ..solvers import active_set
from ..solvers.steps import Result
from .archive import Archive
from .batches import Job, batches_for
from .driver import Fit, Fits, Fitter
from .path import follow_path, follow_singly
from .spec import Strength


class FoldPaths(NamedTuple):
    n_iter: np.ndarray  # (folds, L1 ratios, strengths)
    flawed: Fit | None  # one that did not converge or has something to report, if there is any


class _Fold(NamedTuple):
    rows: np.ndarray  # to train on
    present: np.ndarray  # the mask of the classes that have weight there


def _present_classes(fitter: Fitter, data: Backend, train: np.ndarray, fold: int) -> np.ndarray:
    """Return the mask of the classes that have weight in a training fold, and warn of the others."""
    assert data.local is not None
    targets = data.local.targets
    is_present = np.bincount(targets.y[train], row_weights(targets)[train], data.family.n_classes) > 0
    if not is_present.any():
        raise ValueError(f"Training fold {fold} has no rows with weight.")
    if missing := fitter.dataset.classes[~is_present & (data.class_weights > 0)].tolist():
        warn(f"Classes {missing} are missing from training fold {fold}: they are too rare for this cv.")
    return is_present


def _one_class_fit(fitter: Fitter) -> Fit:
    """The intercept alone fits rows of one class, as closely as one likes."""
    strength = Strength(1.0, 0.0)
    problem = fitter.problem(strength)
    return fitter.unpack(strength, problem, Result(problem.null(), 0.0, 0.0, 0, "converged"), Diagnosis())


class _Paths:
    """The folds' paths at one L1 ratio. Strengths are numbered from the strongest, and `store` takes a fold's fits."""

    def __init__(
        self,
        fitter: Fitter,
        folds: Sequence[_Fold],
        alphas: np.ndarray,
        l1_ratio: float,
        store: Callable[[int, Fits], None],
    ) -> None:
        self._fitter = fitter
        self._folds = folds
        self._alphas = alphas
        self._l1_ratio = l1_ratio
        self._store = store
        self._sizes = fitter.dataset.backend.sizes
        # With many rows for each coefficient, one fold's path predicts the next one's.
        self._is_tall = self._sizes.n_rows > tuning.GUIDE_ROWS_PER_COEFFICIENT * self._sizes.n_coefficients
        self._guide: dict[int, np.ndarray] = {}
        # For each fold whose other fits were made in batches: the numbers that are left, each with any start.
        self._left: dict[int, dict[int, np.ndarray | None]] = {}

    def fit(self) -> None:
        if not self._l1_ratio and self._alphas.all():
            self._fit_batches()
        n_folds = len(self._folds)
        n_threads = threads.count()
        is_wide = self._sizes.is_sparse and not self._is_tall  # such fits gain little from threads
        is_small = self._sizes.pass_work < tuning.FOLD_MAX_SMALL_PASS_WORK  # and these may run on one, compiled
        n_side_by_side = 0
        if (is_wide or is_small) and n_threads <= tuning.FOLD_MAX_THREADS_EACH * n_folds:
            n_side_by_side = (
                n_folds - 1 if n_folds % n_threads == 1 else n_folds
            )  # a lone last fold gets all the threads
        threads.each(partial(self._fit_fold, is_alone=False), range(n_side_by_side))
        for fold in range(n_side_by_side, n_folds):
            self._fit_fold(fold, is_alone=True)

    def _fit_batches(self) -> None:
        """Make the fits of all folds and strengths that dual epochs can make together.

        A compiled path is quicker still, where it suits.
        """
        fitter = self._fitter
        if active_set.suits(fitter.problem(Strength(1.0, 0.0)), self._alphas, fitter.spec.settings):
            return
        dataset = fitter.dataset
        folds = [number for number, fold in enumerate(self._folds) if fold.present.all()]
        if (batches := batches_for(fitter, len(folds) * len(self._alphas))) is None:
            return
        datasets = {
            fold: replace(dataset, backend=dataset.backend.reweighted(self._folds[fold].rows)) for fold in folds
        }
        places = [(fold, at) for at in reversed(range(len(self._alphas))) for fold in folds]  # the slowest first
        self._left = {fold: {} for fold in folds}

        def deliver(fits: Fits) -> None:
            for own, (fold, at) in enumerate(places[fits.numbers]):
                self._store(fold, fits.one(own, number=at))

        def fit_some(numbers: range) -> None:
            jobs = [Job(number, datasets[places[number][0]], self._alphas[places[number][1]]) for number in numbers]
            for job, start in batches.fit(jobs, deliver):
                fold, at = places[job.number]
                self._left[fold][at] = start

        threads.each(fit_some, batches.split())

    def _fit_fold(self, number: int, is_alone: bool) -> None:
        """Fit what is left of one path. Unless it `is_alone`, others run beside it, and so cannot guide it."""
        if self._left.get(number) == {}:
            return
        fold = self._folds[number]
        fitter = self._fitter.on(self._fitter.dataset.backend.fold(fold.rows))
        is_guided = self._is_tall and is_alone and fold.present.all()
        guide = self._guide if is_guided else None
        solved: dict[int, np.ndarray] = {}

        def deliver(fits: Fits) -> None:
            self._store(number, fits)
            if is_guided and fits.single:
                solved[fits.numbers.start] = fits.single.result.coef

        if fold.present.sum() == 1 and fitter.spec.fit_intercept:
            fit = _one_class_fit(fitter)
            for at in range(len(self._alphas)):
                deliver(Fits.of(at, fit))
        elif number in self._left:
            follow_singly(fitter, self._alphas, dict(sorted(self._left.pop(number).items())), 0.0, deliver, guide)
        else:
            follow_path(fitter, self._alphas, self._l1_ratio, deliver, guide)
        if is_guided:
            self._guide = solved


def fit_folds(
    fitter: Fitter,
    trains: Sequence[np.ndarray],
    l1_ratios: np.ndarray,
    alphas: np.ndarray,
    archive: Archive,
    tick: Callable[[int], Any],
) -> FoldPaths:
    """Fit each set of rows in `trains` at every L1 ratio and strength, into `archive`. Tell `tick` as fits finish."""
    data = fitter.dataset.backend
    folds = [_Fold(train, _present_classes(fitter, data, train, number)) for number, train in enumerate(trains)]
    order = np.argsort(-alphas, kind="stable")
    n_iter = np.empty((len(trains), len(l1_ratios), len(alphas)), np.int32)
    flawed: dict[int, Fit] = {}

    def store(ratio: int, fold: int, fits: Fits) -> None:
        fit = fits.single
        if fit and (not fit.converged or (fit.diagnosis.is_partial and fold not in flawed)):
            flawed[fold] = fit
        archive.add(fold, ratio, order[fits.numbers], fits)
        n_iter[fold, ratio, order[fits.numbers]] = fits.n_iter
        tick(len(fits.coefs))

    for ratio, l1_ratio in enumerate(l1_ratios.tolist()):
        _Paths(fitter, folds, alphas[order], l1_ratio, partial(store, ratio)).fit()
    worst = min((flawed[fold] for fold in sorted(flawed)), key=lambda fit: fit.converged, default=None)
    return FoldPaths(n_iter, worst)
