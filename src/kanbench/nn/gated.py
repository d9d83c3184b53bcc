"""The networks of the default recipe: gated inputs, product nodes, and outputs that suit the target."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from kanbench.nn.edges import EdgeLayer, EdgeNetwork, layer_shapes
from kanbench.nn.kan import KANLinear
from kanbench.nn.mlp import Linear
from kanbench.nn.widths import Widths

GATE_RATE = 3.0  # a gate is stored at a third of its size, so that Adam moves it three times as fast
SPLINE_NOISE = 0.01


def _initialised(layer: EdgeLayer, fan_in: int) -> EdgeLayer:
    if not isinstance(layer, EdgeLayer):
        raise ValueError(f"expected `layer` to build an EdgeLayer, but got {type(layer).__name__}")
    for weight, bound in ((layer.base_weight, fan_in**-0.5), (layer.spline_scaler, fan_in**-0.5)):
        nn.init.uniform_(weight, -bound, bound)
    nn.init.uniform_(layer.spline_weight, -SPLINE_NOISE, SPLINE_NOISE)
    return layer


class GatedInputs(nn.Module):
    """The first layer. Each input is scaled by a learned gate, and then meets `curves` or a linear weight in `lines`.

    A small gate keeps an input within an interval or two of its splines, so its curves start smooth. They gain detail
    only if the gate grows, and a gate that shrinks takes the input out.
    """

    line_mask: Tensor | None  # set by pruning
    stackable = True

    def __init__(self, inputs: int, outputs: int, curves: EdgeLayer | None, gate: float | None) -> None:
        super().__init__()
        self.in_features, self.out_features = inputs, outputs
        self.curved = 0 if curves is None else curves.in_features
        self.curves = curves
        lines = torch.empty(outputs, inputs - self.curved).uniform_(-(inputs**-0.5), inputs**-0.5)
        self.lines = nn.Parameter(lines) if lines.numel() else None
        self.gate = None if gate is None else nn.Parameter(torch.full([1, inputs], gate / GATE_RATE))
        self.bias = nn.Parameter(torch.zeros(1, outputs))
        self.register_buffer("line_mask", None)
        self.register_load_state_dict_pre_hook(_take_line_mask)

    def linear_weights(self) -> Tensor:
        assert self.lines is not None
        return self.lines if self.line_mask is None else self.lines * self.line_mask

    @property
    def edge_mask(self) -> Tensor | None:
        """`[out, in]`, as an `EdgeLayer` has it."""
        masks = [mask for mask in (getattr(self.curves, "edge_mask", None), self.line_mask) if mask is not None]
        return torch.cat(masks, -1) if masks else None

    @edge_mask.setter
    def edge_mask(self, mask: Tensor) -> None:
        curve_mask, line_mask = (part.contiguous() for part in mask.tensor_split([self.curved], -1))
        self.line_mask = None if self.lines is None else line_mask
        if self.curves is not None:
            self.curves.edge_mask = curve_mask

    def gates(self) -> Tensor:
        """`[1, inputs]`."""
        return self.bias.new_ones(1, self.in_features) if self.gate is None else GATE_RATE * self.gate

    def forward(self, x: Tensor) -> Tensor:
        sizes = [self.curved, self.in_features - self.curved]
        (curved, straight), (curve_gates, line_gates) = x.split(sizes, -1), self.gates().split(sizes, -1)
        y: Tensor = self.bias
        if self.curves is not None:
            y = y + self.curves(curved * curve_gates)
        if self.lines is not None:
            y = y + straight @ (self.linear_weights() * line_gates).mT
        return y

    def edges(self, x: Tensor) -> Tensor:
        """Each edge's value: `[rows, in]` to `[rows, out, in]`, whose last axis sums to the output less the bias."""
        curved, straight = (x * self.gates()).tensor_split([self.curved], -1)
        parts = [] if self.curves is None else [self.curves.edges(curved)]
        if self.lines is not None:
            parts.append(straight.unsqueeze(-2) * self.linear_weights().unsqueeze(-3))
        return torch.cat(parts, -1)


def _take_line_mask(layer: GatedInputs, state: Mapping[str, Tensor], prefix: str, *_: Any) -> None:
    mask = state.get(f"{prefix}line_mask")
    layer.line_mask = None if mask is None else mask.to(layer.bias.device, copy=True)


class Products(nn.Module):
    """Makes product nodes of some sums: of a pair `a` and `b`, the second becomes `a * b + b`."""

    stackable = True

    def __init__(self, width: int, share: float) -> None:
        super().__init__()
        if not 0 <= share <= 0.5:
            raise ValueError(f"expected products from 0 to 0.5, but got {share}")
        pairs = int(width * share)
        self.sizes = [pairs, pairs, width - 2 * pairs]

    def forward(self, x: Tensor) -> Tensor:
        if not self.sizes[0]:
            return x
        a, b, others = x.split(self.sizes, -1)
        return torch.cat([a, torch.addcmul(b, a, b), others], -1)


class Outputs(nn.Module):
    """Adds a bias that starts at the constant baseline. With `log_link`, a target that is never negative stays so.

    The network then gives the target's logarithm, in which effects that multiply add up.
    """

    prior: Tensor
    stackable = True

    def __init__(self, widths: Widths, log_link: bool) -> None:
        super().__init__()
        shares = widths.class_shares or [1.0] * widths[-1]
        self.register_buffer("prior", torch.tensor([shares]).log())
        self.bias = nn.Parameter(torch.zeros(1, widths[-1]))
        self.positive = widths.positive_range if log_link else None

    def forward(self, x: Tensor) -> Tensor:
        x = x + (self.prior + self.bias)
        if self.positive is None:
            return x
        zero, highest = self.positive
        # Past the highest target it goes on in a straight line, so that an odd row cannot give a wild prediction.
        log, top = x / -zero, math.log1p(highest / -zero)
        within = log.clamp(max=top)
        y = -zero * (within.exp() * (1 + log - within) - 1)
        # A gradient that skips the exponential turns the squared error's into that of Poisson's deviance.
        return x + (y - x).detach() if self.training else y


class GatedKAN(EdgeNetwork):
    """A KAN for tables.

    Args:
        widths: Inputs, any hidden widths, and outputs. `Widths` can say which inputs need no spline.
        grid_size: Intervals in each spline's range.
        degree: The splines' degree, 1 to 5.
        gate: Where each input's gate starts. With null, there are none.
        products: The share of hidden nodes that are products, up to a half.
        log_link: Learn the logarithm of a target that is never negative.
        layer: Builds any `EdgeLayer` from its inputs and outputs, in place of B-splines of that grid and degree.
    """

    stackable = True

    def __init__(
        self,
        widths: Sequence[int],
        grid_size: int = 8,
        degree: int = 3,
        gate: float | None = 0.6,
        products: float = 0.5,
        log_link: bool = True,
        layer: Callable[[int, int], EdgeLayer] | None = None,
    ) -> None:
        layer = layer or partial(KANLinear, grid_size=grid_size, degree=degree)
        widths = Widths.of(widths)
        (inputs, first), *rest = layer_shapes(widths)
        curved = inputs - widths.linear_inputs
        curves = _initialised(layer(curved, first), inputs) if curved else None
        layers: list[nn.Module] = [GatedInputs(inputs, first, curves, gate)]
        for width, outputs in rest:
            layers += [Products(width, products), _initialised(layer(width, outputs), width)]
        super().__init__([*layers, Outputs(widths, log_link)])


class _Activation(nn.Module):
    stackable = True

    def __init__(self, dropout: float) -> None:
        super().__init__()
        if not 0 <= dropout < 1:
            raise ValueError(f"expected dropout in [0, 1), but got {dropout}")
        self.dropout = dropout

    def forward(self, x: Tensor) -> Tensor:
        return nn.functional.dropout(nn.functional.silu(x), self.dropout, self.training)


class GatedMLP(nn.Module):
    """`GatedKAN` with a weight on each edge and a SiLU at each node, in place of the splines.

    Args:
        widths: Inputs, any hidden widths, and outputs.
        dropout: The share of hidden activations dropped in training.
        gate: Where each input's gate starts. With null, there are none.
        products: The share of hidden nodes that are products, up to a half.
        log_link: Learn the logarithm of a target that is never negative.
    """

    stackable = True

    def __init__(
        self,
        widths: Sequence[int],
        dropout: float = 0.0,
        gate: float | None = 0.6,
        products: float = 0.5,
        log_link: bool = True,
    ) -> None:
        super().__init__()
        widths = Widths.of(widths)
        (inputs, first), *rest = layer_shapes(widths)
        self.layers = nn.ModuleList([GatedInputs(inputs, first, None, gate)])
        for width, outputs in rest:
            self.layers += [Products(width, products), _Activation(dropout), Linear(width, outputs)]
        self.layers.append(Outputs(widths, log_link))

    def forward(self, x: Tensor) -> Tensor:
        for layer in self.layers:
            x = layer(x)
        return x
