"""The fast CPU paths of both networks. Nothing here changes what they compute, so a first reading can skip it."""

from kanbench.nn.fast.calling import applies, can_skip
from kanbench.nn.fast.dense import hidden_layer, linear, silu_dropout
from kanbench.nn.fast.spline import spline_layers

__all__ = ["applies", "can_skip", "hidden_layer", "linear", "silu_dropout", "spline_layers"]
