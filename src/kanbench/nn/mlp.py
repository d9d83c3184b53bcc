"""The multilayer perceptron."""

from collections.abc import Sequence

from torch import Tensor, nn
from torch.nn import functional as F

from kanbench.nn import fast
from kanbench.nn.edges import layer_shapes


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
        *hidden, last = self.layers
        for layer in hidden:
            x = layer(x)
            if self.training and fast.applies(x, x):
                x = fast.silu_dropout(x, self.dropout)
            else:
                x = F.dropout(F.silu(x), self.dropout, self.training)
        return F.silu(last(x)) if self.output_silu else last(x)
