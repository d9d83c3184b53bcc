"""Trains under a Lightning Trainer that prints nothing, writes nothing and leaves the global generators alone."""

import tempfile
import threading
from typing import Any

import torch

from kanbench.data.base import TableModule
from kanbench.training.module import TabularModule
from kanbench.training.quiet import quiet
from kanbench.training.trainer import make_trainer, running

_SILENT: dict[str, Any] = {
    "accelerator": "cpu",
    "devices": 1,
    "logger": False,
    "enable_checkpointing": False,
    "enable_progress_bar": False,
    "enable_model_summary": False,
    "num_sanity_val_steps": 0,
}
# The options of a config's `trainer` that are part of its recipe.
RECIPE_KEYS = ("max_epochs", "callbacks", "accumulate_grad_batches", "gradient_clip_val", "gradient_clip_algorithm")
one_at_a_time = threading.RLock()  # torch's generator is global, so fits in several threads take turns


def fit_in_memory(module: TabularModule, data: TableModule, seed: int, **trainer_options: Any) -> None:
    options = _SILENT | trainer_options
    with one_at_a_time, quiet(), tempfile.TemporaryDirectory() as scratch:
        if not (options["logger"] or options["enable_checkpointing"]):
            # In a SLURM job, Lightning would resume from any hpc_ckpt file in the current folder.
            options.setdefault("default_root_dir", scratch)
        with torch.random.fork_rng(devices=[]), torch.enable_grad():
            torch.default_generator.manual_seed(seed)
            if not hasattr(module, "network"):
                module.build_for(data.preprocessing())
            trainer = make_trainer(options)
            with running(trainer):
                trainer.fit(module, datamodule=data)
