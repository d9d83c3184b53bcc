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
PRIOR_ROWS = 10.0  # shrinks a rare level's mean towards the overall one
MOST_CLASSES = 10  # the commonest classes get a mean each
FOLDS = 10


def counts(codes: np.ndarray, levels: int) -> np.ndarray:
    """On a log scale, from -1 for a level that is unseen or seen once to 1 for the commonest."""
    logs = np.log(np.bincount(codes + 1, minlength=levels + 1).clip(min=1))
    return 2 * logs / (logs.max() or 1) - 1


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

    def _encoder(self, **options: object) -> TargetEncoder:
        encoder = TargetEncoder(self.categories, target_type="continuous", smooth=PRIOR_ROWS, **options)
        return encoder.set_output(transform="default")

    def _scaled(self, means: np.ndarray, fitted: TargetEncoder, column: int) -> np.ndarray:
        """Mostly within the splines' range. The spread is the whole fit's: a cross-fitted one may be only noise."""
        spread = fitted.encodings_[column][self.codes[:, column]].std()
        is_flat = spread <= 1e-9 * abs(fitted.target_mean_)
        return np.zeros_like(means) if is_flat else tamed(torch.tensor(means - fitted.target_mean_) / spread).numpy()

    def lookups(self) -> Iterator[tuple[int, np.ndarray]]:
        """Each input's column, and its lookup."""
        for target in self._targets():
            fitted = self._encoder().fit(self.codes, target)
            for column, means in enumerate(fitted.encodings_):
                yield column, self._scaled(np.r_[fitted.target_mean_, means], fitted, column)

    def cross_fitted(self) -> np.ndarray:
        """The inputs of the rows themselves. None is fitted to the row's own target, or to those of its group."""
        groups = splits.groups_of(self.table)[self.rows]
        folds = min(FOLDS, len(np.unique(groups)))
        if folds < 2:
            return np.zeros((len(self.rows), len(self._targets()) * len(self.categories)))
        fold = splits.assign_folds(None, groups, folds, seed=0)
        parts = [(np.flatnonzero(fold != number), np.flatnonzero(fold == number)) for number in range(folds)]
        inputs = []
        for target in self._targets():
            fitted = self._encoder(cv=parts)
            means = fitted.fit_transform(self.codes, target)
            inputs += [self._scaled(own, fitted, column) for column, own in enumerate(means.T)]
        return np.stack(inputs, 1)
