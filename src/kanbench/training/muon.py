"""Muon (Jordan et al., 2024): steps that are as long in a layer's weak directions as in its strong ones."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer
from torch.optim.adamw import adamw
from torch.optim.optimizer import ParamsT

POLYNOMIAL = (3.4445, -4.775, 2.0315)  # of the Newton-Schulz iteration, from Muon's authors
ITERATIONS = 3
FEWEST_OUTPUTS = 12  # a narrower layer, such as most last ones, has too few directions to balance
STEP_SIZE = 0.2  # about the size of AdamW's steps, so that one rate serves both
USUAL_INPUTS, FEWEST_INPUTS, INPUTS_POWER = 25, 10, 0.3  # a layer with more inputs takes shorter steps


def orthogonalised(matrices: Tensor) -> Tensor:
    """`[count, rows, columns]`, with each matrix's singular values brought towards 1."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalised(matrices.mT).mT
    # The iteration acts from the left, so it can run on the small square matrices and meet the wide ones once.
    gram = matrices @ matrices.mT
    squared_norm = gram.diagonal(dim1=1, dim2=2).sum(1).view(-1, 1, 1) + 1e-24
    gram = gram / squared_norm
    linear, cubic, quintic = POLYNOMIAL
    product: Any = None
    for remaining in reversed(range(ITERATIONS)):
        factor = torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic)
        factor.diagonal(dim1=1, dim2=2).add_(linear)
        product = factor * squared_norm.rsqrt() if product is None else factor @ product
        if remaining:
            gram = factor @ gram @ factor
    return product @ matrices


class Muon(Optimizer):
    """Muon for the weights of layers, and AdamW for gates, biases and narrow layers.

    Unlike torch's, it takes all of a network's parameters, a KAN's three axes, and a stacked bag's members. It runs
    three Newton-Schulz iterations in place of five, and takes shorter steps in a layer with more inputs. A weight with
    under 12 outputs gets AdamW.

    Args:
        momentum: Muon's.
        betas: AdamW's.
    """

    def __init__(
        self,
        params: ParamsT,
        lr: float = 0.024,
        weight_decay: float = 0.2,
        momentum: float = 0.9,
        betas: tuple[float, float] = (0.9, 0.999),
    ) -> None:
        if min(lr, weight_decay) < 0 or not all(0 <= value < 1 for value in (momentum, *betas)):
            raise ValueError("expected lr and weight_decay of 0 or more, and momentum and betas in [0, 1)")
        defaults = {"lr": lr, "weight_decay": weight_decay, "momentum": momentum, "betas": betas, "stacked": False}
        super().__init__(params, defaults)

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = closure() if closure else None
        for group in self.param_groups:
            others = []
            for weight in group["params"]:
                if weight.grad is None:
                    continue
                shape = weight.shape[1:] if group["stacked"] else weight.shape
                if len(shape) >= 2 and shape[0] >= FEWEST_OUTPUTS:
                    self._muon(weight, shape, group)
                else:
                    others.append(weight)
            self._adamw(others, group)
        return loss

    def _state(self, weight: Tensor, name: str, shape: Any = None) -> Tensor:
        """On the weight's device, and in float32 at least, wherever and however a checkpoint has left it."""
        state, dtype = self.state[weight], torch.promote_types(weight.dtype, torch.float32)
        if name not in state:
            state[name] = weight.new_zeros(weight.shape if shape is None else shape)
        state[name] = state[name].to(weight.device, torch.float32 if name == "step" else dtype)
        return state[name]

    def _muon(self, weight: Any, shape: torch.Size, group: dict[str, Any]) -> None:
        velocity = self._state(weight, "velocity")
        gradient = weight.grad.to(velocity.dtype)
        velocity.lerp_(gradient, 1 - group["momentum"])
        ahead = gradient.lerp(velocity, group["momentum"]).reshape(-1, shape[0], shape[1:].numel())
        size = STEP_SIZE * max(ahead.shape[1:]) ** 0.5 * (USUAL_INPUTS / max(shape[1], FEWEST_INPUTS)) ** INPUTS_POWER
        weight.mul_(1 - group["lr"] * group["weight_decay"])
        weight.sub_(orthogonalised(ahead).reshape(weight.shape), alpha=group["lr"] * size)

    def _adamw(self, weights: list[Any], group: dict[str, Any]) -> None:
        means = [self._state(weight, "mean") for weight in weights]
        precise = [weight.to(mean.dtype) for weight, mean in zip(weights, means)]  # half precision gets a copy
        adamw(
            precise,
            [weight.grad.to(mean.dtype) for weight, mean in zip(weights, means)],
            means,
            [self._state(weight, "square") for weight in weights],
            [],
            [self._state(weight, "step", shape=()) for weight in weights],
            fused=True,
            amsgrad=False,
            beta1=group["betas"][0],
            beta2=group["betas"][1],
            lr=group["lr"],
            weight_decay=group["weight_decay"],
            eps=1e-8,
            maximize=False,
        )
        for weight, updated in zip(weights, precise):
            if updated is not weight:
                weight.copy_(updated)
