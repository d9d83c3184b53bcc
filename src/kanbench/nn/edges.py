"""What all KANs share: a layer with a learned function on every edge, and a stack of such layers."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F


def layer_shapes(widths: Sequence[int]) -> list[tuple[int, int]]:
    if len(widths) < 2 or min(widths) < 1:
        raise ValueError(f"expected at least two widths, all positive, but got {list(widths)}")
    return list(pairwise(widths))


class EdgeLayer(nn.Module):
    """`y[o] = Σ_i base_weight[o,i]·silu(x[i]) + spline_scaler[o,i]·Σ_j spline_weight[o,i,j]·basis(x[i])[j]`.

    A subclass supplies `basis`, then calls `reset_parameters`. If it sets `stackable = True`, a bag runs its members
    in one call: x and every parameter and buffer then have one more axis at the front.
    """

    edge_mask: Tensor | None  # [out, in], set by pruning
    is_stacked = False

    def __init__(
        self,
        in_features: int,
        out_features: int,
        basis_size: int,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
        bias: bool = False,
    ) -> None:
        super().__init__()
        layer_shapes([in_features, out_features])
        edges = torch.empty(out_features, in_features, device=device, dtype=dtype)
        self.base_weight = nn.Parameter(edges)
        self.spline_weight = nn.Parameter(edges.new_empty(*edges.shape, basis_size))
        self.spline_scaler = nn.Parameter(torch.empty_like(edges))
        self.bias = nn.Parameter(edges.new_zeros(out_features)) if bias else None
        self.register_buffer("edge_mask", None)
        self.register_load_state_dict_pre_hook(_take_edited_shapes)

    @property
    def in_features(self) -> int:
        return self.base_weight.shape[-1]

    @property
    def out_features(self) -> int:
        return self.base_weight.shape[-2]

    def basis(self, x: Tensor) -> Tensor:
        """`[..., in]` to `[..., in, basis_size]`."""
        raise NotImplementedError

    def reset_parameters(self) -> None:
        bound = self.in_features**-0.5
        nn.init.uniform_(self.base_weight, -bound, bound)
        nn.init.uniform_(self.spline_scaler, -bound, bound)
        nn.init.uniform_(self.spline_weight, -0.01, 0.01)
        if self.bias is not None:
            nn.init.uniform_(self.bias, -bound, bound)

    def weights(self) -> tuple[Tensor, Tensor, Tensor]:
        """Base weight, spline weight and scaler, with pruned edges at zero."""
        mask = self.edge_mask
        if mask is None:
            return self.base_weight, self.spline_weight, self.spline_scaler
        return self.base_weight * mask, self.spline_weight, self.spline_scaler * mask

    def plain(self, x: Tensor, base: Tensor, spline: Tensor, scaler: Tensor) -> Tensor:
        """The layer's definition."""
        coefficients = (spline * scaler.unsqueeze(-1)).flatten(-2)
        return F.silu(x) @ base.mT + self.basis(x).flatten(-2) @ coefficients.mT

    def compute(self, x: Tensor, base: Tensor, spline: Tensor, scaler: Tensor) -> Tensor:
        """The hook for a faster way to get `plain`."""
        return self.plain(x, base, spline, scaler)

    def forward(self, x: Tensor) -> Tensor:
        """`[..., in]` to `[..., out]`."""
        weights = self.weights()
        if x.shape[-1:] != weights[0].shape[-1:]:
            raise ValueError(f"expected input of shape [..., {self.in_features}], but got {list(x.shape)}")
        y = self.compute(x, *weights)
        if self.bias is None:
            return y
        return y + (self.bias.unsqueeze(1) if self.is_stacked else self.bias).to(y.dtype)

    def edges(self, x: Tensor) -> Tensor:
        """Each edge's value: `[rows, in]` to `[rows, out, in]`, whose last axis sums to the output less any bias."""
        base, spline, scaler = self.weights()
        splines = torch.einsum("...rij,...oij->...roi", self.basis(x), spline * scaler.unsqueeze(-1))
        return F.silu(x).unsqueeze(-2) * base.unsqueeze(-3) + splines

    def resizes_to(self, basis_size: int) -> bool:
        """Whether a state with this many basis functions can be this layer's, after an edit."""
        return basis_size == self.spline_weight.shape[-1]

    def extra_repr(self) -> str:
        return f"in_features={self.in_features}, out_features={self.out_features}"


class EdgeNetwork(nn.Module):
    """Layers applied in turn, to the inputs that pruning has left."""

    kept_inputs: Tensor | None

    def __init__(self, layers: Iterable[nn.Module]) -> None:
        super().__init__()
        self.layers = nn.ModuleList(layers)
        self.register_buffer("kept_inputs", None)
        self.register_load_state_dict_pre_hook(_take_kept_inputs)

    def select(self, x: Tensor) -> Tensor:
        return x if self.kept_inputs is None else x[..., self.kept_inputs]

    def forward(self, x: Tensor) -> Tensor:
        x = self.select(x)
        for layer in self.layers:
            x = layer(x)
        return x


def trace(network: nn.Module, x: Tensor, kind: type | None = None) -> list[tuple[Any, Tensor]]:
    """Each layer that has `edges`, in the order of a pass in evaluation mode, with the input that it receives.

    With a `kind`, they are the layers of that class instead, even those within another.
    """
    layers = [part for part in network.modules() if (isinstance(part, kind) if kind else hasattr(part, "edges"))]
    inner = set() if kind else {part for layer in layers for part in layer.children()}
    calls: list[tuple[Any, Tensor]] = []
    with ExitStack() as undo:
        for part in network.modules():
            undo.callback(setattr, part, "training", part.training)
        for layer in set(layers) - inner:
            undo.enter_context(layer.register_forward_pre_hook(lambda layer, args: calls.append((layer, args[0]))))
        network.eval()(x)
    return calls


def _take_edited_shapes(layer: EdgeLayer, state: Mapping[str, Tensor], prefix: str, *_: Any) -> None:
    """Lets `load_state_dict` follow pruning and refinement. Any other difference in shape stays an error."""
    spline, mask = state.get(f"{prefix}spline_weight"), state.get(f"{prefix}edge_mask")
    if spline is None or not layer.resizes_to(spline.shape[-1]):
        return
    if spline.shape[:-1] != layer.base_weight.shape and mask is None and layer.edge_mask is None:
        return
    layer.edge_mask = None if mask is None else mask.to(layer.base_weight.device, copy=True)
    for name, current in [*layer.named_parameters(recurse=False), *layer.named_buffers(recurse=False)]:
        saved = state.get(prefix + name, current)
        if saved.shape != current.shape:
            blank = current.new_empty(saved.shape)
            setattr(layer, name, nn.Parameter(blank) if isinstance(current, nn.Parameter) else blank)


def _take_kept_inputs(network: EdgeNetwork, state: Mapping[str, Tensor], prefix: str, *_: Any) -> None:
    kept = state.get(f"{prefix}kept_inputs")
    network.kept_inputs = None if kept is None else kept.to(next(network.parameters()).device, copy=True)
