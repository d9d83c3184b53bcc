"""Makes a KAN sparse, and then really smaller."""

from typing import Any

import torch
from torch import Tensor, nn

from kanbench import UserError
from kanbench.explain.strength import edge_strengths, edit_each, require_kan
from kanbench.nn.edges import EdgeLayer, EdgeNetwork, trace
from kanbench.nn.kan import KAN, KANLinear
from kanbench.nn.variants import ChebyshevLinear, RBFLinear

_RESIZABLE = (KANLinear, RBFLinear, ChebyshevLinear)  # another layer may hold anything for each input


def sparsity_penalty(network: nn.Module, inputs: Tensor, l1: float = 1.0, entropy: float = 1.0) -> Tensor:
    """Summed over layers and members: the edges' mean absolute values, and the entropy of their shares in that sum."""
    require_kan(network)
    terms = []
    for layer, x in trace(network, inputs):
        sizes = layer.edges(x).abs().mean(-3)
        shares = sizes / (sizes.sum((-2, -1), keepdim=True) + 1e-8)
        terms.append(l1 * sizes.sum() - entropy * (shares * (shares + 1e-8).log()).sum())
    return torch.stack(terms).sum()


def count_edges(network: nn.Module) -> int:
    """Those that have a learned function, and that pruning has left."""
    layers = [layer for layer in network.modules() if isinstance(layer, EdgeLayer)]
    return sum(layer.base_weight.numel() if layer.edge_mask is None else int(layer.edge_mask.sum()) for layer in layers)


def _weakest(scores: Tensor, share: float) -> Tensor:
    return scores.argsort(stable=True)[: min(round(share * len(scores)), len(scores) - 1)]


def _without_weakest(
    strengths: list[Tensor], alive: list[Tensor], edges: float, nodes: float, inputs: float
) -> list[Tensor]:
    masks = [mask.clone() for mask in alive]
    for depth, (mask, strength) in enumerate(zip(masks, strengths)):
        mask[:, _weakest(strength.sum(0), nodes if depth else inputs)] = False
    flat = torch.cat([mask.flatten() for mask in alive])
    doomed = flat.nonzero()[:, 0][_weakest(torch.cat([strength.flatten() for strength in strengths])[flat], edges)]
    flat[doomed] = False
    for mask, kept in zip(masks, flat.split([mask.numel() for mask in masks])):
        mask &= kept.view_as(mask)
    return masks


def _connect(masks: list[Tensor], strengths: list[Tensor], alive: list[Tensor], is_chain: bool) -> None:
    """From the outputs back: a node in use keeps at least its strongest edge, and one not in use keeps none."""
    used = None
    for mask, strength, was_alive in zip(masks[::-1], strengths[::-1], alive[::-1]):
        if used is None or not is_chain:  # a node may then reach the output by another way than the next layer
            used = was_alive.any(1)
        starved = (used & ~mask.any(1)).nonzero()[:, 0]
        preference = torch.where(was_alive, strength + mask.any(0), -1)
        mask[starved, preference[starved].argmax(1)] = True
        mask &= used[:, None]
        used = mask.any(0)


def _is_chain(network: nn.Module, layers: list[nn.Module]) -> bool:
    """Whether the network begins with these layers, each of which feeds the next and nothing else."""
    if not isinstance(network, EdgeNetwork) or type(network).forward not in (EdgeNetwork.forward, KAN.forward):
        return False
    return list(network.layers)[: len(layers)] == layers and all(isinstance(layer, EdgeLayer) for layer in layers)


def _shrink(network: Any, layers: list[Any], masks: list[Tensor]) -> None:
    """Take the nodes and inputs that have no edges out of the tensors."""
    first = masks[0].any(0).nonzero()[:, 0].to(layers[0].base_weight.device)
    network.kept_inputs = first if network.kept_inputs is None else network.kept_inputs[first]
    for layer, mask in zip(layers, masks):
        rows, columns = (mask.any(axis).nonzero()[:, 0].to(first.device) for axis in (1, 0))
        for name, parameter in list(layer.named_parameters()):
            kept = parameter[rows] if name == "bias" else parameter[rows][:, columns]
            setattr(layer, name, nn.Parameter(kept.contiguous()))
        layer.edge_mask = layer.edge_mask[rows][:, columns].contiguous()
        if hasattr(layer, "grid_range"):
            layer.grid_range = layer.grid_range[columns]


@torch.no_grad()
def prune(network: nn.Module, data: Tensor, edges: float = 0.5, nodes: float = 0.0, inputs: float = 0.0) -> None:
    """Remove, in place, the weakest shares of the edges, of each hidden layer's nodes, and of the inputs.

    Removed edges are masked. In one plain stack of kanbench's own layers, nodes and inputs that have no edges left
    also go from the tensors. The network still takes all of its original inputs. It needs refitting afterwards.
    """
    if not all(0 <= share < 1 for share in (edges, nodes, inputs)):
        raise UserError("the shares of edges, nodes and inputs to prune must be in [0, 1).")

    def prune_one(_: int, kan: nn.Module, own_data: Tensor) -> None:
        like = next(kan.parameters())
        layers = [layer for layer, _ in trace(kan, own_data[:2].to(like))]
        strengths = [strength.cpu() for strength in edge_strengths(kan, own_data)]
        alive = [
            torch.ones_like(strength).bool() if layer.edge_mask is None else layer.edge_mask.cpu()
            for layer, strength in zip(layers, strengths)
        ]
        masks, is_chain = _without_weakest(strengths, alive, edges, nodes, inputs), _is_chain(kan, layers)
        _connect(masks, strengths, alive, is_chain)
        for layer, mask in zip(layers, masks):
            layer.edge_mask = mask.to(like.device)
        if is_chain and kan is network and all(type(layer) in _RESIZABLE for layer in layers):
            _shrink(kan, layers, masks)

    edit_each(network, data, prune_one)
