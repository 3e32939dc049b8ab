"""For each categorical column, the test that all its levels have the same coefficients."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import chdtrc

from .information import Factor
from .tables import Table, Tabular, number, probability


@dataclass(kw_only=True, repr=False, eq=False)
class JointTests(Tabular):
    """Chi-squared tests that a categorical column has no effect, in any class.

    Attributes
    ----------
    names : list of str
        The categorical columns.
    statistic, df, p_value : ndarray of shape (n_columns,)
        Levels with no standard error take no part. If that leaves nothing to test, `df` is 0 and the others are NaN.
    test : str
        "Wald", or "Penalised likelihood-ratio" for Firth's method.
    """

    names: list[str]
    statistic: np.ndarray
    df: np.ndarray
    test: str

    @property
    def p_value(self) -> np.ndarray:
        return chdtrc(self.df, self.statistic)

    def to_frame(self) -> Any:
        """Return the tests as a pandas DataFrame, indexed by column."""
        import pandas as pd

        columns = {"statistic": self.statistic, "df": self.df, "p_value": self.p_value}
        return pd.DataFrame(columns, pd.Index(self.names, name="column"))

    def _table(self) -> Table:
        tests = zip(self.names, self.statistic, self.df, self.p_value, strict=True)
        rows = [[name, number(statistic), str(df), probability(p_value)] for name, statistic, df, p_value in tests]
        return Table(f"{self.test} tests of the categorical columns", [], ["", "chi2", "df", "p"], [("", rows)], [])


def contrasts(values: np.ndarray, places: list[np.ndarray], has_reference: bool) -> np.ndarray:
    """Return what is zero if a column has no effect, from `values` that have a row for each term.

    `places` holds each class's terms of that column. With no reference level, the first of them is subtracted.
    """
    return np.concatenate([values[own] if has_reference else values[own[1:]] - values[own[:1]] for own in places])


def wald_test(coef: np.ndarray, covariance: np.ndarray) -> tuple[float, int]:
    """Return the statistic of coef == 0, and its degrees of freedom, which few clusters can lower."""
    factor = Factor(covariance)
    return float(coef @ factor.solve(coef)), factor.rank
