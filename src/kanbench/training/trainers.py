"""Where a run needs other behaviour than the Trainer's default: in a SLURM job, in scoring, and on a signal."""

import logging
import os
import signal
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

from lightning.pytorch import LightningDataModule, Trainer
from lightning.pytorch.callbacks import BatchSizeFinder, ProgressBar, StochasticWeightAveraging, WeightAveraging
from lightning.pytorch.plugins.environments import ClusterEnvironment, LightningEnvironment, SLURMEnvironment
from lightning.pytorch.profilers import PassThroughProfiler
from lightning.pytorch.utilities import rank_zero
from lightning.pytorch.utilities.exceptions import MisconfigurationException

from kanbench import UserError
from kanbench.scores import Scores
from kanbench.training.config import as_list
from kanbench.training.module import TabularModule

_TRAINING_ONLY = (BatchSizeFinder, ProgressBar, StochasticWeightAveraging, WeightAveraging)


class IdleProfiler(PassThroughProfiler):
    """The default profiler records nothing, yet its generators around each hook take a tenth of a small step."""

    def profile(self, action_name: str) -> Any:
        return nullcontext()


def adapted(options: dict[str, Any]) -> dict[str, Any]:
    """The Trainer's arguments. In a SLURM job, Lightning would take the job's tasks for this run's processes."""
    devices = options["devices"]
    is_one_device = len(devices) == 1 if isinstance(devices, list) else str(devices) == "1"
    is_one_process = is_one_device and options.get("num_nodes", 1) == 1
    by_srun = "SLURM_STEP_ID" in os.environ and os.environ.get("SLURM_NTASKS", "1") != "1"
    plugins = as_list(options.get("plugins"))
    is_independent = is_one_process or (SLURMEnvironment.detect() and not by_srun)
    if is_independent and not any(isinstance(plugin, ClusterEnvironment) for plugin in plugins):
        plugins.append(LightningEnvironment())
    if is_one_process:
        rank_zero.rank_zero_only.rank = 0  # type: ignore[attr-defined]
    root = Path(options.get("default_root_dir") or ".").expanduser()
    if SLURMEnvironment.detect():  # Lightning would also resume from any hpc_ckpt file in this folder
        root /= f"job_{uuid.uuid4().hex[:8]}"
    profiler = options.get("profiler") or (None if options.get("barebones") else IdleProfiler())
    return options | {"plugins": plugins, "default_root_dir": root, "profiler": profiler}


def one_process(options: dict[str, Any]) -> dict[str, Any]:
    """Changes to the Trainer's arguments, to score a checkpoint on the first of its run's devices."""
    devices = options["devices"]
    return {"devices": devices[:1] if isinstance(devices, list) else 1, "num_nodes": 1, "strategy": "auto"}


def score(trainer: Any, module: TabularModule, data: LightningDataModule, part: str) -> Scores:
    """Score every `val` or `test` row with the weights as they stand: with no limits, and no more averaging."""
    callbacks = [callback for callback in trainer.callbacks if not isinstance(callback, _TRAINING_ONLY)]
    changes = {"callbacks": callbacks, "limit_val_batches": 1.0, "limit_test_batches": 1.0, "overfit_batches": 0}
    before = {name: getattr(trainer, name) for name in changes}
    vars(trainer).update(changes)
    try:
        logged, *_ = (trainer.validate if part == "val" else trainer.test)(module, datamodule=data, verbose=False)
    finally:
        vars(trainer).update(before)
    return logged | {f"{part}_{name}": value for name, value in module.scores.get(part, {}).items()}


@contextmanager
def exiting_aloud(trainer: Trainer) -> Iterator[None]:
    """Around calls of the trainer, which would exit silently on SIGINT, and with status 0 on SIGTERM."""
    on_interrupt = signal.getsignal(signal.SIGINT)
    try:
        yield
    except MisconfigurationException as error:
        raise UserError(str(error)) from error
    except SystemExit as error:
        if isinstance(error.__context__, KeyboardInterrupt):
            signal.signal(signal.SIGINT, on_interrupt)  # Lightning has set it to be ignored
            raise KeyboardInterrupt from None
        if not trainer.received_sigterm:
            raise
    if trainer.received_sigterm:
        logging.getLogger("kanbench").warning("kanbench: terminated.")
        raise SystemExit(128 + signal.SIGTERM)
