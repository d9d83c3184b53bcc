"""An extra input for a number that acts value by value: each value's mean target.

Amounts, tariffs and codes often do. A grid fine enough for such a column would overfit every other.
"""

from typing import Literal

import numpy as np
from sklearn.model_selection import KFold

from kanbench.data.encoder import KNOTS
from kanbench.data.table import Table

TargetMeans = Literal["none", "cross_fitted", "in_sample"]
SMOOTH_DEGREE = 8
PRIOR_ROWS = 5  # shrinks a rare value's mean towards the smooth trend
LACK_OF_FIT = 3  # the F statistic above which no smooth curve will do
FOLDS = 5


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


def value_lookup(column: np.ndarray, target: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """Knots and levels that give each repeated value its mean target, if no smooth curve could."""
    values, which = np.unique(column, return_inverse=True)
    if not 2 * SMOOTH_DEGREE + 1 < len(values) <= min(KNOTS, len(column) / 10):
        return None
    means, lack_of_fit = _means(which, target, len(values))
    if lack_of_fit <= LACK_OF_FIT:
        return None
    kept = np.arange(KNOTS).clip(max=len(values) - 1)
    return values[kept], _scaled(means, means)[kept]


def lookups(table: Table, rows: np.ndarray, numbers: np.ndarray) -> dict[int, tuple[np.ndarray, np.ndarray]]:
    """The knots and levels of each column that deserves a lookup. `numbers` are those of the `rows`."""
    # A mean of many classes means nothing, and rows of one group are not the independent evidence that the test needs.
    if len(table.classes or ()) > 2 or table.groups is not None or table.times is not None:
        return {}
    found = (value_lookup(column, table.target[rows].astype(float)) for column in numbers.T)
    return {index: lookup for index, lookup in enumerate(found) if lookup}


def cross_fitted(column: np.ndarray, target: np.ndarray) -> np.ndarray:
    """For each training row, the lookup that the other rows give, so that no input holds the row's own target."""
    values, which = np.unique(column, return_inverse=True)
    overall, _ = _means(which, target, len(values))
    inputs = np.empty(len(column))
    for others, held in KFold(FOLDS, shuffle=True, random_state=0).split(which):
        means, _ = _means(which[others], target[others], len(values))
        inputs[held] = _scaled(means, overall)[which[held]]
    return inputs
