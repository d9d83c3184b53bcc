"""The spline layer on an NVIDIA GPU, in Triton. As on the CPU, the basis matrix is never built.

A layer is a sum of matrix products, one for each `term` of its edges: a B-spline or, last, the SiLU. A kernel evaluates
a term on a tile of x, and multiplies it by that term's tile of the weights:

    table[member, term, input, output]
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from kanbench.nn.fast.calling import needs_plain_backward, plain_backward

ROWS, INPUTS = 64, 32  # in a tile
ROWS_PER_PROGRAM = 1024  # of the weights' gradient, which is summed afterwards so that it is deterministic
PRECISION = tl.constexpr("tf32x3")  # float32's accuracy, on tensor cores


@triton.jit
def _tile(matrix: tl.tensor, row: tl.tensor, column: tl.tensor, rows: tl.tensor, columns: tl.tensor) -> tuple:
    """The addresses of a tile, and which lie within the matrix."""
    inside = (row[:, None] < rows) & (column[None, :] < columns)
    return matrix + row[:, None].to(tl.int64) * columns + column[None, :], inside


@triton.jit
def _load(matrix: tl.tensor, row: tl.tensor, column: tl.tensor, rows: tl.tensor, columns: tl.tensor) -> tl.tensor:
    address, inside = _tile(matrix, row, column, rows, columns)
    return tl.load(address, inside, 0.0)


@triton.jit
def _store(
    values: tl.tensor, matrix: tl.tensor, row: tl.tensor, column: tl.tensor, rows: tl.tensor, columns: tl.tensor
) -> None:
    address, inside = _tile(matrix, row, column, rows, columns)
    tl.store(address, values, inside)


@triton.jit
def _position(
    x: tl.tensor, grid: tl.tensor, column: tl.tensor, inputs: tl.tensor, splines: tl.tensor, DEGREE: tl.constexpr
) -> tuple:
    """x in intervals from the first knot, and the intervals in a unit of x."""
    low = tl.load(grid + 2 * column, column < inputs, 0.0)
    high = tl.load(grid + 2 * column + 1, column < inputs, 1.0)
    scale = ((splines - DEGREE) / (high - low))[None, :]
    return (x - low[None, :]) * scale + DEGREE, scale


@triton.jit
def _spline(along: tl.tensor, DEGREE: tl.constexpr, POWER: tl.constexpr) -> tl.tensor:
    """A B-spline, `along` intervals from its first knot, or its slope if POWER is one less than its DEGREE."""
    is_rising = along < (DEGREE + 1) / 2
    inward = tl.where(is_rising, along, DEGREE + 1 - along)  # see `_in_closed_form` in splines.py
    total = tl.zeros_like(along)
    coefficient = 1.0
    for m in tl.static_range(DEGREE // 2 + 1):
        power = tl.full(along.shape, coefficient, tl.float32)
        for n in tl.static_range(POWER):
            power *= (inward - m) * (1.0 / (n + 1))
        total += tl.where(tl.where(is_rising, inward >= m, inward > m), power, 0.0)
        coefficient *= (m - DEGREE - 1) / (m + 1)
    return total if POWER == DEGREE else tl.where(is_rising, total, -total)


@triton.jit(do_not_specialize=["rows"])
def _forward(  # type: ignore[no-untyped-def]
    X, GRID, TABLE, Y, rows, inputs, outputs, splines,
    DEGREE: tl.constexpr, ROWS: tl.constexpr, INPUTS: tl.constexpr, OUTPUTS: tl.constexpr,
):  # fmt: skip
    member = tl.program_id(2).to(tl.int64)
    row = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    output = tl.program_id(1) * OUTPUTS + tl.arange(0, OUTPUTS)
    TABLE += member * (splines + 1) * inputs * outputs
    y = tl.zeros([ROWS, OUTPUTS], tl.float32)
    for start in range(0, inputs, INPUTS):
        column = start + tl.arange(0, INPUTS)
        x = _load(X + member * rows * inputs, row, column, rows, inputs)
        position, _ = _position(x, GRID + member * 2 * inputs, column, inputs, splines, DEGREE)
        for term in range(splines):
            weights = _load(TABLE + term * inputs * outputs, column, output, inputs, outputs)
            y = tl.dot(_spline(position - term, DEGREE, DEGREE), weights, y, input_precision=PRECISION)
        weights = _load(TABLE + splines * inputs * outputs, column, output, inputs, outputs)
        y = tl.dot(x * tl.sigmoid(x), weights, y, input_precision=PRECISION)
    _store(y, Y + member * rows * outputs, row, output, rows, outputs)


@triton.jit(do_not_specialize=["rows"])
def _input_gradient(  # type: ignore[no-untyped-def]
    X, GRID, TABLE, DY, DX, rows, inputs, outputs, splines,
    DEGREE: tl.constexpr, ROWS: tl.constexpr, INPUTS: tl.constexpr, OUTPUTS: tl.constexpr,
):  # fmt: skip
    member = tl.program_id(2).to(tl.int64)
    row = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    column = tl.program_id(1) * INPUTS + tl.arange(0, INPUTS)
    TABLE += member * (splines + 1) * inputs * outputs
    x = _load(X + member * rows * inputs, row, column, rows, inputs)
    position, scale = _position(x, GRID + member * 2 * inputs, column, inputs, splines, DEGREE)
    dx = tl.zeros([ROWS, INPUTS], tl.float32)
    for term in range(splines + 1):
        through = tl.zeros([ROWS, INPUTS], tl.float32)
        for start in range(0, outputs, OUTPUTS):
            output = start + tl.arange(0, OUTPUTS)
            dy = _load(DY + member * rows * outputs, row, output, rows, outputs)
            weights = _load(TABLE + term * inputs * outputs, column, output, inputs, outputs)
            through = tl.dot(dy, tl.trans(weights), through, input_precision=PRECISION)
        if term < splines:
            dx += through * scale * _spline(position - term, DEGREE, DEGREE - 1)
        else:
            dx += through * tl.sigmoid(x) * (1 + x * (1 - tl.sigmoid(x)))
    _store(dx, DX + member * rows * inputs, row, column, rows, inputs)


@triton.jit(do_not_specialize=["rows", "parts"])
def _table_gradient(  # type: ignore[no-untyped-def]
    X, GRID, DY, DTABLE, rows, inputs, outputs, splines, parts,
    DEGREE: tl.constexpr, ROWS: tl.constexpr, INPUTS: tl.constexpr, OUTPUTS: tl.constexpr,
):  # fmt: skip
    """DTABLE is `[members, parts, terms, inputs, outputs]`. Each part covers some of the tiles of rows."""
    block = tl.program_id(0).to(tl.int64)
    term, part, member = block % (splines + 1), block // (splines + 1) % parts, block // (splines + 1) // parts
    column = tl.program_id(1) * INPUTS + tl.arange(0, INPUTS)
    output = tl.program_id(2) * OUTPUTS + tl.arange(0, OUTPUTS)
    total = tl.zeros([INPUTS, OUTPUTS], tl.float32)
    for start in range(part * ROWS, rows, parts * ROWS):
        row = start + tl.arange(0, ROWS)
        x = _load(X + member * rows * inputs, row, column, rows, inputs)
        position, _ = _position(x, GRID + member * 2 * inputs, column, inputs, splines, DEGREE)
        values = tl.where(term < splines, _spline(position - term, DEGREE, DEGREE), x * tl.sigmoid(x))
        dy = _load(DY + member * rows * outputs, row, output, rows, outputs)
        total = tl.dot(tl.trans(values), dy, total, input_precision=PRECISION)
    _store(total, DTABLE + block * inputs * outputs, column, output, inputs, outputs)


def _table(base: Tensor, spline: Tensor, scaler: Tensor) -> Tensor:
    return torch.cat([(spline * scaler.unsqueeze(-1)).transpose(-1, -3), base.mT.unsqueeze(-3)], -3).contiguous()


class _Shape:
    """A call's sizes, as the kernels take them, and its numbers of tiles."""

    def __init__(self, x: Tensor, spline: Tensor, degree: int) -> None:
        outputs, inputs, splines = spline.shape[-3:]
        rows, wide = x.shape[-2], 16 if outputs <= 16 else 32 if outputs <= 32 else 64
        self.members = spline.shape[:-3].numel()
        self.sizes = rows, inputs, outputs, splines
        self.constants = degree, ROWS, INPUTS, wide
        self.rows, self.inputs, self.outputs = -(-rows // ROWS), -(-inputs // INPUTS), -(-outputs // wide)


class _SplineLayer(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, layer: Any, x: Tensor, base: Tensor, spline: Tensor, scaler: Tensor) -> Tensor:
        ctx.plain, ctx.grid, ctx.shape = layer.plain, layer.grid_range.contiguous(), _Shape(x, spline, layer.degree)
        shape, table = ctx.shape, _table(base, spline, scaler)
        y = x.new_empty(*x.shape[:-1], base.shape[-2])
        programs = shape.rows, shape.outputs, shape.members
        with torch.cuda.device_of(x):
            _forward[programs](x.contiguous(), ctx.grid, table, y, *shape.sizes, *shape.constants)
        ctx.save_for_backward(x, base, spline, scaler)
        return y

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> Any:
        x, base, spline, scaler = tensors = ctx.saved_tensors
        if needs_plain_backward(dy):
            return None, *plain_backward(ctx.plain, tensors, dy)
        shape, x, dy, dx = ctx.shape, x.contiguous(), dy.contiguous(), None
        if ctx.needs_input_grad[1]:
            dx, programs = torch.empty_like(x), (shape.rows, shape.inputs, shape.members)
            _input_gradient[programs](x, ctx.grid, _table(base, spline, scaler), dy, dx, *shape.sizes, *shape.constants)
        rows, inputs, outputs, splines = shape.sizes
        tiles = shape.members * (splines + 1) * shape.inputs * shape.outputs
        parts = max(1, min(-(-rows // ROWS_PER_PROGRAM), 1024 // tiles))  # enough programs to fill a GPU
        dtable = x.new_empty(*spline.shape[:-3], parts, splines + 1, inputs, outputs)
        programs = shape.members * parts * (splines + 1), shape.inputs, shape.outputs
        _table_gradient[programs](x, ctx.grid, dy, dtable, *shape.sizes, parts, *shape.constants)
        dterms = (dtable.sum(-4) if parts > 1 else dtable.squeeze(-4)).transpose(-1, -3)
        dspline = dterms[..., :-1]
        return None, dx, dterms[..., -1], dspline * scaler.unsqueeze(-1), (spline * dspline).sum(-1)


def spline_layer(layer: Any, x: Tensor, base: Tensor, spline: Tensor, scaler: Tensor) -> Tensor:
    """A `KANLinear` on `[rows, inputs]`, or `[members, rows, inputs]`."""
    # The kernels trust these shapes.
    if x.shape[-1] != spline.shape[-2] or x.shape[:-2] != spline.shape[:-3]:
        raise ValueError(f"expected input of shape [..., {spline.shape[-2]}], but got {list(x.shape)}")
    if layer.grid_range.shape[:-1] != (*x.shape[:-2], x.shape[-1]):
        raise ValueError(f"grid_range disagrees with base_weight's shape {list(base.shape)}")
    return _SplineLayer.apply(layer, x, base, spline, scaler)
