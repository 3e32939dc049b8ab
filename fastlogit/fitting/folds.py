"""The paths of every training fold of a search."""

import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..backends.base import Backend
from ..core import threads, tuning
from ..core.alerts import warn
from ..core.families import row_weights
from ..data.dataset import require_memory
from ..inference.separation import Diagnosis
from ..solvers.steps import Result
from .driver import Fit, Fitter
from .path import follow_path
from .spec import Strength


class FoldPaths(NamedTuple):
    coefs: np.ndarray  # (folds, L1 ratios, strengths, outputs, features + any intercept)
    n_iter: np.ndarray  # (folds, L1 ratios, strengths)
    flawed: Fit | None  # one that did not converge or has something to report, if there is any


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


def _one_class_path(fitter: Fitter, n_fits: int) -> Iterator[Fit]:
    """The intercept alone fits rows of one class, as closely as one likes."""
    strength = Strength(1.0, 0.0)
    problem = fitter.problem(strength)
    result = Result(problem.null(), 0.0, 0.0, 0, "converged")
    return iter([fitter.unpack(strength, problem, result, Diagnosis())] * n_fits)


def fit_folds(
    fitter: Fitter,
    trains: Sequence[np.ndarray],
    l1_ratios: np.ndarray,
    alphas: np.ndarray,
    tick: Callable[[], Any],
) -> FoldPaths:
    """Fit each set of rows in `trains` at every L1 ratio and strength. Call `tick` after each fit."""
    dataset = fitter.dataset
    data = dataset.backend
    sizes = data.sizes
    n_features = dataset.n_features
    shape = (len(trains), len(l1_ratios), len(alphas))
    stored = (*shape, n_features + fitter.spec.fit_intercept, sizes.n_outputs)
    require_memory(
        np.dtype(dataset.dtype).itemsize * np.prod(stored, dtype=np.float64),
        f"coefs_paths_ holds {np.prod(shape):,} fits of {n_features * sizes.n_outputs:,} coefficients. "
        "Use a smaller grid.",
    )
    coefs = np.empty(stored, dataset.dtype).swapaxes(3, 4)
    n_iter = np.empty(shape, np.int32)
    flawed: dict[int, Fit] = {}
    unrounded: dict[tuple[int, int, int], np.ndarray] = {}  # the fits that float32 cannot hold
    present = [_present_classes(fitter, data, train, fold) for fold, train in enumerate(trains)]
    order = np.argsort(-alphas, kind="stable")
    # With many rows for each coefficient, one fold's path predicts the next one's.
    is_tall = sizes.n_rows > tuning.GUIDE_ROWS_PER_COEFFICIENT * sizes.n_coefficients
    guides: list[list[np.ndarray]] = [[] for _ in l1_ratios]
    abandoned = threading.Event()

    def fit_fold(fold: int) -> None:
        own = fitter.on(data.fold(trains[fold]))
        for r, l1_ratio in enumerate(l1_ratios):
            if present[fold].sum() == 1 and fitter.spec.fit_intercept:
                path = _one_class_path(own, len(order))
            else:
                path = follow_path(own, alphas[order].tolist(), l1_ratio, guides[r] if present[fold].all() else ())
            solved = []
            for a, fit in zip(order, path, strict=True):
                if abandoned.is_set():
                    return
                if not fit.converged or (fit.diagnosis.is_partial and fold not in flawed):
                    flawed[fold] = fit
                coefs[fold, r, a, :, :n_features] = fit.coef
                coefs[fold, r, a, :, n_features:] = fit.intercept[:, None]
                if fit.coef.itemsize > coefs.itemsize:
                    unrounded[fold, r, a] = np.column_stack([fit.coef, fit.intercept])[:, : coefs.shape[-1]]
                n_iter[fold, r, a] = fit.n_iter
                if is_tall:
                    solved.append(fit.result.coef)
                tick()
            if present[fold].all():
                guides[r] = solved

    def fit_beside_others(fold: int) -> None:
        try:
            with np.errstate(all="ignore"):
                fit_fold(fold)
        except BaseException:
            abandoned.set()
            raise

    # Wide sparse fits gain little from threads, so whole folds share them better. A lone last fold gets them all.
    n_folds = len(trains)
    n_threads = threads.count()
    n_side_by_side = 0
    is_wide = sizes.is_sparse and not is_tall and sizes.pass_work > tuning.FOLD_MIN_PASS_WORK
    if is_wide and n_threads <= tuning.FOLD_MAX_THREADS_EACH * n_folds:
        n_side_by_side = n_folds - 1 if n_folds % n_threads == 1 else n_folds
    threads.each(fit_beside_others, range(n_side_by_side))
    for fold in range(n_side_by_side, n_folds):
        fit_fold(fold)
    if unrounded:
        coefs = coefs.astype(np.float64)
    for at, exact in unrounded.items():
        coefs[at] = exact
    worst = min((flawed[fold] for fold in sorted(flawed)), key=lambda fit: fit.converged, default=None)
    return FoldPaths(coefs, n_iter, worst)
