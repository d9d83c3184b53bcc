"""The torch module that turns parsed rows into network inputs, in training and ever after."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from kanbench import UserError
from kanbench.data.table import Schema

KNOTS = 256  # of a piecewise linear map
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
        missing = numbers.isnan()
        parts = []
        if len(self.fill):
            parts.append(self.scale_numbers(torch.where(missing, self.fill, numbers)))
        if len(self.flagged):
            parts.append(missing[:, self.flagged])
        if len(self.hot_code):
            parts.append(codes[:, self.hot_column] == self.hot_code)
        return torch.cat([part.float() for part in parts], 1)

    def chunks(self, rows: int, cells_per_row: int = 0) -> list[slice]:
        step = max(1, CELLS_PER_CHUNK // max(self.width, cells_per_row))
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


@dataclass
class Preprocessing:
    """What a trained model keeps of its data."""

    schema: Schema
    encoder: Encoder
    identity: dict[str, str]  # hashes of the table and of its training rows

    def require_same_rows(self, trained: "Preprocessing") -> None:
        """On any other table or split, a model could be scored on rows that it has seen."""
        if self.identity["table"] != trained.identity["table"]:
            raise UserError("this is not the table that the model was trained on. Use `predict` for new rows.")
        if self.identity["training_rows"] != trained.identity["training_rows"]:
            raise UserError("the model was trained on another split of this table. Use its run's config.yaml.")

    def require_same_inputs(self, trained: "Preprocessing") -> None:
        self.require_same_rows(trained)
        for ours, theirs in zip(self.encoder.buffers(), trained.encoder.buffers()):
            if ours.shape != theirs.shape or not ours.allclose(theirs):
                raise UserError(
                    "the model was trained on inputs that were encoded otherwise. Use `load_run(...).data()`."
                )
