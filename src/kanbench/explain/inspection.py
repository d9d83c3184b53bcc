"""A trained model on its own data: how good it is, and how much it relies on each original column."""

from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from kanbench.data.generated import UNUSED
from kanbench.data.table import Column
from kanbench.explain.strength import edge_strengths, sample_rows
from kanbench.nn.edges import EdgeNetwork
from kanbench.scores import Scores
from kanbench.training import metrics
from kanbench.training.bags.networks import Bag
from kanbench.training.importance import (
    MOST_ROWS,
    importance_of,
    predictions_with_shuffled,
    rows_to_shuffle,
    some,
    twins,
)
from kanbench.training.saved import Predictor, Run

SHUFFLES = 3  # of the held-out rows, which may be few
BACKGROUND_ROWS = 300


class Inspection:
    """`network` is the model's KAN, or the first of a bag of them, or else None."""

    def __init__(self, run: Run, data_path: Path | str | None = None) -> None:
        run.predictor.require_usable()
        self.run, self.predictor = run, run.predictor
        self.schema, self.encoder = run.predictor.schema, run.predictor.encoder
        self.data = run.data(data_path)
        self.features = self.data.table.features.iloc[some(self.data.prepared.split.train, MOST_ROWS)]
        self.background = self.features.iloc[:BACKGROUND_ROWS]  # the rows over which effects are averaged
        model = run.predictor.network
        self.members = model.size if isinstance(model, Bag) else 0
        first = model.member(0) if isinstance(model, Bag) else model
        self.network = first.float() if isinstance(first, EdgeNetwork) else None
        self.is_transformed = len(self.encoder.transforms) > 0  # so that an input may stand for several columns
        has_one_layer = self.network is not None and len(self.network.layers) == 1
        # Inputs that are made of two columns, the commonest among the members first.
        names = pd.Series([] if self.is_transformed else self.encoder.input_names(self.schema), dtype=object)
        self.generated = names[~names.isin([*self.features, UNUSED])].value_counts()
        self.mixes_columns = self.is_transformed or len(self.generated) > 0
        self.additive = has_one_layer and not self.members and not self.mixes_columns

    def member(self, number: int) -> Predictor:
        """One member of a bag, alone."""
        bag: Any = self.predictor.network
        alone = Bag([bag.member(number)], None if bag.inputs is None else bag.inputs[[number]])
        alone.own_encoder = getattr(bag, "own_encoder", None)  # type: ignore[assignment]
        return Predictor(self.schema, self.encoder, alone)

    def predict_with_members(self, features: pd.DataFrame) -> np.ndarray:
        """`[rows, 1 + members, outputs]`: the model's predictions, and then those of any members."""
        bag = self.predictor.network
        if not isinstance(bag, Bag):
            return self.predictor.predict(features)[:, None]

        def predict(numbers: Tensor, codes: Tensor) -> Tensor:
            each = bag.each(bag.share(self.predictor.inputs(numbers, codes)))
            outputs = torch.cat([bag.average(each).unsqueeze(0), each])
            return self.encoder.target.decode(outputs, self.encoder.offset(numbers)).transpose(0, 1)

        return self.predictor.in_chunks(predict, *self.schema.arrays(features)).numpy()

    @property
    def output_names(self) -> list[str]:
        """Of the columns of `effect_scale`."""
        classes = self.schema.classes
        return [self.schema.target] if not classes else classes[1:] if len(classes) == 2 else classes

    def logits(self, predictions: np.ndarray) -> np.ndarray:
        """Log-odds for two classes, and log-probabilities less their mean for more. Values stay as they are."""
        if not self.schema.classes:
            return predictions
        logs = np.log(predictions.clip(min=metrics.LEAST_PROBABILITY))
        return np.diff(logs) if logs.shape[-1] == 2 else logs - logs.mean(-1, keepdims=True)

    def effect_scale(self, predictions: np.ndarray) -> np.ndarray:
        """Values, or probabilities in per cent. An additive classifier's effects are exact only in its logits."""
        if self.additive or not self.schema.classes:
            return self.logits(predictions)
        return 100 * predictions[..., -len(self.output_names) :]

    def quality(self) -> tuple[str, Scores, Scores]:
        """Which rows it is judged on, its scores there, and those of the constant baseline."""
        table, split = self.data.table, self.data.prepared.split
        stored = self.run.result if (self.run.folder / "result.json").is_file() else {}
        if len(split.test):
            where, parts = "test rows, which it has not seen", [(self.predictor, split.test)]
        else:
            seen = "seen" if self.checked_on == "training" else "used to choose when to stop"
            where, parts = f"{self.checked_on} rows, which it has {seen}", self._held_out(len(table.target))
        rows = np.concatenate([own for _, own in parts])
        if "test_scores_from_folds" in stored and not len(split.test):
            where = "the rows that compare held out, before it was refitted on all"
            scores = {name.removeprefix("test_"): value for name, value in stored.items() if name.startswith("test_")}
        else:
            predictions = np.concatenate([model.predict(table.features.iloc[own]) for model, own in parts])
            where, scores = f"{len(rows):,} {where}", metrics.score(predictions, table.target[rows])
        known = table.target[split.train]
        usual = np.bincount(known, minlength=self.schema.outputs) / len(known) if table.classes else [known.mean()]
        return where, scores, metrics.score(np.tile(usual, (len(rows), 1)), table.target[rows])

    # Importance

    @property
    def checked_on(self) -> str:
        """The rows on which `permutation` is measured."""
        return "validation" if len(self.data.prepared.split.val) > 1 else "training"

    def _held_out(self, most: int) -> list[tuple[Predictor, np.ndarray]]:
        """Rows, with the model or the member that did not train on them."""
        prepared = self.data.prepared
        if self.checked_on == "training":
            return [(self.predictor, some(prepared.split.train, most))]
        if not self.members:
            return [(self.predictor, some(prepared.split.val, most))]
        share = max(2, most // self.members)
        return [(self.member(k), some(member.val, share)) for k, member in enumerate(prepared.members)]

    @cached_property
    def twins(self) -> dict[str, list[Column]]:
        """The columns behind each row of `importance`."""
        return twins(self.schema.columns, self.features)

    @cached_property
    def importance(self) -> pd.DataFrame:
        """A row for each column, the most important first. Columns that say the same share one, under joined names.

        `importance` is its share of the change in predictions when each column in turn is shuffled in training rows.
        `permutation` is the check on other rows: the share by which their error grows when it is shuffled.
        """
        metric, losses, sizes = "log_loss" if self.schema.classes else "rmse", [], []
        for model, rows in self._held_out(rows_to_shuffle(self.predictor)):
            rows = some(np.tile(rows, SHUFFLES), SHUFFLES * len(rows))
            each = predictions_with_shuffled(model, self.data.table.features.iloc[rows], [[], *self.twins.values()])
            losses.append(
                [metrics.score(shuffled, self.data.table.target[rows], [metric])[metric] for shuffled in each]
            )
            sizes.append(len(rows))
        loss, *shuffled = np.average(np.array(losses), 0, sizes)
        permutation = pd.Series(shuffled, list(self.twins)) / (loss or 1) - 1
        return importance_of(self.predictor, self.features).to_frame("importance").assign(permutation=permutation)

    def main_features(self, most: int) -> list[str]:
        """The features of the columns that matter, the most important first."""
        importance = self.importance.importance
        names = importance.index[importance >= importance.max() / 200]
        return [feature for name in names for column in self.twins[name] for feature in column.features][:most]

    def column_of(self, feature: str) -> Column:
        return next(column for column in self.schema.columns if feature in column.features)

    # The edges of `network`

    @property
    def kan(self) -> EdgeNetwork:
        assert self.network is not None
        return self.network

    def _of_first_member(self, inputs: Tensor) -> Tensor:
        taken = getattr(self.encoder, "member_inputs", None)
        return inputs if taken is None else inputs[..., taken[0]]

    def encode(self, features: pd.DataFrame) -> Tensor:
        return self._of_first_member(self.encoder.encode(*self.schema.arrays(features)))

    @cached_property
    def inputs(self) -> Tensor:
        return self.encode(self.features.iloc[sample_rows(self.kan, len(self.features)).numpy()])

    @cached_property
    def input_features(self) -> np.ndarray:
        """The feature behind each of its inputs."""
        positions = self._of_first_member(torch.arange(self.encoder.width)).numpy()
        return np.array(self.encoder.input_names(self.schema), object)[positions]

    @cached_property
    def strengths(self) -> list[Tensor]:
        return edge_strengths(self.kan, self.inputs)
