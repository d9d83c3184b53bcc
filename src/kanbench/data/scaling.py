"""Encoder blocks that bring numbers into the splines' range, for every `scaling` but `standard`."""

import numpy as np
import torch
from torch import Tensor, nn

from kanbench.data.encoder import MAX_DEVIATIONS, Block, Columns, Target, moments

KNOTS = 256  # of a piecewise linear map
# Rank among the rows, rank among the distinct values, and place in the range. A judgement, not a tuned figure: the
# ranks spread the rows evenly, and a little of the range keeps far values apart.
RANK_WEIGHTS = (4, 4, 1)
OUTLIER_SHARE = 0.02  # of a column's values at each end
LINEAR_DEVIATIONS = 3  # within which `soft_clip` keeps a number's shape

Map = tuple[np.ndarray, np.ndarray]  # the knots and levels of a piecewise linear map


class PiecewiseLinear(Block):
    """Interpolates each of its columns between knots. Beyond the outer ones it is constant."""

    def set_maps(self, maps: dict[int, Map]) -> None:
        """By the position of each one's column."""
        self.columns = nn.Buffer(torch.tensor(list(maps), dtype=torch.int64))
        self.knots = nn.Buffer(torch.tensor(np.reshape([knots for knots, _ in maps.values()], (-1, KNOTS))))
        self.levels = nn.Buffer(torch.tensor(np.reshape([levels for _, levels in maps.values()], (-1, KNOTS))))

    def forward(self, x: Columns) -> Tensor:
        values = x.numbers.T[self.columns].clamp(self.knots[:, :1], self.knots[:, -1:]).contiguous()
        if torch.compiler.is_exporting():  # ONNX has no binary search
            right = (values.unsqueeze(-1) > self.knots.unsqueeze(1)).sum(-1)
        else:
            right = torch.searchsorted(self.knots, values)
        left = (right - 1).clamp(min=0)
        run = self.knots.diff()
        slope = self.levels.diff() / torch.where(run > 0, run, 1)
        return (self.levels.gather(1, left) + slope.gather(1, left) * (values - self.knots.gather(1, left))).T


class Quantiles(PiecewiseLinear):
    """Maps numbers onto [-1, 1], mostly by rank. `skip_binary` leaves out those with no more than two values."""

    def __init__(self, skip_binary: bool = False) -> None:
        super().__init__()
        self.skip_binary = skip_binary

    def fit(self, x: Columns, target: Target) -> None:
        maps = {}
        for position, column in enumerate(x.numbers.numpy().T):
            is_binary = not ((column > column.min()) & (column < column.max())).any()
            if not (is_binary and self.skip_binary):
                maps[position] = quantile_map(column)
        self.set_maps(maps)


class RobustStandardize(Block):
    """Standardises numbers by their winsorised mean and deviation, and compresses their tails."""

    is_linear = True

    def fit(self, x: Columns, target: Target) -> None:
        numbers = x.numbers.numpy()
        winsorised = numbers.clip(*np.quantile(numbers, [OUTLIER_SHARE, 1 - OUTLIER_SHARE], axis=0))
        # In some columns, the outliers are all that varies.
        mean, scale = moments(np.where(np.ptp(winsorised, axis=0) > 0, winsorised, numbers))
        self.columns = nn.Buffer(torch.arange(len(mean)))
        self.mean = nn.Buffer(mean)
        self.scale = nn.Buffer(scale)

    def forward(self, x: Columns) -> Tensor:
        return soft_clip((x.numbers - self.mean) / self.scale)


class BoundedStandardize(RobustStandardize):
    """With tails that level off, so that a few extreme rows cannot get a wild prediction."""

    def forward(self, x: Columns) -> Tensor:
        return LINEAR_DEVIATIONS * ((x.numbers - self.mean) / self.scale / LINEAR_DEVIATIONS).tanh() / 2


def soft_clip(z: Tensor) -> Tensor:
    """A standardised number, halved to suit the splines' range, with logarithmic tails."""
    within = z.clamp(-LINEAR_DEVIATIONS, LINEAR_DEVIATIONS)
    return (within + z.sign() * (z - within).abs().clamp(max=MAX_DEVIATIONS).log1p()) / 2


def quantile_map(column: np.ndarray) -> Map:
    """A rising map onto [-1, 1].

    It blends a value's rank among the rows, its rank among the distinct values, and its place in
    the range. Rank alone would squeeze a mostly-zero column, or a long tail, into one spline interval.
    """
    values, counts = np.unique(column, return_counts=True)
    if len(values) == 1:
        return np.repeat(values, KNOTS), np.zeros(KNOTS)
    ranks = (np.cumsum(counts) - counts / 2, np.arange(len(values)), values)
    levels = np.average([np.interp(rank, rank[[0, -1]], [-1, 1]) for rank in ranks], axis=0, weights=RANK_WEIGHTS)
    evenly_spaced = np.searchsorted(levels, np.linspace(-1, 1, KNOTS))
    kept = np.arange(KNOTS) if len(values) <= KNOTS else evenly_spaced
    kept = kept.clip(max=len(values) - 1)
    return values[kept], levels[kept]
