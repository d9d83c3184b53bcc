"""A bag's encoder. The members share the blocks that know no row's target, and each fits the others on its own."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from kanbench.data.encoder import Block, Columns, Encoder, Target, apply_in_turn, fit_in_turn, unchanged_at_end
from kanbench.data.table import Schema
from kanbench.nn.widths import Widths
from kanbench.training.bags.networks import bag_of


@dataclass
class BagTarget(Target):
    members: list[np.ndarray]  # each member's training rows, as positions among these rows

    def take(self, rows: np.ndarray) -> Target:
        return replace(self, values=self.values[rows], groups=self.groups[rows], members=[])


class PerMember(Block):
    """A copy of a block for each member, with their inputs side by side."""

    uses_target = True

    def __init__(self, copies: Sequence[Block]) -> None:
        super().__init__()
        self.copies: Any = nn.ModuleList(copies)
        self.reads, self.is_linear = copies[0].reads, copies[0].is_linear

    @property
    def columns(self) -> Tensor:  # type: ignore[override]
        return torch.cat([block.columns for block in self.copies])

    def fit(self, x: Columns, target: BagTarget) -> None:  # type: ignore[override]
        for block, rows in zip(self.copies, target.members):
            block.fit(x.take(rows), target.take(rows))
        for block in self.copies:
            if hasattr(block, "pad_like"):  # members that choose their columns must still have as many inputs
                block.pad_like(self.copies)

    def forward(self, x: Columns) -> Tensor:
        return torch.cat([block(x) for block in self.copies], 1)

    def names(self, schema: Schema) -> list[str]:
        return [name for block in self.copies for name in block.names(schema)]

    def cross_fit(self, x: Columns, target: BagTarget) -> Tensor:  # type: ignore[override]
        parts = [block(x) for block in self.copies]
        for part, block, rows in zip(parts, self.copies, target.members):
            part[rows] = block.cross_fit(x.take(rows), target.take(rows)).to(part)
        return torch.cat(parts, 1)


class BagEncoder(Encoder):
    """Gives the inputs of all members at once. `member_inputs` says which are whose."""

    def __init__(self, blocks: Sequence[Block], transforms: Sequence[nn.Module], size: int) -> None:
        def copies(module: nn.Module) -> list:
            return [copy.deepcopy(module) for _ in range(size)]

        blocks = [PerMember(copies(block)) if block.uses_target else block for block in blocks]
        super().__init__(blocks, copies(nn.ModuleList(transforms)) if transforms else ())
        self.size = size

    def keep_blocks(self, blocks: Sequence[Block]) -> None:
        super().keep_blocks(blocks)
        each = torch.arange(self.width).split([len(block.columns) for block in blocks])
        parts = [
            part.view(self.size, -1) if isinstance(block, PerMember) else part.expand(self.size, -1)
            for block, part in zip(blocks, each)
        ]
        linear_tail = takewhile(lambda pair: pair[0].is_linear, zip(reversed(blocks), reversed(parts)))
        self.linear_inputs = sum(part.shape[1] for _, part in linear_tail)  # of one member
        self.block_inputs = nn.Buffer(torch.cat(parts, 1))  # [members, inputs] among those of `apply_blocks`

    @property
    def member_inputs(self) -> Tensor | None:
        """`[members, inputs]`: the inputs that each member takes. None where all take them all."""
        if len(self.transforms):
            return torch.arange(self.width).view(self.size, -1)
        return None if self.block_inputs.shape[1] == self.width else self.block_inputs

    def fit_transforms(self, inputs: Tensor, scaled_target: Tensor, target: BagTarget) -> None:  # type: ignore[override]
        widths = set()
        for transforms, columns, rows in zip(self.transforms, self.block_inputs, target.members):
            own_inputs = inputs[rows][:, columns]
            transformed = fit_in_turn(transforms, own_inputs, scaled_target[rows])
            self.linear_inputs = unchanged_at_end(own_inputs, transformed, self.linear_inputs)
            widths.add(transformed.shape[1])
        if widths:
            self.width = self.size * max(widths)

    def apply_transforms(self, inputs: Tensor) -> Tensor:
        if not len(self.transforms):
            return inputs
        each = [apply_in_turn(own, inputs[:, columns]) for own, columns in zip(self.transforms, self.block_inputs)]
        # A transform may give each member another width, and zeros make up the difference.
        return torch.cat([F.pad(part, (self.width // self.size - part.shape[1], 0)) for part in each], 1)

    def build_network(self, backbone: Callable[[Widths], nn.Module], hidden: Sequence[int]) -> nn.Module:
        taken = self.member_inputs
        width = self.width if taken is None else taken.shape[1]
        return bag_of([backbone(self.widths(width, hidden)) for _ in range(self.size)], width, taken)
