"""What the kernels of both networks share."""

from typing import Any

import numpy as np
from numpy import float32

from kanbench.nn.fast.compiling import helper
from kanbench.nn.fast.lanes import UNIT, transpose_square

Array = np.ndarray


@helper
def sigmoid(x: Array, size: int, out: Array) -> None:
    """Accurate to float32 rounding. Unlike calls to libm's exp it vectorises, and short loops overlap better."""
    rounder = float32(1.5 * 2**23 + 127)  # adding it leaves a rounded and biased exponent in the low bits
    for e in range(size):
        z = -x[e]
        z = z if z < float32(80) else float32(80)
        z = z if z > float32(-80) else float32(-80)
        biased = float32(z * float32(1.442695041) + rounder)
        twos = biased - rounder
        r = z - twos * float32(0.693359375) + twos * float32(2.12194440e-4)  # ln 2, in two parts
        square = r * r
        high = float32(1 / 24) + r * float32(1 / 120) + square * (float32(1 / 720) + r * float32(1 / 5040))
        low = float32(1) + r + square * (float32(1 / 2) + r * float32(1 / 6))
        out[e] = (low + square * square * high) * np.int32(biased.view(np.int32) << 23).view(float32)
    for e in range(size):
        out[e] = float32(1) / (float32(1) + out[e]) if x[e] > float32(-80) else float32(0)


@helper
def zeros(size: int) -> Array:
    """Zeros that start on a cache line, so that no vector straddles two."""
    raw = np.zeros(size + 16, float32)
    return raw[-np.intp(raw.ctypes.data) % 64 // 4 :]


@helper
def transpose(source: Array, at: int, step: int, target: Array, to: int, to_step: int, shape: Any) -> None:
    """`shape` is the source block's rows and columns, then the length to which zeros fill the target's rows."""
    rows, columns, room = shape
    for r in range(0, room, UNIT):
        for c in range(0, columns, UNIT):
            start, goal = at + r * step + c, to + c * to_step + r
            if rows - r >= UNIT and columns - c >= UNIT:  # with a constant shape, it compiles without masks
                transpose_square(source, start, step, target, goal, to_step, (UNIT, UNIT, UNIT))
            else:
                transpose_square(source, start, step, target, goal, to_step, (rows - r, columns - c, room - r))
