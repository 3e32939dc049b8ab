"""Plots against the penalty's strength."""

from typing import Any

import numpy as np

_MAX_LINES = 500


def _axes(ax: Any, ylabel: str) -> Any:
    import matplotlib.pyplot as plt

    ax = ax or plt.subplots(layout="constrained")[1]
    ax.set(xscale="log", xlabel="C (weaker penalty to the right)", ylabel=ylabel)
    return ax


def coefficient_path(path: Any, ax: Any = None, *, label: Any = None, top: int = 10) -> Any:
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
    classes = path.classes.tolist()
    if label is not None and label not in classes[-path.coefs.shape[1] :]:
        raise ValueError(f"label must be one of {classes[-path.coefs.shape[1] :]}, got {label!r}.")
    position = -1 if label is None else classes.index(label) - len(classes)
    ax, coefs = _axes(ax, "Coefficient"), path.coefs[:, position]
    sizes = np.abs(coefs).max(axis=0)
    order = np.argsort(-sizes, kind="stable")[: min(np.count_nonzero(sizes), top + _MAX_LINES)]
    ax.plot(path.Cs, coefs[:, order[top:]], color="0.8", linewidth=0.6)
    lines = ax.plot(path.Cs, coefs[:, order[:top]])
    if lines:
        names = [f"x{j}" if path.feature_names is None else str(path.feature_names[j]) for j in order[:top]]
        for text in ax.legend(lines, names, fontsize="small", frameon=False).get_texts():
            text.set_parse_math(False)  # a dollar sign in a name is not mathematics
    ax.set_title(f"Class {classes[position]}", parse_math=False)
    return ax


def validation_curve(model: Any, ax: Any = None) -> Any:
    """Draw a fitted `LogisticRegressionCV`'s mean score against C, with its standard error and the chosen C.

    Returns the matplotlib Axes.
    """
    scores = model.scores_
    if isinstance(scores, dict):
        scores = np.atleast_3d(next(iter(scores.values()))).swapaxes(1, 2)
    name = model._scoring()
    ax, order = _axes(ax, f"Held-out {name if isinstance(name, str) else 'score'}"), np.argsort(model.Cs_)
    for ratio, table in zip(model.l1_ratios_, scores.swapaxes(0, 1)[:, :, order], strict=True):
        mean, error = table.mean(axis=0), table.std(axis=0) / np.sqrt(max(len(table) - 1, 1))
        (line,) = ax.plot(model.Cs_[order], mean, marker="o", markersize=3, label=f"l1_ratio = {ratio:g}")
        ax.fill_between(model.Cs_[order], mean - error, mean + error, color=line.get_color(), alpha=0.2, linewidth=0)
    chosen = float(np.ravel(model.C_)[0])
    ax.axvline(chosen, color="0.3", linestyle="--", label=f"chosen C = {chosen:.3g}")
    ax.legend(frameon=False)
    return ax
