"""Callbacks that measure a run, and those that decide which weights it ends with."""

import math
import statistics
import time
from typing import Any

import torch
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.callbacks import StochasticWeightAveraging, WeightAveraging
from torch import Tensor

from kanbench.nn.fast import compiling
from kanbench.training import flops
from kanbench.training.checkpoints import network_part
from kanbench.training.losses import training_loss

FEWEST_TO_SCALE = 20  # validation rows. On fewer, some temperature would excuse any confidence
INVERSE_TEMPERATURES = (1.0, 0.85, 0.72, 0.6, 0.5, 0.4)
PAPI_ROWS = 512


class Measurement(Callback):
    """A callback whose `results` go into result.json."""

    def results(self) -> dict[str, Any]:
        raise NotImplementedError


class EpochTimer(Measurement):
    """Training seconds per epoch, without validation or the compiling of kernels.

    On an accelerator it waits for queued work, and the first epoch, which warms up, counts as the mean of the others.
    """

    def __init__(self) -> None:
        self.seconds: list[float] = []
        self.warm_up_epochs: list[int] = []
        self._elapsed = 0.0

    def _clock(self, module: Any) -> float:
        if module.device.type != "cpu":
            torch.get_device_module(module.device).synchronize()
        return time.perf_counter() - compiling.seconds

    def on_train_start(self, trainer: Trainer, pl_module: Any) -> None:
        if pl_module.device.type != "cpu":
            self.warm_up_epochs.append(len(self.seconds))

    def on_train_epoch_start(self, trainer: Trainer, pl_module: Any) -> None:
        self._elapsed = -self._clock(pl_module)

    def on_validation_start(self, trainer: Trainer, pl_module: Any) -> None:
        self._elapsed += self._clock(pl_module)

    def on_validation_end(self, trainer: Trainer, pl_module: Any) -> None:
        self._elapsed -= self._clock(pl_module)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: Any) -> None:
        self.seconds.append(self._elapsed + self._clock(pl_module))
        for logger in trainer.loggers:
            logger.log_metrics({"epoch_seconds": self.seconds[-1]}, trainer.global_step)

    def results(self) -> dict[str, Any]:
        if not self.seconds:
            return {}
        warm = [seconds for epoch, seconds in enumerate(self.seconds) if epoch not in self.warm_up_epochs]
        mean = statistics.fmean(warm or self.seconds)
        return {"epoch_seconds": mean, "train_seconds": mean * len(self.seconds)}

    def state_dict(self) -> dict[str, Any]:
        return {"seconds": self.seconds, "warm_up_epochs": self.warm_up_epochs}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.seconds = list(state_dict["seconds"])
        self.warm_up_epochs = list(state_dict.get("warm_up_epochs", ()))


class FlopCounter(Measurement):
    """The trained network's parameters, and the FLOPs of a forward pass: counted, and by PAPI where that works."""

    def __init__(self) -> None:
        self.counts: dict[str, Any] = {}

    def teardown(self, trainer: Trainer, pl_module: Any, stage: str) -> None:
        """Only now, since pruning may have changed the network."""
        if stage != "fit" or not any(weight.requires_grad for weight in pl_module.parameters()):
            return
        network = pl_module.predicting_part()
        inputs = torch.linspace(-1, 1, PAPI_ROWS * pl_module.in_features).view(PAPI_ROWS, -1)
        inputs = inputs.to(next(network.parameters()))
        on_cpu = trainer.strategy.root_device.type == "cpu"
        by_papi, why_not = flops.hardware_flops_per_row(network, inputs) if on_cpu else flops.NOT_A_CPU
        counts = {
            "parameters": flops.count_parameters(network),
            "flops_per_row": flops.flops_per_row(network, pl_module.in_features),
            "papi_flops_per_row": by_papi,
        }
        self.counts = counts | {"papi_unavailable": why_not}
        for logger in trainer.loggers:
            logger.log_metrics({name: count for name, count in counts.items() if count}, trainer.global_step)

    def results(self) -> dict[str, Any]:
        return self.counts


class KeepBest(Measurement):
    """Ends training with the weights of the epoch that had the lowest validation loss, for each member of a bag.

    Args:
        patience: Stop after this many epochs without a new best, of the members' mean loss in a bag.
        forgive_confidence: Judge a classifier after temperature scaling. It often goes on learning after it has
            become overconfident, and averaging a bag's members removes most of that overconfidence.
        together: A bag's members all end at the epoch of their lowest mean loss, which is less noisy than their own.
    """

    def __init__(self, patience: int | None = None, forgive_confidence: bool = False, together: bool = False) -> None:
        self.together = together
        self.patience = patience
        self.forgive_confidence = forgive_confidence
        self.loss = math.inf  # the lowest mean over the members
        self.epoch = -1  # when that was
        self.member_losses = torch.tensor(math.inf)
        self.member_epochs = torch.tensor(-1)
        self.weights: dict[str, Tensor] = {}
        self._validated: dict[str, Tensor] = {}

    def _fits(self, state: dict[str, Tensor]) -> bool:
        """Pruning and refinement change shapes, and an earlier best would undo them."""
        return _shapes(state) == _shapes(self.weights)

    def _loss(self, outputs: Tensor, target: Tensor, weights: Tensor | None = None) -> float:
        is_scaled = self.forgive_confidence and outputs.shape[1] > 1 and len(outputs) >= FEWEST_TO_SCALE
        factors = INVERSE_TEMPERATURES if is_scaled else [1.0]
        return min(float(training_loss(None, outputs * factor, target, weights)) for factor in factors)

    def on_validation_batch_start(
        self, trainer: Trainer, pl_module: Any, batch: Any, batch_idx: int, dataloader_idx: int = 0
    ) -> None:
        # Not later: weight averaging puts its average in place only while the batches are validated.
        if batch_idx == 0:
            self._validated = {name: value.to("cpu", copy=True) for name, value in pl_module.state_dict().items()}

    def on_validation_end(self, trainer: Trainer, pl_module: Any) -> None:
        if trainer.state.fn != "fit" or trainer.sanity_checking:
            return
        if not self._fits(self._validated):
            self.loss, self.member_losses = math.inf, torch.tensor(math.inf)
        losses = torch.tensor([self._loss(*rows) for rows in pl_module.held_out])
        if self.together:
            losses = losses.mean().expand(len(losses))
        self._keep(losses < self.member_losses, pl_module.network, trainer.current_epoch)
        self.member_losses = torch.minimum(losses, self.member_losses)
        if losses.mean() < self.loss:
            self.loss = float(losses.mean())
            self.epoch = trainer.current_epoch
        elif self.patience is not None and trainer.current_epoch - self.epoch >= self.patience:
            trainer.should_stop = True

    def _keep(self, improved: Tensor, network: Any, epoch: int) -> None:
        self.member_epochs = torch.where(improved, epoch, self.member_epochs)
        if improved.all():
            self.weights = self._validated
        elif improved.any():
            mixed = network.mixed(improved, *(network_part(state) for state in (self._validated, self.weights)))
            self.weights = self.weights | {f"network.{name}": value for name, value in mixed.items()}

    def on_fit_end(self, trainer: Trainer, pl_module: Any) -> None:
        # SWA's average is never validated, and whoever adds SWA wants it.
        for callback in trainer.callbacks:  # type: ignore[attr-defined]
            if isinstance(callback, StochasticWeightAveraging) and trainer.current_epoch > callback.swa_end:
                self.weights = {}
        if self._fits(pl_module.state_dict()):
            pl_module.load_state_dict(self.weights)

    def results(self) -> dict[str, Any]:
        if not self.weights:
            return {"best_epoch": None}
        each = {"best_epochs": self.member_epochs.tolist()} if self.member_epochs.numel() > 1 else {}
        return {"best_epoch": int(self.member_epochs.median()), **each}

    def state_dict(self) -> dict[str, Any]:
        members = {"losses": self.member_losses.tolist(), "epochs": self.member_epochs.tolist()}
        return {"loss": self.loss, "epoch": self.epoch, "module": self.weights, **members}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.loss = state_dict["loss"]
        self.epoch = state_dict["epoch"]
        self.member_losses = torch.tensor(state_dict["losses"])
        self.member_epochs = torch.tensor(state_dict["epochs"])
        self.weights = state_dict["module"]


def _shapes(state: dict[str, Tensor]) -> dict[str, torch.Size]:
    return {name: value.shape for name, value in state.items()}


class MovingAverage(WeightAveraging):
    """Validates, and ends with, an exponential moving average of the weights.

    Args:
        epochs: How far back it looks. Early in training it looks back less, so as to forget the first weights.
        every: Steps between updates.
    """

    def __init__(self, epochs: float = 2.0, every: int = 4) -> None:
        if epochs <= 0 or every < 1:
            raise ValueError(f"expected positive epochs and every, but got {epochs} and {every}")
        super().__init__(use_buffers=False)
        self.epochs = epochs
        self.every = every
        self.steps_per_epoch = 1.0

    def on_train_start(self, trainer: Trainer, pl_module: Any) -> None:
        self._place(pl_module.device)
        self.steps_per_epoch = math.ceil(trainer.num_training_batches / trainer.accumulate_grad_batches)
        # An average that was never updated would end the training with the first weights.
        self.every = int(
            min(self.every, self.steps_per_epoch, trainer.max_steps if trainer.max_steps > 0 else math.inf)
        )

    @property
    def average(self) -> Any:
        return self._average_model.module  # type: ignore[union-attr]

    def should_update(self, step_idx: int | None = None, epoch_idx: int | None = None) -> bool:
        return step_idx is not None and (step_idx + 1) % self.every == 0

    @torch.no_grad()
    def on_train_batch_end(self, trainer: Trainer, pl_module: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        """In place of torch's update, which reads its count back from the device."""
        if trainer.global_step <= self._latest_update_step or not self.should_update(trainer.global_step - 1):
            return
        self._latest_update_step = trainer.global_step
        updates = self._average_model.n_averaged  # type: ignore[union-attr]
        share = max(self.every / (self.epochs * self.steps_per_epoch), 4 / (int(updates) + 2))
        for average, weight in zip(self.average.parameters(), pl_module.parameters()):
            average.lerp_(weight, min(share, 1.0))
        for average, buffer in zip(self.average.buffers(), pl_module.buffers()):
            average.copy_(buffer)
        updates += 1

    def restart(self, trainer: Trainer, pl_module: Any) -> None:
        """From the module as it is now, after an edit."""
        self.setup(trainer, pl_module, "fit")
        self._place(pl_module.device)

    def _place(self, device: torch.device) -> None:
        """The average goes beside the weights, and its count stays on the CPU."""
        model: Any = self._average_model
        model.module.to(device)
        model.n_averaged = model.n_averaged.cpu()
