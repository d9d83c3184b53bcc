"""A table after splitting and encoding, and its batches."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from kanbench.data.encoder import Encoder
from kanbench.data.splits import Split
from kanbench.data.table import Schema
from kanbench.results import Predictions

Batch = Sequence[Tensor]  # inputs or outputs, the target, and the rows' weights if there are any


@dataclass(eq=False)
class Batches:
    """Slices of in-memory tensors, which is many times faster than a DataLoader over rows.

    With a `seed`, rows are shuffled by the seed and the epoch alone, so a resumed run sees the same order. Each of
    `world` processes then gets an equal share, and up to `world - 1` rows sit an epoch out.
    """

    tensors: Batch
    size: int
    seed: int | None = None
    reshuffle: bool = True  # False repeats the first epoch's order
    rank: int = 0
    world: int = 1
    epoch: int = 0

    batch_sampler = None  # Lightning looks for it on anything that has a `sampler`

    @property
    def sampler(self) -> Batches:
        """Lightning announces the epoch to a loader's `sampler`."""
        return self

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch if self.reshuffle else 0

    def generator(self) -> torch.Generator:
        return torch.Generator().manual_seed(((self.seed or 0) * 1_000_003 + self.epoch) % 2**63)

    def to(self, device: torch.device) -> Self:
        """Keep the tensors on a device, unless they would take over a quarter of its free memory."""
        if device.type != "cuda" or 4 * sum(part.nbytes for part in self.tensors) < torch.cuda.mem_get_info(device)[0]:
            self.tensors = [tensor.to(device) for tensor in self.tensors]
        return self

    def __len__(self) -> int:
        return math.ceil(len(self.tensors[0]) // self.world / self.size)

    def __iter__(self) -> Iterator[Batch]:
        tensors, rows = self.tensors, len(self.tensors[0])
        if self.seed is not None:
            order = torch.randperm(rows, generator=self.generator())[self.rank : rows - rows % self.world : self.world]
            order = order.to(tensors[0].device)
            tensors = [tensor.index_select(0, order) for tensor in tensors]
        for start in range(0, len(self) * self.size, self.size):
            yield tuple(tensor[start : start + self.size] for tensor in tensors)


def concatenate(batches: Sequence[Batch]) -> Batch:
    return tuple(torch.cat(parts) for parts in zip(*batches))


@dataclass
class Prepared:
    """A `part` is `train`, `val` or `test`."""

    split: Split
    schema: Schema
    encoder: Encoder
    tensors: dict[str, tuple[Tensor, Tensor]]  # each part's inputs, and its classes or standardised values
    # For all of the table's rows:
    target: np.ndarray
    offset: np.ndarray  # the part of the target that the encoder's trend supplies
    weights: Tensor | None

    def rows(self, part: str) -> np.ndarray:
        return getattr(self.split, part)

    @property
    def training_rows(self) -> list[np.ndarray]:
        """For each network that trains on this data."""
        return [self.split.train]

    def weighted(self, part: str) -> Batch:
        if self.weights is None or part == "test":
            return self.tensors[part]
        return *self.tensors[part], self.weights[self.rows(part)]

    def batches(self, part: str, size: int, **options: Any) -> Batches:
        return Batches(self.weighted(part), size, **options)

    def collate(self, part: str, outputs: Sequence[Batch]) -> list[Batch]:
        """The outputs of an epoch's batches, joined for each network that trains on this data."""
        return [concatenate(outputs)]

    def predictions(self, part: str, outputs: Tensor, target: Tensor) -> Predictions:
        """In the target's own units. Their rows are known only if the loader gave the whole part, in order."""
        scaler, expected, rows = self.encoder.target, self.tensors[part][1], self.rows(part)
        if target.equal(expected.to(target.dtype)):
            offset = torch.from_numpy(self.offset[rows, None])
            return Predictions(rows, self.target[rows], scaler.decode(outputs, offset).numpy())
        if target.is_floating_point():
            target = target.double().view(-1) * scaler.scale + scaler.mean
        return Predictions(rows[:0], target.numpy(), scaler.decode(outputs).numpy())
