"""The networks between `GatedKAN` and `GatedMLP`. They show how much of a KAN's lead its first layer gives."""

from collections.abc import Sequence
from copy import copy

import torch
from torch import Tensor, nn

from kanbench.nn.edges import EdgeNetwork
from kanbench.nn.gated import GatedKAN, GatedMLP
from kanbench.nn.widths import Widths


class GatedSplineMLP(EdgeNetwork):
    """The first layer of `GatedKAN`, and then the rest of `GatedMLP`. The arguments are theirs."""

    stackable = True

    def __init__(
        self, widths: Sequence[int], grid_size: int = 8, gate: float = 0.6, products: float = 0.5, log_link: bool = True
    ) -> None:
        kan = GatedKAN(widths, grid_size, gate=gate)
        mlp = GatedMLP(widths, products=products, log_link=log_link)
        super().__init__([kan.layers[0], *mlp.layers[1:]])


class PiecewiseLinearEmbeddings(nn.Module):
    """Gives each of the first `numbers` inputs a vector of `size`, and passes the others on (Gorishniy et al., 2022).

    The bins divide [-1, 1] evenly, which makes them quantile bins after quantile scaling. Within them it equals
    version B in `rtdl_num_embeddings`, which a bag could not stack.
    """

    stackable = True

    def __init__(self, numbers: int, bins: int, size: int) -> None:
        super().__init__()
        if bins < 2 or size < 1:
            raise ValueError(f"expected bins >= 2 and size >= 1, but got {bins} and {size}")
        # The axis of length 1 broadcasts over the rows. It also tells Muon that these are no layer's matrices.
        self.slope = nn.Parameter(torch.empty(1, numbers, size).uniform_(-(size**-0.5), size**-0.5))
        self.bias = nn.Parameter(torch.empty(1, numbers, size).uniform_(-(size**-0.5), size**-0.5))
        self.steps = nn.Parameter(torch.zeros(1, numbers, bins, size))

    def forward(self, x: Tensor) -> Tensor:
        numbers, bins = self.steps.shape[-3:-1]
        x, others = x.tensor_split([numbers], -1)
        position = (x.mT.contiguous() + 1) * bins / 2
        filled = (position.unsqueeze(-1) - torch.arange(bins).to(x)).clamp_(0, 1)  # how much of each bin is below x
        curves = (filled @ self.steps.squeeze(-4)).transpose(-3, -2)
        embeddings = curves + torch.addcmul(self.bias, self.slope, x.unsqueeze(-1))
        return torch.cat([embeddings.flatten(-2), others], -1)


class GatedEmbeddingMLP(nn.Sequential):
    """`GatedMLP`, with an embedding for each input that `GatedKAN` would give splines.

    Args:
        bins: Pieces in each embedding.
        size: The length of each input's vector.
    """

    stackable = True

    def __init__(
        self,
        widths: Sequence[int],
        bins: int = 24,
        size: int = 8,
        gate: float = 1.0,
        products: float = 0.5,
        log_link: bool = True,
    ) -> None:
        wider = copy(Widths.of(widths))
        numbers = wider[0] - wider.linear_inputs
        wider[0] += numbers * (size - 1)
        mlp = GatedMLP(wider, gate=gate, products=products, log_link=log_link)
        super().__init__(PiecewiseLinearEmbeddings(numbers, bins, size), mlp)
