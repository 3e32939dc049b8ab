"""The choice of a start and of the methods, as a pure function of the sizes. core/tuning.py has the numbers."""

from collections.abc import Iterator
from typing import NamedTuple

from ..core import costs, tuning
from ..core.costs import Sizes
from ..core.families import Family
from .penalty import Penalty
from .steps import Settings


class Stage(NamedTuple):
    """A rung of the ladder, by name. solve.py attaches the method."""

    name: str
    step_work: float


class Strategy(NamedTuple):
    gap: float  # to aim for: at most that of the settings
    tries_thresholds: bool  # if so, epochs under an L1 penalty come first: they cost less than finding its columns
    is_small: bool  # if so, the whole solve is tried in compiled code
    uses_working_set: bool  # if so, each subset of the features gets a strategy of its own
    starts: tuple[str, ...]  # "row-space", "dual-epochs" or "subsample". Each may decline, and leave it to the next.
    ladder: tuple[Stage, ...]


def choose(
    sizes: Sizes, penalty: Penalty, family: Family, settings: Settings, n_threads: int, has_coef: bool
) -> Strategy:
    """Return how to minimise a problem. `has_coef` says whether the caller has coefficients to start from."""
    exact_work = costs.hessian_work(sizes, family.hessian_shape(), sizes.n_rows, n_threads)
    # Where more digits cost next to nothing, or are what an unpenalised fit is read for, take them.
    gap = settings.gap
    is_tiny = exact_work < tuning.TINY_HESSIAN_WORK
    wants_all_digits = penalty.is_absent and settings.method != "newton-cg"
    takes_all_digits = wants_all_digits and costs.affords_full_precision(sizes, family.hessian_shape())
    if takes_all_digits and settings.is_final:
        gap = min(gap, tuning.FULL_PRECISION_GAP)
    elif is_tiny and settings.is_final:
        gap *= tuning.TINY_GAP_FACTOR
    is_small = sizes.pass_work < tuning.SMALL_L1_PASS_WORK if penalty.has_l1 else exact_work < tuning.SMALL_HESSIAN_WORK
    is_small &= settings.is_final and not is_tiny  # solvers/small.py has tried those
    uses_working_set = penalty.has_l1 and sizes.n_features > tuning.WORKING_SET_MIN_FEATURES

    exact = Stage("newton-cholesky" if penalty.is_smooth else "proximal-newton", exact_work)
    if settings.method == "newton-cholesky" or takes_all_digits or (is_tiny and settings.method == "auto"):
        return Strategy(gap, False, is_small, uses_working_set, (), (exact,))
    cg_passes = tuning.SPARSE_CG_PASSES if sizes.is_sparse else tuning.DENSE_CG_PASSES
    cg_work = cg_passes * sizes.pass_work
    fast = _fast_stages(sizes, penalty, family, n_threads, cg_work, settings.method == "newton-cg")
    safe = [exact] if costs.hessian_bytes(sizes, 1) <= tuning.MAX_HESSIAN_BYTES else []
    is_exact_dear = exact_work > tuning.SAFE_CG_FACTOR * cg_work + tuning.SAFE_FREE_WORK
    if (
        not safe
        or (costs.hessian_bytes(sizes, 1) > sizes.memory and exact_work > tuning.SAFE_FREE_WORK)
        or is_exact_dear
    ):
        name = "safe-newton-cg" if penalty.is_smooth else "safe-proximal-cg"
        safe.insert(0, Stage(name, tuning.SAFE_CG_STEP_PASSES * sizes.pass_work))
    takes_start = settings.takes_shortcuts and not (has_coef and settings.start_is_near)
    starts = tuple(_starts(sizes, penalty, family, fast[0], has_coef)) if takes_start else ()
    is_wide_and_sparse = sizes.is_sparse and fast[0].name == "proximal-cg"
    has_thresholds = penalty.has_l1 and penalty.is_everywhere and penalty.bounds is None and family.is_canonical
    tries_thresholds = takes_start and is_wide_and_sparse and has_thresholds
    return Strategy(gap, tries_thresholds, is_small, uses_working_set, starts, (*fast, *safe))


def _fast_stages(
    sizes: Sizes, penalty: Penalty, family: Family, n_threads: int, cg_work: float, starts_with_cg: bool
) -> list[Stage]:
    """Return the fast methods in order. The first has the fullest Hessian that beats conjugate gradients, if any."""
    stages = [Stage("newton-cg" if penalty.is_smooth else "proximal-cg", cg_work)]
    has_blocks = penalty.is_smooth and family.hessian_shape(coupled=False).n_blocks > 1
    options = [("block-quasi-newton", False)] if has_blocks else []
    options.append(("quasi-newton" if penalty.is_smooth else "sampled-proximal-newton", True))
    for name, is_coupled in options:
        shape = family.hessian_shape(is_coupled)
        if costs.hessian_bytes(sizes, shape.n_blocks) > sizes.memory:
            break
        work = costs.hessian_work(sizes, shape, costs.hessian_sample_rows(sizes, shape), n_threads)
        has_cheaper_alternative = is_coupled and (has_blocks or not penalty.is_smooth)
        budget = cg_work * (tuning.FULL_HESSIAN_SHARE if has_cheaper_alternative else 1.0) + tuning.FREE_WORK
        if work <= budget and not starts_with_cg:
            stages.clear()
        stages.append(Stage(name, work))
    return stages


def _starts(sizes: Sizes, penalty: Penalty, family: Family, first: Stage, has_coef: bool) -> Iterator[str]:
    is_hessian_free = first.name in ("newton-cg", "proximal-cg")
    is_in_memory = not sizes.fetch_work
    if penalty.is_plain_ridge and is_in_memory:
        most_rows = min(tuning.ROW_SPACE_MAX_ROWS, tuning.ROW_SPACE_MAX_ROWS_PER_FEATURE * sizes.n_features)
        is_wide = sizes.n_features > tuning.ROW_SPACE_MIN_FEATURES and sizes.n_rows <= most_rows
        if is_wide and not sizes.is_sparse and tuning.ROW_SPACE_BYTES * sizes.n_rows**2 <= sizes.memory:
            yield "row-space"
            return
        is_worthwhile = (
            is_hessian_free if sizes.is_sparse else first.step_work >= tuning.DUAL_MIN_STEP_PASSES * sizes.pass_work
        )
        if is_worthwhile and family.is_canonical:
            yield "dual-epochs"
    is_tall = subsample_rows(sizes) <= tuning.SUBSAMPLE_MAX_SHARE * sizes.n_rows
    if sizes.is_on_device:
        is_tall &= sizes.pass_work >= tuning.DEVICE_SUBSAMPLE_LATENCIES * sizes.fetch_work
    if is_tall and not has_coef and not is_hessian_free and sizes.pass_work >= tuning.SUBSAMPLE_MIN_PASS_WORK:
        yield "subsample"


def epoch_budget(sizes: Sizes, first: Stage) -> float:
    """Return how many dual epochs cost what a ladder with this first stage may be expected to."""
    if sizes.is_sparse:
        return tuning.DUAL_MAX_EPOCHS
    if first.name == "newton-cg":
        return tuning.DENSE_CG_PASSES if sizes.n_outputs == 1 else tuning.DUAL_MAX_SOFTMAX_EPOCHS
    return (
        tuning.DUAL_RIVAL_HESSIANS * first.step_work / sizes.pass_work + tuning.DUAL_RIVAL_PASSES[sizes.n_outputs > 1]
    )


def shared_epoch_budget(sizes: Sizes, first: Stage, n_threads: int) -> float:
    """Return the same for one fit on many threads. A dense ladder's passes use them all, and epochs only a few."""
    budget = epoch_budget(sizes, first)
    return budget if sizes.is_sparse else budget * min(tuning.DUAL_MAX_PARTS / n_threads, 1.0)


def subsample_rows(sizes: Sizes) -> int:
    fewest, most = (ratio * sizes.n_coefficients for ratio in tuning.SUBSAMPLE_ROWS_PER_COEFFICIENT)
    return max(min(int(tuning.SUBSAMPLE_SHARE * sizes.n_rows), most), fewest, tuning.SUBSAMPLE_MIN_ROWS)
