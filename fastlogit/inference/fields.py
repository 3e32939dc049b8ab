"""The fields of a `Summary`, from an estimate and its losses."""

from typing import Any

from .estimate import Estimate
from .terms import Terms


def table_fields(estimate: Estimate, terms: Terms, labels: list[Any], reference: int) -> dict[str, Any]:
    """Return the table of terms, and what follows from the estimate. `labels` are those of all the classes."""
    is_softmax = estimate.coef.shape[1] > 1
    rows = slice(None) if is_softmax else 0
    return {
        "coef": estimate.in_table_order(estimate.coef)[rows],
        "std_err": estimate.std_err()[rows],
        "names": ["intercept"] * estimate.intercept + terms.names,
        "classes": [labels[k] for k in estimate.outputs] if is_softmax else None,
        "reference": labels[reference],
        "has_intercept": estimate.intercept,
        "_levels": tuple(map(tuple, terms.categorical)),
        "_estimate": estimate._asdict(),
    }


def likelihood_fields(
    loss: float, null_loss: float, log_orderings: float = 0.0, saturated: float = 0.0
) -> dict[str, Any]:
    """Return the measures of fit.

    Grouped data has `log_orderings`, the log of its multinomial coefficients, and `saturated`, the saturated model's
    log-likelihood without that.
    """
    return {
        "log_likelihood": log_orderings - loss,
        "null_log_likelihood": log_orderings - null_loss,
        "deviance": max(2 * (saturated + loss), 0.0),
        "lr_statistic": max(2 * (null_loss - loss), 0.0),
    }
