"""The KAN layer's Numba kernels.

Only `degree + 1` splines are non-zero at any x, so the layer never builds the basis matrix. For a block of rows and a
group of inputs it finds each x's interval and those few values (`spline_blocks`). For each tile of outputs it then adds
the matching slots (`spline_products`) of a weight table (`spline_tables`).

A thread owns whole rows going forward and whole inputs going backward, so no sum is shared.
"""

from typing import Any

import numpy as np
from numpy import float32, uintp

from kanbench.nn.fast import spline_products as products
from kanbench.nn.fast.common import Array, zeros
from kanbench.nn.fast.compiling import helper, inline, kernel
from kanbench.nn.fast.lanes import ONE, UNIT, copy, load, load_first, plus, prefetch, store, times, total, unit_totals
from kanbench.nn.fast.spline_blocks import Block, differentiate, evaluate, fill_frame, room_for
from kanbench.nn.fast.spline_tables import pack, slots_of, turn, unpack

CHUNK = 2048  # rows per pass over the weights: their sums stay in the L2 cache


@inline
def _table_step(size: int, height: int, rows: int) -> int:
    """From one tile's table to the next. With only one block of rows, all share one, which stays in the cache."""
    return 0 if height == rows else size


@kernel
def forward(x: Array, layer: Any, pieces: Any, width: Any, plan: Any, y: Array, start: int, stop: int) -> None:
    """Rows `start..stop` of y.

    `layer` is (grid_range, base_weight, spline_weight, spline_scaler), and `plan` is a block's most inputs and rows.
    """
    (outputs, inputs), group, height = layer[1].shape, plan[0], min(plan[1], stop - start)
    lanes, slots = UNIT * len(width), slots_of(layer[2], pieces)
    tiles, size = -(-outputs // lanes), group * slots * lanes
    step = _table_step(size, height, stop - start)
    tables, turned = zeros(size + (tiles - 1) * step), zeros(size)
    room = room_for(group * slots, pieces)
    for chunk in range(start, stop, CHUNK):
        end = min(chunk + CHUNK, stop)
        sums = zeros(tiles * (end - chunk) * lanes)
        for first in range(0, inputs, group):
            for row in range(chunk, end, height):
                block = Block(row, min(height, end - row), first, min(group, inputs - first), slots)
                if row == chunk:
                    fill_frame(layer[0], block, pieces, room.frame)
                evaluate(x, block, pieces, np.bool_(False), room)
                for tile in range(tiles):
                    table = tables[tile * step :]
                    if row == chunk:
                        turn(layer, block, tile * lanes, lanes, turned, np.bool_(False))
                        pack(turned, block, pieces, width, table)
                    own = sums[(tile * (end - chunk) + row - chunk) * lanes :]
                    products.add_outputs(table, block, room, pieces, width, own)
        for r in range(end - chunk):
            for o in range(0, outputs, lanes):
                copy(sums, o * (end - chunk) + r * lanes, y, (chunk + r) * outputs + o, min(lanes, outputs - o))


@helper
def _take_tile(dy: Array, block: Block, output: int, width: Any, own: Array) -> None:
    lanes, outputs = UNIT * len(width), dy.shape[1]
    for r in range(block.rows):
        at = (block.row + r) * outputs + output
        prefetch(dy, at + 2 * lanes - 1)
        store(own, r * lanes, load_first(dy, at, width, outputs - output))


@helper
def _store_totals(pulled: Array, block: Block, grad_x: Array) -> None:
    for pair in range(0, block.rows * block.inputs, UNIT):
        store(pulled, pair, unit_totals(pulled, pair * UNIT))
    for r in range(block.rows):
        copy(pulled, r * block.inputs, grad_x, (block.row + r) * grad_x.shape[1] + block.first, block.inputs)


@kernel
def backward(
    x: Array, layer: Any, pieces: Any, slopes: Any, width: Any, plan: Any, dy: Array, grads: Any, start: int, stop: int
) -> None:
    """Gradients for inputs `start..stop`. `grads` is x's (empty if unwanted), then the weights'."""
    outputs, group, height, grad_x = dy.shape[1], plan[0], min(plan[1], len(x)), grads[0]
    lanes, slots = UNIT * len(width), slots_of(layer[2], pieces)
    tiles, size = -(-outputs // lanes), group * slots * lanes
    step = _table_step(size, height, len(x))
    length = size + (tiles - 1) * step
    tables, all_turned, all_sums = zeros(length), zeros(length), zeros(length)
    own, sort = zeros(height * lanes), tiles > 1
    room = room_for(group * slots, pieces)
    slope, pulled = np.empty_like(room.work), zeros((height * group + UNIT) * UNIT if grad_x.size else 0)
    for first in range(start, stop, group):
        for row in range(0, len(x), height):
            block = Block(row, min(height, len(x) - row), first, min(group, stop - first), slots)
            if row == 0:
                fill_frame(layer[0], block, pieces, room.frame)
            evaluate(x, block, pieces, sort, room)
            if grad_x.size:
                differentiate(block, slopes, sort, room, slope)
            if sort:
                pulled[:] = 0
            for tile in range(tiles):
                table, turned, sums = tables[tile * step :], all_turned[tile * step :], all_sums[tile * step :]
                _take_tile(dy, block, tile * lanes, width, own)
                if row == 0:
                    turn(layer, block, tile * lanes, lanes, turned, np.bool_(False))
                if row == 0 and grad_x.size:
                    pack(turned, block, pieces, width, table)
                if sort:
                    products.add_table_gradient_sorted(own, block, room, pieces, width, sums)
                    if grad_x.size:
                        products.add_input_gradient_sorted(own, table, block, room, slope, pieces, width, pulled)
                else:
                    products.add_table_gradient(own, block, room, pieces, width, sums)
                    if grad_x.size:
                        products.input_gradient(own, table, block, room, slope, pieces, width, pulled)
                if row + block.rows == len(x):
                    unpack(sums, block, pieces, width, turned)
                    turn(grads, block, tile * lanes, lanes, turned, np.bool_(True))
            if grad_x.size:
                _store_totals(pulled, block, grad_x)


@inline
def _member(arrays: Any, k: int) -> Any:
    return arrays[0][k], arrays[1][k], arrays[2][k], arrays[3][k]


@kernel
def forward_members(x: Array, layer: Any, pieces: Any, width: Any, plan: Any, y: Array, start: int, stop: int) -> None:
    """Members `start..stop` of a bag, whose arrays all have the members as their first axis."""
    for k in range(start, stop):
        forward(x[k], _member(layer, k), pieces, width, plan, y[k], np.intp(0), x.shape[1])


@kernel
def backward_members(
    x: Array, layer: Any, pieces: Any, slopes: Any, width: Any, plan: Any, dy: Array, grads: Any, start: int, stop: int
) -> None:
    for k in range(start, stop):
        backward(x[k], _member(layer, k), pieces, slopes, width, plan, dy[k], _member(grads, k), np.intp(0), x.shape[2])


@kernel
def forward_few(x: Array, layer: Any, pieces: Any, y: Array) -> None:
    """The forward pass for so few rows that filling the table would cost more than it saves."""
    grid, base, spline, scaler = layer
    outputs, inputs, splines = spline.shape
    alive, slots = len(pieces), slots_of(spline, pieces)
    room = room_for(np.intp(0), pieces)
    work, slot, values = room.work, np.empty(inputs, np.int32), np.empty((inputs, UNIT), float32)
    fill_frame(grid, Block(0, 1, 0, inputs, slots), pieces, room.frame)
    for row in range(len(x)):
        evaluate(x, Block(row, 1, 0, inputs, slots), pieces, np.bool_(False), room)
        values[:] = 0
        for i in range(inputs):
            # One unit of an output's weights covers the live splines. It must not reach past either end.
            lowest = room.slot[i] - i * slots - alive
            slot[i] = max(0, min(i * splines + max(0, min(lowest, splines - UNIT)), inputs * splines - UNIT))
            for j in range(max(lowest, 0), min(lowest + alive, splines)):
                values[i, i * splines + j - slot[i]] = work[j - lowest, i]
        for o in range(outputs):
            result = load_first(x, 0, ONE, 0)
            for i in range(0, inputs, UNIT):
                silu = load_first(work, alive * work.shape[1] + i, ONE, inputs - i)
                part = times(silu, load_first(base, o * inputs + i, ONE, inputs - i))
                for k in range(i, min(i + UNIT, inputs)):
                    curve = times(load(values, k * UNIT, ONE), load(spline, o * inputs * splines + slot[uintp(k)], ONE))
                    part = plus(part, times(scaler[o, uintp(k)], curve))
                result = plus(result, part)
            y[row, o] = total(result)
