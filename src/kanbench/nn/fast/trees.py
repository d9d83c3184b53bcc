"""Walks decision trees, one row and one tree at a time."""

from functools import partial

import numpy as np
import torch
from torch import Tensor

from kanbench.nn.fast.common import Array
from kanbench.nn.fast.compiling import kernel


@partial(kernel, boundscheck=True)  # the arrays may come from a stranger's run
def _walk(x: Array, roots: Array, trees: tuple[Array, ...], depth: int, reached: Array) -> None:
    feature, threshold, missing_left, split_set, left_codes, branches = trees
    for tree, root in enumerate(roots):
        for row in range(len(x)):
            node = root
            for _ in range(depth):
                if branches[node, 0] == node:
                    break
                value = x[row, feature[node]]
                if np.isnan(value):
                    left = missing_left[node]
                elif split_set[node]:
                    left = left_codes[split_set[node], int(min(max(value, 0), left_codes.shape[1] - 1))]
                else:
                    left = value <= threshold[node]
                node = branches[node, 0 if left else 1]
            reached[row, tree] = node


def leaves(x: Tensor, roots: Tensor, trees: tuple[Tensor, ...], depth: int) -> Tensor:
    reached = np.empty((len(x), len(roots)), np.int64)
    _walk(x.contiguous().numpy(), roots.numpy(), tuple(part.numpy() for part in trees), depth, reached)
    return torch.from_numpy(reached)
