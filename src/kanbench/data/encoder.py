"""The torch module that turns parsed rows into network inputs, in training and ever after."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor, nn

CELLS_PER_CHUNK = 1_000_000
FAR = 1e6  # standard deviations: nothing real lies beyond, and float32 sums stay finite


class Encoder(nn.Module):
    """Inputs are the scaled numbers, a flag for each number that had gaps in training, then one-hot categories.

    It works in float64, where large offsets such as timestamps keep their detail.
    """

    fill: Tensor  # [numbers] what replaces a missing value
    source: Tensor  # [scaled] the number behind each scaled input
    knots: Tensor  # [scaled, points] and
    levels: Tensor  # [scaled, points]: a piecewise linear map, if points > 0
    mean: Tensor  # [numbers]
    scale: Tensor  # [numbers]
    flagged: Tensor  # [flags] which numbers get a flag
    hot_column: Tensor  # [one-hot inputs] each one's column and
    hot_code: Tensor  # [one-hot inputs] its code
    target_mean: Tensor
    target_scale: Tensor

    def __init__(self, state: Mapping[str, Tensor]) -> None:
        super().__init__()
        for name in Encoder.__annotations__:
            self.register_buffer(name, state[name].cpu())

    @property
    def width(self) -> int:
        return len(self.source) + len(self.flagged) + len(self.hot_code)

    def _interpolate(self, x: Tensor) -> Tensor:
        x = x.T[self.source].clamp(self.knots[:, :1], self.knots[:, -1:]).contiguous()
        if torch.compiler.is_exporting():  # ONNX has no binary search
            right = (x.unsqueeze(-1) > self.knots.unsqueeze(1)).sum(-1)
        else:
            right = torch.searchsorted(self.knots, x)
        left = (right - 1).clamp(min=0)
        run = self.knots.diff()
        slope = self.levels.diff() / torch.where(run > 0, run, 1)
        return (self.levels.gather(1, left) + slope.gather(1, left) * (x - self.knots.gather(1, left))).T

    def scale_numbers(self, x: Tensor) -> Tensor:
        return self._interpolate(x) if self.knots.numel() else ((x - self.mean) / self.scale).clamp(-FAR, FAR)

    def forward(self, numbers: Tensor, codes: Tensor) -> Tensor:
        """`[rows, numbers]` float64 and `[rows, categories]` int64 to `[rows, width]` float32."""
        missing, parts = numbers.isnan(), []
        if len(self.fill):
            parts.append(self.scale_numbers(torch.where(missing, self.fill, numbers)))
        if len(self.flagged):
            parts.append(missing[:, self.flagged])
        if len(self.hot_code):
            parts.append(codes[:, self.hot_column] == self.hot_code)
        return torch.cat([part.float() for part in parts], 1)

    def chunks(self, rows: int) -> list[slice]:
        step = max(1, CELLS_PER_CHUNK // self.width)
        return [slice(start, start + step) for start in range(0, rows, step)]

    def encode(self, numbers: np.ndarray, codes: np.ndarray) -> Tensor:
        """`forward` on arrays of any length, without large temporaries."""
        inputs = torch.empty(len(numbers), self.width, dtype=torch.float32)
        for rows in self.chunks(len(numbers)):
            inputs[rows] = self(torch.from_numpy(numbers[rows]), torch.from_numpy(codes[rows]))
        return inputs

    def scale_target(self, target: Tensor) -> Tensor:
        return ((target - self.target_mean) / self.target_scale).float()

    def answer(self, outputs: Tensor) -> Tensor:
        """A network's outputs as class probabilities or, when there is one, as a value in the target's units."""
        if outputs.shape[1] > 1:
            return outputs.double().softmax(1)
        return outputs.double() * self.target_scale + self.target_mean
