"""The schedule of stochastic descent: its rates, when they fall, and when to stop.

The user's rates and the stop rule are those of scikit-learn's SGDClassifier. The automatic rate is measured by
kernels/sgd.py, and multiplied here by a factor that falls to zero at the last row allowed.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

STREAM_RATE_FACTOR = 0.25  # a stream has no last row to slow down for, so it runs at this share of a fit's rate
_DECAY_POWER = 1.5  # the factor is (share of the epochs left) ** this
_MIN_RATE_FACTOR = 1e-4  # stalled epochs halve the automatic rate, down to this
_ADAPTIVE_DIVISOR = 5  # these two are scikit-learn's
_MIN_ADAPTIVE_RATE = 1e-6
_OPTIMAL_OFFSET_POWER = -0.75  # t0 = alpha ** this gives "optimal" the first rate that scikit-learn gives it
# A mean loss this far above the zero model's is no fit. The loss has bounded slopes, so it seldom overflows.
_DIVERGED_RATIO = 1e4


class DivergedError(ArithmeticError):
    """The rows or the steps gave a loss that is not finite, or is far too large."""


class Rate(NamedTuple):
    """The rate eta / (offset + steps) ** power."""

    eta: float
    offset: float
    power: float


class Schedule(NamedTuple):
    """The checked parameters of the solver. `l1` and `l2` are per row."""

    learning_rate: str
    eta0: float
    power_t: float
    alpha: float  # sets the "optimal" rate, even with no penalty
    l1: float
    l2: float
    fit_intercept: bool
    batch_size: int | str | None
    average: int
    max_iter: int
    tol: float | None
    patience: int
    verbose: bool

    @property
    def automatic(self) -> bool:
        return self.learning_rate == "auto"

    def user_rate(self) -> Rate:
        if self.learning_rate == "optimal":
            return Rate(1 / self.alpha, self.alpha**_OPTIMAL_OFFSET_POWER, 1.0)
        return Rate(self.eta0, 1.0, self.power_t if self.learning_rate == "invscaling" else 0.0)

    def decay(self, n_done: int) -> float:
        """Return the rate's factor after `n_done` epochs of a fit."""
        return (1 - n_done / self.max_iter) ** _DECAY_POWER if self.automatic else 1.0


class History(NamedTuple):
    """Each epoch's mean loss, and its held-out loss if there is one."""

    losses: list[float]
    validation_losses: list[float]
    has_stalled: bool  # else max_iter ended the fit


def epoch_seed(seed: int | None, count: float) -> int | None:
    """Return unrelated seeds for successive counts."""
    return None if seed is None else (seed + int(count) + 1) ** 2 * 0x9E3779B97F4A7C15 % (2**61 - 1)


def check_loss(schedule: Schedule, loss: float, zero_model_loss: float) -> None:
    """Raise DivergedError if this mean loss shows divergence."""
    if schedule.learning_rate in ("auto", "optimal"):
        is_sound = math.isfinite(loss)
    else:
        is_sound = loss < _DIVERGED_RATIO * zero_model_loss and schedule.eta0 * schedule.l2 <= 2
    if not is_sound:
        raise DivergedError


def run_until_stalled(
    schedule: Schedule,
    run_epoch: Callable[[int, float, float], float],
    penalty: Callable[[], float],
    validate: Callable[[], float] | None,
) -> History:
    """Run epochs until the objective, or else `validate()`, has stalled for `patience` of them.

    `run_epoch` takes the epoch's number and the rate's first and last factor, and returns the mean loss.
    """
    losses: list[float] = []
    validation_losses: list[float] = []
    factor = 1.0
    best = math.inf
    n_stalled = 0
    tol = schedule.tol or 0.0
    for epoch in range(schedule.max_iter):
        losses.append(run_epoch(epoch, factor * schedule.decay(epoch), factor * schedule.decay(epoch + 1)))
        if validate:
            validation_losses.append(validate())
        if schedule.verbose:
            held_out = f", held-out loss {validation_losses[-1]:.6f}" if validate else ""
            print(f"Epoch {epoch + 1}: loss {losses[-1]:.6f}{held_out}")
        if schedule.tol is None:
            continue
        value = validation_losses[-1] if validate else losses[-1] + penalty()
        if schedule.automatic and not epoch:
            tol *= min(1.0, value)  # where one class is rare, the whole loss may be below tol
        n_stalled = n_stalled + 1 if value > best - tol else 0
        best = min(best, value)
        if n_stalled and schedule.automatic:
            factor = max(factor / 2, _MIN_RATE_FACTOR)
        if n_stalled >= schedule.patience:
            if schedule.learning_rate != "adaptive" or factor * schedule.eta0 <= _MIN_ADAPTIVE_RATE:
                return History(losses, validation_losses, has_stalled=True)
            factor /= _ADAPTIVE_DIVISOR
            n_stalled = 0
    return History(losses, validation_losses, has_stalled=False)
