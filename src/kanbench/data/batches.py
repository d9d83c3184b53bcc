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

    def _generator(self) -> torch.Generator:
        return torch.Generator().manual_seed(((self.seed or 0) * 1_000_003 + self.epoch) % 2**63)

    def __len__(self) -> int:
        share = len(self.tensors[0]) / self.world
        rows = math.ceil(share) if self.seed is None else math.floor(share)
        return math.ceil(rows / self.size)

    def __iter__(self) -> Iterator[tuple[Tensor, ...]]:
        if self.seed is None:
            share = [tensor[self.rank :: self.world] for tensor in self.tensors]
        else:
            rows = len(self.tensors[0])
            order = torch.randperm(rows, generator=self._generator())[self.rank : rows - rows % self.world : self.world]
            share = [tensor.index_select(0, order) for tensor in self.tensors]
        for start in range(0, len(self) * self.size, self.size):
            yield tuple(tensor[start : start + self.size] for tensor in share)


@dataclass(eq=False, kw_only=True)
class BagBatches(Batches):
    """Batches in which each member of a bag has rows of its own.

    The inputs are `[members, rows, inputs]`, and in the other tensors the members' rows follow one another. A member
    that runs out of rows starts again. Without a `seed`, every process gets all the rows.
    """

    rows: list[Tensor]  # each member's positions in the tensors
    inputs: Tensor | None  # [members, inputs] where the members do not all take the same

    @property
    def _length(self) -> int:
        longest = max(map(len, self.rows))
        return longest if self.seed is None else math.ceil(longest / self.world)

    def __len__(self) -> int:
        return math.ceil(self._length / self.size)

    def _order(self) -> Tensor:
        """`[members, rows]`. In training all batches are of one size, since a short one would be a noisy step."""
        if self.seed is None:
            return torch.stack([_cycled(own, self._length) for own in self.rows])
        generator = self._generator()
        length = len(self) * math.ceil(self._length / len(self)) * self.world
        shuffled = [own[torch.randperm(len(own), generator=generator)] for own in self.rows]
        return torch.stack([_cycled(own, length)[self.rank :: self.world] for own in shuffled])

    def __iter__(self) -> Iterator[tuple[Tensor, ...]]:
        for rows in self._order().tensor_split(len(self), dim=1) if len(self) else ():
            x, *others = (tensor.index_select(0, rows.flatten()) for tensor in self.tensors)
            x = x.view(*rows.shape, -1)
            if self.inputs is not None:
                x = x.gather(2, self.inputs.unsqueeze(1).expand(-1, rows.shape[1], -1))
            yield x, *others


def _cycled(rows: Tensor, length: int) -> Tensor:
    return rows.repeat(math.ceil(length / len(rows)))[:length]
