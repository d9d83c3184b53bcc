"""A binary search without branches. torch's takes five times as long, since the CPU cannot guess its turns."""

import numpy as np
import torch
from numpy import uintp
from torch import Tensor

from kanbench import kernels_switched_on
from kanbench.nn.fast.calling import is_plain_tensor
from kanbench.nn.fast.common import Array
from kanbench.nn.fast.compiling import kernel

MANY = 20_000  # values, below which loading the kernel costs more than it saves


@kernel
def _count_below(knots: Array, x: Array, below: Array) -> None:
    for column in range(len(knots)):
        own, values, found, size = knots[column], x[column], below[column], knots.shape[1]
        while size:  # one halving for all the values at a time, so that their loads overlap
            half = (size + 1) // 2
            for e in range(len(values)):
                found[e] += half * (own[uintp(found[e] + half - 1)] < values[e])
            size -= half


def searchsorted(knots: Tensor, x: Tensor) -> Tensor:
    """`torch.searchsorted` for `[columns, knots]` and `[columns, rows]`, without NaNs."""
    if not (is_plain_tensor(x, torch.float64) and x.numel() >= MANY and kernels_switched_on()) or len(x) != len(knots):
        return torch.searchsorted(knots, x)
    below = np.zeros(x.shape, np.int64)
    _count_below(knots.contiguous().numpy(), x.detach().numpy(), below)
    return torch.from_numpy(below)
