"""Makes a KAN sparse, and then really smaller."""

import torch
from torch import Tensor, nn

from kanbench import UserError
from kanbench.explain.strength import edge_strengths, require_kan
from kanbench.nn.edges import EdgeLayer


def sparsity_penalty(network: nn.Module, inputs: Tensor, l1: float = 1.0, entropy: float = 1.0) -> Tensor:
    """Summed over layers: the edges' mean absolute values, and the entropy of their shares in that sum."""
    terms = []
    for layer, x in require_kan(network).trace(inputs):
        sizes = layer.edges(x).abs().mean(0)
        shares = sizes / (sizes.sum() + 1e-8)
        terms.append(l1 * sizes.sum() - entropy * (shares * (shares + 1e-8).log()).sum())
    return torch.stack(terms).sum()


def count_edges(network: nn.Module) -> int:
    layers = [layer for layer in network.modules() if isinstance(layer, EdgeLayer)]
    return sum(layer.base_weight.numel() if layer.edge_mask is None else int(layer.edge_mask.sum()) for layer in layers)


def _weakest(scores: Tensor, share: float) -> Tensor:
    return scores.argsort(stable=True)[: min(round(share * len(scores)), len(scores) - 1)]


def _choose_edges(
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
    # From the outputs back: a node in use keeps at least its strongest edge, and one not in use keeps none.
    used = masks[-1].new_ones(len(masks[-1]))
    for mask, strength, was_alive in zip(masks[::-1], strengths[::-1], alive[::-1]):
        starved = (used & ~mask.any(1)).nonzero()[:, 0]
        preference = torch.where(was_alive, strength + mask.any(0), -1)
        mask[starved, preference[starved].argmax(1)] = True
        mask &= used[:, None]
        used = mask.any(0)
    return masks


@torch.no_grad()
def prune(network: nn.Module, data: Tensor, edges: float = 0.5, nodes: float = 0.0, inputs: float = 0.0) -> None:
    """Remove, in place, the weakest shares of the edges, of each hidden layer's nodes, and of the inputs.

    Nodes and inputs that are left without edges go from the tensors, and other removed edges are masked.
    The network still takes all of its original inputs. It needs refitting afterwards.
    """
    if not all(0 <= share < 1 for share in (edges, nodes, inputs)):
        raise UserError("the shares of edges, nodes and inputs to prune must be in [0, 1).")
    kan = require_kan(network)
    layers = [layer for layer in kan.layers if isinstance(layer, EdgeLayer)]
    strengths = edge_strengths(kan, data.to(layers[0].base_weight))
    alive = [
        torch.ones_like(s).bool() if layer.edge_mask is None else layer.edge_mask for layer, s in zip(layers, strengths)
    ]
    masks = _choose_edges(strengths, alive, edges, nodes, inputs)
    first = masks[0].any(0).nonzero()[:, 0]
    kan.kept_inputs = first if kan.kept_inputs is None else kan.kept_inputs[first]
    for layer, mask in zip(layers, masks):
        rows, columns = mask.any(1), mask.any(0)
        for name, parameter in list(layer.named_parameters()):
            setattr(layer, name, nn.Parameter(parameter[rows][:, columns].contiguous()))
        layer.edge_mask = mask[rows][:, columns].contiguous()
        if hasattr(layer, "grid_range"):
            layer.grid_range = layer.get_buffer("grid_range")[columns]
