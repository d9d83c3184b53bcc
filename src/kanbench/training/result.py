"""What a run reports: result.json, and the summary in its loggers."""

import os
import platform
import re
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch.loggers import Logger, TensorBoardLogger
from torch import Tensor

from kanbench.data.base import TableModule
from kanbench.reporting.results import complete
from kanbench.training.metrics import Evaluation

PICTURE_SIZE = 128  # pixels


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


def flat_scores(evaluations: dict[str, Evaluation]) -> dict[str, float | None]:
    return {f"{part}_{name}": value for part, found in evaluations.items() for name, value in found.scores.items()}


def make_result(
    data: TableModule, seed: int | None, fields: dict[str, Any], evaluations: dict[str, Evaluation]
) -> dict[str, Any]:
    return complete(
        {
            "dataset": data.dataset,
            "seed": seed,
            "fold": data.fold,
            "split_seed": data.split_seed,
            **fields,
            **flat_scores(evaluations),
            **{f"rows_{part}": len(rows) for part, rows in data.prepared.split._asdict().items()},
            "threads": torch.get_num_threads(),
            **environment(),
        }
    )


def log_summary(logger: Logger, config: dict[str, Any], result: dict[str, Any]) -> None:
    """Hyper-parameters with their final metrics."""
    settings = config | {"trainer": {"max_epochs": config["trainer"]["max_epochs"]}}
    final = {
        f"final/{key}": value
        for key, value in result.items()
        if key.startswith(("val_", "test_")) and isinstance(value, float)
    }
    if isinstance(logger, TensorBoardLogger):
        logger.log_hyperparams(settings, final)
    else:
        logger.log_hyperparams(settings)


def log_confusion(logger: TensorBoardLogger, counts: Tensor, classes: list[str]) -> None:
    """As a table, and as a picture with the same rows and columns."""
    names = [re.sub(r"[^\w ]", lambda found: f"&#{ord(found[0])};", name) for name in classes]
    rows = [["true / predicted", *names], ["---"] * (len(names) + 1)]
    rows += [[name, *map(str, row)] for name, row in zip(names, counts.tolist())]
    logger.experiment.add_text("confusion_matrix", "\n".join(f"| {' | '.join(row)} |" for row in rows))
    shade = 1 - counts / counts.sum(1, keepdim=True).clamp(min=1)
    cell = max(1, PICTURE_SIZE // len(names))
    picture = shade.repeat_interleave(cell, 0).repeat_interleave(cell, 1)
    logger.experiment.add_image("confusion_matrix", picture, dataformats="HW")
