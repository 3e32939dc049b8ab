"""Binary ridge fits on the same rows, such as labels or folds, made together by dual epochs."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ..core import threads, tuning
from ..core.matrix import NO_OFFSET
from ..data.dataset import Dataset
from ..kernels.families import Batch
from ..solvers import dual
from ..solvers.ascent import DenseRows, SparseRows
from ..solvers.problem import Models, Problem
from ..solvers.solve import batch_budget
from .driver import Fits, Fitter
from .spec import Strength

_NEAR = 0.02  # relative: a point with a larger gap is a worse start than a neighbouring fit


class Job(NamedTuple):
    number: int
    dataset: Dataset  # with all the rows, and targets of its own. Both classes have weight.
    alpha: float


class Batches:
    """Fits `n_fits` jobs with the specification and the rows of `fitter`. `problem` is theirs at unit strength."""

    def __init__(
        self, fitter: Fitter, n_fits: int, problem: Problem, rows: SparseRows | DenseRows, budget: float
    ) -> None:
        self._fitter = fitter
        self._n_fits = n_fits
        self._problem = problem
        self._rows = rows
        self._budget = budget

    def split(self) -> list[range]:
        """Cut the jobs' numbers into the runs that `fit` should be given."""
        n_fits = self._n_fits
        bounds = [*range(0, n_fits, tuning.BATCH_MODELS), n_fits]
        n_runs = len(bounds) - 1
        if isinstance(self._rows, DenseRows) and n_runs > 1:  # any width is as quick, so the threads get equal shares
            n_runs = min(-(-n_runs // threads.count()) * threads.count(), -(-2 * n_fits // tuning.BATCH_MODELS))
            bounds = [n_fits * at // n_runs for at in range(n_runs + 1)]
        return [range(start, stop) for start, stop in pairwise(bounds)]

    def fit(self, jobs: Sequence[Job], deliver: Callable[[Fits], None]) -> list[tuple[Job, np.ndarray | None]]:
        """Pass the finished fits to `deliver`. Return the other jobs, each with a start if the epochs found one."""
        is_hopeful = {job.number: self._is_hopeful(job) for job in jobs}
        hopeful = [job for job in jobs if is_hopeful[job.number]]
        starts = self._run(hopeful, deliver) if len(hopeful) > 1 else {job.number: None for job in hopeful}
        return [(job, starts.get(job.number)) for job in jobs if job.number in starts or not is_hopeful[job.number]]

    def _is_hopeful(self, job: Job) -> bool:
        if not isinstance(self._rows, DenseRows):
            return True
        shares = job.dataset.backend.class_weights / job.dataset.backend.sizes.n_rows
        # The estimate is for even classes, whose curvature is a quarter.
        condition = 4 * shares.prod() / shares.sum() * self._rows.norms.mean() * job.dataset.weight_scale / job.alpha
        return condition <= dual.dense_condition_limit(self._budget)

    def _run(self, jobs: Sequence[Job], deliver: Callable[[Fits], None]) -> dict[int, np.ndarray | None]:
        """Do as `fit`, for jobs that share their epochs. Return the starts by the jobs' numbers."""
        backends = [job.dataset.backend for job in jobs]
        targets = [rows.targets for data in backends if (rows := data.local)]
        batch = Batch(np.array([own.y for own in targets]), np.array([own.weight for own in targets]), NO_OFFSET)
        models = Models(self._problem, np.array([job.alpha / job.dataset.weight_scale for job in jobs]), batch)
        class_weights = np.array([data.class_weights for data in backends])
        fitter = self._fitter
        found = dual.run_epochs(
            models, self._rows, class_weights, fitter.spec.settings, self._budget, fitter.dataset.dtype
        )
        done = np.flatnonzero(found.is_done)
        numbers = np.array([job.number for job in jobs])[done]
        for run in np.split(done, np.flatnonzero((np.diff(numbers) != 1) | (np.diff(done) != 1)) + 1):
            if len(run):
                coefs = found.coef[:, run[0] : run[-1] + 1].T[:, None]
                deliver(fitter.unpack_many(jobs[run[0]].number, None, coefs, found.n_iter, dual.ROUTE))
        is_near = found.gaps < _NEAR
        return {
            jobs[m].number: found.coef[:, [m]] if is_near[m] else None for m in np.flatnonzero(~found.is_done).tolist()
        }


def batches_for(fitter: Fitter, n_fits: int) -> Batches | None:
    """Return the batches of that many ridge fits, or None if dual epochs do not suit them."""
    settings = fitter.spec.settings
    # A few tiny fits are as quick one by one, which gives them more digits.
    is_worthwhile = n_fits >= tuning.BATCH_MODELS or fitter.dataset.backend.sizes.pass_work > tuning.BATCH_MIN_PASS_WORK
    if not (is_worthwhile and settings.takes_shortcuts and len(fitter.dataset.classes) == 2):
        return None
    problem = fitter.problem(Strength(fitter.dataset.weight_scale, 0.0))
    budget = batch_budget(problem, settings)
    rows = dual.rows_for_epochs(problem) if budget >= tuning.BATCH_MIN_EPOCHS else None
    return None if rows is None else Batches(fitter, n_fits, problem, rows, budget)
