"""Numba kernels for float32 on a CPU.

Only `degree + 1` splines are non-zero at any x, so the layer never builds the basis matrix. For a
block of rows and a group of inputs it finds each x's interval and those few values. It then adds
the matching rows of a weight table, which is laid out with the outputs in SIMD lanes:

    table[output tile, input, slot, lane]     slots: zeros | the splines | zeros | base_weight

The zeros serve the splines that an outer interval lacks. A thread owns whole rows going forward
and whole inputs going backward, so no sum is shared between threads.
"""

from typing import Any

import numpy as np
from numba import njit
from numpy import float32, uint32, uintp

from kanbench.nn.lanes import UNIT, copy, load, plus, prefetch, store, times, total

Array = np.ndarray
BLOCK = 512  # (row, input) pairs evaluated at once: their spline values stay in the L1 cache
CHUNK = 2048  # rows per pass over the weights: their sums stay in the L2 cache
TABLE_FLOATS = 9216  # one tile of the weight table should stay in the L1 cache too

# Full fast-math would lose NaNs.
OPTIONS: dict[str, Any] = {"cache": True, "fastmath": {"contract"}, "error_model": "numpy"}
kernel = njit(nogil=True, **OPTIONS)
helper = njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, **{**OPTIONS, "cache": False})


@njit(forceinline=True, fastmath={"contract"}, error_model="numpy")
def _sigmoid(x: Any) -> Any:
    """Accurate to float32 rounding. Unlike a call to libm's exp, it vectorises."""
    z = -x if x > float32(-80) else float32(80)
    z = z if z > float32(-80) else float32(-80)
    twos = np.floor(z * float32(1.442695041) + float32(0.5))
    r = z - twos * float32(0.693359375) + twos * float32(2.12194440e-4)  # ln 2, in two parts
    series = float32(1 / 24) + r * (float32(1 / 120) + r * (float32(1 / 720) + r * float32(1 / 5040)))
    series = float32(1) + r * (float32(1) + r * (float32(1 / 2) + r * (float32(1 / 6) + r * series)))
    power = np.int32((np.int32(twos) + 127) << 23).view(float32)
    return float32(1) / (float32(1) + series * power) if x > float32(-80) else float32(0)


@helper
def _zeros(size: int) -> Array:
    """Zeros that start on a cache line, so that no vector straddles two."""
    raw = np.zeros(size + 16, float32)
    return raw[-np.intp(raw.ctypes.data) % 64 // 4 :]


@helper
def _plan(spline: Array, degree: int, lanes: int) -> tuple[int, int, int]:
    """Output tiles, slots per input, and inputs per group."""
    outputs, inputs, splines = spline.shape
    most = max(2, min(16, TABLE_FLOATS // ((splines + 1) * lanes)))
    groups = -(-inputs // most)
    return -(-outputs // lanes), splines + 2 * degree + 3, -(-inputs // groups)


@njit(forceinline=True)
def _fetch_ahead(layer: Any, output: int, first: int, count: int) -> None:
    """A group's weights lie in short runs, one per output, which the CPU cannot foresee."""
    _, inputs, splines = layer[2].shape
    edge = (output + 8) * inputs + first
    prefetch(layer[1], edge)
    prefetch(layer[3], edge)
    for offset in range(0, count * splines + 15, 16):
        prefetch(layer[2], edge * splines + offset)


@helper
def _pack(layer: Any, first: int, count: int, degree: int, lanes: int, table: Array) -> None:
    """Fill the table for inputs `first..first + count`."""
    _, base, spline, scaler = layer
    outputs, _, splines = spline.shape
    tiles, slots, group = _plan(spline, degree, lanes)
    for tile in range(tiles):
        for lane in range(min(lanes, outputs - tile * lanes)):
            o = uintp(tile * lanes + lane)
            _fetch_ahead(layer, tile * lanes + lane, first, count)
            for i in range(count):
                at, source = (tile * group + i) * slots * lanes + lane, uintp(first + i)
                scale = scaler[o, source]
                for j in range(splines):
                    table[uintp(at + (degree + 1 + j) * lanes)] = scale * spline[o, source, j]
                table[uintp(at + (slots - 1) * lanes)] = base[o, source]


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
    silu, flat, u, sigmoid = work[alive], work[alive + 1], work[alive + 2], work[alive + 3]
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
    for e in range(size):
        sigmoid[e] = _sigmoid(flat[e])
        silu[e] = flat[e] * sigmoid[e]
    _horner(pieces, u, size, work)


@njit(forceinline=True)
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
    table, sums = _zeros(tiles * group * slots * lanes), _zeros(min(CHUNK, stop - start) * tiles * lanes)
    frame, work = np.empty((3, BLOCK), float32), np.empty((degree + 5, BLOCK), float32)
    slot = np.empty(BLOCK, np.int32)
    for chunk in range(start, stop, CHUNK):
        end = min(chunk + CHUNK, stop)
        for first in range(0, inputs, group):
            count = min(group, inputs - first)
            _pack(layer, first, count, degree, lanes, table)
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
def _unpack(layer: Any, first: int, count: int, degree: int, lanes: int, sums: Array, grads: Any) -> None:
    """Add the table's gradient to those of the three parameters."""
    _, _, spline, scaler = layer
    _, grad_base, grad_spline, grad_scaler = grads
    outputs, _, splines = spline.shape
    tiles, slots, group = _plan(spline, degree, lanes)
    for tile in range(tiles):
        for lane in range(min(lanes, outputs - tile * lanes)):
            o = uintp(tile * lanes + lane)
            _fetch_ahead(layer, tile * lanes + lane, first, count)
            _fetch_ahead(grads, tile * lanes + lane, first, count)
            for i in range(count):
                at, source = (tile * group + i) * slots * lanes + lane, uintp(first + i)
                scale, along = scaler[o, source], float32(0)
                for j in range(splines):
                    value = sums[uintp(at + (degree + 1 + j) * lanes)]
                    grad_spline[o, source, j] += scale * value
                    along += value * spline[o, source, j]
                grad_scaler[o, source] += along
                grad_base[o, source] += sums[uintp(at + (slots - 1) * lanes)]
    sums[:] = 0


@kernel
def backward(
    x: Array, layer: Any, pieces: Any, slopes: Any, width: Any, dy: Array, grads: Any, start: int, stop: int
) -> None:
    """Gradients for inputs `start..stop`. `grads` is x's (empty if unwanted), then the zeroed weights'."""
    outputs, alive, lanes = dy.shape[1], len(pieces), UNIT * len(width)
    tiles, slots, group = _plan(layer[2], alive - 1, lanes)
    table, sums = _zeros(tiles * group * slots * lanes), _zeros(tiles * group * slots * lanes)
    upstream = _zeros(min(CHUNK, len(x)) * tiles * lanes)
    frame, work = np.empty((3, BLOCK), float32), np.empty((alive + 4, BLOCK), float32)
    slope, slot = np.empty((alive + 2, BLOCK), float32), np.empty(BLOCK, np.int32)
    grad_x, pulled = grads[0], slope[alive + 1]
    for chunk in range(0, len(x), CHUNK):
        end = min(chunk + CHUNK, len(x))
        if chunk:
            upstream[:] = 0  # a shorter chunk lies differently, and spare lanes must hold zeros
        for o in range(0, outputs, lanes):
            for r in range(end - chunk):
                copy(
                    dy,
                    (chunk + r) * outputs + o,
                    upstream,
                    o * (end - chunk) + r * lanes,
                    min(lanes, outputs - o),
                )
        for first in range(start, stop, group):
            count = min(group, stop - first)
            if grad_x.size:
                _pack(layer, first, count, alive - 1, lanes, table)
            _fill_frame(layer[0], first, count, layer[2].shape[2] - alive + 1, slots, frame)
            for row in range(chunk, end, BLOCK // count):
                rows = min(BLOCK // count, end - row)
                _evaluate(x, (row, rows, first, count), frame, slots, pieces, slot, work)
                for tile in range(tiles):
                    origin = tile * group * slots
                    for r in range(rows):
                        g = load(upstream, (tile * (end - chunk) + row - chunk + r) * lanes, width)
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
                    origin = tile * group * slots
                    for r in range(rows):
                        g = load(upstream, (tile * (end - chunk) + row - chunk + r) * lanes, width)
                        for i in range(count):
                            e = uintp(r * count + i)
                            at, base_at = (origin + slot[e]) * lanes, (origin + (i + 1) * slots - 1) * lanes
                            pulled[e] += total(times(g, _edges(table, at, base_at, slope, e, pieces, width)))
                for r in range(rows):
                    copy(pulled, r * count, grad_x, (row + r) * x.shape[1] + first, count)
            _unpack(layer, first, count, alive - 1, lanes, sums, grads)


@helper
def _slopes(slopes: Any, work: Array, steepness: Array, size: int, slope: Array) -> None:
    """The derivatives in x of the splines and the SiLU in `work`, then a row of zeros to sum into."""
    alive = len(slopes)
    _horner(slopes, work[alive + 2], size, slope)
    for j in range(alive):
        for e in range(size):
            slope[j, e] *= steepness[e]
    for e in range(size):
        slope[alive, e] = work[alive + 3, e] + work[alive, e] * (float32(1) - work[alive + 3, e])
    slope[alive + 1, :size] = 0


@kernel
def forward_few(x: Array, layer: Any, pieces: Any, y: Array) -> None:
    """The forward pass for so few rows that filling the table would cost more than it saves."""
    grid, base, spline, scaler = layer
    outputs, inputs, splines = spline.shape
    alive = len(pieces)
    frame, work = np.zeros((3, inputs), float32), np.empty((alive + 4, inputs), float32)
    slot, values = np.empty(inputs, np.int32), np.empty((inputs, alive), float32)
    _fill_frame(grid, 0, inputs, splines - alive + 1, 0, frame)
    for row in range(len(x)):
        _evaluate(x, (row, 1, 0, inputs), frame, splines + 2 * alive + 1, pieces, slot, work)
        for i in range(inputs):
            # Slide the window of splines back inside the weights, with zeros where it moved.
            wanted = slot[i] - alive
            slot[i] = max(0, min(wanted, splines - alive))
            for j in range(alive):
                source = slot[i] + j - wanted
                values[i, j] = work[source, i] if 0 <= source < alive else 0
        for o in range(outputs):
            result = float32(0)
            for i in range(inputs):
                curve = float32(0)
                for j in range(alive):
                    curve += values[i, j] * spline[o, i, uintp(slot[i] + j)]
                result += scaler[o, i] * curve + base[o, i] * work[alive, i]
            y[row, o] = result


@kernel
def silu_dropout(x: Array, seed: int, rate: float, y: Array, slope: Array) -> None:
    """`dropout(silu(x))` and its derivative, on flat arrays. The mask hashes the seed and the index."""
    threshold, gain = uint32(rate * 2.0**32), float32(1 / (1 - rate))
    for e in range(len(x)):
        bits = uint32(uint32(e) * uint32(0x9E3779B1) + uint32(seed))
        bits = uint32(uint32(bits ^ (bits >> uint32(16))) * uint32(0x85EBCA6B))
        bits = uint32(uint32(bits ^ (bits >> uint32(13))) * uint32(0xC2B2AE35))
        kept = gain if bits >= threshold else float32(0)
        sigmoid = _sigmoid(x[e])
        silu = x[e] * sigmoid
        y[e] = kept * silu
        slope[e] = kept * (sigmoid + silu * (float32(1) - sigmoid))
