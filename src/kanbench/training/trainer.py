"""Makes Lightning Trainers, and runs them so that a run that is cut short says so."""

import logging
import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from lightning.pytorch import Trainer
from lightning.pytorch.plugins.environments import ClusterEnvironment, LightningEnvironment, SLURMEnvironment
from lightning.pytorch.utilities import rank_zero
from lightning.pytorch.utilities.exceptions import MisconfigurationException

from kanbench import UserError
from kanbench.training.overhead import IdleProfiler

_rank_zero_only: Any = rank_zero.rank_zero_only


def as_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, (list, tuple)) else [value] if value else []


def is_alone(options: dict[str, Any]) -> bool:
    """Whether these Trainer options ask for one process."""
    devices = options["devices"]
    one_device = len(devices) == 1 if isinstance(devices, list) else str(devices) == "1"
    return one_device and options.get("num_nodes", 1) == 1


def is_first_process(options: dict[str, Any]) -> bool:
    """The one that writes the run's files. DDP runs the whole command in each of its processes."""
    return is_alone(options) or _rank_zero_only.rank == 0


def _started_by_srun() -> bool:
    return "SLURM_STEP_ID" in os.environ and os.environ.get("SLURM_NTASKS", "1") != "1"


def make_trainer(options: dict[str, Any]) -> Trainer:
    plugins = as_list(options.get("plugins"))
    # Inside a SLURM job, Lightning takes the job's tasks for this run's processes, even if it asked for one.
    on_its_own = is_alone(options) or (SLURMEnvironment.detect() and not _started_by_srun())
    if on_its_own and not any(isinstance(plugin, ClusterEnvironment) for plugin in plugins):
        plugins.append(LightningEnvironment())
    if is_alone(options):
        _rank_zero_only.rank = 0
    options = options | {"plugins": plugins}
    if not (options.get("profiler") or options.get("barebones")):
        options["profiler"] = IdleProfiler()
    try:
        return Trainer(**options)
    except (MisconfigurationException, ValueError, TypeError) as error:
        raise UserError(str(error)) from error


@contextmanager
def running(trainer: Trainer) -> Iterator[None]:
    """Around a call of the trainer, which would exit silently on SIGINT, and with status 0 on SIGTERM."""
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
