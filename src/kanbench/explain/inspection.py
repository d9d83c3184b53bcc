"""A trained KAN on its own data: the importance and the curves of each original column."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn import functional as F

from kanbench.explain.strength import edge_strengths, require_kan, sample_rows
from kanbench.training.saved import Run

CURVE_POINTS = 80
BACKGROUND_ROWS = 300
MOST_BARS = 12


@dataclass
class Curve:
    feature: str
    at: np.ndarray  # raw values, or category names
    values: np.ndarray  # [len(at), series], centred on the training rows
    data: np.ndarray  # the feature's training values, or each category's share


class Inspection:
    def __init__(self, run: Run, data_path: Path | str | None = None) -> None:
        self.schema, self.encoder = run.predictor.schema, run.predictor.encoder
        self.network = require_kan(run.predictor.network).float()
        self.data = run.data(data_path)
        prepared = self.data.prepared
        rows = sample_rows(self.network, len(prepared.split.train))
        self.inputs = prepared.tensors["train"][0][rows]
        self.features = self.data.table.features.iloc[prepared.split.train[rows.numpy()]]
        self.additive = len(self.network.layers) == 1

    @cached_property
    def input_features(self) -> np.ndarray:
        """The feature behind each of the encoder's outputs."""
        numbers, categories = (np.array(names, object) for names in (self.schema.numbers, list(self.schema.vocabulary)))
        return np.concatenate(
            [
                numbers[self.encoder.source.numpy()],
                numbers[self.encoder.flagged.numpy()],
                categories[self.encoder.hot_column.numpy()],
            ]
        )

    @cached_property
    def members(self) -> dict[str, Tensor]:
        """For each original column, a mask over the encoder's outputs."""
        return {
            column.name: torch.tensor(np.isin(self.input_features, column.features)) for column in self.schema.columns
        }

    @cached_property
    def strengths(self) -> list[Tensor]:
        return edge_strengths(self.network, self.inputs)

    @property
    def output_names(self) -> list[str]:
        """Of the columns of `effect_scale`."""
        classes = self.schema.classes
        return [self.schema.target] if not classes else classes[1:] if len(classes) == 2 else classes

    def effect_scale(self, outputs: Tensor) -> Tensor:
        """Log-odds for two classes, logits less their mean for more, and the target's units for regression."""
        if not self.schema.classes:
            return self.encoder.answer(outputs)
        return outputs.diff() if outputs.shape[1] == 2 else outputs - outputs.mean(1, keepdim=True)

    def first_layer(self, inputs: Tensor) -> Tensor:
        return self.network.layers[0](self.network.select(inputs))

    @cached_property
    @torch.no_grad()
    def importance(self) -> pd.DataFrame:
        """A row for each column, the most important first.

        `importance` is its share of the change in predictions when its edges are held at their means.
        `permutation` is the independent check: the rise in validation loss when its values are shuffled.
        """
        first, x = self.network.trace(self.inputs)[0]
        edges, rest = first.edges(x), torch.nn.Sequential(*self.network.layers[1:])
        nodes, centred = edges.sum(-1), edges - edges.mean(0)
        answers = self.encoder.answer(rest(nodes))

        tensors = self.data.prepared.tensors
        held_out = tensors["val"] if len(tensors["val"][1]) > 1 else tensors["train"]
        rows = sample_rows(self.network, len(held_out[1]))  # in random order, so that rolling them is a shuffle
        inputs, target = held_out[0][rows], held_out[1][rows]

        def loss(x: Tensor) -> float:
            y = self.network(x)
            return float(F.cross_entropy(y, target) if self.schema.classes else F.mse_loss(y[:, 0], target))

        found, base = {}, loss(inputs)
        for name, mask in self.members.items():
            without = self.encoder.answer(rest(nodes - centred[..., self.network.select(mask)].sum(-1)))
            shuffled = np.mean([loss(torch.where(mask, inputs.roll(step, 0), inputs)) for step in (1, 2, 3)])
            found[name] = float((without - answers).abs().mean()), shuffled - base
        table = pd.DataFrame.from_dict(found, "index", columns=["importance", "permutation"])
        table["importance"] /= table.importance.sum() or 1
        return table.sort_values("importance", ascending=False, kind="stable")

    @torch.no_grad()
    def _curve(self, feature: str, read: Callable[[Tensor], Tensor], background: int) -> Curve:
        """The mean of `read` over some rows, with the feature set to each value in turn."""
        column = self.features[feature]
        if feature in self.schema.vocabulary:
            shares = column[column.isin(self.schema.vocabulary[feature])].value_counts(normalize=True)
            shares = shares[shares > 0].iloc[:MOST_BARS]
            at, data, weights = shares.index.to_numpy(object), shares.to_numpy(), shares.to_numpy()
            setting: pd.Categorical | np.ndarray = pd.Categorical(at)
        else:
            data = column.dropna().to_numpy() if column.notna().any() else np.zeros(1)
            low, high = np.quantile(data, [0.005, 0.995])
            at = np.unique(data)
            if len(at) > CURVE_POINTS:
                ranks = np.quantile(data, np.linspace(0.005, 0.995, CURVE_POINTS // 2))
                at = np.unique(np.r_[ranks, np.linspace(low, high, CURVE_POINTS // 2)])
            weights, setting = (
                np.bincount(np.searchsorted((at[1:] + at[:-1]) / 2, data), minlength=len(at)),
                at,
            )
        encoded = self.encoder.encode(
            *self.schema.arrays(self.features.iloc[[0] * len(at)].assign(**{feature: setting}))
        )
        mask = torch.tensor(self.input_features == feature)
        values = np.array([read(torch.where(mask, row, self.inputs[:background])).mean(0).numpy() for row in encoded])
        return Curve(feature, at, values - np.average(values, 0, weights), data)

    def effect(self, feature: str) -> Curve:
        """Partial dependence on `effect_scale`. Without a hidden layer, it is the feature's exact effect."""
        return self._curve(
            feature, lambda x: self.effect_scale(self.network(x)), 1 if self.additive else BACKGROUND_ROWS
        )

    def edge_curves(self, feature: str) -> Curve:
        """What the feature adds to each node of the first layer."""
        return self._curve(feature, self.first_layer, 1)

    def main_features(self, most: int) -> list[str]:
        """The features of the columns that matter, the most important first."""
        importance = self.importance.importance
        columns = {column.name: column for column in self.schema.columns}
        return [f for name in importance.index[importance >= importance.max() / 200] for f in columns[name].features][
            :most
        ]
