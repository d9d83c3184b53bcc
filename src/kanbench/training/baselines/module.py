"""The LightningModule of a baseline. It trains for no epochs, and is scored and stored as a network is."""

import copy
import time
from typing import Any, Self

import numpy as np
import torch
from threadpoolctl import threadpool_limits
from torch import nn

from kanbench import Diverged, UserError
from kanbench.data.base import TableModule
from kanbench.data.batches import Batch
from kanbench.results import Predictions
from kanbench.training import checkpoints
from kanbench.training.baselines import Baseline, Trivial, predictions_of
from kanbench.training.baselines.arrays import bag_of_baselines, load_baseline
from kanbench.training.module import TabularModule
from kanbench.training.saved import Predictor

CHECKED_ROWS = 1_000


class BaselineModule(TabularModule):
    """Has a `network` only once its estimators are fitted, and only if they can be stored as arrays."""

    trainer_options = {
        **dict.fromkeys(("enable_progress_bar", "enable_checkpointing", "enable_model_summary"), False),
        **dict.fromkeys(("callbacks", "precision", "min_epochs", "min_steps", "gradient_clip_val"), None),
        **{"max_epochs": 0, "accelerator": "cpu", "strategy": "auto", "devices": 1, "num_nodes": 1},
    }
    baseline: Baseline
    seed: int
    estimators: list[Any]  # one for each member of a bag, or else one
    fields: dict[str, Any]

    @classmethod
    def around(cls, baseline: Baseline, name: str | None, seed: int) -> Self:
        module = cls(name=name or baseline.name)
        module.baseline, module.seed, module.estimators, module.fields = baseline, seed, [], {}
        return module

    def build(self, inputs: int, outputs: int) -> Self:
        self.in_features, self.out_features = inputs, outputs
        self.configure_metrics()
        return self

    def configure_optimizers(self) -> None:
        return None

    def _members(self) -> list[TableModule]:
        """For each member of a bag, the data with its rows and inputs alone."""
        if self.data.members == 1:
            return [self.data]
        members = [copy.copy(self.data) for _ in self.data.prepared.training_rows]
        for number, member in enumerate(members):
            member.prepared = self.data.prepared.member(number)  # type: ignore[attr-defined]
        return members

    def on_fit_start(self) -> None:
        self.fields["train_seconds"] = 0.0
        stored = []
        for number, data in enumerate(self._members()):
            self._check_classes(data)
            start = time.perf_counter()
            with threadpool_limits(torch.get_num_threads()):
                self.estimators.append(self.baseline.fit(data, (self.seed + number) % 2**32))
            self.fields["train_seconds"] += time.perf_counter() - start
            stored.append(self._as_arrays(self.estimators[-1], data))
        self.fields["settled"] = [self.baseline.settled(estimator) for estimator in self.estimators]
        arrays = [member for member in stored if member is not None]
        if len(arrays) < len(stored):
            kind = type(self.estimators[0]).__name__
            self.fields["not_stored"] = f"{kind} cannot be stored as plain arrays, as linear models and trees can."
        else:
            self.network = bag_of_baselines(arrays, self.data.prepared.encoder) if self.data.members > 1 else arrays[0]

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
        """None unless they give the estimator's own predictions on some rows."""
        part = "test" if len(data.prepared.split.test) else "train"
        inputs = self.baseline.inputs(data, part)[:CHECKED_ROWS]
        try:
            if (arrays := self.baseline.to_torch(estimator, data, inputs.shape[1])) is None:
                return None
            stored = self._from_arrays(arrays, data, part, slice(CHECKED_ROWS))
        except RuntimeError, LookupError, ValueError:  # it only looks like a linear model, or has inputs of its own
            return None
        slack = 1e-4 * float(data.prepared.encoder.target.scale)
        return arrays if np.allclose(stored, self._from_estimator(estimator, data, inputs), atol=slack) else None

    # Predictions, as yet without a regression's trend and clipping

    def _from_arrays(self, arrays: nn.Module, data: TableModule, part: str, rows: slice) -> np.ndarray:
        prepared = data.prepared
        predictor = Predictor(prepared.schema, prepared.encoder, arrays)
        if arrays.takes_raw_inputs:
            features = data.table.features.iloc[prepared.rows(part)[rows]]
            inputs = predictor.inputs(*map(torch.from_numpy, prepared.schema.arrays(features)))
        else:
            inputs = prepared.tensors[part][0][rows].double()
        outputs, scaler = predictor.in_chunks(arrays, inputs), prepared.encoder.target
        return (outputs.softmax(1) if data.table.classes else outputs * scaler.scale + scaler.mean).numpy()

    def _from_estimator(self, estimator: Any, data: TableModule, inputs: np.ndarray) -> np.ndarray:
        with threadpool_limits(torch.get_num_threads()):
            return predictions_of(estimator, inputs, data)

    def _predict(self, number: int, data: TableModule, part: str) -> np.ndarray:
        if self.estimators:
            return self._from_estimator(self.estimators[number], data, self.baseline.inputs(data, part))
        arrays = self.network.member(number) if data.members > 1 else self.network  # type: ignore[operator]
        return self._from_arrays(arrays, data, part, slice(None))

    def _evaluation_step(self, batch: Batch) -> None:
        """`evaluate` takes all the rows at once."""

    def evaluate(self, part: str) -> None:
        prepared, rows = self.data.prepared, self.data.prepared.rows(part)
        each = [self._predict(number, data, part) for number, data in enumerate(self._members())]
        predictions = np.concatenate(each) if part == "val" else np.mean(each, axis=0)
        if not np.isfinite(predictions).all():
            raise Diverged("the baseline's predictions are not finite.")
        if not self.data.table.classes:
            predictions = prepared.encoder.target.clip(torch.tensor(predictions + prepared.offset[rows, None])).numpy()
        self.log_scores(part, Predictions(rows, prepared.target[rows], predictions))

    def results(self) -> dict[str, Any]:
        return {"model": self.name, **self.fields}

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint.pop(self.CHECKPOINT_HYPER_PARAMS_KEY, None)
        checkpoint["kanbench"] = checkpoints.describe(self.preprocessing) | {"baseline": self.baseline.name}

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        if self._trainer is not None and self.trainer.state.fn == "fit":
            raise UserError("a baseline cannot be resumed. Leave out --ckpt_path.")
        if "baseline" not in checkpoint["kanbench"]:
            raise UserError("the checkpoint holds a network, not a baseline. Use the config.yaml of its run.")
        assert self.preprocessing is not None
        self.network = load_baseline(checkpoints.network_part(checkpoint["state_dict"]), self.preprocessing.encoder)
