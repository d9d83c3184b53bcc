"""Trains under a Lightning Trainer that prints nothing, writes nothing and leaves the global generators alone."""

import threading
from typing import Any

import torch
from lightning.pytorch import Trainer

from kanbench.data.base import TableModule
from kanbench.training.module import TabularModule
from kanbench.training.quiet import quiet

_SILENT: dict[str, Any] = {
    **dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False),
    **{"num_sanity_val_steps": 0, "devices": 1, "accelerator": "cpu"},
}
_generator = threading.RLock()  # torch's is global, so fits in several threads take turns


def fit_in_memory(module: TabularModule, data: TableModule, seed: int, **trainer_options: Any) -> None:
    with _generator, quiet(), torch.random.fork_rng(devices=[]), torch.enable_grad():
        torch.default_generator.manual_seed(seed)
        Trainer(**_SILENT | trainer_options).fit(module, datamodule=data)
