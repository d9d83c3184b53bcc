"""The MLP's Numba kernels.

`forward` and `backward` are a whole network with one hidden layer. They take a tile of hidden units
and a block of rows at a time, and do all that block's work while it is in the L1 cache. `weights`
holds each layer's weight and bias. For the backward pass, `forward` leaves

    saved[tile, activation or its derivative, row · TILE + unit]
"""

from typing import Any

import numpy as np
from numba.extending import intrinsic
from numpy import float32, uint32

from kanbench.nn.fast.common import Array, sigmoid, transpose, zeros
from kanbench.nn.fast.compiling import helper, kernel
from kanbench.nn.fast.lanes import UNIT, copy, load, load_first, plus, store, times

Dropout = tuple[int, float]  # a seed and a rate
WIDTH = (0, 0)
TILE = UNIT * len(WIDTH)
BLOCK = 96  # rows


@intrinsic
def _hash(_: Any, index: Any, offset: Any, seed: Any) -> Any:
    """Random bits for `index + offset`. Numba itself would widen each step to 64 bits, at three times the cost."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        word = args[0].type
        bits = builder.add(builder.mul(builder.add(*args[:2]), word(0x9E3779B1)), args[2])
        for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):
            bits = builder.mul(builder.xor(bits, builder.lshr(bits, word(shift))), word(factor))
        return bits

    return index(index, offset, seed), generate


@helper
def _indices(hidden: int) -> Array:
    """Where a block's activations lie in a `[rows, hidden]` array, counted from its first."""
    index = np.empty(BLOCK * TILE, uint32)
    for row in range(BLOCK):
        for unit in range(TILE):
            index[row * TILE + unit] = row * hidden + unit
    return index


@helper
def _activate(x: Array, size: int, index: Array, offset: int, dropout: Dropout, y: Array, slope: Array) -> None:
    """`dropout(silu(x))` and its derivative. The mask hashes the seed and each activation's `offset + index`."""
    seed, rate = dropout
    sigmoid(x, size, slope)
    for e in range(size):
        gate = slope[e]
        y[e], slope[e] = x[e] * gate, gate + x[e] * gate * (float32(1) - gate)
    if rate:
        threshold, gain = uint32(rate * 2.0**32), float32(1 / (1 - rate))
        for e in range(size):
            kept = gain if _hash(index[e], uint32(offset), uint32(seed)) >= threshold else float32(0)
            y[e] *= kept
            slope[e] *= kept


@kernel
def silu_dropout(x: Array, dropout: Dropout, y: Array, slope: Array) -> None:
    """`_activate` on flat arrays."""
    index = _indices(np.intp(TILE))
    for at in range(0, len(x), len(index)):
        _activate(x[at:], min(len(index), len(x) - at), index, at, dropout, y[at:], slope[at:])


@helper
def _add_product(c: Array, a: Array, at: int, row_step: int, step: int, b: Array, rows: int, depth: int) -> None:
    """`c[r] += Σ_k a[at + r·row_step + k·step]·b[k]`, where rows of b and c are tiles. Six sums fill the registers."""
    for r in range(0, rows, 6):
        last = rows - 1  # a short run of rows repeats its last
        r1, r2, r3, r4, r5 = min(r + 1, last), min(r + 2, last), min(r + 3, last), min(r + 4, last), min(r + 5, last)
        s0, s1, s2 = load(c, r * TILE, WIDTH), load(c, r1 * TILE, WIDTH), load(c, r2 * TILE, WIDTH)
        s3, s4, s5 = load(c, r3 * TILE, WIDTH), load(c, r4 * TILE, WIDTH), load(c, r5 * TILE, WIDTH)
        for k in range(depth):
            tile, column = load(b, k * TILE, WIDTH), at + k * step
            s0 = plus(s0, times(a[np.uintp(column + r * row_step)], tile))
            s1 = plus(s1, times(a[np.uintp(column + r1 * row_step)], tile))
            s2 = plus(s2, times(a[np.uintp(column + r2 * row_step)], tile))
            s3 = plus(s3, times(a[np.uintp(column + r3 * row_step)], tile))
            s4 = plus(s4, times(a[np.uintp(column + r4 * row_step)], tile))
            s5 = plus(s5, times(a[np.uintp(column + r5 * row_step)], tile))
        store(c, r * TILE, s0)
        store(c, r1 * TILE, s1)
        store(c, r2 * TILE, s2)
        store(c, r3 * TILE, s3)
        store(c, r4 * TILE, s4)
        store(c, r5 * TILE, s5)


@helper
def _fill(tiles: Array, rows: int, source: Array, at: int, count: int) -> None:
    """Set each row to `count` floats of the source, then zeros."""
    tile = load_first(source, at, WIDTH, count)
    for r in range(rows):
        store(tiles, r * TILE, tile)


@kernel
def forward(x: Array, weights: Any, dropout: Dropout, y: Array, saved: Array, start: int, stop: int) -> None:
    """Rows `start..stop` of y, and of `saved` unless that is empty."""
    (hidden, inputs), outputs, size = weights[0].shape, y.shape[1], (stop - start) * TILE
    zero, one, tile = np.intp(0), np.intp(1), np.intp(TILE)  # Numba would compile a helper for each literal
    first, last, sums = zeros(inputs * TILE), zeros(tile * tile), zeros(size * -(-outputs // TILE))
    index, summed, h, slope = _indices(hidden), zeros(BLOCK * tile), zeros(BLOCK * tile), zeros(BLOCK * tile)
    for o in range(0, outputs, TILE):
        _fill(sums[o // TILE * size :], stop - start, weights[3], o, outputs - o)
    for unit in range(0, hidden, TILE):
        units = min(TILE, hidden - unit)
        transpose(weights[0], unit * inputs, inputs, first, zero, tile, (units, inputs, tile))
        for row in range(start, stop, BLOCK):
            rows = min(BLOCK, stop - row)
            if saved.size:
                h, slope = saved[unit // TILE, 0][row * TILE :], saved[unit // TILE, 1][row * TILE :]
            _fill(summed, rows, weights[1], unit, units)
            _add_product(summed, x.ravel(), row * inputs, inputs, one, first, rows, inputs)
            _activate(summed, rows * TILE, index, row * hidden + unit, dropout, h, slope)
            for o in range(0, outputs, TILE):
                transpose(weights[2], o * hidden + unit, hidden, last, zero, tile, (outputs - o, units, tile))
                _add_product(sums[o // TILE * size + (row - start) * TILE :], h, zero, tile, one, last, rows, units)
    for o in range(0, outputs, TILE):
        for r in range(stop - start):
            copy(sums, o // TILE * size + r * TILE, y, (start + r) * outputs + o, min(TILE, outputs - o))


@kernel
def backward(x: Array, last_weight: Array, saved: Array, dy: Array, grads: Any, start: int, stop: int) -> None:
    """The gradients of the first three weights, for tiles `start..stop`."""
    (outputs, hidden), inputs = last_weight.shape, x.shape[1]
    zero, one, tile = np.intp(0), np.intp(1), np.intp(TILE)
    last, dh = zeros(outputs * tile), zeros(BLOCK * tile)
    for unit in range(start * TILE, stop * TILE, TILE):
        units, h, slope = min(TILE, hidden - unit), saved[unit // TILE, 0], saved[unit // TILE, 1]
        grad_first, grad_bias, grad_last = zeros(inputs * TILE), zeros(tile), zeros(outputs * TILE)
        for o in range(outputs):
            store(last, o * TILE, load_first(last_weight, o * hidden + unit, WIDTH, units))
        for row in range(0, len(x), BLOCK):
            rows = min(BLOCK, len(x) - row)
            dh[:] = 0
            _add_product(dh, dy.ravel(), row * outputs, outputs, one, last, rows, outputs)
            column_sums = load(grad_bias, 0, WIDTH)
            for at in range(0, rows * TILE, TILE):
                through = times(load(dh, at, WIDTH), load(slope, row * TILE + at, WIDTH))
                store(dh, at, through)
                column_sums = plus(column_sums, through)
            store(grad_bias, 0, column_sums)
            _add_product(grad_first, x.ravel(), row * inputs, one, inputs, dh, inputs, rows)
            _add_product(grad_last, dy.ravel(), row * outputs, one, outputs, h[row * TILE :], outputs, rows)
        transpose(grad_first, zero, tile, grads[0], unit * inputs, inputs, (inputs, units, inputs))
        copy(grad_bias, 0, grads[1], unit, units)
        for o in range(outputs):
            copy(grad_last, o * TILE, grads[2], o * hidden + unit, units)
