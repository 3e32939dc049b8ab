"""The calls whose kernels are compiled ahead of time, by `warmup` and by a wheel's build.

They use only the public API, so they follow changes to the solvers' routes.
"""

import warnings
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from .. import io, text
from ..core import threads
from ..estimators.compression import compress
from ..estimators.cv import LogisticRegressionCV
from ..estimators.logistic import LogisticRegression
from ..estimators.one_vs_rest import OneVsRestLogisticRegression
from ..estimators.path import logistic_path
from ..estimators.sgd import SGDLogisticRegression
from .objective import Objective, sigmoid, softmax


class Table(NamedTuple):
    """The form of a random X. It is CSR if `row_entries` is given."""

    n_rows: int
    n_features: int
    row_entries: int = 0
    dtype: str = "float64"
    order: Any = "C"

    def draw(self, n_classes: int) -> tuple[Any, np.ndarray]:
        """Return X, and labels that depend on it."""
        rng = np.random.default_rng(0)
        shape = (self.n_rows, self.n_features)
        if self.row_entries:
            X = sparse.random_array(shape, density=self.row_entries / self.n_features, format="csr", rng=rng)
        else:
            X = np.asarray(rng.standard_normal(shape), order=self.order)
        scores = X @ rng.standard_normal((self.n_features, n_classes)) / np.sqrt(self.row_entries or self.n_features)
        return X.astype(self.dtype), (scores + rng.gumbel(size=scores.shape)).argmax(axis=1)


def _predict(model: Any, X: Any) -> None:
    model.predict(X)
    model.predict_proba(X)
    model.decision_function(X)
    model.predict_top_k(X, 2)


def _fit(X: Any, y: np.ndarray) -> None:
    for l1_ratio in (0.0, 1.0):
        _predict(LogisticRegression(l1_ratio=l1_ratio).fit(X, y), X)


def _fit_tightly(X: Any, y: np.ndarray) -> None:
    """Reach the methods that hard problems hand over to."""
    for solver in ("auto", "newton-cg", "newton-cholesky")[: 2 if X.shape[1] > 100 else 3]:
        for l1_ratio in (0.0, 0.5):
            for tol in (1e-4, 1e-7):  # float32 and float64 products
                LogisticRegression(C=3, l1_ratio=l1_ratio, solver=solver, tol=tol, class_weight="balanced").fit(X, y)


def _fit_by_epochs(X: Any, y: np.ndarray) -> None:
    """Reach the dual epochs of short, long and dense rows, with and without anchors and thresholds."""
    for C in (0.001, 0.1, 10, 1000):
        for l1_ratio in (0.0, 0.5, 1.0) if sparse.issparse(X) and C < 100 else (0.0,):
            LogisticRegression(C=C, l1_ratio=l1_ratio).fit(X, y)


def _summarise(X: Any, y: np.ndarray) -> None:
    model = LogisticRegression(C=np.inf).fit(X, y)
    for covariance in ("observed", "sandwich"):  # a small summary with the first takes a route of its own
        str(model.summary(X, y, covariance=covariance).marginal_effects)


def _search(X: Any, y: np.ndarray) -> None:
    LogisticRegressionCV(Cs=4, cv=3, l1_ratios=(0.0, 1.0)).fit(X, y)
    logistic_path(X, y, eps=0.2)


def _fit_labels(X: Any, y: np.ndarray) -> None:
    _predict(OneVsRestLogisticRegression().fit(X, y[:, None] == np.unique(y)), X)


def _compress(X: Any, y: np.ndarray) -> None:
    model = LogisticRegression().fit(X, y)
    _predict(compress(model, X, keep=0.05), X)
    _predict(model.sparsify(), X)


def _descend(X: Any, y: np.ndarray) -> None:
    _predict(SGDLogisticRegression(random_state=0, max_iter=5).fit(X, y), X)
    SGDLogisticRegression(random_state=0).partial_fit(X, y, classes=np.unique(y))


def _fit_wide_indices(X: Any, y: np.ndarray) -> None:
    _fit(sparse.csr_array((X.data, X.indices.astype(np.int64), X.indptr.astype(np.int64)), X.shape), y)


def _fit_levels(X: Any, y: np.ndarray) -> None:
    codes = np.column_stack([np.rint(X[:, 0]), X[:, 1:]])
    _predict(LogisticRegression(categorical_features=[0]).fit(codes, y), codes)


def _predict_coordinates(X: Any, y: np.ndarray) -> None:
    _predict(LogisticRegression().fit(X, y), X.tocoo())


def _evaluate(X: Any, y: np.ndarray) -> None:
    Objective(X, y)


def _use_tools(X: Any, y: np.ndarray) -> None:
    text._warmup()
    io._warmup()
    sigmoid(X)
    softmax(X)


class Job(NamedTuple):
    """Some calls to make on each of some tables, for each number of classes."""

    calls: tuple[Callable[[Any, np.ndarray], None], ...]
    tables: tuple[Table, ...]
    class_counts: tuple[int, ...] = (2, 3)

    def run(self) -> None:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            for table in self.tables:
                for n_classes in self.class_counts:
                    X, y = table.draw(n_classes)
                    for call in self.calls:
                        with threads.team(1):
                            call(X, y)
                        # Large inputs are split among threads, which takes more kernels.
                        with threads.split_everything(), threads.team(2):
                            call(X, y)


# Small inputs of any dtype and order are fitted by the float64 kernels. The other forms' tables are too large for that.
_SMALL = Table(300, 8)
_TALL = Table(24_000, 12)
_DENSE = (_SMALL, _TALL, Table(30, 150), Table(2000, 150), Table(3000, 700))
_WORDS = Table(600, 4000, 8)
_SPARSE = (Table(300, 12, 4), _WORDS, Table(24_000, 400, 8), Table(8000, 40_000, 20))
_FLOAT32 = tuple(Table(*shape, dtype="float32") for shape in ((24_000, 12), (2000, 150), (3000, 700), (100, 1500)))
_FORTRAN = (Table(24_000, 12, order="F"), Table(2000, 150, order="F"))  # as data frames are

# A build's workers take these in turn. The longest come first, and neighbours share few kernels, so that the workers
# finish together and seldom compile the same one.
JOBS = (
    *(Job((_fit, _fit_tightly), tables, (count,)) for count in (2, 3) for tables in (_DENSE[:4], _SPARSE[:3])),
    Job((_fit, _fit_labels, _descend), _FLOAT32),
    Job((_fit, _descend), (Table(8000, 40_000, 20, "float32"),)),  # as hashed text is
    Job((_descend,), (_SMALL, _TALL)),
    Job((_descend,), _SPARSE[1:]),
    Job((_fit,), _FORTRAN),
    Job((_fit,), (Table(60_000, 40, dtype="float32"),), (5,)),
    Job((_fit, _descend), (_SMALL._replace(dtype="float32"), _WORDS._replace(dtype="float32"))),
    Job((_fit, _fit_labels), (*_DENSE, *_SPARSE)),
    Job((_fit, _fit_tightly, _descend), (Table(1800, 64, 48),), (2, 10)),  # most columns are common
    Job((_compress,), _SPARSE[3:], (10,)),  # enough coefficients to be read as a sparse matrix
    Job((_fit_wide_indices,), (_WORDS,)),
    Job(
        (_fit_by_epochs,),
        (Table(8000, 40_000, 20), Table(4000, 20_000, 70), Table(4000, 20_000, 70, "float32"), _FLOAT32[2]),
    ),
    Job((_fit_levels,), (_SMALL,), (2,)),
    Job((_predict_coordinates,), _SPARSE[3:], (2,)),
    Job((_evaluate,), (_SMALL, _WORDS)),
    Job((_use_tools,), (_SMALL,), (2,)),
    Job((_search,), (*_DENSE[:4], *_SPARSE[:2])),
    Job((_summarise,), (_SMALL, _TALL, _SPARSE[0], _FORTRAN[0])),
)


def warmup(dtypes: Iterable[Any] = ("float64", "float32")) -> None:
    """Compile and cache the kernels that a wheel ships, unless they are there already.

    It is for editable installs, and for a Numba or a processor that the wheel does not match.

    Parameters
    ----------
    dtypes : iterable of dtypes, default=("float64", "float32")
        The dtypes of X to cover.
    """
    wanted = {np.dtype(dtype).name for dtype in dtypes}
    for job in JOBS:
        job._replace(tables=tuple(table for table in job.tables if table.dtype in wanted)).run()
