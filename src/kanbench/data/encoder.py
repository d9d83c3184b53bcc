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
STRAIGHT = 3  # standard deviations within which `tamed` keeps a number's shape
SHARED = -1  # the owner of an input that is not fitted to the target


def tamed(z: Tensor) -> Tensor:
    """A standardised number, halved to suit the splines' range, with logarithmic tails."""
    within = z.clamp(-STRAIGHT, STRAIGHT)
    return (within + z.sign() * (z - within).abs().clamp(max=FAR).log1p()) / 2


class Encoder(nn.Module):
    """Inputs are the scaled numbers, lookups by category, tamed numbers, flags for gaps, then one-hot categories.

    An input that is fitted to the target is there once for each member of a bag, and `owner` says whose it is.
    It works in float64, where large offsets such as timestamps keep their detail.
    """

    fill: Tensor  # [numbers] what replaces a missing value
    ends: Tensor  # [2, numbers] the lowest and highest in training
    slopes: Tensor  # [2, numbers] at which the target goes on beyond them, if any does
    source: Tensor  # [scaled] the number behind each scaled input
    knots: Tensor  # [scaled, points] and
    levels: Tensor  # [scaled, points]: a piecewise linear map, if points > 0
    mean: Tensor  # [numbers]
    scale: Tensor  # [numbers]
    lookup_column: Tensor  # [lookups] each one's column, and
    lookup_start: Tensor  # [lookups] where in
    lookup_values: Tensor  # it has the value for code 0. That for an unknown category comes just before.
    straight: Tensor  # [tamed] which numbers also go in with their own shape
    flagged: Tensor  # [flags] which numbers get a flag
    hot_column: Tensor  # [one-hot inputs] each one's column and
    hot_code: Tensor  # [one-hot inputs] its code
    owner: Tensor  # [width] a member's number, or SHARED
    target_mean: Tensor
    target_scale: Tensor
    target_range: Tensor  # the lowest and highest in training, for values
    class_shares: Tensor  # in training, for classes

    def __init__(self, state: Mapping[str, Tensor]) -> None:
        super().__init__()
        state = _from_format_1(state)
        for name in Encoder.__annotations__:
            self.register_buffer(name, state[name].cpu())

    @property
    def width(self) -> int:
        return len(self.owner)

    @property
    def linear_inputs(self) -> int:
        """How many, at the end, need no curve."""
        return len(self.straight) + len(self.flagged) + len(self.hot_code)

    @property
    def member_inputs(self) -> Tensor | None:
        """`[members, inputs]`: those that each member of a bag takes. None where all take them all."""
        members = range(int(self.owner.max()) + 1)
        if len(members) < 2:
            return None
        return torch.stack([((self.owner == SHARED) | (self.owner == member)).nonzero()[:, 0] for member in members])

    def input_features(self, schema: Schema) -> np.ndarray:
        """The name of the feature behind each input."""
        numbers, categories = np.array(schema.numbers, object), np.array(list(schema.vocabulary), object)
        parts = (self.source, self.lookup_column, self.straight, self.flagged, self.hot_column)
        names = (numbers, categories, numbers, numbers, categories)
        return np.concatenate([name[part.numpy()] for name, part in zip(names, parts)])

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

    def _excess(self, numbers: Tensor) -> Tensor:
        """How far each number lies beyond an end at which it has a slope."""
        below = torch.where((numbers < self.ends[0]) & (self.slopes[0] != 0), numbers - self.ends[0], 0)
        return torch.where((numbers > self.ends[1]) & (self.slopes[1] != 0), numbers - self.ends[1], below)

    def trend(self, numbers: Tensor) -> Tensor:
        """`[rows, 1]`: the part of the target that the slopes supply, and that a model therefore does not learn."""
        excess = self._excess(numbers)
        return (excess * torch.where(excess > 0, self.slopes[1], self.slopes[0])).sum(1, keepdim=True)

    def finish(self, answers: Tensor, numbers: Tensor) -> Tensor:
        """Any model's answers, with trends continued, and not negative if the target never was."""
        if len(self.slopes):
            answers = answers + self.trend(numbers)
        if len(self.target_range):
            answers = torch.where(self.target_range[0] >= 0, answers.clamp(min=0), answers)
        return answers

    def scale_numbers(self, x: Tensor) -> Tensor:
        return self._interpolate(x) if self.knots.shape[1] else ((x - self.mean) / self.scale).clamp(-FAR, FAR)

    def forward(self, numbers: Tensor, codes: Tensor) -> Tensor:
        """`[rows, numbers]` float64 and `[rows, categories]` int64 to `[rows, width]` float32."""
        missing = numbers.isnan()
        parts = []
        if len(self.fill):
            numbers = torch.where(missing, self.fill, numbers)
        if len(self.slopes):
            numbers = numbers - self._excess(numbers)
        if len(self.source):
            parts.append(self.scale_numbers(numbers))
        if len(self.lookup_column):
            parts.append(self.lookup_values[self.lookup_start + codes[:, self.lookup_column]])
        if len(self.straight):
            parts.append(tamed(((numbers - self.mean) / self.scale)[:, self.straight]))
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


def _from_format_1(state: Mapping[str, Tensor]) -> Mapping[str, Tensor]:
    if "owner" in state:
        return state
    owner = torch.full([len(state["source"]) + len(state["flagged"]) + len(state["hot_code"])], SHARED)
    owner[len(state["fill"]) : len(state["source"])] = 0
    none = owner[:0]
    indices = dict.fromkeys(["lookup_column", "lookup_start", "straight"], none)
    values = dict.fromkeys(["ends", "slopes", "lookup_values", "target_range", "class_shares"], none.double())
    return {**state, **indices, **values, "owner": owner}


@dataclass
class Preprocessing:
    """What a trained model keeps of its data."""

    schema: Schema
    encoder: Encoder
    identity: dict[str, str]  # hashes of the table and of its training rows
    members: int = 0  # of a bag, if the model is one

    def require_same_rows(self, trained: "Preprocessing") -> None:
        """On any other table or split, a model could be scored on rows that it has seen."""
        if self.identity["table"] != trained.identity["table"]:
            raise UserError("this is not the table that the model was trained on. Use `predict` for new rows.")
        if self.identity["training_rows"] != trained.identity["training_rows"]:
            raise UserError("the model was trained on another split of this table. Use its run's config.yaml.")

    def require_same_inputs(self, trained: "Preprocessing") -> None:
        self.require_same_rows(trained)
        for name, ours in self.encoder.state_dict().items():
            theirs = trained.encoder.get_buffer(name)
            if name in ("ends", "target_range", "class_shares"):  # they make no input, and format 1 lacks them
                continue
            if ours.shape != theirs.shape or not ours.allclose(theirs):
                raise UserError(
                    "the model was trained on inputs that were encoded otherwise. Use `load_run(...).data()`."
                )
