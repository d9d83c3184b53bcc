"""Other bases on the KAN's edges, and the control that has splines in its first layer only."""

from collections.abc import Sequence

import torch
from torch import Tensor

from kanbench.nn.edges import EdgeLayer, EdgeNetwork, layer_shapes
from kanbench.nn.kan import KANLinear
from kanbench.nn.mlp import MLP


class RBFLinear(EdgeLayer):
    """Its basis is `centres` Gaussians, evenly spaced on [-span, span] and one spacing wide."""

    stackable = True

    def __init__(self, in_features: int, out_features: int, centres: int = 8, span: float = 2.0) -> None:
        if centres < 2 or span <= 0:
            raise ValueError(f"expected centres >= 2 and span > 0, but got {centres} and {span}")
        super().__init__(in_features, out_features, centres)
        self.span = span
        self.reset_parameters()

    def basis(self, x: Tensor) -> Tensor:
        count = self.spline_weight.shape[-1]
        position = (x + self.span) * ((count - 1) / (2 * self.span))
        distance = position.unsqueeze(-1) - torch.arange(count, device=x.device, dtype=x.dtype)
        # Past six spacings a Gaussian is nothing in float32, and denormal numbers are slow.
        return torch.exp(-distance.clamp(-6, 6).square())


class ChebyshevLinear(EdgeLayer):
    """Its basis is the Chebyshev polynomials of tanh(x), up to `degree`."""

    stackable = True

    def __init__(self, in_features: int, out_features: int, degree: int = 7) -> None:
        if degree < 1:
            raise ValueError(f"expected degree >= 1, but got {degree}")
        super().__init__(in_features, out_features, degree + 1)
        self.reset_parameters()

    def basis(self, x: Tensor) -> Tensor:
        terms = [torch.ones_like(x), torch.tanh(x)]
        twice = 2 * terms[1]
        while len(terms) < self.spline_weight.shape[-1]:
            terms.append(twice * terms[-1] - terms[-2])
        return torch.stack(terms, -1)


class RBFKAN(EdgeNetwork):
    """A stack of `RBFLinear` layers."""

    def __init__(self, widths: Sequence[int], centres: int = 8, span: float = 2.0) -> None:
        super().__init__(RBFLinear(*shape, centres, span) for shape in layer_shapes(widths))


class ChebyshevKAN(EdgeNetwork):
    """A stack of `ChebyshevLinear` layers."""

    def __init__(self, widths: Sequence[int], degree: int = 7) -> None:
        super().__init__(ChebyshevLinear(*shape, degree) for shape in layer_shapes(widths))


class SplineMLP(EdgeNetwork):
    """A spline layer into the first hidden width, then an ordinary MLP with the same hidden widths."""

    def __init__(self, widths: Sequence[int], grid_size: int = 5, degree: int = 3) -> None:
        inputs, features = layer_shapes(widths)[0]
        super().__init__([KANLinear(inputs, features, grid_size, degree), MLP([features, *widths[1:]])])
