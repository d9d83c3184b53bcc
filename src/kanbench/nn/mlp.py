"""The multilayer perceptron."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn
from torch.nn import functional as F

from kanbench.nn import fast
from kanbench.nn.edges import layer_shapes

WIDEST_FOR_KERNEL = 256  # inputs and outputs, past which matrix products are most of the work


class Linear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        return fast.linear(input, self.weight, self.bias)


class MLP(nn.Module):
    """Linear layers with SiLU between them.

    Args:
        widths: Inputs, any hidden widths, and outputs.
        dropout: The share of hidden activations dropped in training. The paper uses 0.5.
        output_silu: Apply SiLU to the logits too, as the paper does.
    """

    def __init__(self, widths: Sequence[int], dropout: float = 0.0, output_silu: bool = False) -> None:
        super().__init__()
        if not 0 <= dropout < 1:
            raise ValueError(f"expected dropout in [0, 1), but got {dropout}")
        self.layers = nn.ModuleList(Linear(*shape) for shape in layer_shapes(widths))
        self.dropout, self.output_silu = dropout, output_silu

    def forward(self, x: Tensor) -> Tensor:
        layers: list[Any] = list(self.layers)
        *hidden, last = layers
        if len(hidden) == 1 and _fit_one_kernel(x, hidden[0], last):
            rate = self.dropout if self.training else 0
            y = fast.hidden_layer(x, rate, hidden[0].weight, hidden[0].bias, last.weight, last.bias)
        else:
            for layer in hidden:
                x = self._activate(layer(x))
            y = last(x)
        return F.silu(y) if self.output_silu else y

    def _activate(self, x: Tensor) -> Tensor:
        if self.training and fast.applies(x, x):
            return fast.silu_dropout(x, self.dropout)
        return F.dropout(F.silu(x), self.dropout, self.training)


def _fit_one_kernel(x: Tensor, first: Any, last: Any) -> bool:
    return (
        fast.can_skip(first, Linear)
        and fast.can_skip(last, Linear)
        and fast.applies(x, first.weight)
        and x.ndim == 2
        and not x.requires_grad
        and first.in_features + last.out_features <= WIDEST_FOR_KERNEL
    )
