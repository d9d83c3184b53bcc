"""The encoder: parsed rows to a network's inputs, and its outputs back to predictions. It is stored with the model.

    numbers, codes -> fill missing values -> each block's inputs, side by side -> transforms, in turn -> inputs

It works in float64, where large offsets such as timestamps keep their detail. scikit-learn is imported only to fit,
so that `predict` starts quickly.
"""

import copy
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from kanbench import UserError
from kanbench.data.table import Schema
from kanbench.nn.widths import Widths

CELLS_PER_CHUNK = 1_000_000
MAX_DEVIATIONS = 1e6  # nothing real lies beyond, and float32 sums stay finite
MAX_LOG_DEVIATIONS = 20  # further from zero, a logarithm is as good as straight, and float32 would lose the detail


class Columns(NamedTuple):
    """Some rows of a table, as a block sees them."""

    numbers: Tensor  # [rows, numbers] float64, with missing values filled
    missing: Tensor  # [rows, numbers] where they were
    codes: Tensor  # [rows, categories] positions in the vocabulary, or -1 for an unseen category

    def take(self, rows: slice | np.ndarray) -> Columns:
        return Columns(*(part[rows] for part in self))


@dataclass
class Target:
    """The target of the training rows."""

    values: np.ndarray  # indices of classes, or numbers
    classes: int  # 0 for regression
    groups: np.ndarray  # cross-fitting keeps the rows of a group together
    is_iid: bool  # False if the table has groups or a time order
    in_sample_means: bool  # whether `TargetMeans` skips its cross-fitting


class Block(nn.Module):
    """Makes some of the inputs. `forward` maps `Columns` to `[rows, len(self.columns)]`."""

    reads: Literal["numbers", "codes"] = "numbers"
    columns: Tensor  # for each of its inputs, the position of the column behind it
    is_linear = False  # whether a linear weight serves its inputs as well as a spline
    uses_target = False  # if so, it implements `cross_fit`, and each member of a bag fits a copy

    def fit(self, x: Columns, target: Target) -> None:
        """Set `columns`, and whatever `forward` needs, from the training rows."""
        raise NotImplementedError

    def cross_fit(self, x: Columns, target: Target) -> Tensor:
        """The inputs of the training rows themselves, none of which may hold its own row's target."""
        raise NotImplementedError

    def names(self, schema: Schema) -> list[str]:
        """The feature behind each input."""
        features = schema.numbers if self.reads == "numbers" else list(schema.vocabulary)
        return [features[column] for column in self.columns.tolist()]


class Standardize(Block):
    """Each number less its mean, over its standard deviation. Those that are not `chosen` pass unchanged."""

    def __init__(self, chosen: Sequence[bool]) -> None:
        super().__init__()
        self.chosen = list(chosen)

    def fit(self, x: Columns, target: Target) -> None:
        mean, scale = moments(x.numbers.numpy())
        chosen = torch.tensor(self.chosen, dtype=torch.bool)
        self.columns = nn.Buffer(torch.arange(len(chosen)))
        self.mean = nn.Buffer(torch.where(chosen, mean, 0))
        self.scale = nn.Buffer(torch.where(chosen, scale, 1))

    def forward(self, x: Columns) -> Tensor:
        return ((x.numbers - self.mean) / self.scale).clamp(-MAX_DEVIATIONS, MAX_DEVIATIONS)


class MissingIndicator(Block):
    """A 0/1 input for each number that was sometimes missing in training."""

    is_linear = True

    def fit(self, x: Columns, target: Target) -> None:
        self.columns = nn.Buffer(x.missing.any(0).nonzero()[:, 0])

    def forward(self, x: Columns) -> Tensor:
        return x.missing[:, self.columns]


class OneHot(Block):
    """A 0/1 input for each of the first `sizes[i]` codes of column i."""

    reads = "codes"
    is_linear = True

    def __init__(self, sizes: Sequence[int]) -> None:
        super().__init__()
        self.sizes = list(sizes)

    def fit(self, x: Columns, target: Target) -> None:
        self.columns = nn.Buffer(torch.tensor(np.repeat(np.arange(len(self.sizes)), self.sizes)))
        self.codes = nn.Buffer(torch.tensor([code for size in self.sizes for code in range(size)]))

    def forward(self, x: Columns) -> Tensor:
        return x.codes[:, self.columns] == self.codes


class TargetScaler(nn.Module):
    """Standardises a regression's target, and turns any network's outputs into predictions."""

    def fit(self, target: Target) -> None:
        if target.classes:
            counts = np.bincount(target.values, minlength=target.classes) + 1
            mean, scale = torch.zeros(1).double(), torch.ones(1).double()
            self.range = (-np.inf, np.inf)
            self.class_shares = (counts / counts.sum()).tolist()
        else:
            mean, scale = moments(target.values[:, None])
            self.range = (float(target.values.min()), float(target.values.max()))
            self.class_shares = None
        self.mean, self.scale = nn.Buffer(mean), nn.Buffer(scale)

    def forward(self, values: Tensor) -> Tensor:
        return ((values - self.mean) / self.scale).float()

    def decode(self, outputs: Tensor, offset: Tensor | float = 0.0) -> Tensor:
        """Class probabilities or, from one output, values in the target's units."""
        if outputs.shape[-1] > 1:
            return outputs.double().softmax(-1)
        return self.clip(outputs.double() * self.scale + self.mean + offset)

    def clip(self, values: Tensor) -> Tensor:
        """A target that was never negative in training is never predicted so."""
        return values.clamp(min=0) if self.range[0] >= 0 else values

    def positive_range(self) -> tuple[float, float] | None:
        """See `Widths`."""
        zero, highest = self(torch.tensor([0, self.range[1]], dtype=torch.float64)).tolist()
        return (zero, highest) if self.range[0] >= 0 and -MAX_LOG_DEVIATIONS < zero < 0 else None


class Encoder(nn.Module):
    """`[rows, numbers]` float64 and `[rows, categories]` int64 to `[rows, width]` float32."""

    blocks: Any  # an nn.ModuleList of `Block`s, which mypy cannot tell
    transforms: Any
    width: int
    linear_inputs: int  # how many, at the end, need no spline

    def __init__(self, blocks: Sequence[Block], transforms: Sequence[nn.Module] = ()) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(blocks)
        self.transforms = nn.ModuleList(copy.deepcopy(transforms))
        self.target = TargetScaler()
        self.trend: Any = None  # see trends.py
        self.eval()

    def fit(self, numbers: np.ndarray, codes: np.ndarray, target: Target) -> None:
        """Fit the blocks. `fit_transforms` follows, on the inputs that they give."""
        self.fill = nn.Buffer(torch.tensor(pd.DataFrame(numbers).median().fillna(0).to_numpy(float)))
        x = self.columns(torch.from_numpy(numbers), torch.from_numpy(codes))
        self.range = nn.Buffer(torch.stack([x.numbers.amin(0), x.numbers.amax(0)]))
        self.target.fit(target)
        for block in self.blocks:
            block.fit(x, target)
        self.keep_blocks([block for block in self.blocks if len(block.columns)])

    def keep_blocks(self, blocks: Sequence[Block]) -> None:
        self.blocks = nn.ModuleList(blocks)
        self.width = self.linear_inputs = 0
        for block in blocks:
            self.width += len(block.columns)
            self.linear_inputs = self.linear_inputs + len(block.columns) if block.is_linear else 0

    def fit_transforms(self, inputs: Tensor, scaled_target: Tensor, target: Target) -> None:
        transformed = fit_in_turn(self.transforms, inputs, scaled_target)
        self.width = transformed.shape[1]
        self.linear_inputs = unchanged_at_end(inputs, transformed, self.linear_inputs)

    def columns(self, numbers: Tensor, codes: Tensor) -> Columns:
        if not len(self.fill):  # ONNX then needs no `numbers`
            return Columns(numbers, numbers.bool(), codes)
        missing = numbers.isnan()
        numbers = torch.where(missing, self.fill, numbers)
        return Columns(numbers if self.trend is None else self.trend.clip(numbers), missing, codes)

    def apply_blocks(self, numbers: Tensor, codes: Tensor) -> Tensor:
        x = self.columns(numbers, codes)
        return torch.cat([block(x).float() for block in self.blocks], 1)

    def apply_transforms(self, inputs: Tensor) -> Tensor:
        return apply_in_turn(self.transforms, inputs)

    def forward(self, numbers: Tensor, codes: Tensor) -> Tensor:
        return self.apply_transforms(self.apply_blocks(numbers, codes))

    def offset(self, numbers: Tensor) -> Tensor | float:
        """The part of a regression's target that the network does not learn."""
        return 0.0 if self.trend is None else self.trend(numbers)

    def encode(self, numbers: np.ndarray, codes: np.ndarray) -> Tensor:
        """`forward` on arrays of any length."""
        if not len(numbers):  # which a transform need not expect
            return torch.empty(0, self.width)
        return in_chunks(self, self.width, numbers, codes)

    def cross_fit(self, numbers: np.ndarray, codes: np.ndarray, target: Target) -> Tensor:
        """`apply_blocks` for the training rows, whose inputs must not hold their own targets."""
        widths = [len(block.columns) for block in self.blocks]
        inputs = in_chunks(self.apply_blocks, sum(widths), numbers, codes)
        for block, block_inputs in zip(self.blocks, inputs.split(widths, 1)):
            if block.uses_target:
                x = self.columns(torch.from_numpy(numbers), torch.from_numpy(codes))
                block_inputs.copy_(block.cross_fit(x, target))
        return inputs

    def input_names(self, schema: Schema) -> list[str]:
        """The feature behind each input, unless transforms may have mixed them."""
        if len(self.transforms):
            return [f"transformed input {number + 1}" for number in range(self.width)]
        return [name for block in self.blocks for name in block.names(schema)]

    def build_network(self, backbone: Callable[[Widths], nn.Module], hidden: Sequence[int]) -> nn.Module:
        """A new network for these inputs and this target."""
        return backbone(self.widths(self.width, hidden))

    def widths(self, inputs: int, hidden: Sequence[int]) -> Widths:
        shares = self.target.class_shares
        widths = [inputs, *hidden, len(shares) if shares else 1]
        return Widths(widths, self.linear_inputs, shares, self.target.positive_range())


@dataclass
class Preprocessing:
    """What a trained model keeps of its data."""

    schema: Schema
    encoder: Encoder
    identity: dict[str, str]  # hashes of the table and of its training rows
    bypassed: bool = False  # whether the model was scored on other inputs than the encoder's


def moments(numbers: np.ndarray) -> tuple[Tensor, Tensor]:
    """Each column's mean and standard deviation, which is 1 for a constant."""
    from sklearn.preprocessing import StandardScaler

    if not numbers.shape[1]:
        return torch.zeros(0), torch.ones(0)
    scaler = StandardScaler().fit(numbers)
    return torch.tensor(scaler.mean_), torch.tensor(scaler.scale_)


@torch.no_grad()
def in_chunks(function: Callable[..., Tensor], cells_per_row: int, *arrays: np.ndarray | Tensor) -> Tensor:
    """`function` of the arrays' rows, a few at a time, so that its temporaries stay small."""
    step = max(1, CELLS_PER_CHUNK // cells_per_row)
    tensors = [torch.as_tensor(array) for array in arrays]
    first = function(*(tensor[:step] for tensor in tensors))
    result = first.new_empty(len(tensors[0]), *first.shape[1:])
    result[:step] = first
    for start in range(step, len(result), step):
        result[start : start + step] = function(*(tensor[start : start + step] for tensor in tensors))
    return result


def apply_in_turn(transforms: Iterable[Any], inputs: Tensor) -> Tensor:
    for transform in transforms:
        inputs = transform(inputs).float()
    return inputs


def fit_in_turn(transforms: Iterable[Any], inputs: Tensor, target: Tensor) -> Tensor:
    """Fit each transform to the outputs of the one before, and return the last one's."""
    for transform in transforms:
        inputs = inputs.clone()  # a transform may work in place
        if hasattr(transform, "fit"):
            transform.fit(inputs.clone(), target.clone())
        with torch.no_grad():
            inputs = transform.eval()(inputs).float()
        if inputs.ndim != 2 or len(inputs) != len(target) or not inputs.numel() or not inputs.isfinite().all():
            found = f"{list(inputs.shape)} for {len(target)} rows"
            raise UserError(f"{type(transform).__name__} must return finite [rows, inputs], but gave {found}.")
    return inputs


def unchanged_at_end(before: Tensor, after: Tensor, count: int) -> int:
    """`count`, if transforms left that many of the last inputs as they were, or else 0."""
    return count if count and before[:, -count:].equal(after[:, -count:]) else 0
