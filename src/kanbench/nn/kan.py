"""The B-spline Kolmogorov-Arnold layer and network."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from kanbench.nn import fast
from kanbench.nn.edges import EdgeLayer, EdgeNetwork, layer_shapes
from kanbench.nn.recomputing import recomputed
from kanbench.nn.splines import bspline_basis, pieces

GridRange = Sequence[float] | Sequence[Sequence[float]]


class KANLinear(EdgeLayer):
    """A layer with a SiLU plus a B-spline on every edge, used like `nn.Linear`.

    Args:
        grid_size: Equal intervals within `grid_range`. `degree` more continue on each side.
        degree: The splines' degree, 1 to 5.
        grid_range: One (low, high) pair, or one for each input.
        bias: Add a learned constant to each output. As in `nn.Linear`, it may also be the third argument.
    """

    grid_range: Tensor
    polynomials: Tensor
    use_kernel = True  # set to False, on a layer or the class, to keep to plain torch
    stackable = True

    def __init__(
        self,
        in_features: int,
        out_features: int,
        grid_size: int = 5,
        degree: int = 3,
        grid_range: GridRange | Tensor = (-1.0, 1.0),
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
        bias: bool = False,
    ) -> None:
        if isinstance(grid_size, bool):
            bias, grid_size = grid_size, 5
        if grid_size < 1 or not 1 <= degree <= 5:
            raise ValueError(f"expected grid_size >= 1 and degree 1 to 5, but got {grid_size} and {degree}")
        bounds = torch.as_tensor(grid_range, dtype=torch.float64, device="cpu").detach()
        if bounds.shape not in ((2,), (in_features, 2)):
            raise ValueError(f"expected grid_range of shape [2] or [{in_features}, 2], but got {list(bounds.shape)}")
        if not (bounds.isfinite().all() and (bounds[..., 0] < bounds[..., 1]).all()):
            raise ValueError(f"expected a finite grid_range with low < high, but got {bounds.tolist()}")
        super().__init__(in_features, out_features, grid_size + degree, device, dtype, bias)
        self.degree = degree
        self.register_buffer("grid_range", bounds.expand(in_features, 2).to(self.base_weight).contiguous().clone())
        self.register_buffer("polynomials", self.base_weight.new_tensor(pieces(degree)), persistent=False)
        self.reset_parameters()

    @property
    def grid_size(self) -> int:
        return self.spline_weight.shape[-1] - self.degree

    @torch.no_grad()
    def reset_parameters(self) -> None:
        """Each spline starts as the least-norm fit to small noise at the knots of its range."""
        super().reset_parameters()
        size = self.grid_size
        knots = torch.arange(size + 1, dtype=torch.float64, device="cpu").unsqueeze(1)
        at_knots = bspline_basis(knots, knots.new_tensor([[0, size]]), size, knots.new_tensor(pieces(self.degree)))
        noise = self.base_weight.new_empty(*self.base_weight.shape, size + 1).uniform_(-0.05 / size, 0.05 / size)
        self.spline_weight.copy_(noise @ torch.linalg.pinv(at_knots[:, 0]).T.to(noise))

    def basis(self, x: Tensor) -> Tensor:
        grid_range = self.grid_range.unsqueeze(1) if self.is_stacked else self.grid_range
        return bspline_basis(x, grid_range, self.grid_size, self.polynomials)

    def compute(self, x: Tensor, base: Tensor, spline: Tensor, scaler: Tensor) -> Tensor:
        if not fast.allows(self, KANLinear, x):
            is_stock = type(self) is KANLinear  # a subclass may count its calls
            return recomputed(self, x, base, spline, scaler) if is_stock else self.plain(x, base, spline, scaler)
        if x.ndim == 2 or self.is_stacked:
            return fast.spline_layers([self], x, base, spline, scaler)
        rows = x.reshape(-1, x.shape[-1])
        return fast.spline_layers([self], rows, base, spline, scaler).view(*x.shape[:-1], -1)

    def resizes_to(self, basis_size: int) -> bool:
        """Refinement multiplies the number of intervals, the outer ones included."""
        fewer, more = sorted([self.spline_weight.shape[-1] + self.degree, basis_size + self.degree])
        return more % fewer == 0

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, grid_size={self.grid_size}, degree={self.degree}"


class KAN(EdgeNetwork):
    """A stack of `KANLinear` layers.

    Args:
        widths: Inputs, any hidden widths, and outputs.
        grid_size: Intervals in each spline's range.
        degree: The splines' degree, 1 to 5.
        grid_range: One (low, high) pair for all layers, or one for each input, which leaves (-1, 1) to the rest.
        first_grid_size: Intervals in the first layer, where they should differ.
    """

    stackable = True

    def __init__(
        self,
        widths: Sequence[int],
        grid_size: int = 5,
        degree: int = 3,
        grid_range: GridRange = (-1.0, 1.0),
        first_grid_size: int | None = None,
    ) -> None:
        first, *rest = layer_shapes(widths)
        hidden_range = grid_range if torch.as_tensor(grid_range).ndim == 1 else (-1.0, 1.0)
        layers = [KANLinear(*first, first_grid_size or grid_size, degree, grid_range)]
        super().__init__(layers + [KANLinear(*shape, grid_size, degree, hidden_range) for shape in rest])

    def forward(self, x: Tensor) -> Tensor:
        # One kernel call for the whole network costs less than one for each layer.
        layers: list[Any] = list(self.layers)
        is_simple = x.ndim == 2 and all(getattr(layer, "bias", None) is None for layer in layers)
        if is_simple and fast.allows(self, KAN, x, stock_layer=KANLinear, layers_have_kernels=True):
            weights = [weight for layer in layers for weight in layer.weights()]
            return fast.spline_layers(layers, self.select(x), *weights)
        return super().forward(x)
