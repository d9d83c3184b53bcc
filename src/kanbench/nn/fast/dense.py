"""The MLP's kernels and matrix products as torch operations."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from kanbench import fixes
from kanbench.nn.fast import dense_kernels as kernels
from kanbench.nn.fast.calling import array, needs_plain_backward, plain_backward
from kanbench.nn.fast.threads import run

WIDEST_FOR_KERNEL = 256  # inputs and outputs, past which matrix products are most of the work
LARGE_PRODUCT = 1_000_000  # multiplications that repay oneDNN's set-up
_ONEDNN = torch.backends.mkldnn.is_available() and torch.backends.mkl.is_available()


def _dropout(rate: float) -> kernels.Dropout:
    return int(torch.randint(2**32, ())) if rate else 0, float(rate)


class _SiLUDropout(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, dropout: kernels.Dropout) -> Tensor:
        y, slope = x.new_empty(x.shape), x.new_empty(x.shape)
        kernels.silu_dropout(array(x).ravel(), dropout, y.numpy().ravel(), slope.numpy().ravel())
        ctx.save_for_backward(x, slope)
        ctx.rate = dropout[1]
        return y

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> Any:
        x, slope = ctx.saved_tensors
        if torch.is_grad_enabled():
            return *plain_backward(lambda x: F.silu(x) * (slope != 0) / (1 - ctx.rate), [x], upstream), None
        return upstream * slope, None


def silu_dropout(x: Tensor, rate: float) -> Tensor:
    """`dropout(silu(x))` in one pass, seeded from torch's generator."""
    return _SiLUDropout.apply(x, _dropout(rate))


def _in_steps(dropout: kernels.Dropout, x: Tensor, *weights: Tensor) -> Tensor:
    return F.linear(_SiLUDropout.apply(F.linear(x, *weights[:2]), dropout), *weights[2:])


def _work(x: np.ndarray, first: np.ndarray, last: np.ndarray) -> int:
    return len(x) * (first.size + last.size) // 4


def _forward(dropout: kernels.Dropout, tensors: Sequence[Tensor], saved_rows: int) -> tuple[Tensor, Tensor]:
    x, *weights = map(array, tensors)
    y = np.empty((len(x), len(weights[3])), np.float32)
    saved = torch.empty(
        -(-len(weights[1]) // kernels.TILE), 2, saved_rows * kernels.TILE, dtype=torch.float32, device="cpu"
    )
    run(kernels.forward, (x, tuple(weights), dropout, y, saved.numpy()), len(x), _work(x, *weights[::2]))
    return torch.from_numpy(y), saved


class _HiddenLayer(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, dropout: kernels.Dropout, *tensors: Tensor) -> Tensor:
        y, saved = _forward(dropout, tensors, tensors[0].shape[0])
        ctx.save_for_backward(saved, *tensors)
        ctx.dropout = dropout
        return y

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> Any:
        saved, *tensors = ctx.saved_tensors
        if ctx.needs_input_grad[1] or needs_plain_backward(upstream):
            return None, *plain_backward(partial(_in_steps, ctx.dropout), tensors, upstream)
        x, first, bias, last = map(array, tensors[:4])
        grads = tuple(map(np.empty_like, (first, bias, last)))
        run(kernels.backward, (x, last, saved.numpy(), array(upstream), grads), saved.shape[0], _work(x, first, last))
        return None, None, *map(torch.from_numpy, grads), upstream.sum(0)


def _hidden_layer(x: Tensor, rate: float, *weights: Tensor) -> Tensor:
    """Linear, SiLU, dropout and linear on `[rows, inputs]`, given each linear layer's weight and bias."""
    first, first_bias, last, last_bias = (weight.shape for weight in weights)
    # The kernels check no bounds.
    if (first, last) != ((*first_bias, x.shape[1]), (*last_bias, *first_bias)):
        raise ValueError(f"input of shape {list(x.shape)} does not fit weights of {list(first)} and {list(last)}")
    if torch.is_grad_enabled():
        return _HiddenLayer.apply(_dropout(rate), x, *weights)
    return _forward(_dropout(rate), (x, *weights), 0)[0]


class _DenseLayer(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        ctx.save_for_backward(x, weight)
        return fixes.onednn_linear(x, weight, bias)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> Any:
        x, weight = ctx.saved_tensors
        product: Any = F.linear if needs_plain_backward(upstream) else fixes.onednn_linear
        # The left factor gets copied, so it is the narrower one.
        narrow_input = x.shape[1] < upstream.shape[1]
        grad_weight = product(x.T, upstream.T).T.contiguous() if narrow_input else product(upstream.T, x.T)
        return product(upstream, weight.T) if ctx.needs_input_grad[0] else None, grad_weight, upstream.sum(0)


def _linear(x: Tensor, layer: Any) -> Tensor:
    if _ONEDNN and x.ndim == 2 and len(x) * layer.weight.numel() >= LARGE_PRODUCT:
        return _DenseLayer.apply(x, layer.weight, layer.bias)
    if layer.is_stacked:
        return torch.baddbmm(layer.bias.unsqueeze(1), x, layer.weight.mT)
    return F.linear(x, layer.weight, layer.bias)


def mlp(layers: Iterable[Any], x: Tensor, rate: float) -> Tensor:
    """Linear layers with SiLU and dropout between them. With one hidden layer, that is a single kernel."""
    *hidden, last = layers
    if any(layer.bias is None for layer in (*hidden, last)):
        raise ValueError("the kernels need a bias in every layer")
    if len(hidden) == 1 and x.ndim == 2 and not x.requires_grad:
        (first,) = hidden
        if first.in_features + last.out_features <= WIDEST_FOR_KERNEL:
            return _hidden_layer(x, rate, first.weight, first.bias, last.weight, last.bias)
    for layer in hidden:
        x = _linear(x, layer)
        x = silu_dropout(x, rate) if rate or torch.is_grad_enabled() else F.silu(x)
    return _linear(x, last)
