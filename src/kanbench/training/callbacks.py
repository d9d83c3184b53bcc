"""Callbacks that measure a run, and one that keeps its best epoch."""

import math
import statistics
import time
from typing import Any

import torch
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.callbacks import StochasticWeightAveraging
from torch import Tensor

from kanbench.nn.fast import compiling


class Measurement(Callback):
    """A callback whose `results` go into result.json."""

    def results(self) -> dict[str, Any]:
        raise NotImplementedError


class EpochTimer(Measurement):
    """Training seconds per epoch, without validation or the compiling of kernels."""

    def __init__(self) -> None:
        self.seconds: list[float] = []
        self._elapsed = 0.0

    def _clock(self, module: Any) -> float:
        if module.device.type != "cpu":
            torch.accelerator.synchronize(module.device)
        return time.perf_counter() - compiling.seconds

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
        return {"epoch_seconds": statistics.fmean(self.seconds), "train_seconds": sum(self.seconds)}

    def state_dict(self) -> dict[str, Any]:
        return {"seconds": self.seconds}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.seconds = list(state_dict["seconds"])


class KeepBest(Measurement):
    """Ends training with the weights of the epoch that had the lowest validation loss.

    Args:
        patience: Stop after this many epochs without a new best.
    """

    def __init__(self, patience: int | None = None) -> None:
        self.patience = patience
        self.loss = math.inf
        self.epoch = -1
        self.weights: dict[str, Tensor] = {}
        self._validated: dict[str, Tensor] = {}

    def _fits(self, state: dict[str, Tensor]) -> bool:
        """Pruning and refinement change shapes, and an earlier best would undo them."""
        return _shapes(state) == _shapes(self.weights)

    def on_validation_batch_start(
        self, trainer: Trainer, pl_module: Any, batch: Any, batch_idx: int, dataloader_idx: int = 0
    ) -> None:
        # Not later: weight averaging puts its average in place only while the batches are validated.
        if batch_idx == 0:
            self._validated = {name: value.to("cpu", copy=True) for name, value in pl_module.state_dict().items()}

    def on_validation_end(self, trainer: Trainer, pl_module: Any) -> None:
        if trainer.state.fn != "fit" or trainer.sanity_checking:
            return
        loss = pl_module.evaluations["val"].scores["loss"]
        if loss < self.loss or not self._fits(self._validated):
            self.loss = loss
            self.epoch = trainer.current_epoch
            self.weights = self._validated
        elif self.patience is not None and trainer.current_epoch - self.epoch >= self.patience:
            trainer.should_stop = True

    def on_fit_end(self, trainer: Trainer, pl_module: Any) -> None:
        # SWA's average is never validated, and whoever adds SWA wants it.
        for callback in trainer.callbacks:  # type: ignore[attr-defined]
            if isinstance(callback, StochasticWeightAveraging) and trainer.current_epoch > callback.swa_end:
                self.weights = {}
        if self._fits(pl_module.state_dict()):
            pl_module.load_state_dict(self.weights)

    def results(self) -> dict[str, Any]:
        return {"best_epoch": self.epoch if self.weights else None}

    def state_dict(self) -> dict[str, Any]:
        return {"loss": self.loss, "epoch": self.epoch, "module": self.weights}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.loss = state_dict["loss"]
        self.epoch = state_dict["epoch"]
        if "module" in state_dict:
            self.weights = state_dict["module"]
        else:  # format 1 kept the network's weights alone
            self.weights = {f"network.{name}": value for name, value in state_dict["weights"].items()}


def _shapes(state: dict[str, Tensor]) -> dict[str, torch.Size]:
    return {name: value.shape for name, value in state.items()}
