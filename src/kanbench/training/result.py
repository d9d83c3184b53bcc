"""The content of result.json."""

import os
import platform
import re
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch

from kanbench.data import splits
from kanbench.data.base import TableModule
from kanbench.reporting.results import complete
from kanbench.training.model import Evaluation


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
            "bag_members": len(data.prepared.members) or None,
            "outputs": data.prepared.schema.outputs,
            "table_hash": data.table.fingerprint,
            "split_hash": splits.fingerprint(data.prepared.split.test),
            "threads": torch.get_num_threads(),
            **environment(),
        }
    )
