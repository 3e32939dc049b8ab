"""The command line's model."""

from typing import Any

import numpy as np


class LeanPipeline:
    """A step of features and then a classifier. A model file holds it as scikit-learn's `Pipeline`."""

    data_options_: dict[str, Any]  # how the training file was read

    def __init__(self, steps: list[tuple[str, Any]]) -> None:
        self.steps = steps
        # The other parameters of a Pipeline, at their defaults.
        self.transform_input = None
        self.memory = None
        self.verbose = False

    @property
    def classes_(self) -> np.ndarray:
        return self.steps[-1][1].classes_

    def predict_log_proba(self, X: Any) -> np.ndarray:
        (_, features), (_, classifier) = self.steps
        return classifier.predict_log_proba(features.transform(X))


def steps_of(model: Any) -> list[Any]:
    """Return the steps of either kind of pipeline. Any other model is its own only step."""
    return [step for _, step in model.steps] if hasattr(model, "steps") else [model]
