"""Callbacks that measure a run, and one that keeps its best epoch."""

import math
import statistics
import time
from typing import Any

import torch
from lightning.pytorch import Callback, Trainer
from numba.core import event
from torch import Tensor
from torch._dynamo.utils import calculate_time_spent

from kanbench.training.flops import flops_per_row, hardware_flops_per_row

# Loading a cached kernel takes the same lock as compiling one.
_numba_time = event.TimingListener()
event.register("numba:compiler_lock", _numba_time)


class Measurement(Callback):
    """A callback whose `results` go into result.json."""

    def results(self) -> dict[str, Any]:
        raise NotImplementedError


class EpochTimer(Measurement):
    """Training seconds per epoch, without validation or compilation."""

    def __init__(self) -> None:
        self.seconds: list[float] = []
        self._elapsed = 0.0

    def _clock(self, module: Any) -> float:
        if module.device.type != "cpu":
            torch.accelerator.synchronize(module.device)
        compiling = (_numba_time.duration if _numba_time.done else 0) + calculate_time_spent()["total_wall_time"]
        return time.perf_counter() - compiling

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
        return {"epoch_seconds": statistics.fmean(self.seconds) if self.seconds else None}

    def state_dict(self) -> dict[str, Any]:
        return {"seconds": self.seconds}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.seconds = list(state_dict["seconds"])


class FlopCounter(Measurement):
    """FLOPs per row of the network under test: counted, and from the hardware where PAPI can read it."""

    def __init__(self) -> None:
        self._results: dict[str, Any] = {}

    def on_test_start(self, trainer: Trainer, pl_module: Any) -> None:
        network = pl_module.network
        batch = pl_module.data.prepared.tensors["train"][0][:512].to(next(network.parameters()))
        measured, reason = hardware_flops_per_row(network, batch)
        counted = flops_per_row(network, batch.shape[1])
        self._results = {"flops_per_row": counted, "papi_flops_per_row": measured, "papi_unavailable": reason}

    def results(self) -> dict[str, Any]:
        return self._results


class KeepBest(Measurement):
    """Ends training with the weights of the epoch that had the lowest validation loss.

    Args:
        patience: Stop after this many epochs without a new best.
    """

    def __init__(self, patience: int | None = None) -> None:
        self.patience = patience
        self.loss, self.epoch = math.inf, -1
        self.weights: dict[str, Tensor] = {}

    def _fits(self, state: dict[str, Tensor]) -> bool:
        """Pruning and refinement change shapes, and an earlier best would undo them."""
        return {k: v.shape for k, v in state.items()} == {k: v.shape for k, v in self.weights.items()}

    def on_validation_end(self, trainer: Trainer, pl_module: Any) -> None:
        if trainer.state.fn != "fit" or trainer.sanity_checking:
            return
        loss, state = pl_module.scores["val"]["loss"], pl_module.network.state_dict()
        if loss < self.loss or not self._fits(state):
            self.loss, self.epoch = loss, trainer.current_epoch
            self.weights = {name: value.to("cpu", copy=True) for name, value in state.items()}
        elif self.patience is not None and trainer.current_epoch - self.epoch >= self.patience:
            trainer.should_stop = True

    def on_train_end(self, trainer: Trainer, pl_module: Any) -> None:
        if self._fits(pl_module.network.state_dict()):
            pl_module.network.load_state_dict(self.weights)

    def results(self) -> dict[str, Any]:
        return {"best_epoch": self.epoch if self.weights else None}

    def state_dict(self) -> dict[str, Any]:
        return {"loss": self.loss, "epoch": self.epoch, "weights": self.weights}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.loss, self.epoch, self.weights = (state_dict[key] for key in ("loss", "epoch", "weights"))
