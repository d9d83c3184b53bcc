"""The paper's optimiser and schedule, and the recipes' schedule."""

import inspect
import math
from collections.abc import Callable
from typing import Any

import torch
from lightning.pytorch import Trainer
from torch.optim import Optimizer
from torch.optim.lr_scheduler import ExponentialLR, LRScheduler
from torch.optim.optimizer import ParamsT

from kanbench import UserError

PAPER_EPOCHS = 10


class AdamW(torch.optim.AdamW):
    """torch's fused AdamW, with the paper's defaults."""

    def __init__(
        self,
        params: ParamsT,
        lr: float = 0.01,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-4,
    ) -> None:
        super().__init__(params, lr, betas, eps, weight_decay)
        # Not as an argument: under mixed precision, Lightning would then refuse to clip gradients.
        for group in (self.defaults, *self.param_groups):
            group["fused"] = True

    def zero_grad(self, set_to_none: bool = True) -> None:
        if not set_to_none:
            return super().zero_grad(set_to_none)
        for group in self.param_groups:
            for parameter in group["params"]:
                parameter.grad = None


class ExponentialDecay(ExponentialLR):
    def __init__(self, optimizer: Optimizer, gamma: float = 0.8) -> None:
        super().__init__(optimizer, gamma)


class LateDecay(LRScheduler):
    """Holds the rate until the last ten epochs, which decay as the paper's ten do.

    Args:
        T_max: The number of epochs. By default, it is as long as the training.
    """

    def __init__(self, optimizer: Optimizer, gamma: float = 0.8, T_max: int | None = None) -> None:
        self.gamma = gamma
        self.held = max(0, (T_max or 0) - PAPER_EPOCHS)
        super().__init__(optimizer)

    def get_lr(self) -> list[Any]:
        factor = self.gamma if self.last_epoch > self.held else 1
        return [group["lr"] * factor for group in self.optimizer.param_groups]

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """A run that is resumed for more epochs goes on as if it had been that long from the start."""
        super().load_state_dict(state_dict | {"held": self.held})
        if state_dict.get("held") != self.held:
            for group, rate in zip(self.optimizer.param_groups, self.base_lrs):
                group["lr"] = rate * self.gamma ** max(0, self.last_epoch - self.held)


class CosineDecay(LRScheduler):
    """Half a cosine from the optimiser's rate down to `eta_min`, where it stays.

    Args:
        T_max: The number of steps. By default, it is as long as the training.
        eta_min: The last rate.
        warmup: The share of the steps, at the start, over which the rate is let in.
    """

    def __init__(
        self, optimizer: Optimizer, T_max: int | None = None, eta_min: float = 0.0, warmup: float = 0.0
    ) -> None:
        if T_max is None or T_max < 0:
            raise ValueError(f"expected a T_max of 0 or more, but got {T_max}")
        self.T_max = max(T_max, 1)
        self.eta_min = eta_min
        self.warmup = warmup
        super().__init__(optimizer)

    def _height(self, step: int) -> float:
        let_in = min((step + 0.5) / (self.warmup * self.T_max), 1) if self.warmup > 0 else 1
        return let_in * (1 + math.cos(math.pi * min(step / self.T_max, 1))) / 2

    def get_lr(self) -> list[Any]:
        """From the present rates, so that a change to them, as by the rate finder, lasts."""
        before = self._height(self.last_epoch - 1) if self.last_epoch else 1
        shrink = self._height(self.last_epoch) / before if before else 0
        return [self.eta_min + (group["lr"] - self.eta_min) * shrink for group in self.optimizer.param_groups]

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """A run that is resumed for more epochs goes on along the longer curve."""
        super().load_state_dict(state_dict | {"T_max": self.T_max})
        if state_dict.get("T_max") != self.T_max:
            for group, rate in zip(self.optimizer.param_groups, self.base_lrs):
                group["lr"] = self.eta_min + (rate - self.eta_min) * self._height(self.last_epoch)


def open_length(make_scheduler: Callable[..., Any], trainer: Trainer, interval: str) -> dict[str, int]:
    """The training's length, as the scheduler's `T_max` or `total_steps`, if its options leave that open."""
    options = {name: parameter.default for name, parameter in inspect.signature(make_scheduler).parameters.items()}
    options |= getattr(make_scheduler, "keywords", {})
    names = [name for name in ("T_max", "total_steps") if options.get(name, 0) in (None, inspect.Parameter.empty)]
    if not names or options.get("epochs"):
        return {}
    if interval == "step":
        length = trainer.estimated_stepping_batches
    elif trainer.max_steps > 0:
        steps = trainer.estimated_stepping_batches
        length = steps / math.ceil(trainer.num_training_batches / trainer.accumulate_grad_batches)
    else:
        length = -1 if trainer.max_epochs is None else trainer.max_epochs
    if not 0 <= length < math.inf:
        raise UserError(f"this training has no set length, so its schedule needs {names[0]}.")
    return {names[0]: math.ceil(length)}
