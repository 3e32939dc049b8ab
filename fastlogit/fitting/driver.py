"""The one driver: start, solve, diagnose and unpack.

`fit`, blocks, Dask, grouped data, paths and searches all use it.
"""

import math
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from ..backends.base import Backend
from ..core.alerts import warn_of_convergence
from ..core.matrix import NO_VALUES
from ..data.dataset import Dataset
from ..inference.separation import Diagnosis, diagnose
from ..solvers.linesearch import ROUNDING
from ..solvers.penalty import Penalty, elastic_net
from ..solvers.problem import Problem
from ..solvers.solve import solve
from ..solvers.steps import Result, Settings, Stop
from .levels import Baseline, find_baseline
from .rounding import choose_precision, clip_to_bounds
from .spec import FitSpec, Strength

# Building a penalty and learning its properties is a tenth of a tiny fit, and thousands of those share one.
_remembered_net: Any = lru_cache(maxsize=8)(elastic_net)
_REMEMBERED_FEATURES = 4096


class Fit(NamedTuple):
    coef: np.ndarray  # as `coef_`
    intercept: np.ndarray
    result: Result  # the solver's, on the back end's columns and weights
    diagnosis: Diagnosis  # with the user's column numbers
    n_iter: int
    strength: Strength
    is_unpenalised: bool  # and unbounded
    occurs: dict[int, np.ndarray] | None = None  # as in `Baseline`

    @property
    def converged(self) -> bool:
        return self.result.stop == "converged" and not self.diagnosis.separation

    @property
    def strategy(self) -> str:
        return " > ".join(self.result.route)

    def without_coefficients(self) -> "Fit":
        """Return what a warning needs of this fit."""
        return self._replace(coef=NO_VALUES, result=self.result._replace(coef=NO_VALUES, diagonal=None))


class Fits(NamedTuple):
    """Consecutive fits of a job that has many, in the user's terms."""

    numbers: slice  # their places in the job
    columns: np.ndarray | slice  # the other features' coefficients are zero
    coefs: np.ndarray  # (fits, outputs, columns)
    intercepts: np.ndarray  # (fits, outputs)
    n_iter: Any  # for each, or one number for all
    strategy: str
    single: Fit | None = None  # if it was made alone. Fits made together have converged, with nothing to report.

    @classmethod
    def of(cls, number: int, fit: Fit) -> "Fits":
        return cls(
            slice(number, number + 1), slice(None), fit.coef[None], fit.intercept[None], fit.n_iter, fit.strategy, fit
        )

    def one(self, at: int, number: int) -> "Fits":
        """Return one of some fits that were made together, under another number."""
        own = slice(at, at + 1)
        return self._replace(numbers=slice(number, number + 1), coefs=self.coefs[own], intercepts=self.intercepts[own])

    @property
    def converged(self) -> bool:
        return self.single is None or self.single.converged


class Fitter:
    """Fits one specification to one dataset, at any strength of the penalty."""

    def __init__(self, spec: FitSpec, dataset: Dataset) -> None:
        self.spec = spec = spec.by_coefficient(dataset.schema)
        self.dataset = dataset
        if spec.intercept_scaling is not None and len(dataset.classes) > 2:
            raise ValueError(
                "The 'liblinear' solver does not support multiclass classification (n_classes >= 3). "
                "Use solver='auto', or wrap the estimator in a OneVsRestClassifier."
            )
        self._bounds = spec.checked_bounds(dataset.coef_shape)
        self._reference = spec.checked_reference(dataset)
        self._factor = spec.checked_factor(dataset.n_features)
        # Whether an optimum exists depends only on which directions are unpenalised: all, or those with a zero factor.
        self._diagnoses: dict[bool, Diagnosis] = {}  # by whether alpha > 0
        self._narrowed: dict[bool, tuple[Baseline, Fitter] | None] = {}  # likewise

    def on(self, backend: Backend) -> "Fitter":
        """Return the fitter of other rows with the same columns, such as a fold."""
        return Fitter(self.spec, replace(self.dataset, backend=backend))

    def penalty(self, strength: Strength) -> Penalty:
        """Return the penalty on the back end's columns, in the units of its weights."""
        spec = self.spec
        dataset = self.dataset
        # With no penalty and no bounds, a softmax with no reference class is the same model, better conditioned.
        pinned = self._reference if strength.alpha or self._bounds else None
        bounds = None
        if self._bounds is not None:
            intercepts = np.full(len(self._bounds[0]), np.inf)
            lower = np.vstack([dataset.keep(self._bounds[0].T), -intercepts]).copy(order="C")
            upper = np.vstack([dataset.keep(self._bounds[1].T), intercepts]).copy(order="C")
            if pinned is not None:
                lower[:, pinned] = upper[:, pinned] = 0.0
            bounds = (lower, upper)
        is_remembered = self._factor is None and bounds is None and dataset.n_kept <= _REMEMBERED_FEATURES
        return (_remembered_net if is_remembered else elastic_net)(
            dataset.n_kept,
            strength.alpha / dataset.weight_scale,
            strength.l1_ratio,
            1.0 if self._factor is None else dataset.keep(self._factor),
            spec.intercept_scaling if spec.fit_intercept else None,
            fit_intercept=spec.fit_intercept,
            bounds=bounds,
            pinned=pinned,
        )

    def problem(self, strength: Strength) -> Problem:
        return Problem(self.dataset.backend, self.penalty(strength))

    def minimise(self, problem: Problem, start: np.ndarray | None, settings: Settings) -> Result:
        """Solve, or raise an error that names why the objective is not finite."""
        result = solve(problem, start, settings)
        if result.stop == "overflow":
            if result.value == math.inf and not problem.family.link.is_compiled:
                raise ValueError(
                    "Some rows start with probability zero under this link; check its support and the offset."
                )
            self.dataset.refuse_values()
        return result

    def fit(self, strength: Strength, start: np.ndarray | None = None, settings: Settings | None = None) -> Fit:
        """Fit from the solvers' coefficients `start`, if given. `settings` replace those of the specification."""
        settings = settings or self.spec.settings
        if narrowed := self.narrowed(strength):
            return self._fit_narrowed(*narrowed, strength, start, settings)
        problem = self.problem(strength)
        if self.spec.firth:
            return self.unpack(strength, problem, *self._fit_firth(problem, start, settings))
        result = self.minimise(problem, start, settings)
        diagnosis = self._diagnose(problem, result, is_penalised=strength.alpha > 0)
        if result.stop == "vanished" and not diagnosis.separation:  # offsets or uneven weights made the loss small
            left = replace(settings, max_iter=settings.max_iter - result.n_iter, stops_if_vanished=False)
            result = self.minimise(problem, result.coef, left).after(result.n_iter, *result.route)
        return self.unpack(strength, problem, result, diagnosis)

    def narrowed(self, strength: Strength) -> "tuple[Baseline, Fitter] | None":
        """Return the levels that a fit leaves at zero and the fitter of the other coefficients, if there are any."""
        if self.dataset.schema is None or not self.dataset.schema.categorical:
            return None
        is_penalised = strength.alpha > 0
        if is_penalised not in self._narrowed:
            baseline = find_baseline(self.dataset, self.penalty(strength))
            self._narrowed[is_penalised] = baseline and (baseline, Fitter(self.spec, baseline.dataset))
        return self._narrowed[is_penalised]

    def _fit_narrowed(
        self, baseline: Baseline, fitter: "Fitter", strength: Strength, start: np.ndarray | None, settings: Settings
    ) -> Fit:
        is_kept = np.zeros(self.dataset.n_features + 1, np.bool_)
        is_kept[baseline.dataset.columns] = is_kept[-1] = True
        fit = fitter.fit(strength, None if start is None else start[is_kept], settings)
        fit.coef[:, ~is_kept[:-1]] = 0.0  # whatever their bounds
        packed = np.zeros((len(is_kept), len(fit.intercept)))
        packed[is_kept] = fit.result.coef
        return fit._replace(result=fit.result._replace(coef=packed, diagonal=None), occurs=baseline.occurs)

    def _diagnose(self, problem: Problem, result: Result, is_penalised: bool) -> Diagnosis:
        if result.is_regular:
            return Diagnosis()
        if is_penalised not in self._diagnoses:
            self._diagnoses[is_penalised] = diagnose(problem, result.coef)
        return self._diagnoses[is_penalised]

    def _fit_firth(self, problem: Problem, start: np.ndarray | None, settings: Settings) -> tuple[Result, Diagnosis]:
        from ..inference import firth  # which imports scipy.special, and so is left out of other fits

        data = problem.data
        weight_scale = self.dataset.weight_scale
        has_intercept = self.spec.fit_intercept
        if not data.family.is_canonical or data.family.n_classes > 2:
            raise ValueError("Only binary classification is supported with firth=True, and only link='logit'.")
        if (rows := data.local) is None:
            raise ValueError("firth=True needs the data in memory; it does not work on blocks or Dask collections.")
        if start is None and firth.wants_start(rows.matrix, has_intercept):
            start = solve(self.problem(Strength(1.0, 0.0)), None, Settings()).coef
        found = firth.fit(*rows, weight_scale, has_intercept, start, int(settings.max_iter))
        if found.in_doubt:
            warn_of_convergence(firth.DOUBT)
        data.count_passes(2 * found.n_evaluations)  # one for the information, and one for the leverages
        loss = data.evaluate(found.coef).loss
        gap = found.decrement / (2 * loss * weight_scale)
        stop: Stop = "converged"
        if gap > max(settings.gap, ROUNDING):
            stop = "max_iter" if found.n_steps >= settings.max_iter else "stalled"
        return Result(found.coef, loss, gap, found.n_steps, stop, ("firth",)), Diagnosis(collinear=found.collinear)

    def unpack_many(
        self, first: int, columns: np.ndarray | None, coefs: np.ndarray, n_iter: Any, route: tuple[str, ...]
    ) -> Fits:
        """Return fits that the finish has accepted as they will be stored. They have no bounds or reference class.

        `coefs` is shaped (fits, outputs, columns + 1), for some of the back end's `columns`, or for all.
        """
        dataset = self.dataset
        own = dataset.columns if columns is None else dataset.original(columns)
        coefs = coefs.astype(dataset.dtype, copy=False)
        numbers = slice(first, first + len(coefs))
        reported = np.clip(np.ceil(n_iter), 1, self.spec.settings.max_iter)
        kept = slice(None) if own is None else own
        return Fits(numbers, kept, coefs[:, :, :-1], coefs[:, :, -1], reported, " > ".join(route))

    def unpack(self, strength: Strength, problem: Problem, result: Result, diagnosis: Diagnosis) -> Fit:
        """Turn a solver's result into the user's terms."""
        dataset = self.dataset
        packed = result.coef
        if self._reference is not None:
            packed = packed - packed[:, [self._reference]]
        packed, dtype = choose_precision(problem, result._replace(coef=packed), dataset.dtype)
        coef, intercept = dataset.unpack(packed, dtype)
        if self._bounds is not None:
            clip_to_bounds(coef, *self._bounds)  # for the dropped columns, and for rounding
            if self._reference is not None:
                coef[self._reference] = 0.0
        if dataset.columns is not None:
            separating, collinear = dataset.original(diagnosis.separating), dataset.original(diagnosis.collinear)
            diagnosis = diagnosis._replace(separating=separating, collinear=collinear)
        n_iter = min(max(math.ceil(result.n_iter), 1), int(self.spec.settings.max_iter))
        return Fit(coef, intercept, result, diagnosis, n_iter, strength, problem.penalty.is_absent)
