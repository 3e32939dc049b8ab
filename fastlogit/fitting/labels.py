"""One binary fit for each of many labels, on one matrix."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from ..backends.memory import Memory
from ..backends.pieces import Piece
from ..core import threads
from ..core.matrix import NO_OFFSET, NO_VALUES, Matrix
from ..data.dataset import Dataset, Preparation, prepare
from ..data.targets import class_factors, require_some_weight, scaled_factors
from ..inference.separation import Diagnosis
from ..kernels.families import Targets
from ..solvers.steps import Result
from .batches import Job, batches_for
from .driver import Fit, Fits, Fitter
from .spec import FitSpec, Strength

CONSTANT = "constant"  # the route of a label that is always or never present
_CERTAIN_SCORE = 1000.0  # its sigmoid rounds to exactly 1, and that of its negative to 0, even in float64
_ABSENT_AND_PRESENT = np.arange(2)


def fit_labels(
    spec: FitSpec,
    strengths: Sequence[Strength],
    matrix: Matrix,
    dtype: Any,
    positives: sparse.csc_array,
    weight: np.ndarray | None,
    deliver: Callable[[Fits], None],
) -> None:
    """Fit each column of `positives` at its own strength, and pass the fits to `deliver`.

    The calls come in any order and from any thread. `spec.class_weight` is that of each label's classes, 0 and 1.
    Some row must have `weight`.
    """
    n_rows, n_labels = positives.shape
    # This dataset drops the empty columns and holds the column statistics. Each label replaces its targets.
    codes = np.zeros(n_rows, np.int32)
    piece = Piece(0, matrix, _ABSENT_AND_PRESENT, codes, weight=None, offset=None, dtype=dtype, schema=matrix.schema)
    shared = prepare(piece, Preparation(spec.link))
    rows = shared.backend
    assert isinstance(rows, Memory)
    spec = spec.by_coefficient(shared.schema)
    spec_of = _checked_specs(spec, n_labels, shared.n_features)

    def prepare_label(label: int) -> Dataset | bool:
        """Return the label's dataset, or else whether it is present in every row with weight or in none."""
        y = np.zeros(n_rows, np.int32)
        present = positives.indices[positives.indptr[label] : positives.indptr[label + 1]]
        y[present] = 1
        totals = np.array([n_rows - len(present), len(present)], float) if weight is None else np.bincount(y, weight, 2)
        factors = class_factors(spec.class_weight, _ABSENT_AND_PRESENT, totals)
        has_weight = factors * totals > 0
        if not has_weight.all():
            require_some_weight(factors)
            return bool(has_weight[1] or not totals[0])
        row_weights = NO_VALUES
        weight_scale = 1.0
        if weight is not None or spec.class_weight is not None:
            factors, weight_scale = scaled_factors(factors, totals, n_rows)
            row_weights = factors[y] if weight is None else factors[y] * weight
        return replace(shared, backend=rows.with_targets(Targets(y, row_weights, NO_OFFSET)), weight_scale=weight_scale)

    is_ridge = all(alpha > 0 and not l1_ratio for alpha, l1_ratio in strengths)
    is_unbounded = spec.lower_bounds is None and spec.upper_bounds is None
    batches = batches_for(Fitter(spec, shared), n_labels) if is_ridge and is_unbounded else None

    def fit_some(labels: range) -> bool:
        """Return whether any of these labels' fits read X."""
        jobs = []
        for label in labels:
            dataset = prepare_label(label)
            if isinstance(dataset, Dataset):
                jobs.append(Job(label, dataset, strengths[label].alpha))
            else:
                deliver(Fits.of(label, _constant_fit(shared, strengths[label], is_present=dataset)))
        for job, start in batches.fit(jobs, deliver) if batches else [(job, None) for job in jobs]:
            fit = Fitter(spec_of(job.number), job.dataset).fit(strengths[job.number], start)
            deliver(Fits.of(job.number, fit))
        return bool(jobs)

    runs = batches.split() if batches else [range(label, label + 1) for label in range(n_labels)]
    has_read = any(threads.each(fit_some, runs))
    if not has_read and not np.isfinite(rows.evaluate(np.zeros((rows.sizes.n_features + 1, 1))).loss):
        shared.refuse_values()


def _checked_specs(spec: FitSpec, n_labels: int, n_features: int) -> Callable[[int], FitSpec]:
    """Return the function that gives a label's specification, which has its own row of any two-dimensional bounds."""
    spec.checked_factor(n_features)
    differs = any(np.ndim(bound) > 1 for bound in (spec.lower_bounds, spec.upper_bounds))
    bounds = spec.checked_bounds((n_labels if differs else 1, n_features))
    if bounds is None:
        return lambda label: replace(spec, lower_bounds=None, upper_bounds=None)
    lower, upper = (np.broadcast_to(bound, (n_labels, n_features)) for bound in bounds)
    return lambda label: replace(spec, lower_bounds=lower[label], upper_bounds=upper[label])


def _constant_fit(dataset: Dataset, strength: Strength, is_present: bool) -> Fit:
    """Return the fit whose probability is exactly 1 or 0 for every row."""
    packed = np.zeros((dataset.backend.sizes.n_features + 1, 1))
    packed[-1] = _CERTAIN_SCORE if is_present else -_CERTAIN_SCORE
    result = Result(packed, 0.0, 0.0, 0, "converged", (CONSTANT,))
    return Fit(*dataset.unpack(packed, dataset.dtype), result, Diagnosis(), 0, strength, is_unpenalised=False)
