"""The three products of a block's splines with one tile: its outputs, and the two gradients.

`y` and `dy` are the tile's outputs for the block's rows, and their gradient. Row by row, the table's gradient is bound
by its stores. With the pairs sorted by slot, an interval's sums stay in registers, which halves the time once there
are several tiles to repay the sort.
"""

from typing import Any

from numpy import uintp

from kanbench.nn.fast.common import Array
from kanbench.nn.fast.compiling import helper, inline
from kanbench.nn.fast.lanes import ONE, UNIT, fold, load, load_each, plus, replaced, store, times
from kanbench.nn.fast.spline_blocks import Block, Room, value
from kanbench.nn.fast.spline_tables import base_slot

NARROW = 32  # lanes


@inline
def _plus_splines(result: Any, curves: Any, values: Array, e: int) -> Any:
    for j in range(len(curves)):
        result = plus(result, times(value(values, j, e), curves[j]))
    return result


@inline
def _intervals(block: Block, i: int, pieces: Any) -> range:
    """The slots in which an input's pairs may start."""
    return range(i * block.slots, (i + 1) * block.slots - len(pieces))


@inline
def _pairs(room: Room, at: int) -> range:
    return range(uintp(room.starts[uintp(at)]), uintp(room.starts[uintp(at + 1)]))


@helper
def add_outputs(table: Array, block: Block, room: Room, pieces: Any, width: Any, y: Array) -> None:
    lanes, work = UNIT * len(width), room.work
    for r in range(block.rows):
        result = load(y, r * lanes, width)
        for i in range(block.inputs):
            e = uintp(r * block.inputs + i)
            base = times(value(work, len(pieces), e), load(table, base_slot(block, i) * lanes, width))
            curves = load_each(table, room.slot[e] * lanes, width, pieces)
            # A narrow tile needs a second chain of sums to keep the CPU busy. A wide one has no registers for it.
            if lanes <= NARROW:
                result = plus(result, _plus_splines(base, curves, work, e))
            else:
                result = _plus_splines(plus(result, base), curves, work, e)
        store(y, r * lanes, result)


@helper
def add_table_gradient(dy: Array, block: Block, room: Room, pieces: Any, width: Any, sums: Array) -> None:
    lanes, work = UNIT * len(width), room.work
    for r in range(block.rows):
        own = load(dy, r * lanes, width)
        for i in range(block.inputs):
            e = uintp(r * block.inputs + i)
            at, base_at = room.slot[e] * lanes, base_slot(block, i) * lanes
            for j in range(len(pieces) + 1):
                to = at + j * lanes if j < len(pieces) else base_at
                store(sums, to, plus(load(sums, to, width), times(value(work, j, e), own)))


@helper
def add_table_gradient_sorted(dy: Array, block: Block, room: Room, pieces: Any, width: Any, sums: Array) -> None:
    lanes, work = UNIT * len(width), room.work
    for i in range(block.inputs):
        base = load(sums, base_slot(block, i) * lanes, width)
        for at in _intervals(block, i, pieces):
            if not len(_pairs(room, at)):
                continue
            curves = load_each(sums, at * lanes, width, pieces)
            for e in _pairs(room, at):
                own = load(dy, room.order[e] * lanes, width)
                base = plus(base, times(value(work, len(pieces), e), own))
                for j in range(len(pieces)):
                    curves = replaced(curves, j, plus(curves[j], times(value(work, j, e), own)))
            for j in range(len(pieces)):
                store(sums, (at + j) * lanes, curves[j])
        store(sums, base_slot(block, i) * lanes, base)


@inline
def _pull(base: Any, curves: Any, slope: Array, e: int, dy: Any) -> Any:
    """A tile's share of a pair's gradient, as a unit whose lanes are yet to be summed."""
    return fold(times(dy, _plus_splines(times(value(slope, len(curves), e), base), curves, slope, e)))


@helper
def input_gradient(
    dy: Array, table: Array, block: Block, room: Room, slope: Array, pieces: Any, width: Any, pulled: Array
) -> None:
    lanes = UNIT * len(width)
    for r in range(block.rows):
        own = load(dy, r * lanes, width)
        for i in range(block.inputs):
            e, base = uintp(r * block.inputs + i), load(table, base_slot(block, i) * lanes, width)
            curves = load_each(table, room.slot[e] * lanes, width, pieces)
            store(pulled, e * UNIT, _pull(base, curves, slope, e, own))


@helper
def add_input_gradient_sorted(
    dy: Array, table: Array, block: Block, room: Room, slope: Array, pieces: Any, width: Any, pulled: Array
) -> None:
    lanes = UNIT * len(width)
    for i in range(block.inputs):
        base = load(table, base_slot(block, i) * lanes, width)
        for at in _intervals(block, i, pieces):
            curves = load_each(table, at * lanes, width, pieces)
            for e in _pairs(room, at):
                own, to = load(dy, room.order[e] * lanes, width), (room.order[e] * block.inputs + i) * UNIT
                store(pulled, to, plus(_pull(base, curves, slope, e, own), load(pulled, to, ONE)))
