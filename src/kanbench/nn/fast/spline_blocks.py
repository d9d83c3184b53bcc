"""Evaluates the splines for a block of x: a group of inputs, for some rows.

A block's (row, input) pairs are numbered row by row, unless they have been sorted. `work` has a column for each pair.
Its first rows hold the `degree + 1` splines that are alive there, and the others are named below, from the end.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy import float32, uintp

from kanbench.nn.fast.common import Array, sigmoid
from kanbench.nn.fast.compiling import helper, inline
from kanbench.nn.fast.lanes import copy, prefetch

MOST_PAIRS = 2048
COLUMNS = MOST_PAIRS + 80  # rows that are a power of two apart would share cache sets
SILU, SIGMOID, X, U = -4, -3, -2, -1  # U is the position within the interval
LOW, STEEPNESS, FIRST_SLOT = 0, 1, 2  # the rows of `frame`. Steepness is in intervals for each unit of x.


class Block(NamedTuple):
    row: int
    rows: int
    first: int  # input
    inputs: int
    slots: int  # in the weight table, for each input


class Room(NamedTuple):
    work: Array
    frame: Array  # what each pair takes from its input
    slot: Array  # each pair's first spline in the table
    order: Array  # each sorted pair's row
    starts: Array  # each slot's first sorted pair


@helper
def room_for(slots: int, pieces: Any) -> Room:
    """For blocks whose inputs have this many slots in all."""
    work, frame = np.empty((len(pieces) + 4, COLUMNS), float32), np.empty((3, COLUMNS), float32)
    return Room(work, frame, np.empty(COLUMNS, np.uint32), np.empty(COLUMNS, np.uint32), np.empty(slots + 2, np.uint32))


@inline
def value(work: Array, j: int, e: int) -> Any:
    """`work[j, e]`. With the length of a row known to the compiler, all the rows share one register for the address."""
    return work[0, uintp(j * COLUMNS) + e]


@helper
def fill_frame(grid: Array, block: Block, pieces: Any, frame: Array) -> None:
    """It then serves every block of these inputs that has no more rows."""
    for i in range(block.inputs):
        low = grid[block.first + i, 0]
        steepness = float32(block.slots - 3 * len(pieces)) / (grid[block.first + i, 1] - low)
        for e in range(uintp(i), uintp(block.rows * block.inputs), uintp(block.inputs)):
            frame[LOW, e], frame[STEEPNESS, e], frame[FIRST_SLOT, e] = low, steepness, i * block.slots


@helper
def _locate(x: Array, block: Block, pieces: Any, room: Room, flat: Array, u: Array) -> None:
    (row, rows, first, inputs, slots), frame, slot = block, room.frame, room.slot
    for r in range(rows):
        prefetch(x, (row + r + rows) * x.shape[1] + first + inputs - 1)
        copy(x, (row + r) * x.shape[1] + first, flat, r * inputs, inputs)
    last = float32(slots - len(pieces) - 1)
    for e in range(rows * inputs):
        position = (flat[e] - frame[LOW, e]) * frame[STEEPNESS, e] + float32(len(pieces))
        position = position if position > float32(0) else float32(0)  # a NaN goes here too
        position = position if position < last else last
        interval = np.floor(position)
        u[e] = position - interval
        slot[e] = np.int32(interval + frame[FIRST_SLOT, e])


@helper
def _sort(block: Block, flat: Array, u: Array, room: Room) -> None:
    """A counting sort by slot. It brings each input's pairs together, and keeps each slot's in the order of rows."""
    work, _, slot, order, starts = room
    starts[:] = 0
    for e in range(block.rows * block.inputs):
        starts[slot[e] + uintp(2)] += 1
    for at in range(2, len(starts)):
        starts[at] += starts[at - 1]
    for r in range(block.rows):
        for e in range(uintp(r * block.inputs), uintp((r + 1) * block.inputs)):
            to = starts[slot[e] + uintp(1)]
            starts[slot[e] + uintp(1)] = to + 1
            order[to], work[X, to], work[U, to] = r, flat[e], u[e]


@helper
def _horner(polynomials: Any, u: Array, size: int, values: Array) -> None:
    for j in range(len(polynomials)):
        coefficients = polynomials[j]
        for e in range(size):
            result = float32(coefficients[0])
            for power in range(1, len(coefficients)):
                result = result * u[e] + float32(coefficients[power])
            values[j, e] = result


@helper
def evaluate(x: Array, block: Block, pieces: Any, sort: bool, room: Room) -> None:
    work, size = room.work, block.rows * block.inputs
    flat, u = (work[0], work[1]) if sort else (work[X], work[U])
    _locate(x, block, pieces, room, flat, u)
    if sort:
        _sort(block, flat, u, room)
    flat, gate, silu = work[X], work[SIGMOID], work[SILU]
    sigmoid(flat, size, gate)
    for e in range(size):
        silu[e] = flat[e] * gate[e]
    _horner(pieces, work[U], size, work)


@helper
def differentiate(block: Block, slopes: Any, is_sorted: bool, room: Room, slope: Array) -> None:
    """The derivatives in x of the splines and the SiLU in `work`."""
    work, size, steepness = room.work, block.rows * block.inputs, room.frame[STEEPNESS]
    if is_sorted:
        steepness = work[X]  # whose own values have served
        for i in range(block.inputs):
            for e in range(uintp(i * block.rows), uintp((i + 1) * block.rows)):
                steepness[e] = room.frame[STEEPNESS, i]
    _horner(slopes, work[U], size, slope)
    for j in range(len(slopes)):
        for e in range(size):
            slope[j, e] *= steepness[e]
    gate, silu, own = work[SIGMOID], work[SILU], slope[len(slopes)]
    for e in range(size):
        own[e] = gate[e] + silu[e] * (float32(1) - gate[e])
