"""The kernels' view of a layer's weights, for a tile of outputs and a block's inputs. The outputs lie in SIMD lanes:

    table[input, slot, lane]     slots: zeros | the scaled splines | zeros | base_weight

The zeros serve the splines that an outer interval lacks. Weights reach the table, and gradients leave it, by way of a
plain transpose:

    turned[row, lane]            rows: base_weight | spline_weight | spline_scaler
"""

from typing import Any

import numpy as np

from kanbench.nn.fast.common import Array, transpose
from kanbench.nn.fast.compiling import helper, inline
from kanbench.nn.fast.lanes import UNIT, load, load_first, plus, store, times
from kanbench.nn.fast.spline_blocks import Block


@inline
def slots_of(spline: Array, pieces: Any) -> int:
    return spline.shape[2] + 2 * len(pieces) + 1


@inline
def base_slot(block: Block, i: int) -> int:
    return (i + 1) * block.slots - 1


@helper
def turn(layer: Any, block: Block, output: int, lanes: int, turned: Array, back: bool) -> None:
    """Transpose the weights of the tile that starts at `output` into `turned`, or back."""
    _, base, spline, scaler = layer
    outputs, inputs, splines = spline.shape
    at, used = np.intp(0), min(lanes, outputs - output)  # a plain 0 would have `transpose` compiled for it too
    for weight, size in ((base.ravel(), 1), (spline.ravel(), splines), (scaler.ravel(), 1)):
        start, step, length = (output * inputs + block.first) * size, inputs * size, block.inputs * size
        if back:
            transpose(turned, at, lanes, weight, start, step, (length, used, length))
        else:
            transpose(weight, start, step, turned, at, lanes, (used, length, lanes))
        at += length * lanes


@inline
def _rows_of(i: int, count: int, splines: int) -> tuple[int, int, int]:
    """The rows of `turned` that hold an input's base weight, first spline weight and scaler."""
    return i, count + i * splines, count * (splines + 1) + i


@helper
def pack(turned: Array, block: Block, pieces: Any, width: Any, table: Array) -> None:
    lanes, splines = UNIT * len(width), block.slots - 2 * len(pieces) - 1
    for i in range(block.inputs):
        (base, first, scaler), at = _rows_of(i, block.inputs, splines), i * block.slots + len(pieces)
        scale = load(turned, scaler * lanes, width)
        for j in range(splines):
            store(table, (at + j) * lanes, times(scale, load(turned, (first + j) * lanes, width)))
        store(table, base_slot(block, i) * lanes, load(turned, base * lanes, width))


@helper
def unpack(sums: Array, block: Block, pieces: Any, width: Any, turned: Array) -> None:
    """Replace the weights in `turned` by their gradients. `sums` is the table's gradient, and is left at zero."""
    lanes, splines = UNIT * len(width), block.slots - 2 * len(pieces) - 1
    zero = load_first(sums, 0, width, 0)
    for i in range(block.inputs):
        (base, first, scaler), at = _rows_of(i, block.inputs, splines), i * block.slots + len(pieces)
        scale, along = load(turned, scaler * lanes, width), zero
        for j in range(splines):
            value = load(sums, (at + j) * lanes, width)
            along = plus(along, times(value, load(turned, (first + j) * lanes, width)))
            store(turned, (first + j) * lanes, times(scale, value))
            store(sums, (at + j) * lanes, zero)
        store(turned, scaler * lanes, along)
        store(turned, base * lanes, load(sums, base_slot(block, i) * lanes, width))
        store(sums, base_slot(block, i) * lanes, zero)
