"""The spline kernels as a torch operation."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from itertools import islice
from math import factorial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from kanbench.nn.fast import spline_kernels as kernels
from kanbench.nn.fast.calling import array, needs_plain_backward, plain_backward
from kanbench.nn.fast.lanes import UNIT
from kanbench.nn.fast.spline_blocks import MOST_PAIRS
from kanbench.nn.fast.threads import run
from kanbench.nn.splines import pieces

Spec = tuple[Callable[..., Tensor], int, Tensor]  # a layer's definition in plain torch, its degree and its grid_range
FEW_ROWS = 3
REGISTER = 16 if torch.backends.cpu.get_cpu_capability() == "AVX512" else 8  # floats


@cache
def _polynomials(degree: int) -> tuple[Any, Any]:
    """The spline pieces and their derivatives, as tuples so that Numba unrolls the loops over them."""
    rows = np.array(pieces(degree)) / factorial(degree)
    return tuple(map(tuple, rows.tolist())), tuple(tuple(np.polyder(row).tolist()) for row in rows)


@cache
def _tiling(outputs: int, inputs: int, backward: bool) -> tuple[tuple[int, ...], tuple[int, int]]:
    """A tile's width, and a block's most inputs and rows. Each width is compiled apart, so there are few."""
    if outputs <= 16:
        lanes, most, pairs = UNIT if outputs <= UNIT and inputs > 16 else 16, 16, 512
    elif backward:  # two registers for each of an interval's sums, and many rows in an interval
        lanes, most, pairs = 2 * REGISTER, 16, MOST_PAIRS
    else:  # few enough inputs that a tile's table stays in the L1 cache
        lanes, most, pairs = 32 if outputs <= 32 or 64 < outputs <= 96 else 64, 8, 512
    group = min(most, inputs)
    return (0,) * (lanes // UNIT), (group, pairs // group)


def _work(x: np.ndarray, outputs: int) -> int:
    return x.size * (outputs + 32)


def _layers(specs: Sequence[Spec], weights: Sequence[Tensor]) -> list[tuple[Any, int]]:
    arrays = map(array, weights)
    return [((array(grid), *islice(arrays, 3)), degree) for _, degree, grid in specs]


def _forward(x: np.ndarray, layer: tuple[np.ndarray, ...], degree: int) -> np.ndarray:
    grid, base, spline, scaler = layer
    (*members, outputs, inputs, splines), values = spline.shape, _polynomials(degree)[0]
    # The kernels check no bounds.
    if x.shape[-1] != inputs or x.shape[:-2] != spline.shape[:-3]:
        raise ValueError(f"expected input of shape [..., {inputs}], but got {list(x.shape)}")
    if not (base.shape == scaler.shape == spline.shape[:-1] and grid.shape == (*members, inputs, 2)):
        raise ValueError(f"the weights and grid_range disagree with base_weight's shape {list(base.shape)}")
    y = np.empty((*x.shape[:-1], outputs), np.float32)
    if not members and len(x) <= FEW_ROWS and UNIT / splines <= inputs <= MOST_PAIRS:
        kernels.forward_few(x, layer, values, y)
    else:
        kernel = kernels.forward_members if members else kernels.forward
        run(kernel, (x, layer, values, *_tiling(outputs, inputs, False), y), len(x), _work(x, outputs))
    return y


def _backward(x: np.ndarray, layer: tuple[np.ndarray, ...], degree: int, dy: np.ndarray, into_x: bool) -> Any:
    *members, outputs, inputs = layer[1].shape
    grads = (np.empty_like(x) if into_x else np.empty((*members, 0, 0), np.float32), *map(np.empty_like, layer[1:]))
    arguments = (x, layer, *_polynomials(degree), *_tiling(outputs, inputs, True), dy, grads)
    if members:
        run(kernels.backward_members, arguments, len(x), _work(x, outputs))
    else:
        run(kernels.backward, arguments, inputs, _work(x, outputs))
    return grads


def _plain(specs: Sequence[Spec], x: Tensor, *weights: Tensor) -> Tensor:
    for number, (plain, _, _) in enumerate(specs):
        x = plain(x, *weights[3 * number : 3 * number + 3])
    return x


class _SplineLayers(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, specs: Sequence[Spec], x: Tensor, *weights: Tensor) -> Tensor:
        ctx.specs, ctx.layers, passed = specs, _layers(specs, weights), [array(x)]
        for layer in ctx.layers:
            passed.append(_forward(passed[-1], *layer))
        ctx.save_for_backward(x, *map(torch.from_numpy, passed[1:-1]), *weights)
        return torch.from_numpy(passed[-1])

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> Any:
        tensors, depth = ctx.saved_tensors, len(ctx.layers)
        if needs_plain_backward(upstream):
            return None, *plain_backward(partial(_plain, ctx.specs), (tensors[0], *tensors[depth:]), upstream)
        dy = array(upstream)
        found: list[Tensor] = []
        for number in reversed(range(depth)):
            layer, degree = ctx.layers[number]
            dy, *grads = _backward(array(tensors[number]), layer, degree, dy, number > 0 or ctx.needs_input_grad[1])
            found[:0] = map(torch.from_numpy, grads)
        return None, torch.from_numpy(dy) if dy.size else None, *found


def spline_layers(layers: Sequence[Any], x: Tensor, *weights: Tensor) -> Tensor:
    """`KANLinear` layers in turn on `[rows, inputs]`, or `[members, rows, inputs]`, each with three of the weights."""
    specs = [(layer.plain, layer.degree, layer.grid_range) for layer in layers]
    if torch.is_grad_enabled():
        return _SplineLayers.apply(specs, x, *weights)
    y = array(x)
    for layer in _layers(specs, weights):
        y = _forward(y, *layer)
    return torch.from_numpy(y)
