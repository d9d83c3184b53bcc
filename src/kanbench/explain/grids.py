"""Moves and refines a KAN's grids, in place, while keeping its function. The knots stay uniform."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from kanbench import UserError
from kanbench.explain.strength import Rows, edit_each, quality, sample_rows, snapshot
from kanbench.nn import KANLinear
from kanbench.nn.edges import trace
from kanbench.nn.splines import bspline_basis
from kanbench.training.bags.networks import Bag

ANCHOR_WEIGHT = 0.01  # of evenly spread points against the data, to hold the curve in empty intervals


def spline_layers(network: nn.Module) -> list[KANLinear]:
    layers = [layer for layer in network.modules() if isinstance(layer, KANLinear)]
    if not layers:
        raise UserError("grid edits need a KANLinear layer, and this network has another basis or none.")
    return layers


def _basis(layer: KANLinear, x: Tensor, grid_range: Tensor, grid_size: int) -> Tensor:
    """`[inputs, rows, splines]`, in float64 on the CPU."""
    polynomials = layer.polynomials.cpu()
    return bspline_basis(x.cpu().double(), grid_range.cpu().double(), grid_size, polynomials).transpose(0, 1)


@torch.no_grad()
def refine_grid(network: nn.Module, factor: int = 2) -> None:
    """Divide every interval, the outer ones too, into `factor`. The old splines are exact sums of the new."""
    if factor < 1:
        raise UserError(f"the refinement factor must be at least 1, not {factor}.")
    edit_each(network, None, lambda _, member, __: _refine(member, factor))


def _refine(network: nn.Module, factor: int) -> None:
    for layer in spline_layers(network):
        size, degree = layer.grid_size, layer.degree
        finer = factor * (size + 2 * degree) - 2 * degree
        margin = degree - degree / factor  # in old intervals: how far the range grows while the support stays
        x = torch.linspace(-degree, size + degree, 8 * (finer + 2 * degree), dtype=torch.float64)[:, None]
        old = _basis(layer, x, x.new_tensor([[0, size]]), size)[0]
        new = _basis(layer, x, x.new_tensor([[-margin, size + margin]]), finer)[0]
        weight = layer.spline_weight
        layer.spline_weight = nn.Parameter(weight @ torch.linalg.lstsq(new, old).solution.T.to(weight))
        step = layer.grid_range.diff() / size
        layer.grid_range = layer.grid_range + step * step.new_tensor([-margin, margin])


def _move_grid(layer: KANLinear, x: Tensor, quantile: float, margin: float) -> None:
    x, size, old_range = x.cpu().double(), layer.grid_size, layer.grid_range.cpu().double()
    bounds = torch.quantile(x, x.new_tensor([quantile, 1 - quantile]), dim=0).T
    bounds = bounds + bounds.diff() * x.new_tensor([-margin, margin])
    # A constant input, a rare category or a dead node has no range to move to.
    movable = bounds.diff()[:, 0] > 1e-3 * (1 + bounds.abs().amax(1))
    bounds = torch.where(movable[:, None], bounds, old_range)
    beyond = layer.degree / size
    steps = torch.linspace(-beyond, 1 + beyond, 8 * (size + 2 * layer.degree))
    anchors = bounds[:, 0] + bounds.diff().T * steps[:, None]
    points = torch.cat([x, anchors])
    weights = torch.cat([x.new_full([len(x)], 1 / len(x)), x.new_full([len(anchors)], ANCHOR_WEIGHT / len(anchors))])
    # The SiLU joins the fit, since only it reaches the values that the new grid leaves outside.
    design = torch.cat([_basis(layer, points, bounds, size), F.silu(points).T[..., None]], -1)
    weighted = design.mT * weights
    gram = weighted @ design + 1e-9 * torch.eye(design.shape[-1])
    old_to_new = torch.linalg.solve(gram, weighted @ _basis(layer, points, old_range, size))
    # The map is linear, so it applies to the unscaled coefficients, and the scaler stays as it is.
    fitted = torch.einsum("inj,oij->oin", old_to_new.to(layer.spline_weight), layer.spline_weight)
    moved = movable.to(fitted.device)
    layer.spline_weight.copy_(torch.where(moved[:, None], fitted[..., :-1], layer.spline_weight))
    layer.base_weight.add_(torch.where(moved, layer.spline_scaler * fitted[..., -1], 0))
    layer.grid_range = bounds.to(layer.grid_range).contiguous()


@torch.no_grad()
def update_grid(
    network: nn.Module,
    inputs: Tensor,
    validation: Rows | list[Rows] | None = None,
    quantile: float = 0.01,
    tolerance: float = 0.0,
    margin: float = 0.0,
) -> list[bool]:
    """Move each input's range to the `quantile` and `1 - quantile` of its data, plus a `margin`, and refit.

    A layer's move is undone if it leaves the `validation` score more than `tolerance` below where the
    network started. A bag may have a list, with each member's own. Returns whether each layer's move was kept.
    """
    if not 0 <= quantile < 0.5:
        raise UserError(f"the quantile must be in [0, 0.5), not {quantile}.")
    kept: list[bool] = []

    def update(number: int, kan: nn.Module, own_inputs: Tensor) -> None:
        rows = validation[number] if isinstance(validation, list) else validation
        if rows and isinstance(network, Bag):
            rows = network.inputs_of(number, rows[0]), rows[1]
        sample = own_inputs[sample_rows(kan, len(inputs), 20_000)].to(next(kan.parameters()))
        floor = quality(kan, rows) - tolerance if rows else 0.0
        for layer in spline_layers(kan):
            before = snapshot(layer)
            _move_grid(layer, dict(trace(kan, sample, KANLinear))[layer].flatten(0, -2), quantile, margin)
            kept.append(not rows or quality(kan, rows) >= floor)
            if not kept[-1]:
                layer.load_state_dict(before)

    edit_each(network, inputs, update)
    return kept


@torch.no_grad()
def outside_grid(network: nn.Module, inputs: Tensor) -> list[tuple[float, float]]:
    """For each spline layer, the share of activations outside the range, and beyond the outer knots too."""
    shares = []
    for layer, x in trace(network, inputs, KANLinear):
        low, high = layer.grid_range.T
        excess = torch.maximum(low - x, x - high) / (high - low) * layer.grid_size
        shares.append((float((excess > 0).float().mean()), float((excess > layer.degree).float().mean())))
    return shares
