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
from kanbench.nn.arrays import bag_of_baselines, load_baseline, raw_inputs
from kanbench.nn.bags import Bag
from kanbench.paths import replacing
from kanbench.reporting import metrics
from kanbench.training import checkpoints
from kanbench.training.baselines import Baseline, Trivial, answers_of
from kanbench.training.model import Evaluation
from kanbench.training.saved import cells_per_row

CHECKED_ROWS = 1_000


class BaselineModel:
    def __init__(self, baseline: Baseline, name: str | None, seed: int, extra: Sequence[metrics.Metric]) -> None:
        self.baseline = baseline
        self.seed = seed
        self.extra_metrics = extra
        self.fields: dict[str, Any] = {"model": name or baseline.name}
        self.estimators: list[Any] = []  # one for each member of a bag, or else one
        self.arrays: nn.Module | None = None  # in their place, once loaded

    def fit(self, data: TableModule, folder: Path, checkpoint: Path | None) -> None:
        if checkpoint is not None:
            raise UserError("a baseline cannot be resumed. Leave out --ckpt_path.")
        self.fields["train_seconds"] = 0.0
        stored = []
        for number, member in enumerate(data.each_member()):
            self._check_classes(member)
            start = time.perf_counter()
            with threadpool_limits(torch.get_num_threads()):
                self.estimators.append(self.baseline.fit(member, (self.seed + number) % 2**32))
            self.fields["train_seconds"] += time.perf_counter() - start
            stored.append(self._as_arrays(self.estimators[-1], member))
        self.fields["settled"] = [self.baseline.settled(estimator) for estimator in self.estimators]
        members = [arrays for arrays in stored if arrays is not None]
        if len(members) < len(stored):
            kind = type(self.estimators[0]).__name__
            self.fields["not_stored"] = f"{kind} cannot be stored as plain arrays, as linear models and trees can."
            return
        arrays = bag_of_baselines(members, data.prepared.encoder.member_inputs) if data.prepared.members else members[0]
        description = checkpoints.describe(data.preprocessing()) | {"baseline": self.baseline.name}
        with replacing(folder / checkpoints.FINAL_CHECKPOINT) as partial:
            torch.save({"kanbench": description, "state_dict": arrays.state_dict(prefix="network.")}, partial)

    def _check_classes(self, data: TableModule) -> None:
        """Given one class, each library fails in a way of its own."""
        if not data.table.classes or isinstance(self.baseline, Trivial):
            return
        seen = np.unique(data.table.target[data.prepared.split.train])
        if len(seen) == 1:
            raise UserError(
                f"every training row has the class {data.table.classes[seen[0]]!r}, so there is nothing to learn. "
                "The other classes have too few rows, or lie only in the groups or times that are held out."
            )

    def _as_arrays(self, estimator: Any, data: TableModule) -> nn.Module | None:
        """None unless they give the estimator's own answers on some rows."""
        part = "test" if len(data.prepared.split.test) else "train"
        inputs = self.baseline.inputs(data, part)[:CHECKED_ROWS]
        try:
            if (arrays := self.baseline.to_torch(estimator, data, inputs.shape[1])) is None:
                return None
            found = self._stored_answers(arrays, data, part, slice(CHECKED_ROWS))
        except (RuntimeError, LookupError, ValueError):  # it only looks like a linear model, or has inputs of its own
            return None
        slack = 1e-4 * float(data.prepared.encoder.target_scale)
        return arrays if np.allclose(found, self._answers(estimator, data, inputs), atol=slack) else None

    @torch.no_grad()
    def _stored_answers(self, arrays: nn.Module, data: TableModule, part: str, rows: slice) -> np.ndarray:
        prepared = data.prepared
        if arrays.takes_raw_inputs:
            features = data.table.features.iloc[getattr(prepared.split, part)[rows]]
            inputs = raw_inputs(*map(torch.from_numpy, prepared.schema.arrays(features)))
        else:
            inputs = prepared.tensors[part][0][rows]
        chunks = prepared.encoder.chunks(len(inputs), cells_per_row(arrays, inputs.shape[1]))
        return prepared.encoder.answer(torch.cat([arrays(inputs[chunk].double()) for chunk in chunks])).numpy()

    def _answers(self, estimator: Any, data: TableModule, inputs: np.ndarray) -> np.ndarray:
        with threadpool_limits(torch.get_num_threads()):
            return answers_of(estimator, inputs, data)

    def load(self, checkpoint: dict[str, Any]) -> None:
        if "baseline" not in checkpoint["kanbench"]:
            raise UserError("the checkpoint holds a network, not a baseline. Use the config.yaml of its run.")
        self.arrays = load_baseline(checkpoints.network_part(checkpoint["state_dict"]))

    def _member_answers(self, number: int, data: TableModule, part: str) -> np.ndarray:
        if self.arrays is None:
            return self._answers(self.estimators[number], data, self.baseline.inputs(data, part))
        arrays = self.arrays.member(number) if isinstance(self.arrays, Bag) else self.arrays
        return self._stored_answers(arrays, data, part, slice(None))

    def evaluate(self, data: TableModule, part: str) -> Evaluation:
        each = [self._member_answers(number, member, part) for number, member in enumerate(data.each_member())]
        answers = np.concatenate(each) if part == "val" else np.mean(each, axis=0)
        if not np.isfinite(answers).all():
            raise Diverged("the baseline's predictions are not finite.")
        target = data.prepared.target[getattr(data.prepared.split, part)]
        return Evaluation(answers, target, metrics.score(answers, target, self.extra_metrics))

    def results(self) -> dict[str, Any]:
        return self.fields
