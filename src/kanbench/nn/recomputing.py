"""Keeps only a layer's inputs for the backward pass, which builds the far larger basis again."""

from itertools import count

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from kanbench import fixes
from kanbench.nn.edges import EdgeLayer

LARGE_BASIS = 2**24  # numbers


class _Definition(nn.Module):
    def __init__(self, layer: EdgeLayer) -> None:
        super().__init__()
        self.layer = layer

    def forward(self, *tensors: Tensor) -> Tensor:
        return self.layer.plain(*tensors)


def recomputed(layer: EdgeLayer, x: Tensor, *weights: Tensor) -> Tensor:
    """`layer.plain`, with the same gradients. A compiler or a transform decides for itself what to keep."""
    is_traced = torch.compiler.is_compiling() or torch.jit.is_tracing() or fixes.is_transformed(x)
    # On a GPU each operation has a fixed cost, which would double the time of all but a large layer.
    is_worth_it = x.is_cpu or x.numel() * weights[1].shape[-1] >= LARGE_BASIS
    if is_traced or not (torch.is_grad_enabled() and is_worth_it):
        return layer.plain(x, *weights)
    # An edited layer may update its buffers as it runs. A repeat must see them as they were, and change nothing.
    definition, calls = _Definition(layer), count()
    parameters = dict(definition.named_parameters())
    buffers = {name: buffer.clone() for name, buffer in definition.named_buffers()}

    def plain(*tensors: Tensor) -> Tensor:
        if next(calls) == 0:
            return layer.plain(*tensors)
        copies = {name: buffer.clone() for name, buffer in buffers.items()}
        return torch.func.functional_call(definition, parameters | copies, tensors)

    return checkpoint(plain, x, *weights, use_reentrant=False)
