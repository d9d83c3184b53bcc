"""The MLP's fused activation and its matrix products, as torch operations."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from kanbench import fixes
from kanbench.nn.fast import dense_kernels as kernels
from kanbench.nn.fast.calling import array, needs_plain_backward, plain_backward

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
    """Linear layers with SiLU and dropout between them."""
    *hidden, last = layers
    if any(layer.bias is None for layer in (*hidden, last)):
        raise ValueError("the kernels need a bias in every layer")
    for layer in hidden:
        x = _linear(x, layer)
        x = silu_dropout(x, rate) if rate or torch.is_grad_enabled() else F.silu(x)
    return _linear(x, last)
