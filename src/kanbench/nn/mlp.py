"""The multilayer perceptron."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from kanbench.nn import fast
from kanbench.nn.edges import layer_shapes


class Linear(nn.Linear):
    """torch's, except that a bag can stack it."""

    stackable = True
    is_stacked = False

    def forward(self, x: Tensor) -> Tensor:
        if self.is_stacked:
            return torch.baddbmm(self.bias.unsqueeze(1), x, self.weight.mT)
        return super().forward(x)


class MLP(nn.Module):
    """Linear layers with SiLU between them.

    Args:
        widths: Inputs, any hidden widths, and outputs.
        dropout: The share of hidden activations dropped in training. The paper uses 0.5.
        output_silu: Apply SiLU to the logits too, as the paper does.
    """

    stackable = True

    def __init__(self, widths: Sequence[int], dropout: float = 0.0, output_silu: bool = False) -> None:
        super().__init__()
        if not 0 <= dropout < 1:
            raise ValueError(f"expected dropout in [0, 1), but got {dropout}")
        self.layers = nn.ModuleList(Linear(*shape) for shape in layer_shapes(widths))
        self.dropout = dropout
        self.output_silu = output_silu

    def plain(self, x: Tensor) -> Tensor:
        """The network's definition."""
        *hidden, last = self.layers
        for layer in hidden:
            x = F.dropout(F.silu(layer(x)), self.dropout, self.training)
        return last(x)

    def forward(self, x: Tensor) -> Tensor:
        if fast.allows(self, MLP, x, stock_layer=Linear):
            y = fast.mlp(self.layers, x, self.dropout if self.training else 0)
        else:
            y = self.plain(x)
        return F.silu(y) if self.output_silu else y
