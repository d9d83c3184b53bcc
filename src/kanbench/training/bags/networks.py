"""A bag of networks of one shape, as one torch module."""

import copy
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from kanbench import UserError, fixes
from kanbench.nn import fast

State = Mapping[str, Tensor]
PROBE_ROWS = 5


class Bag(nn.Module):
    """Any modules, run one after another.

    Args:
        members: Each maps `[rows, inputs]` to a logit for each class, or to one value.
        inputs: `[members, inputs]`: which of the bag's inputs each member takes. By default, all of them.
    """

    inputs: Tensor | None

    def __init__(self, members: Sequence[nn.Module], inputs: Tensor | None = None) -> None:
        super().__init__()
        self.size = len(members)
        self.register_buffer("inputs", inputs, persistent=False)
        self.keep(members)
        self.register_load_state_dict_pre_hook(_take_either_layout)

    def keep(self, members: Sequence[nn.Module]) -> None:
        self.members = nn.ModuleList(members)

    def member(self, number: int) -> nn.Module:
        return self.members[number]

    def each(self, x: Tensor) -> Tensor:
        """`[members, rows, inputs]` to `[members, rows, outputs]`."""
        return torch.stack([member(own) for member, own in zip(self.members, x)])

    def share(self, x: Tensor) -> Tensor:
        """The same rows for every member: `[rows, the bag's inputs]` to `[members, rows, inputs]`."""
        if self.inputs is None:
            return x.expand(self.size, -1, -1)
        return torch.stack([x.index_select(1, own) for own in self.inputs])

    def inputs_of(self, number: int, x: Tensor) -> Tensor:
        """One member's part of `share`."""
        return x if self.inputs is None else x.index_select(1, self.inputs[number].to(x.device))

    def forward(self, x: Tensor) -> Tensor:
        """For `[rows, inputs]`, the mean of the members' values or probabilities, in the form of one member's outputs.

        In training each member has rows of its own, `[members, rows, inputs]`. Their outputs then follow one another,
        `[members * rows, outputs]`, so that a loss sees an ordinary batch.
        """
        if x.ndim == 2:
            return self.average(self.each(self.share(x)))
        outputs = self.each(x).flatten(0, 1)
        if outputs.requires_grad:
            # The loss is a mean over all members' rows, which would give each a fraction of its own gradient.
            outputs.register_hook(lambda gradient: gradient * self.size)
        return outputs

    def average(self, outputs: Tensor) -> Tensor:
        if outputs.shape[-1] == 1:
            return outputs.mean(0)
        return outputs.log_softmax(-1).logsumexp(0) - math.log(self.size)

    def parameter_groups(self, parameters: Iterable[nn.Parameter]) -> list[dict[str, Any]]:
        """For the optimiser. Muon needs to know whether a weight's first axis is the members."""
        parameters = list(parameters)
        if len(parameters) > len(list(self.parameters())):
            raise UserError("a bag's members would share the weights outside the backbone, and so one another's rows.")
        return [{"params": parameters, "stacked": isinstance(self, StackedBag)}]

    def mixed(self, chosen: Tensor, state: State, otherwise: State) -> dict[str, Tensor]:
        """A state with the `chosen` members from one, and the rest from another."""
        return {name: state[name] if chosen[int(name.split(".")[1])] else otherwise[name] for name in state}


class StackedBag(Bag):
    """One module in place of all, whose weights have the members as their first axis. A layer is then one call."""

    def keep(self, members: Sequence[nn.Module]) -> None:
        states = [member.state_dict() for member in members]
        self.stack = _with_state(members[0], {name: torch.stack([own[name] for own in states]) for name in states[0]})
        for part in self.stack.modules():
            part.is_stacked = True  # type: ignore[assignment]

    def member(self, number: int) -> nn.Module:
        """A copy, as an ordinary module."""
        member = _with_state(self.stack, {name: own[number].clone() for name, own in self.stack.state_dict().items()})
        for part in member.modules():
            del part.is_stacked
        return member

    def each(self, x: Tensor) -> Tensor:
        return self.stack(x)

    def mixed(self, chosen: Tensor, state: State, otherwise: State) -> dict[str, Tensor]:
        return {
            name: torch.where(chosen.view(-1, *[1] * (value.ndim - 1)), value, otherwise[name])
            for name, value in state.items()
        }


def _take_either_layout(bag: Bag, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
    """Lets `load_state_dict` take a stacked bag's state into an unstacked one, and the other way round."""
    stack, members = f"{prefix}stack.", [f"{prefix}members.{number}." for number in range(bag.size)]
    for key in list(state):
        if isinstance(bag, StackedBag) and key.startswith(members[0]):
            name = key.removeprefix(members[0])
            state[stack + name] = torch.stack([state.pop(member + name) for member in members])
        elif not isinstance(bag, StackedBag) and key.startswith(stack):
            name = key.removeprefix(stack)
            state.update({member + name: weight for member, weight in zip(members, state.pop(key))})


def _with_state(module: nn.Module, state: State) -> nn.Module:
    """A copy that holds these tensors, whatever their shapes."""
    module = copy.deepcopy(module)
    for name, tensor in module.state_dict(keep_vars=True).items():
        tensor.data = state[name]
    return module


def _is_stackable(module: nn.Module) -> bool:
    """A class says so itself. A subclass, which may add anything, does not inherit that."""
    return all(
        (type(part) is nn.ModuleList or vars(type(part)).get("stackable")) and not fixes.has_hooks(part)
        for part in module.modules()
    )


@torch.no_grad()
def _agree(bag: Bag, stacked: StackedBag, width: int) -> bool:
    """Whether stacking keeps the outputs. An edit to a `stackable` class's source may mean that it does not."""
    x = torch.randn(bag.size, PROBE_ROWS, width, generator=torch.Generator().manual_seed(0))
    with torch.random.fork_rng(devices=[]), fast.using_definitions():
        try:
            return torch.allclose(copy.deepcopy(stacked).eval().each(x), copy.deepcopy(bag).eval().each(x), atol=1e-4)
        except Exception:
            return False


def bag_of(members: Sequence[nn.Module], width: int, inputs: Tensor | None = None) -> Bag:
    """Stacked, if that gives the members' own outputs. `width` is a member's number of inputs."""
    bag = Bag(members, inputs)
    if all(map(_is_stackable, members)) and _agree(bag, stacked := StackedBag(members, inputs), width):
        return stacked
    return bag
