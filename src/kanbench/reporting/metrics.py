"""The short way to write a metric, in NumPy. `training/metrics.py` has the standard ones."""

import math
from typing import Any

import numpy as np

from kanbench import UserError


class Metric:
    """A subclass sets `name` and `higher_is_better`, and implements `compute`."""

    name: str
    higher_is_better: bool

    def compute(self, answers: np.ndarray, target: np.ndarray) -> float | None:
        """`answers` is `[rows, classes]` probabilities or `[rows, 1]` values. None means that it does not apply."""
        raise NotImplementedError

    def as_torchmetric(self) -> Any:
        from kanbench.training.metrics import FunctionMetric

        def on_tensors(predictions: Any, target: Any) -> float:
            value = self.compute(predictions.cpu().numpy().reshape(len(target), -1), target.cpu().numpy())
            return math.nan if value is None else float(value)

        if not (hasattr(self, "name") and hasattr(self, "higher_is_better")):
            raise UserError(f"{type(self).__name__} must set `name` and `higher_is_better`.")
        return FunctionMetric(on_tensors, self.name, self.higher_is_better)
