"""The MLP's Numba kernel."""

from typing import Any

from numba.extending import intrinsic
from numpy import float32, uint32

from kanbench.nn.fast.common import Array, sigmoid
from kanbench.nn.fast.compiling import kernel

Dropout = tuple[int, float]  # a seed and a rate
BLOCK = 2048  # floats, which stay in the L1 cache between the passes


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


@kernel
def silu_dropout(x: Array, dropout: Dropout, y: Array, slope: Array) -> None:
    """`dropout(silu(x))` and its derivative, on flat arrays. The mask hashes the seed and each position."""
    seed, rate = dropout
    threshold, gain = uint32(rate * 2.0**32), float32(1 / (1 - rate))
    for start in range(0, len(x), BLOCK):
        inputs, outputs, slopes = x[start : start + BLOCK], y[start : start + BLOCK], slope[start : start + BLOCK]
        sigmoid(inputs, len(inputs), slopes)
        for e in range(len(inputs)):
            gate = slopes[e]
            outputs[e], slopes[e] = inputs[e] * gate, gate + inputs[e] * gate * (float32(1) - gate)
        if rate:
            for e in range(len(inputs)):
                kept = gain if _hash(uint32(e), uint32(start), uint32(seed)) >= threshold else float32(0)
                outputs[e] *= kept
                slopes[e] *= kept
