"""The `Model` of a network: a `TabularModule` under a Lightning Trainer."""

import json
import logging
import os
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.callbacks import (
    BatchSizeFinder,
    Checkpoint,
    ModelCheckpoint,
    ProgressBar,
    StochasticWeightAveraging,
    TQDMProgressBar,
    WeightAveraging,
)

from kanbench import UserError
from kanbench.data.base import TableModule
from kanbench.nn import fast
from kanbench.training import checkpoints, flops
from kanbench.training.callbacks import EpochTimer, Measurement
from kanbench.training.model import Evaluation
from kanbench.training.module import TabularModule
from kanbench.training.trainer import as_list, make_trainer, running

log = logging.getLogger("kanbench")
PAPI_ROWS = 512


def _measurements(callbacks: list[Callback]) -> dict[str, Any]:
    results = [callback.results() for callback in callbacks if isinstance(callback, Measurement)]
    return {key: value for result in results for key, value in result.items()}


class _Finish(Measurement):
    """Notes which path the network takes, and at the end saves the weights that are to be scored.

    It is a callback because under `ddp_spawn` the optimiser and the other callbacks' states are in other processes.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.parent = os.getpid()
        self.fields: dict[str, Any] = {}
        self.has_finished = False

    def on_train_start(self, trainer: Trainer, pl_module: Any) -> None:
        fast.paths_taken.clear()

    def on_train_epoch_end(self, trainer: Trainer, pl_module: Any) -> None:
        obstacles = sorted(fast.paths_taken - {fast.KERNEL})
        used_kernel = fast.KERNEL in fast.paths_taken
        reason = "; ".join(obstacles) or (None if used_kernel else "this backbone has no kernel")
        if reason and not self.fields.get("plain_because") and trainer.is_global_zero:
            log.warning(f"kanbench: plain torch runs in place of a kernel, since {reason}.")
        path = "plain" if not used_kernel else "mixed" if obstacles else "kernel"
        self.fields = {"compute_path": path, "plain_because": reason}

    def teardown(self, trainer: Trainer, pl_module: Any, stage: str) -> None:
        if stage != "fit" or trainer.fast_dev_run:  # type: ignore[attr-defined]
            return
        monitoring = [saver for saver in trainer.checkpoint_callbacks if getattr(saver, "monitor", None)]
        if best_path := next((saver.best_model_path for saver in monitoring), None):  # type: ignore[attr-defined]
            best = trainer.strategy.load_checkpoint(best_path, weights_only=False)
            pl_module.load_state_dict(best["state_dict"])
            self.fields["best_epoch"] = best["epoch"]
        self.has_finished = True
        trainer.save_checkpoint(self.path, weights_only=False)

    def on_save_checkpoint(self, trainer: Trainer, pl_module: Any, checkpoint: dict[str, Any]) -> None:
        if self.has_finished:
            checkpoint["state_dict"] = pl_module.state_dict()  # weight averaging has put its own here
            if os.getpid() != self.parent:
                checkpoint["measurements"] = json.dumps(_measurements(trainer.callbacks))  # type: ignore[attr-defined]

    def results(self) -> dict[str, Any]:
        return self.fields


class NetworkModel:
    def __init__(self, module: TabularModule, trainer_options: dict[str, Any]) -> None:
        self.module = module
        self.extra_metrics = module.extra_metrics
        self.options = trainer_options
        self.callbacks: list[Callback] = as_list(trainer_options["callbacks"])
        self.folder = Path(trainer_options["default_root_dir"] or ".")
        self.final: dict[str, Any] = {}  # the checkpoint that is scored
        self.fields: dict[str, Any] = {}
        self.scorer: Trainer | None = None

    def _trainer(self, folder: Path) -> Trainer:
        def has(kind: type) -> bool:
            return any(isinstance(callback, kind) for callback in self.callbacks)

        options = self.options | {"default_root_dir": folder}
        if not has(EpochTimer):
            self.callbacks.append(EpochTimer())
        if options["enable_progress_bar"] is not False and not (has(ProgressBar) or options["barebones"]):
            self.callbacks.append(TQDMProgressBar(refresh_rate=50))
        if has(Checkpoint):
            options["enable_checkpointing"] = True
        elif options["enable_checkpointing"] is not False and not options["barebones"]:
            self.callbacks.append(ModelCheckpoint())
        for callback in self.callbacks:
            if isinstance(callback, ModelCheckpoint) and callback.dirpath is None:
                callback.dirpath = os.path.realpath(folder / "checkpoints")
        self.callbacks.append(_Finish(folder / checkpoints.FINAL_CHECKPOINT))
        return make_trainer(options | {"callbacks": list(self.callbacks)})

    def fit(self, data: TableModule, folder: Path, checkpoint: Path | None) -> None:
        self.folder = folder
        self.module.build_for(data.preprocessing())
        trainer = self._trainer(folder)
        with running(trainer):
            trainer.fit(self.module, datamodule=data, ckpt_path=checkpoint, weights_only=True)
        if trainer.is_global_zero and not trainer.fast_dev_run:  # type: ignore[attr-defined]
            # This run has just written it, so it may hold whatever its callbacks put there.
            self.final = torch.load(folder / checkpoints.FINAL_CHECKPOINT, "cpu", weights_only=False)

    def load(self, checkpoint: dict[str, Any]) -> None:
        preprocessing = checkpoints.read_preprocessing(checkpoint)
        if "baseline" in checkpoint["kanbench"] or preprocessing is None:
            raise UserError("the checkpoint does not fit this model. Use the config.yaml of its run.")
        self.module.build_for(preprocessing).on_load_checkpoint(checkpoint)

    def _scorer(self) -> Trainer:
        """One process scores every row, with the weights as they stand: no limit on batches, and no more averaging."""
        left_out = (BatchSizeFinder, Checkpoint, ProgressBar, StochasticWeightAveraging, WeightAveraging)
        devices = self.options["devices"]
        scorer = make_trainer(
            {
                **{key: self.options[key] for key in ("accelerator", "precision", "inference_mode", "logger")},
                "devices": devices[:1] if isinstance(devices, list) else 1,
                "callbacks": [callback for callback in self.callbacks if not isinstance(callback, left_out)],
                "default_root_dir": self.folder / "scoring",  # where Lightning finds no SLURM checkpoint to load
                "enable_checkpointing": False,
                "enable_progress_bar": False,
                "enable_model_summary": False,
                "enable_autolog_hparams": False,
            }
        )
        if self.final:  # so that the scores are logged at the last step
            scorer.fit_loop.load_state_dict(self.final["loops"]["fit_loop"])
        return scorer

    def evaluate(self, data: TableModule, part: str) -> Evaluation:
        self.scorer = self.scorer or self._scorer()
        stage = self.scorer.validate if part == "val" else self.scorer.test
        with running(self.scorer):
            logged, *_ = stage(self.module, datamodule=data, verbose=False)
        evaluation = self.module.evaluations[part]
        own = {name.removeprefix(f"{part}_"): value for name, value in logged.items() if name.startswith(f"{part}_")}
        evaluation.scores = own | evaluation.scores  # with any that a subclass or a callback has logged
        return evaluation

    def results(self) -> dict[str, Any]:
        self.scorer = self.scorer or self._scorer()
        network, device = self.module.predicting_part(), self.scorer.strategy.root_device
        batch = self.module.data.prepared.tensors["train"][0][:PAPI_ROWS].to(next(network.parameters()))
        counted, why_not = flops.hardware_flops_per_row(network, batch) if device.type == "cpu" else flops.NOT_A_CPU
        fields = {
            "model": self.module.name,
            "width": max(self.module.hidden, default=0),
            "parameters": flops.count_parameters(network),
            "flops_per_row": flops.flops_per_row(network, batch.shape[1]),
            "papi_flops_per_row": counted,
            "papi_unavailable": why_not,
            "device": torch.cuda.get_device_name(device) if device.type == "cuda" else device.type,
        }
        spawned = self.final.get("measurements")
        return fields | (json.loads(spawned) if spawned else _measurements(self.callbacks))
