"""How much each training row counts."""

from typing import Any, Literal

import numpy as np
import torch
from sklearn.utils.class_weight import compute_sample_weight
from torch import Tensor

from kanbench import UserError
from kanbench.data.table import Table

ClassWeight = Literal["balanced"] | dict[Any, float]


def _by_class(table: Table, rows: np.ndarray, class_weight: ClassWeight) -> np.ndarray:
    if not table.classes:
        raise UserError("class_weight needs classes, but this is a regression.")
    if class_weight == "balanced":
        return compute_sample_weight("balanced", table.target[rows])
    named = {str(name): weight for name, weight in class_weight.items()}
    if unknown := set(named) - set(table.classes):
        raise UserError(f"class_weight names {min(unknown)!r}, but the classes are: {', '.join(table.classes[:20])}.")
    return np.array([named.get(name, 1.0) for name in table.classes])[table.target[rows]]


def training_weights(table: Table, rows: np.ndarray, class_weight: ClassWeight | None) -> Tensor | None:
    """Row weights times class weights, with a mean of 1. None where all rows count alike."""
    if table.weights is None and class_weight is None:
        return None
    weights = np.ones(len(rows)) if table.weights is None else table.weights[rows]
    if class_weight is not None:
        weights = weights * _by_class(table, rows, class_weight)
    if not (np.isfinite(weights).all() and weights.min() >= 0 and weights.max() > 0):
        raise UserError("weights must be numbers, with none blank or negative, and not all zero.")
    return torch.tensor(weights / weights.mean(), dtype=torch.float32)
