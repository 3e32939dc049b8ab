"""All that a solver may ask of the data.

Coefficients are float64 arrays of shape (n_features + 1, n_outputs), with the intercepts last. They are never changed
once passed in. A back end returns weighted sums over all rows, with no penalty, which add across threads, blocks and
workers alike. No answer depends on what was asked before.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..core.column_stats import ColumnStats
from ..core.costs import Sizes
from ..core.families import Family
from ..core.matrix import Matrix
from ..kernels.families import Targets
from ..kernels.passes import Frame

# A row is fading if a step leaves it less than this share of its curvature. An exact Newton step leaves an outlier
# 1 / e, but a Hessian that overstates the curvature gives a shorter step, so the limit is much closer to 1.
FADING_SHARE = 0.9
FADED_RATIO = 3.0  # a Hessian that gives a row this many times its present curvature is out of date for that row

Product = Callable[[np.ndarray], np.ndarray]
Sums = Sequence[Any]  # of numbers and arrays


class Rows(NamedTuple):
    """Rows in this process's memory, for the methods that visit them one by one."""

    matrix: Matrix
    targets: Targets


class GramRequest(NamedTuple):
    """Weighted Gram matrices of [X - frame.centre, 1], one for each pair of outputs; see kernels/grams.py."""

    pairs: np.ndarray
    n_drawn: float  # about this many rows are drawn for each; all of them, if there are no more
    dtype: Any  # of the products
    frame: Frame
    by_leverage: bool = False  # whether rows with large norms in `frame` are favoured
    columns: np.ndarray | None = None  # those that `frame` describes, if not all
    is_pooled: bool = False  # whether the outputs' curvatures are added into one; `pairs` is then that of one output

    def matches(self, other: "GramRequest") -> bool:
        """Return whether the answer to this request also answers `other`."""
        same_rows = self.n_drawn == other.n_drawn and self.by_leverage == other.by_leverage
        same_columns = self.frame is other.frame and self.columns is other.columns
        return same_rows and same_columns and self.pairs is other.pairs and self.dtype is other.dtype


class Want(NamedTuple):
    """What will probably be asked of an evaluation. It only lets a back end do that work in the same pass."""

    grams: GramRequest | None = None
    moments: bool = False


NOTHING = Want()


class Moments(NamedTuple):
    """Sums of the rows [x, 1], each weighted by its curvature."""

    first: np.ndarray  # (n_features + 1,), added over the outputs
    second: np.ndarray  # of the squares, for each output: the Hessian's diagonal


class StepQuestion(NamedTuple):
    """A step whose effect on the rows is in question."""

    direction: np.ndarray
    shift_limit: float  # on the change of a probability
    centre: np.ndarray  # of the columns, for the diagonals in the answer
    origin: "Curvature | None"  # the earlier point whose Hessian chose the step, if not this one


class StepEffect(NamedTuple):
    """What a step does to the rows. Each diagonal is that of the centred Hessian of some rows, or 0.0 for none."""

    product: np.ndarray  # of the Hessian with the step, in float64; the caller owns it
    n_shifted: float  # rows with a probability that changes by more than the limit
    # The gap that the rows which move far may leave. A row whose score changes by m adds (2 m)^2 of its share of the
    # decrease, or all of that share if it loses curvature.
    model_error: float
    fading_diagonal: Any  # of the rows that lose curvature in this step
    faded_diagonal: Any  # at the origin, of the rows that have lost most of their curvature since


class Line(NamedTuple):
    """The loss along a direction."""

    at: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]  # from step lengths to the losses and their slopes
    batch: int  # how many lengths cost about as much as one


class Curvature(ABC):
    """The rows' second derivatives at `coef`."""

    coef: np.ndarray

    @abstractmethod
    def product(self, dtype: Any, negligible: float = 0.0) -> Product:
        """Return a function that multiplies by the Hessian. The next pass over the data may overwrite its result.

        It may leave out rows whose curvature times squared norm is below `negligible`.
        """

    @abstractmethod
    def moments(self) -> Moments:
        """Return the curvature-weighted sums of the rows and of their squares."""

    @abstractmethod
    def grams(self, request: GramRequest) -> np.ndarray:
        """Return the upper triangles of the Gram matrices. The caller owns them."""

    @abstractmethod
    def effect_of(self, question: StepQuestion) -> StepEffect:
        """Make a float64 pass over all rows, and report what the step does to them."""

    def on_members(self, members: np.ndarray, centre: np.ndarray) -> np.ndarray:
        """Return a softmax's Hessian of the centred `local` rows, on the coefficients that the mask `members` marks."""
        raise NotImplementedError("Only rows in memory have a Hessian of single coefficients.")

    def observed(self) -> "Curvature":
        """Return the loss's true second derivatives in place of Fisher's expected ones, where that is cheap."""
        return self

    def expected(self) -> "Curvature":
        """Return Fisher's expected second derivatives in place of the true ones, where that is cheap."""
        return self

    @abstractmethod
    def damped(self, barrier: float) -> "Curvature":
        """Return this curvature plus that of a logarithmic barrier of this weight around each row's boundary."""

    def blended(self, earlier: "Curvature", share: float) -> "Curvature":
        """Return this curvature mixed with some of an earlier one's, where that is cheap and saves products."""
        return self


class Evaluation(NamedTuple):
    loss: float
    gradient: np.ndarray  # the caller owns it
    curvature: Curvature


class RowSpace(NamedTuple):
    """The same rows in an orthonormal basis of their span."""

    rows: "Backend"
    expand: Product  # maps coefficients in that basis to those of the columns


class Backend(ABC):
    """The rows of a fit, wherever they are, under one family."""

    family: Family
    sizes: Sizes

    @property
    @abstractmethod
    def stats(self) -> ColumnStats:
        """Robust centres and scales of the columns."""

    @property
    @abstractmethod
    def class_weights(self) -> np.ndarray:
        """The total weight of each class."""

    @property
    @abstractmethod
    def n_passes(self) -> float:
        """Passes so far, with those of the back ends made from this one. It is for reports, and steers nothing."""

    def count_passes(self, n_passes: float) -> None:  # noqa: B027
        """Record passes that a method has made over the `local` rows."""

    @property
    def local(self) -> Rows | None:
        """The rows, if they are all in this process's memory."""
        return None

    @property
    def whole(self) -> Rows | None:
        """The rows, if they are all in one place. On a device, their matrix offers only its subsets and its scores."""
        return self.local

    @abstractmethod
    def evaluate(self, coef: np.ndarray, want: Want = NOTHING) -> Evaluation:
        """Return the loss and its derivatives."""

    @abstractmethod
    def along(self, coef: np.ndarray, direction: np.ndarray) -> Line:
        """Return the loss at coef + length * direction, as a function of the length."""

    @abstractmethod
    def restrict(self, columns: np.ndarray) -> "Backend":
        """Return the same rows with only `columns`, which are in increasing order."""

    @abstractmethod
    def without_fading(
        self, coef: np.ndarray, direction: np.ndarray, unless: Sequence[np.ndarray] = (), share: float = 0.5
    ) -> "Backend":
        """Return the same rows, less the loss of each margin that the step would leave under `share` of its slope.

        Such a margin is an outlier's, on its way to zero loss: it keeps about 1 / e. One stays if any of the steps
        `unless` would narrow it. All steps start from `coef`. core/families.py defines margins.
        """

    @abstractmethod
    def sample(self, n_rows: int) -> "Backend | None":
        """Return about `n_rows` rows in one place, weighted to stand for all, or None if that many are not at hand."""

    @abstractmethod
    def map_sum(self, job: Callable[[Any], Sums]) -> Sums:
        """Make one pass. Return the total of `job` over `whole` back ends that together hold all the rows."""

    def fold(self, rows: np.ndarray) -> "Backend":
        """Return the back end of some `local` rows, which may repeat, without copying X."""
        raise NotImplementedError("Only rows in memory can be divided into folds.")

    def twin(self) -> "Backend":
        """Return a back end of the same `local` rows for another thread. One back end serves one thread at a time."""
        raise NotImplementedError("Only rows in memory can be shared among threads.")

    def reweighted(self, rows: np.ndarray) -> "Backend":
        """Return the same as `fold`, as all the `local` rows, each weighted by how often it is among `rows`."""
        raise NotImplementedError("Only rows in memory can be divided into folds.")

    def as_sparse(self) -> "Backend | None":
        """Return the same `local` rows as sparse ones, unless they are dense, or the copy would be large."""
        return None

    def row_space(self) -> RowSpace | None:
        """Return the rows in a basis of their span, if this back end can."""
        return None
