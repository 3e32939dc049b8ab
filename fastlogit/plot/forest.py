"""The coefficient plot."""

from typing import Any

import numpy as np

from ..inference.tables import printable

_MARKERS = "osD^v<>ph*"  # so that classes differ in more than colour


def coefficients(summary: Any, ax: Any = None) -> Any:
    """Draw each coefficient with its 95% interval, leaving out the intercept.

    Parameters
    ----------
    summary : Summary or MarginalEffects
        From `LogisticRegression.summary`, or that summary's `marginal_effects`.
    ax : matplotlib.axes.Axes, optional
        Where to draw. The default is a new figure whose height suits the number of terms.

    Returns
    -------
    matplotlib.axes.Axes
    """
    if not hasattr(summary, "conf_int") or not hasattr(summary, "names"):
        raise TypeError(f"Expected the result of model.summary(X, y), got a {type(summary).__name__}.")
    first = int(getattr(summary, "has_intercept", False))
    names = summary.names[first:]
    coef = np.atleast_2d(summary.coef)[:, first:]
    bounds = summary.conf_int().reshape(len(coef), -1, 2)[:, first:]
    defined = np.isfinite(bounds).all(axis=2)
    if ax is None:
        import matplotlib.pyplot as plt

        height = 1.2 + len(names) * (0.2 + 0.1 * len(coef))
        ax = plt.subplots(figsize=(7, min(height, 60)), layout="constrained")[1]
    ax.axvline(0, color="0.5", linewidth=0.8, zorder=1)
    points = []
    for k, shown in enumerate(defined):
        at = np.flatnonzero(shown) + 0.75 * (k - (len(coef) - 1) / 2) / len(coef)
        points += ax.plot(coef[k, shown], at, _MARKERS[k % len(_MARKERS)], markersize=5, zorder=3)
        ax.hlines(at, *bounds[k, shown].T, color=points[-1].get_color(), linewidth=1.5)
    for row in range(1, len(names), 2):
        ax.axhspan(row - 0.5, row + 0.5, color="0.5", alpha=0.08, linewidth=0, zorder=0)
    remarks = np.select([np.isinf(coef).any(axis=0), ~defined.all(axis=0)], [" (infinite)", " (undetermined)"], "")
    labels = [printable(name) + remark for name, remark in zip(names, remarks.tolist(), strict=True)]
    ax.set_yticks(range(len(names)), labels, parse_math=False)
    ax.set_ylim(max(len(names), 1) - 0.5, -0.5)
    ax.tick_params(axis="y", length=0)
    ax.spines[["top", "right", "left"]].set_visible(False)
    link = getattr(summary, "link", None)
    unit = {None: "Average marginal effect", "logit": "Log odds ratio"}.get(link, f"Coefficient ({link})")
    ax.set_xlabel(f"{unit}, with 95% interval")
    if summary.classes is not None:
        title = f"Against {printable(str(summary.reference))}" if link else "Class"
        labels = [printable(str(label)) for label in summary.classes]
        legend = ax.legend(points, labels, title=title, frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
        for text in (*legend.get_texts(), legend.get_title()):
            text.set_parse_math(False)
    return ax
