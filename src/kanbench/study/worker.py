"""What a worker does. torch is imported on first use, so that the parent never loads it."""

import logging
import os
import threading
import time
import traceback
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

from kanbench import Diverged, UserError
from kanbench.paths import write_text
from kanbench.reporting.manifest import ERROR_FILE, Point, find_result
from kanbench.study.sections import Sweep

WORKER_NUMBER = "KANBENCH_WORKER"  # in a local worker's environment
DIED = "the worker process died, perhaps out of memory.\n"
_one_at_a_time = threading.Lock()  # a Dask worker may have threads, and torch's generator is global


def plan(sweep: Sweep, dataset: str) -> list[Point]:
    from kanbench.study.plan import plan_dataset

    with _one_at_a_time:
        return plan_dataset(sweep, dataset)


def own_gpu(trainer: dict[str, Any]) -> dict[str, Any]:
    """Changes to a run's Trainer options. Lightning would give every worker that asks for one GPU the first."""
    import torch

    wants_one = trainer["accelerator"] in ("gpu", "cuda", "auto") and str(trainer["devices"]) == "1"
    if not (wants_one and torch.cuda.device_count()):
        return {}
    return {"devices": [int(os.environ.get(WORKER_NUMBER, 0)) % torch.cuda.device_count()]}


def _fit(point: Point, folder: Path) -> None:
    from kanbench.study import code, tables
    from kanbench.training.run import PlannedCLI

    code.require(point.config, point.code)
    data = tables.prepared(point.config, point.table, point.code)
    log = logging.getLogger("kanbench")
    log.disabled = True  # the sweep says once what each run would say
    try:
        PlannedCLI(point.config_in(folder)).run_fit(data, point.description, **own_gpu(point.config["trainer"]))
    finally:
        log.disabled = False


def importance(run: Path, point: Point) -> dict[str, float]:
    """Of each column to a run of this point's table, the most important first."""
    from kanbench.study import tables
    from kanbench.training.importance import MOST_ROWS, importance_of, some
    from kanbench.training.saved import load_run

    with _one_at_a_time:
        table = tables.table(point.config["data"], point.table)
        rows = some(np.flatnonzero(~table.is_outlier), MOST_ROWS)  # type: ignore[operator]  # as `explain` takes them
        return importance_of(load_run(run).predictor, table.features.iloc[rows]).to_dict()


def timed_run(point: Point, out: Path, attempt: str) -> tuple[Point, float, float]:
    """With the seconds that it took, and those of them that went to compiling kernels."""
    from kanbench.nn.fast import compiling

    start, compiled = time.perf_counter(), compiling.seconds
    run(point, out, attempt)
    return point, time.perf_counter() - start, compiling.seconds - compiled


def run(point: Point, out: Path, attempt: str) -> None:
    """Leave a result or an error in the point's folder. `attempt` is new each time that the sweep is started."""
    folder = out / point.folder
    folder.mkdir(parents=True, exist_ok=True)
    begun = folder / ".begun"
    # A cluster's worker may still be finishing this point for a sweep that was killed.
    with _one_at_a_time, FileLock(folder / ".lock"):
        if find_result(folder):
            return
        # A task is sent again when its worker dies. One that had begun is the likely cause, and must not kill another.
        if begun.exists() and begun.read_text() == attempt:
            write_text(folder / ERROR_FILE, DIED)
            return
        begun.write_text(attempt)
        (folder / ERROR_FILE).unlink(missing_ok=True)
        try:
            _fit(point, folder)
        except Diverged:
            pass  # its result says so
        except UserError as error:
            write_text(folder / ERROR_FILE, f"{error}\n")
        except Exception as error:
            write_text(folder / ERROR_FILE, f"{type(error).__name__}: {error}\n\n{traceback.format_exc()}")
        begun.unlink()
