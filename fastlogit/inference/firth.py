"""Firth's bias reduction: the logit's likelihood times the root of its information's determinant."""

import math
from collections import deque
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack, null_space

from ..backends.memory import Memory
from ..core import links, threads
from ..data.validation import refuse_values
from .information import Factor, Space
from .row_sums import add_chunks, design, gram

MAX_ENTRIES = 2**28  # of the dense float64 copy of X: 2 GiB
_FULL_PRECISION = 1e-20  # Newton decrement, in squared standard errors
_PROFILE_PRECISION = 1e-11  # of a value on a profile, which then places a bound to far better than 1e-6
_MAX_STEPS = 500
_STEEP = 1.5  # root mean square of the scores, from which a fit may be near separation
_LONGEST_STEP = 5.0  # root mean square change of the scores; beyond it the curvature says nothing


class State(NamedTuple):
    theta: np.ndarray
    value: float  # minus the penalised log-likelihood
    gradient: np.ndarray
    inverse: np.ndarray  # of the Fisher information
    stiffness: np.ndarray  # about the Hessian
    is_scarce: bool  # whether so few rows carry the information that the penalty's curvature counts


class Firth:
    """The penalised likelihood of some rows, held as a copy with orthonormal columns.

    `basis` maps its parameters to those of `space`. The penalty is the same in any basis, up to a constant.
    """

    def __init__(self, data: Memory, space: Space, weight_scale: float) -> None:
        if data.n_rows * space.width > MAX_ENTRIES:
            raise ValueError(
                f"firth=True works on a dense copy of X, and {data.n_rows:,} x {space.width:,} is past its "
                f"limit of {MAX_ENTRIES:,} entries. A finite C also keeps the coefficients finite."
            )
        y, weight, offset = data.targets
        self.y, self.offset = y, offset[0] if offset.size else np.zeros(len(y))
        self.weight = weight * weight_scale if len(weight) else np.ones(len(y))
        squares = gram(data.matrix, space, self.weight / self.weight.sum())
        if not np.isfinite(squares).all():
            refuse_values(data.matrix)
        self.factor, self._squares = Factor(squares), squares
        self.basis, self.space, self.n_evaluations = self.factor.root(), space, 0
        self.constant = np.linalg.slogdet(self.basis[self.factor.kept])[1]
        self.Z = np.empty((len(y), self.factor.rank))
        if not self.factor.rank:
            raise ValueError("firth=True needs an intercept or a column that is not all zero.")

        def fill(rows: slice) -> float:
            np.matmul(design(data.matrix, rows, space), self.basis, out=self.Z[rows])
            return 0.0

        add_chunks(len(y), space.width, fill)

    def at(self, theta: np.ndarray) -> State | None:
        """Return the state at `theta`, or None if the information there is singular."""
        Z, size = self.Z, len(theta)
        self.n_evaluations += 1
        scores = Z @ theta + self.offset
        loss, slope, variance = links.curve("logit").terms(scores, self.y)
        bend = variance * self.weight
        information = self._gram(bend)
        lower, failed = lapack.dpotrf(information, lower=1)
        if failed or not np.isfinite(information).all():
            return None
        root, leverage = lapack.dtrtri(lower, lower=1)[0].T, np.empty(len(Z))

        def pull(rows: slice) -> np.ndarray:
            white = Z[rows] @ root
            leverage[rows] = bend[rows] * np.einsum("ij,ij->i", white, white)
            return (self.weight[rows] * slope[rows] + 0.5 * leverage[rows] * np.tanh(scores[rows] / 2)) @ Z[rows]

        gradient = add_chunks(len(Z), size, pull)
        # The penalty acts as extra rows that weigh their leverage. Among many rows they add little.
        is_scarce = size > 0.01 * bend.sum()
        extra = self._gram(leverage * variance) if is_scarce else 0.0
        value = loss @ self.weight - np.log(lower.diagonal()).sum() + self.constant
        return State(theta, float(value), gradient, root @ root.T, information + extra, is_scarce)

    def _gram(self, weight: np.ndarray) -> np.ndarray:
        def job(rows: slice) -> np.ndarray:
            scaled = self.Z[rows] * np.sqrt(weight[rows])[:, None]
            return scaled.T @ scaled

        return add_chunks(len(weight), self.Z.shape[1], job)

    def minimise(
        self,
        state: State,
        free: np.ndarray | None = None,
        precision: float = _FULL_PRECISION,
        max_steps: int = _MAX_STEPS,
    ) -> tuple[State, int, float]:
        """Descend along the columns of `free`, or all. Return the state, the steps and the decrement."""
        free = np.eye(len(state.theta)) if free is None else free
        pairs: deque[tuple[np.ndarray, np.ndarray]] = deque(maxlen=5)
        for n_steps in range(max_steps + 1):
            gradient, hessian = free.T @ state.gradient, free.T @ state.stiffness @ free
            for move, change in pairs:  # BFGS updates supply the curvature that the extra rows miss
                pushed = hessian @ move
                hessian += np.outer(change, change / (change @ move)) - np.outer(pushed, pushed / (pushed @ move))
            step = -Factor(hessian).solve(gradient) if len(gradient) else gradient
            decrement = float(-step @ gradient)
            if decrement <= precision or n_steps == max_steps:
                break
            step *= min(1.0, _LONGEST_STEP / np.linalg.norm(step))
            noise = 1e-14 * (abs(state.value) + len(step))
            for _ in range(40):
                trial = self.at(state.theta + free @ step)
                if trial and trial.value <= state.value + 1e-4 * (step @ gradient) + noise:
                    break
                step /= 2
                pairs.clear()
            else:
                break
            change = free.T @ trial.gradient - gradient
            if decrement < 1.0 and change @ step > 0:
                pairs.append((step, change))
            state, stuck = trial, decrement < noise and abs(step @ (gradient + change)) > 0.9 * decrement
            if stuck:
                break
        return state, n_steps, decrement

    def start(self, coef: np.ndarray | None = None) -> State:
        """Return the state of a back end's coefficients, or of scores near zero."""
        if coef is not None:
            flat = np.append(coef[:-1, 0], coef[-1, 0] + self.space.centre @ coef[:-1, 0])[: self.space.width]
            state = self.at(self.basis.T @ (self._squares @ flat))
        else:
            state = self.at(-(self.weight * self.offset) @ self.Z / self.weight.sum())
        if state is None:
            raise ValueError("Firth's penalty is not finite here: the offsets or the coefficients are too large.")
        return state

    def constrained(self, rows: np.ndarray, values: np.ndarray, near: State) -> State | None:
        """Return the best state with rows @ theta == values, approached from `near` in safe steps."""
        free = null_space(rows / np.linalg.norm(rows, axis=1, keepdims=True))
        for _ in range(_MAX_STEPS):
            lean = np.linalg.solve(near.stiffness, rows.T)
            step = lean @ np.linalg.solve(rows @ lean, values - rows @ near.theta)
            length = min(1.0, _LONGEST_STEP / (np.linalg.norm(step) + 1e-300))
            if (state := self.at(near.theta + length * step)) is None:
                return None
            near = self.minimise(state, free, _PROFILE_PRECISION if length == 1.0 else 0.01)[0]
            if length == 1.0:
                return near
        return None

    def better_branch(self, best: State, state: State, rows: np.ndarray) -> State | None:
        """Return a better state with the same rows @ theta, if steeper fits lead to one.

        Near separation the penalty has a maximum for each set of rows that can sit at the boundary.
        """
        if np.linalg.norm(best.theta) < _STEEP or not best.is_scarce:
            return None
        inverse, found = np.linalg.pinv(rows), []
        free = null_space(rows / np.linalg.norm(rows, axis=1, keepdims=True))
        for factor in (0.5, 1.0, 2.0, 4.0):
            theta = factor * best.theta
            if start := self.at(theta + inverse @ (rows @ (state.theta - theta))):
                found.append(self.minimise(start, free, _PROFILE_PRECISION, 50)[0])
        better = min(found, key=lambda other: other.value, default=state)
        return better if better.value < state.value - 1e-6 else None

    def ratio(self, best: State, rows: np.ndarray) -> float:
        """Return the penalised likelihood-ratio statistic of rows @ theta == 0."""
        state = self.constrained(rows, np.zeros(len(rows)), best)
        state = state and (self.better_branch(best, state, rows) or state)
        return max(2 * (state.value - best.value), 0.0) if state else math.nan

    def bound(self, best: State, row: np.ndarray, z: float) -> float:
        """Return the value of row @ theta at which the signed root of the likelihood ratio is `z`."""
        centre, unit = row @ best.theta, math.copysign(math.sqrt(row @ best.inverse @ row), z)
        low, high, distance, near = 0.0, math.inf, abs(z), best  # in standard errors
        for _ in range(100):
            state = self.constrained(row[None], np.array([centre + unit * distance]), near)
            guess = math.nan
            if state:
                near, root = state, math.sqrt(max(2 * (state.value - best.value), 0.0))
                lean = np.linalg.solve(state.stiffness, row)
                slope = unit * (lean @ state.gradient) / (lean @ row)  # the constraint's multiplier
                guess = distance + (abs(z) - root) * root / slope if slope > 0 else math.nan
                if abs(guess - distance) < 1e-4 * distance:  # Newton's next error is the square of this
                    if not (other := self.better_branch(best, state, row[None])):
                        return float(centre + unit * guess)
                    low, high, near = 0.0, math.inf, other
                    continue
            low, high = (distance, high) if state and root < abs(z) else (low, distance)
            inside = low < guess < min(high, 4 * distance)
            distance = guess if inside else 2 * distance if high == math.inf else (low + high) / 2
        return float(centre + unit * distance)


class Profiles(NamedTuple):
    """Tests and intervals of the terms, each a row of `terms` times the parameters, that are `defined`."""

    firth: Firth
    best: State
    terms: np.ndarray
    defined: np.ndarray

    def ratios(self) -> np.ndarray:
        out = np.full(len(self.terms), np.nan)
        with threads.team(), np.errstate(all="ignore"):
            out[self.defined] = [self.firth.ratio(self.best, row[None]) for row in self.terms[self.defined]]
        return out

    def bounds(self, z: float) -> np.ndarray:
        out = np.full((len(self.terms), 2), np.nan)
        with threads.team(), np.errstate(all="ignore"):
            for j in np.flatnonzero(self.defined):
                out[j] = [self.firth.bound(self.best, self.terms[j], side) for side in (-z, z)]
        return out
