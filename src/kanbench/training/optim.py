"""The paper's optimiser and schedule."""

from collections.abc import Callable
from typing import Any

import torch
from torch.optim import Optimizer
from torch.optim.optimizer import ParamsT


class AdamW(torch.optim.AdamW):
    """torch's fused AdamW, without the bookkeeping that takes longer than a small model's update."""

    def __init__(
        self,
        params: ParamsT,
        lr: float = 0.01,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-4,
    ) -> None:
        super().__init__(params, lr, betas, eps, weight_decay, fused=True)
        self._step_supports_amp_scaling = False  # so that Lightning can unscale and clip gradients

    def zero_grad(self, set_to_none: bool = True) -> None:
        for group in self.param_groups:
            for parameter in group["params"]:
                parameter.grad = None

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = closure() if closure else None
        for group in self.param_groups:
            parameters = [parameter for parameter in group["params"] if parameter.grad is not None]
            states = [self.state[parameter] for parameter in parameters]
            if not all(states):
                self._init_group(group, [], [], [], [], [], [])
            if not parameters:
                continue
            steps, means, squares = ([state[key] for state in states] for key in ("step", "exp_avg", "exp_avg_sq"))
            with torch.no_grad():
                torch._foreach_add_(steps, 1)
                torch._fused_adamw_(
                    *(parameters, [parameter.grad for parameter in parameters], means, squares, [], steps),
                    **{key: group[key] for key in ("lr", "weight_decay", "eps", "amsgrad", "maximize")},
                    beta1=group["betas"][0],
                    beta2=group["betas"][1],
                )
        return loss


class ExponentialDecay(torch.optim.lr_scheduler.ExponentialLR):
    def __init__(self, optimizer: Optimizer, gamma: float = 0.8) -> None:
        super().__init__(optimizer, gamma)
