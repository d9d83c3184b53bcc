"""The KAN layer's Numba kernels.

Only `degree + 1` splines are non-zero at any x, so the layer never builds the basis matrix. For a
block of rows and a group of inputs it finds each x's interval and those few values. It then adds
the matching rows of a weight table, which is laid out with the outputs in SIMD lanes:

    table[output tile, input, slot, lane]     slots: zeros | the scaled splines | zeros | base_weight

The zeros serve the splines that an outer interval lacks. Weights reach the table, and gradients
leave it, by way of a plain transpose:

    turned[output tile, row, lane]            rows: base_weight | spline_weight | spline_scaler

A thread owns whole rows going forward and whole inputs going backward, so no sum is shared.
"""

from typing import Any

import numpy as np
from numpy import float32, uintp

from kanbench.nn.fast.common import Array, sigmoid, transpose, zeros
from kanbench.nn.fast.compiling import helper, inline, kernel
from kanbench.nn.fast.lanes import (
    ONE,
    UNIT,
    copy,
    fold,
    load,
    load_first,
    plus,
    prefetch,
    store,
    times,
    total,
    unit_totals,
)

BLOCK = 512  # (row, input) pairs evaluated at once: their spline values stay in the L1 cache
CHUNK = 2048  # rows per pass over the weights: their sums stay in the L2 cache
TABLE_FLOATS = 9216  # one tile of the weight table should stay in the L1 cache too


@helper
def _plan(spline: Array, degree: int, lanes: int) -> tuple[int, int, int]:
    """Output tiles, slots per input, and inputs per group."""
    outputs, inputs, splines = spline.shape
    most = max(2, min(16, TABLE_FLOATS // ((splines + 1) * lanes)))
    groups = -(-inputs // most)
    return -(-outputs // lanes), splines + 2 * degree + 3, -(-inputs // groups)


@helper
def _turn(layer: Any, first: int, count: int, lanes: int, turned: Array, back: bool) -> None:
    """Transpose the weights of inputs `first..first + count` into `turned`, or back."""
    _, base, spline, scaler = layer
    outputs, inputs, splines = spline.shape
    at = 0
    for output in range(0, outputs, lanes):
        used = min(lanes, outputs - output)
        for weight, size in ((base, 1), (spline.reshape(outputs, -1), splines), (scaler, 1)):
            start, step = (output * inputs + first) * size, inputs * size
            if back:
                transpose(turned, at, lanes, weight, start, step, (count * size, used, count * size))
            else:
                transpose(weight, start, step, turned, at, lanes, (used, count * size, lanes))
            at += count * size * lanes


@inline
def _rows_of(tile: int, i: int, count: int, splines: int) -> tuple[int, int, int]:
    """The rows of `turned` that hold an input's base weight, first spline weight and scaler."""
    origin = tile * count * (splines + 2)
    return origin + i, origin + count + i * splines, origin + count * (splines + 1) + i


@helper
def _pack(spline: Array, count: int, degree: int, width: Any, turned: Array, table: Array) -> None:
    lanes, splines = UNIT * len(width), spline.shape[2]
    tiles, slots, group = _plan(spline, degree, lanes)
    for tile in range(tiles):
        for i in range(count):
            (base, first, scaler), at = _rows_of(tile, i, count, splines), (tile * group + i) * slots
            scale = load(turned, scaler * lanes, width)
            for j in range(splines):
                store(table, (at + degree + 1 + j) * lanes, times(scale, load(turned, (first + j) * lanes, width)))
            store(table, (at + slots - 1) * lanes, load(turned, base * lanes, width))


@helper
def _fill_frame(grid: Array, first: int, count: int, intervals: int, slots: int, frame: Array) -> None:
    """For each pair of a block: where its input's range starts, its intervals per unit, and its first slot."""
    for i in range(count):
        low = grid[first + i, 0]
        steepness = float32(intervals) / (grid[first + i, 1] - low)
        for e in range(i, frame.shape[1], count):
            frame[0, e], frame[1, e], frame[2, e] = low, steepness, i * slots


@helper
def _horner(polynomials: Any, u: Array, size: int, values: Array) -> None:
    for j in range(len(polynomials)):
        coefficients = polynomials[j]
        for e in range(size):
            value = float32(coefficients[0])
            for power in range(1, len(coefficients)):
                value = value * u[e] + float32(coefficients[power])
            values[j, e] = value


@helper
def _evaluate(x: Array, block: Any, frame: Array, slots: int, pieces: Any, slot: Array, work: Array) -> None:
    """For each pair of a block: its first slot, and in `work` its splines, SiLU, x, u and sigmoid."""
    row, rows, first, count = block
    alive, size = len(pieces), rows * count
    silu, flat, u, gate = work[alive], work[alive + 1], work[alive + 2], work[alive + 3]
    for r in range(rows):
        prefetch(x, (row + r + rows) * x.shape[1] + first + count - 1)
        copy(x, (row + r) * x.shape[1] + first, flat, r * count, count)
    last = float32(slots - alive - 1)
    for e in range(size):
        position = (flat[e] - frame[0, e]) * frame[1, e] + float32(alive)
        position = position if position > float32(0) else float32(0)  # a NaN goes here too
        position = position if position < last else last
        interval = np.floor(position)
        u[e] = position - interval
        slot[e] = np.int32(interval + frame[2, e])
    sigmoid(flat, size, gate)
    for e in range(size):
        silu[e] = flat[e] * gate[e]
    _horner(pieces, u, size, work)


@inline
def _edges(table: Array, at: int, base_at: int, values: Array, e: int, pieces: Any, width: Any) -> Any:
    """One input's contribution to a tile of outputs, or its slope when `values` holds slopes."""
    result = times(values[len(pieces), e], load(table, base_at, width))
    for j in range(len(pieces)):
        result = plus(result, times(values[j, e], load(table, at + j * UNIT * len(width), width)))
    return result


@kernel
def forward(x: Array, layer: Any, pieces: Any, width: Any, y: Array, start: int, stop: int) -> None:
    """Rows `start..stop` of y. `layer` is (grid_range, base_weight, spline_weight, spline_scaler)."""
    outputs, inputs, splines = layer[2].shape
    degree, lanes = len(pieces) - 1, UNIT * len(width)
    tiles, slots, group = _plan(layer[2], degree, lanes)
    table, sums = zeros(tiles * group * slots * lanes), zeros(min(CHUNK, stop - start) * tiles * lanes)
    frame, work = np.empty((3, BLOCK), float32), np.empty((degree + 5, BLOCK), float32)
    turned, slot = zeros(tiles * group * (splines + 2) * lanes), np.empty(BLOCK, np.int32)
    for chunk in range(start, stop, CHUNK):
        end = min(chunk + CHUNK, stop)
        for first in range(0, inputs, group):
            count = min(group, inputs - first)
            _turn(layer, first, count, lanes, turned, np.bool_(False))
            _pack(layer[2], count, degree, width, turned, table)
            _fill_frame(layer[0], first, count, splines - degree, slots, frame)
            for row in range(chunk, end, BLOCK // count):
                rows = min(BLOCK // count, end - row)
                _evaluate(x, (row, rows, first, count), frame, slots, pieces, slot, work)
                for tile in range(tiles):
                    origin = tile * group * slots
                    for r in range(rows):
                        out = (tile * (end - chunk) + row - chunk + r) * lanes
                        result = load(sums, out, width)
                        for i in range(count):
                            e = uintp(r * count + i)
                            at, base_at = (origin + slot[e]) * lanes, (origin + (i + 1) * slots - 1) * lanes
                            result = plus(result, _edges(table, at, base_at, work, e, pieces, width))
                        store(sums, out, result)
        for o in range(0, outputs, lanes):
            for r in range(end - chunk):
                copy(sums, o * (end - chunk) + r * lanes, y, (chunk + r) * outputs + o, min(lanes, outputs - o))
        sums[:] = 0


@helper
def _unpack(spline: Array, count: int, degree: int, width: Any, turned: Array, sums: Array) -> None:
    """Replace the weights in `turned` by their gradients, given the table's gradient."""
    lanes, splines = UNIT * len(width), spline.shape[2]
    tiles, slots, group = _plan(spline, degree, lanes)
    for tile in range(tiles):
        for i in range(count):
            (base, first, scaler), at = _rows_of(tile, i, count, splines), (tile * group + i) * slots
            scale, along = load(turned, scaler * lanes, width), load_first(sums, 0, width, 0)
            for j in range(splines):
                value = load(sums, (at + degree + 1 + j) * lanes, width)
                along = plus(along, times(value, load(turned, (first + j) * lanes, width)))
                store(turned, (first + j) * lanes, times(scale, value))
            store(turned, scaler * lanes, along)
            store(turned, base * lanes, load(sums, (at + slots - 1) * lanes, width))


@helper
def _slopes(slopes: Any, work: Array, steepness: Array, size: int, slope: Array) -> None:
    """The derivatives in x of the splines and the SiLU in `work`."""
    alive = len(slopes)
    _horner(slopes, work[alive + 2], size, slope)
    for j in range(alive):
        for e in range(size):
            slope[j, e] *= steepness[e]
    for e in range(size):
        slope[alive, e] = work[alive + 3, e] + work[alive, e] * (float32(1) - work[alive + 3, e])


@kernel
def backward(
    x: Array, layer: Any, pieces: Any, slopes: Any, width: Any, dy: Array, grads: Any, start: int, stop: int
) -> None:
    """Gradients for inputs `start..stop`. `grads` is x's (empty if unwanted), then the weights'."""
    outputs, inputs, splines = layer[2].shape
    alive, lanes, grad_x = len(pieces), UNIT * len(width), grads[0]
    tiles, slots, group = _plan(layer[2], alive - 1, lanes)
    table, sums = zeros(tiles * group * slots * lanes), zeros(tiles * group * slots * lanes)
    turned, pulled = zeros(tiles * group * (splines + 2) * lanes), zeros(BLOCK * UNIT)
    frame, work = np.empty((3, BLOCK), float32), np.empty((alive + 4, BLOCK), float32)
    slope, slot = np.empty((alive + 1, BLOCK), float32), np.empty(BLOCK, np.int32)
    for first in range(start, stop, group):
        count = min(group, stop - first)
        _turn(layer, first, count, lanes, turned, np.bool_(False))
        if grad_x.size:
            _pack(layer[2], count, alive - 1, width, turned, table)
        _fill_frame(layer[0], first, count, splines - alive + 1, slots, frame)
        for row in range(0, len(x), BLOCK // count):
            rows = min(BLOCK // count, len(x) - row)
            _evaluate(x, (row, rows, first, count), frame, slots, pieces, slot, work)
            for tile in range(tiles):
                origin, used = tile * group * slots, outputs - tile * lanes
                for r in range(rows):
                    g = load_first(dy, (row + r) * outputs + tile * lanes, width, used)
                    for i in range(count):
                        e = uintp(r * count + i)
                        at, base_at = (origin + slot[e]) * lanes, (origin + (i + 1) * slots - 1) * lanes
                        for j in range(alive + 1):
                            to = at + j * lanes if j < alive else base_at
                            store(sums, to, plus(load(sums, to, width), times(work[j, e], g)))
            if grad_x.size == 0:
                continue
            _slopes(slopes, work, frame[1], rows * count, slope)
            for tile in range(tiles):
                origin, used = tile * group * slots, outputs - tile * lanes
                for r in range(rows):
                    g = load_first(dy, (row + r) * outputs + tile * lanes, width, used)
                    for i in range(count):
                        e = uintp(r * count + i)
                        at, base_at = (origin + slot[e]) * lanes, (origin + (i + 1) * slots - 1) * lanes
                        share = fold(times(g, _edges(table, at, base_at, slope, e, pieces, width)))
                        store(pulled, e * UNIT, plus(share, load(pulled, e * UNIT, ONE)) if tile else share)
            for pair in range(0, rows * count, UNIT):
                store(pulled, pair, unit_totals(pulled, pair * UNIT))
            for r in range(rows):
                copy(pulled, r * count, grad_x, (row + r) * inputs + first, count)
        _unpack(layer[2], count, alive - 1, width, turned, sums)
        _turn(grads, first, count, lanes, turned, np.bool_(True))
        sums[:] = 0


@inline
def _member(arrays: Any, k: int) -> Any:
    return arrays[0][k], arrays[1][k], arrays[2][k], arrays[3][k]


@kernel
def forward_members(x: Array, layer: Any, pieces: Any, width: Any, y: Array, start: int, stop: int) -> None:
    """Members `start..stop` of a bag, whose arrays all have the members as their first axis."""
    for k in range(start, stop):
        forward(x[k], _member(layer, k), pieces, width, y[k], np.intp(0), x.shape[1])


@kernel
def backward_members(
    x: Array, layer: Any, pieces: Any, slopes: Any, width: Any, dy: Array, grads: Any, start: int, stop: int
) -> None:
    for k in range(start, stop):
        backward(x[k], _member(layer, k), pieces, slopes, width, dy[k], _member(grads, k), np.intp(0), x.shape[2])


@kernel
def forward_few(x: Array, layer: Any, pieces: Any, y: Array) -> None:
    """The forward pass for so few rows that filling the table would cost more than it saves."""
    grid, base, spline, scaler = layer
    outputs, inputs, splines = spline.shape
    alive = len(pieces)
    frame, work = np.zeros((3, inputs), float32), np.empty((alive + 4, inputs), float32)
    slot, values = np.empty(inputs, np.int32), np.empty((inputs, UNIT), float32)
    _fill_frame(grid, 0, inputs, splines - alive + 1, 0, frame)
    for row in range(len(x)):
        _evaluate(x, (row, 1, 0, inputs), frame, splines + 2 * alive + 1, pieces, slot, work)
        values[:] = 0
        for i in range(inputs):
            # One unit of an output's weights covers the live splines. It must not reach past either end.
            lowest = slot[i] - alive
            slot[i] = max(0, min(i * splines + max(0, min(lowest, splines - UNIT)), inputs * splines - UNIT))
            for j in range(max(lowest, 0), min(lowest + alive, splines)):
                values[i, i * splines + j - slot[i]] = work[j - lowest, i]
        for o in range(outputs):
            result = load_first(x, 0, ONE, 0)
            for i in range(0, inputs, UNIT):
                silu = load_first(work, alive * inputs + i, ONE, inputs - i)
                part = times(silu, load_first(base, o * inputs + i, ONE, inputs - i))
                for k in range(i, min(i + UNIT, inputs)):
                    curve = times(load(values, k * UNIT, ONE), load(spline, o * inputs * splines + slot[uintp(k)], ONE))
                    part = plus(part, times(scaler[o, uintp(k)], curve))
                result = plus(result, part)
            y[row, o] = total(result)
