"""The fast CPU paths of both networks, and the test of when they are safe."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from math import factorial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd import forward_ad

from kanbench.nn import kernels
from kanbench.nn.lanes import UNIT
from kanbench.nn.splines import pieces

FEW_ROWS = 3
WORK_PER_THREAD = 1_500_000  # about 100 µs, below which waking a thread costs more than it saves
LARGE_PRODUCT = 1_000_000  # multiplications that repay oneDNN's set-up
_ONEDNN = torch.backends.mkldnn.is_available() and torch.backends.mkl.is_available()
_NO_GRADIENT = np.empty((0, 0), np.float32)


def applies(x: Tensor, weight: Tensor) -> bool:
    """Whether these are real float32 CPU tensors, with nothing tracing or transforming the call."""
    return (
        not torch.compiler.is_compiling()
        and type(x) is Tensor
        and x.dtype is weight.dtype is torch.float32
        and x.is_cpu
        and weight.is_cpu
        and x.numel() > 0
        and not torch.is_autocast_enabled("cpu")
        and not torch.jit.is_tracing()
        and not torch._C._are_functorch_transforms_active()
        and not torch._C._len_torch_dispatch_stack()
        and forward_ad._current_level < 0
    )


def _array(tensor: Tensor) -> np.ndarray:
    return tensor.contiguous().numpy()  # only called with gradients off


@cache
def _polynomials(degree: int) -> tuple[Any, Any]:
    """The spline pieces and their derivatives, as tuples so that Numba unrolls the loops over them."""
    rows = np.array(pieces(degree)) / factorial(degree)
    return tuple(map(tuple, rows.tolist())), tuple(tuple(np.polyder(row).tolist()) for row in rows)


@cache
def _width(outputs: int) -> tuple[int, ...]:
    lanes = 16 if outputs <= 16 else 32 if outputs <= 32 or 64 < outputs <= 96 else 64
    return (0,) * (lanes // UNIT)


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """Keyed by process id, since threads do not survive a fork."""
    return ThreadPoolExecutor(thread_name_prefix="kanbench")


def _run(kernel: Any, arguments: tuple[Any, ...], size: int, outputs: int) -> None:
    """Share `size` rows or inputs among as many threads as torch may use. The kernels release the GIL."""
    work = arguments[0].size * (outputs + 32)
    parts = max(1, min(torch.get_num_threads(), size, work // WORK_PER_THREAD))
    spans = [(size * part // parts, size * (part + 1) // parts) for part in range(parts)]
    others = [_pool(os.getpid()).submit(kernel, *arguments, *span) for span in spans[1:]]
    kernel(*arguments, *spans[0])
    for other in others:
        other.result()


def _forward(x: np.ndarray, layer: tuple[np.ndarray, ...], degree: int) -> Tensor:
    outputs, values = len(layer[1]), _polynomials(degree)[0]
    y = np.empty((len(x), outputs), np.float32)
    if len(x) <= FEW_ROWS:
        kernels.forward_few(x, layer, values, y)
    else:
        _run(kernels.forward, (x, layer, values, _width(outputs), y), len(x), outputs)
    return torch.from_numpy(y)


def _needs_plain_backward(upstream: Tensor) -> bool:
    """Second derivatives and batched gradients have to be torch operations."""
    batched = torch._C._functorch.is_legacy_batchedtensor(upstream)
    return torch.is_grad_enabled() or batched or not applies(upstream, upstream)


def _plain_backward(y: Tensor, inputs: tuple[Tensor, ...], upstream: Tensor) -> list[Tensor | None]:
    wanted = [tensor for tensor in inputs if tensor.requires_grad]
    found = iter(torch.autograd.grad(y, wanted, upstream, create_graph=torch.is_grad_enabled()))
    return [next(found) if tensor.requires_grad else None for tensor in inputs]


class _SplineLayer(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, plain: Callable[..., Tensor], degree: int, grid: Tensor, *tensors: Tensor) -> Tensor:
        ctx.save_for_backward(*tensors)
        ctx.plain, ctx.degree, ctx.layer = plain, degree, tuple(map(_array, (grid, *tensors[1:])))
        return _forward(_array(tensors[0]), ctx.layer, degree)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> Any:
        x, *weights = ctx.saved_tensors
        if _needs_plain_backward(upstream):
            with torch.enable_grad():
                # Views keep the gradient from also flowing through x into a layer that is used twice.
                inputs = tuple(tensor.view_as(tensor) for tensor in (x, *weights))
                y = ctx.plain(*inputs)
            return None, None, None, *_plain_backward(y, inputs, upstream)
        layer = ctx.layer
        outputs, inputs_count = layer[1].shape
        grad_x = np.empty(x.shape, np.float32) if ctx.needs_input_grad[3] else _NO_GRADIENT
        grads = (grad_x, *(np.zeros(weight.shape, np.float32) for weight in layer[1:]))
        arguments = (_array(x), layer, *_polynomials(ctx.degree), _width(outputs), _array(upstream), grads)
        _run(kernels.backward, arguments, inputs_count, outputs)
        return None, None, None, *(torch.from_numpy(grad) if grad.size else None for grad in grads)


def spline_layer(plain: Callable[..., Tensor], degree: int, grid: Tensor, x: Tensor, *weights: Tensor) -> Tensor:
    """`plain(x, *weights)` for `x` of shape `[rows, inputs]`, computed by the kernels."""
    if torch.is_grad_enabled():
        return _SplineLayer.apply(plain, degree, grid, x, *weights)
    return _forward(_array(x), tuple(map(_array, (grid, *weights))), degree)


class _SiLUDropout(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, rate: float) -> Tensor:
        y, slope = x.new_empty(x.shape), x.new_empty(x.shape)
        seed = int(torch.randint(2**32, ())) if rate else 0
        kernels.silu_dropout(_array(x).ravel(), seed, rate, y.numpy().ravel(), slope.numpy().ravel())
        ctx.save_for_backward(x, slope)
        ctx.rate = rate
        return y

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> Any:
        x, slope = ctx.saved_tensors
        if torch.is_grad_enabled():
            y = torch.nn.functional.silu(x) * (slope != 0) / (1 - ctx.rate)
            return *_plain_backward(y, (x,), upstream), None
        return upstream * slope, None


def silu_dropout(x: Tensor, rate: float) -> Tensor:
    """`dropout(silu(x))` in one pass, seeded from torch's generator."""
    return _SiLUDropout.apply(x, float(rate))


def _product(left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(left, right, bias, "none", [], "")


class _DenseLayer(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        ctx.save_for_backward(x, weight)
        return _product(x, weight, bias)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> Any:
        x, weight = ctx.saved_tensors
        product: Any = torch.nn.functional.linear if _needs_plain_backward(upstream) else _product
        # The left factor gets copied, so it is the narrower one.
        narrow_input = x.shape[1] < upstream.shape[1]
        grad_weight = product(x.T, upstream.T).T.contiguous() if narrow_input else product(upstream.T, x.T)
        return product(upstream, weight.T) if ctx.needs_input_grad[0] else None, grad_weight, upstream.sum(0)


def linear(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """`F.linear`, through oneDNN when large: on AMD CPUs it is two to five times as fast as MKL."""
    if _ONEDNN and applies(x, weight) and x.ndim == 2 and len(x) * weight.numel() >= LARGE_PRODUCT:
        return _DenseLayer.apply(x, weight, bias)
    return torch.nn.functional.linear(x, weight, bias)
