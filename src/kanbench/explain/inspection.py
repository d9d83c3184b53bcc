"""A trained model on its own data: how good it is, and how much it relies on each original column."""

from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from kanbench.data.table import Column
from kanbench.explain.strength import edge_strengths, sample_rows
from kanbench.nn.bags import Bag
from kanbench.nn.edges import EdgeNetwork
from kanbench.reporting import metrics
from kanbench.training.importance import importance_of, rows_to_shuffle, shuffled_answers, some
from kanbench.training.saved import Predictor, Run

SAMPLE_ROWS = 4_000
SHUFFLES = 3  # of the held-out rows, which may be few
BACKGROUND_ROWS = 300


class Inspection:
    """`network` is the model's KAN, or the first of a bag of them, or else None."""

    def __init__(self, run: Run, data_path: Path | str | None = None) -> None:
        self.run, self.predictor = run, run.predictor
        self.schema, self.encoder = run.predictor.schema, run.predictor.encoder
        self.data = run.data(data_path)
        self.features = self.data.table.features.iloc[some(self.data.prepared.split.train, SAMPLE_ROWS)]
        self.background = self.features.iloc[:BACKGROUND_ROWS]  # the rows over which effects are averaged
        model = run.predictor.network
        self.members = model.size if isinstance(model, Bag) else 0
        first = model.member(0) if isinstance(model, Bag) else model
        self.network = first.float() if isinstance(first, EdgeNetwork) else None
        self.additive = self.network is not None and len(self.network.layers) == 1 and not self.members

    @property
    def output_names(self) -> list[str]:
        """Of the columns of `effect_scale`."""
        classes = self.schema.classes
        return [self.schema.target] if not classes else classes[1:] if len(classes) == 2 else classes

    def logits(self, answers: np.ndarray) -> np.ndarray:
        """Log-odds for two classes, and log-probabilities less their mean for more. Values stay as they are."""
        if not self.schema.classes:
            return answers
        logs = np.log(answers.clip(min=metrics.LEAST_CHANCE))
        return np.diff(logs) if logs.shape[-1] == 2 else logs - logs.mean(-1, keepdims=True)

    def effect_scale(self, answers: np.ndarray) -> np.ndarray:
        """Values, or chances in per cent. An additive classifier's effects are exact only in its logits."""
        if self.additive or not self.schema.classes:
            return self.logits(answers)
        return 100 * answers[..., -len(self.output_names) :]

    def quality(self) -> tuple[str, metrics.Scores, metrics.Scores]:
        """Which rows it is judged on, its scores there, and those of the trivial answer."""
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
            answers = np.concatenate([model.predict(table.features.iloc[own]) for model, own in parts])
            where, scores = f"{len(rows):,} {where}", metrics.score(answers, table.target[rows])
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
        if not prepared.members:
            return [(self.predictor, some(prepared.split.val, most))]
        share = max(2, most // self.members)
        return [(self.predictor.member(k), some(member.val, share)) for k, member in enumerate(prepared.members)]

    @cached_property
    def importance(self) -> pd.DataFrame:
        """A row for each column, the most important first.

        `importance` is its share of the change in predictions when each column in turn is shuffled in training rows.
        `permutation` is the check on other rows: the share by which their error grows when it is shuffled.
        """
        metric, losses, sizes = metrics.METRICS["log_loss" if self.schema.classes else "rmse"], [], []
        for model, rows in self._held_out(rows_to_shuffle(self.predictor)):
            rows = some(np.tile(rows, SHUFFLES), SHUFFLES * len(rows))
            each = shuffled_answers(model, self.data.table.features.iloc[rows])
            losses.append([metric.compute(answers, self.data.table.target[rows]) for answers in each])
            sizes.append(len(rows))
        loss, *shuffled = np.average(np.array(losses), 0, sizes)
        permutation = pd.Series(shuffled, [column.name for column in self.schema.columns]) / (loss or 1) - 1
        return importance_of(self.predictor, self.features).to_frame("importance").assign(permutation=permutation)

    def main_features(self, most: int) -> list[str]:
        """The features of the columns that matter, the most important first."""
        importance = self.importance.importance
        columns = {column.name: column for column in self.schema.columns}
        names = importance.index[importance >= importance.max() / 200]
        return [feature for name in names for feature in columns[name].features][:most]

    def column_of(self, feature: str) -> Column:
        return next(column for column in self.schema.columns if feature in column.features)

    # The edges of `network`

    @property
    def kan(self) -> EdgeNetwork:
        assert self.network is not None
        return self.network

    def _own(self, inputs: Tensor) -> Tensor:
        taken = self.encoder.member_inputs
        return inputs if taken is None else inputs[..., taken[0]]

    def encode(self, features: pd.DataFrame) -> Tensor:
        return self._own(self.encoder.encode(*self.schema.arrays(features)))

    @cached_property
    def inputs(self) -> Tensor:
        return self.encode(self.features.iloc[sample_rows(self.kan, len(self.features)).numpy()])

    @cached_property
    def input_features(self) -> np.ndarray:
        """The feature behind each of its inputs."""
        return self.encoder.input_features(self.schema)[self._own(torch.arange(self.encoder.width)).numpy()]

    @cached_property
    def strengths(self) -> list[Tensor]:
        return edge_strengths(self.kan, self.inputs)
