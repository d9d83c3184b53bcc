"""Fits the encoder to training rows."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
import torch
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from kanbench import UserError
from kanbench.data import limits
from kanbench.data.encoder import Encoder
from kanbench.data.table import Schema, Table

Scaling = Literal["standard", "quantile"]
QUANTILE_POINTS = 256
# Rank among the rows, rank among the distinct values, and place in the range. A judgement, not a tuned figure: the
# ranks spread the rows evenly, and a little of the range keeps far values apart.
VIEW_WEIGHTS = (4, 4, 1)
SMOOTH_DEGREE = 8
PRIOR_ROWS = 5  # shrinks a rare value's mean towards the smooth trend


def quantile_map(column: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Knots and levels of a rising map onto [-1, 1].

    It blends a value's rank among the rows, its rank among the distinct values, and its place in
    the range. Rank alone would squeeze a mostly-zero column, or a long tail, into one spline interval.
    """
    values, counts = np.unique(column, return_counts=True)
    if len(values) == 1:
        return np.repeat(values, QUANTILE_POINTS), np.zeros(QUANTILE_POINTS)
    views = (np.cumsum(counts) - counts / 2, np.arange(len(values)), values)
    levels = np.average([np.interp(view, view[[0, -1]], [-1, 1]) for view in views], axis=0, weights=VIEW_WEIGHTS)
    if len(values) <= QUANTILE_POINTS:
        kept = np.arange(QUANTILE_POINTS)
    else:
        kept = np.searchsorted(levels, np.linspace(-1, 1, QUANTILE_POINTS))
    kept = kept.clip(max=len(values) - 1)
    return values[kept], levels[kept]


def value_lookup(column: np.ndarray, target: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """Knots and levels that give each repeated value its mean target, if no smooth curve could.

    Amounts, tariffs and codes often act value by value. A grid fine enough for them overfits every other column.
    """
    values, which, counts = np.unique(column, return_inverse=True, return_counts=True)
    spare = len(values) - SMOOTH_DEGREE - 1
    if not (spare > SMOOTH_DEGREE and len(values) <= min(QUANTILE_POINTS, len(column) / 10)):
        return None
    means, ranks = np.bincount(which, target) / counts, np.arange(len(values))
    trend = np.polynomial.Chebyshev.fit(ranks, means, SMOOTH_DEGREE, w=np.sqrt(counts))(ranks)
    # An F test of the trend's lack of fit, with the whole variance as a cautious measure of the noise.
    if counts @ (means - trend) ** 2 / spare <= 3 * target.var():
        return None
    levels = (counts * means + PRIOR_ROWS * trend.clip(means.min(), means.max())) / (counts + PRIOR_ROWS)
    kept = np.arange(QUANTILE_POINTS).clip(max=len(values) - 1)
    return values[kept], np.interp(levels, [levels.min(), levels.max()], [-1, 1])[kept]


def _maps(table: Table, rows: np.ndarray, numbers: np.ndarray) -> list[tuple[int, np.ndarray, np.ndarray]]:
    """(column, knots, levels): a quantile map for each number, then the lookups that some deserve."""
    maps = [(index, *quantile_map(column)) for index, column in enumerate(numbers.T)]
    # A mean of many classes means nothing, and rows of one group are not the independent evidence that the test needs.
    if len(table.classes or ()) <= 2 and table.groups is None and table.times is None:
        lookups = (value_lookup(column, table.target[rows].astype(float)) for column in numbers.T)
        maps += [(index, *lookup) for index, lookup in enumerate(lookups) if lookup]
    return maps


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
    table: Table, rows: np.ndarray, scaling: Scaling, scale_only: Sequence[str] | None, max_categories: int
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
    if names and scaling == "quantile":
        source, knots, levels = map(np.array, zip(*_maps(table, rows, numbers)))
    elif names:
        scaler = StandardScaler().fit(numbers)
        chosen = np.isin(names, names if scale_only is None else scale_only)
        mean[chosen], scale[chosen] = scaler.mean_[chosen], scaler.scale_[chosen]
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
