"""Batches as slices of in-memory tensors."""

from collections.abc import Iterator

import torch
from torch import Tensor


class Batches:
    """One process's share of `(inputs, target)`. Every process gets the same number of batches.

    With a `seed`, rows are shuffled by the seed and the epoch alone, so a resumed run sees the same
    order, and up to `world - 1` rows sit an epoch out. Without one, every row appears exactly once.
    """

    batch_sampler = None  # Lightning looks for it on anything that has a `sampler`

    def __init__(
        self,
        inputs: Tensor,
        target: Tensor,
        size: int,
        seed: int | None = None,
        rank: int = 0,
        world: int = 1,
    ) -> None:
        self.inputs, self.target, self.size = inputs, target, size
        self.seed, self.rank, self.world = seed, rank, world
        self.epoch = 0

    @property
    def sampler(self) -> "Batches":
        """Lightning announces the epoch to a loader's `sampler`."""
        return self

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def __len__(self) -> int:
        rows = len(self.target) // self.world if self.seed is not None else -(-len(self.target) // self.world)
        return -(-rows // self.size)

    def __iter__(self) -> Iterator[tuple[Tensor, Tensor]]:
        if self.seed is None:
            inputs, target = self.inputs[self.rank :: self.world], self.target[self.rank :: self.world]
        else:
            generator = torch.Generator().manual_seed((self.seed * 1_000_003 + self.epoch) % 2**63)
            rows = len(self.target)
            order = torch.randperm(rows, generator=generator)[self.rank : rows - rows % self.world : self.world]
            inputs, target = self.inputs.index_select(0, order), self.target.index_select(0, order)
        for start in range(0, len(self) * self.size, self.size):
            yield inputs[start : start + self.size], target[start : start + self.size]
