"""A trained model on its own data: each original column's importance and effect, found by asking it to predict."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from kanbench.explain.strength import edge_strengths, sample_rows
from kanbench.nn.bags import Bag
from kanbench.nn.edges import EdgeNetwork
from kanbench.reporting import metrics
from kanbench.training.importance import importance_of, rows_to_shuffle, shuffled_answers, some
from kanbench.training.saved import Predictor, Run

Arrays = tuple[np.ndarray, np.ndarray]  # numbers and codes, as `Schema.arrays` gives them
SAMPLE_ROWS = 4_000
SHUFFLES = 3  # of the held-out rows, which may be few
BACKGROUND_ROWS = 300
CURVE_POINTS = 60
MOST_BARS = 12
LEAST_CHANCE = 1e-15


@dataclass
class Curve:
    feature: str
    at: np.ndarray  # raw values, or category names
    values: np.ndarray  # [len(at), series]
    data: np.ndarray  # the feature's training values, or each category's share of the rows
    band: np.ndarray | None = None  # [2, len(at), series] the lowest and highest of a bag's members
    blank: np.ndarray | None = None  # [series] the value where a number is missing
    blank_share: float = 0.0


class Inspection:
    """`network` is the model's KAN, or the first of a bag of them, or else None."""

    def __init__(self, run: Run, data_path: Path | str | None = None) -> None:
        self.predictor = run.predictor
        self.schema, self.encoder = run.predictor.schema, run.predictor.encoder
        self.data = run.data(data_path)
        self.features = self.data.table.features.iloc[some(self.data.prepared.split.train, SAMPLE_ROWS)]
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

    def effect_scale(self, answers: np.ndarray) -> np.ndarray:
        """Log-odds for two classes, log-probabilities less their mean for more, and the target's units for values."""
        if not self.schema.classes:
            return answers
        logs = np.log(answers.clip(min=LEAST_CHANCE))
        return np.diff(logs) if logs.shape[-1] == 2 else logs - logs.mean(-1, keepdims=True)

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

    def _loss(self, answers: np.ndarray, target: np.ndarray) -> float:
        if self.schema.classes:
            return float(metrics.METRICS["log_loss"].compute(answers, target) or 0)
        return float(np.mean((answers[:, 0] - target) ** 2) / self.encoder.target_scale.item() ** 2)

    @cached_property
    def importance(self) -> pd.DataFrame:
        """A row for each column, the most important first.

        `importance` is its share of the change in predictions when each column in turn is shuffled in training rows.
        `permutation` is the check on other rows: the rise in their loss when it is shuffled.
        """
        rises, sizes = [], []
        for model, rows in self._held_out(rows_to_shuffle(self.predictor)):
            rows = some(np.tile(rows, SHUFFLES), SHUFFLES * len(rows))
            each = shuffled_answers(model, self.data.table.features.iloc[rows])
            loss, *shuffled = (self._loss(answers, self.data.table.target[rows]) for answers in each)
            rises.append(np.array(shuffled) - loss)
            sizes.append(len(rows))
        permutation = pd.Series(np.average(rises, 0, sizes), [column.name for column in self.schema.columns])
        return importance_of(self.predictor, self.features).to_frame("importance").assign(permutation=permutation)

    def main_features(self, most: int) -> list[str]:
        """The features of the columns that matter, the most important first."""
        importance = self.importance.importance
        columns = {column.name: column for column in self.schema.columns}
        names = importance.index[importance >= importance.max() / 200]
        return [feature for name in names for feature in columns[name].features][:most]

    # Effects

    def _points(self, feature: str) -> tuple[np.ndarray, np.ndarray]:
        """Where a feature's curve is drawn, and its `data`."""
        column = self.data.table.features[feature].iloc[self.data.prepared.split.train]
        if feature in self.schema.vocabulary:
            shares = column.value_counts(normalize=True)
            shares = shares[shares > 0].iloc[:MOST_BARS]
            return shares.index.to_numpy(object), shares.to_numpy()
        data = self.features[feature].dropna().to_numpy()
        data = data if len(data) else np.zeros(1)
        at = np.unique(data)
        if len(at) > CURVE_POINTS:
            ranks = np.quantile(data, np.linspace(0.005, 0.995, CURVE_POINTS // 2))
            at = np.unique(np.r_[ranks, np.linspace(ranks[0], ranks[-1], CURVE_POINTS // 2)])
        return at, data

    def _set_to(self, rows: pd.DataFrame, feature: str, at: np.ndarray) -> Arrays:
        """All the rows with the feature at the first value, then all at the next, and so on."""
        setting = np.repeat(at, len(rows))
        repeated = rows.iloc[np.tile(np.arange(len(rows)), len(at))]
        return self.schema.arrays(
            repeated.assign(**{feature: pd.Categorical(setting) if at.dtype == object else setting})
        )

    @property
    def background(self) -> pd.DataFrame:
        """The training rows over which effects are averaged."""
        return self.features.iloc[:BACKGROUND_ROWS]

    def _mean_answers(self, arrays: Arrays) -> np.ndarray:
        """`[settings, 1 + members, series]` on `effect_scale`: the whole model's, and then each member's."""
        scaled = self.effect_scale(self.predictor.predict_with_members(*arrays))
        return scaled.reshape(-1, len(self.background), *scaled.shape[1:]).mean(1)

    def effect(self, feature: str) -> Curve:
        """How the `background` rows' mean prediction changes when the feature is set to each value in all of them."""
        at, data = self._points(feature)
        blank_share = float(self.features[feature].isna().mean())
        settings = np.r_[at, np.nan] if blank_share else at
        changes = self._mean_answers(self._set_to(self.background, feature, settings))
        changes -= self._mean_answers(self.schema.arrays(self.background))
        members = changes[: len(at), 1:]
        band = np.stack([members.min(1), members.max(1)]) if self.members else None
        return Curve(
            feature, at, changes[: len(at), 0], data, band, changes[-1, 0] if blank_share else None, blank_share
        )

    # The edges of `network`

    @property
    def kan(self) -> EdgeNetwork:
        assert self.network is not None
        return self.network

    def _own(self, inputs: Tensor) -> Tensor:
        taken = self.encoder.member_inputs
        return inputs if taken is None else inputs[..., taken[0]]

    @cached_property
    def inputs(self) -> Tensor:
        rows = sample_rows(self.kan, len(self.features)).numpy()
        return self._own(self.encoder.encode(*self.schema.arrays(self.features.iloc[rows])))

    @cached_property
    def input_features(self) -> np.ndarray:
        """The feature behind each of its inputs."""
        return self.encoder.input_features(self.schema)[self._own(torch.arange(self.encoder.width)).numpy()]

    @cached_property
    def strengths(self) -> list[Tensor]:
        return edge_strengths(self.kan, self.inputs)

    @torch.no_grad()
    def edge_curves(self, feature: str) -> Curve:
        """What the feature adds to each node of the first layer, relative to its mean over the training rows."""
        at, data = self._points(feature)
        encoded = self._own(self.encoder.encode(*self._set_to(self.features.iloc[:1], feature, at)))
        as_they_are = torch.where(torch.tensor(self.input_features == feature), self.inputs, encoded[0])
        nodes, usual = (self.kan.layers[0](self.kan.select(x)) for x in (encoded, as_they_are))
        return Curve(feature, at, (nodes - usual.mean(0)).numpy(), data)
