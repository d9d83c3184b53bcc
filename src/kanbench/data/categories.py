"""Inputs for a column with too many levels for one-hot inputs to serve: each level's mean target, and its count.

Both are lookups, with a value for an unseen level and then one for each code.
"""

from collections.abc import Iterator

import numpy as np
import torch
from sklearn.preprocessing import TargetEncoder

from kanbench.data import splits
from kanbench.data.encoder import tamed
from kanbench.data.table import Table

FEW_LEVELS = 10  # one-hot inputs alone serve these
SMOOTHINGS = np.array([0.1, 0.3, 1.0, 3.0, 10.0])  # rows at the overall mean that are added to each level's
MOST_CLASSES = 10  # the commonest classes get a mean each
FEWEST_REPEATS = 30  # with fewer, the variance within a level is not known
FOLDS = 10


def counts(codes: np.ndarray, levels: int) -> np.ndarray:
    """On a log scale, from -1 for a level that is unseen or seen once to 1 for the commonest."""
    logs = np.log(np.bincount(codes + 1, minlength=levels + 1).clip(min=1))
    return 2 * logs / (logs.max() or 1) - 1


def smoothing(codes: np.ndarray, target: np.ndarray) -> float:
    """Empirical Bayes: the variance within the levels over that between them, rounded up to one of `SMOOTHINGS`."""
    sizes = np.bincount(codes)
    means = np.bincount(codes, target) / sizes.clip(min=1)
    repeats = len(codes) - np.count_nonzero(sizes)
    if repeats < FEWEST_REPEATS:
        return SMOOTHINGS[-1]
    within = np.square(target - means[codes]).sum() / repeats
    return next((rows for rows in SMOOTHINGS if rows * (target.var() - within) >= within), SMOOTHINGS[-1])


class TargetEncoding:
    """Fitted to the `codes` of some `rows`. There is an input for each column and target, or class of many."""

    def __init__(self, table: Table, rows: np.ndarray, codes: np.ndarray, levels: list[int]) -> None:
        self.table = table
        self.rows = rows
        self.codes = codes
        self.categories = [np.arange(count) for count in levels]

    def _targets(self) -> list[np.ndarray]:
        target, classes = self.table.target[self.rows], len(self.table.classes or ())
        if classes <= 2:
            return [target.astype(float)]
        commonest = np.argsort(-np.bincount(target, minlength=classes), kind="stable")[:MOST_CLASSES]
        return [(target == label).astype(float) for label in np.sort(commonest)]

    def _encoders(self, **options: object) -> Iterator[tuple[TargetEncoder, int, np.ndarray, np.ndarray]]:
        """Each with its target's number, its columns and its target. Columns that are smoothed alike share one."""
        for number, target in enumerate(self._targets()):
            each = np.array([smoothing(codes, target) for codes in self.codes.T])
            for smooth in np.unique(each):
                columns = np.flatnonzero(each == smooth)
                categories = [self.categories[column] for column in columns]
                encoder = TargetEncoder(categories, target_type="continuous", smooth=smooth, **options)
                yield encoder.set_output(transform="default"), number, columns, target

    def _scaled(self, means: np.ndarray, fitted: TargetEncoder, position: int, column: int) -> np.ndarray:
        """Mostly within the splines' range. The spread is the whole fit's: a cross-fitted one may be only noise."""
        spread = fitted.encodings_[position][self.codes[:, column]].std()
        is_flat = spread <= 1e-9 * abs(fitted.target_mean_)
        return np.zeros_like(means) if is_flat else tamed(torch.tensor(means - fitted.target_mean_) / spread).numpy()

    def lookups(self) -> list[np.ndarray]:
        """For each target in turn, one for each column."""
        found = {}
        for encoder, number, columns, target in self._encoders():
            encoder.fit(self.codes[:, columns], target)
            for position, column in enumerate(columns):
                means = np.r_[encoder.target_mean_, encoder.encodings_[position]]
                found[number, column] = self._scaled(means, encoder, position, column)
        return [found[key] for key in sorted(found)]

    def cross_fitted(self, groups: np.ndarray) -> np.ndarray:
        """The inputs of the rows themselves. None is fitted to the row's own target, or to those of its group."""
        folds = min(FOLDS, len(np.unique(groups)))
        if folds < 2:
            return np.zeros((len(self.rows), len(self._targets()) * len(self.categories)))
        fold = splits.assign_folds(None, groups, folds, seed=0)
        parts = [(np.flatnonzero(fold != number), np.flatnonzero(fold == number)) for number in range(folds)]
        found = {}
        for encoder, number, columns, target in self._encoders(cv=parts):
            means = encoder.fit_transform(self.codes[:, columns], target)
            for position, column in enumerate(columns):
                found[number, column] = self._scaled(means[:, position], encoder, position, column)
        return np.stack([found[key] for key in sorted(found)], 1)
