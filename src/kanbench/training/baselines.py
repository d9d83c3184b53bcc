"""scikit-learn models that stand beside the networks, on the same rows and with the same scores."""

import time
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from kanbench import UserError
from kanbench.data.base import TableModule
from kanbench.nn.arrays import ArrayModel, raw_inputs
from kanbench.paths import replacing
from kanbench.training import checkpoints, metrics
from kanbench.training.converting import to_torch
from kanbench.training.saved import Predictor, network_state

CHECKED_ROWS = 1_000


class Baseline:
    """A subclass sets `name` and implements `fit`. Imports are local, to keep them out of a network's start-up."""

    name: ClassVar[str]
    raw: ClassVar[bool] = False  # whether it takes unscaled numbers and category codes, not a network's inputs

    def fit(self, data: TableModule, seed: int) -> Any:
        """A fitted scikit-learn estimator."""
        raise NotImplementedError

    def inputs(self, data: TableModule, part: str) -> np.ndarray:
        if not self.raw:
            return data.prepared.tensors[part][0].numpy()
        features = data.table.features.iloc[getattr(data.prepared.split, part)]
        numbers, codes = data.prepared.schema.arrays(features)
        return raw_inputs(torch.from_numpy(numbers), torch.from_numpy(codes)).numpy()

    def rows(self, data: TableModule, part: str) -> tuple[np.ndarray, np.ndarray]:
        """Inputs, and the target as indices of classes or in its own units."""
        return self.inputs(data, part), data.table.target[getattr(data.prepared.split, part)]

    def weights(self, data: TableModule) -> np.ndarray | None:
        """Of the training rows, as `sample_weight`."""
        return None if data.prepared.weights is None else data.prepared.weights.numpy()


class Trivial(Baseline):
    """Always the majority class, or the mean."""

    name = "trivial"

    def fit(self, data: TableModule, seed: int) -> Any:
        from sklearn.dummy import DummyClassifier, DummyRegressor

        estimator = DummyClassifier() if data.table.classes else DummyRegressor()
        return estimator.fit(*self.rows(data, "train"), sample_weight=self.weights(data))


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
                return estimator.fit(*self.rows(data, "train"), sample_weight=self.weights(data))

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
    raw = True

    def __init__(self, max_iter: int = 300, learning_rate: float = 0.1, l2_regularization: float = 1.0) -> None:
        self.options = {
            "max_iter": max_iter,
            "learning_rate": learning_rate,
            "l2_regularization": l2_regularization,
        }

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
        return estimator.fit(inputs, target, sample_weight=self.weights(data), **validation)


class BaselineModel:
    """The `Model` of a baseline."""

    def __init__(self, baseline: Baseline, name: str | None, seed: int, extra: Sequence[metrics.Metric]) -> None:
        self.baseline = baseline
        self.seed = seed
        self.extra_metrics = extra
        self.fields: dict[str, Any] = {"model": name or baseline.name}
        self.estimator: Any = None
        self.arrays: ArrayModel | None = None

    def fit(self, data: TableModule, folder: Path, checkpoint: Path | None) -> None:
        if checkpoint is not None:
            raise UserError("a baseline cannot be resumed. Leave out --ckpt_path.")
        start = time.perf_counter()
        with threadpool_limits(torch.get_num_threads()):
            self.estimator = self.baseline.fit(data, self.seed)
        self.fields["train_seconds"] = time.perf_counter() - start
        self.arrays = self._as_arrays(data)
        if self.arrays is None:
            kind = type(self.estimator).__name__
            self.fields["not_stored"] = f"{kind} cannot be stored as plain arrays, as linear models and trees can."
            return
        description = checkpoints.describe(data.preprocessing()) | {"baseline": self.baseline.name}
        with replacing(folder / checkpoints.FINAL_CHECKPOINT) as partial:
            torch.save({"kanbench": description, "state_dict": self.arrays.state_dict(prefix="network.")}, partial)

    def _as_arrays(self, data: TableModule) -> ArrayModel | None:
        """None unless they give the estimator's own answers on some test rows."""
        inputs = self.baseline.inputs(data, "test")[:CHECKED_ROWS]
        arrays = to_torch(self.estimator, data.preprocessing(), inputs.shape[1], self.baseline.raw)
        if arrays is None:
            return None
        try:
            found = self._stored_answers(arrays, data, data.prepared.split.test[:CHECKED_ROWS])
        except (RuntimeError, IndexError):  # the baseline has made inputs of its own
            return None
        slack = 1e-4 * float(data.prepared.encoder.target_scale)
        return arrays if np.allclose(found, self._answers(data, inputs), atol=slack) else None

    def _stored_answers(self, arrays: ArrayModel, data: TableModule, rows: np.ndarray) -> np.ndarray:
        predictor = Predictor(data.prepared.schema, data.prepared.encoder, arrays)
        return predictor.predict(data.table.features.iloc[rows])

    def _answers(self, data: TableModule, inputs: np.ndarray) -> np.ndarray:
        answers = np.zeros((len(inputs), data.prepared.schema.outputs))
        with threadpool_limits(torch.get_num_threads()):
            if data.table.classes:  # training may lack a rare class
                answers[:, self.estimator.classes_] = self.estimator.predict_proba(inputs)
            else:
                answers[:, 0] = self.estimator.predict(inputs)
        return answers

    def load(self, checkpoint: dict[str, Any]) -> None:
        if "baseline" not in checkpoint["kanbench"]:
            raise UserError("the checkpoint holds a network, not a baseline. Use the config.yaml of its run.")
        self.arrays = ArrayModel(network_state(checkpoint))

    def evaluate(self, data: TableModule, part: str) -> metrics.Evaluation:
        rows = getattr(data.prepared.split, part)
        if self.estimator is None and self.arrays is not None:
            answers = torch.from_numpy(self._stored_answers(self.arrays, data, rows))
        else:
            answers = torch.from_numpy(self._answers(data, self.baseline.inputs(data, part)))
        target = torch.from_numpy(data.table.target[rows])
        return metrics.Evaluation(answers, target, metrics.score(answers, target, self.extra_metrics))

    def results(self) -> dict[str, Any]:
        return self.fields
