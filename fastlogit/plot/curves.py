"""Plots against the penalty's strength."""

from typing import Any

import numpy as np

from ..data.foreign import readable
from ..estimators.cv import LogisticRegressionCV
from ..estimators.parameters import number
from ..estimators.path import Path
from ..inference.tables import printable

_MAX_GREY_LINES = 500


def _axes(ax: Any, ylabel: str) -> Any:
    if ax is None:
        import matplotlib.pyplot as plt

        ax = plt.subplots(layout="constrained")[1]
    ax.set(xscale="log", xlabel="C (weaker penalty to the right)", ylabel=ylabel)
    return ax


def coefficient_path(path: Path, ax: Any = None, *, label: Any = None, top: int = 10) -> Any:
    """Draw the coefficients of a `logistic_path` against C.

    Parameters
    ----------
    path : Path
    ax : matplotlib Axes, optional
    label : class label, optional
        Whose coefficients to draw, for three or more classes; by default the last class's.
    top : int, default=10
        The largest this many are coloured and named. Of the rest, up to 500 are drawn in grey.

    Returns
    -------
    matplotlib Axes
    """
    if not hasattr(path, "coefs"):
        raise TypeError(f"Expected the result of logistic_path, got a {type(path).__name__}.")
    number("top", top, 0, integer=True)
    labels = readable(path.classes, "classes").tolist()[-path.coefs.shape[1] :]  # of two classes, only the second
    if label is not None and label not in labels:
        raise ValueError(f"label must be one of {labels}, got {label!r}.")
    position = -1 if label is None else labels.index(label)
    coefs = readable(path.coefs, "coefs")[:, position]
    ax = _axes(ax, "Coefficient")
    sizes = np.abs(coefs).max(axis=0)
    order = np.argsort(-sizes, kind="stable")[: min(np.count_nonzero(sizes), top + _MAX_GREY_LINES)]
    ax.plot(path.Cs, coefs[:, order[top:]], color="0.8", linewidth=0.6)
    lines = ax.plot(path.Cs, coefs[:, order[:top]])
    if lines:
        names = [f"x{j}" if path.feature_names is None else printable(str(path.feature_names[j])) for j in order[:top]]
        for text in ax.legend(lines, names, fontsize="small", frameon=False).get_texts():
            text.set_parse_math(False)  # a dollar sign in a name is not mathematics
    ax.set_title(printable(f"Class {labels[position]}"), parse_math=False)
    return ax


def validation_curve(model: LogisticRegressionCV, ax: Any = None) -> Any:
    """Draw a fitted `LogisticRegressionCV`'s mean score against C, with its standard error and the chosen C.

    Parameters
    ----------
    model : LogisticRegressionCV
    ax : matplotlib Axes, optional
        Where to draw. The default is a new figure.

    Returns
    -------
    matplotlib Axes
    """
    if not (isinstance(model, LogisticRegressionCV) and hasattr(model, "scores_")):
        raise TypeError(f"Expected a fitted fastlogit.LogisticRegressionCV, got {model!r}.")
    scores = model.scores_
    if isinstance(scores, dict):  # the legacy layout
        scores = np.atleast_3d(next(iter(scores.values()))).swapaxes(1, 2)
    scores = scores[~np.isnan(scores).all(axis=(1, 2))]  # a fold with no score took no part in the choice
    name = model._scoring()
    ax = _axes(ax, f"Held-out {name if isinstance(name, str) else 'score'}")
    order = np.argsort(model.Cs_)
    for ratio, table in zip(model.l1_ratios_, scores.swapaxes(0, 1)[:, :, order], strict=True):
        mean = table.mean(axis=0)
        error = table.std(axis=0) / np.sqrt(max(len(table) - 1, 1))
        (line,) = ax.plot(model.Cs_[order], mean, marker="o", markersize=3, label=f"l1_ratio = {ratio:g}")
        ax.fill_between(model.Cs_[order], mean - error, mean + error, color=line.get_color(), alpha=0.2, linewidth=0)
    chosen = float(np.ravel(model.C_)[0])
    ax.axvline(chosen, color="0.3", linestyle="--", label=f"chosen C = {chosen:.3g}")
    ax.legend(frameon=False)
    return ax
