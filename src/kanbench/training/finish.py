"""What follows training: scoring, the final checkpoint, TensorBoard's summary and result.json."""

import os
import platform
import re
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Trainer
from lightning.pytorch.loggers import TensorBoardLogger

from kanbench.data.base import TableModule
from kanbench.nn.edges import EdgeLayer
from kanbench.reporting.results import complete
from kanbench.training.callbacks import Measurement
from kanbench.training.metrics import Scores
from kanbench.training.module import TabularModule
from kanbench.training.saved import FINAL_CHECKPOINT


@cache
def environment() -> dict[str, Any]:
    info = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    packages = ("kanbench", "torch", "lightning", "numba", "scikit-learn")
    return {
        "cpu": named[1] if named else platform.processor(),
        "cores": os.cpu_count(),
        "system": f"{platform.system()} {platform.machine()}",
        "python_version": platform.python_version(),
        **{f"{name.replace('-', '_')}_version": version(name) for name in packages},
    }


def count_parameters(network: torch.nn.Module) -> int:
    """Without those of pruned edges."""
    total = sum(parameter.numel() for parameter in network.parameters())
    for layer in network.modules():
        if isinstance(layer, EdgeLayer) and layer.edge_mask is not None:
            total -= int((layer.edge_mask == 0).sum()) * (layer.spline_weight.shape[-1] + 2)
    return total


def make_result(
    data: TableModule, seed: int | None, fields: dict[str, Any], scores: dict[str, Scores]
) -> dict[str, Any]:
    return complete(
        {
            "dataset": data.dataset,
            "seed": seed,
            "fold": data.fold,
            "split_seed": data.split_seed,
            **fields,
            **{f"{part}_{name}": value for part in scores for name, value in scores[part].items()},
            **{f"rows_{part}": len(rows) for part, rows in data.prepared.split._asdict().items()},
            "threads": torch.get_num_threads(),
            **environment(),
        }
    )


def finish_network(trainer: Trainer, module: TabularModule, folder: Path) -> dict[str, Any]:
    """Save and score the trained network, and return its fields for the result."""
    trainer.save_checkpoint(folder / FINAL_CHECKPOINT)
    if trainer.limit_val_batches:
        trainer.validate(module, datamodule=module.data, verbose=False)
    trainer.test(module, datamodule=module.data, verbose=False)
    device = trainer.strategy.root_device
    fields: dict[str, Any] = {
        "model": module.name,
        "width": max(module.hidden, default=0),
        "parameters": count_parameters(module.network),
        "device": torch.cuda.get_device_name(device) if device.type == "cuda" else device.type,
    }
    for callback in trainer.callbacks:  # type: ignore[attr-defined]
        if isinstance(callback, Measurement):
            fields |= callback.results()
    if fields.get("epoch_seconds"):
        fields["train_seconds"] = fields["epoch_seconds"] * trainer.current_epoch
    return fields


def log_summary(trainer: Trainer, module: TabularModule, settings: dict[str, Any], result: dict[str, Any]) -> None:
    """Hyper-parameters with their final metrics, and the test rows' confusion matrix."""
    for logger in trainer.loggers:
        if not isinstance(logger, TensorBoardLogger):
            logger.log_hyperparams(settings)
            continue
        final = {f"final/{k}": v for k, v in result.items() if k.startswith(("val_", "test_")) and v is not None}
        logger.log_hyperparams(settings, final)
        counts, classes = module.confusion, module.data.table.classes
        if counts is not None and classes:
            names = [re.sub(r"[^\w ]", lambda found: f"&#{ord(found[0])};", name) for name in classes]
            rows = [["true / predicted", *names], ["---"] * (len(names) + 1)]
            rows += [[name, *map(str, row)] for name, row in zip(names, counts.tolist())]
            logger.experiment.add_text("confusion_matrix", "\n".join(f"| {' | '.join(row)} |" for row in rows))
            shade, cell = 1 - counts / counts.sum(1, keepdim=True).clamp(min=1), max(1, 128 // len(names))
            picture = shade.repeat_interleave(cell, 0).repeat_interleave(cell, 1)
            logger.experiment.add_image("confusion_matrix", picture, dataformats="HW")
        logger.finalize("success")
