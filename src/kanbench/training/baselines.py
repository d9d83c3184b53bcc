"""scikit-learn models that stand beside the networks, on the same rows and with the same scores."""

import time
import warnings
from typing import Any, ClassVar

import numpy as np
import torch

from kanbench.data.base import TableModule
from kanbench.training import metrics


class Baseline:
    """A subclass sets `name` and implements `fit`. Imports are local, to keep them out of a network's start-up."""

    name: ClassVar[str]

    def inputs(self, data: TableModule, part: str) -> np.ndarray:
        return data.prepared.tensors[part][0].numpy()

    def fit(self, data: TableModule, seed: int) -> Any:
        """A fitted scikit-learn estimator."""
        raise NotImplementedError

    def rows(self, data: TableModule, part: str) -> tuple[np.ndarray, np.ndarray]:
        return self.inputs(data, part), data.table.target[getattr(data.prepared.split, part)]

    def answers(self, estimator: Any, data: TableModule, part: str) -> tuple[torch.Tensor, torch.Tensor]:
        inputs, target = self.rows(data, part)
        answers = np.zeros((len(target), data.prepared.schema.outputs))
        if data.table.classes:
            answers[:, estimator.classes_] = estimator.predict_proba(inputs)  # training may lack a rare class
        else:
            answers[:, 0] = estimator.predict(inputs)
        return torch.from_numpy(answers), torch.from_numpy(target)

    def run(self, data: TableModule, seed: int) -> tuple[dict[str, Any], dict[str, metrics.Scores]]:
        """Fields for the result, and the scores on validation and test rows."""
        parts = [part for part in ("val", "test") if len(getattr(data.prepared.split, part))]
        start = time.perf_counter()
        estimator = self.fit(data, seed)
        fields = {"train_seconds": time.perf_counter() - start}
        return fields, {part: metrics.score(*self.answers(estimator, data, part)) for part in parts}


class Trivial(Baseline):
    """Always the majority class, or the mean."""

    name = "trivial"

    def fit(self, data: TableModule, seed: int) -> Any:
        from sklearn.dummy import DummyClassifier, DummyRegressor

        return (DummyClassifier() if data.table.classes else DummyRegressor()).fit(*self.rows(data, "train"))


class Linear(Baseline):
    """Logistic or ridge regression.

    Args:
        penalties: Strengths of the L2 penalty, among which the validation rows choose.
    """

    name = "linear"

    def __init__(self, penalties: tuple[float, ...] = (10.0, 1.0, 0.1)) -> None:
        self.penalties = penalties

    def fit(self, data: TableModule, seed: int) -> Any:
        from sklearn.exceptions import ConvergenceWarning
        from sklearn.linear_model import LogisticRegression, Ridge

        def candidate(penalty: float) -> Any:
            estimator = LogisticRegression(C=1 / penalty, max_iter=500) if data.table.classes else Ridge(penalty)
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                return estimator.fit(*self.rows(data, "train"))

        if not len(data.prepared.split.val):
            return candidate(float(np.median(self.penalties)))
        return max(map(candidate, self.penalties), key=lambda fitted: fitted.score(*self.rows(data, "val")))


class Boosting(Baseline):
    """Histogram gradient boosting on the raw numbers and categories, stopped early on the validation rows.

    Args:
        max_iter: The most boosting rounds.
        learning_rate: The shrinkage of each tree.
        l2_regularization: At scikit-learn's default of 0, leaves for very rare classes blow up.
    """

    name = "boosting"

    def __init__(self, max_iter: int = 300, learning_rate: float = 0.1, l2_regularization: float = 1.0) -> None:
        self.options = {
            "max_iter": max_iter,
            "learning_rate": learning_rate,
            "l2_regularization": l2_regularization,
        }

    def inputs(self, data: TableModule, part: str) -> np.ndarray:
        rows = getattr(data.prepared.split, part)
        numbers, codes = data.prepared.schema.arrays(data.table.features.iloc[rows])
        return np.hstack([numbers, np.where((codes < 0) | (codes > 254), np.nan, codes)])

    def fit(self, data: TableModule, seed: int) -> Any:
        from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

        inputs, target = self.rows(data, "train")
        inputs[:, np.isnan(inputs).all(0)] = 0  # an empty column cannot be binned
        val_inputs, val_target = self.rows(data, "val")
        usable = np.isin(val_target, target) if data.table.classes else np.ones(len(val_target), bool)
        kind = HistGradientBoostingClassifier if data.table.classes else HistGradientBoostingRegressor
        estimator = kind(
            categorical_features=np.arange(inputs.shape[1]) >= len(data.prepared.schema.numbers),
            min_samples_leaf=int(np.clip(len(target) // 20, 2, 20)),
            early_stopping=bool(usable.any()),
            n_iter_no_change=20,
            random_state=seed,
            **self.options,
        )
        validation = {"X_val": val_inputs[usable], "y_val": val_target[usable]} if usable.any() else {}
        return estimator.fit(inputs, target, **validation)
