"""The fits of many labels, gathered as they finish."""

import threading
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from ..core.alerts import warn, warn_of_convergence
from ..core.matrix import Matrix
from ..data.dataset import require_memory
from ..fitting.driver import Fit, Fits
from ..fitting.labels import CONSTANT
from ..fitting.spec import FitSpec
from ..inference.separation import Diagnosis
from . import reporting


class _DenseRows:
    """All the coefficients. For sparse X they are Fortran-ordered, as its rows read them."""

    def __init__(self, shape: tuple[int, int], dtype: Any, is_by_feature: bool) -> None:
        self._require_memory(shape, dtype)
        self._coef = np.zeros(shape, dtype, order="F" if is_by_feature else "C")
        self._lock = threading.Lock()

    @staticmethod
    def _require_memory(shape: tuple[int, ...], dtype: Any) -> None:
        require_memory(
            shape[0] * shape[1] * np.dtype(dtype).itemsize,
            f"coef_ holds {shape[0]:,} labels by {shape[1]:,} features. Set sparse_threshold to store it sparsely.",
        )

    def store(self, fits: Fits) -> None:
        with self._lock:
            if fits.coefs.itemsize > self._coef.itemsize:  # float32 would spoil this fit
                self._require_memory(self._coef.shape, fits.coefs.dtype)
                self._coef = self._coef.astype(fits.coefs.dtype)
            self._coef[fits.numbers, fits.columns] = fits.coefs[:, 0]

    def finish(self) -> np.ndarray:
        return self._coef


class _SparseRows:
    """The coefficients that are larger than a threshold. They end in CSC, as prediction reads them."""

    def __init__(self, shape: tuple[int, int], threshold: float) -> None:
        self._shape = shape
        self._threshold = np.float64(threshold)
        self._rows: dict[int, sparse.csr_matrix] = {}

    def store(self, fits: Fits) -> None:
        rows = fits.coefs[:, 0]
        labels, kept = np.nonzero(np.abs(rows) > self._threshold)
        columns = kept if isinstance(fits.columns, slice) else fits.columns[kept]
        ends = np.searchsorted(labels, np.arange(len(rows) + 1))
        shape = (len(rows), self._shape[1])
        self._rows[fits.numbers.start] = sparse.csr_matrix((rows[labels, kept], columns, ends), shape=shape)

    def finish(self) -> sparse.csc_matrix:
        return sparse.vstack([self._rows.pop(first) for first in sorted(self._rows)], format="csr").tocsc()


class LabelResults:
    """What an estimator keeps of each label's fit. Any thread may call `add`, which tells `tick` how many."""

    def __init__(
        self, n_labels: int, matrix: Matrix, dtype: Any, threshold: float | None, tick: Callable[[int], Any]
    ) -> None:
        shape = (n_labels, matrix.shape[1])
        self.rows = _DenseRows(shape, dtype, matrix.is_sparse) if threshold is None else _SparseRows(shape, threshold)
        self.intercept = np.zeros(n_labels)
        self.converged = np.zeros(n_labels, np.bool_)
        self.n_iter = np.zeros(n_labels, np.int32)
        self.occurs: dict[int, np.ndarray] = {}  # as in `Baseline`, for the columns that any label leaves unpenalised
        self._strategies = [""] * n_labels
        self._is_partial = np.zeros(n_labels, np.bool_)
        self._collinear = Diagnosis().collinear  # for any label
        self._first_failure: tuple[int, Fit] | None = None
        self._tick = tick
        self._lock = threading.Lock()

    def add(self, fits: Fits) -> None:
        self.rows.store(fits)
        labels = fits.numbers
        self.intercept[labels] = fits.intercepts[:, 0]
        self.converged[labels] = fits.converged
        self.n_iter[labels] = fits.n_iter
        self._strategies[labels] = [fits.strategy] * len(fits.coefs)
        self._tick(len(fits.coefs))
        if (fit := fits.single) is None:
            return
        self._is_partial[labels] = fit.diagnosis.is_partial
        with self._lock:
            self.occurs |= fit.occurs or {}
            if len(fit.diagnosis.collinear):
                self._collinear = np.union1d(self._collinear, fit.diagnosis.collinear)
            if not fit.converged and (self._first_failure is None or labels.start < self._first_failure[0]):
                self._first_failure = (labels.start, fit)

    @property
    def strategy(self) -> str:
        """The labels' distinct strategies, the commonest first."""
        return "; ".join(strategy for strategy, _ in Counter(self._strategies).most_common() if strategy)

    def warn(self, spec: FitSpec, classes: np.ndarray, feature_names: Any) -> None:
        """Give one warning for each kind of flaw, however many labels have it."""
        n_labels = len(self.intercept)
        names = classes[-n_labels:]  # two classes make one problem, that of the second

        def listed(mask: np.ndarray) -> str:
            if names.dtype.kind in "iu":
                return reporting.listed("label", names[mask], None)
            return reporting.listed("label", np.flatnonzero(mask), names)

        is_constant = np.array([strategy == CONSTANT for strategy in self._strategies])
        if is_constant.any():
            is_present = (self.intercept > 0) | (len(classes) == 1)
            kinds = {"every": is_constant & is_present, "no": is_constant & ~is_present}
            facts = [f"{which} row with weight has {listed(mask)}" for which, mask in kinds.items() if mask.any()]
            warn(f"Some labels get a constant probability, since {', and '.join(facts)}.")
        if self._first_failure is not None:
            fit = self._first_failure[1]
            if fit.diagnosis.separation:
                message = reporting.separation_message(fit.diagnosis, None, feature_names, fit.strength.alpha > 0)
                cause = f"because of {message}"
            else:
                cause = reporting.stop_cause(fit.result, spec)
            warn_of_convergence(
                f"{np.count_nonzero(~self.converged):,} of {n_labels:,} fits failed to converge, for "
                f"{listed(~self.converged)}; see converged_. The first failed {cause}"
            )
        doubts = Diagnosis(collinear=self._collinear, is_partial=bool(self._is_partial.any()))
        reporting.warn_of_doubts(doubts, feature_names, f"The fit of {listed(self._is_partial)}")
