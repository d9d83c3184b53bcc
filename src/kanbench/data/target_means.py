"""Target encoding for a number that acts value by value, as amounts, tariffs and codes often do.

A spline grid that is fine enough for such a column would overfit every other.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from kanbench.data.encoder import Block, Columns, Target
from kanbench.data.scaling import KNOTS, Map, PiecewiseLinear

SMOOTH_DEGREE = 8
PRIOR_ROWS = 5  # shrinks a rare value's mean towards the smooth trend
LACK_OF_FIT = 3  # the F statistic above which no smooth curve will do
FOLDS = 5


class TargetMeans(PiecewiseLinear):
    """Each value's mean target, for the numbers whose effect no smooth curve follows.

    If `binned`, a number with too many values gets a mean for each of its quantile bins.
    """

    uses_target = True

    def __init__(self, binned: bool = False) -> None:
        super().__init__()
        self.binned = binned

    def fit(self, x: Columns, target: Target) -> None:
        # A mean of many classes means nothing, and the F-test needs independent rows.
        first, _, values = _distinct_rows(target)
        columns = x.numbers.numpy()[first].T if target.classes <= 2 and target.is_iid else ()
        maps = (mean_target_map(column, values, self.binned) for column in columns)
        self.set_maps({position: found for position, found in enumerate(maps) if found})

    def pad_like(self, copies: Sequence[Block]) -> None:
        """Give a constant input for each column that only other members of the bag chose."""
        columns = torch.cat([block.columns for block in copies]).unique().tolist()
        maps = dict(zip(self.columns.tolist(), zip(self.knots.numpy(), self.levels.numpy())))
        self.set_maps({column: maps.get(column, (np.zeros(KNOTS), np.zeros(KNOTS))) for column in columns})

    def cross_fit(self, x: Columns, target: Target) -> Tensor:
        inputs = self(x)
        first, copy_of, values = _distinct_rows(target)
        for position, column in enumerate(self.columns.tolist()):
            if not target.in_sample_means and self.levels[position].any():
                means = _out_of_fold_means(x.numbers[first, column].numpy(), values, self.binned)
                inputs[:, position] = torch.from_numpy(means[copy_of])
        return inputs


def _distinct_rows(target: Target) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The first of each set of copies, each row's set, and each set's mean target. A copy is no new evidence."""
    copy_of = pd.factorize(target.groups)[0]
    first = np.unique(copy_of, return_index=True)[1]
    return first, copy_of, np.bincount(copy_of, target.values) / np.bincount(copy_of)


def _levels(column: np.ndarray, binned: bool) -> tuple[np.ndarray, np.ndarray]:
    """The distinct values, and each row's. If `binned`, too many are merged into quantile bins."""
    values, which = np.unique(column, return_inverse=True)
    most = min(KNOTS, len(column) // 10)
    if len(values) <= most or not most or not binned:
        return values, which
    edges = np.quantile(column, np.arange(1, most) / most, method="lower")
    which = np.unique(np.searchsorted(edges, column), return_inverse=True)[1]
    return np.bincount(which, column) / np.bincount(which), which


def _means(which: np.ndarray, target: np.ndarray, values: int) -> tuple[np.ndarray, float]:
    """Each value's mean, shrunk towards a smooth trend, and the F statistic of that trend's lack of fit."""
    counts = np.bincount(which, minlength=values)
    means = np.bincount(which, target, values) / counts.clip(min=1)
    ranks = np.arange(values)
    trend = np.polynomial.Chebyshev.fit(ranks, means, SMOOTH_DEGREE, w=np.sqrt(counts))(ranks)
    # The whole variance is a cautious measure of the noise.
    lack_of_fit = counts @ (means - trend) ** 2 / (values - SMOOTH_DEGREE - 1) / (target.var() or np.inf)
    prior = trend.clip(means[counts > 0].min(), means[counts > 0].max())
    return (counts * means + PRIOR_ROWS * prior) / (counts + PRIOR_ROWS), lack_of_fit


def _scaled(means: np.ndarray, like: np.ndarray) -> np.ndarray:
    return np.interp(means, [like.min(), like.max()], [-1, 1])


def mean_target_map(column: np.ndarray, target: np.ndarray, binned: bool = False) -> Map | None:
    """Gives each repeated value its mean target. None if a smooth curve would do."""
    values, which = _levels(column, binned)
    if not 2 * SMOOTH_DEGREE + 1 < len(values) <= min(KNOTS, len(column) / 10):
        return None
    means, lack_of_fit = _means(which, target, len(values))
    if lack_of_fit <= LACK_OF_FIT:
        return None
    kept = np.arange(KNOTS).clip(max=len(values) - 1)
    return values[kept], _scaled(means, means)[kept]


def _out_of_fold_means(column: np.ndarray, target: np.ndarray, binned: bool) -> np.ndarray:
    from sklearn.model_selection import KFold

    values, which = _levels(column, binned)
    overall, _ = _means(which, target, len(values))
    inputs = np.empty(len(column))
    for others, held_out in KFold(FOLDS, shuffle=True, random_state=0).split(which):
        means, _ = _means(which[others], target[others], len(values))
        inputs[held_out] = np.interp(column[held_out], values, _scaled(means, overall))
    return inputs
