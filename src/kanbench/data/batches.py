"""Batches as slices of in-memory tensors."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(eq=False)
class Batches:
    """One process's share of some tensors' rows. Every process gets the same number of batches.

    With a `seed`, rows are shuffled by the seed and the epoch alone, so a resumed run sees the same
    order, and up to `world - 1` rows sit an epoch out. Without one, every row appears exactly once.
    """

    tensors: tuple[Tensor, ...]
    size: int
    seed: int | None = None
    reshuffle: bool = True  # False repeats the first epoch's order
    rank: int = 0
    world: int = 1
    epoch: int = 0

    batch_sampler = None  # Lightning looks for it on anything that has a `sampler`

    @property
    def sampler(self) -> "Batches":
        """Lightning announces the epoch to a loader's `sampler`."""
        return self

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch if self.reshuffle else 0

    def __len__(self) -> int:
        share = len(self.tensors[0]) / self.world
        rows = math.ceil(share) if self.seed is None else math.floor(share)
        return math.ceil(rows / self.size)

    def __iter__(self) -> Iterator[tuple[Tensor, ...]]:
        if self.seed is None:
            share = [tensor[self.rank :: self.world] for tensor in self.tensors]
        else:
            generator = torch.Generator().manual_seed((self.seed * 1_000_003 + self.epoch) % 2**63)
            rows = len(self.tensors[0])
            order = torch.randperm(rows, generator=generator)[self.rank : rows - rows % self.world : self.world]
            share = [tensor.index_select(0, order) for tensor in self.tensors]
        for start in range(0, len(self) * self.size, self.size):
            yield tuple(tensor[start : start + self.size] for tensor in share)
