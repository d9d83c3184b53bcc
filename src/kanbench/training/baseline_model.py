"""The `Model` of a baseline."""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from threadpoolctl import threadpool_limits
from torch import nn

from kanbench import Diverged, UserError
from kanbench.data.base import TableModule
from kanbench.nn.arrays import load_baseline
from kanbench.paths import replacing
from kanbench.reporting import metrics
from kanbench.training import checkpoints
from kanbench.training.baselines import Baseline, answers_of
from kanbench.training.model import Evaluation
from kanbench.training.saved import Predictor, network_state

CHECKED_ROWS = 1_000


class BaselineModel:
    def __init__(self, baseline: Baseline, name: str | None, seed: int, extra: Sequence[metrics.Metric]) -> None:
        self.baseline = baseline
        self.seed = seed
        self.extra_metrics = extra
        self.fields: dict[str, Any] = {"model": name or baseline.name}
        self.estimator: Any = None
        self.arrays: nn.Module | None = None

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

    def _as_arrays(self, data: TableModule) -> nn.Module | None:
        """None unless they give the estimator's own answers on some test rows."""
        inputs = self.baseline.inputs(data, "test")[:CHECKED_ROWS]
        try:
            if (arrays := self.baseline.to_torch(self.estimator, data, inputs.shape[1])) is None:
                return None
            found = self._stored_answers(arrays, data, data.prepared.split.test[:CHECKED_ROWS])
        except (RuntimeError, LookupError, ValueError):  # it only looks like a linear model, or has inputs of its own
            return None
        slack = 1e-4 * float(data.prepared.encoder.target_scale)
        return arrays if np.allclose(found, self._answers(data, inputs), atol=slack) else None

    def _stored_answers(self, arrays: nn.Module, data: TableModule, rows: np.ndarray) -> np.ndarray:
        predictor = Predictor(data.prepared.schema, data.prepared.encoder, arrays)
        return predictor.predict(data.table.features.iloc[rows])

    def _answers(self, data: TableModule, inputs: np.ndarray) -> np.ndarray:
        with threadpool_limits(torch.get_num_threads()):
            return answers_of(self.estimator, inputs, data)

    def load(self, checkpoint: dict[str, Any]) -> None:
        if "baseline" not in checkpoint["kanbench"]:
            raise UserError("the checkpoint holds a network, not a baseline. Use the config.yaml of its run.")
        self.arrays = load_baseline(network_state(checkpoint))

    def evaluate(self, data: TableModule, part: str) -> Evaluation:
        rows = getattr(data.prepared.split, part)
        if self.estimator is None and self.arrays is not None:
            answers = self._stored_answers(self.arrays, data, rows)
        else:
            answers = self._answers(data, self.baseline.inputs(data, part))
        if not np.isfinite(answers).all():
            raise Diverged("the baseline's predictions are not finite.")
        target = data.table.target[rows]
        return Evaluation(answers, target, metrics.score(answers, target, self.extra_metrics))

    def results(self) -> dict[str, Any]:
        return self.fields
