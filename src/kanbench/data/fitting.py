"""Fits the encoder to training rows."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
import torch
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from kanbench import UserError
from kanbench.data import limits
from kanbench.data.encoder import FAR, KNOTS, Encoder
from kanbench.data.table import Schema, Table
from kanbench.data.target_means import lookups

Scaling = Literal["standard", "quantile"]
# Rank among the rows, rank among the distinct values, and place in the range. A judgement, not a tuned figure: the
# ranks spread the rows evenly, and a little of the range keeps far values apart.
VIEW_WEIGHTS = (4, 4, 1)


def quantile_map(column: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Knots and levels of a rising map onto [-1, 1].

    It blends a value's rank among the rows, its rank among the distinct values, and its place in
    the range. Rank alone would squeeze a mostly-zero column, or a long tail, into one spline interval.
    """
    values, counts = np.unique(column, return_counts=True)
    if len(values) == 1:
        return np.repeat(values, KNOTS), np.zeros(KNOTS)
    views = (np.cumsum(counts) - counts / 2, np.arange(len(values)), values)
    levels = np.average([np.interp(view, view[[0, -1]], [-1, 1]) for view in views], axis=0, weights=VIEW_WEIGHTS)
    evenly_spaced = np.searchsorted(levels, np.linspace(-1, 1, KNOTS))
    kept = np.arange(KNOTS) if len(values) <= KNOTS else evenly_spaced
    kept = kept.clip(max=len(values) - 1)
    return values[kept], levels[kept]


def _standard_map(mean: float, scale: float) -> tuple[np.ndarray, np.ndarray]:
    levels = np.linspace(-FAR, FAR, KNOTS)
    return mean + scale * levels, levels


def _vocabulary(table: Table, rows: np.ndarray, most: int) -> dict[str, list[str]]:
    """The most frequent categories of each column. The others encode as all zeros, like unseen ones."""
    vocabulary = {}
    for name, values in table.features.select_dtypes("category").items():
        codes = values.cat.codes.to_numpy()[rows, None]
        fitted = OneHotEncoder(max_categories=most + 1).fit(codes)
        rare = fitted.infrequent_categories_[0]
        frequent = np.setdiff1d(fitted.categories_[0], [] if rare is None else rare)
        vocabulary[str(name)] = values.cat.categories[frequent].tolist()
    return vocabulary


def fit_encoder(
    table: Table,
    rows: np.ndarray,
    scaling: Scaling,
    scale_only: Sequence[str] | None,
    max_categories: int,
    with_target_means: bool = False,
) -> tuple[Schema, Encoder]:
    names = list(table.features.select_dtypes(float))
    if unknown := set(scale_only or ()) - set(names):
        raise UserError(f"scale_only names {sorted(unknown)}, which are not numeric columns.")
    vocabulary = _vocabulary(table, rows, max_categories)
    sizes = [len(known) for known in vocabulary.values()]
    limits.check("inputs after encoding", len(names) + sum(sizes))
    limits.check("cells after encoding", (len(names) + sum(sizes)) * len(table.target))

    train = table.features[names].iloc[rows]
    fill = train.median().fillna(0)
    numbers = train.fillna(fill).to_numpy(float)
    mean, scale = np.zeros(len(names)), np.ones(len(names))
    source = np.arange(len(names))
    knots = levels = np.zeros((len(names), 0))
    if names and scaling == "standard":
        scaler = StandardScaler().fit(numbers)
        chosen = np.isin(names, names if scale_only is None else scale_only)
        mean[chosen], scale[chosen] = scaler.mean_[chosen], scaler.scale_[chosen]
    extra = lookups(table, rows, numbers) if with_target_means else []
    if names and (scaling == "quantile" or extra):
        # Each input is then a piecewise linear map of some column: (column, knots, levels).
        scaled = map(quantile_map, numbers.T) if scaling == "quantile" else map(_standard_map, mean, scale)
        maps = [(index, *knots_and_levels) for index, knots_and_levels in enumerate(scaled)]
        source, knots, levels = map(np.array, zip(*maps, *extra))
    target = StandardScaler().fit([[-1], [1]] if table.classes else table.target[rows, None])
    state = {
        "fill": fill.to_numpy(float),
        "source": source,
        "knots": knots,
        "levels": levels,
        "mean": mean,
        "scale": scale,
        "flagged": np.flatnonzero(train.isna().any()),
        "hot_column": np.repeat(np.arange(len(sizes)), sizes),
        "hot_code": np.array([code for size in sizes for code in range(size)], np.int64),
        "target_mean": target.mean_,
        "target_scale": target.scale_,
    }
    schema = Schema(table.target_name, table.classes, table.columns, names, vocabulary)
    return schema, Encoder({name: torch.tensor(values) for name, values in state.items()})
