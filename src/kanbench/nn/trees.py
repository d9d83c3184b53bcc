"""Fitted decision trees as plain arrays."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from kanbench.nn import fast


class Trees(nn.Module):
    """`[rows, inputs]` float64 to `[rows, trees, values]`: the leaf that each row reaches in each tree.

    The nodes of all trees are numbered together, and a leaf is its own child.
    """

    roots: Tensor  # [trees]
    feature: Tensor  # [nodes] the input that a node tests
    threshold: Tensor  # [nodes] a number up to this goes left
    missing_left: Tensor  # [nodes] whether NaN goes left
    split_set: Tensor  # [nodes] for a split on a category, its row of `left_codes`; otherwise 0
    left_codes: Tensor  # [sets, codes] whether each code goes left. The last serves all higher ones.
    branches: Tensor  # [nodes, 2] the left and the right child
    value: Tensor  # [nodes, values]
    depth: Tensor  # of the deepest leaf

    def __init__(self, state: Mapping[str, Tensor]) -> None:
        super().__init__()
        for name in Trees.__annotations__:
            self.register_buffer(name, state[name])
        self.steps = int(self.depth)

    def leaves(self, x: Tensor) -> Tensor:
        """The definition: every row takes a step down every tree at once."""
        codes = self.left_codes.shape[1]
        node = self.roots.expand(x.shape[0], -1)
        for _ in range(self.steps):
            value = x.gather(1, self.feature[node].long())
            left = value <= self.threshold[node]
            if len(self.left_codes) > 1:
                split_set = self.split_set[node]
                code = torch.where(value.isnan(), 0, value).clamp(0, codes - 1).long()
                left = (left & (split_set == 0)) | self.left_codes.flatten()[split_set * codes + code]
            left = (left & ~value.isnan()) | (value.isnan() & self.missing_left[node])
            node = torch.where(left, self.branches[:, 0][node], self.branches[:, 1][node]).long()
        return node

    def forward(self, x: Tensor) -> Tensor:
        if fast.allows(self, Trees, x, dtype=torch.float64):
            arrays = (self.feature, self.threshold, self.missing_left, self.split_set, self.left_codes, self.branches)
            return self.value[fast.leaves(x, self.roots, arrays, self.steps)]
        return self.value[self.leaves(x)]

    def sums(self, x: Tensor, terms: int) -> Tensor:
        """`[rows, terms]`. The leaves' values, in order, add to each of the terms in turn."""
        return self(x).reshape(-1, len(self.roots) * self.value.shape[1] // terms, terms).sum(1)
