"""Fast CPU paths. Each runs only where it matches the plain definition, so a first reading can skip them."""

from kanbench.nn.fast.check import using_definitions
from kanbench.nn.fast.dense import mlp, silu_dropout
from kanbench.nn.fast.gate import KERNEL, allows, compute_path, paths_taken, using_kernels
from kanbench.nn.fast.spline import spline_layers
from kanbench.nn.fast.trees import leaves

__all__ = [
    "KERNEL",
    "allows",
    "compute_path",
    "leaves",
    "mlp",
    "paths_taken",
    "silu_dropout",
    "spline_layers",
    "using_definitions",
    "using_kernels",
]
