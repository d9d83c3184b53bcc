"""How much each edge matters, and how well a network does."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from kanbench import UserError
from kanbench.nn.edges import EdgeLayer, trace
from kanbench.training.bags.networks import Bag

Rows = tuple[Tensor, Tensor]  # inputs and target
MOST_VALUES = 20_000_000


def require_kan(network: nn.Module) -> None:
    """For an edit, or a penalty on the edges."""
    if not any(isinstance(part, EdgeLayer) for part in network.modules()):
        name = type(network.member(0) if isinstance(network, Bag) else network).__name__
        raise UserError(f"this needs a KAN, with functions on its edges, but this {name} has no EdgeLayer.")


def edit_each(network: nn.Module, inputs: Tensor | None, edit: Callable[[int, nn.Module, Any], None]) -> None:
    """Call `edit(number, network, inputs)` on a KAN or, in turn, on each member of a bag with its own inputs."""
    require_kan(network)
    if not isinstance(network, Bag):
        return edit(0, network, inputs)
    members = [network.member(number) for number in range(network.size)]
    for number, member in enumerate(members):
        edit(number, member, None if inputs is None else network.inputs_of(number, inputs))
    network.keep(members)


def sample_rows(network: nn.Module, rows: int, most: int = 4_000) -> Tensor:
    """A fixed random choice of row numbers, few enough that every edge's values fit in memory."""
    largest = max(parameter.shape[:2].numel() for parameter in network.parameters())
    return torch.randperm(rows, generator=torch.Generator().manual_seed(0))[
        : min(most, max(64, MOST_VALUES // largest))
    ]


@torch.no_grad()
def edge_strengths(network: nn.Module, inputs: Tensor) -> list[Tensor]:
    """For each edge layer, `[out, in]` shares that sum to 1.

    A node's share is divided among its incoming edges by how much each varies over the data. An edge
    that is large but feeds a node that nothing uses is therefore weak.
    """
    strengths: list[Tensor] = []
    like = next(network.parameters())
    for layer, x in reversed(trace(network, inputs[sample_rows(network, len(inputs))].to(like))):
        spread = layer.edges(x).std(0, correction=0)
        feeds_next = strengths and strengths[0].shape[1] == len(spread)
        nodes = strengths[0].sum(0) if feeds_next else spread.sum(1)
        shares = nodes[:, None] * spread / spread.sum(1, keepdim=True).clamp(min=1e-12)
        strengths.insert(0, shares / shares.sum().clamp(min=1e-12))
    return strengths


@torch.no_grad()
def quality(network: nn.Module, rows: Rows) -> float:
    """Accuracy or, for regression, minus the RMSE in standard deviations of the target."""
    inputs, target = rows
    training = network.training
    like = next(network.parameters())
    outputs = torch.cat([network.eval()(part.to(like)) for part in inputs.split(4096)]).to(target.device)
    network.train(training)
    if target.is_floating_point():
        return -float((outputs[:, 0] - target).square().mean().sqrt())
    return float((outputs.argmax(1) == target).double().mean())


def snapshot(network: nn.Module) -> dict[str, Tensor]:
    return {name: value.clone() for name, value in network.state_dict().items()}
