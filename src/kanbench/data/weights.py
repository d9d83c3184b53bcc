"""How much each row counts, in training and in the choice of an epoch."""

from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from kanbench import UserError
from kanbench.data.table import Table

ClassWeight = Literal["balanced"] | dict[Any, float]


def _by_class(table: Table, rows: np.ndarray, class_weight: ClassWeight) -> np.ndarray:
    """A weight for each class, given the training rows."""
    if not table.classes:
        raise UserError("class_weight needs classes, but this is a regression.")
    if class_weight == "balanced":
        weights = None if table.weights is None else table.weights[rows]
        totals = np.bincount(table.target[rows], weights, len(table.classes))
        return np.divide(1, totals, out=np.zeros(len(totals)), where=totals > 0)
    named = {str(name): weight for name, weight in class_weight.items()}
    if unknown := set(named) - set(table.classes):
        raise UserError(f"class_weight names {min(unknown)!r}, but the classes are: {', '.join(table.classes[:20])}.")
    return np.array([named.get(name, 1.0) for name in table.classes])


def row_weights(table: Table, train: np.ndarray, class_weight: ClassWeight | None) -> Tensor | None:
    """Each row's own weight times its class's, with a mean of 1 over `train`. None where all count alike."""
    if table.weights is None and class_weight is None:
        return None
    weights = np.ones(len(table.target)) if table.weights is None else table.weights
    if class_weight is not None:
        weights = weights * _by_class(table, train, class_weight)[table.target]
    if not (np.isfinite(weights).all() and weights.min() >= 0 and weights[train].max() > 0):
        raise UserError("weights must be numbers, with none blank or negative, and not all zero.")
    return torch.tensor(weights / weights[train].mean(), dtype=torch.float32)
