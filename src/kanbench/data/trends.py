"""How the target goes on where a number leaves its training range.

Trees and splines level off there. Where the training rows show a steady slope up to that end, the model is asked about
the end of the range, and the slope supplies the rest.
"""

import numpy as np
import torch
from torch import Tensor, nn

from kanbench.data.encoder import Encoder, OneHot

MOST_ROWS = 50_000
FEWEST_ROWS = 20  # in a half of the range
FEWEST_VALUES = 10
SIGNIFICANT = 5  # standard errors


class Trend(nn.Module):
    """`[rows, numbers]` to `[rows, 1]`: the part of the target that the slopes supply, beyond the training range."""

    def __init__(self, bounds: Tensor, slopes: Tensor) -> None:
        super().__init__()
        self.bounds = nn.Buffer(bounds)  # [2, numbers] the lowest and the highest
        self.slopes = nn.Buffer(slopes)  # [2, numbers] below and above them

    def _excess(self, numbers: Tensor) -> Tensor:
        """How far each number lies beyond a bound at which it has a slope."""
        low, high = self.bounds
        below = torch.where((numbers < low) & (self.slopes[0] != 0), numbers - low, 0)
        return torch.where((numbers > high) & (self.slopes[1] != 0), numbers - high, below)

    def clip(self, numbers: Tensor) -> Tensor:
        return numbers - self._excess(numbers)

    def forward(self, numbers: Tensor) -> Tensor:
        excess = self._excess(numbers)
        return (excess * torch.where(excess > 0, self.slopes[1], self.slopes[0])).sum(1, keepdim=True)


def fit_trend(encoder: Encoder, numbers: np.ndarray, codes: np.ndarray, target: np.ndarray) -> Trend | None:
    """None if no number has a clear slope."""
    x = encoder.columns(torch.from_numpy(numbers), torch.from_numpy(codes))
    rows = np.random.default_rng(0).permutation(len(target))[:MOST_ROWS]
    sample = x.take(rows)
    one_hot = [block(sample).numpy() for block in encoder.blocks if isinstance(block, OneHot)]
    slopes = end_slopes(sample.numbers.numpy(), one_hot, target[rows])
    return Trend(torch.stack([x.numbers.amin(0), x.numbers.amax(0)]), torch.tensor(slopes)) if slopes.any() else None


def _slope(x: np.ndarray, y: np.ndarray) -> float:
    """0 unless it is clear."""
    if len(x) < FEWEST_ROWS or not np.ptp(x):
        return 0.0
    x, y = x - x.mean(), y - y.mean()
    slope = x @ y / (x @ x)
    error = np.sqrt(np.square(x * (y - slope * x)).sum()) / (x @ x)  # which allows for noise that grows with x
    return float(slope) if abs(slope) > SIGNIFICANT * error else 0.0


def end_slopes(numbers: np.ndarray, others: list[np.ndarray], target: np.ndarray) -> np.ndarray:
    """`[2, numbers]`: at each one's low end and at its high end, with the `others`, such as one-hot inputs, held."""
    from sklearn.linear_model import Ridge
    from sklearn.preprocessing import StandardScaler

    scaler = StandardScaler().fit(numbers)
    design = np.hstack([scaler.transform(numbers), *others])
    linear = Ridge(0.1).fit(design, target)
    residuals = target - linear.predict(design)
    slopes = np.zeros((2, numbers.shape[1]))
    for column, (x, overall) in enumerate(zip(numbers.T, linear.coef_[: numbers.shape[1]] / scaler.scale_)):
        partial = residuals + overall * x
        if len(np.unique(x)) < FEWEST_VALUES or not _slope(x, partial):
            continue
        middle = (x.min() + x.max()) / 2
        for end, half in enumerate((x <= middle, x >= middle)):
            slope = _slope(x[half], partial[half])
            slopes[end, column] = slope if slope * overall > 0 else 0.0
    return slopes
