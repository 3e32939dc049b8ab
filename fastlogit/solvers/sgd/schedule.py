"""The schedule of stochastic descent: its rates, when they fall, and when to stop."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

# A mean loss this far above the empty model's is no fit. The loss has bounded slopes, so it seldom overflows.
_BLOW_UP = 1e4
# A stream has no last row to slow down for, so its automatic rate is this share of a fit's.
STREAM_HEAT = 0.25


class Schedule(NamedTuple):
    """The checked parameters of a fit. `l1` and `l2` are per row."""

    learning_rate: str
    eta0: float
    power_t: float
    l1: float
    l2: float
    fit_intercept: bool
    batch_size: Any
    average: int
    max_iter: int
    tol: float | None
    patience: int

    @property
    def automatic(self) -> bool:
        return self.learning_rate == "auto"

    def rate(self) -> tuple[float, float, float]:
        """Return the user's rate as eta, offset and power in eta / (offset + steps) ** power."""
        if self.learning_rate == "optimal":  # Bottou's, with the first rate that scikit-learn gives it
            alpha = self.l1 + self.l2
            return 1 / alpha, alpha**-0.75, 1.0
        return self.eta0, 1.0, self.power_t if self.learning_rate == "invscaling" else 0.0


class Epochs(Protocol):
    def epoch(self, seed: int | None, heat: float, final_heat: float) -> float: ...

    def penalty(self) -> float: ...


class Outcome(NamedTuple):
    losses: list[float]
    validation_losses: list[float]
    stop: str  # "converged", "max_iter" or "diverged"


def epoch_seed(seed: int | None, count: float) -> int | None:
    """Return unrelated seeds for successive counts."""
    return None if seed is None else (seed + int(count) + 1) ** 2 * 0x9E3779B97F4A7C15 % (2**61 - 1)


def has_diverged(schedule: Schedule, value: float, scale: float) -> bool:
    """Return whether a mean loss shows divergence, where `scale` is that of the empty model."""
    if schedule.learning_rate in ("auto", "optimal"):
        return not math.isfinite(value)
    return not value < _BLOW_UP * scale or schedule.eta0 * schedule.l2 > 2


def descend(
    epochs: Epochs, schedule: Schedule, seed: int | None, scale: float, validate: Callable[[], float] | None
) -> Outcome:
    """Run epochs until the objective, or else `validate()`, has stalled for `patience` of them."""
    losses: list[float] = []
    checks: list[float] = []
    heat, best, stalled, tol = 1.0, math.inf, 0, schedule.tol or 0.0
    for done in range(schedule.max_iter):
        # The automatic rate falls to zero at the last row allowed, which leaves no noise in the result.
        left = [(1 - (done + end) / schedule.max_iter) ** 1.5 if schedule.automatic else 1.0 for end in (0, 1)]
        losses.append(epochs.epoch(epoch_seed(seed, done), heat * left[0], heat * left[1]))
        if has_diverged(schedule, losses[-1], scale):
            return Outcome(losses, checks, "diverged")
        if validate:
            checks.append(validate())
        if schedule.tol is None:
            continue
        value = checks[-1] if validate else losses[-1] + epochs.penalty()
        if schedule.automatic and not done:
            tol *= min(1.0, value)  # where one class is rare, the whole loss may be below tol
        stalled, best = stalled + 1 if value > best - tol else 0, min(best, value)
        if stalled and schedule.automatic:
            heat = max(heat / 2, 1e-4)
        if stalled >= schedule.patience:
            if schedule.learning_rate != "adaptive" or heat * schedule.eta0 <= 1e-6:
                return Outcome(losses, checks, "converged")
            heat, stalled = heat / 5, 0
    return Outcome(losses, checks, "max_iter")
