"""Encoder blocks for a column with too many levels for one-hot inputs: frequency encoding and target encoding."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from kanbench.data.encoder import Block, Columns, Target
from kanbench.data.limits import ENCODED_CLASSES, FEW_LEVELS
from kanbench.data.scaling import soft_clip

SMOOTHINGS = np.array([0.1, 0.3, 1.0, 3.0, 10.0])  # rows at the overall mean that are added to each level's
FEWEST_REPEATS = 30  # with fewer, the variance within a level is not known
FOLDS = 10


class Lookup(Block):
    """Looks each code up in a table. `sizes` are the numbers of levels of all the categorical columns."""

    reads = "codes"

    def __init__(self, sizes: Sequence[int]) -> None:
        super().__init__()
        self.sizes = {column: size for column, size in enumerate(sizes) if size > FEW_LEVELS}

    def set_tables(self, tables: Sequence[tuple[int, np.ndarray]]) -> None:
        """For each input: its column, and its value for an unseen level followed by one for each code."""
        self.columns = nn.Buffer(torch.tensor([column for column, _ in tables], dtype=torch.int64))
        self.starts = nn.Buffer(torch.tensor(np.cumsum([1, *(len(values) for _, values in tables)])[:-1]))
        self.values = nn.Buffer(torch.tensor(np.concatenate([[], *(values for _, values in tables)])))

    def forward(self, x: Columns) -> Tensor:
        return self.values[self.starts + x.codes[:, self.columns]]


class CategoryCounts(Lookup):
    """Each level's count on a log scale, from -1 for one that is unseen or seen once to 1 for the commonest."""

    def fit(self, x: Columns, target: Target) -> None:
        tables = []
        for column, size in self.sizes.items():
            logs = np.log(np.bincount(x.codes[:, column].numpy() + 1, minlength=size + 1).clip(min=1))
            tables.append((column, 2 * logs / (logs.max() or 1) - 1))
        self.set_tables(tables)


class TargetEncoding(Lookup):
    """Each level's mean target. With more than two classes, there is an input for each column and class."""

    uses_target = True

    def fit(self, x: Columns, target: Target) -> None:
        codes, tables = x.codes.numpy(), {}
        for encoder, label, columns, values in self._encoders(codes, target):
            encoder.fit(codes[:, columns], values)
            for position, column in enumerate(columns):
                means = np.r_[encoder.target_mean_, encoder.encodings_[position]]
                tables[label, column] = _scaled(means, encoder, position, codes[:, column])
        self.set_tables([(column, tables[label, column]) for label, column in sorted(tables)])

    def cross_fit(self, x: Columns, target: Target) -> Tensor:
        from kanbench.data.splits import assign_folds  # which `predict` does without

        folds = min(FOLDS, len(np.unique(target.groups)))
        if folds < 2:
            return torch.zeros(len(x.codes), len(self.columns))
        fold = assign_folds(None, target.groups, folds, seed=0)
        parts = [(np.flatnonzero(fold != number), np.flatnonzero(fold == number)) for number in range(folds)]
        codes, inputs = x.codes.numpy(), {}
        for encoder, label, columns, values in self._encoders(codes, target, cv=parts):
            means = encoder.fit_transform(codes[:, columns], values)
            for position, column in enumerate(columns):
                inputs[label, column] = _scaled(means[:, position], encoder, position, codes[:, column])
        return torch.from_numpy(np.stack([inputs[key] for key in sorted(inputs)], 1))

    def _encoders(self, codes: np.ndarray, target: Target, **options: Any) -> Iterator[tuple[Any, int, Any, Any]]:
        """scikit-learn's, each with its class, columns and target. Columns that are smoothed alike share one."""
        from sklearn.preprocessing import TargetEncoder

        for label, values in _numeric_targets(target).items():
            smoothings = {column: smoothing(codes[:, column], values) for column in self.sizes}
            for smooth in set(smoothings.values()):
                columns = [column for column in self.sizes if smoothings[column] == smooth]
                levels = [np.arange(self.sizes[column]) for column in columns]
                encoder = TargetEncoder(levels, target_type="continuous", smooth=smooth, **options)
                yield encoder.set_output(transform="default"), label, columns, values


def _numeric_targets(target: Target) -> dict[int, np.ndarray]:
    """The target itself, or an indicator for each of the commonest classes."""
    if target.classes <= 2:
        return {0: target.values.astype(float)}
    commonest = np.argsort(-np.bincount(target.values, minlength=target.classes), kind="stable")[:ENCODED_CLASSES]
    return {label: (target.values == label).astype(float) for label in commonest}


def smoothing(codes: np.ndarray, target: np.ndarray) -> float:
    """Empirical Bayes: the variance within the levels over that between them, rounded up to one of `SMOOTHINGS`."""
    sizes = np.bincount(codes)
    means = np.bincount(codes, target) / sizes.clip(min=1)
    repeats = len(codes) - np.count_nonzero(sizes)
    if repeats < FEWEST_REPEATS:
        return SMOOTHINGS[-1]
    within = np.square(target - means[codes]).sum() / repeats
    return next((rows for rows in SMOOTHINGS if rows * (target.var() - within) >= within), SMOOTHINGS[-1])


def _scaled(means: np.ndarray, encoder: Any, position: int, codes: np.ndarray) -> np.ndarray:
    """Mostly within the splines' range. The spread is the whole fit's, since a cross-fitted one may be only noise."""
    spread = encoder.encodings_[position][codes].std()
    if spread <= 1e-9 * abs(encoder.target_mean_):
        return np.zeros_like(means)
    return soft_clip(torch.tensor(means - encoder.target_mean_) / spread).numpy()
