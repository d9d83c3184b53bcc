"""scikit-learn models that stand beside the networks, on the same rows and with the same scores."""

import warnings
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import numpy as np
import torch
from torch import nn

from kanbench.scores import best, score_for
from kanbench.training.baselines.arrays import raw_inputs
from kanbench.training.baselines.converting import to_torch

if TYPE_CHECKING:  # `predict` opens a stored baseline without Lightning
    from kanbench.data.base import TableModule

MOST_BINS = 255  # categories in a column, for scikit-learn's boosting


def predictions_of(estimator: Any, inputs: Any, data: TableModule) -> np.ndarray:
    """A column of probabilities for every class, even one that the training rows lacked, or one column of values."""
    predictions = np.zeros((len(inputs), data.prepared.schema.outputs))
    if data.table.classes:
        predictions[:, np.asarray(estimator.classes_, int)] = estimator.predict_proba(inputs)
    else:
        predictions[:, 0] = np.ravel(estimator.predict(inputs))
    return predictions


class Baseline:
    """A subclass sets `name` and implements `fit`. Imports are local, to keep them out of a network's start-up."""

    name: ClassVar[str]
    libraries: ClassVar[tuple[str, ...]] = ()  # that it imports by name. A sweep runs it again when they change.
    raw = False  # whether it takes unscaled numbers and category codes, not a network's inputs

    def fit(self, data: TableModule, seed: int) -> Any:
        """A fitted scikit-learn estimator."""
        raise NotImplementedError

    def inputs(self, data: TableModule, part: str) -> Any:
        if not self.raw:
            return data.prepared.tensors[part][0].numpy()
        features = data.table.features.iloc[data.prepared.rows(part)]
        numbers, codes = data.prepared.schema.arrays(features)
        return raw_inputs(torch.from_numpy(numbers), torch.from_numpy(codes)).numpy()

    def rows(self, data: TableModule, part: str) -> tuple[np.ndarray, np.ndarray]:
        """Inputs, and the target as indices of classes or in its own units."""
        prepared = data.prepared
        target = prepared.target if data.table.classes else prepared.target - prepared.offset
        return self.inputs(data, part), target[prepared.rows(part)]

    def validation(self, data: TableModule) -> tuple[Any, np.ndarray] | None:
        """The validation rows, without any class that the training rows lack. None if that leaves none."""
        inputs, target = self.rows(data, "val")
        usable = np.ones(len(target), bool)
        if data.table.classes:
            usable = np.isin(target, data.table.target[data.prepared.split.train])
        return (inputs[usable], target[usable]) if usable.any() else None

    def leaf_rows(self, data: TableModule) -> int:
        """The libraries' 20 rows in a leaf would leave a small table no split."""
        return int(np.clip(len(data.prepared.split.train) // 20, 2, 20))

    def settled(self, estimator: Any) -> dict[str, Any]:
        """The options that would give this fit's choices without any validation rows."""
        return {}

    def to_torch(self, estimator: Any, data: TableModule, inputs: int) -> nn.Module | None:
        """The form in which it is stored, if there is one."""
        return to_torch(estimator, data.preprocessing(), inputs, self.raw)

    def weights(self, data: TableModule) -> np.ndarray | None:
        """Of the training rows, as `sample_weight`."""
        weights = data.prepared.weights
        return None if weights is None else weights[data.prepared.split.train].numpy()


class Trivial(Baseline):
    """The constant baseline: always the classes' shares, or the mean."""

    name = "trivial"

    def fit(self, data: TableModule, seed: int) -> Any:
        from sklearn.dummy import DummyClassifier, DummyRegressor

        estimator = DummyClassifier() if data.table.classes else DummyRegressor()
        return estimator.fit(*self.rows(data, "train"), sample_weight=self.weights(data))


class Linear(Baseline):
    """Logistic or ridge regression.

    Args:
        penalties: Strengths of the L2 penalty, among which the validation rows choose.
        metric: By which they choose. With null, or if it does not apply, the task's default. A sweep sets its own.
    """

    name = "linear"

    def __init__(self, penalties: tuple[float, ...] = (10.0, 1.0, 0.1), metric: str | None = "accuracy") -> None:
        self.penalties = penalties
        self.metric = metric

    def fit(self, data: TableModule, seed: int) -> Any:
        from sklearn.exceptions import ConvergenceWarning
        from sklearn.linear_model import LogisticRegression, Ridge

        from kanbench.training.metrics import score

        def candidate(penalty: float) -> Any:
            estimator = LogisticRegression(alpha=penalty, max_iter=500) if data.table.classes else Ridge(penalty)
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                return estimator.fit(*self.rows(data, "train"), sample_weight=self.weights(data))

        if not len(data.prepared.split.val):
            return candidate(float(np.median(self.penalties)))
        candidates = [candidate(penalty) for penalty in self.penalties]
        metric = score_for(self.metric, data.prepared.schema.outputs)
        inputs, target = self.rows(data, "val")
        scores = [score(predictions_of(each, inputs, data), target, [metric.name])[metric.name] for each in candidates]
        return candidates[best(metric.error(np.array(scores, float)))]

    def settled(self, estimator: Any) -> dict[str, Any]:
        return {"penalties": [estimator.alpha]}


class Boosting(Baseline):
    """Histogram gradient boosting on the raw numbers and categories, stopped early on the validation rows.

    Args:
        max_iter: The most boosting rounds.
        learning_rate: The shrinkage of each tree.
        l2_regularization: At scikit-learn's default of 0, leaves for very rare classes blow up.
        max_leaf_nodes: In each tree.
        min_samples_leaf: By default 20, or fewer on a small table.
        max_features: The share of columns that each split may choose among.
        takes: The table's own `frame`, or the networks' `encoded` inputs, which can include target encoding.
    """

    name = "boosting"

    def __init__(
        self,
        max_iter: int = 300,
        learning_rate: float = 0.1,
        l2_regularization: float = 1.0,
        max_leaf_nodes: int = 31,
        min_samples_leaf: int | None = None,
        max_features: float = 1.0,
        takes: Literal["encoded", "frame"] = "frame",
    ) -> None:
        self.raw = takes == "frame"
        self.min_samples_leaf = min_samples_leaf
        self.options = {
            "max_iter": max_iter,
            "learning_rate": learning_rate,
            "l2_regularization": l2_regularization,
            "max_leaf_nodes": max_leaf_nodes,
            "max_features": max_features,
        }

    def inputs(self, data: TableModule, part: str) -> Any:
        inputs = super().inputs(data, part)
        if self.raw:
            codes = inputs[:, len(data.prepared.schema.numbers) :]
            codes[codes >= MOST_BINS] = np.nan  # the rarest, since the commonest have the lowest codes
        return inputs

    def fit(self, data: TableModule, seed: int) -> Any:
        from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

        inputs, target = self.rows(data, "train")
        inputs[:, np.isnan(inputs).all(0)] = 0  # an empty column cannot be binned
        validation = dict(zip(("X_val", "y_val"), self.validation(data) or ()))
        kind = HistGradientBoostingClassifier if data.table.classes else HistGradientBoostingRegressor
        estimator = kind(
            categorical_features=self.raw & (np.arange(inputs.shape[1]) >= len(data.prepared.schema.numbers)),
            min_samples_leaf=self.min_samples_leaf or self.leaf_rows(data),
            early_stopping=bool(validation),
            n_iter_no_change=20,
            random_state=seed,
            **self.options,
        )
        return estimator.fit(inputs, target, sample_weight=self.weights(data), **validation)

    def settled(self, estimator: Any) -> dict[str, Any]:
        return {"max_iter": int(estimator.n_iter_)}
